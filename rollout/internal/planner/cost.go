package planner

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/quantity"
)

// Uncountable is the message about a list for which IsUncountable holds.
const Uncountable = "must not be negative, or have an exponent out of range"

// IsUncountable reports whether an amount is negative or wild.
func IsUncountable(list corev1.ResourceList) bool {
	for _, amount := range list {
		if amount.Sign() < 0 || quantity.IsWild(&amount) {
			return true
		}
	}
	return false
}

// LimitsMoreThanPods reports whether a capacity names any resource but pods, and so needs the pods' costs.
func LimitsMoreThanPods(list corev1.ResourceList) bool {
	for name := range list {
		if podcost.PlainName(name) != corev1.ResourcePods {
			return true
		}
	}
	return false
}

// CostOf returns what one pod takes of a resource.
func CostOf(cost corev1.ResourceList, name corev1.ResourceName) int64 {
	value, named := LookUp(cost, name)
	if !named && name == corev1.ResourcePods {
		return 1
	}
	return value
}

// LookUp finds a resource under its plain name, or under a quota's.
func LookUp(cost corev1.ResourceList, name corev1.ResourceName) (int64, bool) {
	if amount, ok := cost[name]; ok {
		return podcost.ValueOf(name, amount), true
	}
	for key, amount := range cost {
		if podcost.PlainName(key) == name {
			return podcost.ValueOf(name, amount), true
		}
	}
	return 0, false
}
