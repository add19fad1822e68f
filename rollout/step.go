package rollout

import (
	"cmp"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/internal/workload"
)

// Action is what a step asks of the caller.
type Action string

const (
	// ActionScale holds Revision at Pods: its minimum, its initial scale and, unless there is a MaxPods, its maximum.
	ActionScale Action = "scale"
	// ActionCreate starts the new revision with Pods. All traffic must stay on FromRevision,
	// unless that is empty: it may then follow by itself.
	ActionCreate Action = "create"
	// ActionShift gives Revision Percent of the traffic, and FromRevision the rest. It should
	// conflict with any scaling of Revision that was decided from an older read.
	ActionShift Action = "shift"
	// ActionRemove takes Revision out of the route and lets its pods go.
	ActionRemove Action = "remove"
	// ActionRelease undoes what the rollout left on Revision, and so gives it its true bounds.
	ActionRelease Action = "release"

	// ActionWait asks for nothing but a fresh look, for the Reason.
	ActionWait Action = "wait"
	// ActionPaused means that the policy's percent has been reached.
	ActionPaused Action = "paused"
	// ActionDone means that the rollout, or its abort, is complete.
	ActionDone Action = "done"
	// ActionBlocked means that no safe step is left, for the Reason. What serves now goes on serving.
	ActionBlocked Action = "blocked"
)

// Reason says what a rollout waits for, or what blocks it.
type Reason string

// The reasons. Past the deadline, one for waiting is one for being blocked.
const (
	ReasonPodsStarting Reason = "pods-starting"
	ReasonPodsExiting  Reason = "pods-exiting"
	ReasonRoutePending Reason = "route-pending"
	// ReasonQuotaPending means that the quota still counts pods which are gone.
	ReasonQuotaPending Reason = "quota-pending"
	// ReasonStepPending means that a step has yet to be made, or to show.
	ReasonStepPending Reason = "step-pending"
	// ReasonServiceExiting means that the service has been deleted, and what it owned has yet to go.
	ReasonServiceExiting Reason = "service-exiting"
	ReasonNoRoom         Reason = "no-room"
	// ReasonNoWayBack means that the old revision is gone or has left the route, so an abort comes too late.
	ReasonNoWayBack Reason = "no-way-back"
	// ReasonFailed means that the platform or the kubelet has given up on the pods. The step's Cause says why.
	ReasonFailed Reason = "failed"
	// ReasonDataChanged means that pods with volume claims of their own have run the new version, and so go back only on request.
	ReasonDataChanged Reason = "data-changed"
	// ReasonServicePending means that the pods serve, and that KServe has yet to call the service ready.
	ReasonServicePending Reason = "service-pending"
	// ReasonTrafficSplit means that more than two revisions have traffic.
	ReasonTrafficSplit Reason = "traffic-split"

	// Only package driver gives these: it holds after a shift, lets other rollouts use the room first, or tries a failed call again.
	ReasonHolding     Reason = "holding"
	ReasonTurnPending Reason = "turn-pending"
	ReasonCallFailing Reason = "call-failing"
)

// Step is the next thing to do.
type Step struct {
	_            [0]func()
	Action       Action `json:"action"`
	Reason       Reason `json:"reason,omitempty"`
	Revision     string `json:"revision,omitempty"`
	FromRevision string `json:"fromRevision,omitempty"`
	Pods         int    `json:"pods"`
	Percent      int    `json:"percent"`
	// InGroups says that Pods counts whole groups, such as a leader with its workers.
	InGroups bool `json:"inGroups,omitempty"`
	// MaxPods is what load may take a held revision to, if there is room to spare.
	MaxPods int `json:"maxPods,omitempty"`
	// Nudge marks a wait that will not end by itself, for a revision that its autoscaler leaves alone or a route that has stalled.
	Nudge bool `json:"nudge,omitempty"`
	// Outage marks the removal of a revision that still has the traffic, or an update in place that stops all pods first.
	Outage bool `json:"outage,omitempty"`
	// Evacuates marks a shift off a revision that has no ready pod. No hold, check or pause should delay it.
	Evacuates bool `json:"evacuates,omitempty"`
	// AtOnce marks the removal of a revision that has had no request, whose pods so get no time to drain.
	AtOnce bool `json:"atOnce,omitempty"`
	// DeploymentStrategy is what is written with a Deployment's new template, for Pods replicas. Each step up to that write has both.
	// A nudge has one if the room that the strategy counted on is not there.
	DeploymentStrategy *appsv1.DeploymentStrategy `json:"deploymentStrategy,omitempty"`
	// Partition is the one to write, for a StatefulSet or a LeaderWorkerSet. StuckPod is what an [ActionRemove] deletes there.
	Partition *int   `json:"partition,omitempty"`
	StuckPod  string `json:"stuckPod,omitempty"`
	// AwaitedPod is one of those that a wait is for, and AwaitedNode is its node, if it has one.
	AwaitedPod  string `json:"awaitedPod,omitempty"`
	AwaitedNode string `json:"awaitedNode,omitempty"`
	// NoFit has the numbers, for [ReasonNoRoom].
	NoFit *NoFitError `json:"noFit,omitempty"`
	// Cause is the cluster's own reason for a wait or a block, if it gives one.
	Cause *Cause `json:"cause,omitempty"`
}

// Ends reports whether asking again is of no use until something else changes.
func (s Step) Ends() bool {
	return s.Action == ActionDone || s.Action == ActionPaused || s.Action == ActionBlocked
}

// Err returns why the step is blocked, or nil. For want of room it is the [*NoFitError].
func (s Step) Err() error {
	switch {
	case s.Action != ActionBlocked:
		return nil
	case s.NoFit != nil:
		return s.NoFit
	}
	return errors.New(s.obstacle() + s.because())
}

// String returns a line of progress.
func (s Step) String() string {
	switch s.Action {
	case ActionScale:
		if s.MaxPods > s.Pods {
			return fmt.Sprintf("scale %s to between %d and %d pods", s.Revision, s.Pods, s.MaxPods)
		}
		return "scale " + s.Revision + " to " + s.count()
	case ActionCreate:
		if s.Partition != nil {
			return fmt.Sprintf("write the template, under a partition of %d", *s.Partition)
		}
		return "create the new revision with " + s.count()
	case ActionShift:
		if s.Partition != nil {
			return fmt.Sprintf("set the partition of %s to %d", s.Revision, *s.Partition)
		}
		return fmt.Sprintf("send %d%% of the traffic to %s", s.Percent, s.Revision)
	case ActionRemove:
		if s.StuckPod != "" {
			return "delete the unready pod " + s.StuckPod + ", which its controller would not replace"
		} else if s.Outage {
			return "stop " + s.Revision + ": the outage begins"
		}
		return "stop all pods of " + s.Revision
	case ActionRelease:
		return "give " + s.Revision + " its final settings"
	case ActionWait:
		if s.Nudge && s.DeploymentStrategy != nil {
			return s.makingWay() + s.because()
		}
		return "wait for " + s.awaited() + s.because()
	case ActionPaused:
		return fmt.Sprintf("paused with %d%% of the traffic on %s", s.Percent, cmp.Or(s.Revision, "the new revision"))
	case ActionBlocked:
		return "blocked: " + s.obstacle() + s.because()
	}
	return string(s.Action)
}

func (s Step) count() string { return spelling.Count(s.Pods, workload.Unit(s.InGroups)) }

func (s Step) makingWay() string {
	if s.Outage {
		return "stop the old pods of " + s.Revision + ": the outage begins"
	}
	return "let old pods of " + s.Revision + " make way for new ones"
}

func (s Step) because() string {
	switch {
	case s.Cause != nil:
		return " (" + s.Cause.String() + ")"
	case s.AwaitedPod != "":
		return " (" + podOnNode(s.AwaitedPod, s.AwaitedNode) + ")"
	}
	return ""
}

func (s Step) awaited() string {
	switch s.Reason {
	case ReasonPodsStarting:
		return s.count() + " of " + s.Revision + " to be ready"
	case ReasonPodsExiting:
		return "pods of " + s.Revision + " to exit"
	case ReasonQuotaPending:
		return "the quota to show its free room"
	case ReasonRoutePending:
		return "the traffic to move"
	case ReasonHolding:
		return fmt.Sprintf("the hold at %d%% to pass", s.Percent)
	case ReasonTurnPending:
		return "earlier rollouts to leave room"
	case ReasonCallFailing:
		return "a call to the cluster to succeed"
	case ReasonServicePending:
		return "the service to be ready"
	case ReasonServiceExiting:
		return "what is left of the deleted service to go"
	}
	return "the last step to take effect"
}

func (s Step) obstacle() string {
	switch {
	case s.NoFit != nil:
		return s.NoFit.Error()
	case s.Reason == ReasonNoWayBack:
		return "the old revision is gone, or has left the route; roll out its manifest anew"
	case s.Reason == ReasonFailed:
		return s.Revision + " has failed"
	case s.Reason == ReasonDataChanged:
		return "the new version stays on " + s.count() + ", since it may have changed the data in their volume claims; " +
			"abort to take them back too, or roll out a corrected manifest"
	case s.Reason == ReasonStepPending:
		return "the deadline passed with a step still to be made"
	case s.Reason == ReasonTrafficSplit:
		return "more than two revisions have traffic; gather it on one or two first"
	}
	return "the deadline passed while waiting for " + s.awaited()
}

// Read is one list request whose result package update needs.
type Read struct {
	_        [0]func()
	Resource schema.GroupVersionResource `json:"resource"`
	Options  metav1.ListOptions          `json:"options"`
	// ClusterWide is false for a list in the service's namespace. Optional says that one which is
	// forbidden may be left out, for a finding.
	ClusterWide bool `json:"clusterWide,omitempty"`
	Optional    bool `json:"optional,omitempty"`
}

// In returns the namespace to list in, given the service's. It is empty for the whole cluster.
func (r Read) In(namespace string) string {
	if r.ClusterWide {
		return metav1.NamespaceAll
	}
	return namespace
}

// Skips reports whether to go on without the list after this error: it is optional, and forbidden or unknown to the cluster.
func (r Read) Skips(err error) bool {
	return r.Optional && (apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || meta.IsNoMatchError(err))
}

// Turn is a step as package update returns it, with the writes that carry it out.
type Turn struct {
	Step Step `json:"step"`
	// Service names the one that the step is for, if the rollout has several, and Component the KServe component.
	Service   string          `json:"service,omitempty"`
	Component berth.Component `json:"component,omitempty"`
	// Writes are to be sent in order. After an error that is [berth.Write.Stale], skip the rest and look again.
	Writes []berth.Write `json:"writes,omitempty"`
	// NewPercent matters only behind the host's router. When the action
	// is [ActionShift], the host must have that send this traffic to the new services.
	NewPercent int `json:"newPercent"`
	// Findings come with every turn, so that the first has them before anything is written.
	Findings berth.Findings `json:"findings"`
	// Room is what each limit allows, for each component. It is empty if the option SkipRoom is set, and there is no Snapshot. A driver leaves it empty if no pod is to change.
	Room []Room `json:"room,omitempty"`
	// Stall is to be passed on to the next call. It is nil while every pod has a place.
	Stall *Stall `json:"stall,omitempty"`
}
