package kube

import (
	"context"
	"errors"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

// watchTries is how often in a row a watch may fail before the cache counts as out of date.
const watchTries = 3

// follow lists and then watches, until the context ends or the first list is refused.
func (c *Cache) follow(ctx context.Context) {
	defer close(c.stopped)
	var backoff Backoff
	version, failures := "", 0
	for ctx.Err() == nil {
		if version == "" {
			listed, err := c.list(ctx)
			c.replace(listed, err)
			if c.Denial() != nil {
				return
			}
			if err != nil {
				Sleep(ctx, backoff.After(err))
				continue
			}
			version = listed.head.GetResourceVersion()
		}
		began := time.Now()
		reached, err := c.watch(ctx, version)
		err = c.owner.client.classify(err)
		if reached != version || time.Since(began) > time.Minute {
			backoff = Backoff{}
		}
		version = reached
		failures++
		if err == nil {
			failures = 0
		}
		// The list tells the users if the server has stopped answering.
		if needsNewList(err) || failures >= watchTries {
			version = ""
		}
		wasPolled, polled := c.Status().Polled, IsWithheld(err)
		c.update(func() bool {
			c.status.Polled = polled
			return polled != wasPolled
		})
		if polled || wasPolled {
			Sleep(ctx, c.owner.poll)
		} else {
			Sleep(ctx, backoff.After(err))
		}
	}
}

// needsNewList reports whether the server has lost its history, by age or by a restart, or has none to give.
func needsNewList(err error) bool {
	isBusy := apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err)
	return errors.As(err, new(apierrors.APIStatus)) && !isBusy
}

// watch applies events until the stream ends, and returns the version from which to go on.
func (c *Cache) watch(ctx context.Context, version string) (reached string, _ error) {
	lifetime := wait.Jitter(5*time.Minute, 1)
	options := c.query.options()
	options.ResourceVersion = version
	options.AllowWatchBookmarks = true
	options.TimeoutSeconds = ptr.To(int64(lifetime.Seconds()))
	ctx, cancel := context.WithTimeout(ctx, lifetime+callTimeout)
	defer cancel()
	stream, err := c.resource().Watch(ctx, options)
	if err != nil {
		return version, err
	}
	defer stream.Stop()
	for {
		var event watch.Event
		select {
		case event = <-stream.ResultChan():
		case <-ctx.Done():
		}
		if event.Type == watch.Error {
			return version, apierrors.FromObject(event.Object)
		}
		obj, isObject := event.Object.(*unstructured.Unstructured)
		if !isObject {
			return version, nil
		}
		if err := c.apply(event.Type, obj); err != nil {
			return version, err
		}
		version = obj.GetResourceVersion()
	}
}

func (c *Cache) apply(event watch.EventType, obj *unstructured.Unstructured) error {
	key := keyOf(obj)
	switch event {
	case watch.Deleted:
		c.update(func() bool {
			delete(c.listed.items, key)
			return true
		})
	case watch.Added, watch.Modified:
		kept, err := c.keep(obj)
		if err != nil {
			return err
		}
		c.update(func() bool {
			before := c.listed.items[key]
			c.listed.items[key] = kept
			return !reflect.DeepEqual(kept, before)
		})
	}
	return nil
}

// replace takes a new list, or its failure. Once there has been a list, no failure is final.
func (c *Cache) replace(listed listing, err error) {
	c.update(func() bool {
		hadFailed := c.status.Failure != nil
		if err != nil && c.listed.head != nil {
			c.status.Failure = transient{err}
			return !hadFailed
		}
		isSame := !hadFailed && reflect.DeepEqual(listed.items, c.listed.items)
		c.listed, c.status.Failure = listed, err
		return !isSame
	})
}
