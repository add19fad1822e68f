package driver

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/gang"
)

// errUnlisted means that a feed has yet to get its first answer.
var errUnlisted = errors.New("the first list is under way")

// signal wakes a run. Signals that come while it is busy count as one.
type signal chan struct{}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// feeds are the driver's caches, each of which lives while a run uses it. They are not client-go's
// informers, which log, hold a first list whole before they trim it, and need the right to watch.
type feeds struct {
	api  *api
	poll time.Duration
	lock sync.Mutex
	open map[query]*feed
}

// feed follows one query.
type feed struct {
	query
	stop    context.CancelFunc
	stopped chan struct{}

	lock  sync.Mutex
	users map[signal]bool
	listing
	// changes counts those to the items.
	changes int
	// failure is why there is no listing. One that does not pass is final.
	failure error
	polled  bool

	room sharedRoom
}

// sharedRoom is the last snapshot made of a feed of nodes and one of pods.
type sharedRoom struct {
	sync.Mutex
	pods     *feed
	changes  [2]int
	snapshot gang.Snapshot
}

func (all *feeds) subscribe(ctx context.Context, q query, wake signal) *feed {
	all.lock.Lock()
	defer all.lock.Unlock()
	f := all.open[q]
	// A right may have been granted since.
	if f == nil || f.denial() != nil {
		f = &feed{query: q, users: map[signal]bool{}, stopped: make(chan struct{}), failure: passing{errUnlisted}}
		ctx, f.stop = context.WithCancel(context.WithoutCancel(ctx))
		all.open[q] = f
		go all.follow(ctx, f)
	}
	f.lock.Lock()
	defer f.lock.Unlock()
	f.users[wake] = true
	return f
}

func (all *feeds) unsubscribe(f *feed, wake signal) {
	all.lock.Lock()
	f.lock.Lock()
	delete(f.users, wake)
	unused := len(f.users) == 0
	f.lock.Unlock()
	if unused && all.open[f.query] == f {
		delete(all.open, f.query)
	}
	if all.lock.Unlock(); unused {
		f.stop()
		<-f.stopped
	}
}

func (all *feeds) follow(ctx context.Context, f *feed) {
	defer close(f.stopped)
	var pause backoff
	for version := ""; ctx.Err() == nil && f.denial() == nil; {
		if version == "" {
			listed, err := all.api.list(ctx, f.query)
			if f.replace(listed, err); err != nil {
				_ = f.denial() != nil || pause.sleep(ctx, err)
				continue
			}
			version = listed.head.GetResourceVersion()
		}
		began, from := time.Now(), version
		err := all.api.classify(all.watch(ctx, f, &version))
		if version != from || time.Since(began) > time.Minute {
			pause = backoff{}
		}
		// The server has lost its history, by age or by a restart, or has none to give.
		if errors.As(err, new(apierrors.APIStatus)) && !apierrors.IsTooManyRequests(err) && !apierrors.IsServiceUnavailable(err) {
			version = ""
		}
		if forbidden := isWithheld(err); f.change(func() bool { return forbidden != f.polled }, func() { f.polled = forbidden }) || forbidden {
			sleep(ctx, all.poll)
		} else {
			pause.sleep(ctx, err)
		}
	}
}

// watch applies events until the stream ends, and keeps the version from which to go on.
func (all *feeds) watch(ctx context.Context, f *feed, version *string) error {
	options, lifetime := f.options(), wait.Jitter(5*time.Minute, 1)
	options.ResourceVersion, options.AllowWatchBookmarks, options.TimeoutSeconds = *version, true, ptr.To(int64(lifetime.Seconds()))
	ctx, cancel := context.WithTimeout(ctx, lifetime+callTimeout)
	defer cancel()
	stream, err := all.api.client.Resource(f.resource).Namespace(f.namespace).Watch(ctx, options)
	if err != nil {
		return err
	}
	defer stream.Stop()
	for {
		var event watch.Event
		select {
		case event = <-stream.ResultChan():
		case <-ctx.Done():
		}
		obj, isObject := event.Object.(*unstructured.Unstructured)
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		} else if !isObject {
			return nil
		}
		if err := f.apply(event.Type, obj); err != nil {
			return err
		}
		*version = obj.GetResourceVersion()
	}
}

func (f *feed) apply(event watch.EventType, obj *unstructured.Unstructured) error {
	switch key := keyOf(obj); event {
	case watch.Deleted:
		f.change(func() bool { return true }, func() { delete(f.items, key) })
	case watch.Added, watch.Modified:
		kept, err := f.keep(obj)
		f.change(func() bool { return err == nil && !reflect.DeepEqual(kept, f.items[key]) }, func() { f.items[key] = kept })
		return err
	}
	return nil
}

// replace takes a new list. Once there has been one, a failure changes nothing.
func (f *feed) replace(listed listing, err error) {
	f.change(func() bool { return f.head == nil || err == nil && !reflect.DeepEqual(listed.items, f.items) }, func() { f.listing, f.failure = listed, err })
}

// change makes one and wakes the users, if it is needed.
func (f *feed) change(needed func() bool, apply func()) bool {
	f.lock.Lock()
	defer f.lock.Unlock()
	if !needed() {
		return false
	}
	apply()
	f.changes++
	for user := range f.users {
		user.send()
	}
	return true
}

func (f *feed) state() (changes int, polled bool, failure error) {
	f.lock.Lock()
	defer f.lock.Unlock()
	return f.changes, f.polled, f.failure
}

// denial returns the server's refusal of the first list, or nil.
func (f *feed) denial() error {
	if _, _, failure := f.state(); !passes(failure) {
		return failure
	}
	return nil
}

// objects returns the head and the items, from the cache or afresh.
func (all *feeds) objects(ctx context.Context, f *feed, afresh bool) ([]runtime.Object, error) {
	if _, _, failure := f.state(); failure != nil {
		return nil, failure
	}
	if afresh {
		listed, err := all.api.list(ctx, f.query)
		if err != nil {
			return nil, passing{err} // The feed has been allowed the same.
		}
		return listed.objects(), nil
	}
	f.lock.Lock()
	defer f.lock.Unlock()
	return f.objects(), nil
}

func (l listing) objects() []runtime.Object {
	all := append(make([]runtime.Object, 0, 1+len(l.items)), l.head)
	for _, item := range l.items {
		all = append(all, item)
	}
	return all
}
