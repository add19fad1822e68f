package update_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/config"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
	"github.com/berth/berth/rollout/update"
)

// rollOn takes a service to its end, or fails at the first error.
func rollOn(t *testing.T, cluster *rollouttest.Cluster, desired runtime.Object, policy rollout.Policy) (turns []rollout.Turn) {
	t.Helper()
	services := []update.Service{{Desired: desired}}
	for range 500 {
		turn, err := update.Next(services, Must(cluster.List("ml", Must(update.Reads(services, update.Options{}))...)), policy, update.Options{})
		require.NoError(t, err)
		turns = append(turns, turn)
		if turn.Step.Ends() {
			break
		}
		require.NoError(t, trial.Send(cluster, turn.Writes))
		cluster.Tick()
	}
	require.Equal(t, rollout.ActionDone, turns[len(turns)-1].Step.Action, trial.Steps(turns))
	return turns
}

func withGPUs(t *testing.T, gpus int) *rollouttest.Cluster {
	cluster := rollouttest.New(rollouttest.Options{Delay: 1})
	require.NoError(t, cluster.Apply(trial.GPUNode("n0", gpus), Object("{apiVersion: v1, kind: Namespace, metadata: {name: ml}}")))
	return cluster
}

func liveOf(cluster *rollouttest.Cluster, like *unstructured.Unstructured) *unstructured.Unstructured {
	resource, _ := meta.UnsafeGuessKindToResource(like.GroupVersionKind())
	return &Must(cluster.List("ml", rollout.Read{Resource: resource}))[0].(*unstructured.UnstructuredList).Items[0]
}

func TestOthersAnnotationsStayWhenTheManifestHasNone(t *testing.T) {
	cluster, first := withGPUs(t, 3), trial.Model(trial.Knative, "m", 1, 2)
	rollOn(t, cluster, first, rollout.Policy{})
	require.NoError(t, cluster.Apply(Patched(liveOf(cluster, first), []byte(`{"metadata":{"annotations":{"theirs":"kept"}}}`))))

	rollOn(t, cluster, trial.Model(trial.Knative, "m", 2, 2), rollout.Policy{})
	assert.Equal(t, "kept", liveOf(cluster, first).GetAnnotations()["theirs"])
}

func TestTheManualsMaxStepIsIdleOnADeployment(t *testing.T) {
	policy := Must(config.Load(Must(os.ReadFile("../../examples/testdata/all-settings.yaml")))).Policy
	cluster := withGPUs(t, 3)
	rollOn(t, cluster, trial.Model(trial.Raw, "m", 1, 2), policy)
	turns := rollOn(t, cluster, trial.Model(trial.Raw, "m", 2, 2), policy)
	assert.True(t, turns[0].Findings.Has(rollout.CodeMaxStepIdle))
}

func TestAnEnvEntryOfTheWrongTypeIsNotQuoted(t *testing.T) {
	for _, env := range []string{"[TOKEN=hunter2]", "[{name: TOKEN, value: [hunter2]}]", "{TOKEN: hunter2}"} {
		containers := Must(yaml.YAMLToJSON([]byte("{spec: {template: {spec: {containers: [{name: db, image: db, env: " + env + "}]}}}}")))
		desired := Patched(Sample("statefulset"), containers)
		_, err := nextOf(desired, rollout.NewPolicy(), 9, asStored(Sample("statefulset"), ""))
		require.ErrorContains(t, err, "containers[0].env", env)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

// KServe v0.20 defaults the protocol of the format vLLM to v2.
func TestVLLMsDefaultProtocol(t *testing.T) {
	const service = `{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, namespace: ml},
  spec: {predictor: {minReplicas: 1, model: {modelFormat: {name: vLLM}, storageUri: "s3://m"%s}}}}`
	cluster := withGPUs(t, 1)
	require.NoError(t, cluster.Apply(Object(service, ", protocolVersion: v2"), Object(`{apiVersion: serving.kserve.io/v1alpha1, kind: ServingRuntime, metadata: {name: r, namespace: ml},
  spec: {protocolVersions: [v2], supportedModelFormats: [{name: vLLM, autoSelect: true}], containers: [{name: kserve-container, image: vllm}]}}`)))
	for range 30 {
		cluster.Tick()
	}

	assert.Equal(t, []string{"give m its final settings", "done"}, trial.Steps(rollOn(t, cluster, Object(service, ""), rollout.Policy{})))
}

func TestALabelThatAWebhookRewritesEndsTheRolloutAllTheSame(t *testing.T) {
	cluster := withGPUs(t, 3)
	services := []update.Service{{Desired: Patched(trial.Model(trial.Knative, "m", 1, 1), []byte(`{"metadata":{"labels":{"team":"ML"}}}`))}}
	var turn rollout.Turn
	for range 40 {
		turn = Must(update.Next(services, Must(cluster.List("ml", Must(update.Reads(services, update.Options{}))...)), rollout.Policy{}, update.Options{}))
		for _, write := range turn.Writes {
			write.Body = bytes.ReplaceAll(write.Body, []byte(`"team":"ML"`), []byte(`"team":"ml"`))
			require.NoError(t, cluster.Write(write))
		}
		cluster.Tick()
	}
	assert.Equal(t, rollout.ActionDone, turn.Step.Action)
	assert.True(t, turn.Findings.Has(rollout.CodeTemplateAltered))
}

func TestTheStandInForWhatKServeMakes(t *testing.T) {
	desired := Object(`{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, namespace: ml},
  spec: {predictor: {containers: [{name: transformer-container, image: t}, {name: kserve-container, image: m}]}}}`)
	dryRuns := Must(update.DryRuns([]update.Service{{Desired: desired}}, nil, update.Options{SkipRoom: true}))
	own, standIn := dryRuns[0], dryRuns[1]
	assert.Equal(t, 1, bytes.Count(standIn.Body, []byte("kserve-container")))

	denial := func(webhook string) error {
		return apierrors.NewBadRequest(`admission webhook "` + webhook + `" denied the request`)
	}
	assert.Error(t, own.Refusal(denial("policy.example.com")))
	assert.NoError(t, standIn.Refusal(denial("policy.example.com")), "the real object may pass")
	assert.Error(t, standIn.Refusal(denial("validation.webhook.serving.knative.dev")))
}
