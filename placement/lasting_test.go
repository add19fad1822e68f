package placement_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
)

const (
	knativeService = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: web, namespace: ml},
  spec: {template: {metadata: {labels: {%s}}, spec: {containers: [{image: "one"}]}}}}`
	onnxService = `{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, namespace: ml, annotations: {%s}},
  spec: {%s predictor: {%s model: {modelFormat: {name: onnx}, storageUri: "s3://one"}}}}`
	inRawMode = "serving.kserve.io/deploymentMode: RawDeployment"
)

// selectorOf returns that of the first constraint of a Knative Service or a predictor.
func selectorOf(obj *unstructured.Unstructured) string {
	path := []any{"spec", "predictor"}
	if obj.GetKind() == "Service" {
		path = []any{"spec", "template", "spec"}
	}
	constraint := Parse[corev1.TopologySpreadConstraint]("%s", Must(json.Marshal(At(obj, append(path, "topologySpreadConstraints", 0)...))))
	return strings.TrimSpace(metav1.FormatLabelSelector(constraint.LabelSelector) + " " + strings.Join(constraint.MatchLabelKeys, " "))
}

func TestTheDefaultSelectorOutlivesTheNextEdit(t *testing.T) {
	const ofService, ofComponent, byRevision = "serving.knative.dev/service=web", "component=predictor,serving.kserve.io/inferenceservice=m", " serving.knative.dev/revision"
	labelling := berth.Options{Related: []runtime.Object{Object(`{apiVersion: serving.kserve.io/v1alpha1, kind: ServingRuntime, metadata: {name: r, namespace: ml},
  spec: {labels: {app: triton}, supportedModelFormats: [{name: onnx, autoSelect: true}]}}`)}}
	for name, tc := range map[string]struct {
		obj     *unstructured.Unstructured
		options berth.Options
		want    string
	}{
		"Knative":              {Object(knativeService, ""), berth.Options{}, ofService + byRevision},
		"its own app":          {Object(knativeService, "app: shop"), berth.Options{}, "app=shop," + ofService + byRevision},
		"Serverless":           {Object(onnxService, "", "", ""), berth.Options{}, ofComponent + byRevision},
		"its runtime's app":    {Object(onnxService, "", "", ""), labelling, "app=triton," + ofComponent + byRevision},
		"RawDeployment":        {Object(onnxService, inRawMode, "", ""), berth.Options{}, "app=isvc.m-predictor pod-template-hash"},
		"raw, without a surge": {Object(onnxService, inRawMode, "", "deploymentStrategy: {rollingUpdate: {maxSurge: 0}},"), berth.Options{}, "app=isvc.m-predictor"},
		"raw, with a canary":   {Object(onnxService, inRawMode, "canary: [{predictor: {name: next}}],", ""), berth.Options{}, ofComponent + " pod-template-hash"},
		"Knative, before 1.27": {Object(knativeService, ""), berth.Options{Cluster: OnKubernetes(26)}, "app=web-00001"},
		"raw, before 1.27":     {Object(onnxService, inRawMode, "", ""), berth.Options{Cluster: OnKubernetes(26)}, "app=isvc.m-predictor"},
	} {
		t.Run(name, func(t *testing.T) {
			Must(placement.Apply(tc.obj, byZone, tc.options))
			assert.Equal(t, tc.want, selectorOf(tc.obj))
			again := tc.obj.DeepCopy()
			Must(placement.Apply(again, byZone, tc.options))
			assert.Equal(t, tc.obj, again)
		})
	}
}

func TestADeploymentOnAnOldClusterCountsAllItsPods(t *testing.T) {
	obj := Sample("deployment")
	assert.Equal(t, []berth.Code{placement.CodeCountsOldPods}, Codes(Must(placement.Apply(obj, byZone, berth.Options{Cluster: OnKubernetes(26)}))))
	assert.Equal(t, []any{nil, "ranker"}, []any{
		At(obj, "spec", "template", "spec", "topologySpreadConstraints", 0, "matchLabelKeys"),
		At(obj, "spec", "template", "spec", "topologySpreadConstraints", 0, "labelSelector", "matchLabels", "app"),
	})
}

func TestAnUnchangedTemplateKeepsItsAppSelector(t *testing.T) {
	byApp := Must(byZone.Builder().SelectBy(placement.ByApp).Build())
	edited := func(obj *unstructured.Unstructured) *unstructured.Unstructured {
		return Object("%s", strings.Replace(string(Must(obj.MarshalJSON())), `one"`, `two"`, 1))
	}
	for name, tc := range map[string]struct {
		source *unstructured.Unstructured
		status string
	}{
		"Knative":       {Object(knativeService, ""), `{"observedGeneration": 1, "latestCreatedRevisionName": "web-00001"}`},
		"Serverless":    {Object(onnxService, "", "", ""), `{"components": {"predictor": {"latestCreatedRevision": "m-predictor-00001"}}}`},
		"RawDeployment": {Object(onnxService, inRawMode, "", ""), `{"deploymentMode": "RawDeployment"}`},
	} {
		t.Run(name, func(t *testing.T) {
			rendered, fresh := tc.source.DeepCopy(), tc.source.DeepCopy()
			Must(placement.Apply(rendered, byApp, berth.Options{}))
			Must(placement.Apply(fresh, byZone, berth.Options{}))
			live := Patched(rendered, []byte(`{"metadata": {"uid": "u", "generation": 1}, "status": `+tc.status+`}`))
			applied := func(obj *unstructured.Unstructured, live runtime.Object) *unstructured.Unstructured {
				obj = obj.DeepCopy()
				Must(placement.Apply(obj, byZone, berth.Options{Live: live}))
				return obj
			}
			assert.Equal(t, rendered, applied(rendered, nil))
			assert.Equal(t, live, applied(live, nil))
			assert.Equal(t, rendered, applied(tc.source, live))
			assert.Equal(t, selectorOf(fresh), selectorOf(applied(edited(tc.source), live)), "an edit makes new pods anyway")
			if name != "RawDeployment" {
				assert.Equal(t, selectorOf(fresh), selectorOf(applied(edited(rendered), nil)), "the old selector would name the first revision")
				assert.Equal(t, selectorOf(fresh), selectorOf(applied(edited(live), nil)))
			}
		})
	}
}
