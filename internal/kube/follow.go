package kube

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

// watchTries is how often in a row a watch may fail before the cache counts as out of date.
const watchTries = 3

// follower is the goroutine behind a cache.
type follower struct {
	*Cache
	// version is where the next watch goes on, if mayWatch says that no list must come first.
	version             string
	mayWatch, hasListed bool
	// listTime is how long the last list took.
	listTime time.Duration
	failures int
	backoff  Backoff
}

// follow lists and then watches, until the context ends or the first list is refused.
func (c *Cache) follow(ctx context.Context) {
	f := follower{Cache: c}
	for ctx.Err() == nil && c.Denial() == nil {
		if wanted := c.takeWanted(); wanted != nil {
			f.catchUp(ctx, wanted)
		}
		if !f.mayWatch {
			if err := f.list(ctx); err != nil {
				c.untilInterrupted(ctx, func(ctx context.Context) { f.restAfterList(ctx, err) })
			}
		} else {
			c.untilInterrupted(ctx, f.watchAndRest)
		}
	}
	if wanted := c.takeWanted(); wanted != nil {
		close(wanted.done)
	}
}

func (f *follower) restAfterList(ctx context.Context, err error) {
	if f.Denial() == nil {
		Sleep(ctx, f.backoff.After(err))
	}
}

// list replaces the store's content. Once there has been a list, no failure is final.
func (f *follower) list(ctx context.Context) (err error) {
	began, client := time.Now(), f.owner.client
	if f.key.isFeed {
		f.version, err = client.currentVersion(ctx, f.key.Query)
	}
	if err == nil {
		err = f.store.replace(func(each func([]byte) error) (err error) {
			f.version, err = client.eachPage(ctx, f.key.Query, each)
			return err
		})
	}
	if err != nil && f.hasListed {
		err = transient{err}
	}
	f.mayWatch, f.listTime = err == nil, time.Since(began)
	f.hasListed = f.hasListed || f.mayWatch
	f.changeStatus(func(status *Status) { status.Failure = err })
	return err
}

// watchAndRest makes one long watch, and then waits for as long as its end calls for.
func (f *follower) watchAndRest(ctx context.Context) {
	began, from := time.Now(), f.version
	_, err := f.watch(ctx, wait.Jitter(5*time.Minute, 1), callTimeout)
	if ctx.Err() != nil {
		return
	}
	hasLasted := time.Since(began) > time.Second
	if hasWorked := f.version != from || hasLasted; hasWorked {
		f.backoff = Backoff{}
		if errors.Is(err, errCutOff) {
			err = nil
		}
	}
	err = f.owner.client.classify(err)
	f.failures++
	if err == nil {
		f.failures = 0
	}
	// The list tells the users if the server has stopped answering.
	f.mayWatch = !needsNewList(err) && f.failures < watchTries
	polled := IsWithheld(err)
	f.changeStatus(func(status *Status) { status.Polled = polled })
	if polled {
		f.owner.dropIfUnused(f.Cache)
	}
	switch {
	case polled:
		const restPerWork = 4
		Sleep(ctx, max(f.owner.poll, restPerWork*f.listTime))
	case err != nil || !hasLasted:
		Sleep(ctx, f.backoff.After(err))
	}
}

// needsNewList reports whether the server has lost its history, by age or by a restart, or has none to give.
func needsNewList(err error) bool {
	isBusy := apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err)
	return errors.As(err, new(apierrors.APIStatus)) && !isBusy
}

// watch applies events until the server ends the stream, which it is to do after the lifetime. It gets the slack on top.
func (f *follower) watch(ctx context.Context, lifetime, slack time.Duration) (changes int, _ error) {
	options := f.key.options()
	options.ResourceVersion = f.version
	options.AllowWatchBookmarks = true
	options.TimeoutSeconds = ptr.To(int64(lifetime.Seconds()))
	ctx, cancel := context.WithTimeout(ctx, lifetime+slack)
	defer cancel()
	err := f.owner.client.eachEvent(ctx, f.key.Query, options, func(e event) error {
		if e.Type != watch.Bookmark {
			changes++
			if err := f.store.apply(e.Type, e.Object); err != nil {
				return err
			}
		}
		f.version = metadataIn(e.Object, "resourceVersion")
		return nil
	})
	return changes, err
}
