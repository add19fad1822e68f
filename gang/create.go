package gang

import (
	"errors"
	"slices"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/record"
)

// create returns the turn that makes a job. It gets its colocation, which cannot be added later, and is suspended until its claim has been checked.
func (f *follower) create() (Turn, error) {
	isSuspendedByUser := f.IsSuspended() && f.standing().HeldAt == 0
	f.Suspend().Set(isSuspendedByUser)
	f.Annotations().Key(record.Gang).Delete()
	if _, isScheduledByOthers := f.schedulerField(); isScheduledByOthers {
		return f.createForScheduler()
	}
	if err := f.unpin(f.colocation); err != nil {
		return Turn{}, err
	}
	node, why := f.whyLeftAlone()
	for _, p := range partsOf(f.active()) {
		if why == "" && f.colocation.hasLabelKeys() {
			setAttempt(&p.draft, "0")
		}
	}
	f.colocate(f.colocation)
	f.saveDrafts()
	if err := f.setAside(); err != nil {
		return Turn{}, err
	}
	if why == "" && !isSuspendedByUser {
		return f.createHeld()
	}
	if why != "" {
		node.Note(CodeNotPinned, why+", so it gets colocation alone", "use a gang scheduler to start it whole")
	}
	var noFit *NoFitError
	if err := f.explain(f.roomBeside(f.snapshot, nil)); errors.As(err, &noFit) && noFit.Never && !f.teams[0].IsElastic {
		return Turn{}, err
	}
	return f.createAsItIs("it is created with colocation alone"), nil
}

func (f *follower) createHeld() (Turn, error) {
	// A pin is the cure for these.
	f.Findings = slices.DeleteFunc(f.Findings, func(finding berth.Finding) bool {
		return slices.Contains([]berth.Code{CodeFirstPodChooses, CodeBestEffortIsWeak, CodeStagesMayPart}, finding.Code)
	})
	if f.state.Submitted == nil {
		f.state.Submitted = &f.now
	}
	p, err := f.plan()
	if err != nil {
		return Turn{}, err
	}
	if p.noFit != nil && p.noFit.Never {
		return Turn{}, p.noFit
	}
	return f.record(p), nil
}

// createForScheduler leaves the choice to a queue or a gang scheduler. Kueue is told by its markers, and heeds no affinity.
func (f *follower) createForScheduler() (Turn, error) {
	if !f.queueLabel().Exists() {
		if err := f.unpin(f.colocation); err != nil {
			return Turn{}, err
		}
		f.colocate(f.colocation)
		f.saveDrafts()
	}
	return f.createAsItIs("it is created with no pin, for its queue or its scheduler to place"), nil
}

func (f *follower) createAsItIs(message string) Turn {
	return Turn{State: StateStarting, Message: message, Writes: []berth.Write{f.Creation()}}
}
