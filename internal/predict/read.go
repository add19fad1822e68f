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
	read := &Workload{Platform: PlatformKnative, Template: t.Pod(), HardConcurrency: object.Get[*int](t.Spec.Field("containerConcurrency"))}
	if t.Mode == "" && t.Kind != workload.KnativeService {
		read.Platform, read.HardConcurrency = PlatformPlainPods, nil
	}
	if t.Kind != workload.InferenceService {
		return read
	}
	if read.Platform = PlatformKServeServerless; t.Mode == berth.RawDeployment {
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
	var uris []string
	for _, source := range t.Spec.Field("storageUris").Items() {
		uris = append(uris, source.Field("uri").Text())
	}
	if model := t.Spec.Field(t.Model()); t.Model() != "" {
		if uris = append(uris, model.Field("storageUri").Text()); model.Field("storage").Exists() {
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
		return uri != "" && !strings.HasPrefix(uri, "pvc://") && !strings.HasPrefix(uri, "oci://")
	})
}
