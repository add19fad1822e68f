package gang

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

// Member is one template of a gang, such as a replicated job.
type Member struct {
	Pods     Pods
	Template *corev1.PodTemplateSpec
}

// Fit is where each Job of a gang goes. It is immutable.
type Fit struct {
	_ [0]func()
	f *fitter
}

// Fit finds domains that hold all the members' Jobs at once, or none.
//
// It takes the innermost level that works, and there the tightest domain; at best
// effort it climbs past the colocation's levels, up to the whole cluster. Pods of
// this same gang that already run count as free room, and their domain is
// preferred. If nothing holds the gang, the error is a [*NoFitError].
func (s Snapshot) Fit(colocation Colocation, members ...Member) (Fit, error) {
	return s.FitInto(nil, colocation, members...)
}

// FitInto is Fit without allocation. The result lives in the buffer, and is valid
// until that is used again. A nil buffer allocates.
func (s Snapshot) FitInto(buffer *Buffer, colocation Colocation, members ...Member) (Fit, error) {
	if buffer == nil {
		buffer = new(Buffer)
	}
	f := &buffer.fitter
	if err := f.open(&s, &colocation, members); err != nil {
		return Fit{}, err
	}
	if f.solve(members) {
		return Fit{f: f}, nil
	}
	return Fit{}, f.refusal(members)
}

// Domain returns where one Job of a member goes. Both are counted from 0. It is
// the zero Domain for a Job that has no pods, or is not there.
func (fit Fit) Domain(member, replica int) Domain {
	if s := fit.spotOf(member, replica); s != nil {
		return Domain{topology: fit.f.snapshot.topology, place: place{fit.f.level, s.bin}}
	}
	return Domain{}
}

func (fit Fit) spotOf(member, replica int) *spot {
	if fit.f == nil || replica < 0 {
		return nil
	}
	for i := range fit.f.spots {
		if s := &fit.f.spots[i]; int(s.member) == member {
			if replica -= int(s.jobs); replica < 0 {
				return s
			}
		}
	}
	return nil
}

// Room is how many pods of one member a domain holds.
type Room struct {
	Domain Domain `json:"domain"`
	Pods   int    `json:"pods"`
}

// Rooms returns the room for a member's pods in each domain of the colocation's
// levels, innermost level first.
func (s Snapshot) Rooms(colocation Colocation, member Member) ([]Room, error) {
	f, members := new(fitter), []Member{member}
	if err := f.open(&s, &colocation, members); err != nil {
		return nil, err
	}
	f.measure(members, colocation.exclusive && !colocation.bestEffort)
	var rooms []Room
	for _, key := range colocation.keys {
		level := int32(slices.Index(s.keys, key))
		for index, d := range s.levels[level] {
			if d.labelled {
				rooms = append(rooms, Room{Domain{topology: s.topology, place: place{level, int32(index)}}, f.roomIn(0, &d)})
			}
		}
	}
	return rooms, nil
}

func checkFit(s *Snapshot, c *Colocation, members []Member) error {
	switch {
	case s.topology == nil:
		return check.Error(field.Required(field.NewPath("snapshot"), "must come from NewSnapshot"))
	case !c.built():
		return check.Unbuilt("colocation")
	case len(members) == 0:
		return check.Error(field.Required(field.NewPath("members"), ""))
	}
	var problems field.ErrorList
	below := -1
	for i, key := range c.keys {
		level := slices.Index(s.keys, key)
		if level <= below {
			problems = append(problems, field.Invalid(field.NewPath("topologyKeys").Index(i), key, "must be one of the snapshot's keys, and in their order"))
		}
		below = max(below, level)
	}
	total := 0
	for i := range members {
		if own := members[i].check(); len(own) > 0 {
			problems = append(problems, check.Under(field.NewPath("members").Index(i), check.Error(own...))...)
		}
		total += members[i].Pods.replicas * members[i].Pods.size
	}
	return check.Error(append(problems, check.Range("members.pods", total, 0, check.MaxReplicas)...)...)
}

func (m *Member) check() field.ErrorList {
	if !m.Pods.built() {
		return check.Problems(check.Unbuilt("pods"))
	}
	if m.Template == nil {
		return field.ErrorList{field.Required(field.NewPath("template"), "")}
	}
	problems := check.PodResources(&m.Template.Spec)
	for i, term := range nodeTerms(&m.Template.Spec) {
		at := func(list string, j int) *field.Path {
			return requiredPath("nodeAffinity").Child("nodeSelectorTerms").Index(i).Child(list).Index(j)
		}
		for j, e := range term.MatchExpressions {
			if !wellFormed(e) {
				problems = append(problems, field.Invalid(at("matchExpressions", j), string(e.Operator),
					"In and NotIn need values, Exists and DoesNotExist none, and Gt and Lt one whole number"))
			}
		}
		for j, e := range term.MatchFields {
			if e.Key != "metadata.name" || len(e.Values) != 1 || e.Operator != corev1.NodeSelectorOpIn && e.Operator != corev1.NodeSelectorOpNotIn {
				problems = append(problems, field.Invalid(at("matchFields", j), e.Key, "must be metadata.name, In or NotIn one value"))
			}
		}
	}
	return problems
}

func wellFormed(e corev1.NodeSelectorRequirement) bool {
	switch e.Operator {
	case corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn:
		return len(e.Values) > 0
	case corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist:
		return len(e.Values) == 0
	case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt:
		if len(e.Values) == 1 {
			_, err := strconv.ParseInt(e.Values[0], 10, 64)
			return err == nil
		}
	}
	return false
}
