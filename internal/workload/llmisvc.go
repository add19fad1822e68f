package workload

import (
	"crypto/md5"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/sorted"
)

// LLMInferenceService has a main part and perhaps one for prefill. KServe runs each as a Deployment, or with a worker as a LeaderWorkerSet.
var LLMInferenceService = &Kind{
	Kind:   object.Kind{APIVersion: "serving.kserve.io/v1alpha2", Name: "LLMInferenceService", GoPackage: "pkg/apis/serving/v1alpha2"},
	serves: true, hasGroups: true,
	templates: llmTemplates, place: plainPlace, shape: revisionShape, HasPresets: true, besidePods: besideLLMPods,
	whyNotUpdated: "an LLMInferenceService cannot be rolled out: it has no strategy to set, and KServe reverts edits to its children",
	addedClaims:   func(t Template) []string { return claimsIn(t.Doc().Field("spec", "model", "uri").Text()) },
}

var llmConfig = object.Kind{APIVersion: "serving.kserve.io/v1alpha2", Name: "LLMInferenceServiceConfig", GoPackage: "pkg/apis/serving/v1alpha2"}

const (
	llmNameLabel      = "app.kubernetes.io/name"
	llmComponentLabel = "app.kubernetes.io/component"
	// llmDeviceClass is the annotation for which KServe gives every pod a resource claim.
	llmDeviceClass = "serving.kserve.io/exp-dra-device-class"
)

func llmTemplates(w *Workload, _ berth.Options) []Template {
	w.Field("metadata", "name").Require("the pods' labels follow from it")
	templates, configs := llmParts(w.Doc), w.related.llmConfigs.get(w, indexLLMConfigs)
	for _, ref := range w.Field("spec", "baseRefs").Items() {
		if found := configs.find("", nameKey(ref.Field("name").Text())); len(found) == 0 || found[0].changesPods {
			w.Unseen = append(w.Unseen, ref)
		}
	}
	var before []Template
	if w.Live != nil {
		before = llmParts(w.Live)
	}
	for _, t := range templates {
		if pipeline := t.Meta.Field("parallelism", "pipeline"); t.Leads && pipeline.Exists() && len(configs.find("", pipelinePreset)) == 0 {
			pipeline.Forbid("KServe ships no preset for it, and then starts no pod; use data parallelism, or pass the cluster's own preset as a related object")
		} else if t.Leads && !pipeline.Exists() && !isDataParallel(t.Meta) && len(w.Unseen) == 0 {
			t.Meta.Field("parallelism").Forbid("a worker needs data or pipeline parallelism")
		}
		if at := slices.IndexFunc(before, func(old Template) bool { return old.Child == t.Child }); at >= 0 && t.Child.SelectsAllLabels {
			refuseOtherSelector(t, before[at])
		}
	}
	return templates
}

func refuseOtherSelector(t, live Template) {
	now, before := t.PodLabels(), live.PodLabels()
	for _, key := range sorted.Keys(labels.Merge(now, before)) {
		if now[key] != before[key] {
			t.Doc().Forbid(t.labelAt(key).Path(), "it changes the pods' label "+key+", which is in the immutable selector of the Deployment "+t.Child.Name+", so KServe would stop reconciling; deploy under another name")
		}
	}
}

// labelAt returns where a pod's label comes from.
func (t Template) labelAt(key string) object.Node {
	switch {
	case key == "llm-d.ai/role":
		return t.Doc().Field("spec", "prefill")
	case reachesLLMPods(key):
		return t.Doc().Labels().Key(key)
	}
	return t.Meta.Field("labels").Key(key)
}

func reachesLLMPods(key string) bool {
	return strings.HasPrefix(key, "kueue.x-k8s.io") || strings.HasPrefix(key, "internal.serving.kserve.io/localmodel")
}

func isDataParallel(part object.Node) bool {
	return part.Field("parallelism", "data").Exists() || part.Field("parallelism", "dataLocal").Exists()
}

func llmParts(doc *object.Doc) []Template {
	spec := doc.Field("spec")
	if prefill := spec.Field("prefill"); prefill.Exists() {
		return append(llmPart(spec, "decode", ""), llmPart(prefill, "prefill", "-prefill")...)
	}
	return llmPart(spec, "both", "")
}

func llmPart(part object.Node, role, suffix string) []Template {
	doc := part.Doc()
	shared := doc.Labels().Strings()
	maps.DeleteFunc(shared, func(key, _ string) bool { return !reachesLLMPods(key) })
	annotations := doc.Annotations().Strings()
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !strings.HasPrefix(key, kueue.Prefix) })
	bounds := llmBounds(part)
	template := func(name, infix string) Template {
		t := Template{Role: strings.TrimPrefix(suffix+infix, "-"), Spec: part.Field(name), Meta: part, Entry: part.Field("parallelism"), Groups: bounds.Fewest, Size: 1}
		t.addedAnnotations, t.ClaimsDevices = annotations, doc.Annotations().Key(llmDeviceClass).Text() != ""
		if suffix == "" {
			t.Role = "main" + infix
		} else {
			t.inherits = []object.Node{doc.Field("spec")}
		}
		t.Identity = map[string]string{llmNameLabel: doc.Name(), llmComponentLabel: "llminferenceservice-workload" + infix + suffix}
		t.added = labels.Merge(shared, labels.Merge(t.Identity, labels.Set{"app.kubernetes.io/part-of": "llminferenceservice"}))
		if name == "template" {
			t.added["kserve.io/component"], t.added["llm-d.ai/role"] = "workload", role
		}
		return t
	}
	if !part.Field("worker").Exists() {
		t := template("template", "")
		t.Child, t.RevisionKey = Child{Kind: Deployment, Name: childName(doc.Name(), "-kserve"+suffix), SelectsAllLabels: true}, HashLabel
		// The user's labels win over KServe's.
		for key := range t.Identity {
			t.Identity[key] = t.PodLabels()[key]
		}
		return []Template{t}
	}
	size := part.Field("parallelism", "pipeline").Int(1)
	if isDataParallel(part) {
		size = max(part.Field("parallelism", "data").Int(1)/max(part.Field("parallelism", "dataLocal").Int(1), 1), 1)
	}
	templates := []Template{template("template", "-leader"), template("worker", "-worker")}
	group := runInChildGroups(templates, childName(doc.Name(), "-kserve-mn"+suffix), bounds, size)
	group.Name, templates[1].SharesMeta = strings.TrimSuffix(templates[0].Role, "-leader"), true
	return templates
}

func besideLLMPods(t Template) []object.Node {
	spec := t.Doc().Field("spec")
	return []object.Node{t.queueLabel(), t.Entry, spec.Field("model"), spec.Field("baseRefs"), spec.Field("storageInitializer")}
}

func llmBounds(part object.Node) Bounds {
	if scaling := part.Field("scaling"); scaling.Exists() {
		return boundsIn(scaling)
	}
	replicas := countIn(part.Field("replicas"))
	return Bounds{replicas, replicas}
}

// childName restates Knative's kmeta.ChildName, for a short suffix.
func childName(parent, suffix string) string {
	if len(parent)+len(suffix) <= validation.DNS1123LabelMaxLength {
		return parent + suffix
	}
	sum := md5.Sum([]byte(parent))
	return parent[:validation.DNS1123LabelMaxLength-2*md5.Size-len(suffix)] + hex.EncodeToString(sum[:]) + suffix
}

// llmPreset is a related LLMInferenceServiceConfig.
type llmPreset struct{ changesPods bool }

// pipelinePreset ends the name of the config that KServe looks for, and is a key of its own in the index.
const pipelinePreset = "worker-pipeline-parallel"

func indexLLMConfigs(c *Catalog, x *index[llmPreset]) {
	for _, doc := range c.open(&x.Report, llmConfig) {
		has := func(name string) bool { return doc.Field("spec", name).Exists() }
		preset := llmPreset{changesPods: slices.ContainsFunc([]string{"template", "worker", "prefill", "parallelism", "replicas", "scaling"}, has)}
		// KServe looks in its own namespace too.
		x.add("", nameKey(doc.Name()), preset)
		if strings.HasSuffix(doc.Name(), pipelinePreset) {
			x.add("", pipelinePreset, preset)
		}
	}
}
