// Package submit creates a training job so that it runs whole or waits with no pod, and moves it when it is stuck.
//
// It runs inside the host, with nothing to install. All its state is on the job, so a call that was cancelled or killed goes on
// when it is made again, in any process. Two replicas of a host need no lock between them.
package submit

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/rest"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/kube"
)

// Options is what holds for all jobs of a submitter. The zero value suits a stock cluster.
type Options struct {
	_       [0]func()
	Cluster berth.Cluster
	// ExtendedResourceToleration says that the API server runs that admission plugin, as GKE's and EKS's do.
	// Without it, a job that needs the plugin to get onto tainted nodes starts with colocation alone.
	ExtendedResourceToleration bool
	// KeepCaches is how long the caches outlive the last call. It defaults to 2 minutes. If it is negative, they end with each call.
	KeepCaches time.Duration
}

// Job is a JobSet, Job, MPIJob or PyTorchJob, and how it is to be placed.
type Job struct {
	_ [0]func()
	// Object is the manifest, typed or unstructured, with a name and a namespace. It is not changed. If the cluster has a job of that name, that one is taken on.
	Object runtime.Object
	// UID, here or in the object, stands for that very job. If it is gone, the error is [ErrDeleted], and it is not created again.
	UID        types.UID
	Colocation gang.Colocation
	// Markers give the job to a queue or a gang scheduler, with the colocation and no pin. If they are nil, a Kueue
	// queue label on the manifest counts, and so does the usual schedulerName of Volcano or of coscheduling.
	Markers *gang.MarkersBuilder
	// StuckAfter is how long a pod may find no node before the job is moved. It defaults to [gang.DefaultStuckAfter].
	StuckAfter time.Duration
	// OnEvent, unless it is nil, is called whenever the job's state changes, or what it waits for. The call waits for it.
	OnEvent func(Event)
}

// Submitter takes any number of jobs at once. They share its caches, so a host should have one for each cluster.
type Submitter struct {
	options Options
	client  *kube.Client
	caches  *kube.Caches
	board   *board
}

const (
	defaultKeepCaches = 2 * time.Minute
	// poll is the time between lists of what may not be watched.
	poll = 2 * time.Second
)

// New returns a submitter with a client of its own. Unless the config has a rate limit, it leaves that to the API server.
func New(config *rest.Config, options Options) (*Submitter, error) {
	if config == nil {
		return nil, check.Error(field.Required(field.NewPath("config"), ""))
	}
	client, err := kube.New(config)
	if err != nil {
		return nil, err
	}
	caches := kube.NewCaches(client, poll, cmp.Or(options.KeepCaches, defaultKeepCaches))
	return &Submitter{options: options, client: client, caches: caches, board: newBoard(options)}, nil
}

// Submit creates a job, or takes on the one that is there, and returns once all its pods have nodes. While the room is in use
// the job is suspended, and stays so if the context ends: make the call again to start it.
//
// The error is a [*gang.NoFitError] for a job that can never fit, or one that names the fields at fault, before anything is created.
// Later it is a [*FailedError], [ErrDeleted], [ErrClosed], the server's refusal, or the context's with what the job was waiting for.
func (s *Submitter) Submit(ctx context.Context, job Job) error {
	return s.loop(ctx, job, func(state gang.State) bool { return state == gang.StateRunning || state == gang.StateSucceeded })
}

// Follow is Submit, and goes on until the job has ended. It moves the job whenever that is stuck.
func (s *Submitter) Follow(ctx context.Context, job Job) error {
	return s.loop(ctx, job, func(state gang.State) bool { return state == gang.StateSucceeded })
}

// Step does what can be done now, and returns where the job stands. Call it again after the event's Next, with the event's UID, until Next is zero.
// It waits for nothing but the first read of the cluster. A job that has failed is a state here, and no error.
func (s *Submitter) Step(ctx context.Context, job Job) (Event, error) {
	r, err := s.start(ctx, job)
	if err != nil {
		return Event{}, err
	}
	defer r.close()
	return r.step(ctx)
}

// ErrClosed ends the calls of a submitter that has been closed. As after a cancelled context, another can go on.
var ErrClosed = kube.ErrClosed

// ErrDeleted means that the job has been deleted, or that another of its name has taken its place.
var ErrDeleted = errors.New("the job has been deleted")

// FailedError says that the job has ended in failure.
type FailedError struct {
	_ [0]func()
	// Message is its controller's.
	Message string
}

func (e *FailedError) Error() string { return "the job has failed: " + e.Message }

// Close ends the caches, and returns once the submitter has no goroutine left. Calls that are under way, and later ones, end with [ErrClosed].
func (s *Submitter) Close() {
	if s != nil && s.client != nil {
		s.caches.Close()
		s.client.CloseIdleConnections()
	}
}
