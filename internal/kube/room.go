package kube

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/fit/snapshot"
)

var (
	podResource    = corev1.SchemeGroupVersion.WithResource("pods")
	allNodes       = Query{Resource: corev1.SchemeGroupVersion.WithResource("nodes")}
	unfinishedPods = Query{Resource: podResource, Fields: "status.phase!=Succeeded,status.phase!=Failed"}
)

// Room is the caches of all nodes and all pods.
type Room struct{ Nodes, Pods *Cache }

// Room returns the two, which wake the caller until each is unsubscribed from.
func (all *Caches) Room(ctx context.Context, wake Signal) Room {
	return Room{
		Nodes: all.subscribe(ctx, cacheKey{Query: allNodes}, newSlimStore[slimNode](), wake),
		Pods:  all.subscribe(ctx, cacheKey{Query: unfinishedPods}, new(occupancy), wake),
	}
}

// KeepRoom has those two outlive their callers for as long as they can be watched.
func (all *Caches) KeepRoom() {
	all.lock.Lock()
	defer all.lock.Unlock()
	all.keepsRoom = true
}

func (k cacheKey) isOfRoom() bool { return k.Query == allNodes || k.Query == unfinishedPods }

// Snapshot returns the room on the nodes. It has the levels of the topology keys, if any are given.
func (r Room) Snapshot(topologyKeys ...string) (gang.Snapshot, error) {
	if failure := cmp.Or(r.Nodes.Status().Failure, r.Pods.Status().Failure); failure != nil {
		return gang.Snapshot{}, failure
	}
	pods := r.Pods.store.(*occupancy)
	whole, err := pods.on(r.Nodes.store.(*keyed[*corev1.Node]))
	if err != nil {
		return gang.Snapshot{}, err
	}
	pods.levelsLock.Lock()
	defer pods.levelsLock.Unlock()
	return gang.Snapshot(pods.levels.WithKeys(snapshot.Snapshot(whole), topologyKeys)), nil
}

// occupancy is the store of a cluster's pods. It keeps no object: each goes straight into a snapshot.
type occupancy struct {
	lock     sync.Mutex
	snapshot gang.Snapshot
	// nodes are those that the snapshot has, as of so many changes to a store.
	nodes       map[types.NamespacedName]*corev1.Node
	nodeStore   *keyed[*corev1.Node]
	nodeChanges int

	levelsLock sync.Mutex
	levels     snapshot.Leveller
}

func (o *occupancy) replace(list pages) error {
	loaded, err := gang.NewSnapshot(nil, nil, corev1.LabelHostname)
	if err != nil {
		return err
	}
	err = list(func(page []byte) error {
		_, pods, err := decodeSlimPage[slimPod](page)
		if err != nil {
			return err
		}
		loaded, err = loaded.With(asObjects(pods)...)
		return err
	})
	if err != nil {
		return err
	}
	o.lock.Lock()
	defer o.lock.Unlock()
	o.snapshot, o.nodes, o.nodeStore = loaded, nil, nil
	return nil
}

func (o *occupancy) apply(change watch.EventType, object []byte) error {
	pod, err := decodeSlim[slimPod](object)
	if err != nil {
		return err
	}
	o.lock.Lock()
	defer o.lock.Unlock()
	edit := o.snapshot.With
	if change == watch.Deleted {
		edit = o.snapshot.Without
	}
	edited, err := edit(pod)
	if err == nil {
		o.snapshot = edited
	}
	return err
}

// on returns the snapshot with the nodes of a store.
func (o *occupancy) on(store *keyed[*corev1.Node]) (gang.Snapshot, error) {
	o.lock.Lock()
	defer o.lock.Unlock()
	store.lock.Lock()
	defer store.lock.Unlock()
	if o.nodeStore == store && o.nodeChanges == store.changes {
		return o.snapshot, nil
	}
	changed, gone := compareNodes(o.nodes, store.items)
	edited, err := o.snapshot.Without(asObjects(gone)...)
	if err == nil {
		edited, err = edited.With(asObjects(changed)...)
	}
	if err != nil {
		return gang.Snapshot{}, err
	}
	o.snapshot, o.nodes, o.nodeStore, o.nodeChanges = edited, maps.Clone(store.items), store, store.changes
	return edited, nil
}

// compareNodes passes over heartbeats, which change nothing that is kept of a node.
func compareNodes(before, after map[types.NamespacedName]*corev1.Node) (changed, gone []*corev1.Node) {
	for name, node := range after {
		if known := before[name]; known != node && !reflect.DeepEqual(known, node) {
			changed = append(changed, node)
		}
	}
	for name, node := range before {
		if after[name] == nil {
			gone = append(gone, node)
		}
	}
	// In the order of a map, equal rooms would be explained in other words each time.
	slices.SortFunc(changed, func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	return changed, gone
}

func asObjects[T runtime.Object](items []T) []runtime.Object {
	objects := make([]runtime.Object, len(items))
	for i := range items {
		objects[i] = items[i]
	}
	return objects
}
