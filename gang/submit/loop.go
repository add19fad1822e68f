package submit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/kube"
)

const (
	// leastRest lets a burst of changes, such as pods that get their nodes, cost one look.
	leastRest = 500 * time.Millisecond
	// restPerWork keeps many waiting jobs on a large cluster from keeping a core busy, up to longestRest.
	restPerWork, longestRest = 20, 3 * time.Second
)

// loop takes steps until the job is in a state that ends the call. All waiting between steps is here.
func (s *Submitter) loop(ctx context.Context, job Job, isEnough func(gang.State) bool) error {
	r, err := s.start(ctx, job)
	if err != nil {
		return err
	}
	defer r.close()
	var backoff kube.Backoff
	var failure error
	for ctx.Err() == nil {
		began := time.Now()
		event, err := r.step(ctx)
		switch {
		case ctx.Err() != nil && err != nil:
			continue
		case kube.IsTransient(err):
			failure = err
			kube.Sleep(ctx, backoff.After(err))
			continue
		case err != nil:
			return err
		case event.State == gang.StateFailed:
			return &FailedError{Message: event.Message}
		case isEnough(event.State):
			return nil
		}
		backoff, failure = kube.Backoff{}, nil
		// A rest as long as the step eases off when the API server is busy.
		rest := min(max(min(leastRest, event.Next), time.Since(began), restPerWork*r.decisionTime), longestRest)
		kube.Sleep(ctx, rest)
		r.awaitChange(ctx, event.Next-rest)
	}
	return r.interrupted(errors.Join(ctx.Err(), failure))
}

// awaitChange sleeps until the job or its pods change, or a cache's status does.
func (r *run) awaitChange(ctx context.Context, longest time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	select {
	case <-r.sources.changed:
	case <-ctx.Done():
	}
}

// interrupted adds to the context's error where the job stands.
func (r *run) interrupted(err error) error {
	switch last := r.last; {
	case last.Obstacle != nil:
		return fmt.Errorf("%w; the job is %s: %w", err, last.State, last.Obstacle)
	case last.State != "":
		return fmt.Errorf("%w; the job is %s", err, last)
	}
	return err
}
