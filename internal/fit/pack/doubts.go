package pack

import (
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
)

// leniency is one way in which the cluster may have more room than was counted. change reports whether it has changed anything.
type leniency struct {
	doubt  string
	change func(s *snapshot.Snapshot, spec *corev1.PodSpec) bool
}

// OnceOthersHaveGone is the one doubt that time settles by itself.
const OnceOthersHaveGone = "they may fit once terminating pods have gone"

var leniencies = [...]leniency{
	{OnceOthersHaveGone, func(s *snapshot.Snapshot, _ *corev1.PodSpec) (changed bool) {
		*s, changed = s.WithoutExiting()
		return changed
	}},
	{"their priority may let them take the room of other pods", func(s *snapshot.Snapshot, spec *corev1.PodSpec) (changed bool) {
		preempts := ptr.Deref(spec.PreemptionPolicy, "") != corev1.PreemptNever
		*s, changed = s.WithoutOutranked(fit.PriorityOf(spec, math.MaxInt32), preempts)
		return changed
	}},
	{"ExtendedResourceToleration admission, if it is on, lets them tolerate the taint of their devices", func(s *snapshot.Snapshot, spec *corev1.PodSpec) bool {
		before := len(spec.Tolerations)
		if s.Admission().ToleratesDevices == nil {
			fit.TolerateDevices(spec)
		}
		return slices.ContainsFunc(spec.Tolerations[before:], func(t corev1.Toleration) bool { return s.HasTaint(t.Key) })
	}},
	{"pods run with a device that their nodes do not list, so something else may hand it out", func(s *snapshot.Snapshot, spec *corev1.PodSpec) (changed bool) {
		spec.Containers = slices.Clone(spec.Containers)
		for i := range spec.Containers {
			resources := spec.Containers[i].Resources.DeepCopy()
			for _, list := range []corev1.ResourceList{resources.Requests, resources.Limits} {
				maps.DeleteFunc(list, func(name corev1.ResourceName, _ resource.Quantity) bool {
					isUnlisted := admit.IsExtended(name) && s.RunsUnlisted(name)
					changed = changed || isUnlisted
					return isUnlisted
				})
			}
			spec.Containers[i].Resources = *resources
		}
		return changed
	}},
	{"their RuntimeClass, which was not given, may add tolerations", func(s *snapshot.Snapshot, spec *corev1.PodSpec) bool {
		if !s.Admission().LacksRuntime(spec) {
			return false
		}
		spec.Tolerations = append(slices.Clip(spec.Tolerations), corev1.Toleration{Operator: corev1.TolerationOpExists})
		return s.HasTaints()
	}},
}

// Doubts returns why the members, for which there is no room as counted, may start all the same. It names one reason if that is enough.
func Doubts(s *snapshot.Snapshot, rules *fit.Rules, members []fit.Member) []string {
	together := doubtsOf(leniencies[:], *s, rules, members)
	for i := 0; i < len(leniencies) && len(together) > 1; i++ {
		if alone := doubtsOf(leniencies[i:i+1], *s, rules, members); alone != nil {
			return alone
		}
	}
	return together
}

// doubtsOf returns those of the leniencies that bear on the question, if together they may make room.
func doubtsOf(all []leniency, s snapshot.Snapshot, rules *fit.Rules, members []fit.Member) (doubts []string) {
	members = slices.Clone(members)
	for i := range members {
		template := *members[i].Template
		members[i].Template = &template
	}
	for _, l := range all {
		for i := range members {
			if l.change(&s, &members[i].Template.Spec) && !slices.Contains(doubts, l.doubt) {
				doubts = append(doubts, l.doubt)
			}
		}
	}
	if len(doubts) == 0 {
		return nil
	}
	var f Solver
	if !f.Solve(&s, rules, members) && !f.tooLarge && f.Refusal(members).Certain {
		return nil
	}
	return doubts
}
