package kube

import (
	"context"
	"time"
)

// A watch may lag, or hang with no sign of that. This file makes sure that a cache has every change from before a given moment.
//
// It ends the watch, and opens another for one second, from the last version that it has. The server first sends all that it knows of
// since that version. So if the server itself ends that stream, on time and after few events, nothing is left to come. That is as much
// as the scheduler knows, which reads the same stream. In every other case the cache lists anew, which the server answers from etcd.

// Proof is how a cache shows that it has caught up.
type Proof int

const (
	// ByWatch takes a second, and lists only if that fails.
	ByWatch Proof = iota
	// ByList also holds against an API server that is itself behind etcd.
	ByList
)

const (
	shortWatch, shortWatchSlack = time.Second, 2 * time.Second
	// mostLateChanges is far fewer than a server sends in a short watch, if it has more.
	mostLateChanges = 100
)

// catchUp is shared by all who ask for one before it begins.
type catchUp struct {
	proof Proof
	done  chan struct{}
}

// CatchUp returns once the caches have every change from before the call, or have failed. Their status tells which.
func CatchUp(ctx context.Context, proof Proof, caches ...*Cache) error {
	var awaited []*catchUp
	for _, c := range caches {
		if wanted := c.want(proof); wanted != nil {
			awaited = append(awaited, wanted)
		}
	}
	for _, wanted := range awaited {
		select {
		case <-wanted.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// want returns nil for a cache that has failed.
func (c *Cache) want(proof Proof) *catchUp {
	c.lock.Lock()
	defer c.lock.Unlock()
	if c.status.Failure != nil {
		return nil
	}
	if c.wanted == nil {
		c.wanted = &catchUp{done: make(chan struct{})}
	}
	c.wanted.proof = max(c.wanted.proof, proof)
	c.interrupted.Send()
	return c.wanted
}

func (c *Cache) takeWanted() *catchUp {
	c.lock.Lock()
	defer c.lock.Unlock()
	select {
	case <-c.interrupted:
	default:
	}
	wanted := c.wanted
	c.wanted = nil
	return wanted
}

// untilInterrupted runs work under a context that ends when a catch-up is wanted.
func (c *Cache) untilInterrupted(ctx context.Context, work func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		select {
		case <-c.interrupted:
			cancel()
		case <-ctx.Done():
		}
	}()
	work(ctx)
	cancel()
	<-stopped
}

func (f *follower) catchUp(ctx context.Context, wanted *catchUp) {
	defer close(wanted.done)
	// A host's own client does not tell who has ended a watch.
	byWatch := wanted.proof == ByWatch && f.mayWatch && f.owner.client.direct != nil
	if !byWatch || !f.catchUpByWatch(ctx) {
		_ = f.list(ctx) // The status has the failure.
	}
}

func (f *follower) catchUpByWatch(ctx context.Context) (isComplete bool) {
	began := time.Now()
	changes, err := f.watch(ctx, shortWatch, shortWatchSlack)
	return err == nil && changes <= mostLateChanges && time.Since(began) >= shortWatch
}
