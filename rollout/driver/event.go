package driver

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// Event is where a rollout stands, and what it does next.
type Event struct {
	_    [0]func()
	Step rollout.Step `json:"step"`
	// Service names the one that the step is for, if the rollout has several, and Component the KServe component.
	Service   string          `json:"service,omitempty"`
	Component berth.Component `json:"component,omitempty"`
	// Stage is how many of the plans' Stages have been reached. On the way back it falls.
	Stage  int `json:"stage"`
	Stages int `json:"stages"`
	// OldPods and NewPods are the component's ready ones, and NewPercent is the traffic on the new.
	OldPods    int  `json:"oldPods"`
	NewPods    int  `json:"newPods"`
	NewPercent int  `json:"newPercent"`
	GoingBack  bool `json:"goingBack,omitempty"`
	// InPlace says that the workload's own controller replaces the pods. The traffic follows them, and NewPercent is the new ones' share.
	InPlace bool `json:"inPlace,omitempty"`
	// Findings are those that no earlier event of the call had.
	Findings berth.Findings `json:"findings,omitempty"`
	// Failure is the error of a call that will be tried again, for [rollout.ReasonCallFailing].
	Failure string `json:"failure,omitempty"`
}

// Doing returns the step in words, after the service and the component that it is for.
func (e Event) Doing() string {
	text := e.Step.String()
	if e.InPlace {
		text = inPlace(e.Step, e.GoingBack)
	}
	if e.GoingBack && e.Step.Action == rollout.ActionDone {
		text = "done: the earlier version runs again"
	}
	if where := strings.TrimSpace(e.Service + " " + string(e.Component)); where != "" && e.Step.Action != rollout.ActionDone {
		text = where + ": " + text
	}
	if e.Failure != "" {
		text += " (" + e.Failure + ")"
	}
	return text
}

// inPlace returns a step in the words of a kind that has no revisions.
func inPlace(step rollout.Step, goingBack bool) string {
	count := spelling.Count(step.Pods, workload.Unit(step.InGroups))
	switch {
	case step.Action == rollout.ActionScale:
		return "scale " + step.Revision + " to " + count
	case step.Action == rollout.ActionCreate && step.Partition == nil && goingBack:
		return "write the earlier template"
	case step.Action == rollout.ActionCreate && step.Partition == nil:
		return "write the template, with " + count
	case step.Action == rollout.ActionRemove && step.StuckPod == "" && !step.Outage:
		return "delete " + step.Revision
	}
	return step.String()
}

// String returns, for example, "stop all pods of m-00001 [stage 2 of 4: 1 old, 1 new, 100% on the new]".
func (e Event) String() string {
	stage := ""
	if e.GoingBack {
		stage = "going back: "
	} else if e.Stages > 0 {
		stage = fmt.Sprintf("stage %d of %d: ", e.Stage, e.Stages)
	}
	if e.InPlace {
		return fmt.Sprintf("%s [%s%d old, %d new]", e.Doing(), stage, e.OldPods, e.NewPods)
	}
	return fmt.Sprintf("%s [%s%d old, %d new, %d%% on the new]", e.Doing(), stage, e.OldPods, e.NewPods, e.NewPercent)
}

// LogValue gives log/slog a group of plain values.
func (e Event) LogValue() slog.Value {
	attrs := []slog.Attr{
		slog.String("doing", e.Doing()), slog.String("action", string(e.Step.Action)), slog.Int("stage", e.Stage), slog.Int("stages", e.Stages),
		slog.Int("oldPods", e.OldPods), slog.Int("newPods", e.NewPods), slog.Int("newPercent", e.NewPercent),
	}
	if e.Step.Reason != "" {
		attrs = append(attrs, slog.String("reason", string(e.Step.Reason)))
	}
	if e.GoingBack {
		attrs = append(attrs, slog.Bool("goingBack", true))
	}
	if len(e.Findings) > 0 {
		attrs = append(attrs, slog.Any("findings", e.Findings))
	}
	return slog.GroupValue(attrs...)
}

// BlockedError says that no safe step is left, or that one took too long. For want of room it wraps a [*rollout.NoFitError].
type BlockedError struct {
	// Event has the reason, and the cluster's own cause.
	Event Event
	// Containers has the states of those in the pod that the event names, if it names one.
	Containers []corev1.ContainerStatus
	// failure is that of a call which never succeeded.
	failure error
}

func (e *BlockedError) Error() string { return e.Event.Doing() }

func (e *BlockedError) Unwrap() error {
	if e.Event.Step.NoFit != nil {
		return e.Event.Step.NoFit
	}
	return e.failure
}

// CheckError wraps the error of the host's check.
type CheckError struct {
	Event Event
	Err   error
}

func (e *CheckError) Error() string {
	return fmt.Sprintf("the check failed with %d%% of the traffic on the new version: %s", e.Event.NewPercent, e.Err)
}

func (e *CheckError) Unwrap() error { return e.Err }

// WriteError wraps the API server's refusal of a write or of its dry run, as by a webhook.
type WriteError struct {
	Write berth.Write
	Err   error
}

func (e *WriteError) Error() string { return e.Write.String() + ": " + e.Err.Error() }

func (e *WriteError) Unwrap() error { return e.Err }

// AbortedError says that the rollout has gone back. In the call that failed, it wraps the failure, and a new
// [Driver.Run] tries again. A version that was aborted by request stays so until [Driver.Resume].
type AbortedError struct {
	// Cause is as it is kept on the cluster.
	Cause   string
	failure error
}

func (e *AbortedError) Error() string {
	if e.failure != nil {
		return "aborted: " + e.failure.Error()
	}
	return "aborted: " + e.Cause
}

func (e *AbortedError) Unwrap() error { return e.failure }

// UndoneError says that another writer, such as a GitOps loop, has undone the rollout's template. The
// rollout has released what it held, and has left that writer's version in force. A new [Driver.Run] tries again.
type UndoneError struct {
	// Service names the object, and Manager the writer, as its managedFields do.
	Service, Manager string
}

func (e *UndoneError) Error() string {
	return fmt.Sprintf("%s has undone the new template of %s; give that writer the new manifest too, or stop it", e.Manager, e.Service)
}

// ErrDeleted says that someone has deleted the service during its rollout. It stays deleted.
var ErrDeleted = errors.New("the service was deleted during its rollout")

// ErrSuperseded says that a later call has begun to roll out another version of the service, and has taken over.
var ErrSuperseded = errors.New("superseded: another version of the service is being rolled out")
