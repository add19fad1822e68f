package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/rollout/update"
)

// Sweep says which rollouts [Driver.PutBack] looks for.
type Sweep struct {
	// Namespace is empty for all, which needs the right to list Leases in all.
	Namespace string
	// Idle is how long nobody must have driven a rollout. It defaults to 5 minutes, and must be at least 30 s: a Run signs its Lease every 10 s.
	Idle time.Duration
	// Router returns the host's own for the services of a rollout that had one. This package's routers are made anew without it.
	Router func([]update.Service) Router
	// OnEvent learns of each change in each rollout, one at a time.
	OnEvent func(Abandoned, Event)
}

// Abandoned is a rollout that nobody has driven to its end.
type Abandoned struct {
	_         [0]func()
	Namespace string
	// Services names those that it was to roll out.
	Services []string
	// Driver is the [Options.Identity] of the one that last drove it, at the time LastDriven.
	Driver     string
	LastDriven time.Time
	// Err says why it is not back, or is nil.
	Err error
}

const defaultIdle, leastIdle = 5 * time.Minute, 3 * renewEvery

var errAbandoned = errors.New("nobody was driving it")

// PutBack finds the rollouts that nobody has driven for a while, as after a crash, and takes them back as after a failure. Until then their
// services cannot scale freely. It leaves those that are paused, or kept for a person. A host should call it at start-up, and now and then.
//
// It returns them once all are back. Its error is that of the search, or joins theirs. A later [Driver.Run] of such a version tries it again.
func (d *Driver) PutBack(ctx context.Context, sweep Sweep) ([]Abandoned, error) {
	found, err := d.findAbandoned(ctx, sweep)
	if err != nil {
		return nil, err
	}
	all, failures := make([]Abandoned, len(found)), make([]error, len(found))
	var telling sync.Mutex
	var running sync.WaitGroup
	for i, stored := range found {
		running.Add(1)
		go func() {
			defer running.Done()
			all[i] = d.putBack(ctx, stored, sweep.Router, func(of Abandoned, event Event) {
				telling.Lock()
				defer telling.Unlock()
				if sweep.OnEvent != nil {
					sweep.OnEvent(of, event)
				}
			})
			if all[i].Err != nil && !errors.Is(all[i].Err, ErrSuperseded) {
				failures[i] = fmt.Errorf("%s: %w", stored.name, all[i].Err)
			}
		}()
	}
	running.Wait()
	isDrivenAgain := func(a Abandoned) bool { return errors.Is(a.Err, ErrSuperseded) }
	return slices.DeleteFunc(all, isDrivenAgain), errors.Join(failures...)
}

func (d *Driver) findAbandoned(ctx context.Context, sweep Sweep) (found []ledger, _ error) {
	idle := cmp.Or(sweep.Idle, defaultIdle)
	var problems field.ErrorList
	if idle < leastIdle {
		problems = append(problems, field.Invalid(field.NewPath("Idle"), idle.String(), "must be at least "+leastIdle.String()+", or rollouts that are being driven would count"))
	}
	problems = append(problems, checkNamespace("Namespace", sweep.Namespace)...)
	if err := cmp.Or(d.checkClient(), check.Error(problems...)); err != nil {
		return nil, err
	}
	leases, err := d.client.List(ctx, kube.Query{Resource: leaseKind.Resource(), Namespace: sweep.Namespace, Labels: record.Unfinished})
	if err != nil {
		return nil, fmt.Errorf("list leases: %w", err)
	}
	for i := range leases.Items {
		lease := &leases.Items[i]
		// One that a newer Berth has written is left to that.
		stored, err := ledgerOf(types.NamespacedName{Namespace: lease.GetNamespace(), Name: lease.GetName()}, lease)
		if err == nil && stored.isAbandoned(d.now(), idle) {
			found = append(found, stored)
		}
	}
	return found, nil
}

func (l ledger) isAbandoned(now time.Time, idle time.Duration) bool {
	isOnPurpose := l.Kept || slices.Contains(l.Paused, l.Version) && l.abortOf(l.Version) == nil
	busyFor := time.Duration(l.lease.Field("spec", "leaseDurationSeconds").Int(0)) * time.Second
	return l.isUnfinished() && !isOnPurpose && now.Sub(l.renewedAt()) > max(idle, busyFor)
}

func (d *Driver) putBack(ctx context.Context, stored ledger, hostsOwn func([]update.Service) Router, tell func(Abandoned, Event)) Abandoned {
	found := Abandoned{Namespace: stored.name.Namespace, Driver: stored.lease.Field("spec", "holderIdentity").Text(), LastDriven: stored.renewedAt()}
	request, err := stored.requestIn()
	if err != nil {
		found.Err = err
		return found
	}
	for _, s := range request.Services {
		found.Services = append(found.Services, s.Manifest.GetName())
	}
	r := Rollout{Services: request.services(), Policy: request.Policy, Capacity: request.Capacity, StepTimeout: request.StepTimeout, FieldManager: request.FieldManager}
	r.OnEvent = func(event Event) { tell(found, event) }
	if r.Router, err = d.routerOf(request, stored.name.Namespace, hostsOwn); err != nil {
		found.Err = err
		return found
	}
	running := d.newRun(r, writer)
	running.recorder.version = request.Version
	running.history.goesBackFor, running.history.abandonedAt = errAbandoned, found.LastDriven
	if err := d.loop(ctx, running, advance); !wraps[*AbortedError](err) && err != errAbandoned { //nolint:errorlint // A wrapped one has a failure beside it.
		found.Err = err
	}
	return found
}

// routerOf makes a stored request's router anew, which is nil if it had none.
func (d *Driver) routerOf(request storedRequest, namespace string, hostsOwn func([]update.Service) Router) (Router, error) {
	// Whoever may write a Lease must not have this driver work in another namespace.
	for _, s := range request.Services {
		if s.Manifest.GetNamespace() != namespace {
			return nil, fmt.Errorf("its Lease is in the namespace %s, and names a service in another", namespace)
		}
	}
	for _, kind := range []*dialect{httpRoute, virtualService} {
		if request.Router == kind.Name && request.Route != nil {
			return d.newRoute(*request.Route, kind), nil
		}
	}
	switch {
	case request.Router == "":
		return nil, nil
	case hostsOwn == nil:
		return nil, check.Error(field.Required(field.NewPath("Router"), "the rollout has a router of your own, so give that"))
	}
	return hostsOwn(request.services()), nil
}

// hasNothingToPutBack reports whether an abandoned rollout's template is not in force: it was never written, or someone has
// written another since. Going back would undo theirs.
func (r *run) hasNothingToPutBack(v *view) bool {
	isInForce := func(o order) bool { return o.Written || o.State.WentBack }
	isFirstStep := !r.history.abandonedAt.IsZero() && !r.recorder.hasClaimed
	return isFirstStep && r.request.Router == nil && !slices.ContainsFunc(v.Orders, isInForce)
}
