package platform

import (
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/listed"
)

// kserveEvents returns the read for the faults that KServe reports only in an event, such as a storageUri that it does not support.
func kserveEvents(w *workload.Workload) []rollout.Read {
	if w.Kind != workload.InferenceService {
		return nil
	}
	failures := metav1.ListOptions{FieldSelector: "involvedObject.kind=InferenceService,reason=InternalError"}
	return []rollout.Read{{Resource: listed.Event.Resource(), Options: failures, Optional: true}}
}

// refusalInEvents returns what KServe has said against the spec since that was last written, or "".
func (s *Service) refusalInEvents() string {
	if len(s.events[s.Live.Name()]) == 0 {
		return ""
	}
	messages := s.events.Since(s.Live, s.lastWrite())
	if at := slices.IndexFunc(messages, unsupported.MatchString); at >= 0 {
		return messages[at]
	}
	return ""
}

// unsupported leaves out the events of conflicts, which pass.
var unsupported = regexp.MustCompile(`not supported|must provide only one`)

// kserveSilence is the time after which a spec that KServe has not passed on counts as refused, though no reason is known.
const kserveSilence = 30 * time.Second

// isRefusedByKServe is asked of a spec that KServe has not passed on.
func (s *Service) isRefusedByKServe() bool {
	age, known := s.SinceWrite()
	return strings.Contains(s.kserveComplaint(), "denied the request") || s.refusalInEvents() != "" || known && age > kserveSilence
}

func (s *Service) kserveComplaint() string {
	for _, condition := range s.Live.Field("status", "conditions").Items() {
		if condition.Field("reason").Text() == "ReconcileFailed" {
			return condition.Field("message").Text()
		}
	}
	return ""
}

// quotaRefusal is in the API server's answer to a pod that a quota has no room for.
const quotaRefusal = "exceeded quota"

// fillsQuota reports whether so many new pods leave no quota for the one that KServe dry-runs, so that it notes and changes nothing.
func (c *Component) fillsQuota(pods int) bool {
	for name, room := range c.State.Quota.Allowed {
		if cost := podcost.ValueOf(name, c.Goal.Cost[name]); cost > 0 && podcost.ValueOf(name, room)/cost == int64(pods) {
			return true
		}
	}
	return false
}

// awaitsKServe reports whether KServe has yet to call the service ready, and give it an address.
// Under a full quota it never does, and v0.19 never does for a multi-node predictor.
func (s *Service) awaitsKServe() bool {
	if !s.onKServe() || s.Live == nil || listed.IsTrue(s.Live, "Ready") && s.Live.Field("status", "url").Text() != "" {
		return false
	}
	neverReady := func(c *Component) bool {
		isMultiNode := c.Group != nil
		return isMultiNode || !c.IsRaw() && c.fillsQuota(len(c.pods()))
	}
	return !strings.Contains(s.kserveComplaint(), quotaRefusal) && !slices.ContainsFunc(s.Components, neverReady)
}

// kserveGrace is how long KServe's word may still be about the spec before the last write.
const kserveGrace = 10 * time.Second

// kserveCause returns why KServe makes nothing of the live service, or nil.
func (s *Service) kserveCause() *rollout.Cause {
	if !s.onKServe() || s.Live == nil {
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
		cause.Final = cause.Final && refusal.MatchString(cause.Message) && !strings.Contains(cause.Message, quotaRefusal)
	case s.Live.Field("status", "modelStatus", "transitionStatus").Text() == "InvalidSpec" && failed.Exists():
		cause.Reason, cause.Message = failed.Field("reason").Text(), failed.Field("message").Text()
	case s.refusalInEvents() != "":
		cause.Reason, cause.Message = "InternalError", s.refusalInEvents()
	default:
		return nil
	}
	return cause
}

// refusal matches what KServe reports of a spec that no retry will get through.
var refusal = regexp.MustCompile(`denied the request|[iI]nvalid`)
