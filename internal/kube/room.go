package kube

import (
	"context"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/gang"
)

// sharedRoom is the last snapshot made of a cache of nodes and one of pods.
type sharedRoom struct {
	sync.Mutex
	of       roomVersion
	snapshot gang.Snapshot
}

type roomVersion struct {
	pods                    *Cache
	nodeChanges, podChanges int
}

// Snapshot returns the room on the nodes, from two slim caches or afresh. Callers share the first until either cache changes.
func Snapshot(ctx context.Context, nodes, pods *Cache, afresh bool) (gang.Snapshot, error) {
	if afresh {
		return newSnapshot(ctx, nodes, pods, true)
	}
	shared := &nodes.room
	shared.Lock()
	defer shared.Unlock()
	current := roomVersion{pods, nodes.Status().changes, pods.Status().changes}
	if shared.of != current {
		made, err := newSnapshot(ctx, nodes, pods, false)
		if err != nil {
			return gang.Snapshot{}, err
		}
		shared.of, shared.snapshot = current, made
	}
	return shared.snapshot, nil
}

func newSnapshot(ctx context.Context, nodeCache, podCache *Cache, afresh bool) (gang.Snapshot, error) {
	nodes, err := nodesIn(ctx, nodeCache, afresh)
	if err != nil {
		return gang.Snapshot{}, err
	}
	pods, err := podCache.Objects(ctx, afresh)
	if err != nil {
		return gang.Snapshot{}, err
	}
	// In the order of a map, equal rooms would be explained in other words each time.
	slices.SortFunc(nodes, func(a, b corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	empty, err := gang.NewSnapshot(nodes, nil, corev1.LabelHostname)
	if err != nil {
		return gang.Snapshot{}, err
	}
	return empty.With(pods...)
}

func nodesIn(ctx context.Context, cache *Cache, afresh bool) ([]corev1.Node, error) {
	objects, err := cache.Objects(ctx, afresh)
	nodes := make([]corev1.Node, 0, len(objects))
	for _, obj := range objects {
		if node, isNode := obj.(*corev1.Node); isNode {
			nodes = append(nodes, *node)
		}
	}
	return nodes, err
}
