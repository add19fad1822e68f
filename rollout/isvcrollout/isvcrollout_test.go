package isvcrollout_test

import (
	"fmt"
	"testing"

	"github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/isvcrollout"
)

// Whole rollouts are tested on the real controllers, in internal/e2e. These tests fix the writes.
const (
	service = `{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, namespace: ml, resourceVersion: "5"},
  spec: {predictor: {minReplicas: 2, sklearn: {storageUri: 's3://m/%d'}, %s}, %s}, status: {components: {predictor: {latestRolledoutRevision: m-predictor-00001}}}}`
	labels = "namespace: ml, labels: {serving.kserve.io/inferenceservice: m, component: predictor, serving.knative.dev/revision: m-predictor-00001}"
	// The GPU comes from the ServingRuntime, so only the pod shows it.
	pod = `{apiVersion: v1, kind: Pod, metadata: {` + labels + `}, spec: {containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]}, status: {conditions: [{type: Ready, status: "True"}]}}`
)

func cluster(live runtime.Object, gpus int) []runtime.Object {
	return []runtime.Object{live, Object(pod), Object(pod),
		Object(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: m-predictor, ` + labels + `}, status: {latestCreatedRevisionName: m-predictor-00001,
  latestReadyRevisionName: m-predictor-00001, traffic: [{revisionName: m-predictor-00001, percent: 100}], conditions: [{type: RoutesReady, status: "True"}]}}`),
		Object(`{apiVersion: serving.knative.dev/v1, kind: Revision, metadata: {name: m-predictor-00001, ` + labels + `,
  annotations: {autoscaling.knative.dev/min-scale: "2", autoscaling.knative.dev/max-scale: "2"}}}`),
		Object("{apiVersion: v1, kind: ResourceQuota, metadata: {namespace: ml}, spec: {hard: {requests.nvidia.com/gpu: %d}}}", gpus),
	}
}

func TestFirstWrite(t *testing.T) {
	const serverless = "canaryTrafficPercent: 0, sklearn: {storageUri: 's3://m/2'}"
	for name, tc := range map[string]struct {
		options isvcrollout.Options
		gpus    int
		want    string
		code    berth.Code
	}{
		"born small":   {isvcrollout.Options{}, 4, "{minReplicas: 1, maxReplicas: 1, " + serverless + "}", rollout.CodeSpecBoundsDiffer},
		"true bounds":  {isvcrollout.Options{TrueBounds: true}, 4, "{" + serverless + "}", rollout.CodeBornAtFullSize},
		"a Deployment": {isvcrollout.Options{DefaultMode: berth.RawDeployment}, 3, "{maxReplicas: 2, sklearn: {storageUri: 's3://m/2'}, deploymentStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}}", ""},
	} {
		t.Run(name, func(t *testing.T) {
			typed := func(version int) runtime.Object { return Parse[v1beta1.InferenceService](service, version, "", "") }
			turn := Must(isvcrollout.Next(typed(2), cluster(typed(1), tc.gpus), rollout.Policy{}, tc.options))
			assert.Equal(t, turn, Must(isvcrollout.Next(Object(service, 2, "", ""), cluster(Object(service, 1, "", ""), tc.gpus), rollout.Policy{}, tc.options)))
			assert.Equal(t, fmt.Sprintf("[%s]", tc.code), fmt.Sprint(Codes(turn.Findings)))
			require.Len(t, turn.Writes, 1)
			predictor := At(Parse[any]("%s", turn.Writes[0].Body), "spec", "predictor").(map[string]any)
			assert.Contains(t, predictor["annotations"], "berth.berth.github.io/goal")
			delete(predictor, "annotations")
			Is(t, tc.want, predictor)
		})
	}
}

func TestNothingBeginsUnlessAllCanFinish(t *testing.T) {
	const transformer = "transformer: {containers: [{image: t, resources: {limits: {nvidia.com/gpu: 1}}}]}"
	for gpus, others := range map[int]string{3: "", 4: transformer} {
		turn := Must(isvcrollout.Next(Object(service, 2, "", others), cluster(Object(service, 1, "", ""), gpus), rollout.Policy{}, isvcrollout.Options{}))
		assert.Contains(t, turn.Step.String(), "needs 4, has 3 in the quota")
		assert.Empty(t, turn.Writes)
	}
}

func TestWhatCannotBeRolledOut(t *testing.T) {
	for field, predictor := range map[string]string{"spec.predictor.canaryTrafficPercent": "canaryTrafficPercent: 10", "spec.predictor.workerSpec": "workerSpec: {}"} {
		_, err := isvcrollout.Next(Object(service, 2, predictor, ""), cluster(Object(service, 1, "", ""), 9), rollout.Policy{}, isvcrollout.Options{})
		Invalid(t, err, field)
	}
	_, err := isvcrollout.Next(Object(service, 2, "", ""), nil, Must(rollout.NewPolicy().Abort().Build()), isvcrollout.Options{DefaultMode: berth.RawDeployment})
	Invalid(t, err, "policy")
}
