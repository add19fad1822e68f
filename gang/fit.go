package gang

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
)

// Member is one template of a gang, such as a replicated job.
type Member struct {
	Pods     Pods
	Template *corev1.PodTemplateSpec
}

// Fit is where each Job of a gang goes. It is immutable.
type Fit struct {
	_     [0]func()
	found *answer
}

// answer is the memory of one fit.
type answer struct {
	solver     fit.Solver
	colocation Colocation
	pods       []Pods
	members    []fit.Member
}

// answer is empty for the zero Fit.
func (f Fit) answer() *answer {
	if f.found == nil {
		return new(answer)
	}
	return f.found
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
	if err := checkFit(&s, &colocation, members); err != nil {
		return Fit{}, err
	}
	a := &buffer.answer
	a.colocation, a.pods, a.members = colocation, a.pods[:0], a.members[:0]
	for _, m := range members {
		a.pods, a.members = append(a.pods, m.Pods), append(a.members, fit.Member{Pods: m.Pods.id, Template: m.Template})
	}
	defer clear(a.members) // The templates are the caller's.
	if a.solver.Solve(&s.room, &colocation.rules, a.members) {
		return Fit{found: a}, nil
	}
	return Fit{}, noFit(a.solver.Refusal(a.members), a.pods)
}

// Domain returns where one Job of a member goes. Both are counted from 0. It is
// the zero Domain for a Job that has no pods, or is not there.
func (f Fit) Domain(member, replica int) Domain {
	return Domain{place: f.answer().solver.Domain(member, replica)}
}

// Room is how many pods of one member a domain holds.
type Room struct {
	Domain Domain `json:"domain"`
	Pods   int    `json:"pods"`
}

// Rooms returns the room for a member's pods in each domain of the colocation's
// levels, innermost level first.
func (s Snapshot) Rooms(colocation Colocation, member Member) ([]Room, error) {
	if err := checkFit(&s, &colocation, []Member{member}); err != nil {
		return nil, err
	}
	var rooms []Room
	for _, room := range s.room.Rooms(&colocation.rules, fit.Member{Pods: member.Pods.id, Template: member.Template}) {
		rooms = append(rooms, Room{Domain{place: room.Domain}, room.Pods})
	}
	return rooms, nil
}

func checkFit(s *Snapshot, c *Colocation, members []Member) error {
	switch {
	case s.room.Keys() == nil:
		return check.Error(field.Required(field.NewPath("snapshot"), "must come from NewSnapshot"))
	case !c.built():
		return check.Unbuilt("colocation")
	case len(members) == 0:
		return check.Error(field.Required(field.NewPath("members"), ""))
	}
	var problems field.ErrorList
	below := -1
	for i, key := range c.rules.Keys {
		level := slices.Index(s.room.Keys(), key)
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
		if first, own := &members[0].Pods, &members[i].Pods; (first.inGroups() || own.inGroups()) && (first.inGroups() != own.inGroups() || first.id.Value != own.id.Value || first.id.Groups != own.id.Groups) {
			problems = append(problems, field.Forbidden(field.NewPath("members").Index(i).Child("pods"), "members that make groups together must be of one workload, and of as many groups"))
		}
		total += members[i].Pods.id.Groups * members[i].Pods.id.Size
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
	return fit.CheckPod(&m.Template.Spec)
}
