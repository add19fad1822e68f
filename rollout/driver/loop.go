package driver

import (
	"context"
	"time"

	"github.com/berth/berth/internal/kube"
)

// leastRest is the least time between two looks, so that a burst of changes costs one.
const leastRest = 50 * time.Millisecond

// loop takes steps until one ends the call. All waiting between steps is here.
func (d *Driver) loop(ctx context.Context, r *run, do attempt) error {
	defer r.close()
	return d.loopOpen(ctx, r, do)
}

// loopOpen is loop for a caller that closes the run itself.
func (d *Driver) loopOpen(ctx context.Context, r *run, do attempt) error {
	if err := d.validate(&r.request); err != nil {
		return err
	}
	r.start()
	for ctx.Err() == nil {
		began := time.Now()
		next := r.step(ctx, do)
		took := time.Since(began)
		switch {
		case next.ended:
			return next.err
		case next.soonerOnChange:
			r.awaitChange(ctx, next.after)
			// A rest as long as the step keeps a busy cluster from keeping a core busy.
			kube.Sleep(ctx, min(max(leastRest, took), time.Second))
		default:
			kube.Sleep(ctx, next.after)
		}
	}
	return ctx.Err()
}

// awaitChange sleeps until the rollout's own objects change, or a cache's status does.
func (r *run) awaitChange(ctx context.Context, longest time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	select {
	case <-r.sources.changed:
	case <-ctx.Done():
	}
}
