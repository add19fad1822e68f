package gang

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/pack"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// land takes a job that Berth has suspended one step towards its start: its pods go, it claims room, its Jobs are pinned, and it is resumed.
func (f *follower) land() (Turn, error) {
	if turn, isStopping := f.stop(); isStopping {
		return turn, nil
	}
	if err := f.setAside(); err != nil {
		return Turn{}, err
	}
	p, err := f.plan()
	if err != nil {
		return Turn{}, err
	}
	turn := f.record(p)
	if len(turn.Writes) > 0 || turn.State != StateStarting {
		return turn, nil
	}
	writes, areAllThere := f.steerJobs(p)
	turn.Writes = writes
	if len(writes) > 0 || !areAllThere {
		return turn, nil
	}
	f.Suspend().Set(false)
	f.release()
	turn.Writes, turn.Resumes = f.writes(), true
	return turn, nil
}

// stop returns a turn for as long as the suspension has not been carried out.
func (f *follower) stop() (_ Turn, isStopping bool) {
	turn := Turn{State: StateMoving}
	for _, pod := range slices.Concat(f.pods.live, f.pods.exiting) {
		if !f.isLost(pod) {
			turn.Message = "it waits for its pods to exit"
			return turn, true
		}
	}
	if len(f.pods.exiting) > 0 && (f.awaitsExits() || f.isAnchored()) {
		return Turn{State: StateWaiting, Obstacle: silentNodeOf(f.pods.exiting[0])}, true
	}
	turn.Message = "it waits for its controller to suspend it"
	if f.Kind.Batch.IsOwnJob {
		turn.Writes = forgetStart(f.given)
		return turn, len(turn.Writes) > 0
	}
	return turn, slices.ContainsFunc(f.jobs, func(job workload.OwnedJob) bool {
		return !job.IsComplete() && (job.IsEnding() || !object.Get[bool](job.Field("spec", "suspend")))
	})
}

// isLost reports whether a pod is terminating, and nobody is left to say that it has gone.
func (f *follower) isLost(pod *corev1.Pod) bool {
	if pod.DeletionTimestamp == nil {
		return false
	}
	_, isKnown := f.snapshot.room().NodeNumber(pod.Spec.NodeName)
	isOverdue := f.hasClock() && f.now.After(pod.DeletionTimestamp.Add(DefaultStuckAfter))
	return pod.Spec.NodeName != "" && (!isKnown || f.snapshot.room().IsDown(pod.Spec.NodeName) || isOverdue)
}

func silentNodeOf(pod *corev1.Pod) error {
	return &SilentNodeError{Pod: pod.Name, Node: pod.Spec.NodeName}
}

// awaitsExits reports whether the exiting pods get no successors until they have gone.
func (f *follower) awaitsExits() bool {
	exiting := f.countByRole(f.pods.exiting)
	if slices.ContainsFunc(f.Templates, func(t workload.Template) bool { return exiting[t.Role] > 0 && t.Job.AwaitsExit }) {
		return true
	}
	isEndingJob := f.Kind.Batch.IsOwnJob && workload.OwnedJob{Doc: f.Doc}.IsEnding()
	return isEndingJob || slices.ContainsFunc(f.jobs, workload.OwnedJob.IsEnding)
}

// isAnchored reports whether the exiting pods would hold their successors to the old domain, by a required affinity.
func (f *follower) isAnchored() bool {
	exiting := f.countByRole(f.pods.exiting)
	isAnchor := func(term corev1.PodAffinityTerm) bool { return !slices.Contains(term.MatchLabelKeys, record.Attempt) }
	return slices.ContainsFunc(f.active(), f.leaderGoesFirst) || slices.ContainsFunc(partsOf(f.active()), func(p *part) bool {
		return exiting[p.Role] > 0 && slices.ContainsFunc(fit.AttractingTerms(&p.draft.Spec), isAnchor)
	})
}

// forgetStart returns the write without which a suspended Job's template cannot change.
func forgetStart(job *object.Doc) []berth.Write {
	writes := job.Patch(func(draft *object.Doc) { draft.Field("status", "startTime").Delete() })
	for i := range writes {
		writes[i].Subresource = "status"
	}
	return writes
}

// record writes a plan into the job, which stays suspended. The turn is StateStarting if nothing stands in the way.
func (f *follower) record(p plan) Turn {
	turn := Turn{State: StateWaiting, Ahead: namesOf(p.ahead)}
	f.state.Shares, f.state.IsUnpinned = nil, p.tries
	f.state.LacksQuota = p.noFit != nil && p.noFit.Quota != ""
	switch {
	case p.stages != nil:
		f.state.Shares, turn.Groups = sharesOf(p.stages), placedGroups(p.stages)
		turn.State, turn.Message = StateStarting, "it goes to "+describeDomains(turn.Groups)
		f.pinTo(p.stages)
	case p.tries:
		turn.State, turn.Message = StateStarting, "it starts with colocation alone, since it is not sure to fit in any domain"
		if p.noFit != nil {
			turn.Message += ": " + strings.Join(p.noFit.Doubts, ", and ")
		}
		for _, part := range partsOf(f.active()) {
			f.saveSteered(part, pack.Selection{})
		}
	case p.noFit != nil:
		turn.Obstacle = p.noFit
	}
	if len(turn.Ahead) > 0 {
		turn.State, turn.Message = StateWaiting, "it lets "+turn.Ahead[0].String()+" go first"
	}
	f.hold()
	turn.Writes = f.writes()
	return turn
}

func (f *follower) pinTo(stages []stage) {
	for _, s := range stages {
		for member, p := range s.parts {
			report := p.Doc().Report
			selection := s.fit.found.solver.Select(member)
			noteUnmodelled(report, s.fit.found.doubtsOf(&p.draft, member), p.pods.paths)
			checkSpread(report, &p.draft, &p.pods, selection)
			if isMadeLater(p) && selection.Layout.Domains > 1 {
				report.Note(CodeFirstPodChooses, p.pathOf(check.InputDependsOn), "these Jobs are made later from one template, so each one's first pod chooses its domain", "follow the job, so that it is moved if that fails")
			}
			p.noteAdditions()
			f.saveSteered(p, selection)
		}
	}
}

func describeDomains(groups []PlacedGroup) string {
	const mostNamed = 5
	var names []string
	for _, g := range groups {
		if name := g.Domain.String(); !slices.Contains(names, name) {
			if len(names) == mostNamed {
				return strings.Join(names, " and ") + ", among others"
			}
			names = append(names, name)
		}
	}
	return strings.Join(names, " and ")
}
