package workload

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/object"
)

// The kinds that give a predictor's model its server.
var (
	ServingRuntime        = object.Kind{APIVersion: "serving.kserve.io/v1alpha1", Name: "ServingRuntime", GoPackage: "pkg/apis/serving/v1alpha1"}
	ClusterServingRuntime = object.Kind{APIVersion: ServingRuntime.APIVersion, Name: "ClusterServingRuntime", GoPackage: ServingRuntime.GoPackage}
)

// NeedsRuntime reports whether a ServingRuntime supplies the template's first container.
func (t Template) NeedsRuntime() bool { return t.Component() == berth.Predictor && t.Model() != "" }

// servingRuntime is what decides whether KServe takes one for a model.
type servingRuntime struct {
	doc                             *object.Doc
	name, created                   string
	protocols                       []string
	formats                         []modelFormat
	disabled, multiModel, multiNode bool
}

type modelFormat struct {
	Name       string `json:"name"`
	Version    string `json:"version"`
	AutoSelect bool   `json:"autoSelect"`
	Priority   int    `json:"priority"`
}

func readRuntime(doc *object.Doc) *servingRuntime {
	spec := doc.Field("spec")
	created, _ := doc.Field("metadata", "creationTimestamp").Raw().(string)
	return &servingRuntime{
		doc: doc, name: doc.Name(), created: created,
		protocols:  object.Get[[]string](spec.Field("protocolVersions")),
		formats:    object.Get[[]modelFormat](spec.Field("supportedModelFormats")),
		disabled:   object.Get[bool](spec.Field("disabled")),
		multiModel: object.Get[bool](spec.Field("multiModel")),
		multiNode:  spec.Field("workerSpec").Exists(),
	}
}

// runtimeQuery is what a model asks of its runtime. Empty texts ask nothing.
type runtimeQuery struct {
	namespace, name           string
	format, version, protocol string
	multiNode                 bool
}

func (t Template) runtimeQuery() runtimeQuery {
	server := t.Server()
	q := runtimeQuery{namespace: t.Doc().Namespace(), format: server[0], version: server[1], name: server[2], multiNode: t.Leads}
	q.protocol = t.Spec.Field(t.Model(), "protocolVersion").Text()
	switch {
	case q.protocol != "":
	case q.format == "triton" || t.Model() == "onnx" || t.Model() == "huggingface":
		q.protocol = "v2" // The webhook's default.
	// For vLLM that default is v1 up to KServe v0.19, and v2 from v0.20, so either will do.
	case q.name == "" && q.format != "vLLM":
		q.protocol = "v1"
	}
	return q
}

func (q *runtimeQuery) isMetBy(r *servingRuntime) bool {
	named := q.name != ""
	special := r.multiModel || r.multiNode != q.multiNode
	speaksProtocol := q.protocol == "" || len(r.protocols) == 0 || slices.Contains(r.protocols, q.protocol)
	if r.disabled || special && !named || !speaksProtocol {
		return false
	}
	return slices.ContainsFunc(r.formats, func(format modelFormat) bool {
		hasVersion := q.version == "" || format.Version == q.version
		return format.Name == q.format && hasVersion && (named || format.AutoSelect)
	})
}

// choose returns the runtime that KServe takes, or nil. Each list is in the order of the names.
func (q *runtimeQuery) choose(namespaced, clusterWide []*servingRuntime) (best *servingRuntime) {
	for _, runtimes := range [][]*servingRuntime{namespaced, clusterWide} {
		hidesOthers := false
		for _, r := range runtimes {
			if q.name != "" && r.name != q.name {
				continue
			}
			hidesOthers = q.name != ""
			if q.isMetBy(r) && (best == nil || q.prefers(r, best)) {
				best = r
			}
		}
		if best != nil || hidesOthers {
			break
		}
	}
	return best
}

// prefers goes by the higher priority, then the earlier protocol, then the newer runtime.
func (q *runtimeQuery) prefers(a, b *servingRuntime) bool {
	return cmp.Or(b.priority(q.format)-a.priority(q.format), a.firstProtocol()-b.firstProtocol(), strings.Compare(b.created, a.created)) < 0
}

func (r *servingRuntime) priority(name string) int {
	for _, format := range r.formats {
		if format.Name == name {
			return format.Priority
		}
	}
	return 0
}

func (r *servingRuntime) firstProtocol() int {
	return slices.IndexFunc([]string{"v1", "v2", "grpc-v1", "grpc-v2", ""}, func(protocol string) bool {
		return protocol == "" || slices.Contains(r.protocols, protocol)
	})
}

// Runtime returns the one that KServe takes for the model, or nil. Each list is in the order of the names.
func (t Template) Runtime(namespaced, clusterWide []*object.Doc) *object.Doc {
	var read [2][]*servingRuntime
	for scope, docs := range [...][]*object.Doc{namespaced, clusterWide} {
		for _, doc := range docs {
			read[scope] = append(read[scope], readRuntime(doc))
		}
	}
	query := t.runtimeQuery()
	if chosen := query.choose(read[0], read[1]); chosen != nil {
		return chosen.doc
	}
	return nil
}

// indexRuntimes files each under its kind with its name, and with each of its formats.
func indexRuntimes(c *Catalog, x *index[*servingRuntime]) {
	for _, doc := range c.open(&x.Report, ServingRuntime, ClusterServingRuntime) {
		r := readRuntime(doc)
		x.add(doc.Namespace(), doc.Kind.Name+nameKey(r.name), r)
		for _, format := range r.formats {
			x.add(doc.Namespace(), labelKey(doc.Kind.Name, format.Name), r)
		}
	}
}

// relatedRuntime is Runtime among the related objects.
func (t Template) relatedRuntime(w *Workload) *object.Doc {
	if len(w.related.objects) == 0 {
		return nil
	}
	runtimes, query := w.related.runtimes.get(w, indexRuntimes), t.runtimeQuery()
	candidates := func(kind object.Kind) []*servingRuntime {
		if query.name != "" {
			return runtimes.find(query.namespace, kind.Name+nameKey(query.name))
		}
		return runtimes.find(query.namespace, labelKey(kind.Name, query.format))
	}
	known, isKnown := w.related.chosen.Load(query)
	if !isKnown {
		known = query.choose(candidates(ServingRuntime), candidates(ClusterServingRuntime))
		w.related.chosen.Store(query, known)
	}
	if chosen := known.(*servingRuntime); chosen != nil {
		return chosen.doc.Reopen(w.Report)
	}
	return nil
}

func modelResourcesOf(runtime *object.Doc) *corev1.ResourceRequirements {
	for _, container := range object.Get[[]corev1.Container](runtime.Field("spec", "containers")) {
		if container.Name == ModelContainer {
			return container.Resources.DeepCopy()
		}
	}
	return nil
}

// withRuntime returns the template's pod on top of a runtime's, as far as that bears on where it goes.
func withRuntime(t Template, runtime object.Node) *corev1.PodSpec {
	written, given := t.Pod(), object.PodSpec(runtime)
	spec, base := written.Spec.DeepCopy(), given.DeepCopy()
	if len(spec.Containers) == 0 {
		spec.Containers = make([]corev1.Container, 1)
	}
	model := &spec.Containers[0]
	model.Name = ModelContainer
	if t.Component() == berth.Worker {
		model.Name = WorkerContainer
	}
	if len(base.Containers) > 0 {
		model.Resources.Requests = overlaid(base.Containers[0].Resources.Requests, model.Resources.Requests)
		model.Resources.Limits = overlaid(base.Containers[0].Resources.Limits, model.Resources.Limits)
	}
	spec.NodeSelector, spec.Affinity = labels.Merge(base.NodeSelector, spec.NodeSelector), mergeAffinity(base.Affinity, spec.Affinity)
	if len(spec.Tolerations) == 0 {
		spec.Tolerations = base.Tolerations
	}
	return spec
}

// overlaid may change base.
func overlaid(base, own corev1.ResourceList) corev1.ResourceList {
	if base == nil {
		return own
	}
	maps.Copy(base, own)
	return base
}

// mergeAffinity lays a service's affinity over its runtime's as KServe does: field by field, with each list replaced whole.
func mergeAffinity(base, own *corev1.Affinity) *corev1.Affinity {
	if base == nil || own == nil {
		return cmp.Or(own, base)
	}
	return &corev1.Affinity{
		NodeAffinity:    mergeFields(base.NodeAffinity, own.NodeAffinity),
		PodAffinity:     mergeFields(base.PodAffinity, own.PodAffinity),
		PodAntiAffinity: mergeFields(base.PodAntiAffinity, own.PodAntiAffinity),
	}
}

// mergeFields returns a struct with the fields that own sets, and the rest of base.
func mergeFields[T any](base, own *T) *T {
	if base == nil || own == nil {
		return cmp.Or(own, base)
	}
	merged, over := *base, reflect.ValueOf(own).Elem()
	for i := range over.NumField() {
		if !decode.IsEmpty(over.Field(i)) {
			reflect.ValueOf(&merged).Elem().Field(i).Set(over.Field(i))
		}
	}
	return &merged
}

// Scheduled returns the node selector and the affinity that the pods get if the template has these, with those of its related ServingRuntime.
func (t Template) Scheduled(nodeSelector map[string]string, affinity *corev1.Affinity) (map[string]string, *corev1.Affinity) {
	if t.runtime == nil {
		return nodeSelector, affinity
	}
	given := object.PodSpec(*t.runtime)
	return labels.Merge(given.NodeSelector, nodeSelector), mergeAffinity(given.Affinity, affinity)
}

func (t *Template) takeRuntime(runtime *object.Doc) {
	if runtime != nil {
		spec := runtime.Field("spec")
		t.runtime, t.RuntimeResources, t.RuntimeLabels = &spec, modelResourcesOf(runtime), spec.Field("labels").Strings()
	}
}
