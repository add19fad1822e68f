package platform

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/cause"
	"github.com/berth/berth/rollout/internal/listed"
)

func (p *revisions) chore() *Chore {
	nudge := func(reason rollout.Reason, r *Revision, writes []berth.Write) *Chore {
		step := rollout.Step{Action: rollout.ActionWait, Reason: reason, Revision: r.Name, Nudge: true}
		return &Chore{Step: step, Service: p.Service, Component: p.Component.Component(), Writes: writes}
	}
	if strays := p.strays(); len(strays) > 0 {
		return &Chore{Step: rollout.Step{Action: rollout.ActionRelease, Revision: strays[0].Name()}, Service: p.Service, Writes: Delete(strays...)}
	}
	if r := p.rewound(); r != nil {
		return nudge(rollout.ReasonRoutePending, r, p.rewind(r))
	}
	for _, r := range p.list {
		if writes := wake(r); len(writes) > 0 {
			return nudge(rollout.ReasonStepPending, r, writes)
		}
	}
	return nil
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

// rewound returns the revision that Knative must be told is its latest ready one, or nil. By itself it never goes back to an older one.
func (p *revisions) rewound() *Revision {
	latest := p.named(p.route.LatestReady)
	at := slices.IndexFunc(p.list, func(r *Revision) bool { return r.Percent == 100 && r != latest && r.IsReady })
	if latest == nil || !latest.Parked || latest.IsReady || latest.IsDestination || at < 0 {
		return nil
	}
	return p.list[at]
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

// dropFinalizers takes the finalizer that an earlier release used for an outage off the revisions, or returns nil.
func (s *Service) dropFinalizers() (next *Chore) {
	for _, name := range namesOf(s.Desired, s.Replaces) {
		for _, revision := range s.seen.Labelled(workload.Revision, map[string]string{s.Desired.Kind.OwnerLabel: name}) {
			place := revision.Field("metadata", "finalizers")
			finalizers := object.Get[[]string](place)
			if !slices.Contains(finalizers, record.Outage) {
				continue
			}
			if next == nil {
				next = &Chore{Step: rollout.Step{Action: rollout.ActionRelease, Revision: revision.Name()}, Service: s}
			}
			others := slices.DeleteFunc(slices.Clone(finalizers), func(name string) bool { return name == record.Outage })
			next.Writes = append(next.Writes, revision.Patch(func(draft *object.Doc) { place.In(draft).Set(others) })...)
		}
	}
	return next
}
