package driver_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
)

func strategyOf(deployment *unstructured.Unstructured) string {
	rolling, has, _ := unstructured.NestedMap(deployment.Object, "spec", "strategy", "rollingUpdate")
	if !has {
		return "its own"
	}
	return fmt.Sprint("+", rolling["maxSurge"], " -", rolling["maxUnavailable"])
}

func TestPrepareChoosesTheFastestStrategy(t *testing.T) {
	t.Parallel()
	policy := rollout.NewPolicy()
	for name, row := range map[string]struct {
		from, to, gpus int
		policy         rollout.PolicyBuilder
		want           string
	}{
		"all the surge that fits":    {3, 3, 5, policy, "+2 -0"},
		"no more than a full surge":  {2, 2, 9, policy, "+2 -0"},
		"the dip of its own default": {4, 4, 4, policy, "+0 -1"},
		"all the dip that's allowed": {4, 4, 5, policy.MinReady(1), "+1 -3"},
		"no dip where none is":       {4, 4, 5, policy.MinReady(4), "+1 -0"},
		"growth takes the spare":     {1, 2, 2, policy, "+0 -1"},
		"a smaller count frees room": {3, 2, 3, policy, "+1 -0"},
		"no surge by the policy":     {2, 2, 4, policy.Strategy(rollout.StrategyResourceUtil), "+0 -1"},
		"an outage by consent":       {1, 1, 1, policy.AllowDowntime(), "+0 -100%"},
		"no outage if a GPU is free": {1, 1, 2, policy.AllowDowntime(), "+1 -0"},
		"no room":                    {1, 1, 1, policy, ""},
		"no room for the count":      {1, 3, 2, policy.AllowDowntime(), ""},
	} {
		t.Run(name, func(t *testing.T) {
			w, desired := running(t, trial.Deployment, row.from, row.gpus), trial.Model(trial.Deployment, "m", 2, row.to)
			_, err := w.driver().Prepare(w.ctx, Must(row.policy.Build()), desired)
			assert.Zero(t, w.writes())
			if row.want == "" {
				require.ErrorAs(t, err, new(*rollout.NoFitError))
			} else {
				require.NoError(t, err)
				assert.Equal(t, row.want, strategyOf(desired))
				unstructured.RemoveNestedField(desired.Object, "spec", "strategy")
			}
			assert.Equal(t, trial.Model(trial.Deployment, "m", 2, row.to), desired)
		})
	}
}

func TestWorkloadsThatAreAppliedTogetherShareTheRoom(t *testing.T) {
	t.Parallel()
	model := func(name string, version, replicas int) *unstructured.Unstructured {
		return trial.Model(trial.Deployment, name, version, replicas)
	}
	w := newWorld(t, 3, model("a", 1, 1), model("b", 1, 1))

	a, b := model("a", 2, 1), model("b", 2, 1)
	findings, err := w.driver().Prepare(w.ctx, rollout.Policy{}, configMap("ml", "c", ""), a, b)
	require.NoError(t, err)
	assert.Equal(t, []string{"+1 -0", "+1 -0"}, []string{strategyOf(a), strategyOf(b)})
	assert.False(t, findings[1].Has(rollout.CodeRoomUncertain))
	assert.True(t, findings[2].Has(rollout.CodeRoomUncertain), "it waits for the other")

	a, b = model("a", 2, 1), model("b", 2, 2)
	_, err = w.driver().Prepare(w.ctx, rollout.Policy{}, a, b)
	require.ErrorContains(t, err, "Deployment/a: no safe rollout", "the other grows into its surge")
	assert.Equal(t, model("b", 2, 2), b)

	_, err = w.driver().Prepare(w.ctx, rollout.Policy{}, model("a", 2, 1), model("b", 1, 2))
	require.ErrorContains(t, err, "Deployment/a: no safe rollout", "so it does with the same template")
}

func TestPrepareLeavesAloneWhatItCannotImprove(t *testing.T) {
	w := running(t, trial.Deployment, 1, 2)
	for field, value := range map[string]any{"paused": true, "strategy": map[string]any{"type": "Recreate"}} {
		desired := trial.Model(trial.Deployment, "m", 2, 1)
		require.NoError(t, unstructured.SetNestedField(desired.Object, value, "spec", field))
		before := desired.DeepCopy()
		findings, err := w.driver().Prepare(w.ctx, rollout.Policy{}, desired)
		require.NoError(t, err)
		assert.Equal(t, before, desired)
		assert.Equal(t, field == "paused", findings[0].Has(rollout.CodeNotPrepared))
	}
}

func TestAClaimThatComesWithTheWorkloadCounts(t *testing.T) {
	w := running(t, trial.Deployment, 1, 2)
	desired := trial.Model(trial.Deployment, "m", 2, 1)
	volumes := []any{map[string]any{"name": "weights", "persistentVolumeClaim": map[string]any{"claimName": "weights"}}}
	require.NoError(t, unstructured.SetNestedSlice(desired.Object, volumes, "spec", "template", "spec", "volumes"))
	claim := Object("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: ml, name: weights}, spec: {accessModes: [ReadWriteMany]}}")
	_, err := w.driver().Prepare(w.ctx, rollout.Policy{}, desired)
	require.ErrorContains(t, err, "does not exist")
	_, err = w.driver().Prepare(w.ctx, rollout.Policy{}, desired, claim)
	require.NoError(t, err)
}

func TestAnAuditHasEachWorkloadOnceWithItsCure(t *testing.T) {
	t.Parallel()
	var workloads []runtime.Object
	for name, platform := range map[string]trial.Platform{"a": trial.Knative, "b": trial.KServe, "c": trial.Raw, "d": trial.Deployment, "e": trial.StatefulSet} {
		workloads = append(workloads, trial.Model(platform, name, 1, 1))
	}
	w := newWorld(t, 7, append(workloads, trial.Model(trial.Deployment, "f", 1, 2))...)
	audit := func() (lines []string) {
		for _, a := range Must(w.driver().Audit(w.ctx, "")) {
			lines = append(lines, fmt.Sprintf("%s %s %d/%d", a.Name, a.Verdict, a.MinReady, a.Replicas))
		}
		return lines
	}
	assert.Equal(t, []string{"a stuck 0/1", "b stuck 0/1", "c stuck 0/1", "d stuck 0/1", "e stuck 0/1", "f dips 1/2"}, audit())
	assert.Equal(t, "room on the nodes for 1 more pod of 1 nvidia.com/gpu", Must(w.driver().Audit(w.ctx, "ml"))[3].Cure)
	require.NoError(t, w.Apply(trial.GPUNode("n1", 1)))
	assert.Equal(t, []string{"a fits 1/1", "b fits 1/1", "c fits 1/1", "d fits 1/1", "e stuck 0/1", "f fits 2/2"}, audit())
	assert.Zero(t, w.writes())
}

func TestAnEarlierPreparedStrategyIsNoConsent(t *testing.T) {
	t.Parallel()
	live := trial.Model(trial.Deployment, "m", 1, 2)
	require.NoError(t, unstructured.SetNestedField(live.Object, "100%", "spec", "strategy", "rollingUpdate", "maxUnavailable"))
	w, desired := newWorld(t, 3, live), trial.Model(trial.Deployment, "m", 2, 2)
	_, err := w.driver().Prepare(w.ctx, rollout.Policy{}, desired)
	require.NoError(t, err)
	assert.Equal(t, "+1 -0", strategyOf(desired))
}

func TestADipUnderAnAutoscalerIsAShare(t *testing.T) {
	t.Parallel()
	autoscaler := Object("{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {namespace: ml, name: m}, spec: {minReplicas: 3, maxReplicas: 5, scaleTargetRef: {kind: Deployment, name: m}}}")
	w, desired := newWorld(t, 3, trial.Model(trial.Deployment, "m", 1, 3), autoscaler), trial.Model(trial.Deployment, "m", 2, 1)
	_, err := w.driver().Prepare(w.ctx, Must(rollout.NewPolicy().MinReady(2).Build()), desired)
	require.NoError(t, err)
	assert.Equal(t, "+1 -34%", strategyOf(desired), "the other tool sets the count to 1")
}

func TestPrepareRefusesARenamedPredictorsOutage(t *testing.T) {
	w, desired := running(t, trial.Raw, 1, 2), trial.Model(trial.Raw, "m", 2, 1)
	require.NoError(t, unstructured.SetNestedField(desired.Object, "other", "spec", "predictor", "name"))
	_, err := w.driver().Prepare(w.ctx, rollout.Policy{}, desired)
	require.ErrorContains(t, err, "allow downtime")
}
