package drive

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/serving"
	"github.com/berth/berth/rollout"
)

// unborn names a revision whose template has been written, until it appears.
const unborn = "the new revision"

// revision is a Knative revision with the objects behind it. Any of those may be nil.
type revision struct {
	rollout.Revision
	doc, deployment *object.Doc
	// holder is where its bounds are read from: the Revision, or before Knative 1.21 its PodAutoscaler.
	holder     *object.Doc
	unpinned   unpinned
	recorded   bool
	generation int
	// replaced means that it belongs to the service being replaced.
	replaced bool
}

// digest returns that of the template from which a rollout made the revision, if one did.
func (r *revision) digest() string {
	return record.DigestIn(r.doc.Field("metadata", "annotations").Key(record.Goal).Text())
}

func (p *part) revision(name string) *revision {
	if at := slices.IndexFunc(p.revisions, func(r *revision) bool { return r.Name == name }); at >= 0 {
		return p.revisions[at]
	}
	return nil
}

func (p *part) observeRevisions() {
	p.revisions, p.route = nil, readRoute(p.service)
	if p.Replaces != "" {
		p.addRevisions(p.Replaces, readRoute(p.knativeService(p.Replaces)), true)
	}
	p.addRevisions(p.desired.Name(), p.route, false)
	p.findTarget()
	p.state.RouteReady, p.state.FollowsLatest = p.route.ready, p.route.followsLatest
	if p.Replaces != "" {
		p.observeHostRouter()
	} else if p.Component != "" {
		p.observeKServe()
	} else if stored, ok := p.stored(); ok {
		// Under a named template the route stays ready while the Configuration lags.
		if adoption, adopted := stored.Adopted(); adopted && adoption.Revision != p.route.latestCreated {
			p.state.RouteReady = false
		}
	}

	p.state.Revisions = nil
	for _, r := range p.revisions {
		if r.doc != nil {
			r.Staged = len(p.release(r)) > 0
			r.Leaving = r.Leaving || r.unpinned.Drained && len(p.remove(r, false)) == 0
		}
		if p.outlastsAbort(r) {
			p.setLastPodAside(r)
		}
		p.state.Revisions = append(p.state.Revisions, r.Revision)
	}
	p.review()
}

func (p *part) addRevisions(service string, route route, replaced bool) {
	// A deleted revision lives on in its pods, and for a while in the route.
	names := map[string]bool{}
	for _, doc := range p.seen.labelled(serving.Revision, p.labels(service)) {
		names[doc.Name()] = true
	}
	for _, pod := range p.seen.podsWith(p.labels(service)) {
		names[pod.Labels[serving.RevisionLabel]] = true
	}
	for name := range route.percents {
		names[name] = true
	}
	delete(names, "")
	var found []*revision
	for name := range names {
		r := p.readRevision(name, route)
		r.replaced = replaced
		found = append(found, r)
	}
	slices.SortFunc(found, func(a, b *revision) int { return cmp.Or(a.generation-b.generation, strings.Compare(a.Name, b.Name)) })
	p.revisions = append(p.revisions, found...)
}

func (p *part) readRevision(name string, route route) *revision {
	own := map[string]string{serving.RevisionLabel: name}
	r := &revision{doc: p.seen.named(serving.Revision, name), deployment: p.seen.first(deploymentKind, own)}
	r.Name, r.Percent = name, route.percents[name]
	count(&r.Revision, p.seen.podsWith(own))
	if r.doc == nil {
		r.Leaving = true
		return r
	}
	labels := r.doc.Field("metadata", "labels").Strings()
	r.generation, _ = strconv.Atoi(labels[serving.GenerationLabel])
	_, inForce := route.percents[name]
	r.Routed = route.covers[name] || inForce || labels["serving.knative.dev/routingState"] == "active"
	r.Leaving = deleting(r.doc)

	if r.holder = r.doc; p.knative.Version.Before(1, 21) || passesAutoscalingToPods(r.deployment) {
		r.holder = p.seen.named(serving.PodAutoscaler, name)
	}
	annotations := cmp.Or(r.holder, r.doc).Field("metadata", "annotations")
	have := annotations.Strings()
	var problems field.ErrorList
	r.unpinned, problems = record.Read[unpinned](have, record.Unpinned, annotations.Path())
	r.doc.Fail(problems...)
	_, r.recorded = have[record.Unpinned]
	r.PeakReplicas, r.Autoscaled = r.unpinned.Replicas, r.unpinned.Autoscaled
	r.MinReplicas, r.MaxReplicas = p.bound(have, minScale), p.bound(have, maxScale)
	if !holds(r.doc, "Ready") && r.Percent == 0 && !r.unpinned.Drained {
		r.MinReplicas = max(r.MinReplicas, p.bound(have, initialScale))
	}
	if r.MaxReplicas > 0 {
		r.MaxReplicas = max(r.MaxReplicas, r.MinReplicas)
	}
	if labels["serving.knative.dev/routingState"] == "reserve" && !r.Routed {
		r.MinReplicas = 0 // Knative ignores the minimum of a revision that no route reaches.
	}
	return r
}

// passesAutoscalingToPods tells a Knative before 1.21, where a changed Revision annotation restarts the pods.
func passesAutoscalingToPods(deployment *object.Doc) bool {
	if deployment == nil {
		return false
	}
	for key := range deployment.Field("spec", "template", "metadata", "annotations").Strings() {
		if strings.HasPrefix(key, autoscalingPrefix) {
			return true
		}
	}
	return false
}

func (p *part) bound(annotations map[string]string, key string) int {
	text := cmp.Or(lookup(annotations, key), p.knative.Autoscaler[strings.TrimPrefix(key, autoscalingPrefix)])
	number, _ := strconv.Atoi(text) // Knative's webhook has checked it.
	return number
}

// findTarget names the revision of the desired spec, once that has been written.
func (p *part) findTarget() {
	if p.goal.Revision = ""; !p.written {
		return
	}
	if stored, _ := p.stored(); p.Component != "" && p.isHeldUp(stored) {
		p.note(rollout.CodeRefusedByKnative, p.Spec, "KServe last reported: "+p.kserveComplaint(), "roll out a corrected manifest, or the earlier one")
		if p.policy.Aborts() {
			return
		}
	}
	latest := p.revision(p.route.latestCreated)
	if latest == nil || latest.doc == nil || !p.madeFromSpec(latest) {
		latest = &revision{Revision: rollout.Revision{Name: unborn, MinReplicas: 1, MaxReplicas: 1, Routed: true}}
		p.revisions = append(p.revisions, latest)
	}
	p.goal.Revision = latest.Name
}

// madeFromSpec reports whether the last created revision is that of the live spec, not of the one before.
func (p *part) madeFromSpec(latest *revision) bool {
	stored, _ := p.stored()
	have := latest.doc.Field("metadata", "annotations").Strings()
	if adoption, adopted := stored.Adopted(); adopted {
		return adoption.Revision == latest.Name
	}
	if goal := stored.Annotation(record.Goal).Text(); goal != "" {
		return have[record.Goal] == goal && (record.DigestIn(goal) == p.digest || p.configurationCaughtUp())
	}
	return p.configurationCaughtUp() && (p.Component == "" || p.kserveCaughtUp(stored))
}

func (p *part) configurationCaughtUp() bool {
	_, reason := condition(p.service, "ConfigurationsReady")
	return caughtUp(p.service) && reason != "OutOfDate"
}

// observeHostRouter takes the traffic from the caller, who routes between the two services.
func (p *part) observeHostRouter() {
	old := slices.IndexFunc(p.revisions, func(r *revision) bool { return r.replaced && r.Percent > 0 && p.replaced != nil })
	for i, r := range p.revisions {
		if old >= 0 && i != old && r.replaced && r.Percent > 0 {
			p.desired.Fail(field.Invalid(field.NewPath("options", "Replaces"), p.Replaces, "it splits its traffic between revisions; send it all to one first"))
		}
		front := p.live
		if r.replaced {
			front = p.replaced
		}
		r.Leaving = r.Leaving && r.doc != nil || front == nil || deleting(front)
		switch r.Percent = 0; {
		case i == old:
			r.Percent = 100 - p.NewPercent
		case r.Name == p.goal.Revision && (old >= 0 || p.NewPercent == 100):
			r.Percent = p.NewPercent
		}
	}
	if p.NewPercent > 0 && p.goal.Revision == "" {
		p.desired.Fail(field.Invalid(field.NewPath("options", "NewPercent"), p.NewPercent, "the new service does not run the desired spec, so it must have no traffic"))
	}
	p.state.FollowsLatest = false
	p.state.RouteReady = p.goal.Revision == "" || p.policy.Aborts() || p.route.ready && holds(p.live, "Ready")
}
