package driver

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/internal/object"
)

// Router splits traffic between the old services and the new, by one percent. Its errors are tried again until
// the step's deadline, unless they are an API server's refusal, such as Forbidden or Invalid.
type Router interface {
	// Percent returns the traffic that it has been told to send to the new services, and whether that is in force.
	Percent(ctx context.Context) (percent int, inForce bool, err error)
	// SetPercent moves it. If it is no longer at from, another replica has, and it should do nothing, or return a Conflict.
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

// readRouter asks a host's own router only before a write, and while its percent is not in force.
func (r *run) readRouter(ctx context.Context, d depth) (err error) {
	now, again := r.routed, r.options.Poll
	if route, is := r.Router.(*route); is {
		var listed []runtime.Object
		if listed, err = r.sources.read(ctx, r.route, d); err == nil {
			now, err = route.routingIn(listed)
		}
		again = settling
	} else if r.Router != nil && (d > cached || !now.inForce) {
		err = r.api.read(ctx, func(ctx context.Context) (err error) {
			now.percent, now.inForce, err = r.Router.Percent(ctx)
			return err
		})
	}
	if err == nil {
		r.routed = now
	}
	if r.Router != nil && !now.inForce {
		r.wakeBy(time.Now().Add(again))
	}
	return err
}

func (r *run) shift(ctx context.Context, percent int) error {
	r.routed.inForce = false
	err := r.api.call(ctx, func(ctx context.Context) error {
		if route, is := r.Router.(*route); is {
			return route.move(ctx, r.routed.route, percent)
		}
		return r.Router.SetPercent(ctx, r.routed.percent, percent)
	})
	if apierrors.IsConflict(err) {
		return errStale
	}
	return err
}
