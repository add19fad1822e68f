package platform

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/cause"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
)

// obstacle is the engine's, with the writes that remove it.
type obstacle struct {
	engine.Obstacle
	writes []berth.Write
}

func (p *revisions) obstacle() (obstacle, bool) {
	at := func(task engine.Task, r *Revision, writes []berth.Write) (obstacle, bool) {
		return obstacle{engine.Obstacle{Task: task, Name: r.Name, Component: p.Component.Component()}, writes}, true
	}
	if strays := p.strays(); len(strays) > 0 {
		return obstacle{engine.Obstacle{Task: engine.TaskDeleteStrays, Name: strays[0].Name()}, Delete(strays...)}, true
	}
	if r := p.rewound(); r != nil {
		return at(engine.TaskRewind, r, p.rewind(r))
	}
	if r := p.idleFailure(); r != nil && p.Begun() {
		return at(engine.TaskDelist, r, p.front.setTraffic(p.route.asked))
	}
	for _, r := range p.list {
		if writes := wake(r); len(writes) > 0 {
			return at(engine.TaskWake, r, writes)
		}
	}
	return obstacle{}, false
}

// strays returns the placeholders for revisions that are not to come.
func (p *revisions) strays() []*object.Doc {
	if listed.IsGone(p.Live) {
		return p.placeholders()
	} else if p.Goal.Revision == awaitedName {
		return nil
	}
	return slices.DeleteFunc(p.placeholders(), func(placeholder *object.Doc) bool {
		hasRevision := p.seen.Named(workload.Revision, placeholder.Labels().Key(record.Parked).Text()) != nil
		writesSince := p.Generation() - record.At[Placeholder](placeholder.Annotations().Key(record.Parked)).After
		// A template that a webhook has changed does not count as written until its revision is there.
		justWritten := writesSince == 1 && p.Stored != nil && p.hasOurStamp() && !p.Policy.Aborts()
		return hasRevision || writesSince <= 0 || justWritten
	})
}

// rewound returns the revision that Knative must be told is its latest ready one, or nil. By itself it never goes back to
// an older one, and a route that reaches a failed one does not move. KServe's route always does, even at 0%.
func (p *revisions) rewound() (best *Revision) {
	latest := p.named(p.route.LatestReady)
	if !latest.freezesRoute() {
		return nil
	}
	isRejected := latest.Parked && !latest.IsDestination
	for _, r := range p.list {
		serves := r.Ready > 0 && !r.Leaving || isRejected && r.Percent == 100
		if r.IsReady && serves && !r.Replaced && (best == nil || r.Percent >= best.Percent) {
			best = r
		}
	}
	return best
}

// idleFailure returns a revision that the route names at 0%, and that has failed since, or nil.
func (p *revisions) idleFailure() *Revision {
	if p.route.service == nil || !p.front.namesRevisions() || p.BehindRouter || listed.IsGone(p.Live) {
		return nil
	}
	for _, target := range askedOf(p.route.service) {
		if r := p.named(target.RevisionName); r.freezesRoute() && p.route.asked[r.Name] == 0 && target.Tag == "" {
			return r
		}
	}
	return nil
}

// rewind tells Knative that an older revision is the latest ready one. It searches from there, so a stale write of this does no harm.
func (p *revisions) rewind(r *Revision) []berth.Write {
	configuration := object.New(workload.Configuration, p.Desired.Namespace(), p.route.service.Name())
	write := configuration.UnguardedPatch(func(draft *object.Doc) { draft.Field("status", "latestReadyRevisionName").Set(r.Name) })
	write.Subresource = "status"
	return []berth.Write{write}
}

// wake touches a revision whose placeholder has gone, once, so that Knative need not wait out its back-off. The annotation reaches no pod.
func wake(r *Revision) []berth.Write {
	since, unparked := r.unparkedSince()
	if !unparked || since.IsZero() {
		return nil
	}
	return r.Doc.PatchAnnotations(func(annotations object.Node) {
		annotations.Key("serving.knative.dev/routingStateModified").Set(since.Add(time.Second).UTC().Format(time.RFC3339))
	})
}

// unparkedSince returns since when Knative has backed off from the revision, if its placeholder is gone and it has yet to notice.
func (r *Revision) unparkedSince() (since time.Time, is bool) {
	if listed.IsGone(r.Doc) || r.Deployment != nil {
		return time.Time{}, false
	}
	for _, c := range r.Doc.Field("status", "conditions").Items() {
		if c.Field("reason").Text() == cause.NotOwned {
			return object.Get[metav1.Time](c.Field("lastTransitionTime")).Time, true
		}
	}
	return time.Time{}, false
}

// oldFinalizers finds the finalizer that an earlier release put on revisions for an outage.
func (s *Service) oldFinalizers() (all obstacle, found bool) {
	for _, name := range namesOf(s.Desired, s.Replaces) {
		for _, revision := range s.seen.Labelled(workload.Revision, map[string]string{s.Desired.Kind.OwnerLabel: name}) {
			place := revision.Field("metadata", "finalizers")
			finalizers := object.Get[[]string](place)
			if !slices.Contains(finalizers, record.Outage) {
				continue
			}
			all.Task, all.Name = engine.TaskDropFinalizers, cmp.Or(all.Name, revision.Name())
			others := slices.DeleteFunc(slices.Clone(finalizers), func(name string) bool { return name == record.Outage })
			all.writes = append(all.writes, revision.Patch(func(draft *object.Doc) { place.In(draft).Set(others) })...)
		}
	}
	return all, all.Name != ""
}
