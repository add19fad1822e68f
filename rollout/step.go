package rollout

import (
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/berth/berth"
)

// Action is what a step asks of the caller.
type Action string

const (
	// Scale holds Revision at exactly Pods: its minimum, maximum and initial scale.
	Scale Action = "scale"
	// Create starts the new revision with Pods. All traffic must stay on From,
	// unless that is empty: it may then follow by itself.
	Create Action = "create"
	// Shift gives Revision Percent of the traffic, and From the rest. It should
	// conflict with any Scale of Revision that was decided from an older read.
	Shift Action = "shift"
	// Remove takes Revision out of the route and lets its pods go.
	Remove Action = "remove"
	// Release undoes what the rollout left on Revision, and so gives it its true bounds.
	Release Action = "release"

	// Wait asks for nothing but a fresh look, for the Reason.
	Wait Action = "wait"
	// Paused means that the policy's percent has been reached.
	Paused Action = "paused"
	// Done means that the rollout, or its abort, is complete.
	Done Action = "done"
	// Blocked means that no safe step is left, for the Reason. What serves now goes on serving.
	Blocked Action = "blocked"
)

// Reason says what a rollout waits for, or what blocks it.
type Reason string

// The reasons. Past the deadline, one for waiting is one for being blocked.
const (
	PodsStarting Reason = "pods-starting"
	PodsExiting  Reason = "pods-exiting"
	RoutePending Reason = "route-pending"
	// QuotaPending means that the quota still counts pods which are gone.
	QuotaPending Reason = "quota-pending"
	// StepPending means that the deadline passed with a step still to be made.
	StepPending Reason = "step-pending"
	NoRoom      Reason = "no-room"
	// NoWayBack means that the old revision has left the route, so an abort comes too late.
	NoWayBack Reason = "no-way-back"
	// TrafficSplit means that more than two revisions have traffic.
	TrafficSplit Reason = "traffic-split"
)

// Step is the next thing to do.
type Step struct {
	_        [0]func()
	Action   Action `json:"action"`
	Reason   Reason `json:"reason,omitempty"`
	Revision string `json:"revision,omitempty"`
	From     string `json:"from,omitempty"`
	Pods     int    `json:"pods,omitempty"`
	Percent  int    `json:"percent,omitempty"`
	// Outage marks a Remove of a revision that still has the traffic.
	Outage bool `json:"outage,omitempty"`
	// NoFit has the numbers, if the Reason is NoRoom.
	NoFit *NoFitError `json:"noFit,omitempty"`
}

// Ends reports whether asking again is of no use until something else changes.
func (s Step) Ends() bool { return s.Action == Done || s.Action == Paused || s.Action == Blocked }

// Err returns why the step is Blocked, or nil. For want of room it is the [*NoFitError].
func (s Step) Err() error {
	switch {
	case s.Action != Blocked:
		return nil
	case s.NoFit != nil:
		return s.NoFit
	}
	return errors.New(s.obstacle())
}

// String returns a line of progress.
func (s Step) String() string {
	switch s.Action {
	case Scale:
		return fmt.Sprintf("hold %s at %d pod(s)", s.Revision, s.Pods)
	case Create:
		return fmt.Sprintf("create the new revision with %d pod(s)", s.Pods)
	case Shift:
		return fmt.Sprintf("send %d%% of the traffic to %s", s.Percent, s.Revision)
	case Remove:
		if s.Outage {
			return "stop " + s.Revision + ": the outage begins"
		}
		return "drain " + s.Revision
	case Release:
		return "release " + s.Revision
	case Wait:
		return "wait for " + s.awaited()
	case Paused:
		return fmt.Sprintf("paused with %d%% of the traffic on %s", s.Percent, s.Revision)
	case Blocked:
		return "blocked: " + s.obstacle()
	}
	return string(s.Action)
}

func (s Step) awaited() string {
	switch s.Reason {
	case PodsStarting:
		return fmt.Sprintf("%d pod(s) of %s to be ready", s.Pods, s.Revision)
	case PodsExiting:
		return "pods of " + s.Revision + " to exit"
	case QuotaPending:
		return "the quota to show its free room"
	case RoutePending:
		return "the route"
	}
	return "the last step to take effect"
}

func (s Step) obstacle() string {
	switch {
	case s.NoFit != nil:
		return s.NoFit.Error()
	case s.Reason == NoWayBack:
		return "the old revision has left the route; roll out its manifest anew"
	case s.Reason == TrafficSplit:
		return "more than two revisions have traffic; gather it on one or two first"
	}
	return "the deadline passed while waiting for " + s.awaited()
}

// Read is one list request, in the service's namespace, whose result an adapter needs.
type Read struct {
	Resource schema.GroupVersionResource
	Options  metav1.ListOptions
}

// Turn is a step as an adapter returns it, with the writes that carry it out.
type Turn struct {
	Step Step
	// Component is the KServe component that the step is for.
	Component berth.Component
	// Writes are to be sent in order. After a conflict, skip the rest and look again.
	Writes []berth.Write
	// NewPercent matters only between two separately named services. When the action
	// is Shift, the host must have its router send this traffic to the new one.
	NewPercent int
	// Findings come with every turn, so that the first has them before anything is written.
	Findings berth.Findings
}
