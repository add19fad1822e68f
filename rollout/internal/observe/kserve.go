package observe

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/tree"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// OnKServe reports whether the service is an InferenceService.
func (s *Service) OnKServe() bool { return s.Desired.Kind == workload.InferenceService }

// NameOf stands for a component where it has no revision to name.
func (s *Service) NameOf(component berth.Component) string {
	return s.Desired.Name() + "-" + string(component)
}

// modeInForce returns the live service's mode, which it keeps for good.
func (s *Service) modeInForce() berth.Mode {
	mode := s.Desired.Templates[0].Mode
	if s.Live == nil || !s.OnKServe() {
		return mode
	}
	live, asked := workload.ModeOf(s.Live, nil, s.DefaultMode), s.Desired.Annotations().Key(workload.ModeAnnotation)
	if asked.Exists() && live != mode {
		asked.Forbid("a live service cannot change its mode; deploy it under another name")
	} else if mode == berth.RawDeployment && live == berth.Serverless && len(s.seen.docs[knativeKind]) == 0 {
		s.Desired.Fail(field.Invalid(field.NewPath("options", "DefaultMode"), string(mode), "the live service is Serverless, and Knative's objects were not read; give Serverless"))
	}
	return live
}

func (s *Service) findSharedChanges() {
	if s.compared = s.Live; s.Live == nil || !s.OnKServe() {
		return
	}
	// Taking out what someone has added since our write would make yet another revision, in room that the rollout needs.
	ours := !slices.ContainsFunc(s.Components, func(c *Component) bool { return c.Stored == nil }) && slices.ContainsFunc(s.Components, func(c *Component) bool {
		return record.DigestIn(c.Stored.Annotation(record.Goal).Text()) == c.digest
	})
	s.compared = s.Live.Fork()
	for _, entries := range []object.Node{s.Desired.Labels(), s.Desired.Annotations()} {
		wanted, have := entries.Strings(), entries.In(s.Live).Strings()
		maps.DeleteFunc(have, func(key, _ string) bool { return workload.IsKServesOwn(key) && wanted[key] == "" })
		for _, key := range workload.NeverOnPods {
			delete(wanted, key)
			delete(have, key)
		}
		for _, key := range tree.SortedKeys(have) {
			if _, isWanted := wanted[key]; ours && !isWanted {
				delete(have, key)
				entries.Key(key).In(s.compared).Delete()
				entries.Key(key).Note(rollout.CodeMetadataKept, "only the live service has it, and it stays until all components change", "put it into the manifest, or remove it from the live service")
			}
		}
		s.SharedChange = s.SharedChange || !maps.Equal(wanted, have)
	}
	for _, component := range []berth.Component{berth.Transformer, berth.Explainer} {
		if spec := s.Desired.Field("spec", string(component)); !spec.Exists() && spec.In(s.Live).Exists() {
			s.Unwanted = append(s.Unwanted, component)
		}
	}
}

// rolledOut returns the revision to which KServe sends what the canary does not get.
func (c *Component) rolledOut() string {
	return c.Live.Field("status", "components").Key(c.Role).Field("latestRolledoutRevision").Text()
}

// CanaryFor returns the canary's percent that yields these, or nil if it takes none.
func (c *Component) CanaryFor(percents map[string]int) any {
	switch route := &c.Route; {
	case percents[route.LatestCreated] == 100 && c.Stored.Spec.Field(workload.CanaryField).Int(0) != 100:
		return nil
	// The canary is the latest ready revision, unless that is still the old one.
	case route.LatestReady == c.rolledOut() && route.LatestReady != route.LatestCreated:
		return int64(0)
	default:
		return int64(percents[route.LatestReady])
	}
}

// IsNudged reports whether the live spec has a canary of 100% that the desired one lacks.
func (c *Component) IsNudged() bool {
	return c.Stored.Spec.Field(workload.CanaryField).Int(0) == 100 && !c.Spec.Field(workload.CanaryField).Exists()
}

func (c *Component) observeKServe() {
	if c.State.KServe = true; c.Stored == nil {
		return
	}
	// A revision deleted to make way for another freezes the route as it was, until that one is ready.
	if latest := c.Revision(c.Route.LatestReady); latest != nil && latest.Doc != nil && isGone(latest.Doc) && latest.Percent == 0 {
		c.State.RouteReady = c.Route.agreed
	}
	// Canary traffic goes to the latest ready revision, and a revision is ready a while after its pods.
	if latest := c.Revision(c.Route.LatestCreated); latest != nil {
		latest.Unreachable = latest.Name != c.Route.LatestReady
		if canary := c.Revision(c.Route.LatestReady); canary != nil && canary != latest {
			canary.Twin = canary.stamp == latest.stamp && canary.stamp != ""
		}
	}
	// KServe sets the Knative Service's traffic, and cannot while the quota is full. A refused spec's canary of 0% would move nothing.
	canary, lags := c.Stored.Spec.Field(workload.CanaryField), c.kserveLags()
	c.State.ShiftPending = c.Route.toLatest != canary.Int(100) && (!c.knativeRefuses() || c.Written && !c.Policy.Aborts())
	// A revision is the latest ready one a moment before the route follows it.
	follows := c.Route.toLatest == 100 && c.Route.inForce[c.Route.LatestReady] != 100
	c.State.RouteReady = c.State.RouteReady && !c.State.ShiftPending && !lags && !follows
	c.State.RouteStalled = lags && !canary.Exists() && !isTrue(c.Live, "Ready")
}

// knativeRefuses reports whether Knative refuses the spec that a rollout has written. KServe's own
// webhook lets much through that Knative's does not, and checks no quota.
func (c *Component) knativeRefuses() bool {
	stamp := c.Stored.Annotation(record.Goal).Text()
	passedOn := c.Route.service != nil && workload.TemplateOf(c.Route.service).Annotation(record.Goal).Text() == stamp
	return stamp != "" && !passedOn && strings.Contains(c.kserveComplaint(), "denied the request")
}

func (c *Component) kserveComplaint() string {
	for _, condition := range c.Live.Field("status", "conditions").Items() {
		if condition.Field("reason").Text() == "ReconcileFailed" {
			return condition.Field("message").Text()
		}
	}
	return ""
}

// kserveLags reports whether KServe has yet to note that one revision has taken
// over. Until it does, the next canary would send traffic to the one before.
func (c *Component) kserveLags() bool {
	for _, r := range c.Revisions {
		if r.Percent < 100 && r.Ready+r.Starting+r.Terminating > 0 {
			return false
		}
	}
	latest := c.Revision(c.Route.LatestReady)
	return latest != nil && latest.Percent == 100 && c.rolledOut() != latest.Name && !c.fillsQuota(latest.Ready)
}

// fillsQuota reports whether so many new pods leave no quota for the one that KServe dry-runs, so that it notes and changes nothing.
func (c *Component) fillsQuota(pods int) bool {
	for name, room := range c.State.Quota.Allowed {
		if cost := podcost.ValueOf(name, c.Goal.Cost[name]); cost > 0 && podcost.ValueOf(name, room)/cost == int64(pods) {
			return true
		}
	}
	return false
}

// withoutLastPod counts the pod that a drained revision has to keep as room that the service no longer has.
func (c *Component) withoutLastPod(r *Revision) rollout.Revision {
	counted := r.Revision
	if r.Indispensable && r.Leaving && r.Ready+r.Starting > 0 {
		counted.Ready, counted.Starting = max(r.Ready-1, 0), r.Starting-1+min(r.Ready, 1)
		c.reserve(r.Cost, 1)
	}
	return counted
}

func (c *Component) reviewKServe() {
	if c.Written && c.knativeRefuses() {
		c.Spec.Note(rollout.CodeRefusedByKnative, "KServe last reported: "+c.kserveComplaint(), "roll out a corrected manifest, or the earlier one")
	}
	// Other rollouts' claims pass.
	if c.State.KServe && len(c.claims) == 0 && c.fillsQuota(max(c.Goal.MinReplicas, 1)) {
		c.Spec.Note(rollout.CodeQuotaFull, "its pods will fill the quota: they serve, but KServe then reports the service as not Ready and can change nothing", "leave quota for one more pod")
	}
	if r := c.Revision(c.Goal.Revision); r != nil && r.Indispensable {
		c.Spec.Note(rollout.CodeLastPodKept, r.Name+" cannot scale to zero, and keeps one pod until the next rollout", "roll out the earlier manifest to free it")
	}
}
