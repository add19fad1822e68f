package isvcplacement_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/isvcplacement"
)

const (
	predictor = "predictor: {sklearn: {storageUri: 's3://m/1'}}"
	both      = predictor + ", transformer: {containers: [{name: c, image: t}]}"
)

var spread = Must(placement.NewSpread().Require("zone", 1).Build())

func manifest(metadata, spec, status string) string {
	if status != "" {
		status = ", status: {" + status + "}"
	}
	return fmt.Sprintf("{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, %s}, spec: {%s}%s}", metadata, spec, status)
}

func service(metadata, spec, status string) *unstructured.Unstructured {
	return Object("%s", manifest(metadata, spec, status))
}

func mode(name string) string { return "annotations: {serving.kserve.io/deploymentMode: " + name + "}" }

func created(revision string) string {
	return "components: {predictor: {latestReadyRevision: m-predictor-00002, latestCreatedRevision: " + revision + "}}"
}

// selected lists the app label in the constraint of the predictor, the workers and the transformer.
func selected(obj any) string {
	var apps []string
	for _, spec := range []any{At(obj, "spec", "predictor"), At(obj, "spec", "predictor", "workerSpec"), At(obj, "spec", "transformer")} {
		if app, ok := At(spec, "topologySpreadConstraints", 0, "labelSelector", "matchLabels", "app").(string); ok {
			apps = append(apps, app)
		}
	}
	return strings.Join(apps, " ")
}

func TestApply(t *testing.T) {
	type options = isvcplacement.Options
	for name, tc := range map[string]struct {
		obj     *unstructured.Unstructured
		options options
		want    string
		code    berth.Code
	}{
		"serverless by default": {service("", both, ""), options{}, "m-predictor-00001 m-transformer-00001", ""},
		"raw by default":        {service("", both, ""), options{DefaultMode: berth.RawDeployment}, "isvc.m-predictor isvc.m-transformer", ""},
		"the annotation wins":   {service(mode("Knative"), predictor, ""), options{DefaultMode: berth.RawDeployment}, "m-predictor-00001", ""},
		"the status wins":       {service(mode("Serverless"), predictor, "deploymentMode: Standard"), options{}, "isvc.m-predictor", ""},
		"workers":               {service(mode("Standard"), "predictor: {name: v2, workerSpec: {}}", ""), options{}, "isvc.m-v2-predictor isvc.m-v2-predictor-worker", ""},
		"own labels":            {service("labels: {app: all}", predictor+", transformer: {labels: {app: own}}", ""), options{}, "all own", ""},
		"the runtime's label":   {service("", both, ""), options{RuntimeLabels: map[string]string{"app": "runtime"}}, "runtime m-transformer-00001", ""},
		"old suffix":            {service("", predictor, ""), options{DefaultSuffix: true}, "m-predictor-default-00001", ""},
		"old suffix, seen":      {service("", predictor, created("m-predictor-default-00003")), options{}, "m-predictor-default-00004", ""},
		"a transformer is new":  {service("", both, ""), options{Live: service("uid: u", predictor, created("m-predictor-00003"))}, "m-predictor-00004 m-transformer-00001", ""},
		"resumed":               {service("", predictor, ""), options{Live: service("annotations: {serving.kserve.io/stop: 'true'}", predictor, created("m-predictor-00003"))}, "m-predictor-00001", ""},
		"just created":          {service("", predictor, ""), options{Live: service("uid: u", predictor, "")}, "m-predictor-00002", placement.CodeRevisionUncertain},
		"ModelMesh":             {service(mode("ModelMesh"), both, ""), options{}, "m-transformer-00001", placement.CodeModelMeshSkipped},
		"canaries":              {service(mode("Standard"), predictor+", canary: [{}]", ""), options{}, "isvc.m-predictor", placement.CodeSelectorMayMatchNothing},
		"a long host name":      {service(mode("Standard")+", namespace: "+strings.Repeat("n", 52), predictor, ""), options{}, "isvc.m-predictor", placement.CodeHostNameTooLong},
	} {
		t.Run(name, func(t *testing.T) {
			findings, err := isvcplacement.Apply(tc.obj, spread, tc.options)
			require.NoError(t, err)
			assert.Equal(t, tc.want, selected(tc.obj))
			others := slices.DeleteFunc(Codes(findings), func(code berth.Code) bool { return code == placement.CodeCountsOldPods })
			assert.Equal(t, fmt.Sprintf("[%s]", tc.code), fmt.Sprint(others))
			assert.Equal(t, !strings.Contains(strings.Fields(tc.want)[0], "-0000"), len(others) < len(Codes(findings)), "only a revision's name tells old pods from new")
			once := tc.obj.DeepCopy()
			Must(isvcplacement.Apply(tc.obj, spread, tc.options))
			assert.Equal(t, once, tc.obj)
		})
	}
}

func TestTheCuresForCountingOldPodsWork(t *testing.T) {
	byHash := Parse[corev1.TopologySpreadConstraint]("{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, matchLabelKeys: [pod-template-hash]}")
	for _, cured := range []placement.SpreadBuilder{placement.NewSpread().Require("zone", 1).SelectBy(placement.ByStableLabels), placement.NewSpread().Add(*byHash)} {
		assert.Empty(t, Must(isvcplacement.Apply(service(mode("Standard"), predictor, ""), Must(cured.Build()), isvcplacement.Options{})))
	}
}

func TestTypedAndUnstructuredGiveTheSame(t *testing.T) {
	text := manifest("", "explainer: {minReplicas: 0, containers: [{name: c}]}, "+both, created("m-predictor-00003"))
	typed, loose := Parse[v1beta1.InferenceService]("%s", text), Object("%s", text)
	typed.APIVersion, typed.Kind = "", ""
	Must(isvcplacement.Apply(typed, spread, isvcplacement.Options{}))
	Must(isvcplacement.Apply(loose, spread, isvcplacement.Options{}))
	assert.Equal(t, "m-predictor-00004 m-transformer-00001", selected(typed))
	assert.Equal(t, At(typed, "spec"), At(Parse[v1beta1.InferenceService]("%s", Must(json.Marshal(loose))), "spec"))
	assert.Empty(t, typed.Kind)
}

func TestOnlyAChangedComponentMovesOn(t *testing.T) {
	live := service("uid: u", both, "")
	Must(isvcplacement.Apply(live, spread, isvcplacement.Options{}))
	live.Object["status"] = At(service("", "", "components: {predictor: {latestCreatedRevision: m-predictor-00001}, transformer: {latestCreatedRevision: m-transformer-00001}}"), "status")
	for want, next := range map[string]*unstructured.Unstructured{
		"m-predictor-00001 m-transformer-00001": service("", strings.Replace(both, "predictor: {", "predictor: {canaryTrafficPercent: 5, ", 1), ""),
		"m-predictor-00001 m-transformer-00002": service("", strings.Replace(both, "image: t", "image: t2", 1), ""),
		"m-predictor-00002 m-transformer-00002": service("labels: {team: a}", both, ""),
	} {
		assert.Empty(t, Must(isvcplacement.Apply(next, spread, isvcplacement.Options{Live: live})))
		assert.Equal(t, want, selected(next))
	}
}

func TestBadInputLeavesTheServiceAlone(t *testing.T) {
	long := service(mode("Standard"), both, "")
	long.SetName(strings.Repeat("a", 47))
	for field, obj := range map[string]*unstructured.Unstructured{
		"metadata.annotations[serving.kserve.io/deploymentMode]": service(mode("serverless"), both, ""),
		"metadata.name":             long,
		"metadata.labels[app]":      service("labels: {app: a b}", both, ""),
		"spec.predictor":            service("", "transformer: {}", ""),
		"spec.predictor.workerSpec": service("", "predictor: {workerSpec: {}}", ""),
		"spec.transformer.topologySpreadConstraints[0].maxSkew": service("", predictor+", transformer: {topologySpreadConstraints: [{topologyKey: z, whenUnsatisfiable: DoNotSchedule}]}", ""),
		"status.components[predictor].latestCreatedRevision":    service("", both, created("other-00001")),
	} {
		before := obj.DeepCopy()
		_, err := isvcplacement.Apply(obj, spread, isvcplacement.Options{})
		Invalid(t, err, field)
		assert.Equal(t, before, obj)
	}
	_, err := isvcplacement.Pods(service(mode("ModelMesh"), both, ""), berth.Predictor, isvcplacement.Options{})
	Invalid(t, err, "spec.predictor")
	_, err = isvcplacement.Pods(service("", predictor, ""), berth.Transformer, isvcplacement.Options{})
	Invalid(t, err, "component")
}

func TestALaggingStatusIsReported(t *testing.T) {
	apply := func(obj, live *unstructured.Unstructured) []berth.Code {
		return Codes(Must(isvcplacement.Apply(obj, spread, isvcplacement.Options{Live: live})))
	}
	uncertain, status := []berth.Code{placement.CodeRevisionUncertain}, "observedGeneration: 1, "+created("m-predictor-00001")
	assert.Equal(t, uncertain, apply(service("uid: u", predictor, ""), nil))
	assert.Empty(t, apply(service("", predictor, ""), service("uid: u, generation: 2", predictor, status)))
}

func TestAnOwnSelectorOnARevisionIsReported(t *testing.T) {
	obj := service("uid: u", `predictor: {sklearn: {}, topologySpreadConstraints: [
  {maxSkew: 1, topologyKey: z, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: m-predictor-00001}}}]}`, created("m-predictor-00001"))
	assert.Equal(t, []berth.Code{placement.CodeSelectorMayMatchNothing}, Codes(Must(isvcplacement.Apply(obj, placement.Spread{}, isvcplacement.Options{}))))
}

func TestLiveMustBeOfTheSameNamespace(t *testing.T) {
	options := isvcplacement.Options{Live: service("namespace: b", predictor, "")}
	_, err := isvcplacement.Apply(service("namespace: a", predictor, ""), spread, options)
	Invalid(t, err, "live.metadata.namespace")
	_, err = isvcplacement.Apply(service("", predictor, ""), spread, options)
	assert.NoError(t, err)
}

func TestPodsAreThoseThatApplySelected(t *testing.T) {
	live := service("uid: u", predictor, created("m-predictor-00001"))
	options := isvcplacement.Options{Live: live}
	assert.Equal(t, "m-predictor-00001", Must(isvcplacement.Pods(live, berth.Predictor, isvcplacement.Options{})).AppLabel())
	next := service("", predictor, "")
	Must(isvcplacement.Apply(next, spread, options))
	assert.Equal(t, [2]string{"m-predictor-00002", "m-predictor-00002"}, [2]string{selected(next), Must(isvcplacement.Pods(next, berth.Predictor, options)).AppLabel()})
}
