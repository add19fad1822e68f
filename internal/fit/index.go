package fit

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/check"
)

// Label is a key with its value.
type Label struct{ Key, Value string }

// posting is one node's or pod's value of a label.
type posting struct {
	owner int32
	value string
}

// labelIndex holds, for each key, who has it, in ascending order. It takes one
// entry for each label, however many different keys there are.
type labelIndex map[string]*[]posting

func (x labelIndex) add(owner int, labels map[string]string) {
	for key, value := range labels {
		list := x[key]
		if list == nil {
			list = new([]posting)
			x[key] = list
		}
		*list = append(*list, posting{int32(owner), value})
	}
}

// reserve makes room for so many owners under each of the keys.
func (x labelIndex) reserve(keys map[string]string, owners int) {
	for key := range keys {
		list := make([]posting, 0, owners)
		x[key] = &list
	}
}

// addMoved adds another index's entries under their owners' new numbers, where those are not -1.
func (x labelIndex) addMoved(other labelIndex, moved []int32) {
	for key, list := range other {
		kept := slices.Grow(x.of(key), len(*list))
		for _, p := range *list {
			if moved[p.owner] >= 0 {
				kept = append(kept, posting{moved[p.owner], p.value})
			}
		}
		if len(kept) > 0 {
			x[key] = &kept
		}
	}
}

func (x labelIndex) allOf(owner int32) map[string]string {
	labels := map[string]string{}
	for key := range x {
		if value, present := x.value(owner, key); present {
			labels[key] = value
		}
	}
	return labels
}

func (x labelIndex) of(key string) []posting {
	if list := x[key]; list != nil {
		return *list
	}
	return nil
}

func (x labelIndex) value(owner int32, key string) (string, bool) {
	list := x.of(key)
	at, found := slices.BinarySearchFunc(list, owner, func(p posting, owner int32) int { return int(p.owner - owner) })
	if !found {
		return "", false
	}
	return list[at].value, true
}

// require zeroes the entries of those who do not meet a requirement.
func (x labelIndex) require(counts []int32, key string, operator corev1.NodeSelectorOperator, values ...string) {
	if operator == corev1.NodeSelectorOpExists && len(x.of(key)) == len(counts) {
		return
	}
	absentPasses := operator == corev1.NodeSelectorOpNotIn || operator == corev1.NodeSelectorOpDoesNotExist
	next := int32(0)
	for _, p := range x.of(key) {
		if !absentPasses && p.owner > next {
			clear(counts[next:p.owner])
		}
		if next = p.owner + 1; counts[p.owner] != 0 && !meets(p.value, operator, values) {
			counts[p.owner] = 0
		}
	}
	if !absentPasses {
		clear(counts[next:])
	}
}

func meets(value string, operator corev1.NodeSelectorOperator, values []string) bool {
	if operator != corev1.NodeSelectorOpGt && operator != corev1.NodeSelectorOpLt {
		return check.Satisfies(&metav1.LabelSelectorRequirement{Operator: metav1.LabelSelectorOperator(operator), Values: values}, value, true)
	}
	have, err := strconv.ParseInt(value, 10, 64)
	bound, _ := strconv.ParseInt(values[0], 10, 64) // The caller has checked it.
	return err == nil && have != bound && have > bound == (operator == corev1.NodeSelectorOpGt)
}
