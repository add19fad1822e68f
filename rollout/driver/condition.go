package driver

import (
	"errors"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/rollout"
)

// Phase is how a rollout stands after a [Driver.Step].
type Phase string

// The phases. Each is also the reason of a condition.
const (
	PhaseProgressing Phase = "Progressing"
	// PhasePaused: it stays where the policy or [Driver.Pause] has told it to.
	PhasePaused Phase = "Paused"
	// PhaseGoingBack: it has failed or was aborted, and the earlier version is on its way back.
	PhaseGoingBack Phase = "GoingBack"
	// PhaseDone: the manifest runs, or an abort by the policy is complete.
	PhaseDone Phase = "Done"
	// PhaseRefused: it cannot begin or go on, as for want of room or for a bad manifest. A later step tries again.
	PhaseRefused Phase = "Refused"
	// PhaseFailed: the version has been tried, and is not tried again.
	PhaseFailed Phase = "Failed"
)

// Progress is what a [Driver.Step] reports.
type Progress struct {
	_     [0]func()
	Phase Phase
	// Event is the last. While a rollout is under way, its findings are those that no earlier step had.
	Event Event
	// Err is what [Driver.Run] would return, or on the way back the failure. It is no reason to call again sooner.
	Err error
	// After is when to take the next step. It is 0 if nothing is left to do until the manifest changes.
	After time.Duration
}

// maxMessage is the longest that the API server takes in a condition.
const maxMessage = 32768

// Condition returns the progress as a condition of the given type, for meta.SetStatusCondition. It is true once the
// manifest runs, unknown while that is on its way, and otherwise false. Its reason is the phase, or NoRoom.
func (p Progress) Condition(conditionType string, observedGeneration int64) metav1.Condition {
	c := metav1.Condition{Type: conditionType, ObservedGeneration: observedGeneration, Status: metav1.ConditionFalse, Reason: string(p.Phase), Message: p.message()}
	switch {
	case p.Phase == PhaseDone && !p.Event.GoingBack:
		c.Status = metav1.ConditionTrue
	case p.Phase == PhaseProgressing, p.Phase == PhasePaused:
		c.Status = metav1.ConditionUnknown
	case p.Phase == PhaseRefused && errors.As(p.Err, new(*rollout.NoFitError)):
		c.Reason = "NoRoom"
	}
	c.Message = strings.ToValidUTF8(c.Message[:min(len(c.Message), maxMessage)], "")
	return c
}

func (p Progress) message() string {
	switch {
	case p.Err != nil:
		return p.Err.Error()
	case p.Phase == PhaseDone && p.Event.GoingBack:
		return "the earlier version runs again"
	case p.Phase == PhaseDone:
		return "the manifest runs"
	}
	return p.Event.String()
}
