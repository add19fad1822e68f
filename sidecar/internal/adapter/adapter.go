// Package adapter is what ksvcsidecar and isvcsidecar share: moving a
// sidecar.Workload out of an object and back.
package adapter

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/serving"
	"github.com/berth/berth/sidecar"
)

// Read returns the workload as package sidecar takes it.
func Read(w serving.Workload) *sidecar.Workload {
	read := &sidecar.Workload{Platform: sidecar.PlatformKnative, HardConcurrency: object.Get[*int](w.Spec.Field("containerConcurrency"))}
	read.Template.Labels, read.Template.Annotations, read.Template.Spec = w.Labels(), w.Annotations(), w.PodSpec()
	if w.Component == "" {
		return read
	}
	if read.Platform = sidecar.PlatformKServeServerless; w.Mode == berth.RawDeployment {
		read.Platform = sidecar.PlatformKServeRaw
	}
	read.KServe = sidecar.KServeFields{
		MinReplicas:        object.Get[*int](w.Spec.Field("minReplicas")),
		MaxReplicas:        w.Spec.Field("maxReplicas").Int(0),
		ScaleTarget:        w.Spec.Field("scaleTarget").Int(0),
		ScaleMetric:        sidecar.Metric(w.Spec.Field("scaleMetric").Text()),
		AutoScaling:        w.Spec.Field("autoScaling").Exists(),
		StorageInitializer: downloads(w, read),
		Agent:              w.Spec.Field("logger").Exists() || w.Spec.Field("batcher").Exists(),
	}
	return read
}

// downloads reports whether KServe will inject its storage initializer.
func downloads(w serving.Workload, read *sidecar.Workload) bool {
	var uris []string
	for _, source := range w.Spec.Field("storageUris").Items() {
		uris = append(uris, source.Field("uri").Text())
	}
	if model, ok := w.Model(); ok {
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
	for _, container := range spec.InitContainers {
		if container.Name == "storage-initializer" {
			return false
		}
	}
	for _, uri := range uris {
		if uri != "" && !strings.HasPrefix(uri, "pvc://") && !strings.HasPrefix(uri, "oci://") {
			return true
		}
	}
	return false
}

// Apply tunes the workload, recording any problem on its document. It returns
// the annotations that must go from wherever the workload inherits them.
func Apply(w serving.Workload, tuning sidecar.Tuning) (findings berth.Findings, dropped []string) {
	before, after := Read(w), Read(w)
	findings, err := tuning.Apply(after)
	if fail(w, err); err != nil {
		return nil, nil
	}
	for i := range findings {
		findings[i].Field = locate(w, findings[i].Field)
	}
	for key, text := range after.Template.Annotations {
		if old, ok := before.Template.Annotations[key]; !ok || old != text {
			w.Annotation(key).Set(text)
		}
	}
	for key := range before.Template.Annotations {
		if _, kept := after.Template.Annotations[key]; !kept {
			w.Annotation(key).Delete()
			dropped = append(dropped, key)
		}
	}
	if after.HardConcurrency != nil {
		w.Spec.Field("containerConcurrency").Set(*after.HardConcurrency)
	}
	if w.Component != "" {
		writeFields(w.Spec, &before.KServe, &after.KServe)
		checkClass(w, after)
	}
	return findings, dropped
}

// checkClass refuses what KServe's webhook would, which sees no component's annotations.
func checkClass(w serving.Workload, tuned *sidecar.Workload) {
	measured := tuned.KServe.ScaleMetric
	if tuned.Platform != sidecar.PlatformKServeServerless || measured != sidecar.MetricCPU && measured != sidecar.MetricMemory {
		return
	}
	if class := w.Doc().Field("metadata", "annotations").Key("autoscaling.knative.dev/class"); class.Text() != string(sidecar.ClassHPA) {
		w.Doc().Fail(field.Invalid(w.Spec.Field("scaleMetric").Path(), string(measured),
			"KServe refuses it unless the service's own "+class.Path().String()+" is "+string(sidecar.ClassHPA)))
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

// fail records an error of package sidecar, with its fields' places in the object.
func fail(w serving.Workload, err error) {
	for _, problem := range check.Problems(err) {
		problem.Field = locate(w, problem.Field)
		w.Doc().Fail(problem)
	}
}

func locate(w serving.Workload, name string) string {
	if key, ok := strings.CutPrefix(name, "metadata.annotations["); ok {
		key = strings.TrimSuffix(key, "]")
		if inherited := w.Doc().Field("metadata", "annotations").Key(key); w.Component != "" && inherited.Exists() && !w.Annotation(key).Exists() {
			return name
		}
		return w.Annotation(key).Path().String()
	}
	var index int
	if _, err := fmt.Sscanf(name, "spec.containers[%d]", &index); err == nil {
		if containers := w.Containers(); index < len(containers) {
			_, rest, _ := strings.Cut(name, "]")
			return containers[index].Path().String() + rest
		}
	}
	if rest, ok := strings.CutPrefix(name, "spec"); ok {
		return w.Spec.Path().String() + rest
	}
	return name
}
