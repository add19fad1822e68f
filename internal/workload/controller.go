package workload

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/check"
)

// Controller is what a kind's controller does for pods that work in groups. It is known by their labels, since a host may bring pods without an object.
type Controller struct {
	// Name is for messages.
	Name string
	// Adds reports whether it sets a label.
	Adds func(key string) bool
	// GroupKey is the label that tells a group from every other in the cluster, and IndexKey from the others of its object.
	// A controller that has them can also give each group a domain to itself, by an annotation.
	GroupKey, IndexKey string
	// LeaderKey is the label by which a selector counts one pod of each group.
	LeaderKey string
	// PodGroupSetting makes it write a PodGroup for each group, which is then a gang of its own.
	PodGroupSetting string
}

var (
	controllers       = controllersOf(kinds)
	unknownController = &Controller{Adds: func(string) bool { return false }}
)

func controllersOf(kinds []*Kind) (all []*Controller) {
	for _, kind := range kinds {
		if kind.Controller != nil {
			all = append(all, kind.Controller)
		}
	}
	return all
}

// ControllerOf returns the one that sets any of these labels, or one of which nothing is known.
func ControllerOf(keys ...string) *Controller {
	for _, controller := range controllers {
		if slices.ContainsFunc(keys, controller.Adds) {
			return controller
		}
	}
	return unknownController
}

// PlacingControllers names those that can give each group a domain to itself.
func PlacingControllers() (names []string) {
	for _, controller := range controllers {
		if controller.GroupKey != "" {
			names = append(names, controller.Name)
		}
	}
	return names
}

// NamesGroup reports whether a controller tells its groups apart by a label.
func NamesGroup(key string) bool {
	return key != "" && slices.ContainsFunc(controllers, func(c *Controller) bool { return key == c.GroupKey || key == c.IndexKey })
}

// CountsLeaders reports whether a selector counts one pod of each group.
func CountsLeaders(selector *metav1.LabelSelector) bool {
	return slices.ContainsFunc(controllers, func(c *Controller) bool { return c.LeaderKey != "" && check.Mentions(selector, c.LeaderKey) })
}

// OwnerLabels returns those that may name a pod's workload, the most telling first.
func OwnerLabels() (keys []string) {
	for _, kind := range Grouped {
		if kind.OwnerLabel != "" {
			keys = append(keys, kind.OwnerLabel)
		}
	}
	return append(keys, batchv1.JobNameLabel, "app")
}
