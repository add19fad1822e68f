package gang

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/kueue"
)

// Pinning is where a workload's groups go.
type Pinning struct {
	Groups []PlacedGroup `json:"jobs"`
	// Doubts are those of [Fit.Doubts].
	Doubts []string `json:"-"`
	// Remaining is the snapshot with the workload's claim, as [Snapshot.With] gives it, for placing the next one.
	Remaining Snapshot `json:"-"`
}

// PlacedGroup is one group's domain. Where one template serves several groups, the
// scheduler may give them these domains in another order.
type PlacedGroup struct {
	// Role is that of the group's templates, or the object's name if they have none.
	Role   string `json:"replicatedJob"`
	Index  int    `json:"replica"`
	Domain Domain `json:"domain"`
}

// Pin finds domains that hold a workload's groups, as [Snapshot.Fit] does, and writes them and the colocation into it.
// If there are none, the error is a [*NoFitError]. Stages that never overlap may be given the same room.
// The groups that an update or an autoscaler adds get domains too, as far as there is room.
func Pin(obj runtime.Object, snapshot Snapshot, colocation Colocation, options berth.Options) (Pinning, berth.Findings, error) {
	v, colocation, err := openFor(obj, colocation, options)
	if err != nil {
		return Pinning{}, nil, err
	}
	pinning, err := v.pin(snapshot, colocation)
	if err != nil {
		return Pinning{}, nil, err
	}
	if v.runsToCompletion() && v.Err() == nil && v.mayKeepPins(obj, colocation, pinning.Groups) {
		return pinning, v.Findings, nil
	}
	if v.runsToCompletion() && v.isPinned() {
		v.labelAsGang()
	}
	findings, err := v.finish()
	if err != nil {
		return Pinning{}, nil, err
	}
	return pinning, findings, nil
}

// stage is teams that may run at the same time, and where they fit.
type stage struct {
	parts []*part
	// surge is the groups that it has beside each team's own.
	surge int
	fit   Fit
}

func (v *view) pin(snapshot Snapshot, colocation Colocation) (Pinning, error) {
	if field, why := v.rulesOutPin(); why != "" {
		field.Note(CodeNotPinned, why, "remove it to get a pin")
		err := v.unpin(colocation)
		v.colocate(colocation)
		return Pinning{Groups: []PlacedGroup{}, Remaining: snapshot}, err
	}
	fitAll := v.fitServing
	if v.runsToCompletion() {
		fitAll = v.fitJobs
	}
	room := v.roomBeside(snapshot, v.othersClaims(snapshot))
	stages, err := fitAll(room.Snapshot, colocation)
	if err = v.withQuota(v.withDoubts(err), room, v.uncreated); err != nil {
		return Pinning{}, err
	}
	pinning := Pinning{Groups: placedGroups(stages)}
	for _, s := range stages {
		for member, p := range s.parts {
			findings, err := s.fit.Pin(&p.draft, member)
			p.Record(p.once(findings), err)
			p.noteAdditions()
			p.spareGroups = s.surge
		}
		pinning.Doubts = slices.Compact(append(pinning.Doubts, s.fit.Doubts()...))
	}
	v.colocate(colocation)
	v.noteUncounted()
	pinning.Remaining = snapshot.withClaim(v.claim(standing{}))
	return pinning, nil
}

func placedGroups(stages []stage) []PlacedGroup {
	groups := []PlacedGroup{}
	for _, s := range stages {
		for member, p := range s.parts {
			for index := 0; index < p.Groups+s.surge && !p.Follows; index++ {
				groups = append(groups, PlacedGroup{cmp.Or(p.Group.Name, p.Group.Value), index, s.fit.Domain(member, index)})
			}
		}
	}
	return groups
}

// withDoubts adds to a refusal what the snapshot cannot know of.
func (v *view) withDoubts(err error) error {
	var noFit *NoFitError
	if errors.As(err, &noFit) && len(v.Unseen) > 0 {
		noFit.doubt("what KServe merges in was not given")
	}
	return err
}

func (v *view) noteUncounted() {
	for _, reference := range v.Unseen {
		reference.Note(CodeNotModelled, "Berth does not count what KServe merges in from here, so there may be more pods, or larger ones", "pass the ServingRuntime or the config as a related object")
	}
	if queue := v.Labels().Key(kueue.QueueLabel); queue.Exists() {
		queue.Note(CodeNotModelled, "Berth does not count the node labels of the flavor that Kueue assigns, which may rule the chosen domain out", "let Kueue choose the domain, with Mark")
	}
	const message = "its pods were not counted, and may take the room of the others"
	for _, t := range v.teams {
		if !t.chosen && !t.isIdle() {
			t.first().Spec.Note(CodeNotModelled, message, "pin all roles")
		}
	}
	for _, t := range v.Templates {
		// An MPIJob's launcher that stands apart is small.
		if t.Group == nil && t.Job == nil {
			t.Spec.Note(CodeNotModelled, message, "keep them to other nodes")
		}
	}
}

// unpin takes an earlier pin and colocation out of the chosen teams.
func (v *view) unpin(colocation Colocation) error {
	for _, t := range v.active() {
		v.checkAnnotationIsCounted(t, &colocation.rules)
		for _, p := range t.parts {
			p.reset()
		}
	}
	return v.Err()
}

// fitParts returns a refusal as it is, and records any other problem on the object.
func (v *view) fitParts(snapshot Snapshot, colocation Colocation, parts []*part, surge int) (stage, error) {
	members := v.asMade(parts)
	for i := 0; i < len(parts) && surge > 0; i++ {
		members[i].Pods = podsOf(parts[i].Template, parts[i].Groups+surge)
	}
	if err := v.Err(); err != nil {
		return stage{}, err
	}
	found, err := snapshot.Fit(colocation, members...)
	var noFit *NoFitError
	if errors.As(err, &noFit) {
		group := parts[noFit.Member].Group
		noFit.Name = cmp.Or(group.Name, group.Value)
		if noFit.Certain && v.Labels().Key(kueue.QueueLabel).Exists() && mayFitIfTolerant(snapshot, colocation, members) {
			noFit.doubt("Kueue may add the tolerations of a flavor")
		}
		return stage{}, err
	}
	v.Record(nil, err)
	return stage{parts, surge, found}, v.Err()
}

func mayFitIfTolerant(snapshot Snapshot, colocation Colocation, members []Member) bool {
	for i := range members {
		tolerant := *members[i].Template
		tolerant.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		members[i].Template = &tolerant
	}
	var noFit *NoFitError
	_, err := snapshot.Fit(colocation, members...)
	return !errors.As(err, &noFit) || !noFit.Certain
}

// fitGrowing fits a team with as many as it can of the groups that are added later.
func (v *view) fitGrowing(snapshot Snapshot, colocation Colocation, t *team) (stage, error) {
	needed, wanted := 0, t.Growth+t.Surge
	if t.SurgesAtStart && !v.Stored() {
		needed = t.Surge
	}
	fits := func(added int) bool {
		s, err := v.fitParts(snapshot, colocation, t.parts, added)
		return err == nil && s.fit.isSafe()
	}
	added := wanted
	if wanted > needed && !fits(wanted) && v.Err() == nil {
		added = needed + sort.Search(wanted-needed-1, func(more int) bool { return !fits(needed + more + 1) })
		message, cure := "an update adds, so a plain update would hang", "set maxSurge to 0"
		if t.Growth > 0 {
			message, cure = "scaling up or an update adds, so they would stay Pending", "lower the maximum"
		}
		v.Note(CodeNoRoomForSurge, t.first().pathOf(check.InputReplicas), fmt.Sprintf("there is no domain for %d of the groups that %s", wanted-added, message), "free a domain and pin again, or "+cure)
	}
	return v.fitParts(snapshot, colocation, t.parts, added)
}

// fitServing places one team after another, since all of them run for good.
func (v *view) fitServing(snapshot Snapshot, colocation Colocation) (stages []stage, _ error) {
	if err := v.unpin(colocation); err != nil {
		return nil, err
	}
	for _, t := range v.active() {
		s, err := v.fitGrowing(snapshot, colocation, t)
		if err != nil {
			return nil, err
		}
		if snapshot, err = snapshot.Charge(s.fit); err != nil {
			return nil, err
		}
		key := colocation.rules.AllKey
		if value, isKnown := s.fit.Domain(0, 0).Labels()[key]; isKnown && !colocation.rules.BestEffort {
			snapshot = snapshot.within([]map[string]string{{key: value}})
		}
		stages = append(stages, s)
	}
	return stages, nil
}

// fitJobs gives each stage all of the room, and splits the replicated jobs that need it, if that is allowed.
func (v *view) fitJobs(snapshot Snapshot, colocation Colocation) (stages []stage, err error) {
	// The parts of a split fit afresh, which may give another replicated job other domains.
	for splits := true; splits; {
		if stages, err = v.fitStages(snapshot, colocation); err != nil {
			return nil, err
		}
		mixed := map[*part]bool{}
		for _, s := range stages {
			for member, p := range s.parts {
				mixed[p] = s.fit.NeedsSplit(member)
			}
		}
		splits = colocation.maySplit && v.split(func(t *team) bool { return mixed[t.first()] })
	}
	return stages, v.Err()
}

func (v *view) fitStages(snapshot Snapshot, colocation Colocation) (stages []stage, _ error) {
	if err := v.unpin(colocation); err != nil {
		return nil, err
	}
	order := v.order()
	for _, teams := range order.stages(colocation.rules.KeepsAllTogether()) {
		s, err := v.fitParts(snapshot, colocation, partsOf(teams), 0)
		var noFit *NoFitError
		if errors.As(err, &noFit) && noFit.Certain && order.anyInTurn(teams) && !anyFitsNowhere(snapshot, colocation, v.asMade(partsOf(teams))) {
			noFit.doubt("replicated jobs that run one after another had to be counted as running at once")
		}
		if err != nil {
			return nil, err
		}
		stages = append(stages, s)
	}
	return stages, nil
}

// anyFitsNowhere reports whether one of the members is certain not to fit even by itself.
func anyFitsNowhere(snapshot Snapshot, colocation Colocation, members []Member) bool {
	var buffer Buffer
	return slices.ContainsFunc(members, func(member Member) bool {
		var noFit *NoFitError
		_, err := snapshot.FitInto(&buffer, colocation, member)
		return errors.As(err, &noFit) && noFit.Certain
	})
}
