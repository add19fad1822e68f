package fit

import (
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/podcost"
)

// Admission is what a snapshot was told about the API server's changes to a pod. Its LimitRanges are those of all namespaces.
type Admission struct {
	admit.Rules
	// ToleratesDevices says whether ExtendedResourceToleration is on. It is nil if that is unknown.
	ToleratesDevices *bool
}

// Admission returns what the snapshot was told. It must not be changed.
func (s *Snapshot) Admission() *Admission { return &s.admission }

// WithRules returns the snapshot under other LimitRanges and classes.
func (s Snapshot) WithRules(rules admit.Rules) Snapshot {
	s.admission.Rules = rules
	return s
}

// ToleratingDevices returns the snapshot with ExtendedResourceToleration on or off.
func (s Snapshot) ToleratingDevices(on bool) Snapshot {
	s.admission.ToleratesDevices = &on
	return s
}

// Admit returns the member's template as admission leaves it, which is the same one if nothing bears on it. Paths start at "spec".
func (a *Admission) Admit(m Member) (*corev1.PodTemplateSpec, field.ErrorList) {
	rules := admit.Rules{PriorityClasses: a.PriorityClasses, RuntimeClasses: a.RuntimeClasses}
	for _, limits := range a.LimitRanges {
		if limits.Namespace == m.Pods.namespace() {
			rules.LimitRanges = append(rules.LimitRanges, limits)
		}
	}
	devices := ptr.Deref(a.ToleratesDevices, false)
	if !devices && rules.LimitRanges == nil && rules.PriorityClasses == nil && (rules.RuntimeClasses == nil || m.Template.Spec.RuntimeClassName == nil) {
		return m.Template, nil
	}
	admitted := m.Template.DeepCopy()
	problems := problemsOf(&admitted.Spec, rules.Admit(&admitted.Spec))
	if devices {
		tolerateDevices(&admitted.Spec)
	}
	return admitted, problems
}

func problemsOf(spec *corev1.PodSpec, refusals []admit.Refusal) (problems field.ErrorList) {
	for _, refusal := range refusals {
		path := field.NewPath("spec")
		isNamed := func(c corev1.Container) bool { return c.Name == refusal.Container }
		isOfContainer := refusal.Container != "" || strings.HasPrefix(refusal.Field, "resources.") && slices.ContainsFunc(spec.Containers, isNamed)
		if at := slices.IndexFunc(spec.Containers, isNamed); isOfContainer && at >= 0 {
			path = path.Child("containers").Index(at)
		} else if isOfContainer {
			path = path.Child("initContainers").Index(slices.IndexFunc(spec.InitContainers, isNamed))
		}
		problems = append(problems, field.Forbidden(path.Child(refusal.Field), "the API server would create no pod: "+refusal.Why))
	}
	return problems
}

func tolerateDevices(spec *corev1.PodSpec) {
	for _, request := range podcost.Append(nil, spec, podcost.Requests) {
		if admit.IsExtended(request.Name) {
			spec.Tolerations = append(slices.Clip(spec.Tolerations), corev1.Toleration{Key: string(request.Name), Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
		}
	}
}

// LacksRuntime reports whether a pod names a RuntimeClass that the snapshot was not given.
func (a *Admission) LacksRuntime(spec *corev1.PodSpec) bool {
	return spec.RuntimeClassName != nil && !slices.ContainsFunc(a.RuntimeClasses, func(class nodev1.RuntimeClass) bool { return class.Name == *spec.RuntimeClassName })
}

// MayGrow reports whether a LimitRange that the snapshot was not given could add to a pod's CPU or memory.
func (a *Admission) MayGrow(spec *corev1.PodSpec) bool {
	open := func(c corev1.Container) bool {
		lacks := func(name corev1.ResourceName) bool {
			_, requested := c.Resources.Requests[name]
			_, limited := c.Resources.Limits[name]
			return !requested && !limited
		}
		return lacks(corev1.ResourceCPU) || lacks(corev1.ResourceMemory)
	}
	return a.LimitRanges == nil && (slices.ContainsFunc(spec.Containers, open) || slices.ContainsFunc(spec.InitContainers, open))
}

// priorityOf returns a pod's priority, or unknown for a class that admission has not resolved.
func priorityOf(spec *corev1.PodSpec, unknown int32) int32 {
	if spec.Priority == nil && spec.PriorityClassName != "" {
		return unknown
	}
	return ptr.Deref(spec.Priority, 0)
}

// leniency is one way in which the cluster may have more room than was counted. change reports whether it has changed anything.
type leniency struct {
	doubt  string
	change func(d *draft, spec *corev1.PodSpec) bool
}

var leniencies = [...]leniency{
	{"they may fit once terminating pods have gone", func(d *draft, _ *corev1.PodSpec) (changed bool) {
		d.eachUnsettled(d.gone, func(p placed) {
			if p.exiting {
				d.remove(p)
				changed = true
			}
		})
		return changed
	}},
	{"their priority may let them take the room of other pods", func(d *draft, spec *corev1.PodSpec) (changed bool) {
		preempts := ptr.Deref(spec.PreemptionPolicy, "") != corev1.PreemptNever
		d.eachBelow(priorityOf(spec, math.MaxInt32), func(p placed) {
			if preempts || p.nominated {
				d.remove(p)
				changed = true
			}
		})
		return changed
	}},
	{"ExtendedResourceToleration admission, if it is on, lets them tolerate the taint of their devices", func(d *draft, spec *corev1.PodSpec) bool {
		before := len(spec.Tolerations)
		if d.admission.ToleratesDevices == nil {
			tolerateDevices(spec)
		}
		return slices.ContainsFunc(spec.Tolerations[before:], func(t corev1.Toleration) bool { return d.HasTaint(t.Key) })
	}},
	{"their RuntimeClass, which was not given, may add tolerations", func(d *draft, spec *corev1.PodSpec) bool {
		if !d.admission.LacksRuntime(spec) {
			return false
		}
		spec.Tolerations = append(slices.Clip(spec.Tolerations), corev1.Toleration{Operator: corev1.TolerationOpExists})
		return len(d.taintSets) > 1
	}},
}

// Doubts returns why the members, for which there is no room as counted, may start all the same.
func (s *Snapshot) Doubts(rules *Rules, members []Member) []string {
	// mayFit returns the doubts that bear on the question, if together they may make room.
	mayFit := func(all []leniency) (doubts []string) {
		d, lenient := s.edit(), slices.Clone(members)
		for i := range lenient {
			template := *lenient[i].Template
			lenient[i].Template = &template
		}
		for _, l := range all {
			for i := range lenient {
				if l.change(d, &lenient[i].Template.Spec) && !slices.Contains(doubts, l.doubt) {
					doubts = append(doubts, l.doubt)
				}
			}
		}
		if f := new(Solver); len(doubts) == 0 || !f.Solve(&d.Snapshot, rules, lenient) && !f.tooLarge && f.Refusal(lenient).Certain {
			return nil
		}
		return doubts
	}
	together := mayFit(leniencies[:])
	for i := 0; i < len(leniencies) && len(together) > 1; i++ {
		if alone := mayFit(leniencies[i : i+1]); alone != nil {
			return alone
		}
	}
	return together
}
