package workload

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
)

// The kinds that give a predictor's model its server.
var (
	ServingRuntime        = object.Kind{APIVersion: "serving.kserve.io/v1alpha1", Name: "ServingRuntime", GoPackage: "pkg/apis/serving/v1alpha1"}
	ClusterServingRuntime = object.Kind{APIVersion: ServingRuntime.APIVersion, Name: "ClusterServingRuntime", GoPackage: ServingRuntime.GoPackage}
)

// NeedsRuntime reports whether a ServingRuntime supplies the template's first container.
func (t Template) NeedsRuntime() bool { return t.Component() == berth.Predictor && t.Model() != "" }

// Runtime returns the one that KServe takes for the model, or nil. Each list is in the order of the names.
func (t Template) Runtime(namespaced, clusterWide []*object.Doc) *object.Doc {
	server := t.Server()
	format, version, name := server[0], server[1], server[2]
	protocol := t.Spec.Field(t.Model(), "protocolVersion").Text()
	switch {
	case protocol != "":
	case format == "triton" || t.Model() == "onnx" || t.Model() == "huggingface":
		protocol = "v2" // The webhook's default.
	// For vLLM that default is v1 up to KServe v0.19, and v2 from v0.20, so either will do.
	case name == "" && format != "vLLM":
		protocol = "v1"
	}
	suits := func(runtime *object.Doc) bool {
		spec := runtime.Field("spec")
		protocols := object.Get[[]string](spec.Field("protocolVersions"))
		special := object.Get[bool](spec.Field("multiModel")) || spec.Field("workerSpec").Exists() != t.Leads
		return !object.Get[bool](spec.Field("disabled")) && (name != "" || !special) && (protocol == "" || len(protocols) == 0 || slices.Contains(protocols, protocol)) &&
			slices.ContainsFunc(spec.Field("supportedModelFormats").Items(), func(entry object.Node) bool {
				return entry.Field("name").Text() == format && (version == "" || entry.Field("version").Text() == version) && (name != "" || object.Get[bool](entry.Field("autoSelect")))
			})
	}
	for _, runtimes := range [][]*object.Doc{namespaced, clusterWide} {
		named := slices.DeleteFunc(slices.Clone(runtimes), func(runtime *object.Doc) bool { return name != "" && runtime.Name() != name })
		hides := name != "" && len(named) > 0
		if suited := slices.DeleteFunc(named, func(runtime *object.Doc) bool { return !suits(runtime) }); len(suited) > 0 {
			return slices.MinFunc(suited, func(a, b *object.Doc) int {
				created := func(runtime *object.Doc) string {
					text, _ := runtime.Field("metadata", "creationTimestamp").Raw().(string)
					return text
				}
				return cmp.Or(priorityFor(b, format)-priorityFor(a, format), firstProtocol(a)-firstProtocol(b), strings.Compare(created(b), created(a)))
			})
		} else if hides {
			break
		}
	}
	return nil
}

func (t Template) relatedRuntime(w *Workload, options berth.Options) *object.Doc {
	return t.Runtime(related(w, options.Related, ServingRuntime), related(w, options.Related, ClusterServingRuntime))
}

func modelResourcesOf(runtime *object.Doc) *corev1.ResourceRequirements {
	if runtime != nil {
		for _, container := range object.Get[[]corev1.Container](runtime.Field("spec", "containers")) {
			if container.Name == ModelContainer {
				return container.Resources.DeepCopy()
			}
		}
	}
	return nil
}

func priorityFor(runtime *object.Doc, format string) int {
	for _, entry := range runtime.Field("spec", "supportedModelFormats").Items() {
		if entry.Field("name").Text() == format {
			return entry.Field("priority").Int(0)
		}
	}
	return 0
}

func firstProtocol(runtime *object.Doc) int {
	own := object.Get[[]string](runtime.Field("spec", "protocolVersions"))
	return slices.IndexFunc([]string{"v1", "v2", "grpc-v1", "grpc-v2", ""}, func(protocol string) bool { return protocol == "" || slices.Contains(own, protocol) })
}
