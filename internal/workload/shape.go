package workload

import (
	"reflect"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/record"
)

// LastApplied is where kubectl apply keeps the manifest that it last sent.
const LastApplied = "kubectl.kubernetes.io/last-applied-configuration"

// Shape is everything about a template whose change makes a new revision, as plain
// data. Clusters hold its Digests, so it may never change.
type Shape map[string]any

// Shape returns the template as written, less Berth's notes about revisions.
func (t Template) Shape() Shape {
	shape := t.written()
	dropEmpty(map[string]any(shape), "")
	return shape
}

func (t Template) written() Shape { return t.Kind.shape(t) }

// revisionShape is that of a template whose annotations and labels are written beside the pod's fields.
func revisionShape(t Template) Shape {
	annotations, labels := Shape{}, map[string]any{}
	for key, value := range t.Annotations() {
		annotations[key] = value
	}
	for key, value := range t.Labels() {
		labels[key] = value
	}
	shape := Shape{"labels": labels, "annotations": map[string]any(annotations), "spec": t.Spec.Raw(), "name": ""}
	annotations.omit(record.Revision, record.Goal, record.Adoption)
	annotations.omit(NeverOnPods...)
	shape.at("spec").omit(CanaryField, "labels", "annotations")
	return shape
}

// Digest returns the fingerprint with which a rollout stamps the template.
func (t Template) Digest() string { return record.Digest(t.Shape()) }

// Version is Digest without the spread selectors, which placement writes anew for each attempt at the same template.
func (t Template) Version() string {
	shape := t.Shape()
	shape.at("annotations").omit(record.Spread)
	constraints, _ := shape.at("spec")["topologySpreadConstraints"].([]any)
	for _, constraint := range constraints {
		fields, _ := constraint.(map[string]any)
		delete(fields, "labelSelector")
	}
	dropEmpty(map[string]any(shape), "")
	return record.Digest(shape)
}

// Fingerprint is Digest without what a rollout holds while it runs.
func (t Template) Fingerprint() string {
	shape := t.written()
	shape.takeBounds()
	dropEmpty(map[string]any(shape), "")
	return record.Digest(shape)
}

// Digests returns Digest, and a loose one without the commonest values that stock webhooks fill in.
// Any that is learnt of later belongs in the kind's otherDefaults, which no digest sees.
func (t Template) Digests() (exact, loose string) {
	shape := t.Shape()
	exact = record.Digest(shape)
	t.Kind.stockDefaults(shape)
	dropEmpty(map[string]any(shape), "")
	return exact, record.Digest(shape)
}

// holdsData reports whether the entries of a mapping of this name are the user's own words, and holdsQuantities whether they are amounts.
func holdsData(name string) bool {
	return name == "labels" || name == "annotations" || name == "matchLabels" || name == "nodeSelector"
}

func holdsQuantities(name string) bool { return name == "requests" || name == "limits" }

// dropEmpty removes what a round trip through Go types adds or loses, and spells
// quantities as those types do.
func dropEmpty(value any, name string) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			dropEmpty(item, name)
		}
	case map[string]any:
		if holdsData(name) {
			return
		}
		for key, child := range value {
			if holdsQuantities(name) {
				value[key] = canonicalQuantity(child)
			} else if dropEmpty(child, key); isZero(child) && child != false && child != int64(0) {
				delete(value, key)
			}
		}
	}
}

func isZero(value any) bool {
	reflected := reflect.ValueOf(value)
	if kind := reflected.Kind(); kind == reflect.Map || kind == reflect.Slice {
		return reflected.Len() == 0
	}
	return value == nil || reflected.IsZero()
}

func canonicalQuantity(value any) any {
	var quantity resource.Quantity
	if len(decode.Manifest(value, &quantity, nil)) > 0 {
		return value
	}
	return resource.NewMilliQuantity(quantity.MilliValue(), resource.DecimalSI).String()
}

// at returns the mapping under a key, or nil.
func (s Shape) at(key string) Shape {
	mapping, _ := s[key].(map[string]any)
	return mapping
}

// each returns the mappings in the list under a key.
func (s Shape) each(key string) (mappings []Shape) {
	list, _ := s[key].([]any)
	for _, item := range list {
		mapping, _ := item.(map[string]any)
		mappings = append(mappings, mapping)
	}
	return mappings
}

func (s Shape) omit(keys ...string) {
	for _, key := range keys {
		delete(s, key)
	}
}

// drop removes the entries that have these values.
func (s Shape) drop(defaults ...Shape) {
	for _, entries := range defaults {
		for key, value := range entries {
			if s[key] == value {
				delete(s, key)
			}
		}
	}
}

func (s Shape) has(key string, value any) bool { return s[key] == value }

// asModel moves a framework's field to model, with that as its format.
func (s Shape) asModel(framework string) {
	s.at(framework)["modelFormat"], s["model"] = map[string]any{"name": framework}, s[framework]
	delete(s, framework)
}

func dropProtocols(container Shape) {
	for _, port := range container.each("ports") {
		port.drop(Shape{"protocol": "TCP"})
	}
}
