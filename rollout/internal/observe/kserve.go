package observe

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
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
	live, asked := workload.ModeOf(s.Live, nil, s.Cluster.KServe.DefaultMode), s.Desired.Annotations().Key(workload.ModeAnnotation)
	if asked.Exists() && live != mode {
		asked.Forbid("a live service cannot change its mode; deploy it under another name")
	} else if mode == berth.RawDeployment && live == berth.Serverless && len(s.seen.docs[knativeKind]) == 0 {
		s.Desired.Fail(field.Invalid(field.NewPath("cluster", "defaultMode"), string(mode), "the live service is Serverless, and Knative's objects were not read; give Serverless"))
	}
	return live
}

func (s *Service) findSharedChanges() {
	if s.Live == nil || !s.OnKServe() {
		return
	}
	for _, entries := range []object.Node{s.Desired.Labels(), s.Desired.Annotations()} {
		wanted, have := entries.Strings(), entries.In(s.Live).Strings()
		for _, key := range workload.NeverOnPods {
			delete(wanted, key)
			delete(have, key)
		}
		if s.mode != berth.RawDeployment {
			delete(wanted, workload.VisibilityLabel)
			delete(have, workload.VisibilityLabel)
		}
		s.SharedChange = s.SharedChange || !maps.Equal(wanted, have)
	}
	wanted := s.Desired.Doc
	if s.Policy.Aborts() {
		wanted = s.Live
	}
	if s.Policy.Aborts() && s.HasRecord() {
		// A component that the rollout has added has nothing to go back to, and just goes.
		wanted = s.earlier
		s.Components = slices.DeleteFunc(s.Components, func(c *Component) bool { return !c.Spec.In(wanted).Exists() })
	}
	for _, role := range roles {
		if spec := s.Live.Field("spec", string(role)); spec.Exists() && !spec.In(wanted).Exists() {
			s.Unwanted = append(s.Unwanted, role)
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

func (c *Component) observeKServe() {
	if c.State.KServe = true; c.Stored == nil {
		return
	}
	// A deleted revision freezes the route as it was, until that one is ready.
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

func (s *Service) kserveComplaint() string {
	for _, condition := range s.Live.Field("status", "conditions").Items() {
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

func (c *Component) reviewKServe() {
	// Other rollouts' claims pass.
	if c.State.KServe && len(c.claims) == 0 && c.fillsQuota(max(c.Goal.MinReplicas, 1)) {
		c.Spec.Note(rollout.CodeQuotaFull, "its pods will fill the quota: they serve, but KServe then reports the service as not Ready and can change nothing", "leave quota for one more pod")
	}
}

// AwaitsKServe reports whether KServe has yet to call the service ready, and give it an address.
// Under a full quota it never does, and v0.19 never does for a multi-node predictor.
func (s *Service) AwaitsKServe() bool {
	if !s.OnKServe() || s.Live == nil || isTrue(s.Live, "Ready") && s.Live.Field("status", "url").Text() != "" {
		return false
	}
	neverReady := func(c *Component) bool {
		isMultiNode := c.Group != nil
		return isMultiNode || !c.IsRaw() && c.fillsQuota(len(c.pods()))
	}
	return !strings.Contains(s.kserveComplaint(), "exceeded quota") && !slices.ContainsFunc(s.Components, neverReady)
}

// kserveGrace is how long KServe's word may still be about the spec before the last write.
const kserveGrace = 10 * time.Second

// KServeCause returns why KServe makes nothing of the live service, or nil.
func (s *Service) KServeCause() *rollout.Cause {
	if !s.OnKServe() || s.Live == nil {
		return nil
	}
	age, known := s.SinceWrite()
	cause := &rollout.Cause{Kind: rollout.CauseServiceNotReady, Reason: "ReconcileFailed", Message: s.kserveComplaint(), Final: known && age > kserveGrace}
	mode, _ := berth.ParseMode(s.Live.Annotations().Key(workload.ModeAnnotation).Text())
	untouched := !s.Live.Field("status", "conditions").Exists() && !s.Live.Field("metadata", "finalizers").Exists()
	switch failed := s.Live.Field("status", "modelStatus", "lastFailureInfo"); {
	case untouched && cause.Final && s.Live.Annotations().Key(workload.ModeAnnotation).Exists() && mode != berth.RawDeployment:
		cause.Reason = "NotReconciled"
		cause.Message = "KServe v0.19 jams on a service that is created with the annotation " + workload.ModeAnnotation + "; leave that out"
	case cause.Message != "":
		cause.Final = cause.Final && refusal.MatchString(cause.Message) && !strings.Contains(cause.Message, "exceeded quota")
	case s.Live.Field("status", "modelStatus", "transitionStatus").Text() == "InvalidSpec" && failed.Exists():
		cause.Reason, cause.Message = failed.Field("reason").Text(), failed.Field("message").Text()
	default:
		return nil
	}
	return cause
}

// refusal matches what KServe reports of a spec that no retry will get through.
var refusal = regexp.MustCompile(`denied the request|[iI]nvalid`)

// canGoBackTo reports whether KServe would send what the canary does not get to a revision.
func (c *Component) canGoBackTo(revision string) bool {
	before := c.Live.Field("status", "components").Key(c.Role).Field("previousRolledoutRevision").Text()
	return revision == c.rolledOut() || revision == before
}
