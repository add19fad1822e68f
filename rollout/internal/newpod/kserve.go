package newpod

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/listed"
)

// completeForKServe gives a component's pod the name of its first container, and the model's volume.
func completeForKServe(t workload.Template, spec *corev1.PodSpec) {
	if t.Kind != workload.InferenceService {
		return
	}
	if len(spec.Containers) > 0 {
		spec.Containers[0].Name = workload.ModelContainer
		if t.Follows {
			spec.Containers[0].Name = workload.WorkerContainer
		}
	}
	spec.Volumes = append(spec.Volumes, t.AddedVolumes()...)
}

// addRuntime gives the pod what its ServingRuntime has, and reports whether anything showed that.
func (p *Pod) addRuntime(spec *corev1.PodSpec) (hasServer bool) {
	s := &p.source
	hasAllRuntimes := s.Seen.Has(workload.ServingRuntime) && s.Seen.Has(workload.ClusterServingRuntime)
	if s.IsMultiNode() {
		p.runtimeUnknown = !s.SizedByRuntime
		p.noRuntime = !s.SizedByRuntime && s.Leads && hasAllRuntimes
		return s.SizedByRuntime
	}
	if !s.NeedsRuntime() {
		return false
	}
	runtime := RuntimeOf(s.Template, s.Seen)
	if runtime == nil || !s.Seen.Has(workload.ServingRuntime) {
		p.noRuntime = hasAllRuntimes
		return p.addRunningRuntime(spec)
	}
	p.runtimeMeta = metav1.ObjectMeta{Labels: runtime.Field("spec", "labels").Strings(), Annotations: runtime.Field("spec", "annotations").Strings()}
	given := object.PodSpec(runtime.Field("spec"))
	if len(spec.Tolerations) > 0 {
		given.Tolerations = nil
	}
	inherit(spec, &corev1.PodSpec{}, &given)
	return true
}

// RuntimeOf returns the listed ServingRuntime that KServe chooses for a template, or nil.
func RuntimeOf(t workload.Template, seen *listed.Objects) *object.Doc {
	return t.Runtime(seen.Labelled(workload.ServingRuntime, nil), seen.Labelled(workload.ClusterServingRuntime, nil))
}

// addRunningRuntime takes what KServe has added to the running template for the runtime's.
func (p *Pod) addRunningRuntime(spec *corev1.PodSpec) bool {
	s, running := &p.source, p.source.Running
	p.runtimeUnknown = running == nil || s.Server() != running.Server()
	if running == nil {
		return false
	}
	if p.runtimeUnknown && s.Cost == nil && !p.noRuntime {
		s.Spec.Note(rollout.CodeCostAssumed, "its ServingRuntime may change, and the new one's resources are taken to be the old one's", "give the component's cost in the options")
	}
	if running.Made == nil {
		return false
	}
	made := workload.TemplateOf(running.Made)
	before, after := asWritten(running.Template), object.PodSpec(made.Spec)
	// Until KServe has passed the stored template on, what that says in so many words is all that is sure.
	if made.Stamp() != running.Stamp() {
		before = &corev1.PodSpec{}
	}
	inherit(spec, before, &after)
	return true
}

// selectAccelerator does what KServe's webhook for pods does.
func selectAccelerator(read *predict.Workload, spec *corev1.PodSpec) {
	accelerator := read.Template.Annotations["serving.kserve.io/gke-accelerator"]
	if !read.Has().ModelContainers || accelerator == "" {
		return
	}
	if _, hasGPU := podcost.List(podcost.Spec{PodSpec: spec}, podcost.Limits)["nvidia.com/gpu"]; hasGPU {
		spec.NodeSelector = labels.Merge(spec.NodeSelector, labels.Set{"cloud.google.com/gke-accelerator": accelerator})
	}
}

// PassedOn returns a copy of a template's annotations, without the service's initial scale of 0 where KServe drops that.
func PassedOn(t workload.Template, knative berth.Knative, annotations map[string]string) map[string]string {
	passed := labels.Merge(nil, annotations)
	allowed, _ := strconv.ParseBool(knative.Autoscaler["allow-zero-initial-scale"])
	inheritsZero := passed[workload.InitialScale] == "0" && !t.Annotation(workload.InitialScale).Exists()
	if t.Kind == workload.InferenceService && inheritsZero && !allowed {
		delete(passed, workload.InitialScale)
	}
	return passed
}
