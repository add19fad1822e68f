package kube

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
)

// Signal wakes a caller. Signals that come while it is busy count as one.
type Signal chan struct{}

// NewSignal returns one that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never waits.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Caches has one cache for each query, which lives while a caller uses it. They are not client-go's
// informers, which log, hold a first list whole before they trim it, and need the right to watch.
type Caches struct {
	client *Client
	poll   time.Duration
	slim   func(runtime.Object) (runtime.Object, error)

	lock sync.Mutex
	open map[Query]*Cache
}

// NewCaches takes the time between lists of what may not be watched, and what to keep of an object of a slim query.
func NewCaches(client *Client, poll time.Duration, slim func(runtime.Object) (runtime.Object, error)) *Caches {
	return &Caches{client: client, poll: poll, slim: slim, open: map[Query]*Cache{}}
}

// Cache follows one query.
type Cache struct {
	owner   *Caches
	query   Query
	stop    context.CancelFunc
	stopped chan struct{}

	lock   sync.Mutex
	users  map[Signal]bool
	listed listing
	status Status

	room sharedRoom
}

// Status is how a cache stands.
type Status struct {
	// Failure is why there is nothing to read. Unless it is transient, it is final.
	Failure error
	// Polled means that the query may not be watched.
	Polled bool
	// changes counts how often the users have been woken.
	changes int
}

// Subscribe returns the cache of a query, which sends the signal at each change until Unsubscribe.
func (all *Caches) Subscribe(ctx context.Context, query Query, wake Signal) *Cache {
	all.lock.Lock()
	defer all.lock.Unlock()
	c := all.open[query]
	// A right may have been granted since.
	if c == nil || c.Denial() != nil {
		c = &Cache{owner: all, query: query, users: map[Signal]bool{}, stopped: make(chan struct{})}
		c.status.Failure = transient{ErrUnlisted}
		ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
		all.open[query] = c
		go c.follow(ctx)
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	c.users[wake] = true
	return c
}

// Unsubscribe ends a use. After the last it waits until the cache has stopped.
func (c *Cache) Unsubscribe(wake Signal) {
	if c.owner.release(c, wake) {
		c.stop()
		<-c.stopped
	}
}

func (all *Caches) release(c *Cache, wake Signal) (unused bool) {
	all.lock.Lock()
	defer all.lock.Unlock()
	c.lock.Lock()
	defer c.lock.Unlock()
	delete(c.users, wake)
	unused = len(c.users) == 0
	if unused && all.open[c.query] == c {
		delete(all.open, c.query)
	}
	return unused
}

// Status returns how the cache stands now.
func (c *Cache) Status() Status {
	c.lock.Lock()
	defer c.lock.Unlock()
	return c.status
}

// Denial returns the server's refusal of the first list, or nil.
func (c *Cache) Denial() error {
	if failure := c.Status().Failure; !IsTransient(failure) {
		return failure
	}
	return nil
}

// Objects returns an empty list of the kind and then the items, from the cache or afresh.
func (c *Cache) Objects(ctx context.Context, afresh bool) ([]runtime.Object, error) {
	if failure := c.Status().Failure; failure != nil {
		return nil, failure
	}
	if afresh {
		listed, err := c.list(ctx)
		if err != nil {
			return nil, transient{err} // The cache has been allowed the same.
		}
		return listed.objects(), nil
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	return c.listed.objects(), nil
}

// update runs a change under the lock. If that reports a difference, the users are woken.
func (c *Cache) update(change func() (differs bool)) {
	c.lock.Lock()
	defer c.lock.Unlock()
	if !change() {
		return
	}
	c.status.changes++
	for user := range c.users {
		user.Send()
	}
}
