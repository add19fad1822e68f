package submit

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

// observed is the job's own objects.
type observed struct {
	// live is nil if the cluster has no such job.
	live          *unstructured.Unstructured
	pods          []corev1.Pod
	related       []runtime.Object
	isBeingRemade bool
}

func (s *sources) read(ctx context.Context, afresh bool) (seen observed, err error) {
	if err := s.awaitFirstLists(ctx); err != nil {
		return seen, err
	}
	found, err := s.self.List(ctx, afresh)
	if err != nil {
		return seen, err
	}
	// A list begins with its head.
	if len(found) > 1 {
		seen.live = found[1].(*unstructured.Unstructured)
		if err := s.readParts(ctx, afresh, &seen); err != nil {
			return seen, err
		}
	}
	if s.mayRemake {
		err = s.readForRemake(ctx, &seen)
	}
	return seen, err
}

func (s *sources) readParts(ctx context.Context, afresh bool, seen *observed) error {
	pods, err := s.pods.List(ctx, afresh)
	if err != nil {
		return err
	}
	var report check.Report
	for _, pod := range pods[1:] {
		seen.pods = append(seen.pods, *object.Pod(object.Open(&report, pod, podKind, nil)).Pod)
	}
	if s.jobs != nil {
		jobs, err := s.jobs.List(ctx, afresh)
		if err != nil {
			return err
		}
		seen.related = slices.Clone(jobs[1:])
	}
	return report.Err()
}

// readForRemake gets the Lease with the job's manifest, and the claims that a deletion could take along.
func (s *sources) readForRemake(ctx context.Context, seen *observed) error {
	lease, err := s.client.Get(ctx, workload.Lease.Resource(), s.name.Namespace, gang.RemakeLease(s.name.Name))
	if err == nil {
		seen.related, seen.isBeingRemade = append(seen.related, lease), true
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	if seen.live == nil {
		return nil
	}
	claims, err := s.client.List(ctx, kube.Query{Resource: volume.Claim.Resource(), Namespace: s.name.Namespace})
	seen.related = append(seen.related, claims)
	return err
}

// observe also tells whether the job is still the one that the call began with.
func (r *run) observe(ctx context.Context, afresh bool) (observed, error) {
	seen, err := r.sources.read(ctx, afresh)
	if err != nil {
		return seen, err
	}
	isGone := seen.live == nil || seen.live.GetDeletionTimestamp() != nil
	if isGone && !afresh && r.uid != "" {
		return r.observe(ctx, true)
	}
	switch {
	case seen.isBeingRemade:
		r.uid = ""
	case seen.live == nil && r.uid == "":
	case isGone || r.uid != "" && r.uid != seen.live.GetUID():
		return r.observeEnd(ctx, seen.live)
	default:
		r.uid = seen.live.GetUID()
	}
	return seen, nil
}

// observeEnd finds a job that has ended and was then deleted, as ttlSecondsAfterFinished does.
func (r *run) observeEnd(ctx context.Context, last *unstructured.Unstructured) (observed, error) {
	if last == nil || last.GetUID() != r.uid {
		last = r.sources.self.Deleted(ctx)
	}
	if last == nil || last.GetUID() != r.uid {
		return observed{}, ErrDeleted
	}
	w, err := workload.Open(last, workload.Batched, "submitted", berth.Options{})
	if err != nil {
		return observed{}, err
	}
	if outcome, _ := w.Outcome(); outcome == "" {
		return observed{}, ErrDeleted
	}
	return observed{live: last}, nil
}
