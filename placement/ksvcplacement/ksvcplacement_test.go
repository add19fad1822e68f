package ksvcplacement_test

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/ksvcplacement"
)

const manifest = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: web, labels: {app: ignored}},
  spec: {template: {metadata: {%s}, spec: {containers: [{image: %s, resources: {limits: {cpu: 0.5}}}]}}}}`

var spread = Must(placement.NewSpread().Require("zone", 1).Build())

func service(metadata, image string) *servingv1.Service {
	return Parse[servingv1.Service](manifest, metadata, image)
}

func selected(obj any) any {
	return At(obj, "spec", "template", "spec", "topologySpreadConstraints", 0, "labelSelector", "matchLabels", "app")
}

// deployed returns the service as the cluster would have it, with Knative's own defaults.
func deployed(s *servingv1.Service, created string) *servingv1.Service {
	s.SetDefaults(context.Background())
	s.UID, s.Generation, s.Status.ObservedGeneration = "uid", 4, 4
	s.Status.LatestCreatedRevisionName, s.Status.LatestReadyRevisionName = created, "web-00001"
	return s
}

func placed(s *servingv1.Service, options ksvcplacement.Options) *servingv1.Service {
	Must(ksvcplacement.Apply(s, spread, options))
	return s
}

func TestTypedAndUnstructuredGiveTheSame(t *testing.T) {
	loose := Object(manifest, "", "v1")
	Must(ksvcplacement.Apply(loose, spread, ksvcplacement.Options{}))
	typed := placed(service("", "v1"), ksvcplacement.Options{})
	assert.Equal(t, "web-00001", selected(typed))
	assert.Equal(t, At(typed), At(Parse[servingv1.Service]("%s", Must(json.Marshal(loose)))))
	assert.InDelta(t, 0.5, At(loose, "spec", "template", "spec", "containers", 0, "resources", "limits", "cpu"), 0, "other values keep their text")
}

func TestNextRevision(t *testing.T) {
	third := placed(service("", "v1"), ksvcplacement.Options{Live: deployed(service("", "v0"), "web-00002")})
	require.Equal(t, "web-00003", selected(third))
	live := deployed(third.DeepCopy(), "web-00003")
	with := ksvcplacement.Options{Live: live}

	assert.Equal(t, "web-00003", Must(ksvcplacement.Pods(third, with)).AppLabel())
	assert.Equal(t, "web-00004", Must(ksvcplacement.Pods(placed(service("", "v2"), with), with)).AppLabel())
	assert.Equal(t, third, placed(service("", "v1"), with), "the same manifest")
	assert.Equal(t, live, placed(live.DeepCopy(), with), "the live object")
	assert.Equal(t, live, placed(live.DeepCopy(), ksvcplacement.Options{}), "the live object alone")

	edited := live.DeepCopy()
	edited.Spec.Template.Spec.Containers[0].Image = "v2"
	assert.Equal(t, "web-00004", selected(placed(edited.DeepCopy(), ksvcplacement.Options{})))
	assert.Equal(t, "web-00004", selected(placed(service("", "v2"), with)))
	assert.Equal(t, "web-00005", selected(placed(service("", "v1"), ksvcplacement.Options{Live: deployed(edited, "web-00004")})), "someone else made a revision")

	Must(ksvcplacement.Apply(third, Must(placement.NewSpread().Require("zone", 2).Build()), with))
	assert.Equal(t, "web-00004", selected(third), "new settings are a change")
}

func TestLaggingStatus(t *testing.T) {
	live := deployed(placed(service("", "v2"), ksvcplacement.Options{Live: deployed(service("", "v1"), "web-00001")}), "web-00001")
	live.Generation++
	for image, want := range map[string]string{"v2": "web-00002", "v3": "web-00003"} {
		next := service("", image)
		assert.True(t, Must(ksvcplacement.Apply(next, spread, ksvcplacement.Options{Live: live})).Has(placement.CodeRevisionUncertain))
		assert.Equal(t, want, selected(next))
		assert.Equal(t, want, Must(ksvcplacement.Pods(next, ksvcplacement.Options{Live: live})).AppLabel())
		assert.Empty(t, Must(ksvcplacement.Apply(service("", image), spread, ksvcplacement.Options{Live: live, LiveGeneration: 2})))
	}

	// Knative has merged two quick edits, so the same number has to be written again.
	live.Status.ObservedGeneration++
	again := placed(service("", "v2"), ksvcplacement.Options{Live: live})
	assert.Equal(t, "web-00002", selected(again))
	assert.NotEqual(t, live.Spec.Template.Annotations, again.Spec.Template.Annotations)
}

func TestOwnRevisionNames(t *testing.T) {
	live := deployed(placed(service("name: web-blue", "v1"), ksvcplacement.Options{}), "web-blue")
	assert.Equal(t, "web-blue", selected(placed(service("name: web-blue", "v1"), ksvcplacement.Options{Live: live})))
	assert.Equal(t, "web-00008", selected(placed(service("", "v2"), ksvcplacement.Options{Live: live, LiveGeneration: 7})))
	_, err := ksvcplacement.Apply(service("", "v2"), spread, ksvcplacement.Options{Live: live})
	Invalid(t, err, "options.LiveGeneration")
	_, err = ksvcplacement.Pods(service("", "v2"), ksvcplacement.Options{Live: live})
	Invalid(t, err, "options.LiveGeneration")
	_, err = ksvcplacement.Apply(service("name: web-blue", "v2"), spread, ksvcplacement.Options{Live: live})
	Invalid(t, err, "spec.template.metadata.name")
	assert.Equal(t, "web-blue", Must(ksvcplacement.Pods(live, ksvcplacement.Options{})).AppLabel())
}

func TestOnlyARemovalThatNoDefaultExplainsNeedsANewName(t *testing.T) {
	for name, tc := range map[string]struct {
		add     func(*servingv1.RevisionTemplateSpec)
		refused bool
	}{
		"a variable": {func(live *servingv1.RevisionTemplateSpec) {
			live.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "A", Value: "1"}}
		}, true},
		"a label": {func(live *servingv1.RevisionTemplateSpec) { live.Labels = map[string]string{"a": "1"} }, true},
		"a default": {func(live *servingv1.RevisionTemplateSpec) {
			live.Spec.Containers[0].Resources.Requests = Resources("memory", "1Gi")
		}, false},
	} {
		live := deployed(placed(service("name: web-blue", "v1"), ksvcplacement.Options{}), "web-blue")
		tc.add(&live.Spec.Template)
		_, err := ksvcplacement.Apply(service("name: web-blue", "v1"), spread, ksvcplacement.Options{Live: live})
		assert.Equal(t, tc.refused, err != nil, "%s: %v", name, err)
	}
}

func TestBadInputLeavesTheServiceAlone(t *testing.T) {
	other := service("", "v1")
	other.Name = "other"
	for field, tc := range map[string]struct {
		obj     *unstructured.Unstructured
		options ksvcplacement.Options
	}{
		"spec.template.metadata.name":                  {obj: Object(manifest, "name: other-1", "v1")},
		"spec.template.metadata.labels[tier]":          {obj: Object(manifest, "labels: {tier: 1}", "v1")},
		"spec.template.metadata.labels[app]":           {obj: Object(manifest, "labels: {app: a b}", "v1")},
		"spec.template.metadata.Labels":                {obj: Object(manifest, "Labels: {app: a}", "v1")},
		"spec.template.spec":                           {obj: Object("{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: a}}")},
		"apiVersion":                                   {obj: Object("{apiVersion: v1, kind: Service}")},
		"live.metadata.name":                           {Object(manifest, "", "v1"), ksvcplacement.Options{Live: other}},
		"spec.template.spec.topologySpreadConstraints": {Object(manifest, "", "v1"), ksvcplacement.Options{KnativeFeatures: map[string]string{}}},
	} {
		before := tc.obj.DeepCopy()
		_, err := ksvcplacement.Apply(tc.obj, spread, tc.options)
		Invalid(t, err, field)
		assert.Equal(t, before, tc.obj)
	}
}
