package gang

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/workload"
)

// DefaultStuckAfter is how long a pod may find no node before its job is moved, unless another time is given.
const DefaultStuckAfter = 2 * time.Minute

// Submission is a JobSet, Job, MPIJob or PyTorchJob, and how it is to be placed.
type Submission struct {
	_ [0]func()
	// Object is the job as the cluster has it, or its manifest if the cluster has none. It is not changed.
	Object     runtime.Object
	Colocation Colocation
	// Options has among Related the Jobs that a JobSet or an MPIJob has made. Under [ColocationBuilder.AllowRemake]
	// it also has the namespace's PersistentVolumeClaims, and the Lease of the name [RemakeLease] if that is there.
	Options berth.Options
	// StuckAfter is how long a pod may find no node before the job is suspended. It defaults to [DefaultStuckAfter].
	StuckAfter time.Duration
	// Overtakes are jobs from [Turn.Ahead] that nobody seems to drive. They are not waited for.
	Overtakes []Workload
}

// State is where a job stands.
type State string

// The states.
const (
	// StateWaiting means that the job is suspended, with no pod, until there is room for it.
	StateWaiting State = "waiting"
	// StateStarting means that the job has its room, and not all its pods have nodes yet.
	StateStarting State = "starting"
	// StateRunning means that all its pods have nodes.
	StateRunning State = "running"
	// StateMoving means that the job was stuck and has been suspended, and that its pods are exiting.
	StateMoving State = "moving"
	// StateStuck means that the job is stuck, and cannot be moved.
	StateStuck State = "stuck"
	// StateSuspended means that a person has suspended it.
	StateSuspended State = "suspended"
	StateSucceeded State = "succeeded"
	StateFailed    State = "failed"
)

// Turn is where a job stands, and what to do now.
type Turn struct {
	_     [0]func()
	State State `json:"state"`
	// Message is for a person. Its wording may change between releases.
	Message string `json:"message"`
	// Groups says where the job is to go, from when that is chosen until it starts.
	Groups []PlacedGroup `json:"groups,omitempty"`
	// Obstacle is why it cannot land: a [*NoFitError], a [*SilentNodeError], or one that names the field that keeps it from moving.
	Obstacle error `json:"-"`
	// Ahead are the jobs that it lets go first.
	Ahead    []Workload     `json:"ahead,omitempty"`
	Findings berth.Findings `json:"findings,omitempty"`
	// Writes are to be sent in order. Then read again.
	Writes []berth.Write `json:"writes,omitempty"`
	// Resumes says that the writes let the pods start. Send them only if the snapshot's workloads and quotas were
	// read after the object was. Of two jobs that claim the same room, at least one then sees the other.
	Resumes bool `json:"resumes,omitempty"`
}

// SilentNodeError says that a job cannot go on until a pod has gone, which its node does not report.
type SilentNodeError struct {
	_         [0]func()
	Pod, Node string
}

func (e *SilentNodeError) Error() string {
	return fmt.Sprintf("the pod %s is stuck Terminating on the node %s, and the job cannot go on until it has gone; "+
		"if that node is down for good, delete it, or give it the taint %s", e.Pod, e.Node, corev1.TaintNodeOutOfService)
}

// Next returns the next step of a job, from its creation to its end. It runs whole, or waits with no pod; of those that wait, the
// oldest that fits starts first; and one that is stuck is suspended and lands again. All that it remembers is on the job.
//
// pods must include the job's own. The snapshot has the other jobs, by [Snapshot.With]. A manifest that can never fit is refused with a [*NoFitError].
func Next(submission Submission, pods []corev1.Pod, snapshot Snapshot, now time.Time) (Turn, error) {
	if submission.StuckAfter < 0 {
		return Turn{}, check.Error(field.Invalid(field.NewPath("stuckAfter"), submission.StuckAfter.String(), "must not be negative"))
	}
	submission.StuckAfter = cmp.Or(submission.StuckAfter, DefaultStuckAfter)
	f, err := follow(submission, pods, snapshot, now)
	if err != nil {
		return Turn{}, err
	}
	return f.next()
}

func (f *follower) next() (Turn, error) {
	turn, err := f.decide()
	if err := cmp.Or(f.Err(), err); err != nil {
		return Turn{}, err
	}
	turn.Findings = f.Findings
	if turn.Message == "" && turn.Obstacle != nil {
		turn.Message = turn.Obstacle.Error()
	}
	return turn, nil
}

func (f *follower) decide() (Turn, error) {
	if !f.Stored() {
		return f.createOrRestore()
	}
	if lease := f.remakeLease(); lease != nil && !f.isBeingRemade() {
		return Turn{State: StateMoving, Message: "its saved manifest is no longer needed", Writes: []berth.Write{f.leaseDeletion()}}, nil
	}
	switch outcome, message := f.Outcome(); {
	case outcome == workload.Succeeded:
		return Turn{State: StateSucceeded, Message: cmp.Or(message, "it has completed")}, nil
	case outcome == workload.Failed:
		return Turn{State: StateFailed, Message: cmp.Or(message, "it has failed")}, nil
	case !f.IsSuspended():
		return f.watch()
	case f.isHeld(f.state):
		return f.land()
	case f.queueLabel().Exists():
		return Turn{State: StateWaiting, Message: "it waits in the queue " + f.queueLabel().Text()}, nil
	}
	return Turn{State: StateSuspended, Message: "someone else has suspended it"}, nil
}
