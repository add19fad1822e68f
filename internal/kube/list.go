package kube

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
)

const pageSize = 500

// Query is one list.
type Query struct {
	Resource                  schema.GroupVersionResource
	Namespace, Labels, Fields string
	// Slim keeps of each object only what decides the room.
	Slim bool
}

// Named returns the query for one object.
func Named(resource schema.GroupVersionResource, namespace, name string) Query {
	return Query{Resource: resource, Namespace: namespace, Fields: "metadata.name=" + name}
}

func (q Query) options() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: q.Labels, FieldSelector: q.Fields}
}

// listing is the answer to a query.
type listing struct {
	// head is the list without its items. It tells that the kind was read.
	head  *unstructured.UnstructuredList
	items map[types.NamespacedName]runtime.Object
}

func (l listing) objects() []runtime.Object {
	all := append(make([]runtime.Object, 0, 1+len(l.items)), l.head)
	for _, item := range l.items {
		all = append(all, item)
	}
	return all
}

func keyOf(obj metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// list goes page by page, so that it never holds many whole objects of a slim query.
func (c *Cache) list(ctx context.Context) (listing, error) {
	all := listing{items: map[types.NamespacedName]runtime.Object{}}
	options := c.query.options()
	options.Limit = pageSize
	for {
		if err := c.addPage(ctx, &all, options); err != nil {
			return listing{}, fmt.Errorf("list %s: %w", c.query.Resource.Resource, err)
		}
		options.Continue = all.head.GetContinue()
		if options.Continue == "" {
			return all, nil
		}
	}
}

func (c *Cache) addPage(ctx context.Context, all *listing, options metav1.ListOptions) error {
	err := c.owner.client.Retry(ctx, func(ctx context.Context) (err error) {
		all.head, err = c.resource().List(ctx, options)
		return err
	})
	if err != nil {
		return err
	}
	for i := range all.head.Items {
		item := &all.head.Items[i]
		if all.items[keyOf(item)], err = c.keep(item); err != nil {
			return err
		}
	}
	all.head.Items = nil
	return nil
}

func (c *Cache) resource() dynamic.ResourceInterface {
	return c.owner.client.dynamic.Resource(c.query.Resource).Namespace(c.query.Namespace)
}

func (c *Cache) keep(obj *unstructured.Unstructured) (runtime.Object, error) {
	if c.query.Slim {
		return c.owner.slim(obj)
	}
	return obj, nil
}
