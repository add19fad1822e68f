package drive

import (
	"maps"
	"slices"
	"strconv"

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
		// Our own write may have gained defaults that a stock cluster does not have.
		ours := stored.Annotation(record.Goal).Text() == p.digest
		if ours || w.Mode == berth.RawDeployment {
			dropBounds(wanted)
			dropBounds(have)
		}
		p.written = wanted.Within(have) && (ours || have.Within(wanted))
	}
	return p
}

func dropBounds(shape serving.Shape) {
	doc, _ := shape["spec"].(map[string]any)
	maps.DeleteFunc(doc, func(key string, _ any) bool {
		return key == "minReplicas" || key == "maxReplicas" || key == "deploymentStrategy"
	})
	annotations, _ := shape["annotations"].(map[string]any)
	for _, key := range boundKeys {
		delete(annotations, key)
	}
	if len(annotations) == 0 {
		delete(shape, "annotations")
	}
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

func (p *part) writes(step rollout.Step) []berth.Write {
	r := p.revision(step.Revision)
	switch {
	case step.Action == rollout.ActionCreate:
		return p.create(step.Pods, step.From)
	case step.Action == rollout.ActionWait && step.Reason == rollout.ReasonRoutePending && p.Component != "":
		return p.nudge()
	case r == nil || r.holder == nil && step.Action != rollout.ActionRemove:
		return nil
	case step.Action == rollout.ActionScale:
		return p.scale(r, step.Pods)
	case step.Action == rollout.ActionShift:
		return append(r.promise(step.Percent), p.setTraffic(map[string]int{step.Revision: step.Percent, step.From: 100 - step.Percent})...)
	case step.Action == rollout.ActionRemove:
		return p.remove(r, step.Outage)
	case step.Action == rollout.ActionRelease:
		return p.release(r)
	}
	return nil
}

// create writes the desired spec with the first pods. Unless hold is empty, that revision keeps the traffic.
func (p *part) create(pods int, hold string) []berth.Write {
	if p.live == nil {
		draft := p.desired.Fork()
		p.stamp(draft, pods)
		return []berth.Write{draft.Creation()}
	}
	if p.Component != "" {
		return p.live.Patch(func(draft *object.Doc) { p.writeComponents(draft, pods, hold) })
	}
	return p.live.Patch(func(draft *object.Doc) {
		p.writeTemplate(draft)
		p.stamp(draft, pods)
		if hold != "" {
			draft.Field("spec", "traffic").Set(p.trafficList(map[string]int{hold: 100}, true))
		} else {
			p.writeOwnTraffic(draft, "")
		}
	})
}

// keepsFirstBounds reports whether the spec must keep the bounds that the new revision
// is born with. KServe makes a revision of any change to them, and Knative refuses any
// change to a template that has a name of its own.
func (p *part) keepsFirstBounds() bool { return p.Component != "" || p.Meta.Field("name").Text() != "" }

func (p *part) bornAtFullSize() bool { return p.TrueBounds && p.keepsFirstBounds() }

// stamp marks the part in a draft as this rollout's, and holds it at its first pods.
func (p *part) stamp(draft *object.Doc, pods int) {
	w := p.In(draft)
	w.Annotation(record.Goal).Set(p.digest)
	// With no traffic, a revision stays at its minimum until the next step holds it there.
	initial, _ := strconv.Atoi(lookup(p.Annotations(), initialScale))
	if p.Mode == berth.Serverless && (p.bornAtFullSize() || pods == max(p.goal.MinReplicas, 1) && initial <= pods) {
		return
	}
	annotations := w.Meta.Field("annotations")
	if p.Component == "" {
		holdAt(annotations, pods)
		return
	}
	w.Spec.Field("minReplicas").Set(pods)
	w.Spec.Field("maxReplicas").Set(pods)
	if p.Mode == berth.Serverless {
		annotations.Key(initialScale).Set(strconv.Itoa(pods))
		annotations.Key(activationScale).Delete()
	}
}
