package driver

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/observe"
)

// depth is how much a look reads afresh.
type depth int

const (
	cached depth = iota
	// own is the rollout's own objects and the quotas, in the order that safety rests on.
	own
	// everything is for a refusal or an outage, which a cache that lags must not cause.
	everything
)

// source is a feed as one run uses it.
type source struct {
	*feed
	optional bool
	// freshAt is the least depth that reads it afresh.
	freshAt depth
}

// sources are all that one run reads.
type sources struct {
	*feeds
	// soon is for changes to the rollout's own objects, and later for the rest, which on a large cluster never ends.
	soon, later signal
	all, lists  []*source
	nodes, pods *source
	// ownPods selects those that are read whole.
	ownPods []labels.Selector
}

func (s *sources) add(ctx context.Context, q query, freshAt depth, optional bool) *source {
	added := &source{s.subscribe(ctx, q, s.signal(freshAt)), optional, freshAt}
	s.all = append(s.all, added)
	return added
}

func (s *sources) signal(freshAt depth) signal {
	if freshAt == own {
		return s.soon
	}
	return s.later
}

func (s *sources) close() {
	for _, source := range s.all {
		s.unsubscribe(source.feed, s.signal(source.freshAt))
	}
}

// follow subscribes to the reads of a call. A namespace's pods are split into the rollout's own, and slim strangers.
func (s *sources) follow(ctx context.Context, call observe.Call, desired []*workload.Workload) error {
	reads, err := observe.Reads(call)
	for _, read := range reads {
		q := query{resource: read.Resource, namespace: read.In(desired[0].Namespace()), labels: read.Options.LabelSelector, fields: read.Options.FieldSelector}
		switch q.slim = q.resource.Resource == "pods" || q.resource.Resource == "nodes"; {
		case q.resource.Resource == "nodes":
			s.nodes = s.add(ctx, q, everything, true)
		case q.slim && read.ClusterWide:
			s.pods = s.add(ctx, q, everything, true)
		case q.slim:
			for i, w := range desired {
				selector := observe.OwnSelector(w, call.Members[i].Replaces)
				parsed, _ := labels.Parse(selector) // The names have been checked.
				s.lists, s.ownPods = append(s.lists, s.add(ctx, query{resource: q.resource, namespace: q.namespace, labels: selector}, own, false)), append(s.ownPods, parsed)
			}
			s.lists = append(s.lists, s.add(ctx, q, everything, false))
		case read.Optional && q.labels == "" && q.resource != leaseKind.Resource():
			s.lists = append(s.lists, s.add(ctx, q, everything, true))
		default:
			s.lists = append(s.lists, s.add(ctx, q, own, read.Optional))
		}
	}
	return err
}

// ready returns why a source cannot be read yet, or at all. A kind that the cluster lacks has no objects.
func (s *sources) ready() error {
	for _, source := range s.all {
		if _, _, failure := source.state(); failure != nil && (!isWithheld(failure) || !source.optional && apierrors.IsForbidden(failure)) {
			return failure
		}
	}
	return nil
}

func (s *sources) read(ctx context.Context, from *source, d depth) ([]runtime.Object, error) {
	if from.denial() != nil {
		return nil, nil
	}
	return s.objects(ctx, from.feed, d >= from.freshAt)
}

func (s *sources) gather(ctx context.Context, d depth) (lists []runtime.Object, _ error) {
	for _, source := range s.lists {
		objects, err := s.read(ctx, source, d)
		if err != nil {
			return nil, err
		}
		lists = append(lists, slices.DeleteFunc(objects, func(obj runtime.Object) bool {
			slim, isPod := obj.(*corev1.Pod)
			return isPod && slices.ContainsFunc(s.ownPods, func(own labels.Selector) bool { return own.Matches(labels.Set(slim.Labels)) })
		})...)
	}
	return lists, nil
}

// snapshot returns the room on the nodes, which is zero if they or the pods may not be read. Runs share it until either changes.
func (s *sources) snapshot(ctx context.Context, d depth) (gang.Snapshot, error) {
	if s.nodes == nil || s.nodes.denial() != nil || s.pods.denial() != nil {
		return gang.Snapshot{}, nil
	} else if d == everything {
		return s.newSnapshot(ctx, d)
	}
	shared := &s.nodes.room
	shared.Lock()
	defer shared.Unlock()
	var changes [2]int
	changes[0], _, _ = s.nodes.state()
	if changes[1], _, _ = s.pods.state(); shared.pods != s.pods.feed || shared.changes != changes {
		snapshot, err := s.newSnapshot(ctx, d)
		if err != nil {
			return snapshot, err
		}
		shared.pods, shared.changes, shared.snapshot = s.pods.feed, changes, snapshot
	}
	return shared.snapshot, nil
}

func (s *sources) newSnapshot(ctx context.Context, d depth) (gang.Snapshot, error) {
	nodes, err := s.read(ctx, s.nodes, d)
	if err != nil {
		return gang.Snapshot{}, err
	}
	pods, err := s.read(ctx, s.pods, d)
	if err != nil {
		return gang.Snapshot{}, err
	}
	// In the order of a map, equal rooms would be explained in other words each time.
	ordered := values[corev1.Node](nodes)
	slices.SortFunc(ordered, func(a, b corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	return gang.NewSnapshot(ordered, values[corev1.Pod](pods), corev1.LabelHostname)
}

func values[T any](objects []runtime.Object) []T {
	all := make([]T, 0, len(objects))
	for _, obj := range objects {
		if typed, is := any(obj).(*T); is {
			all = append(all, *typed)
		}
	}
	return all
}

func (s *sources) findings() berth.Findings {
	if !slices.ContainsFunc(s.all, func(source *source) bool { _, polled, _ := source.state(); return polled }) {
		return nil
	}
	return berth.Findings{{Code: rollout.CodeNotRead, Field: "options.Poll", Message: "some lists may not be watched, so they are read again every " + s.poll.String(), Cure: "allow watching all that is listed"}}
}
