package gang

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/pack"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/podcost"
)

// Member is one template of a gang, such as a replicated job.
type Member struct {
	Pods     Pods
	Template *corev1.PodTemplateSpec
	// podLevel is set for a template that was read from an object, whose type may lack the field.
	podLevel *corev1.ResourceRequirements
}

// paths names the fields of the member with this index in its call.
func (m *Member) paths(index int) check.Paths { return m.Pods.paths.OrMember(index) }

func (m *Member) spec() podcost.Spec {
	spec := podcost.SpecOf(&m.Template.Spec)
	spec.PodLevel = cmp.Or(m.podLevel, spec.PodLevel)
	return spec
}

// Fit is where each Job of a gang goes. It is immutable.
type Fit struct {
	_     [0]func()
	found *answer
}

// answer is the memory of one fit.
type answer struct {
	solver     pack.Solver
	colocation Colocation
	pods       []Pods
	members    []fit.Member
	// mayGrow says that a LimitRange could make a pod larger. unpinned is why no domain is given, or empty.
	mayGrow  bool
	unpinned string
	// room is the snapshot that was asked, with the claims of others on it.
	room snapshot.Snapshot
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
//
// The claims of other workloads count as taken. Pods count as admission leaves them, as far as [Snapshot.With] has been told.
func (s Snapshot) Fit(colocation Colocation, members ...Member) (Fit, error) {
	return s.FitInto(nil, colocation, members...)
}

// FitInto is Fit without allocation. The result lives in the buffer, and is valid
// until that is used again. A nil buffer allocates.
func (s Snapshot) FitInto(buffer *Buffer, colocation Colocation, members ...Member) (Fit, error) {
	if buffer == nil {
		buffer = new(Buffer)
	}
	a := &buffer.answer
	defer a.forgetTemplates()
	found, err := a.solve(s, colocation, members)
	if err != nil {
		return Fit{}, err
	}
	if !found {
		return Fit{}, s.doubtNodeSelector(a.refusal(), colocation, members)
	}
	return Fit{found: a}, nil
}

// doubtNodeSelector takes back a refusal for good that rests only on the namespace's node selector, which needs an admission plugin.
func (s Snapshot) doubtNodeSelector(refusal *NoFitError, colocation Colocation, members []Member) *NoFitError {
	selector := s.room().Admission().NodeSelectors[members[0].Pods.id.NamespaceOrDefault()]
	if !refusal.Never || selector == nil {
		return refusal
	}
	var unconfined answer
	found, err := unconfined.solve(Snapshot(s.room().WithoutNodeSelectors()), colocation, members)
	couldEverFit := err == nil && (found || !unconfined.refusal().Never)
	if couldEverFit {
		refusal.doubt("the API server may not apply the namespace's node selector, " + selector.String())
	}
	return refusal
}

// forgetTemplates lets go of the caller's memory.
func (a *answer) forgetTemplates() { clear(a.members) }

func (a *answer) solve(s Snapshot, colocation Colocation, members []Member) (found bool, _ error) {
	if err := checkFit(&s, &colocation, members); err != nil {
		return false, err
	}
	a.colocation, a.pods, a.members, a.mayGrow, a.unpinned = colocation, a.pods[:0], a.members[:0], false, ""
	a.room = s.room().Beside(&members[0].Pods.id)
	for i, m := range members {
		admitted, err := s.admit(i, m)
		if err != nil {
			return false, err
		}
		a.pods, a.members = append(a.pods, m.Pods), append(a.members, admitted)
		a.mayGrow = a.mayGrow || a.room.Admission().MayGrow(&m.Template.Spec)
		if m.hasDevicesOnlyByClaim() {
			a.unpinned = claimedDevices
		}
	}
	found = a.solver.Solve(&a.room, &a.colocation.rules, a.members)
	switch {
	case a.solver.TooLarge():
		return false, check.Error(field.Forbidden(field.NewPath("members"),
			fmt.Sprintf("the limit is %d nodes times different pods, and 64 kinds of resource; make the templates' requests alike", pack.MaxCells)))
	case !found:
	case a.solver.MayPart():
		a.unpinned = "these Jobs ask to be near each other, and pins to their own domains could keep them apart"
	case (colocation.rules.BestEffort || a.solver.IsTied()) && a.unpinned == "" && a.solver.Contested():
		a.unpinned = "pods of different shapes would have to share the nodes of a pin, and could strand each other"
	}
	return found, nil
}

const claimedDevices = "a domain chosen without counting claimed devices may have none left"

// hasDevicesOnlyByClaim is false beside a device that is counted: that one tells which nodes are free.
func (m *Member) hasDevicesOnlyByClaim() bool {
	hasPods := m.Pods.id.Groups*m.Pods.id.Size > 0
	return hasPods && len(m.Template.Spec.ResourceClaims) > 0 && !admit.AsksForDevices(m.spec())
}

func (s *Snapshot) admit(index int, m Member) (fit.Member, error) {
	admitted, problems := s.room().Admission().Admit(fit.Member{Pods: m.Pods.id, Template: m.Template, PodLevel: m.spec().PodLevel}, m.paths(index))
	if len(problems) > 0 {
		return fit.Member{}, check.Error(problems...)
	}
	return admitted, nil
}

// Domain returns where one Job of a member goes. Both are counted from 0. It is
// the zero Domain for a Job that has no pods, is not there, or gets no pin.
func (f Fit) Domain(member, replica int) Domain {
	if f.answer().unpinned != "" {
		return Domain{}
	}
	return Domain{place: f.answer().solver.Domain(member, replica)}
}

// Doubts returns what the snapshot was not told that could make the pods larger than they were counted.
// What a template uses, and Berth does not count, is among the findings of [Fit.Pin].
func (f Fit) Doubts() []string {
	if !f.answer().mayGrow {
		return nil
	}
	return []string{"no LimitRange was given, and one could add to a container that has no CPU or memory request"}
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
	admitted, err := s.admit(0, member)
	if err != nil {
		return nil, err
	}
	var rooms []Room
	beside := s.room().Beside(&member.Pods.id)
	for _, room := range pack.Rooms(&beside, &colocation.rules, admitted) {
		rooms = append(rooms, Room{Domain{place: room.Domain}, room.Pods})
	}
	return rooms, nil
}

func checkFit(s *Snapshot, c *Colocation, members []Member) error {
	switch {
	case s.room().Keys() == nil:
		return errNoSnapshot()
	case !c.built():
		return check.Unbuilt("colocation")
	case len(members) == 0:
		return check.Error(field.Required(field.NewPath("members"), ""))
	}
	var problems field.ErrorList
	below := -1
	for i, key := range c.rules.Keys {
		level := slices.Index(s.room().Keys(), key)
		if level <= below {
			problems = append(problems, field.Invalid(field.NewPath("topologyKeys").Index(i), key, "must be one of the snapshot's keys, and in their order"))
		}
		below = max(below, level)
	}
	if key := c.rules.AllKey; key != "" && slices.Index(s.room().Keys(), key) <= below {
		problems = append(problems, field.Invalid(field.NewPath("allWithin"), key, "must be one of the snapshot's keys, after the others"))
	}
	total := 0
	for i := range members {
		problems = append(problems, members[i].check(i)...)
		if !canBeOneGang(&members[0].Pods, &members[i].Pods) {
			problems = append(problems, field.Forbidden(memberPath(i).Child("pods"), "members that make groups together must be of one workload, and of as many groups"))
		}
		total += members[i].Pods.id.Groups * members[i].Pods.id.Size
	}
	return check.Error(append(problems, check.Range("members.pods", total, 0, check.MaxReplicas)...)...)
}

// canBeOneGang reports whether neither makes groups with other members, or both make the same groups.
func canBeOneGang(a, b *Pods) bool {
	if !a.inGroups() || !b.inGroups() {
		return a.inGroups() == b.inGroups()
	}
	return a.id.Value == b.id.Value && a.id.Groups == b.id.Groups
}

func (m *Member) check(index int) field.ErrorList {
	if !m.Pods.built() {
		return check.Problems(check.Unbuilt(memberPath(index).Child("pods").String()))
	}
	if m.Template == nil {
		return field.ErrorList{field.Required(memberPath(index).Child("template"), "")}
	}
	return fit.CheckPod(m.spec(), m.paths(index))
}

func memberPath(index int) *field.Path { return field.NewPath("members").Index(index) }
