package workload

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/slab"
)

var relatedPath = field.NewPath("options", "Related")

// Catalog is the objects that bear on workloads. Each kind is decoded and indexed at its first use, so that any number
// of calls and goroutines share that work. It is an object itself, to stand in Options.Related for all the others.
type Catalog struct {
	objects []runtime.Object

	configurations lazy[int64]
	llmConfigs     lazy[llmPreset]
	runtimes       lazy[*servingRuntime]
	autoscalers    lazy[autoscaler]
	budgets        lazy[Budget]
	neighbours     lazy[*Neighbour]
	// chosen has the *servingRuntime for each runtimeQuery so far.
	chosen sync.Map
}

// CatalogOf returns the catalog of objects, and of the items of lists.
func CatalogOf(objects []runtime.Object) *Catalog {
	if len(objects) == 0 {
		return noCatalog
	}
	if len(objects) == 1 {
		if catalog, isCatalog := objects[0].(*Catalog); isCatalog {
			return catalog
		}
	}
	catalog := new(Catalog)
	for _, obj := range objects {
		other, isCatalog := obj.(*Catalog)
		switch {
		case object.IsNil(obj):
		case isCatalog:
			catalog.objects = append(catalog.objects, other.objects...)
		case meta.IsListType(obj):
			items, _ := meta.ExtractList(obj) // What is no list of objects bears on nothing.
			catalog.objects = append(catalog.objects, slices.DeleteFunc(items, object.IsNil)...)
		default:
			catalog.objects = append(catalog.objects, obj)
		}
	}
	return catalog
}

// GetObjectKind is that of no kind.
func (*Catalog) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject returns the same catalog, which nobody can change.
func (c *Catalog) DeepCopyObject() runtime.Object { return c }

// open returns the objects of some kinds, in the order of their names. Without a report, each gets one of its own.
func (c *Catalog) open(report *check.Report, kinds ...object.Kind) (docs []*object.Doc) {
	for _, obj := range c.objects {
		for _, kind := range kinds {
			if kind.Has(obj) {
				docs = append(docs, object.Open(cmp.Or(report, new(check.Report)), obj, kind, relatedPath.Key(kind.Name)))
			}
		}
	}
	slices.SortStableFunc(docs, func(a, b *object.Doc) int { return strings.Compare(a.Name(), b.Name()) })
	return docs
}

// Related returns the related objects of a kind.
func (w *Workload) Related(kind object.Kind) []*object.Doc { return w.related.open(w.Report, kind) }

// Owned returns the related objects of a kind that are deleted along with the stored object.
func (w *Workload) Owned(kind object.Kind) []*object.Doc {
	uid := w.Field("metadata", "uid").Text()
	return slices.DeleteFunc(w.Related(kind), func(doc *object.Doc) bool {
		owners := doc.Field("metadata", "ownerReferences").Items()
		return !slices.ContainsFunc(owners, func(owner object.Node) bool { return owner.Field("uid").Text() == uid })
	})
}

// index finds values by a key and a namespace. An object that names no namespace may be meant for any.
type index[T any] struct {
	// Report has what was wrong with the objects.
	check.Report
	entries map[address][]T
}

type address struct{ namespace, key string }

// anyNamespace is no legal name.
const anyNamespace = "*"

func (x *index[T]) add(namespace, key string, value T) {
	for _, at := range [...]address{{namespace, key}, {anyNamespace, key}} {
		slab.Put(&x.entries, at, append(x.entries[at], value))
	}
}

// find returns a list that must not be changed.
func (x *index[T]) find(namespace, key string) []T {
	if namespace == "" {
		return x.entries[address{anyNamespace, key}]
	}
	own, unplaced := x.entries[address{namespace, key}], x.entries[address{"", key}]
	switch {
	case len(unplaced) == 0:
		return own
	case len(own) == 0:
		return unplaced
	}
	return slices.Concat(own, unplaced)
}

// lazy is an index that is filled once.
type lazy[T any] struct {
	once  sync.Once
	index index[T]
}

// get also gives the workload the problems of the index's objects.
func (l *lazy[T]) get(w *Workload, fill func(*Catalog, *index[T])) *index[T] {
	l.once.Do(func() { fill(w.related, &l.index) })
	w.Fail(l.index.Problems...)
	return &l.index
}

// noCatalog spares a call without related objects the memory of one.
var noCatalog = new(Catalog)
