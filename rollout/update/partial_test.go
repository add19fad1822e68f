package update_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/internal/check"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/tree"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/update"
)

func everyKind() map[string]*unstructured.Unstructured {
	const containers = "containers: [{name: server, image: example.com/m:1, resources: {limits: {nvidia.com/gpu: 1}}}]"
	isvc := func(mode string) *unstructured.Unstructured {
		return Object(`{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, namespace: ml, annotations: {serving.kserve.io/deploymentMode: %s}},
  spec: {predictor: {minReplicas: 2, %s}}}`, mode, containers)
	}
	kinds := map[string]*unstructured.Unstructured{"serverless": isvc("Serverless"), "raw": isvc("RawDeployment"), "knative": Object(`{apiVersion: serving.knative.dev/v1, kind: Service,
  metadata: {name: m, namespace: ml}, spec: {template: {metadata: {annotations: {autoscaling.knative.dev/min-scale: "2"}}, spec: {%s}}}}`, containers)}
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

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// somePods returns any of the pods that a workload's controller might have made by now, with its template's annotations or older ones.
func somePods(random *rand.Rand, live *unstructured.Unstructured) (pods []runtime.Object) {
	size, template := 1, At(live, "spec", "template")
	if live.GetKind() == "LeaderWorkerSet" {
		size, template = 3, At(live, "spec", "leaderWorkerTemplate", "leaderTemplate")
	}
	for i := range random.IntN(5 * size) {
		pod := Object(`{apiVersion: v1, kind: Pod, metadata: {name: %s-%d%s, namespace: ml, uid: u, resourceVersion: "1", annotations: {leaderworkerset.sigs.k8s.io/size: "%d"},
  labels: {app: %[1]s, track: stable, serving.knative.dev/service: %[1]s, serving.kserve.io/inferenceservice: %[1]s, component: predictor, controller-revision-hash: %[5]s, leaderworkerset.sigs.k8s.io/name: %[1]s,
    leaderworkerset.sigs.k8s.io/group-index: "%[2]d", leaderworkerset.sigs.k8s.io/group-key: k%[2]d, leaderworkerset.sigs.k8s.io/worker-index: "%[6]d"}},
  spec: {nodeName: %[7]q, containers: [{name: server, resources: {limits: {nvidia.com/gpu: 1}}}]}, status: {conditions: [{type: Ready, status: %[8]q}]}}`,
			live.GetName(), i/size, []string{"", "-1", "-2"}[i%size], size, oneOf(random, "r1", "r2"), i%size, oneOf(random, "a", "a", "a", "gone", ""), oneOf(random, "True", "True", "True", "False"))
		if annotations, has := At(template, "metadata", "annotations").(map[string]any); has && random.IntN(2) == 0 {
			for key, value := range annotations {
				Must(0, unstructured.SetNestedField(pod.Object, value, "metadata", "annotations", key))
			}
		}
		if random.IntN(12) == 0 {
			pod.SetDeletionTimestamp(&metav1.Time{Time: metav1.Unix(1, 0).Time})
		}
		if random.IntN(8) > 0 {
			pods = append(pods, pod)
		}
	}
	return pods
}

// A look may catch a controller at any point, so the pods and the status are drawn anew for each turn.
func TestAnyPartialStateGetsAStepOrANamedRefusal(t *testing.T) {
	kinds, actions := everyKind(), map[rollout.Action]int{}
	for seed := range uint64(400) {
		random, policy := rand.New(rand.NewPCG(seed, 0)), rollout.NewPolicy()
		old := kinds[oneOf(random, tree.SortedKeys(kinds)...)]
		service := update.Service{Desired: Object("%s", strings.NewReplacer(`:1"`, oneOf(random, `:1"`, `:2"`, `:2"`), `"replicas":`, oneOf(random, `"replicas":`, `"replicas":`, `"replicas":1`)).Replace(string(Must(old.MarshalJSON()))))}
		live := oneOf(random, nil, old.DeepCopy(), old.DeepCopy(), old.DeepCopy())
		if random.IntN(5) == 0 {
			service.Replaces = old.GetName()
			service.Desired.(*unstructured.Unstructured).SetName("next")
		}
		for range 4 {
			observed := []runtime.Object{&corev1.PodList{}, &corev1.PodList{}, &schedulingv1.PriorityClassList{}, Object("{apiVersion: v1, kind: Namespace, metadata: {name: ml}}"),
				Object(`{apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: 99, memory: 1Ti, pods: 110, nvidia.com/gpu: %d}, conditions: [{type: Ready, status: "True"}]}}`, oneOf(random, 0, 4, 9, 99))}
			if observed = append(observed, somePods(random, cmp.Or(live, old))...); live != nil {
				live.SetUID("u")
				observed = append(observed, asStored(live, oneOf(random, "", oldStatus, "observedGeneration: 1, currentRevision: r1, updateRevision: r1, "+oldStatus, "observedGeneration: 1, currentRevision: r1, updateRevision: r2, replicas: 3")))
			}
			chosen := Must(oneOf(random, policy, policy, policy.MinReady(1), policy.AllowDowntime(), policy.PauseAt(50), policy.Abort()).Build())
			options := update.Options{ReadRoom: random.IntN(2) == 0, Capacity: oneOf(random, nil, rollout.PodCapacity(1), rollout.PodCapacity(6))}
			var turn rollout.Turn
			var err error
			require.NotPanics(t, func() {
				_, _ = update.Preview([]update.Service{service}, observed, chosen, options)
				turn, err = update.Next([]update.Service{service}, observed, chosen, options)
			}, "seed %d", seed)
			if err != nil {
				require.NotEmpty(t, check.Problems(err), "seed %d: %v", seed, err)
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
					live = Object("%s", Must(jsonpatch.MergePatch(Must(live.MarshalJSON()), write.Body)))
				}
			}
		}
	}
	for _, action := range []rollout.Action{rollout.ActionCreate, rollout.ActionScale, rollout.ActionRemove, rollout.ActionWait, rollout.ActionBlocked, rollout.ActionDone} {
		assert.NotZero(t, actions[action], action)
	}
}
