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
	"github.com/berth/berth/rollout/internal/listed"
	"github.com/berth/berth/rollout/internal/platform"
)

// depth is how sure a look makes of what it reads. A cache that lags does no harm, since each decision is made again at the depth that it needs:
//
//   - A write follows from the rollout's own objects, read afresh, and names their versions. If the nodes have less room than the cache
//     shows, a new pod stays Pending while the old ones serve, as when another workload takes the room a moment later.
//   - If they have more, the cost would be a refusal or a dip. Those wait until the caches have caught up.
//   - An outage cannot be undone, and so waits for new lists.
type depth int

const (
	cached depth = iota
	// own reads the rollout's own objects and the quotas afresh, in the order that safety rests on.
	own
	// caughtUp and relisted first have the other caches prove that they do not lag.
	caughtUp
	relisted
)

// need is whether a rollout can do without a source.
type need bool

const required, optional need = true, false

// excuses reports whether a rollout can go on despite an error. A kind that the cluster lacks has no objects.
func (n need) excuses(err error) bool {
	return kube.IsWithheld(err) && (n == optional || !apierrors.IsForbidden(err))
}

// source is some of a rollout's own objects.
type source struct {
	*kube.Selection
	need need
}

// read returns nothing if it may do without. The list must not be changed.
func (s *source) read(ctx context.Context, d depth) ([]runtime.Object, error) {
	objects, err := s.List(ctx, d >= own)
	if s.need.excuses(err) {
		return nil, nil
	}
	return objects, err
}

// sources are all that one run reads.
type sources struct {
	caches *kube.Caches
	// changed is sent when the rollout's own objects change. Others' changes wait for the next look.
	changed kube.Signal

	// own has all sources, and ownLists those that the engine gets.
	own, ownLists []*source
	// shared has all caches of others' objects. Of those, the engine gets sharedLists as objects, and the room as a snapshot.
	shared      []*kube.Cache
	sharedLists map[kube.Query]kube.Objects
	room        *kube.Room

	// ownPods selects the pods that are read whole, and neighbours all of their namespace.
	ownPods    []labels.Selector
	neighbours kube.Query
}

func (s *sources) add(ctx context.Context, query kube.Query, need need) (*source, error) {
	selection, err := s.caches.Select(ctx, query, s.changed)
	if err != nil {
		return nil, err
	}
	s.own = append(s.own, &source{selection, need})
	return s.own[len(s.own)-1], nil
}

func (s *sources) share(ctx context.Context, query kube.Query) {
	if _, has := s.sharedLists[query]; !has {
		s.sharedLists[query] = s.watch(ctx, query)
	}
}

// watch subscribes to others' objects, which the engine does not get.
func (s *sources) watch(ctx context.Context, query kube.Query) kube.Objects {
	objects := s.caches.Objects(ctx, query, s.changed)
	s.shared = append(s.shared, objects.Cache)
	return objects
}

func (s *sources) close() {
	for _, source := range s.own {
		source.Close()
	}
	for _, cache := range s.shared {
		cache.Unsubscribe(s.changed)
	}
}

func queryOf(read rollout.Read, namespace string) kube.Query {
	return kube.Query{Resource: read.Resource, Namespace: read.In(namespace), Labels: read.Options.LabelSelector, Fields: read.Options.FieldSelector}
}

// isOfOthers reports whether a read is of objects that many rollouts share, and none writes.
func isOfOthers(read rollout.Read) bool {
	return read.Optional && read.Options.LabelSelector == "" && read.Resource != leaseKind.Resource()
}

// follow subscribes to the reads of a call that skips the room.
func (s *sources) follow(ctx context.Context, call platform.Call, desired []*workload.Workload) error {
	reads, err := platform.Reads(call)
	if err != nil {
		return err
	}
	for _, read := range reads {
		queries := []kube.Query{queryOf(read, desired[0].Namespace())}
		if isOfOthers(read) {
			s.share(ctx, queries[0])
			continue
		}
		if read.Resource == listed.Pod.Resource() {
			s.neighbours = queries[0]
			queries = s.selectOwnPods(call, desired)
		}
		for _, query := range queries {
			added, err := s.add(ctx, query, need(!read.Optional))
			if err != nil {
				return err
			}
			s.ownLists = append(s.ownLists, added)
		}
	}
	return nil
}

func (s *sources) selectOwnPods(call platform.Call, desired []*workload.Workload) (queries []kube.Query) {
	for i, w := range desired {
		query := s.neighbours
		query.Labels = platform.OwnSelector(w, call.Members[i].Replaces)
		parsed, _ := labels.Parse(query.Labels) // Subscribing reports a bad one.
		s.ownPods, queries = append(s.ownPods, parsed), append(queries, query)
	}
	return queries
}

// followRoom subscribes to what a call reads for the room.
func (s *sources) followRoom(ctx context.Context, call platform.Call, namespace string) error {
	reads, err := platform.Reads(call)
	if err != nil {
		return err
	}
	room := s.caches.Room(ctx, s.changed)
	s.room, s.shared = &room, append(s.shared, room.Nodes, room.Pods)
	for _, read := range reads {
		isInRoom := read.Resource == listed.Node.Resource() || read.Resource == listed.Pod.Resource()
		if isOfOthers(read) && !isInRoom {
			s.share(ctx, queryOf(read, namespace))
		}
	}
	return nil
}

func (s *sources) statuses() (all []kube.Status) {
	for _, source := range s.own {
		all = append(all, source.Status())
	}
	for _, cache := range s.shared {
		all = append(all, cache.Status())
	}
	return all
}

// ready returns why a source cannot be read yet, or at all.
func (s *sources) ready() error {
	for _, status := range s.statuses() {
		if status.Failure != nil && !optional.excuses(status.Failure) {
			return status.Failure
		}
	}
	return nil
}

// prepare returns once the sources are ready for a look.
func (s *sources) prepare(ctx context.Context, d depth) error {
	if err := s.ready(); err != nil || d < caughtUp {
		return err
	}
	proof := kube.ByWatch
	if d == relisted {
		proof = kube.ByList
	}
	if err := kube.CatchUp(ctx, proof, s.shared...); err != nil {
		return err
	}
	return s.ready()
}

func (s *sources) gather(ctx context.Context, d depth) (lists []runtime.Object, _ error) {
	for _, source := range s.ownLists {
		objects, err := source.read(ctx, d)
		if err != nil {
			return nil, err
		}
		lists = append(lists, objects...)
	}
	// The namespace's other pods matter only to a quota.
	if slices.ContainsFunc(lists, listed.Quota.Has) {
		s.share(ctx, s.neighbours)
	}
	for _, cache := range s.sharedLists {
		objects, err := cache.List()
		if err != nil && !optional.excuses(err) {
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

// snapshot returns the room on the nodes, which is zero if that is not followed, or may not be read.
func (s *sources) snapshot() (gang.Snapshot, error) {
	if s.room == nil {
		return gang.Snapshot{}, nil
	}
	nodes, err := s.room.Snapshot()
	if optional.excuses(err) {
		return gang.Snapshot{}, nil
	}
	return nodes, err
}

func (s *sources) arePolled() bool {
	return slices.ContainsFunc(s.statuses(), func(status kube.Status) bool { return status.Polled })
}

func (s *sources) findings(poll time.Duration) berth.Findings {
	if !s.arePolled() {
		return nil
	}
	return berth.Findings{{
		Code: rollout.CodeNotRead, Field: "options.Poll", Cure: "allow watching all that is listed",
		Message: "some lists may not be watched, so they are read again every " + poll.String(),
	}}
}
