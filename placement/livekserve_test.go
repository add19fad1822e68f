package placement_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
)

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

func inferenceService(metadata, spec, status string) *unstructured.Unstructured {
	return Object("%s", kserveManifest(metadata, spec, status))
}

func mode(name string) string { return "annotations: {serving.kserve.io/deploymentMode: " + name + "}" }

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

func TestApply(t *testing.T) {
	type options = berth.Options
	labelling := Object(`{apiVersion: serving.kserve.io/v1alpha1, kind: ServingRuntime, metadata: {name: r},
  spec: {labels: {app: runtime}, supportedModelFormats: [{name: sklearn, autoSelect: true}]}}`)
	for name, tc := range map[string]struct {
		obj     *unstructured.Unstructured
		options options
		want    string
		code    berth.Code
	}{
		"serverless by default": {inferenceService("", both, ""), options{}, "m-predictor-00001 m-transformer-00001", ""},
		"raw by default":        {inferenceService("", both, ""), options{Cluster: InMode(berth.RawDeployment)}, "isvc.m-predictor isvc.m-transformer", ""},
		"the annotation wins":   {inferenceService(mode("Knative"), predictor, ""), options{Cluster: InMode(berth.RawDeployment)}, "m-predictor-00001", ""},
		"the status wins":       {inferenceService(mode("Serverless"), predictor, "deploymentMode: Standard"), options{}, "isvc.m-predictor", ""},
		"workers":               {inferenceService(mode("Standard"), "predictor: {name: v2, workerSpec: {}}", ""), options{}, "isvc.m-v2-predictor isvc.m-v2-predictor-worker", ""},
		"own labels":            {inferenceService("labels: {app: all}", predictor+", transformer: {labels: {app: own}}", ""), options{}, "all own", ""},
		"the runtime's label":   {inferenceService("", both, ""), options{Related: []runtime.Object{labelling}}, "runtime m-transformer-00001", ""},
		"old suffix":            {inferenceService("", predictor, ""), options{Cluster: berth.Cluster{KServe: berth.KServe{DefaultSuffix: true}}}, "m-predictor-default-00001", ""},
		"old suffix, seen":      {inferenceService("", predictor, created("m-predictor-default-00003")), options{}, "m-predictor-default-00004", ""},
		"a transformer is new":  {inferenceService("", both, ""), options{Live: inferenceService("uid: u", predictor, created("m-predictor-00003"))}, "m-predictor-00004 m-transformer-00001", ""},
		"resumed":               {inferenceService("", predictor, ""), options{Live: inferenceService("annotations: {serving.kserve.io/stop: 'true'}", predictor, created("m-predictor-00003"))}, "m-predictor-00001", ""},
		"just created":          {inferenceService("", predictor, ""), options{Live: inferenceService("uid: u", predictor, "")}, "m-predictor-00002", placement.CodeRevisionUncertain},
		"ModelMesh":             {inferenceService(mode("ModelMesh"), both, ""), options{}, "m-transformer-00001", placement.CodeModelMeshSkipped},
		"canaries":              {inferenceService(mode("Standard"), predictor+", canary: [{}]", ""), options{}, "isvc.m-predictor", placement.CodeSelectorMayMatchNothing},
		"a long host name":      {inferenceService(mode("Standard")+", namespace: "+strings.Repeat("n", 52), predictor, ""), options{}, "isvc.m-predictor", placement.CodeHostNameTooLong},
	} {
		t.Run(name, func(t *testing.T) {
			findings, err := placement.Apply(tc.obj, spread, tc.options)
			require.NoError(t, err)
			assert.Equal(t, tc.want, selectedApps(tc.obj))
			others := slices.DeleteFunc(Codes(findings), func(code berth.Code) bool { return code == placement.CodeCountsOldPods })
			assert.Equal(t, fmt.Sprintf("[%s]", tc.code), fmt.Sprint(others))
			assert.Equal(t, !strings.Contains(strings.Fields(tc.want)[0], "-0000"), len(others) < len(Codes(findings)), "only a revision's name tells old pods from new")
			once := tc.obj.DeepCopy()
			Must(placement.Apply(tc.obj, spread, tc.options))
			assert.Equal(t, once, tc.obj)
		})
	}
}

func TestTheCuresForCountingOldPodsWork(t *testing.T) {
	byHash := Parse[corev1.TopologySpreadConstraint]("{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, matchLabelKeys: [pod-template-hash]}")
	for _, cured := range []placement.SpreadBuilder{placement.NewSpread().SelectBy(placement.ByApp).Require("zone", 1).SelectBy(placement.ByStableLabels), placement.NewSpread().Add(*byHash)} {
		assert.Empty(t, Must(placement.Apply(inferenceService(mode("Standard"), predictor, ""), Must(cured.Build()), berth.Options{})))
	}
}

func TestOnlyAChangedComponentMovesOn(t *testing.T) {
	live := inferenceService("uid: u", both, "")
	Must(placement.Apply(live, spread, berth.Options{}))
	live.Object["status"] = At(inferenceService("", "", "components: {predictor: {latestCreatedRevision: m-predictor-00001}, transformer: {latestCreatedRevision: m-transformer-00001}}"), "status")
	for want, next := range map[string]*unstructured.Unstructured{
		"m-predictor-00001 m-transformer-00001": inferenceService("", strings.Replace(both, "predictor: {", "predictor: {canaryTrafficPercent: 5, ", 1), ""),
		"m-predictor-00001 m-transformer-00002": inferenceService("", strings.Replace(both, "image: t", "image: t2", 1), ""),
		"m-predictor-00002 m-transformer-00002": inferenceService("labels: {team: a}", both, ""),
	} {
		assert.Empty(t, Must(placement.Apply(next, spread, berth.Options{Live: live})))
		assert.Equal(t, want, selectedApps(next))
	}
}

func TestBadInputLeavesTheInferenceServiceAlone(t *testing.T) {
	long := inferenceService(mode("Standard"), both, "")
	long.SetName(strings.Repeat("a", 47))
	for field, obj := range map[string]*unstructured.Unstructured{
		"metadata.annotations[serving.kserve.io/deploymentMode]": inferenceService(mode("serverless"), both, ""),
		"metadata.name":             long,
		"metadata.labels[app]":      inferenceService("labels: {app: a b}", both, ""),
		"spec.predictor":            inferenceService("", "transformer: {}", ""),
		"spec.predictor.workerSpec": inferenceService("", "predictor: {workerSpec: {}}", ""),
		"spec.transformer.topologySpreadConstraints[0].maxSkew": inferenceService("", predictor+", transformer: {topologySpreadConstraints: [{topologyKey: z, whenUnsatisfiable: DoNotSchedule}]}", ""),
		"status.components[predictor].latestCreatedRevision":    inferenceService("", both, created("other-00001")),
	} {
		before := obj.DeepCopy()
		_, err := placement.Apply(obj, spread, berth.Options{})
		Invalid(t, err, field)
		assert.Equal(t, before, obj)
	}
	assert.Len(t, Must(placement.Roles(inferenceService(mode("ModelMesh"), both, ""), berth.Options{})), 1)
	_, err := placement.Roles(inferenceService("", predictor, ""), berth.Options{Roles: []string{"transformer"}})
	Invalid(t, err, "options.Roles[0]")
}

func TestALaggingStatusIsReported(t *testing.T) {
	apply := func(obj, live *unstructured.Unstructured) []berth.Code {
		return Codes(Must(placement.Apply(obj, spread, berth.Options{Live: live})))
	}
	uncertain, status := []berth.Code{placement.CodeRevisionUncertain}, "observedGeneration: 1, "+created("m-predictor-00001")
	assert.Equal(t, uncertain, apply(inferenceService("uid: u", predictor, ""), nil))
	assert.Empty(t, apply(inferenceService("", predictor, ""), inferenceService("uid: u, generation: 2", predictor, status)))
}

func TestAnOwnSelectorOnARevisionIsReported(t *testing.T) {
	obj := inferenceService("uid: u", `predictor: {sklearn: {}, topologySpreadConstraints: [
  {maxSkew: 1, topologyKey: z, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: m-predictor-00001}}}]}`, created("m-predictor-00001"))
	assert.Equal(t, []berth.Code{placement.CodeSelectorMayMatchNothing}, Codes(Must(placement.Apply(obj, placement.Spread{}, berth.Options{}))))
}

func TestLiveMustBeOfTheSameNamespace(t *testing.T) {
	options := berth.Options{Live: inferenceService("namespace: b", predictor, "")}
	_, err := placement.Apply(inferenceService("namespace: a", predictor, ""), spread, options)
	Invalid(t, err, "live.metadata.namespace")
	_, err = placement.Apply(inferenceService("", predictor, ""), spread, options)
	assert.NoError(t, err)
}

func TestPodsAreThoseThatApplySelected(t *testing.T) {
	live := inferenceService("uid: u", predictor, created("m-predictor-00001"))
	options := berth.Options{Live: live}
	assert.Equal(t, "m-predictor-00001", Must(firstPods(live, berth.Options{})).AppLabel())
	next := inferenceService("", predictor, "")
	Must(placement.Apply(next, spread, options))
	assert.Equal(t, [2]string{"m-predictor-00002", "m-predictor-00002"}, [2]string{selectedApps(next), Must(firstPods(next, options)).AppLabel()})
}

var spread = Must(placement.NewSpread().SelectBy(placement.ByApp).Require("zone", 1).Build())

func firstPods(obj runtime.Object, options berth.Options) (placement.Pods, error) {
	roles, err := placement.Roles(obj, options)
	if err != nil {
		return placement.Pods{}, err
	}
	return roles[0].Pods, nil
}
