package placement_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
)

func Example_knative() {
	service := &servingv1.Service{}
	service.Name, service.Spec.Template.Spec.Containers = "router", []corev1.Container{{Image: "example.com/router"}}

	spread, _ := placement.NewSpread().SelectBy(placement.ByApp).Require(corev1.LabelTopologyZone, 1).SelectBy(placement.ByStableLabels).Build()
	findings, err := placement.Apply(service, spread, berth.Options{})

	written := service.Spec.Template.Spec.TopologySpreadConstraints[0]
	fmt.Println(written.LabelSelector.MatchLabels, written.MatchLabelKeys, findings, err)
	// Output: map[serving.knative.dev/service:router] [serving.knative.dev/revision] [] <nil>
}

const manifest = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: web, labels: {app: ignored}},
  spec: {template: {metadata: {%s}, spec: {containers: [{image: %s, resources: {limits: {cpu: 0.5}}}]}}}}`

var spread = Must(placement.NewSpread().SelectBy(placement.ByApp).Require("zone", 1).Build())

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

func placed(s *servingv1.Service, options berth.Options) *servingv1.Service {
	Must(placement.Apply(s, spread, options))
	return s
}

func TestTypedAndUnstructuredGiveTheSame(t *testing.T) {
	loose := Object(manifest, "", "v1")
	Must(placement.Apply(loose, spread, berth.Options{}))
	typed := placed(service("", "v1"), berth.Options{})
	assert.Equal(t, "web-00001", selected(typed))
	assert.Equal(t, At(typed), At(Parse[servingv1.Service]("%s", Must(json.Marshal(loose)))))
	assert.InDelta(t, 0.5, At(loose, "spec", "template", "spec", "containers", 0, "resources", "limits", "cpu"), 0, "other values keep their text")
}

func TestNextRevision(t *testing.T) {
	third := placed(service("", "v1"), berth.Options{Live: deployed(service("", "v0"), "web-00002")})
	require.Equal(t, "web-00003", selected(third))
	live := deployed(third.DeepCopy(), "web-00003")
	with := berth.Options{Live: live}

	assert.Equal(t, "web-00003", Must(firstPods(third, with)).AppLabel())
	assert.Equal(t, "web-00004", Must(firstPods(placed(service("", "v2"), with), with)).AppLabel())
	assert.Equal(t, third, placed(service("", "v1"), with), "the same manifest")
	assert.Equal(t, live, placed(live.DeepCopy(), with), "the live object")
	assert.Equal(t, live, placed(live.DeepCopy(), berth.Options{}), "the live object alone")

	edited := live.DeepCopy()
	edited.Spec.Template.Spec.Containers[0].Image = "v2"
	assert.Equal(t, "web-00004", selected(placed(edited.DeepCopy(), berth.Options{})))
	assert.Equal(t, "web-00004", selected(placed(service("", "v2"), with)))
	assert.Equal(t, "web-00005", selected(placed(service("", "v1"), berth.Options{Live: deployed(edited, "web-00004")})), "someone else made a revision")

	Must(placement.Apply(third, Must(placement.NewSpread().SelectBy(placement.ByApp).Require("zone", 2).Build()), with))
	assert.Equal(t, "web-00004", selected(third), "new settings are a change")
}

func TestLaggingStatus(t *testing.T) {
	live := deployed(placed(service("", "v2"), berth.Options{Live: deployed(service("", "v1"), "web-00001")}), "web-00001")
	live.Generation++
	for image, want := range map[string]string{"v2": "web-00002", "v3": "web-00003"} {
		next := service("", image)
		assert.True(t, Must(placement.Apply(next, spread, berth.Options{Live: live})).Has(placement.CodeRevisionUncertain))
		assert.Equal(t, want, selected(next))
		assert.Equal(t, want, Must(firstPods(next, berth.Options{Live: live})).AppLabel())
		assert.Empty(t, Must(placement.Apply(service("", image), spread, berth.Options{Live: live, Related: configuration(2)})))
	}

	// Knative has merged two quick edits, so the same number has to be written again.
	live.Status.ObservedGeneration++
	again := placed(service("", "v2"), berth.Options{Live: live})
	assert.Equal(t, "web-00002", selected(again))
	assert.NotEqual(t, live.Spec.Template.Annotations, again.Spec.Template.Annotations)
}

func TestOwnRevisionNames(t *testing.T) {
	live := deployed(placed(service("name: web-blue", "v1"), berth.Options{}), "web-blue")
	assert.Equal(t, "web-blue", selected(placed(service("name: web-blue", "v1"), berth.Options{Live: live})))
	assert.Equal(t, "web-00008", selected(placed(service("", "v2"), berth.Options{Live: live, Related: configuration(7)})))
	_, err := placement.Apply(service("", "v2"), spread, berth.Options{Live: live})
	Invalid(t, err, "options.Related")
	_, err = firstPods(service("", "v2"), berth.Options{Live: live})
	Invalid(t, err, "options.Related")
	_, err = placement.Apply(service("name: web-blue", "v2"), spread, berth.Options{Live: live})
	Invalid(t, err, "spec.template.metadata.name")
	assert.Equal(t, "web-blue", Must(firstPods(live, berth.Options{})).AppLabel())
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
		live := deployed(placed(service("name: web-blue", "v1"), berth.Options{}), "web-blue")
		tc.add(&live.Spec.Template)
		_, err := placement.Apply(service("name: web-blue", "v1"), spread, berth.Options{Live: live})
		assert.Equal(t, tc.refused, err != nil, "%s: %v", name, err)
	}
}

func TestBadInputLeavesTheServiceAlone(t *testing.T) {
	other := service("", "v1")
	other.Name = "other"
	for field, tc := range map[string]struct {
		obj     *unstructured.Unstructured
		options berth.Options
	}{
		"spec.template.metadata.name":                  {obj: Object(manifest, "name: other-1", "v1")},
		"spec.template.metadata.labels[tier]":          {obj: Object(manifest, "labels: {tier: 1}", "v1")},
		"spec.template.metadata.labels[app]":           {obj: Object(manifest, "labels: {app: a b}", "v1")},
		"spec.template.metadata.Labels":                {obj: Object(manifest, "Labels: {app: a}", "v1")},
		"spec.template.spec":                           {obj: Object("{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: a}}")},
		"apiVersion":                                   {obj: Object("{apiVersion: serving.knative.dev/v1beta1, kind: Service}")},
		"live.metadata.name":                           {Object(manifest, "", "v1"), berth.Options{Live: other}},
		"spec.template.spec.topologySpreadConstraints": {Object(manifest, "", "v1"), berth.Options{Cluster: berth.Cluster{Knative: berth.Knative{Features: map[string]string{}}}}},
	} {
		before := tc.obj.DeepCopy()
		_, err := placement.Apply(tc.obj, spread, tc.options)
		Invalid(t, err, field)
		assert.Equal(t, before, tc.obj)
	}
}

func firstPods(obj runtime.Object, options berth.Options) (placement.Pods, error) {
	roles, err := placement.Roles(obj, options)
	if err != nil {
		return placement.Pods{}, err
	}
	return roles[0].Pods, nil
}

func configuration(generation int) []runtime.Object {
	return []runtime.Object{Object("{apiVersion: serving.knative.dev/v1, kind: Configuration, metadata: {name: web, generation: %d}}", generation)}
}

const (
	predictor = "predictor: {sklearn: {storageUri: 's3://m/1'}}"
	both      = predictor + ", transformer: {containers: [{name: c, image: t}]}"
)

func kserveManifest(metadata, spec, status string) string {
	if status != "" {
		status = ", status: {" + status + "}"
	}
	return fmt.Sprintf("{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, %s}, spec: {%s}%s}", metadata, spec, status)
}

func created(revision string) string {
	return "components: {predictor: {latestReadyRevision: m-predictor-00002, latestCreatedRevision: " + revision + "}}"
}

// selectedApps lists the app label in the constraint of the predictor, the workers and the transformer.
func selectedApps(obj any) string {
	var apps []string
	for _, spec := range []any{At(obj, "spec", "predictor"), At(obj, "spec", "predictor", "workerSpec"), At(obj, "spec", "transformer")} {
		if app, ok := At(spec, "topologySpreadConstraints", 0, "labelSelector", "matchLabels", "app").(string); ok {
			apps = append(apps, app)
		}
	}
	return strings.Join(apps, " ")
}

func TestTypedAndUnstructuredComponentsGiveTheSame(t *testing.T) {
	text := kserveManifest("", "explainer: {minReplicas: 0, containers: [{name: c}]}, "+both, created("m-predictor-00003"))
	typed, loose := Parse[v1beta1.InferenceService]("%s", text), Object("%s", text)
	typed.APIVersion, typed.Kind = "", ""
	Must(placement.Apply(typed, spread, berth.Options{}))
	Must(placement.Apply(loose, spread, berth.Options{}))
	assert.Equal(t, "m-predictor-00004 m-transformer-00001", selectedApps(typed))
	assert.Equal(t, At(typed, "spec"), At(Parse[v1beta1.InferenceService]("%s", Must(json.Marshal(loose))), "spec"))
	assert.Empty(t, typed.Kind)
}
