package update_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/record"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/update"
)

func asStored(obj *unstructured.Unstructured, status string) *unstructured.Unstructured {
	obj.SetResourceVersion("7")
	obj.SetUID("u")
	obj.SetGeneration(1)
	obj.Object["status"] = Object("{kind: a, status: {%s}}", status).Object["status"]
	return obj
}

// groupPods returns two groups of three, of which so many pods are ready.
func groupPods(ready int, stamp string) (pods []runtime.Object) {
	for i := range 6 {
		pods = append(pods, Object(`{apiVersion: v1, kind: Pod, metadata: {name: giant-%d-%d, namespace: ml, annotations: {leaderworkerset.sigs.k8s.io/size: "3", %s: %q},
  labels: {leaderworkerset.sigs.k8s.io/name: giant, leaderworkerset.sigs.k8s.io/group-index: "%[1]d", leaderworkerset.sigs.k8s.io/group-key: k%[1]d, leaderworkerset.sigs.k8s.io/worker-index: "%[2]d"}},
  spec: {containers: [{name: %[6]s, resources: {limits: {nvidia.com/gpu: 1}}}]}, status: {conditions: [{type: Ready, status: %[5]q}]}}`,
			i/3, i%3, record.Goal, stamp, map[bool]string{false: "False", true: "True"}[i < ready], map[bool]string{false: "shard", true: "server"}[i%3 == 0]))
	}
	return pods
}

func nextOf(desired runtime.Object, policy rollout.PolicyBuilder, gpus int, observed ...runtime.Object) (rollout.Turn, error) {
	return update.Next([]update.Service{{Desired: desired}}, observed, Must(policy.Build()), update.Options{Capacity: Resources("nvidia.com/gpu", fmt.Sprint(gpus))})
}

const oldStatus = "replicas: 2, readyReplicas: 2, updatedReplicas: 2, conditions: [{type: Available, status: 'True'}]"

func TestAGroupIsReadyOnlyWithItsWorkers(t *testing.T) {
	live := asStored(Sample("leaderworkerset"), oldStatus)
	assert.Equal(t, "give giant its final settings", Must(nextOf(Sample("leaderworkerset"), rollout.NewPolicy(), 6, append(groupPods(6, ""), live)...)).Step.String())
	for _, pods := range [][]runtime.Object{groupPods(4, ""), groupPods(6, "")[:4]} {
		assert.Equal(t, rollout.ReasonPodsStarting, Must(nextOf(Sample("leaderworkerset"), rollout.NewPolicy(), 6, append(pods, live)...)).Step.Reason)
	}
}

func TestOnlyANewerLeaderWorkerSetSurges(t *testing.T) {
	desired := Sample("leaderworkerset", "giant:1", "giant:2")
	for _, tc := range []struct {
		status   string
		gpus     int
		minReady int
		want     string
	}{
		{"observedGeneration: 1, " + oldStatus, 9, 2, `"maxSurge":1,"maxUnavailable":0,"partition":2`},
		{"observedGeneration: 1, " + oldStatus, 8, 2, "nvidia.com/gpu: needs 9, has 8; lower minReady to 1"},
		{oldStatus, 9, 2, "the controller stops a pod before it starts another; lower minReady to 1"},
		{oldStatus, 9, 1, `"maxSurge":0,"maxUnavailable":1,"partition":2`},
	} {
		turn := Must(nextOf(desired, rollout.NewPolicy().MinReady(tc.minReady), tc.gpus, append(groupPods(6, ""), asStored(Sample("leaderworkerset"), tc.status))...))
		said := turn.Step.String()
		for _, write := range turn.Writes {
			said += string(write.Body)
		}
		assert.Contains(t, said, tc.want)
	}
}

func TestThePlanOfAPartition(t *testing.T) {
	observed := append(groupPods(6, ""), asStored(Sample("leaderworkerset"), "observedGeneration: 1, "+oldStatus))
	for minReady, want := range map[int]string{2: "[2/1@33 1/1@50 1/2@66 0/2@100]", 1: "[1/0@0 1/1@50 0/1@100 0/2@100]"} {
		plans, err := update.Preview([]update.Service{{Desired: Sample("leaderworkerset", "giant:1", "giant:2")}}, observed, Must(rollout.NewPolicy().MinReady(minReady).Build()), update.Options{Capacity: rollout.PodCapacity(9)})
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(plans[0].Plan.Stages()))
	}
}

// oneNode returns an empty cluster, with all that a certain answer on its room needs.
func oneNode(gpus int) []runtime.Object {
	return []runtime.Object{trial.GPUNode("a", gpus), Object("{apiVersion: v1, kind: Namespace, metadata: {name: ml}}"), &schedulingv1.PriorityClassList{}, &corev1.PodList{}, &corev1.PodList{}}
}

func TestCountsOfGroupsAreCalledSo(t *testing.T) {
	live := asStored(Sample("leaderworkerset"), oldStatus)
	assert.Equal(t, "wait for 2 groups of giant to be ready (pod giant-1-1: NotReady)", Must(nextOf(Sample("leaderworkerset"), rollout.NewPolicy(), 6, append(groupPods(4, ""), live)...)).Step.String())

	observed := oneNode(2)
	for kind, says := range map[string]struct{ refusal, room string }{
		"leaderworkerset": {"no new group fits", "0 new groups"},
		"statefulset":     {"only 2 of 3 new pods", "2 new pods"},
	} {
		services, options := []update.Service{{Desired: Sample(kind)}}, update.Options{}
		turn := Must(update.Next(services, observed, rollout.Policy{}, options))
		assert.Contains(t, turn.Step.String(), says.refusal)
		assert.Contains(t, fmt.Sprint(turn.Room), says.room)
		_, err := update.Preview(services, observed, rollout.Policy{}, options)
		assert.ErrorContains(t, err, says.refusal)
	}
}

func TestAGivenCostIsThatOfOnePodOfAGroup(t *testing.T) {
	services := []update.Service{{Desired: Sample("leaderworkerset"), Costs: map[berth.Component]corev1.ResourceList{"": Resources("nvidia.com/gpu", "2")}}}
	turn := Must(update.Next(services, oneNode(12), rollout.Policy{}, update.Options{}))
	assert.Contains(t, fmt.Sprint(turn.Room), "2 new groups")
}

func TestAnAbortRestoresLabelsAndAnnotations(t *testing.T) {
	const meta = "namespace: ml"
	live := asStored(Sample("leaderworkerset", meta, meta+", labels: {version: one, blank: ''}, annotations: {note: old}"), "observedGeneration: 1, "+oldStatus)
	desired := Sample("leaderworkerset", "giant:1", "giant:2", meta, meta+", labels: {version: two, blank: x, added: z}, annotations: {note: new}")
	var leases runtime.Object = &coordinationv1.LeaseList{}
	take := func(policy rollout.PolicyBuilder) {
		turn := Must(nextOf(desired, policy, 9, append(groupPods(6, ""), live, leases)...))
		require.NotEmpty(t, turn.Writes, turn.Step)
		if first := turn.Writes[0]; first.Method == http.MethodPost {
			leases = asStored(Object("%s", first.Body), "")
		}
		live = Patched(live, turn.Writes[len(turn.Writes)-1].Body)
	}
	take(rollout.NewPolicy())
	require.Equal(t, desired.GetLabels(), live.GetLabels())
	require.NoError(t, unstructured.SetNestedField(live.Object, "midway", "metadata", "labels", "stranger"))
	take(rollout.NewPolicy().Abort())
	assert.Equal(t, map[string]string{"version": "one", "blank": "", "stranger": "midway"}, live.GetLabels())
	assert.Equal(t, "old", live.GetAnnotations()["note"])
}

func TestANegativeCountInTheLiveObjectIsRefused(t *testing.T) {
	for field, line := range map[string]string{"replicas": "replicas: -1", "updateStrategy.rollingUpdate.partition": "updateStrategy: {rollingUpdate: {partition: -1}}"} {
		_, err := nextOf(Sample("statefulset"), rollout.NewPolicy(), 9, asStored(Sample("statefulset", "replicas: 3", line), ""))
		Invalid(t, err, "observed[StatefulSet].spec."+field)
	}
}

func TestWhatCannotBeUpdatedIsRefused(t *testing.T) {
	for _, tc := range []struct {
		name  string
		edit  []string
		field string
	}{
		{"llmisvc", nil, "kind"},
		{"job", nil, "kind"},
		{"deployment", []string{"replicas: 4", "paused: true"}, "spec.paused"},
		{"deployment", []string{"replicas: 4", "strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 0}}"}, "spec.strategy"},
		{"statefulset", []string{"replicas: 3", "ordinals: {start: 5}"}, "spec.ordinals.start"},
		{"leaderworkerset", []string{"size: 3", "size: 3\n    volumeClaimTemplates: [{metadata: {name: data}}]"}, "spec.leaderWorkerTemplate.volumeClaimTemplates"},
		{"statefulset", []string{"replicas: 3", "updateStrategy: {type: OnDelete}"}, "spec.updateStrategy.type"},
		{"statefulset", []string{"replicas: 3", "updateStrategy: {rollingUpdate: {partition: 2}}"}, "spec.updateStrategy.rollingUpdate.partition"},
		{"multinode", []string{"workerSpec: {pipelineParallelSize: 3}", ""}, "spec.predictor.workerSpec"},
		{"multinode", []string{"  predictor:", "  transformer: {containers: [{image: a}]}\n  predictor:"}, "spec.transformer"},
	} {
		var observed []runtime.Object
		if tc.field != "kind" {
			observed = append(observed, asStored(Sample(tc.name), ""))
		}
		_, err := nextOf(Sample(tc.name, tc.edit...), rollout.NewPolicy(), 9, observed...)
		Invalid(t, err, tc.field)
	}
	_, err := nextOf(Sample("llmisvc"), rollout.NewPolicy(), 9)
	assert.ErrorContains(t, err, "an LLMInferenceService cannot be rolled out: it has no strategy to set")

	for field, desired := range map[string]runtime.Object{"options.Replaces": Sample("statefulset"), "spec.replicas": Sample("deployment", "replicas: 4", "replicas: 0")} {
		_, err = update.Next([]update.Service{{Desired: desired, Replaces: "earlier"}}, nil, rollout.Policy{}, update.Options{})
		Invalid(t, err, field)
	}
}
