package kube

import (
	"cmp"
	"context"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// Selection is the few objects of a namespace that one caller follows. It has no watch of its own. All selections of
// a resource share a feed, which keeps nothing, and tells each when to list again.
type Selection struct {
	feed   *Cache
	query  Query
	labels labels.Selector
	fields fields.Selector
	wake   Signal

	// These are the caller's alone.
	listed []runtime.Object
	denial error

	// These are under the feed's lock.
	isStale bool
	names   map[string]bool
	// deleted is the last form of the object that a selection by name has lost, or nil.
	deleted []byte
}

// Select returns a selection that wakes the caller at each change of its objects, until Close. The query has no field but the name.
func (all *Caches) Select(ctx context.Context, query Query, wake Signal) (_ *Selection, err error) {
	s := &Selection{query: query, wake: wake, isStale: true}
	if s.labels, err = labels.Parse(query.Labels); err != nil {
		return nil, err
	}
	if s.fields, err = fields.ParseSelector(query.Fields); err != nil {
		return nil, err
	}
	whole := cacheKey{Query{Resource: query.Resource, Namespace: query.Namespace}, true}
	s.feed = all.subscribe(ctx, whole, &feed{selections: map[*Selection]bool{}}, wake)
	s.withFeed(func(f *feed) { f.selections[s] = true })
	return s, nil
}

// Close ends its use of the feed.
func (s *Selection) Close() {
	s.withFeed(func(f *feed) { delete(f.selections, s) })
	s.feed.Unsubscribe(s.wake)
}

func (s *Selection) withFeed(do func(*feed)) {
	f := s.feed.store.(*feed)
	f.lock.Lock()
	defer f.lock.Unlock()
	do(f)
}

// Status is the feed's. A caller who may list only by name has no feed, and must poll.
func (s *Selection) Status() Status {
	status := s.feed.Status()
	if IsWithheld(status.Failure) {
		return Status{Polled: s.listed != nil}
	}
	return status
}

// Denial returns the server's refusal of the first list, once that has been tried.
func (s *Selection) Denial() error { return s.denial }

// List is as [Objects.List]. It asks the server if it is told to, or if something may have changed.
func (s *Selection) List(ctx context.Context, afresh bool) ([]runtime.Object, error) {
	status, isStale := s.Status(), false
	if status.Failure != nil || s.denial != nil {
		return nil, cmp.Or(status.Failure, s.denial)
	}
	s.withFeed(func(*feed) { isStale, s.isStale = s.isStale, false })
	if !afresh && !isStale && !status.Polled {
		return s.listed, nil
	}
	whole := keyed[*unstructured.Unstructured]{decodePage: decodeWholePage}
	err := whole.replace(func(each func([]byte) error) error {
		_, err := s.feed.owner.client.eachPage(ctx, s.query, each)
		return err
	})
	if err != nil {
		return nil, s.noteFailure(err)
	}
	names := make(map[string]bool, len(whole.items))
	for key := range whole.items {
		names[key.Name] = true
	}
	s.listed = whole.list()
	s.withFeed(func(*feed) { s.names = names })
	return s.listed, nil
}

// Deleted returns how a selection's one object stood when it was deleted, or nil if that was not seen.
func (s *Selection) Deleted(ctx context.Context) (last *unstructured.Unstructured) {
	_ = CatchUp(ctx, ByWatch, s.feed) // Then it has not been seen.
	s.withFeed(func(*feed) {
		if obj, err := decodeWhole(s.deleted); err == nil {
			last = obj
		}
	})
	return last
}

func (s *Selection) noteFailure(err error) error {
	s.withFeed(func(*feed) { s.isStale = true })
	if s.listed != nil {
		return transient{err} // It has been allowed before.
	}
	if !IsTransient(err) {
		s.denial = err
	}
	return err
}

// feed is the store that passes changes on to selections.
type feed struct {
	lock       sync.Mutex
	selections map[*Selection]bool
}

// replace reads no page. It takes anything to have changed.
func (f *feed) replace(pages) error {
	f.notify(func(*Selection) bool { return true })
	return nil
}

func (f *feed) apply(change watch.EventType, object []byte) error {
	var changed struct {
		Metadata struct {
			Name   string     `json:"name"`
			Labels labels.Set `json:"labels"`
		} `json:"metadata"`
	}
	if err := quickJSON.Unmarshal(object, &changed); err != nil {
		return err
	}
	name := fields.Set{metav1.ObjectNameField: changed.Metadata.Name}
	f.notify(func(s *Selection) bool {
		if change == watch.Deleted && !s.fields.Empty() && s.fields.Matches(name) {
			s.deleted = slices.Clone(object)
		}
		return s.names[changed.Metadata.Name] || s.fields.Matches(name) && s.labels.Matches(changed.Metadata.Labels)
	})
	return nil
}

func (f *feed) notify(isConcerned func(*Selection) bool) {
	f.lock.Lock()
	defer f.lock.Unlock()
	for s := range f.selections {
		if isConcerned(s) {
			s.isStale = true
			s.wake.Send()
		}
	}
}
