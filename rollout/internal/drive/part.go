package drive

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/serving"
	"github.com/berth/berth/rollout"
)

// part is a Knative Service's template, or one component of an InferenceService.
type part struct {
	*Rollout
	// Workload is the desired one.
	serving.Workload
	// digest marks the template, and so the revision, that this rollout writes.
	digest string
	// written means that the live spec is the desired one, but for its bounds.
	written bool

	goal  rollout.Goal
	state rollout.State
	// service is the Knative Service that runs the part, or nil.
	service   *object.Doc
	route     route
	revisions []*revision
}

func (r *Rollout) newPart(w serving.Workload) *part {
	p := &part{Rollout: r, Workload: w, digest: record.Digest(w.Shape())}
	p.goal.Policy, p.state.Now = r.policy, r.Now
	p.service = p.knativeService(r.desired.Name())
	if stored, ok := p.stored(); ok {
		wanted, have := w.LooseShape(), stored.LooseShape()
		// An abort has named the template after the revision that the desired one names itself.
		if adoption, adopted := stored.Adopted(); adopted && adoption.Revision == wanted["name"] {
			delete(wanted, "name")
		}
		// What we or placement wrote may have gained defaults that a stock cluster does not have.
		ours := record.DigestIn(stored.Annotation(record.Goal).Text()) == p.digest
		if ours || w.Mode == berth.RawDeployment {
			takeBounds(wanted)
			takeBounds(have)
		}
		p.written = wanted.Within(have) && (ours || stored.Predicted().Exact == p.digest || have.Within(wanted))
	}
	return p
}

// takeBounds removes from a shape what a rollout holds, and returns that as text.
func takeBounds(shape serving.Shape) map[string]string {
	taken := map[string]string{}
	for part, keys := range map[string][]string{"spec": {"minReplicas", "maxReplicas", strategyField}, "annotations": boundKeys} {
		entries, _ := shape[part].(map[string]any)
		for _, key := range keys {
			if value, ok := entries[key]; ok {
				taken[key] = fmt.Sprint(value)
				delete(entries, key)
			}
		}
		if len(entries) == 0 {
			delete(shape, part)
		}
	}
	return taken
}

// stored returns the part in the live object.
func (p *part) stored() (serving.Workload, bool) {
	if p.live == nil || !p.In(p.live).Spec.Exists() {
		return serving.Workload{}, false
	}
	return p.In(p.live), true
}

// labels returns those of the part's pods, and of what owns them, in the named service.
func (p *part) labels(service string) map[string]string {
	if p.Component == "" {
		return map[string]string{serving.ServiceLabel: service}
	}
	return map[string]string{serving.InferenceServiceLabel: service, serving.ComponentLabel: string(p.Component)}
}

func (p *part) knativeService(name string) *object.Doc {
	if p.Component == "" {
		return p.seen.named(serving.KnativeService, name)
	}
	return p.seen.first(serving.KnativeService, p.labels(name))
}

func (p *part) pods() []*corev1.Pod { return p.seen.podsWith(p.labels(p.desired.Name())) }

// begun reports whether anything has been written for the part.
func (p *part) begun() bool {
	return p.written || slices.ContainsFunc(p.revisions, func(r *revision) bool { return r.Staged })
}

func (p *part) observe() {
	p.state.Capacity, p.state.Quota = p.room()
	if p.Mode == berth.RawDeployment {
		p.observeDeployment()
	} else {
		p.observeRevisions()
	}
}

func (p *part) next() (rollout.Turn, error) {
	p.observe()
	turn := rollout.Turn{Component: p.Component, NewPercent: p.NewPercent}
	var err error
	if p.Mode == berth.RawDeployment {
		turn.Step, turn.Writes, err = p.nextForDeployment()
		return turn, err
	}
	if turn.Step, err = rollout.Next(p.goal, p.state); err != nil {
		return turn, err
	}
	// Until the status names the new revision, it could be taken for one to remove.
	if p.goal.Revision == unborn && turn.Step.Action != rollout.ActionBlocked {
		turn.Step = rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonStepPending}
	}
	step := turn.Step
	if r := p.revision(p.route.latestCreated); step.Action == rollout.ActionWait && p.callsOffOutage(r) {
		turn.Step = rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonPodsExiting, Revision: r.Name}
		if r.Ready+r.Starting+r.Terminating == 0 {
			turn.Step, turn.Writes = rollout.Step{Action: rollout.ActionRelease, Revision: r.Name}, r.setFinalizer(false)
		}
		return turn, nil
	}
	if step.SkipsPause {
		p.note(rollout.CodePauseSkipped, p.Spec, "no old pod can keep the traffic, so the new revision gets all of it", "give the live service a minimum of one pod first, and room for another")
	}
	if step.Action == rollout.ActionShift && p.Replaces != "" {
		if turn.NewPercent = step.Percent; step.Revision != p.goal.Revision {
			turn.NewPercent = 100 - step.Percent
		}
		return turn, nil
	}
	if p.shiftWouldMiss(step) {
		turn.Step = rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonRoutePending, Revision: step.Revision}
		return turn, nil
	}
	// A step that changes nothing has been made, and has yet to show.
	if turn.Writes = p.writes(step); len(turn.Writes) == 0 && step.Action != rollout.ActionWait && !step.Ends() {
		turn.Step = rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonStepPending, Revision: step.Revision}
	}
	return turn, nil
}

// locate makes an error of package rollout name what the adapter's caller has passed.
func (p *part) locate(err error) error {
	var invalid *berth.InvalidError
	if errors.As(err, &invalid) {
		for _, problem := range invalid.Problems {
			if name, ok := strings.CutPrefix(problem.Field, "state."); ok && (name == "Now" || name == "Capacity") {
				problem.Field = "options." + name
			} else if problem.Field == "goal.MinReplicas" || problem.Field == "goal.MaxReplicas" {
				problem.Field = p.bounds().Path().String()
			}
		}
	}
	return err
}

// bounds returns where the desired spec has them.
func (p *part) bounds() object.Node {
	if p.Component == "" {
		return p.Annotation(minScale)
	}
	return p.Spec.Field("minReplicas")
}

func (p *part) writes(step rollout.Step) []berth.Write {
	r := p.revision(step.Revision)
	switch {
	case step.Action == rollout.ActionCreate:
		return p.create(step.Pods, step.FromRevision)
	case step.Action == rollout.ActionWait && step.Reason == rollout.ReasonRoutePending && p.Component != "":
		return p.nudge()
	case r == nil || r.holder == nil && step.Action != rollout.ActionRemove:
		return nil
	case step.Action == rollout.ActionWait && step.Reason == rollout.ReasonPodsStarting:
		return r.wake()
	case step.Action == rollout.ActionScale:
		return p.scale(r, step.Pods)
	case step.Action == rollout.ActionShift:
		return append(r.promise(step.Percent), p.setTraffic(map[string]int{step.Revision: step.Percent, step.FromRevision: 100 - step.Percent})...)
	case step.Action == rollout.ActionRemove:
		return p.remove(r, step.Outage)
	case step.Action == rollout.ActionRelease:
		return p.release(r)
	}
	return nil
}
