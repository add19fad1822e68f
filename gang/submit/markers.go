package submit

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

// marked is the manifest as it is to be created, with what its gang scheduler needs.
type marked struct {
	manifest *unstructured.Unstructured
	// podGroups is emptied once the job owns them.
	podGroups []*unstructured.Unstructured
	findings  berth.Findings
}

func (r *run) mark(w *workload.Workload, manifest *unstructured.Unstructured) (m marked, err error) {
	m.manifest = manifest
	builder := r.job.Markers
	if builder == nil && !w.Stored() {
		builder = impliedMarkers(w)
	}
	if builder == nil {
		return m, nil
	}
	markers, err := builder.Colocate(r.job.Colocation).Build()
	if err != nil {
		return m, err
	}
	m.podGroups, m.findings, err = gang.Mark(m.manifest, markers, berth.Options{Cluster: r.options.Cluster})
	return m, err
}

// schedulersByName are the gang schedulers under the names that their charts give them.
var schedulersByName = map[string]gang.Scheduler{"volcano": gang.Volcano, "scheduler-plugins-scheduler": gang.Coscheduling}

// impliedMarkers returns those of the queue or the scheduler that a manifest names, or nil if it names none or has markers of its own.
func impliedMarkers(w *workload.Workload) *gang.MarkersBuilder {
	hasOwn := slices.ContainsFunc(w.Templates, func(t workload.Template) bool {
		pod := t.Pod()
		return workload.InGang(&pod) || kueue.PodSet{Annotations: pod.Annotations}.Topology() != ""
	})
	// Kubeflow's operators make the PodGroups for this policy.
	if hasOwn || w.Field("spec", "runPolicy", "schedulingPolicy").Exists() {
		return nil
	}
	var builder gang.MarkersBuilder
	if queue := w.Labels().Key(kueue.QueueLabel).Text(); queue != "" {
		builder = gang.NewMarkers(gang.Kueue).Queue(queue)
	} else if scheduler, isKnown := schedulersByName[w.Templates[0].Spec.Field("schedulerName").Text()]; isKnown {
		builder = gang.NewMarkers(scheduler)
	} else {
		return nil
	}
	return &builder
}

// createPodGroups first asks whether the job would be taken, so that its refusal leaves nothing behind.
func (r *run) createPodGroups(ctx context.Context, job berth.Write) error {
	if len(r.marked.podGroups) == 0 {
		return nil
	}
	if _, err := r.client.DryRun(ctx, job, rest.NoWarnings{}); err != nil && !job.Stale(err) {
		return err
	}
	for _, podGroup := range r.marked.podGroups {
		body, err := podGroup.MarshalJSON()
		if err != nil {
			return err
		}
		resource := object.Kind{APIVersion: podGroup.GetAPIVersion(), Name: podGroup.GetKind()}.Resource()
		write := berth.Write{Method: http.MethodPost, Resource: resource, Namespace: r.name.Namespace, Name: podGroup.GetName(), Body: body}
		if err := r.client.WriteStrictly(ctx, write); err != nil && !errors.Is(err, kube.ErrStale) {
			return err
		}
	}
	return nil
}

// adoptPodGroups is done once in each call, since an earlier one may have been killed before it.
func (r *run) adoptPodGroups(ctx context.Context, live *unstructured.Unstructured) error {
	writes, err := gang.Adopt(live, r.marked.podGroups...)
	if err != nil {
		return err
	}
	for _, write := range writes {
		// A job that was there before may have no such PodGroup.
		if err := r.client.WriteStrictly(ctx, write); err != nil && !errors.Is(err, kube.ErrStale) {
			return err
		}
	}
	r.marked.podGroups = nil
	return nil
}
