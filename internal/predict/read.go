package predict

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

// Read returns what bears on the prediction for a template. It shares memory with the object.
func Read(t workload.Template) *Workload {
	read := &Workload{Platform: PlatformKnative, Template: t.Pod(), PodLevel: t.PodLevel()}
	read.HardConcurrency = object.Get[*int](t.Spec.Field("containerConcurrency"))
	if t.Mode == "" && t.Kind != workload.KnativeService {
		read.Platform, read.HardConcurrency = PlatformPlainPods, nil
	}
	if t.Kind != workload.InferenceService {
		return read
	}
	read.Platform = PlatformKServeServerless
	if t.Mode == berth.RawDeployment {
		read.Platform = PlatformKServeRaw
	}
	read.KServe = KServeFields{
		MinReplicas:        object.Get[*int](t.Spec.Field("minReplicas")),
		MaxReplicas:        t.Spec.Field("maxReplicas").Int(0),
		ScaleTarget:        t.Spec.Field("scaleTarget").Int(0),
		ScaleMetric:        Metric(t.Spec.Field("scaleMetric").Text()),
		AutoScaling:        t.Spec.Field("autoScaling").Exists(),
		StorageInitializer: downloads(t, read),
		Agent:              t.Spec.Field("logger").Exists() || t.Spec.Field("batcher").Exists(),
		MultiNode:          t.Leads,
		FromRuntime:        t.NeedsRuntime(),
		RuntimeResources:   t.RuntimeResources,
	}
	return read
}

// downloads reports whether KServe will inject its storage initializer.
func downloads(t workload.Template, read *Workload) bool {
	uris := t.StorageURIs()
	if model := t.Spec.Field(t.Model()); t.Model() != "" {
		uris = append(uris, model.Field("storageUri").Text())
		if model.Field("storage").Exists() {
			uris = append(uris, "storage")
		}
	}
	spec := &read.Template.Spec
	for _, container := range spec.Containers {
		for _, env := range container.Env {
			if env.Name == "STORAGE_URI" {
				uris = append(uris, env.Value)
			}
		}
	}
	isOwn := func(c corev1.Container) bool { return c.Name == "storage-initializer" }
	return !slices.ContainsFunc(spec.InitContainers, isOwn) && slices.ContainsFunc(uris, func(uri string) bool {
		return uri != "" && !workload.IsClaimURI(uri) && !strings.HasPrefix(uri, "oci://")
	})
}

// Inject adds to a template's pod, as its controller makes it, the containers that webhooks add. It counts Istio's only
// where the cluster or the template shows a mesh: most pods that work in groups are in none. The pod's lists are replaced, not changed.
func Inject(settings *Cluster, t workload.Template, pod *corev1.PodTemplateSpec) error {
	w := &Workload{Platform: PlatformPlainPods, Template: *pod, PodLevel: t.PodLevel()}
	if t.Kind == workload.InferenceService && !t.Follows {
		read := Read(t)
		w.Platform, w.KServe = read.Platform, read.KServe
		w.KServe.FromRuntime, w.KServe.RuntimeResources = true, new(corev1.ResourceRequirements) // The pod has them already.
	}
	if !w.expectsIstio(settings) {
		if !w.OnKServe() {
			return nil
		}
		w.Template.Labels = map[string]string{InjectKey: "false"}
	}
	prediction, err := new(Buffer).Predict(settings, w)
	if err == nil {
		pod.Spec = *prediction.Pod
	}
	return err
}
