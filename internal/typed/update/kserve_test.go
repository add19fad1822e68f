package update_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
)

// Whole rollouts are tested on the real controllers, in internal/e2e. These tests fix the writes.
const (
	kserveService = `{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, namespace: ml, resourceVersion: "5"},
  spec: {predictor: {minReplicas: 2, sklearn: {storageUri: 's3://m/%d'}, %s}, %s}, status: {components: {predictor: {latestRolledoutRevision: m-predictor-00001}}}}`
	kserveLabels = "namespace: ml, labels: {serving.kserve.io/inferenceservice: m, component: predictor, serving.knative.dev/revision: m-predictor-00001," +
		" serving.knative.dev/configurationGeneration: '00001'}"
	// The GPU comes from the ServingRuntime, so only the pod shows it.
	kservePod = `{apiVersion: v1, kind: Pod, metadata: {` + kserveLabels + `}, spec: {containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]}, status: {conditions: [{type: Ready, status: "True"}]}}`
)

func cluster(live runtime.Object, gpus int) []runtime.Object {
	return []runtime.Object{live, Object(kservePod), Object(kservePod),
		Object(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: m-predictor, ` + kserveLabels + `}, status: {latestCreatedRevisionName: m-predictor-00001,
  latestReadyRevisionName: m-predictor-00001, traffic: [{revisionName: m-predictor-00001, percent: 100}], conditions: [{type: RoutesReady, status: "True"}]}}`),
		Object(`{apiVersion: serving.knative.dev/v1, kind: Revision, metadata: {name: m-predictor-00001, ` + kserveLabels + `,
  annotations: {autoscaling.knative.dev/min-scale: "2", autoscaling.knative.dev/max-scale: "2"}}}`),
		Object("{apiVersion: v1, kind: ResourceQuota, metadata: {namespace: ml}, spec: {hard: {requests.nvidia.com/gpu: %d}}}", gpus),
	}
}

var (
	byQuota    = trial.Options{SkipRoom: true}
	rawByQuota = trial.Options{SkipRoom: true, Cluster: InMode(berth.RawDeployment)}
)

func TestFirstWrite(t *testing.T) {
	const serverless = "canaryTrafficPercent: 0, sklearn: {storageUri: 's3://m/2'}"
	for name, tc := range map[string]struct {
		options trial.Options
		gpus    int
		want    string
		writes  string
	}{
		"too little room": {byQuota, 4, "{" + serverless + "}", "[PATCH inferenceservices/m POST deployments/m-predictor-00002-deployment]"},
		"room for all":    {byQuota, 5, "{" + serverless + "}", "[PATCH inferenceservices/m]"},
		"a Deployment":    {rawByQuota, 3, "{maxReplicas: 2, sklearn: {storageUri: 's3://m/2'}, deploymentStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}}}", "[PATCH inferenceservices/m]"},
	} {
		t.Run(name, func(t *testing.T) {
			typed := func(version int) runtime.Object {
				return Parse[v1beta1.InferenceService](kserveService, version, "", "")
			}
			turn := Must(trial.Next(typed(2), cluster(typed(1), tc.gpus), rollout.Policy{}, tc.options))
			loose := Must(trial.Next(Object(kserveService, 2, "", ""), cluster(Object(kserveService, 1, "", ""), tc.gpus), rollout.Policy{}, tc.options))
			assert.Equal(t, turn.Step, loose.Step)
			assert.Equal(t, At(Parse[any]("%s", turn.Writes[0].Body), "spec"), At(Parse[any]("%s", loose.Writes[0].Body), "spec"))
			require.Equal(t, tc.writes, fmt.Sprint(turn.Writes))
			predictor := At(Parse[any]("%s", turn.Writes[0].Body), "spec", "predictor").(map[string]any)
			assert.Equal(t, "ec448850ea6a", At(predictor, "annotations", "berth.berth.github.io/goal"), "another digest would roll every service out again")
			delete(predictor, "annotations")
			Is(t, tc.want, predictor)
		})
	}
}

func TestNothingBeginsUnlessAllCanFinish(t *testing.T) {
	const transformer = "transformer: {containers: [{image: t, resources: {limits: {nvidia.com/gpu: 1}}}]}"
	for gpus, others := range map[int]string{3: "", 4: transformer} {
		turn := Must(trial.Next(Object(kserveService, 2, "", others), cluster(Object(kserveService, 1, "", ""), gpus), rollout.Policy{}, byQuota))
		assert.Contains(t, turn.Step.String(), "needs 4, has 3 in the quota")
		assert.Empty(t, turn.Writes)
	}
}

func TestWhatCannotBeRolledOut(t *testing.T) {
	for field, predictor := range map[string]string{"spec.predictor.canaryTrafficPercent": "canaryTrafficPercent: 10", "spec.predictor.workerSpec": "workerSpec: {}"} {
		_, err := trial.Next(Object(kserveService, 2, predictor, ""), cluster(Object(kserveService, 1, "", ""), 9), rollout.Policy{}, byQuota)
		Invalid(t, err, field)
	}
	_, err := trial.Preview(Object(kserveService, 2, "", ""), nil, Must(rollout.NewPolicy().PauseAt(10).Build()), rawByQuota)
	Invalid(t, err, "policy")

	// Reads has then left Knative's objects out.
	serverless := Object(kserveService, 1, "", "")
	serverless.Object["status"] = map[string]any{"deploymentMode": "Knative"}
	_, err = trial.Next(Object(kserveService, 2, "", ""), []runtime.Object{serverless}, rollout.Policy{}, rawByQuota)
	Invalid(t, err, "cluster.defaultMode")
}

func TestCanaryTrafficWaitsForTheNewRevisionToBeTheLatestReadyOne(t *testing.T) {
	desired, before := Object(kserveService, 2, "", ""), cluster(Object(kserveService, 1, "", ""), 4)
	live := Patched(before[0], Must(trial.Next(desired, before, rollout.Policy{}, byQuota)).Writes[0].Body)
	const goal = "berth.berth.github.io/goal"
	third, digest := strings.ReplaceAll(kserveLabels, "00001", "00003"), At(live, "spec", "predictor", "annotations", goal).(string)
	newPod := Object("%s", strings.ReplaceAll(kservePod, "00001", "00003"))
	newPod.SetAnnotations(map[string]string{goal: digest})
	for latestReady, want := range map[string]string{"m-predictor-00002": "wait for the traffic to move", "m-predictor-00003": "send 50% of the traffic to m-predictor-00003"} {
		observed := append([]runtime.Object{live, newPod,
			Object(`{apiVersion: serving.knative.dev/v1, kind: Revision, metadata: {name: m-predictor-00003, resourceVersion: "9", %s,
  annotations: {%s: %q, autoscaling.knative.dev/min-scale: "1", autoscaling.knative.dev/max-scale: "1"}}}`, third, goal, digest),
			Object(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: m-predictor, %s},
  spec: {traffic: [{latestRevision: true, percent: 0}, {revisionName: m-predictor-00001, percent: 100}]},
  status: {latestCreatedRevisionName: m-predictor-00003, latestReadyRevisionName: %s, conditions: [{type: RoutesReady, status: "True"}],
    traffic: [{revisionName: %[2]s, percent: 0}, {revisionName: m-predictor-00001, percent: 100}]}}`, kserveLabels, latestReady),
		}, before[1], before[2], before[4], before[5])
		assert.Equal(t, want, Must(trial.Next(desired, observed, rollout.Policy{}, byQuota)).Step.String())
	}
}

func TestADeploymentThatShrinksKeepsItsFirstPlan(t *testing.T) {
	util, raw := Must(rollout.NewPolicy().Strategy(rollout.StrategyResourceUtil).Build()), rawByQuota
	deployment := Object(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: m-predictor, resourceVersion: "7", ` + kserveLabels + `}}`)
	first := func(annotations string) (*unstructured.Unstructured, rollout.Turn, error) {
		live := Object(strings.Replace(kserveService, "minReplicas: 2", "minReplicas: 3", 1), 1, annotations, "")
		turn, err := trial.Next(Object(kserveService, 2, annotations, ""), []runtime.Object{live, deployment, Object(kservePod), Object(kservePod), Object(kservePod)}, util, raw)
		return live, turn, err
	}
	const strategy = "{type: RollingUpdate, rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}}"
	live, cut, err := first("")
	require.NoError(t, err)
	require.Equal(t, "[PATCH deployments/m-predictor PATCH inferenceservices/m]", fmt.Sprint(cut.Writes))
	assert.Equal(t, map[string]string{"berth.berth.github.io/cut": `{"v":1,"data":{"goal":"ec448850ea6a","from":3,"to":2}}`}, Patched(deployment, cut.Writes[0].Body).GetAnnotations())
	after := []runtime.Object{Patched(deployment, cut.Writes[0].Body), Patched(live, cut.Writes[1].Body), Object(kservePod), Object(kservePod)}
	Is(t, strategy, At(Patched(after[1], Must(trial.Next(Object(kserveService, 2, "", ""), after, util, raw)).Writes[0].Body), "spec", "predictor", "deploymentStrategy"))

	live, both, err := first("annotations: {serving.kserve.io/autoscalerClass: none}")
	require.NoError(t, err)
	Is(t, strategy, At(Patched(live, both.Writes[0].Body), "spec", "predictor", "deploymentStrategy"))

	_, _, err = first("annotations: {serving.kserve.io/autoscalerClass: external}")
	Invalid(t, err, "metadata.annotations[serving.kserve.io/autoscalerClass]")
}

func TestAnUnwantedComponentGoesLast(t *testing.T) {
	observed := cluster(Object(kserveService, 1, "", "transformer: {containers: [{image: t}]}"), 9)
	observed[3].(*unstructured.Unstructured).Object["spec"] = *Parse[any](`template: {metadata: {annotations: {autoscaling.knative.dev/min-scale: "2"}}, spec: {}}`)
	observed[4].(*unstructured.Unstructured).SetAnnotations(map[string]string{"autoscaling.knative.dev/min-scale": "2"})
	observed = append(observed, Object("%s", strings.ReplaceAll(kservePod, "predictor", "transformer")))
	turn := Must(trial.Next(Object(kserveService, 1, "", ""), observed, rollout.Policy{}, byQuota))
	assert.Equal(t, "transformer: stop all pods of m-transformer", fmt.Sprint(turn.Component, ": ", turn.Step))
	Is(t, `{metadata: {resourceVersion: "5"}, spec: {transformer: null}}`, Parse[any]("%s", turn.Writes[0].Body))
}

func TestARevisionThatIsDrainedGetsNoCanaryTraffic(t *testing.T) {
	// KServe has seen the second revision take over, just before a canary of 0% took the traffic back.
	live := Object(strings.Replace(kserveService, "m-predictor-00001", "m-predictor-00002", 1), 2, "canaryTrafficPercent: 0", "")
	observed, second := cluster(live, 9), strings.ReplaceAll(kserveLabels, "00001", "00002")
	observed[3] = Object(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: m-predictor, %s},
  spec: {traffic: [{latestRevision: true, percent: 0}, {revisionName: m-predictor-00001, percent: 100}]},
  status: {latestCreatedRevisionName: m-predictor-00002, latestReadyRevisionName: m-predictor-00002, conditions: [{type: RoutesReady, status: "True"}],
    traffic: [{revisionName: m-predictor-00002, percent: 0}, {revisionName: m-predictor-00001, percent: 100}]}}`, kserveLabels)
	observed = append(observed, Object("%s", strings.ReplaceAll(kservePod, "00001", "00002")),
		Object(`{apiVersion: serving.knative.dev/v1, kind: Revision, metadata: {name: m-predictor-00002, resourceVersion: "9", %s}}`, second))
	turn := Must(trial.Next(Object(kserveService, 3, "", ""), observed, rollout.Policy{}, byQuota))
	assert.Equal(t, "stop all pods of m-predictor-00002 [PATCH revisions/m-predictor-00002]", fmt.Sprint(turn.Step, " ", turn.Writes))
}
