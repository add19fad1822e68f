package submit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

var (
	podKind, nodeKind, quotaKind = object.CoreKind("Pod"), object.CoreKind("Node"), object.CoreKind("ResourceQuota")
	limitRangeKind               = object.CoreKind("LimitRange")
	// admissionKinds and storageKinds bear on where a pod may go, and have no namespace.
	admissionKinds = []object.Kind{object.CoreKind("Namespace"), admit.PriorityClass, admit.RuntimeClass}
	storageKinds   = []object.Kind{volume.PersistentVolume, volume.Class, volume.Driver}
)

// sources is what one call reads.
type sources struct {
	client  *kube.Client
	changed kube.Signal
	name    gang.Workload
	// These are the job's own objects. jobs is nil for a kind that makes none.
	self, pods, jobs *kube.Selection
	room             kube.Room
	facts            []fact
	mayRemake        bool
	isReady          bool
	findings         berth.Findings
}

// fact is a list that goes into the snapshot beside the nodes and the pods.
type fact struct {
	kube.Objects
	query kube.Query
	// isContested says that other jobs change it as they start, and isNeeded that nothing is safe without it.
	isContested, isNeeded bool
}

// claimsOf is the query for the jobs of a kind that may have a claim, in all namespaces.
func claimsOf(kind *workload.Kind) kube.Query {
	return kube.Query{Resource: kind.Resource(), Labels: record.Gang}
}

func (s *Submitter) subscribe(ctx context.Context, w *workload.Workload, mayRemake bool) (_ *sources, err error) {
	namespace := w.Namespace()
	all := &sources{
		client: s.client, changed: kube.NewSignal(), name: gang.Workload{Kind: w.Kind.Name, Namespace: namespace, Name: w.Name()},
		mayRemake: mayRemake && w.Kind.MakesJobPerGroup(),
	}
	all.room = s.caches.Room(ctx, all.changed)
	follow := func(query kube.Query, isContested, isNeeded bool) {
		all.facts = append(all.facts, fact{s.caches.Objects(ctx, query, all.changed), query, isContested, isNeeded})
	}
	for _, kind := range workload.Batched {
		follow(claimsOf(kind), true, kind == w.Kind)
	}
	follow(kube.Query{Resource: quotaKind.Resource(), Namespace: namespace}, true, false)
	follow(kube.Query{Resource: limitRangeKind.Resource(), Namespace: namespace}, false, false)
	kinds := admissionKinds
	if slices.ContainsFunc(w.Templates, mountsClaims) {
		kinds = slices.Concat(kinds, storageKinds)
		follow(kube.Query{Resource: volume.Claim.Resource(), Namespace: namespace}, false, false)
	}
	for _, kind := range kinds {
		follow(kube.Query{Resource: kind.Resource()}, false, false)
	}

	pick := func(query kube.Query) *kube.Selection {
		selection, problem := s.caches.Select(ctx, query, all.changed)
		err = errors.Join(err, problem)
		return selection
	}
	labelled := func(kind object.Kind, key, value string) *kube.Selection {
		return pick(kube.Query{Resource: kind.Resource(), Namespace: namespace, Labels: labels.Set{key: value}.String()})
	}
	group := w.Templates[0].Group
	if problems := check.Labels(w.Field("spec", "selector").Path(), labels.Set{group.Key: group.Value}); len(problems) > 0 {
		all.close()
		return nil, check.Error(problems...)
	}
	all.self, all.pods = pick(kube.Named(w.Kind.Resource(), namespace, w.Name())), labelled(podKind, group.Key, group.Value)
	if key := w.Kind.Batch.JobsLabel; key != "" {
		all.jobs = labelled(workload.Job.Kind, key, w.Name())
	}
	if err != nil {
		all.close()
		return nil, err
	}
	return all, nil
}

func mountsClaims(t workload.Template) bool {
	hasClaim := func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil }
	return len(t.AddedVolumes()) > 0 || slices.ContainsFunc(t.Pod().Spec.Volumes, hasClaim)
}

func (s *sources) selections() []*kube.Selection {
	return slices.DeleteFunc([]*kube.Selection{s.self, s.pods, s.jobs}, func(selection *kube.Selection) bool { return selection == nil })
}

func (s *sources) caches() []*kube.Cache {
	all := []*kube.Cache{s.room.Nodes, s.room.Pods}
	for _, f := range s.facts {
		all = append(all, f.Cache)
	}
	return all
}

func (s *sources) close() {
	for _, selection := range s.selections() {
		selection.Close()
	}
	for _, cache := range s.caches() {
		cache.Unsubscribe(s.changed)
	}
}

// awaitFirstLists also notes what may not be read.
func (s *sources) awaitFirstLists(ctx context.Context) error {
	for s.isListing() {
		select {
		case <-s.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for _, f := range s.facts {
		if denial := f.Denial(); apierrors.IsForbidden(denial) && !s.isReady {
			s.findings = append(s.findings, berth.Finding{
				Code: gang.CodeNotRead, Field: "metadata", Cure: "grant the rights that package submit lists",
				Message: fmt.Sprintf("the %s may not be listed, so the room is counted without them", f.query.Resource.Resource),
			})
		}
	}
	s.isReady = true
	return nil
}

func (s *sources) isListing() bool {
	return slices.ContainsFunc(s.caches(), func(c *kube.Cache) bool { return errors.Is(c.Status().Failure, kube.ErrUnlisted) }) ||
		slices.ContainsFunc(s.selections(), func(c *kube.Selection) bool { return errors.Is(c.Status().Failure, kube.ErrUnlisted) })
}

// catchUpOnClaims lists the other jobs and the quotas anew. The nodes and the pods may lag: a pod that is not seen yet still counts by its claim.
func (s *sources) catchUpOnClaims(ctx context.Context) error {
	var contested []*kube.Cache
	for _, f := range s.facts {
		if f.isContested {
			contested = append(contested, f.Cache)
		}
	}
	return kube.CatchUp(ctx, kube.ByList, contested...)
}

func (s *sources) catchUpOnAll(ctx context.Context) error {
	return kube.CatchUp(ctx, kube.ByWatch, s.caches()...)
}
