package drive

import (
	"strconv"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/serving"
)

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
	var writes []berth.Write
	// A template named after an earlier revision wakes that one, at its own bounds.
	if earlier := p.revision(p.Meta.Field("name").Text()); earlier != nil && earlier.holder != nil {
		writes = p.scale(earlier, pods)
	}
	return append(writes, p.live.Patch(func(draft *object.Doc) {
		p.writeTemplate(draft)
		p.stamp(draft, pods)
		if hold != "" {
			draft.Field("spec", "traffic").Set(p.trafficList(map[string]int{hold: 100}, true))
		} else {
			p.writeOwnTraffic(draft, "")
		}
	})...)
}

// keepsFirstBounds reports whether the spec must keep the bounds that the new revision
// is born with. KServe makes a revision of any change to them, and Knative refuses any
// change to a template that has a name of its own.
func (p *part) keepsFirstBounds() bool { return p.Component != "" || p.Meta.Field("name").Text() != "" }

// startsWith reports whether the desired spec as it stands gives a new revision so many
// pods. With no traffic, that stays at its minimum until the next step holds it there.
func (p *part) startsWith(pods int) bool {
	return pods == max(p.goal.MinReplicas, 1) && p.bound(p.Annotations(), initialScale) <= pods
}

// stamp marks the part in a draft as this rollout's, and holds it at its first pods.
func (p *part) stamp(draft *object.Doc, pods int) {
	w := p.In(draft)
	goal := p.digest
	// Without a new revision, KServe would take a canary of 0% for a rollback to a drained one.
	if latest := p.revision(p.route.latestCreated); p.Component != "" && latest != nil && latest.doc != nil && latest.digest() == goal {
		goal = record.Again(goal, p.live.Field("metadata", "generation").Int(0))
	}
	w.Annotation(record.Goal).Set(goal)
	switch {
	case p.Mode == berth.RawDeployment:
		w.Spec.Field("minReplicas").Set(pods)
		w.Spec.Field("maxReplicas").Set(pods)
	case p.TrueBounds && p.keepsFirstBounds() || p.startsWith(pods):
	case p.Component == "":
		holdAt(w.Meta.Field("annotations"), pods)
	default:
		p.startComponentWith(w, pods)
	}
}

// startComponentWith changes no more than it must, since KServe's spec keeps it for good.
func (p *part) startComponentWith(w serving.Workload, pods int) {
	w.Spec.Field("minReplicas").Set(pods)
	own := p.Annotations()
	if p.bound(own, initialScale) > pods {
		w.Annotation(initialScale).Set(strconv.Itoa(pods))
	}
	// Knative refuses one below the minimum.
	if activation := p.bound(own, activationScale); activation > 0 && activation < pods {
		w.Annotation(activationScale).Set(strconv.Itoa(pods))
	}
}
