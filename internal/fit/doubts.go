package fit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/doubt"
)

// DoubtsOf returns what a pod's spec leaves to others than the default scheduler's rules, which are all that is counted.
func DoubtsOf(spec *corev1.PodSpec) (doubts doubt.List) {
	add := func(direction doubt.Direction, field, cause, cure string) {
		doubts.Add(doubt.Doubt{Direction: direction, Field: field, Cause: cause, Cure: cure})
	}
	if len(spec.ResourceClaims) > 0 {
		add(doubt.Smaller, "resourceClaims", "devices asked for by claim are not counted", "make sure that their driver has some free")
	}
	if len(spec.SchedulingGates) > 0 {
		add(doubt.Smaller, "schedulingGates", "the pods wait for the gate "+spec.SchedulingGates[0].Name, "make sure that the gate's owner lets more pods through")
	}
	if spec.NodeName != "" {
		add(doubt.Either, "nodeName", "the pods name their node, and pass no scheduler", "use a nodeSelector on kubernetes.io/hostname")
	}
	if cmp.Or(spec.SchedulerName, corev1.DefaultSchedulerName) != corev1.DefaultSchedulerName {
		add(doubt.Either, "schedulerName", "the scheduler "+spec.SchedulerName+" has rules of its own", "make sure that it runs, and that its queue has room")
	}
	return doubts
}

// HardSpread returns the constraints that can keep a pod Pending.
func HardSpread(spec *corev1.PodSpec) []corev1.TopologySpreadConstraint {
	return slices.DeleteFunc(slices.Clone(spec.TopologySpreadConstraints), func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable != corev1.DoNotSchedule
	})
}
