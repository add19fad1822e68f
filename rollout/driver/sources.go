package driver

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/platform"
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

// need is whether a rollout can do without a source.
type need bool

const required, optional need = true, false

// source is a cache as one run uses it.
type source struct {
	*kube.Cache
	need need
	// freshAt is the least depth that reads it afresh.
	freshAt depth
}

// read returns nothing if the list is denied.
func (s *source) read(ctx context.Context, d depth) ([]runtime.Object, error) {
	if s.Denial() != nil {
		return nil, nil
	}
	return s.Objects(ctx, d >= s.freshAt)
}

// sources are all that one run reads.
type sources struct {
	caches *kube.Caches
	// On a large cluster others' objects change without end, so they have a signal of their own.
	ownChanged, othersChanged kube.Signal

	all []*source
	// lists are those that the engine gets as objects. It gets the nodes and their pods as a snapshot.
	lists       []*source
	nodes, pods *source
	// ownPods selects those that are read whole.
	ownPods []labels.Selector
}

func (s *sources) add(ctx context.Context, query kube.Query, freshAt depth, need need) *source {
	added := &source{s.caches.Subscribe(ctx, query, s.signal(freshAt)), need, freshAt}
	s.all = append(s.all, added)
	return added
}

func (s *sources) addList(ctx context.Context, query kube.Query, freshAt depth, need need) {
	s.lists = append(s.lists, s.add(ctx, query, freshAt, need))
}

func (s *sources) signal(freshAt depth) kube.Signal {
	if freshAt == own {
		return s.ownChanged
	}
	return s.othersChanged
}

func (s *sources) close() {
	for _, source := range s.all {
		source.Unsubscribe(s.signal(source.freshAt))
	}
}

// follow subscribes to the reads of a call. A namespace's pods are split into the rollout's own, and slim strangers.
func (s *sources) follow(ctx context.Context, call platform.Call, desired []*workload.Workload) error {
	reads, err := platform.Reads(call)
	if err != nil {
		return err
	}
	for _, read := range reads {
		ofNodes, ofPods := read.Resource.Resource == "nodes", read.Resource.Resource == "pods"
		query := kube.Query{
			Resource:  read.Resource,
			Namespace: read.In(desired[0].Namespace()),
			Labels:    read.Options.LabelSelector,
			Fields:    read.Options.FieldSelector,
			Slim:      ofNodes || ofPods,
		}
		isOthers := read.Optional && query.Labels == "" && query.Resource != leaseKind.Resource()
		switch {
		case ofNodes:
			s.nodes = s.add(ctx, query, everything, optional)
		case ofPods && read.ClusterWide:
			s.pods = s.add(ctx, query, everything, optional)
		case ofPods:
			for i, w := range desired {
				selector := platform.OwnSelector(w, call.Members[i].Replaces)
				parsed, _ := labels.Parse(selector) // The names have been checked.
				s.ownPods = append(s.ownPods, parsed)
				s.addList(ctx, kube.Query{Resource: query.Resource, Namespace: query.Namespace, Labels: selector}, own, required)
			}
			s.addList(ctx, query, everything, required)
		case isOthers:
			s.addList(ctx, query, everything, optional)
		default:
			s.addList(ctx, query, own, need(!read.Optional))
		}
	}
	return nil
}

// ready returns why a source cannot be read yet, or at all. A kind that the cluster lacks has no objects.
func (s *sources) ready() error {
	for _, source := range s.all {
		failure := source.Status().Failure
		canDoWithout := kube.IsWithheld(failure) && (source.need == optional || !apierrors.IsForbidden(failure))
		if failure != nil && !canDoWithout {
			return failure
		}
	}
	return nil
}

func (s *sources) gather(ctx context.Context, d depth) (lists []runtime.Object, _ error) {
	for _, source := range s.lists {
		objects, err := source.read(ctx, d)
		if err != nil {
			return nil, err
		}
		lists = append(lists, slices.DeleteFunc(objects, s.isSlimCopyOfOwnPod)...)
	}
	return lists, nil
}

func (s *sources) isSlimCopyOfOwnPod(obj runtime.Object) bool {
	slim, isSlim := obj.(podcost.Pod)
	return isSlim && slices.ContainsFunc(s.ownPods, func(own labels.Selector) bool { return own.Matches(labels.Set(slim.Labels)) })
}

// snapshot returns the room on the nodes, which is zero if they or the pods may not be read.
func (s *sources) snapshot(ctx context.Context, d depth) (gang.Snapshot, error) {
	if s.nodes == nil || s.nodes.Denial() != nil || s.pods.Denial() != nil {
		return gang.Snapshot{}, nil
	}
	return kube.Snapshot(ctx, s.nodes.Cache, s.pods.Cache, d == everything)
}

func (s *sources) findings(poll time.Duration) berth.Findings {
	if !slices.ContainsFunc(s.all, func(source *source) bool { return source.Status().Polled }) {
		return nil
	}
	return berth.Findings{{
		Code: rollout.CodeNotRead, Field: "options.Poll", Cure: "allow watching all that is listed",
		Message: "some lists may not be watched, so they are read again every " + poll.String(),
	}}
}
