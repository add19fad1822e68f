// Package driver carries a rollout out in one call.
//
// It runs inside the host, with nothing to install. Watches wake it, and before each write it reads the
// service's own objects afresh. All its state is on the cluster, so a call that was cancelled or killed
// goes on when it is made again, and two replicas of a host may make the same one.
package driver

import (
	"cmp"
	"context"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/flow"
)

// Options is what holds for all rollouts of a driver. The zero value suits a stock cluster.
type Options struct {
	// Cluster has what is not read, such as Istio's release. Knative's release and KServe's default mode are read unless
	// it has them. Knative's ConfigMaps replace its own, if they can be read.
	Cluster berth.Cluster
	// KnativeNamespace and KServeNamespace hold their ConfigMaps. They default to knative-serving and kserve.
	KnativeNamespace, KServeNamespace string
	// SkipRoom reads neither the nodes nor what admission goes by, so that only quotas and a Capacity count.
	SkipRoom bool
	// Poll is the time between looks at what cannot be watched: a host's own router, or a list without that right. It defaults to 2 s.
	Poll time.Duration
	// KeepCaches is how long the caches outlive the last call, so that the next need not list again. It defaults to 2 minutes. If it is negative, they end with each call.
	KeepCaches time.Duration
	// Identity is what a rollout's Lease says of who drives it. It defaults to the host name, which in a pod is the pod's.
	Identity string
}

// Driver runs any number of rollouts at once. They share its caches, and take turns where room is
// short, so a host should have one for each cluster. It holds goroutines until its caches end, or it is closed.
type Driver struct {
	options Options
	client  *kube.Client
	caches  *kube.Caches
	turns   turns
	stepped steppedRuns
	// now is the only clock that decisions go by.
	now func() time.Time
}

// New returns a driver with a client of its own. Unless the config has a rate limit, it leaves that to the API server.
func New(config *rest.Config, options Options) (*Driver, error) {
	if config == nil {
		return nil, check.Error(field.Required(field.NewPath("config"), ""))
	}
	client, err := kube.New(config)
	if err != nil {
		return nil, err
	}
	return newDriver(client, options), nil
}

// ForClient returns a driver that uses the host's client. A step takes about ten calls, so client-go's default of 5 a second slows it.
// The API server's warnings go to that client's handler, and so yield no findings.
func ForClient(client dynamic.Interface, options Options) *Driver {
	return newDriver(kube.Over(client), options)
}

func newDriver(client *kube.Client, options Options) *Driver {
	options.KnativeNamespace = cmp.Or(options.KnativeNamespace, "knative-serving")
	options.KServeNamespace = cmp.Or(options.KServeNamespace, "kserve")
	options.Poll = cmp.Or(options.Poll, 2*time.Second)
	hostname, _ := os.Hostname() // Then there is none to give.
	options.Identity = cmp.Or(options.Identity, hostname)
	caches := kube.NewCaches(client, options.Poll, cmp.Or(options.KeepCaches, defaultKeepCaches))
	return &Driver{options: options, client: client, caches: caches, now: time.Now}
}

// Run takes a rollout to its end, or to the percent at which its policy pauses. While it is paused by [Driver.Pause], Run waits.
//
// Before it writes, it asks the API server by a dry run whether that would take the manifest.
//
// The error is a [*BlockedError], a [*CheckError] or a [*WriteError], within an [*AbortedError] if the rollout has gone back;
// an [*UndoneError]; [ErrDeleted]; [ErrSuperseded]; [ErrClosed]; one that names the fields at fault; the refusal of a read; or the context's. After any of them, what serves goes on serving.
func (d *Driver) Run(ctx context.Context, r Rollout) error {
	return d.loop(ctx, d.newRun(r, writer), advance)
}

// Abort records that the version must not be rolled out, and takes it back in stages. Any Run of it, now
// or later, in this process or another, goes back too. If it is too late for that, nothing is recorded.
// If another version has taken over, that goes on, and the error is [ErrSuperseded].
func (d *Driver) Abort(ctx context.Context, r Rollout) error {
	r.Policy = r.completed().Policy.Reversed()
	return d.Run(ctx, r)
}

// Pause has every Run of the version stay where it is, and returns at once. One that has no way back any more still finishes.
func (d *Driver) Pause(ctx context.Context, r Rollout) error {
	r.Policy = r.completed().Policy.PausedBy(99) // A kind that cannot pause refuses this.
	return d.amend(ctx, r, func(e *entry, _ *object.Doc, version string) { e.pause(version) })
}

// Resume lifts a pause or an abort of the version, and returns at once. A Run that waits goes on, and a new one may begin.
// It also has [Driver.Step] try a version again that has failed.
func (d *Driver) Resume(ctx context.Context, r Rollout) error {
	return d.amend(ctx, r, func(e *entry, lease *object.Doc, version string) {
		e.lift(version)
		lease.Annotations().Key(record.Pace).Delete()
	})
}

// Preview is what a rollout would do.
type Preview struct {
	Plans []rollout.ComponentPlan `json:"plans"`
	// Next is the step that Run would take first, with the findings and the room.
	Next rollout.Turn `json:"next"`
}

// Preview makes the dry runs, and writes nothing. Without a plan its error is a [*rollout.NoFitError], and the result still has Next.
func (d *Driver) Preview(ctx context.Context, r Rollout) (preview Preview, _ error) {
	err := d.loop(ctx, d.newRun(r, previewer), func(ctx context.Context, running *run) (result, error) {
		v, err := running.lookDeepEnough(ctx)
		if err != nil {
			return failed, err
		}
		preview.Next = v.Turn
		if v.backward && !r.Policy.Aborts() {
			return failed, &AbortedError{Cause: v.cause}
		}
		preview.Plans, err = flow.Plans(v.Orders)
		return finished, err
	})
	return preview, err
}

// amend changes the record without taking a step.
func (d *Driver) amend(ctx context.Context, r Rollout, change func(e *entry, lease *object.Doc, version string)) error {
	return d.loop(ctx, d.newRun(r, amender), func(ctx context.Context, running *run) (result, error) {
		seen, err := running.observe(ctx, own)
		if err != nil {
			return failed, err
		}
		// A rollout that could not run is not recorded.
		if _, err := flow.Decide(seen.call, seen.lists); err != nil {
			return failed, err
		}
		if err := running.recorder.lease.Denial(); err != nil {
			return failed, err
		}
		writes := seen.record.writes(func(e *entry, lease *object.Doc) {
			change(e, lease, running.recorder.version)
			if e.isUnfinished() {
				running.recorder.sign(lease, 0) // A Run gets time to follow.
			}
		})
		return finished, send(ctx, d.client, writes)
	})
}
