package update_test

import (
	"cmp"
	"fmt"
	"math/rand"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/sorted"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/update"
)

func everyKind() map[string]*unstructured.Unstructured {
	kinds := map[string]*unstructured.Unstructured{}
	for _, platform := range trial.Platforms {
		kinds[string(platform)] = trial.Model(platform, "m", 1, 2)
	}
	for _, name := range []string{"deployment", "statefulset", "leaderworkerset", "multinode"} {
		kinds[name] = Sample(name)
	}
	return kinds
}

func TestAServiceThatIsNotThereGetsNoWriteButItsCreation(t *testing.T) {
	for name, desired := range everyKind() {
		leaving := asStored(desired.DeepCopy(), "")
		leaving.SetDeletionTimestamp(&metav1.Time{Time: metav1.Unix(1, 0).Time})
		for _, tc := range []struct {
			policy   rollout.PolicyBuilder
			pods     int
			observed []runtime.Object
			want     rollout.Action
			writes   int
		}{
			{rollout.NewPolicy(), 99, nil, rollout.ActionCreate, 1},
			{rollout.NewPolicy(), 1, nil, rollout.ActionBlocked, 0},
			{rollout.NewPolicy().AllowDowntime(), 1, nil, rollout.ActionBlocked, 0},
			{rollout.NewPolicy(), 99, []runtime.Object{leaving}, rollout.ActionWait, 0},
		} {
			t.Run(fmt.Sprint(name, " ", tc.want), func(t *testing.T) {
				turn, err := update.Next([]update.Service{{Desired: desired}}, tc.observed, Must(tc.policy.Build()), update.Options{Capacity: rollout.PodCapacity(tc.pods)})
				require.NoError(t, err)
				assert.Equal(t, tc.want, turn.Step.Action, turn.Step)
				assert.Len(t, turn.Writes, tc.writes)
			})
		}
	}
}

// somePods returns any of the pods that a workload's controller might have made by now, with its template's annotations or older ones.
func somePods(random *rand.Rand, live *unstructured.Unstructured) (pods []runtime.Object) {
	size, template := 1, At(live, "spec", "template")
	if live.GetKind() == "LeaderWorkerSet" {
		size, template = 3, At(live, "spec", "leaderWorkerTemplate", "leaderTemplate")
	}
	for i := range random.Intn(5 * size) {
		pod := Object(`{apiVersion: v1, kind: Pod, metadata: {name: %s-%d%s, namespace: ml, uid: u, resourceVersion: "1", annotations: {leaderworkerset.sigs.k8s.io/size: "%d"},
  labels: {app: %[1]s, track: stable, serving.knative.dev/service: %[1]s, serving.kserve.io/inferenceservice: %[1]s, component: predictor, controller-revision-hash: %[5]s, leaderworkerset.sigs.k8s.io/name: %[1]s,
    leaderworkerset.sigs.k8s.io/group-index: "%[2]d", leaderworkerset.sigs.k8s.io/group-key: k%[2]d, leaderworkerset.sigs.k8s.io/worker-index: "%[6]d"}},
  spec: {nodeName: %[7]q, containers: [{name: server, resources: {limits: {nvidia.com/gpu: 1}}}]}, status: {conditions: [{type: Ready, status: %[8]q}]}}`,
			live.GetName(), i/size, []string{"", "-1", "-2"}[i%size], size, Pick(random, "r1", "r2"), i%size, Pick(random, "a", "a", "a", "gone", ""), Pick(random, "True", "True", "True", "False"))
		if annotations, has := At(template, "metadata", "annotations").(map[string]any); has && random.Intn(2) == 0 {
			for key, value := range annotations {
				Must(0, unstructured.SetNestedField(pod.Object, value, "metadata", "annotations", key))
			}
		}
		if random.Intn(12) == 0 {
			pod.SetDeletionTimestamp(&metav1.Time{Time: metav1.Unix(1, 0).Time})
		}
		if random.Intn(8) > 0 {
			pods = append(pods, pod)
		}
	}
	return pods
}

// A look may catch a controller at any point, so the pods and the status are drawn anew for each turn.
func TestAnyPartialStateGetsAStepOrANamedRefusal(t *testing.T) {
	kinds, actions := everyKind(), map[rollout.Action]int{}
	for seed := range int64(400) {
		random, policy := rand.New(rand.NewSource(seed)), rollout.NewPolicy()
		old := kinds[Pick(random, sorted.Keys(kinds)...)]
		service := update.Service{Desired: Object("%s", strings.NewReplacer(`:1"`, Pick(random, `:1"`, `:2"`, `:2"`), `"replicas":`, Pick(random, `"replicas":`, `"replicas":`, `"replicas":1`)).Replace(string(Must(old.MarshalJSON()))))}
		live := Pick(random, nil, old.DeepCopy(), old.DeepCopy(), old.DeepCopy())
		if random.Intn(5) == 0 {
			service.Replaces = old.GetName()
			service.Desired.(*unstructured.Unstructured).SetName("next")
		}
		for range 4 {
			observed := oneNode(Pick(random, 0, 4, 9, 99))
			observed = append(observed, somePods(random, cmp.Or(live, old))...)
			if live != nil {
				live.SetUID("u")
				observed = append(observed, asStored(live, Pick(random, "", oldStatus, "observedGeneration: 1, currentRevision: r1, updateRevision: r1, "+oldStatus, "observedGeneration: 1, currentRevision: r1, updateRevision: r2, replicas: 3")))
			}
			chosen := Must(Pick(random, policy, policy, policy.MinReady(1), policy.AllowDowntime(), policy.PauseAt(50), policy.Abort()).Build())
			options := update.Options{SkipRoom: random.Intn(2) == 0, Capacity: Pick(random, nil, rollout.PodCapacity(1), rollout.PodCapacity(6))}
			var turn rollout.Turn
			var err error
			require.NotPanics(t, func() {
				_, _ = update.Preview([]update.Service{service}, observed, chosen, options)
				turn, err = update.Next([]update.Service{service}, observed, chosen, options)
			}, "seed %d", seed)
			if err != nil {
				require.ErrorAs(t, err, new(*berth.InvalidError), "seed %d", seed)
				continue
			}
			actions[turn.Step.Action]++
			if turn.Step.Ends() {
				require.Empty(t, turn.Writes, "seed %d", seed)
			} else if turn.Step.Action != rollout.ActionWait && service.Replaces == "" {
				require.NotEmpty(t, turn.Writes, "seed %d: %s: %s", seed, old.GetKind(), turn.Step)
			}
			for _, write := range turn.Writes {
				if write.Method == http.MethodPatch && write.Name == old.GetName() {
					live = Patched(live, write.Body)
				}
			}
		}
	}
	for _, action := range []rollout.Action{rollout.ActionCreate, rollout.ActionScale, rollout.ActionRemove, rollout.ActionWait, rollout.ActionBlocked, rollout.ActionDone} {
		assert.NotZero(t, actions[action], action)
	}
}
