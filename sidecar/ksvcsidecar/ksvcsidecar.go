// Package ksvcsidecar tunes a Knative Service, and reads its tuning back.
//
// A service is a *servingv1.Service of any Knative release, or an
// *unstructured.Unstructured.
package ksvcsidecar

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/serving"
	"github.com/berth/berth/internal/tree"
	"github.com/berth/berth/sidecar"
	"github.com/berth/berth/sidecar/internal/adapter"
)

// Options has no settings yet. It keeps the functions in the shape that they have in every adapter.
type Options struct {
	_ [0]func()
}

// Apply writes the tuning into the service's template, as [sidecar.Tuning.Apply] does.
func Apply(service runtime.Object, tuning sidecar.Tuning, _ Options) (berth.Findings, error) {
	doc, err := object.Open(service, serving.KnativeService, nil)
	if err != nil {
		return nil, err
	}
	template := serving.Template(doc)
	before := template.In(doc.Fork())
	findings, _ := adapter.Apply(template, tuning)
	findings = append(findings, checkOwnAnnotations(doc)...)
	if doc.Changed() {
		template.Unname()
		template.RefuseReusedName(before, true)
	}
	if err := doc.Commit(); err != nil {
		return nil, err
	}
	return findings, nil
}

// checkOwnAnnotations finds settings that stand on the Service in place of its template.
func checkOwnAnnotations(doc *object.Doc) berth.Findings {
	const cure = "move it to spec.template.metadata.annotations"
	var findings berth.Findings
	annotations := doc.Field("metadata", "annotations")
	for _, key := range tree.SortedKeys(annotations.Strings()) {
		switch prefix, _, _ := strings.Cut(key, "/"); prefix {
		case "autoscaling.knative.dev":
			doc.Fail(field.Forbidden(annotations.Key(key).Path(), "Knative refuses it here; "+cure))
		case "sidecar.istio.io", "proxy.istio.io", "queue.sidecar.serving.knative.dev":
			findings = append(findings, berth.Finding{Code: sidecar.CodeIdleSetting, Field: annotations.Key(key).Path().String(), Message: "it does not reach the pods", Cure: cure})
		}
	}
	return findings
}

// Read returns the service's template, for [sidecar.FromWorkload] or [sidecar.Cluster.Predict].
func Read(service runtime.Object, _ Options) (*sidecar.Workload, error) {
	doc, err := object.Open(service, serving.KnativeService, nil)
	if err != nil {
		return nil, err
	}
	workload := adapter.Read(serving.Template(doc))
	if err := doc.Err(); err != nil {
		return nil, err
	}
	return workload, nil
}
