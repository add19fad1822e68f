package driver

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/rollout/internal/platform"
)

// Router splits traffic between the old services and the new, by one percent. Its errors are tried again until
// the step's deadline, unless they are an API server's refusal, such as Forbidden or Invalid.
type Router interface {
	// Percent returns the share of traffic that was last set for the new services, and whether requests follow it yet.
	Percent(ctx context.Context) (percent int, inForce bool, err error)
	// SetPercent changes that share. If the share is not equal to from, another replica has changed it:
	// then do nothing, or return a Conflict error.
	SetPercent(ctx context.Context, from, to int) error
}

type routing struct {
	percent int
	inForce bool
	// route is the object that they were read from, if any.
	route *object.Doc
}

// settling is how often to look at the cache while a route's percent is not in force.
const settling = 250 * time.Millisecond

// router is a rollout's Router as one run uses it. Without one, it does nothing.
type router struct {
	given  Router
	client *kube.Client
	poll   time.Duration
	// route and its source are set if the router is one of this package's, which is watched.
	route  *route
	source *source
	last   routing
}

func (r *router) follow(ctx context.Context, all *sources, namespace string, replaced []string) (err error) {
	if route, is := r.given.(*route); is {
		r.route = route.forRollout(namespace, replaced)
		r.source, err = all.add(ctx, kube.Named(route.Resource(), route.Namespace, route.Name), required)
	}
	return err
}

func (r *router) isPending() bool { return r.given != nil && !r.last.inForce }

// interval is how often to look while the percent is not in force.
func (r *router) interval() time.Duration {
	if r.route != nil {
		return settling
	}
	return r.poll
}

// read asks a host's own router only before a write, and while its percent is not in force.
func (r *router) read(ctx context.Context, d depth) (err error) {
	current := r.last
	switch {
	case r.route != nil:
		current, err = r.readRoute(ctx, d)
	case r.given != nil && (d > cached || r.isPending()):
		err = r.client.Retry(ctx, func(ctx context.Context) (err error) {
			current.percent, current.inForce, err = r.given.Percent(ctx)
			return err
		})
	}
	if err == nil {
		r.last = current
	}
	return err
}

func (r *router) readRoute(ctx context.Context, d depth) (routing, error) {
	listed, err := r.source.read(ctx, d)
	if apierrors.IsNotFound(r.source.Denial()) {
		err = check.Error(field.Invalid(field.NewPath("Router"), r.route.Kind.Name, "the cluster does not serve it as "+r.route.APIVersion+"; install a release of its CRD that does"))
	}
	if err != nil {
		return routing{}, err
	}
	return r.route.routingIn(listed)
}

func (r *router) shift(ctx context.Context, v *view) error {
	percent := v.NewPercent
	oldIsGone := !slices.ContainsFunc(v.Services, func(s *platform.Service) bool { return s.Replaced != nil })
	r.last.inForce = false
	err := r.client.Once(ctx, func(ctx context.Context) error {
		if r.route != nil {
			return r.route.move(ctx, r.last.route, percent, oldIsGone)
		}
		return r.given.SetPercent(ctx, r.last.percent, percent)
	})
	if apierrors.IsConflict(err) {
		return kube.ErrStale
	}
	return err
}

func (r *router) tidy(ctx context.Context) error {
	if r.route == nil {
		return nil
	}
	return r.route.tidy(ctx)
}
