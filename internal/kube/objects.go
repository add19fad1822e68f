package kube

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// Objects is a cache that has its query's objects.
type Objects struct{ *Cache }

// Objects returns the cache of a query, which wakes the caller until Unsubscribe. Of pods it keeps only what decides their room.
func (all *Caches) Objects(ctx context.Context, query Query, wake Signal) Objects {
	var empty store = &keyed[*unstructured.Unstructured]{decode: decodeWhole, decodePage: decodeWholePage}
	if query.Resource == podResource {
		empty = newSlimStore[slimPod]()
	}
	return Objects{all.subscribe(ctx, cacheKey{Query: query}, empty, wake)}
}

// List returns an empty list of the kind, which tells that it was read, and then the items. They must not be changed.
func (o Objects) List() ([]runtime.Object, error) {
	if failure := o.Status().Failure; failure != nil {
		return nil, failure
	}
	return o.store.(interface{ list() []runtime.Object }).list(), nil
}

// Revision differs once the objects may have changed.
type Revision struct {
	store   store
	changes int
}

// Revision is for a cache of whole objects. Take it before List.
func (o Objects) Revision() Revision {
	s := o.store.(*keyed[*unstructured.Unstructured])
	s.lock.Lock()
	defer s.lock.Unlock()
	return Revision{s, s.changes}
}

type item interface {
	runtime.Object
	metav1.Object
}

// keyed is a store of objects by name.
type keyed[T item] struct {
	decode     func(object []byte) (T, error)
	decodePage func(page []byte) (head runtime.Object, items []T, _ error)

	lock  sync.Mutex
	head  runtime.Object
	items map[types.NamespacedName]T
	// changes counts the lists and the events.
	changes int
}

func keyOf(obj metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

func (s *keyed[T]) replace(list pages) error {
	var head runtime.Object
	items := map[types.NamespacedName]T{}
	err := list(func(page []byte) (err error) {
		var decoded []T
		head, decoded, err = s.decodePage(page)
		for _, obj := range decoded {
			items[keyOf(obj)] = obj
		}
		return err
	})
	if err != nil {
		return err
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	s.head, s.items = head, items
	s.changes++
	return nil
}

func (s *keyed[T]) apply(change watch.EventType, object []byte) error {
	obj, err := s.decode(object)
	if err != nil {
		return err
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	if change == watch.Deleted {
		delete(s.items, keyOf(obj))
	} else {
		s.items[keyOf(obj)] = obj
	}
	s.changes++
	return nil
}

func (s *keyed[T]) list() []runtime.Object {
	s.lock.Lock()
	defer s.lock.Unlock()
	all := append(make([]runtime.Object, 0, 1+len(s.items)), s.head)
	for _, obj := range s.items {
		all = append(all, obj)
	}
	return all
}

func decodeWhole(object []byte) (*unstructured.Unstructured, error) {
	obj := new(unstructured.Unstructured)
	return obj, obj.UnmarshalJSON(object)
}

func decodeWholePage(page []byte) (runtime.Object, []*unstructured.Unstructured, error) {
	list := new(unstructured.UnstructuredList)
	if err := list.UnmarshalJSON(page); err != nil {
		return nil, nil, err
	}
	items := make([]*unstructured.Unstructured, len(list.Items))
	for i := range list.Items {
		items[i] = &list.Items[i]
	}
	list.Items = nil
	return list, items, nil
}
