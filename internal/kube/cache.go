package kube

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

// A store is what a cache keeps of its query's objects. It has a lock of its own.
type store interface {
	// replace takes a new list, unless that fails.
	replace(list pages) error
	// apply takes an object that has been added, modified or deleted.
	apply(change watch.EventType, object []byte) error
}

// Cache follows one query. It wakes its users when its status changes, and not for each object: on a large cluster those change without end.
type Cache struct {
	owner *Caches
	key   cacheKey
	store store
	stop  context.CancelFunc
	// expiry is under the owner's lock, and may be nil.
	expiry *time.Timer

	lock sync.Mutex
	// users counts the subscriptions of each.
	users  map[Signal]int
	status Status
	// wanted is the catch-up that has been asked for and has not begun, or nil. interrupted tells the follower of it.
	wanted      *catchUp
	interrupted Signal
}

// Status is how a cache stands.
type Status struct {
	// Failure is why there is nothing to read. Unless it is transient, it is final.
	Failure error
	// Polled means that the query may not be watched.
	Polled bool
}

// Unsubscribe ends one use.
func (c *Cache) Unsubscribe(wake Signal) { c.owner.unsubscribe(c, wake) }

// Status returns how the cache stands now.
func (c *Cache) Status() Status {
	c.lock.Lock()
	defer c.lock.Unlock()
	return c.status
}

// Denial returns the failure if that is final, as the server's refusal of the first list is.
func (c *Cache) Denial() error {
	if failure := c.Status().Failure; !IsTransient(failure) {
		return failure
	}
	return nil
}

func (c *Cache) changeStatus(change func(*Status)) {
	c.lock.Lock()
	defer c.lock.Unlock()
	if errors.Is(c.status.Failure, ErrClosed) {
		return
	}
	before := c.status
	change(&c.status)
	if hasOrHadFailure := before.Failure != nil || c.status.Failure != nil; hasOrHadFailure || before.Polled != c.status.Polled {
		for user := range c.users {
			user.Send()
		}
	}
}
