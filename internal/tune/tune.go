// Package tune moves a sidecar.Workload out of a template of any kind, and back.
package tune

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/tree"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/sidecar"
)

// Read returns the template as package sidecar takes it. Its template shares memory with the object.
func Read(t workload.Template) *sidecar.Workload {
	read := &sidecar.Workload{Platform: sidecar.PlatformKnative, Template: t.Pod(), HardConcurrency: object.Get[*int](t.Spec.Field("containerConcurrency"))}
	if t.Mode == "" && t.Kind != workload.KnativeService {
		read.Platform, read.HardConcurrency = sidecar.PlatformPlainPods, nil
	}
	if t.Kind != workload.InferenceService {
		return read
	}
	if read.Platform = sidecar.PlatformKServeServerless; t.Mode == berth.RawDeployment {
		read.Platform = sidecar.PlatformKServeRaw
	}
	read.KServe = sidecar.KServeFields{
		MinReplicas:        object.Get[*int](t.Spec.Field("minReplicas")),
		MaxReplicas:        t.Spec.Field("maxReplicas").Int(0),
		ScaleTarget:        t.Spec.Field("scaleTarget").Int(0),
		ScaleMetric:        sidecar.Metric(t.Spec.Field("scaleMetric").Text()),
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
func downloads(t workload.Template, read *sidecar.Workload) bool {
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

// Export is Read for a caller, who gets memory of its own or the document's problems.
func Export(t workload.Template) (*sidecar.Workload, error) {
	read := Read(t)
	read.Template = *read.Template.DeepCopy()
	return check.Built(read, t.Doc().Problems)
}

// Apply tunes the template, recording problems and findings on its document. It
// returns the annotations that must go from wherever the template inherits them.
func Apply(t workload.Template, tuning sidecar.Tuning) (dropped []string) {
	if t.Kind != workload.InferenceService {
		defer checkMisplaced(t)
	}
	before := Read(t)
	after := *before
	findings, err := tuning.Apply(&after)
	if t.Record(findings, err); err != nil {
		return nil
	}
	t.Meta.Field("annotations").ChangeStrings(before.Template.Annotations, after.Template.Annotations)
	for key := range before.Template.Annotations {
		if _, kept := after.Template.Annotations[key]; !kept {
			dropped = append(dropped, key)
		}
	}
	if after.HardConcurrency != nil {
		t.Spec.Field("containerConcurrency").Set(*after.HardConcurrency)
	}
	if t.Kind == workload.InferenceService {
		writeFields(t.Spec, &before.KServe, &after.KServe)
		checkClass(t, &after)
		if canary := t.Spec.Field(workload.CanaryField); t.Mode == berth.RawDeployment && canary.Int(100) < 100 {
			canary.Note(sidecar.CodeIdleInRawMode, "without Knative it does nothing, so an update replaces every pod", "run the service Serverless, or roll two services out behind a router")
		}
	}
	return dropped
}

// checkMisplaced finds settings that stand on an object whose annotations do not reach its pods.
func checkMisplaced(t workload.Template) {
	annotations, cure := t.Doc().Annotations(), "move it to "+t.Meta.Field("annotations").Path().String()
	for _, key := range tree.SortedKeys(annotations.Strings()) {
		switch prefix, _, _ := strings.Cut(key, "/"); prefix {
		case "autoscaling.knative.dev":
			if t.Mode == berth.Serverless {
				annotations.Key(key).Forbid("Knative refuses it here; " + cure)
			}
		case "sidecar.istio.io", "proxy.istio.io", "queue.sidecar.serving.knative.dev":
			annotations.Key(key).Note(sidecar.CodeIdleSetting, "it does not reach the pods", cure)
		}
	}
}

// checkClass refuses what KServe's webhook would, which sees no component's annotations.
func checkClass(t workload.Template, tuned *sidecar.Workload) {
	measured := tuned.KServe.ScaleMetric
	if tuned.Platform != sidecar.PlatformKServeServerless || measured != sidecar.MetricCPU && measured != sidecar.MetricMemory {
		return
	}
	if class := t.Doc().Annotations().Key("autoscaling.knative.dev/class"); class.Text() != string(sidecar.ClassHPA) {
		t.Spec.Field("scaleMetric").Reject("KServe refuses it unless the service's own " + class.Path().String() + " is " + string(sidecar.ClassHPA))
	}
}

func writeFields(spec object.Node, before, after *sidecar.KServeFields) {
	if after.MinReplicas != nil {
		spec.Field("minReplicas").Set(*after.MinReplicas)
	}
	spec.Field("scaleMetric").SetText(string(after.ScaleMetric))
	for name, change := range map[string][2]int{"maxReplicas": {before.MaxReplicas, after.MaxReplicas}, "scaleTarget": {before.ScaleTarget, after.ScaleTarget}} {
		if change[1] != 0 {
			spec.Field(name).Set(change[1])
		} else if change[0] != 0 {
			spec.Field(name).Delete()
		}
	}
}
