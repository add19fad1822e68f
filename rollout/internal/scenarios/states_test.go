package scenarios_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/record"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/rollouttest"
)

func TestWhatIsLeftOfADeletedServiceIsWaitedFor(t *testing.T) {
	onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
		s := deployed(t, platform, plainly(platform, 1, 2, "", "")).within(2, 0).to(plainly(platform, 2, 2, "", ""))
		s.delete(s.resource(), "m")
		turn := s.turn()
		assert.Equal(t, "wait for what is left of the deleted service to go", turn.Step.String())
		assert.Empty(t, turn.Writes)
		assert.Equal(t, 1, creations(s.finish()))
	})
}

func TestTheFinalizerOfAnEarlierReleaseComesOffADeletedService(t *testing.T) {
	onEach(t, serverless, func(t *testing.T, platform trial.Platform) {
		s := deployed(t, platform, plainly(platform, 1, 1, "", "")).within(1, 0).to(plainly(platform, 2, 1, "", ""))
		require.NoError(t, s.Write(berth.Write{
			Method: http.MethodPatch, Resource: resources["revisions"], Namespace: "ml", Name: s.census().Revisions[0], Body: []byte(`{"metadata":{"finalizers":["` + record.Outage + `"]}}`),
		}))
		s.delete(s.resource(), "m")
		s.settle()
		require.Len(t, s.list("revisions"), 1)
		writes := s.turn().Writes
		require.NoError(t, trial.Send(s, writes))
		s.settle()
		assert.Empty(t, append(s.list("revisions"), s.list("services")...))
	})
}

func TestOnePageOfSeveralIsRefused(t *testing.T) {
	s := deployed(t, trial.Knative, plainly(trial.Knative, 1, 2, "", ""))
	s.finish()
	for i := range s.Reads() {
		observed := s.Observe(s)
		page := observed[i].(*unstructured.UnstructuredList)
		last := page.DeepCopy()
		page.SetContinue("more")
		_, err := s.Next(observed)
		Invalid(t, err, fmt.Sprintf("observed[%d].metadata.continue", i))
		assert.ErrorContains(t, err, page.GetKind())

		page.Items = nil
		assert.Equal(t, "done", Must(s.Next(append(observed, last))).Step.String(), "all pages")
	}
	_, err := s.Next(append(s.Observe(s), &corev1.PodList{ListMeta: metav1.ListMeta{Continue: "more"}}))
	assert.ErrorContains(t, err, "PodList is one page")
}

func TestTrafficGoesBackWhenTheNewRevisionLosesAllItsPods(t *testing.T) {
	onEach(t, serverless, func(t *testing.T, platform trial.Platform) {
		s := deployed(t, platform, plainly(platform, 1, 4, "", "")).within(5, 4).to(plainly(platform, 2, 4, "", ""))
		s.Policy = s.Policy.PauseAt(75)
		s.runUntil(nil)
		revisions := s.census().Revisions
		require.Equal(t, map[string]int{revisions[0]: 2, revisions[1]: 3}, s.census().Ready)

		s.broken, s.Policy, s.minReady = "model:2", rollout.NewPolicy(), 0
		s.settle()
		back := s.runUntil(func(rollout.Turn) bool { return s.census().Ready[revisions[0]] == 4 })
		assert.Equal(t, "send 100% of the traffic to "+revisions[0], back[0].Step.String())
		s.settle()
		assert.Equal(t, map[string]int{revisions[0]: 100}, s.census().Traffic)
		assert.Equal(t, map[string]int{revisions[0]: 4}, s.census().Ready)
		assert.Contains(t, s.turn().Step.String(), "wait for 1 pod of "+revisions[1]+" to be ready (pod "+revisions[1])

		s.broken, s.minReady = "", 4
		s.finish()
		assert.Equal(t, revisions, s.census().Revisions)
	})
}

func TestARevisionThatWasRemovedGetsNoRelease(t *testing.T) {
	onEach(t, serverless, func(t *testing.T, platform trial.Platform) {
		next := plainly(platform, 2, 2, "", "")
		next.SetName("next")
		s := deployed(t, platform, plainly(platform, 1, 2, "", "")).within(3, 0).to(next)
		s.Options.Replaces = "m"
		old := s.census().Revisions[0]
		turns := s.runUntil(func(turn rollout.Turn) bool { return turn.Step.Action == rollout.ActionRemove })
		require.NoError(t, trial.Send(s, turns[len(turns)-1].Writes))

		// The service and its pods have gone, and the revision has yet to be collected.
		s.Options.NewPercent = 100
		lingering := s.list("revisions")[0]
		lingering.SetLabels(map[string]string{"serving.knative.dev/service": "m", "serving.kserve.io/inferenceservice": "m", "component": "predictor"})
		require.Equal(t, old, lingering.GetName())
		s.finish()
		assert.Equal(t, "done", Must(s.Next(append(s.Observe(s), &lingering))).Step.String())
	})

	state := engine.State{RouteReady: true, Revisions: []engine.Revision{{Name: "old", Staged: true, Leaving: true}, {Name: "new", Ready: 1, MinReplicas: 1, Percent: 100, Routed: true}}}
	goal := engine.Goal{Revision: "new", MinReplicas: 1}
	assert.Equal(t, "done", Must(engine.Next(goal, state)).String())
	state.Revisions[0].Kept = true
	assert.Equal(t, "give old its final settings", Must(engine.Next(goal, state)).String(), "one that was only drained gets its own bounds back")
}

func TestKServeKeepsItsBoundsWhenLoadAsksForMore(t *testing.T) {
	for _, fewest := range []int{0, 1, 2} {
		s := deployed(t, trial.KServe, plainly(trial.KServe, 1, 4, "", "")).within(99, 0).to(plainly(trial.KServe, 2, fewest, "", ""))
		// Load has put the old revision at four pods.
		observed := s.Observe(s)
		require.NoError(t, unstructured.SetNestedField(observed[3].(*unstructured.UnstructuredList).Items[0].Object, "0", "metadata", "annotations", "autoscaling.knative.dev/min-scale"))
		require.NoError(t, trial.Send(s, Must(s.Next(observed)).Writes))

		turns := s.finish()
		require.Contains(t, trial.Steps(turns), "create the new revision with 4 pods")
		assert.EqualValues(t, fewest, At(s.live(), "spec", "predictor", "minReplicas"))
	}
}

func TestComponentsThatOneWriteStartsShareOneSparePod(t *testing.T) {
	const spec = "predictor: {minReplicas: 2, containers: [{image: p}]}, transformer: {minReplicas: 3, containers: [{image: t}]}"
	for _, capacity := range []int{10, 6} {
		s := deployed(t, trial.KServe, inference(trial.KServe, "team: a", spec)).within(capacity, 0).to(inference(trial.KServe, "team: b", spec))
		s.finish()
		assert.EqualValues(t, 3, At(s.live(), "spec", "transformer", "minReplicas"))
		assert.Equal(t, map[string]int{"m-predictor-00002": 2, "m-transformer-00002": 3}, s.census().Ready)
	}
}

func TestKServesOwnCanariesAreRefused(t *testing.T) {
	with := plainly(trial.Raw, 1, 2, "", "")
	with.Object["spec"].(map[string]any)["canary"] = *Parse[any]("[{trafficPercent: 10, predictor: {name: next}}]")
	for _, pair := range [][2]*unstructured.Unstructured{{with, plainly(trial.Raw, 1, 2, "", "")}, {plainly(trial.Raw, 2, 2, "", ""), with}} {
		_, err := trial.Call{Desired: pair[0]}.Next([]runtime.Object{pair[1]})
		Invalid(t, err, "spec.canary")
	}
}

func TestARolloutDurationOfZeroIsNone(t *testing.T) {
	for duration, accepted := range map[string]bool{"0m": true, "0s": true, "0": true, "0h0m": true, "0ms": true, "": true, "1m": false, "10s": false, "100ms": false, "soon": false} {
		desired := plainly(trial.Knative, 1, 1, "", "")
		desired.SetAnnotations(map[string]string{"serving.knative.dev/rollout-duration": duration})
		_, err := trial.Call{Desired: desired}.Next(nil)
		assert.Equal(t, accepted, err == nil, "%s: %v", duration, err)

		call := trial.Call{Desired: plainly(trial.Knative, 1, 1, "", "")}
		call.Options.Cluster = berth.Cluster{Knative: berth.Knative{Network: map[string]string{"rollout-duration": duration}}}
		_, err = call.Next(nil)
		assert.Equal(t, accepted, err == nil, "%s in the ConfigMap: %v", duration, err)
	}
}

func TestNamesStayText(t *testing.T) {
	for field, edit := range map[string]func(*trial.Call, *unstructured.Unstructured){
		"metadata.name":      func(_ *trial.Call, desired *unstructured.Unstructured) { desired.SetName("a),b in (c") },
		"metadata.namespace": func(_ *trial.Call, desired *unstructured.Unstructured) { desired.SetNamespace("../kube-system") },
		"options.Replaces":   func(call *trial.Call, _ *unstructured.Unstructured) { call.Options.Replaces = "a,b" },
	} {
		desired := plainly(trial.Knative, 1, 1, "", "")
		call := trial.Call{Desired: desired}
		edit(&call, desired)
		_, err := call.Next(nil)
		Invalid(t, err, field)
	}
}

func TestTheCoreGroupIsUnderAPI(t *testing.T) {
	assert.Equal(t, "/api/v1/namespaces/ml/pods/a", berth.Write{Method: "PATCH", Resource: resources["pods"], Namespace: "ml", Name: "a"}.Path())
	assert.Equal(t, "/apis/apps/v1/namespaces/ml/deployments", berth.Write{Method: "POST", Resource: resources["deployments"], Namespace: "ml", Name: "a"}.Path())
}

func TestKServeFinishesThoughItsPodsFillTheQuota(t *testing.T) {
	for _, replicas := range []int{1, 2} {
		s := &service{T: t, Cluster: rollouttest.New(rollouttest.Options{}), platform: trial.KServe, capacity: replicas}
		require.NoError(t, s.Apply(Object("{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: ml}, spec: {hard: {requests.nvidia.com/gpu: %d}}}", replicas)))
		assert.Contains(t, codes(s.to(plainly(trial.KServe, 1, replicas, "", "")).finish()), rollout.CodeQuotaFull)
	}
	s := deployed(t, trial.KServe, plainly(trial.KServe, 1, 1, "", "")).to(plainly(trial.KServe, 2, 1, "", ""))
	require.NoError(t, s.Apply(Object("{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: ml}, spec: {hard: {requests.nvidia.com/gpu: 1}}}")))
	s.Policy = s.Policy.AllowDowntime()
	s.finish()
	assert.Equal(t, map[string]int{"m-predictor-00002": 1}, s.census().Ready)
}

func TestARevisionThatIsOvertakenBeforeItsFirstPodShowsIsStoppedFirst(t *testing.T) {
	s := deployed(t, trial.Knative, plainly(trial.Knative, 1, 2, "", "")).within(3, 2).to(plainly(trial.Knative, 2, 2, "", ""))
	s.broken = "model:2"
	s.runUntil(func(rollout.Turn) bool { return len(s.list("pods")) == 3 })
	s.to(plainly(trial.Knative, 3, 2, "", ""))
	for ticks := 0; ; ticks++ {
		observed := s.Observe(s)
		for _, list := range observed {
			items := &list.(*unstructured.UnstructuredList).Items
			*items = slices.DeleteFunc(*items, func(item unstructured.Unstructured) bool {
				return item.GetKind() == "Pod" && strings.HasPrefix(item.GetName(), "m-00002")
			})
		}
		turn := Must(s.Next(observed))
		if creates(turn) {
			break
		}
		require.Less(t, ticks, 200)
		require.NoError(t, trial.Send(s, turn.Writes))
		s.Tick()
	}
	Is(t, "0", At(s.list("deployments")[1].Object, "spec", "replicas"))
}
