package predict

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

// Read returns what bears on the prediction for a template. It shares memory with the object.
func Read(t workload.Template) *Workload {
	read := &Workload{Platform: platformOf(t), Template: t.Pod(), PodLevel: t.PodLevel(), Paths: Paths{Paths: t.Paths()}}
	if !read.Has().Autoscales() {
		return read
	}
	read.HardConcurrency = object.Get[*int](t.Spec.Field("containerConcurrency"))
	read.TimeoutSeconds = object.Get[*int](t.Timeout())
	if !read.Has().ScalingFields {
		return read
	}
	read.KServe = KServeFields{
		MinReplicas:      object.Get[*int](t.Spec.Field("minReplicas")),
		MaxReplicas:      t.Spec.Field("maxReplicas").Int(0),
		ScaleTarget:      t.Spec.Field("scaleTarget").Int(0),
		ScaleMetric:      Metric(t.Spec.Field("scaleMetric").Text()),
		AutoScaling:      t.Spec.Field("autoScaling").Exists(),
		Agent:            t.Spec.Field("logger").Exists() || t.Spec.Field("batcher").Exists(),
		MultiNode:        t.Leads,
		FromRuntime:      t.NeedsRuntime(),
		RuntimeResources: t.RuntimeResources,
	}
	readStorage(t, read)
	return read
}

// readStorage notes which containers KServe injects to bring the model.
func readStorage(t workload.Template, read *Workload) {
	downloads := t.Model() != "" && t.Spec.Field(t.Model(), "storage").Exists()
	for _, uri := range t.ModelURIs() {
		switch scheme, _, _ := strings.Cut(uri, "://"); scheme {
		case "", "pvc", "oci+native": // These are mounted.
		case "oci", "oci+modelcar":
			read.KServe.Modelcar = true
		default:
			downloads = true
		}
	}
	isOwn := func(c corev1.Container) bool { return c.Name == "storage-initializer" }
	read.KServe.StorageInitializer = downloads && !slices.ContainsFunc(read.Template.Spec.InitContainers, isOwn)
}

// Inject adds to a template's pod, as its controller makes it, the containers that webhooks add. It counts Istio's only
// where the cluster or the template shows a mesh: most pods that work in groups are in none. The pod's lists are replaced, not changed.
func Inject(settings *Cluster, t workload.Template, pod *corev1.PodTemplateSpec) error {
	w := &Workload{Platform: PlatformPlainPods, Template: *pod, PodLevel: t.PodLevel()}
	if platform := platformOf(t); platform.features().ModelContainers && !t.Follows {
		w.Platform, w.KServe = platform, Read(t).KServe
		w.KServe.FromRuntime, w.KServe.RuntimeResources = true, new(corev1.ResourceRequirements) // The pod has them already.
	}
	if !w.expectsIstio(settings) {
		if !w.Has().ModelContainers {
			return nil
		}
		w.Template.Labels = map[string]string{InjectKey: "false"}
	}
	w.Paths = Paths{Paths: t.Paths()}
	prediction, err := new(Buffer).Predict(settings, w)
	if err == nil {
		pod.Spec = *prediction.Pod
	}
	return err
}
