package kube

import (
	"context"
	"sync"
	"time"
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

// Caches has one cache for each query, which lives while a caller uses it, and for a time after. They are not
// client-go's informers, which log, decode whole objects, and need the right to watch.
type Caches struct {
	client *Client
	// poll is the time between lists of what may not be watched, and keep how long a cache outlives its last use.
	poll, keep time.Duration
	followers  sync.WaitGroup

	lock sync.Mutex
	open map[cacheKey]*Cache
	// keepsRoom says that the caches of the room do not expire.
	keepsRoom bool
	closed    bool
}

// cacheKey tells a feed from a cache of the same query.
type cacheKey struct {
	Query
	isFeed bool
}

// NewCaches returns them with none open.
func NewCaches(client *Client, poll, keep time.Duration) *Caches {
	return &Caches{client: client, poll: poll, keep: keep, open: map[cacheKey]*Cache{}}
}

// subscribe returns the cache of a key, which keeps its objects in the store if it is new.
func (all *Caches) subscribe(ctx context.Context, key cacheKey, empty store, wake Signal) *Cache {
	all.lock.Lock()
	defer all.lock.Unlock()
	c := all.open[key]
	// A right may have been granted since.
	if c == nil || c.Denial() != nil {
		c = &Cache{owner: all, key: key, store: empty, users: map[Signal]int{}, interrupted: NewSignal()}
		all.start(ctx, c)
	}
	if c.expiry != nil {
		c.expiry.Stop()
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	c.users[wake]++
	return c
}

func (all *Caches) start(ctx context.Context, c *Cache) {
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	if all.closed {
		c.status.Failure = ErrClosed
		return
	}
	c.status.Failure = transient{ErrUnlisted}
	all.open[c.key] = c
	all.followers.Add(1)
	go func() {
		defer all.followers.Done()
		c.follow(ctx)
	}()
}

func (all *Caches) unsubscribe(c *Cache, wake Signal) {
	all.lock.Lock()
	defer all.lock.Unlock()
	c.lock.Lock()
	defer c.lock.Unlock()
	c.users[wake]--
	if c.users[wake] == 0 {
		delete(c.users, wake)
	}
	isForGood := all.keepsRoom && c.key.isOfRoom()
	switch {
	case len(c.users) > 0:
	case all.closed, !c.status.isWorthKeeping(), all.keep <= 0 && !isForGood:
		all.drop(c)
	case !isForGood:
		c.expiry = time.AfterFunc(all.keep, func() { all.dropIfUnused(c) })
	}
}

// isWorthKeeping is false of a cache that is listed again and again, or that the next caller should try anew.
func (s Status) isWorthKeeping() bool { return !s.Polled && s.Failure == nil }

func (all *Caches) dropIfUnused(c *Cache) {
	all.lock.Lock()
	defer all.lock.Unlock()
	c.lock.Lock()
	defer c.lock.Unlock()
	if len(c.users) == 0 {
		all.drop(c)
	}
}

// drop needs the caches' lock.
func (all *Caches) drop(c *Cache) {
	c.stop()
	if c.expiry != nil {
		c.expiry.Stop()
	}
	if all.open[c.key] == c {
		delete(all.open, c.key)
	}
}

// Close fails all caches with [ErrClosed], now and later, and returns once their goroutines have ended.
func (all *Caches) Close() {
	all.lock.Lock()
	all.closed = true
	for _, c := range all.open {
		c.changeStatus(func(status *Status) { status.Failure = ErrClosed })
		all.drop(c)
	}
	all.lock.Unlock()
	all.followers.Wait()
}
