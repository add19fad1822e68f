package driver

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
)

// Router splits traffic between the old services and the new, by one percent. Its errors are tried again until
// the step's deadline, unless they are an API server's refusal, such as Forbidden or Invalid.
type Router interface {
	// Percent returns the traffic that it has been told to send to the new services, and whether that is in force.
	Percent(ctx context.Context) (percent int, inForce bool, err error)
	// SetPercent moves it. If it is no longer at from, another replica has, and it should do nothing.
	SetPercent(ctx context.Context, from, to int) error
}

type routing struct {
	percent int
	inForce bool
}

// settling is how often to look at the cache while a route's percent is not in force.
const settling = 250 * time.Millisecond

// readRouter asks a host's own router only before a write, and while its percent is not in force.
func (r *run) readRouter(ctx context.Context, d depth) (err error) {
	now, again := r.routed, r.options.Poll
	if route, is := r.Router.(*route); is {
		var listed []runtime.Object
		if listed, err = r.sources.read(ctx, r.route, d); err == nil {
			now, err = route.routingIn(listed[1:])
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
