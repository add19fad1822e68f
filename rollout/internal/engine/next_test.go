package engine_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/podcost"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

// held is a revision that a rollout holds at its ready pods.
func held(name string, pods, percent, replicas int) engine.Revision {
	return engine.Revision{Name: name, Ready: pods, MinReplicas: pods, MaxReplicas: pods, Percent: percent, PeakReplicas: replicas, Routed: true, Staged: true}
}

func stateOf(capacity int, revisions ...engine.Revision) engine.State {
	return engine.State{Revisions: revisions, RouteReady: true, Capacity: rollout.PodCapacity(capacity)}
}

// walk makes each step take effect at once, and returns them all.
func walk(t *testing.T, goal engine.Goal, state engine.State) string {
	var steps []string
	for range 200 {
		step, err := engine.Next(goal, state)
		require.NoError(t, err)
		require.Equal(t, step.Action == rollout.ActionBlocked, step.Err() != nil)
		steps = append(steps, step.String())
		if step.Ends() || step.Action == rollout.ActionWait {
			break
		}
		if step.Action == rollout.ActionCreate {
			goal.Revision, state.Revisions = "new", append(state.Revisions, held("new", step.Pods, 0, 0))
		}
		for i := range state.Revisions {
			switch r := &state.Revisions[i]; {
			case step.Action == rollout.ActionShift && r.Name == step.FromRevision:
				r.Percent, state.FollowsLatest = 100-step.Percent, false
			case r.Name != step.Revision:
			case step.Action == rollout.ActionShift:
				r.Percent = step.Percent
			case step.Action == rollout.ActionScale:
				*r = held(r.Name, step.Pods, r.Percent, max(r.PeakReplicas, r.Ready, step.Pods))
			case step.Action == rollout.ActionRemove:
				*r = engine.Revision{Name: r.Name, Leaving: true}
			case step.Action == rollout.ActionRelease && goal.Policy.Aborts():
				r.MinReplicas, r.MaxReplicas, r.Ready, r.Staged = r.PeakReplicas, 0, r.PeakReplicas, false
			case step.Action == rollout.ActionRelease:
				r.MinReplicas, r.MaxReplicas, r.Ready, r.Staged = goal.MinReplicas, 0, max(r.Ready, goal.MinReplicas), false
			}
		}
	}
	return strings.Join(steps, "; ")
}

func TestNext(t *testing.T) {
	policy := func(b rollout.PolicyBuilder) rollout.Policy { return Must(b.Build()) }
	base := rollout.NewPolicy()
	plain := engine.Revision{Name: "old", Ready: 1, MinReplicas: 1, Percent: 100, Routed: true}
	stuck := engine.Revision{Name: "new", Ready: 1, Starting: 1, MinReplicas: 2, Routed: true}
	unready := engine.Revision{Name: "new", Starting: 1, MinReplicas: 1, MaxReplicas: 1, Routed: true}
	following := func(state engine.State) engine.State {
		state.FollowsLatest = true
		return state
	}
	for name, tc := range map[string]struct {
		goal  engine.Goal
		state engine.State
		want  string
	}{
		"1 to 2 on 2": {engine.Goal{MinReplicas: 2}, stateOf(2, plain),
			"scale old to 1 pod; create the new revision with 1 pod; send 100% of the traffic to new; stop all pods of old; give new its final settings; done"},
		"1 to 2 on 1": {engine.Goal{MinReplicas: 2}, stateOf(1, plain), "blocked: no safe rollout from 1 to 2 replicas: pods: needs 2, has 1"},
		"a third spec": {engine.Goal{MinReplicas: 1}, stateOf(2, held("first", 1, 100, 1), held("second", 1, 0, 0)),
			"stop all pods of second; create the new revision with 1 pod; send 100% of the traffic to new; stop all pods of first; give new its final settings; done"},
		"never ready": {engine.Goal{Revision: "new", MinReplicas: 4, Policy: policy(base.MinReady(3))}, stateOf(4, held("old", 3, 100, 4), unready),
			"wait for 1 pod of new to be ready"},
		"never ready, aborted": {engine.Goal{Revision: "new", MinReplicas: 4, Policy: policy(base.MinReady(3).Abort())}, stateOf(4, held("old", 3, 100, 4), unready),
			"stop all pods of new; give old its final settings; done"},
		"three ready pods of twenty": {engine.Goal{Revision: "new", MinReplicas: 20, Policy: policy(base.PauseAt(15))}, stateOf(23, held("old", 20, 100, 20), held("new", 3, 0, 0)),
			"send 15% of the traffic to new; paused with 15% of the traffic on new"},
		"rescue on two": {engine.Goal{Revision: "new", MinReplicas: 2}, following(stateOf(2, plain, stuck)),
			"send 0% of the traffic to new; scale old to 1 pod; scale new to 1 pod; send 100% of the traffic to new; stop all pods of old; give new its final settings; done"},
		"rescue on one": {engine.Goal{Revision: "new", MinReplicas: 2}, stateOf(1, engine.Revision{Name: "old", Percent: 100, Routed: true}, stuck),
			"scale new to 1 pod; send 100% of the traffic to new; stop all pods of old; blocked: no safe rollout from 1 to 2 replicas: pods: needs 2, has 1"},
		"rescue on one, the old pod Pending": {engine.Goal{Revision: "new", MinReplicas: 2}, stateOf(1, engine.Revision{Name: "old", Starting: 1, MinReplicas: 1, MaxReplicas: 1, Percent: 100, Routed: true}, stuck),
			"send 100% of the traffic to new; scale new to 1 pod; stop all pods of old; blocked: no safe rollout from 1 to 2 replicas: pods: needs 2, has 1"},
		"rescue on one, after Knative has moved the traffic": {engine.Goal{Revision: "new", MinReplicas: 2}, stateOf(1, engine.Revision{Name: "new", Ready: 1, Starting: 1, MinReplicas: 2, Percent: 100, Routed: true}),
			"scale new to 1 pod; blocked: no safe rollout from 1 to 2 replicas: pods: needs 2, has 1"},
		"load is carried over": {engine.Goal{MinReplicas: 1, Policy: policy(base.PauseAt(0))}, stateOf(6, engine.Revision{Name: "old", Ready: 3, MinReplicas: 3, MaxReplicas: 3, PeakReplicas: 3, Autoscaled: true, Percent: 100}),
			"create the new revision with 3 pods; paused with 0% of the traffic on new"},
		"a pod still exits": {engine.Goal{Revision: "new", MinReplicas: 2}, stateOf(3, engine.Revision{Name: "old", Ready: 1, Terminating: 1, MinReplicas: 1, MaxReplicas: 1, PeakReplicas: 2, Percent: 50}, held("new", 1, 50, 0)),
			"wait for pods of old to exit"},
		"too late to abort": {engine.Goal{Revision: "new", MinReplicas: 1, Policy: policy(base.Abort())}, stateOf(2, held("new", 1, 100, 0)),
			"blocked: the old revision is gone, or has left the route; roll out its manifest anew"},
		"an abort after an outage": {engine.Goal{Revision: "new", MinReplicas: 1, Policy: policy(base.Abort())}, stateOf(1, engine.Revision{Name: "old", Percent: 100, Leaving: true}, unready),
			"blocked: the old revision is gone, or has left the route; roll out its manifest anew"},
		"three with traffic": {engine.Goal{MinReplicas: 1}, stateOf(9, held("a", 1, 40, 0), held("b", 1, 30, 0), held("c", 1, 30, 0)),
			"blocked: more than two revisions have traffic; gather it on one or two first"},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tc.want, walk(t, tc.goal, tc.state)) })
	}
}

func TestAPreviewShowsThePause(t *testing.T) {
	for percent, want := range map[int]string{0: "[1/1@0 1/1@100 0/1@100]", 50: "[1/1@0 1/1@50 1/1@100 0/1@100]"} {
		goal := engine.Goal{MinReplicas: 1, Policy: Must(rollout.NewPolicy().PauseAt(percent).Build())}
		assert.Equal(t, want, fmt.Sprint(Must(engine.Preview(goal, stateOf(2, held("old", 1, 100, 1)))).Stages()))
	}
}

func TestRollbackAtNinetyPercentIsStaged(t *testing.T) {
	goal := engine.Goal{Revision: "new", MinReplicas: 21, Policy: Must(rollout.NewPolicy().Abort().Build())}
	steps := walk(t, goal, stateOf(22, held("old", 3, 10, 21), held("new", 19, 90, 19)))
	assert.True(t, strings.HasPrefix(steps, "send 15% of the traffic to old; scale new to 18 pods; scale old to 4 pods; send 20% "), steps)
	assert.True(t, strings.HasSuffix(steps, "scale old to 21 pods; send 100% of the traffic to old; stop all pods of new; give old its final settings; done"), steps)
}

func TestNextTrustsTheRouteAndTheQuota(t *testing.T) {
	goal, state := engine.Goal{Revision: "new", MinReplicas: 2}, stateOf(3, held("old", 2, 50, 2), held("new", 1, 50, 0))
	state.RouteReady = false
	assert.Equal(t, "wait for the traffic to move", walk(t, goal, state))

	state.RouteReady, state.Quota.Free = true, rollout.PodCapacity(0)
	assert.Equal(t, "scale old to 1 pod; wait for the quota to show its free room", walk(t, goal, state))

	state.Now = time.Unix(2, 0)
	goal.Policy = Must(rollout.NewPolicy().Deadline(time.Unix(1, 0)).Build())
	assert.Equal(t, "blocked: the deadline passed while waiting for the quota to show its free room", walk(t, goal, state))
}

func TestNextRefusesBadState(t *testing.T) {
	state := stateOf(-1, engine.Revision{Name: "old", Ready: -1, Percent: 99})
	state.Quota.Allowed = Resources(gpu, "1")
	goal := engine.Goal{Revision: "absent", MinReplicas: 2, MaxReplicas: 1, Policy: Must(rollout.NewPolicy().Deadline(time.Unix(1, 0)).Build())}
	goal.Fields.Bounds = field.NewPath("minReplicas")
	_, err := engine.Next(goal, state)
	Invalid(t, err, "minReplicas", "options.Now", "state.Revisions[0]", "state.Revisions", "goal.Revision", "options.Capacity", "goal.Cost")
}

func TestPodCost(t *testing.T) {
	spec := Parse[corev1.PodSpec](`
overhead: {cpu: 100m}
initContainers:
- {name: proxy, restartPolicy: Always, resources: {requests: {cpu: 1}}}
- {name: download, resources: {requests: {cpu: 4, memory: 1Gi}}}
containers:
- {name: model, resources: {requests: {cpu: 2}, limits: {nvidia.com/gpu: 1, memory: 2Gi}}}`)
	queue := corev1.Container{Resources: corev1.ResourceRequirements{Requests: Resources("memory", "256Mi")}}
	Is(t, `{cpu: 5100m, memory: 2304Mi, limits.memory: 2Gi, nvidia.com/gpu: "1", pods: "1"}`, rollout.PodCost(*spec, queue))
	assert.Len(t, spec.Containers, 1)
}

func TestQuotaFor(t *testing.T) {
	quotas := *Parse[[]corev1.ResourceQuota](`
- {spec: {hard: {requests.nvidia.com/gpu: 8, nvidia.com/gpu: 1, limits.memory: 10Gi, count/pods: 9, services: 1}},
   status: {hard: {requests.nvidia.com/gpu: 8}, used: {requests.nvidia.com/gpu: 5}}}
- {spec: {hard: {requests.nvidia.com/gpu: 4}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [high]}]}}}
- {spec: {hard: {pods: 0}, scopes: [BestEffort]}}
- {spec: {hard: {pods: 0}, scopes: [Terminating]}}`)
	pods := *Parse[[]corev1.Pod](`
- spec: {containers: [{resources: {limits: {nvidia.com/gpu: 2, memory: 1Gi}}}]}
- {spec: {containers: [{resources: {limits: {nvidia.com/gpu: 2}}}]}, status: {phase: Succeeded}}`)
	others := []podcost.Pod{podcost.PodOf(&pods[0]), podcost.PodOf(&pods[1])}
	pod := podcost.SpecOf(Parse[corev1.PodSpec]("containers: [{resources: {requests: {cpu: 1}}}]"))
	quota := engine.QuotaFor(quotas, pod, others)
	Is(t, `{nvidia.com/gpu: "6", limits.memory: 9Gi, pods: "7"}`, quota.Allowed)
	Is(t, `{nvidia.com/gpu: "3"}`, quota.Free)
	pod.PriorityClassName = "high"
	Is(t, `"4"`, engine.QuotaFor(quotas, pod, others).Allowed[gpu])
}

func hotNext() func() {
	cost := Resources(gpu, "1", "cpu", "1500m", "memory", "1.5Gi")
	goal, state := engine.Goal{Revision: "new", MinReplicas: 4, Cost: cost}, stateOf(6, held("old", 3, 75, 4), held("new", 1, 25, 0))
	state.Quota.Allowed, state.Quota.Free, state.ShiftsByCanary = Resources(gpu, "6", "cpu", "100", "memory", "1Ti"), Resources(gpu, "2"), true
	return func() {
		if Must(engine.Next(goal, state)).Action != rollout.ActionScale {
			panic("not the step that is meant to be timed")
		}
	}
}

func TestNextAllocatesNothing(t *testing.T) { NoAllocations(t, hotNext()) }

func BenchmarkHotNext(b *testing.B) { Benchmark(b, hotNext()) }

func TestWhatCannotEndDoesNotBegin(t *testing.T) {
	split := func(percents ...int) engine.State {
		state := engine.State{RouteReady: true, Capacity: rollout.PodCapacity(3)}
		for i, percent := range percents {
			state.Revisions = append(state.Revisions, engine.Revision{Name: string(rune('a' + i)), Ready: 1, MinReplicas: 1, MaxReplicas: 1, Percent: percent, Routed: true})
		}
		return state
	}
	oneGPU := engine.State{Capacity: corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}}
	for name, tc := range map[string]struct {
		goal  engine.Goal
		state engine.State
		want  rollout.Reason
	}{
		"a third revision that is too big": {engine.Goal{MinReplicas: 50}, split(10, 90), rollout.ReasonNoRoom},
		"three that serve":                 {engine.Goal{MinReplicas: 1}, split(40, 30, 30), rollout.ReasonTrafficSplit},
		"a cost spelt as in a quota":       {engine.Goal{MinReplicas: 4, Cost: corev1.ResourceList{"requests.nvidia.com/gpu": resource.MustParse("1")}}, oneGPU, rollout.ReasonNoRoom},
	} {
		step, err := engine.Next(tc.goal, tc.state)
		require.NoError(t, err, name)
		assert.Equal(t, tc.want, step.Reason, name)
		_, err = engine.Preview(tc.goal, tc.state)
		require.Error(t, err, name)
	}
}

func TestAnAbortRightAfterACutWaitsForThePodToGo(t *testing.T) {
	old := held("old", 1, 50, 2)
	old.Ready = 2
	goal := engine.Goal{Revision: "new", MinReplicas: 2, Policy: rollout.Policy{}.Reversed()}
	assert.Equal(t, "wait for pods of old to exit", walk(t, goal, stateOf(3, old, held("new", 1, 50, 1))))
}

func TestAHandoverThroughKServeIsNotHeldWhenRoomAppears(t *testing.T) {
	fresh := held("new", 1, 0, 1)
	fresh.Ready, fresh.Starting = 0, 1
	state := stateOf(9, held("old", 1, 100, 1), fresh)
	state.ShiftsByCanary, state.FollowsLatest = true, true
	assert.Equal(t, "wait for 1 pod of new to be ready", walk(t, engine.Goal{Revision: "new", MinReplicas: 1}, state))
}

func TestARevisionThatIsBornLargeBesideItsTwinIsCutAndNotDrained(t *testing.T) {
	twin := held("twin", 1, 50, 1)
	twin.HasGoalsTemplate = true
	born := engine.Revision{Name: "new", Starting: 2, MinReplicas: 2, Routed: true}
	step := Must(engine.Next(engine.Goal{Revision: "new", MinReplicas: 2}, stateOf(3, held("old", 2, 50, 2), twin, born)))
	assert.Equal(t, "scale new to 1 pod", step.String())

	step = Must(engine.Next(engine.Goal{Revision: "new", MinReplicas: 2}, stateOf(3, held("old", 2, 50, 2), twin,
		engine.Revision{Name: "new", Starting: 2, MinReplicas: 1, MaxReplicas: 1, Routed: true})))
	assert.True(t, step.Nudge, "the autoscaler does not cut a revision that has no ready pod")
}

const gpu = "nvidia.com/gpu"

func TestADipCanBeginMidway(t *testing.T) {
	goal := engine.Goal{Revision: "new", MinReplicas: 2, Policy: Must(rollout.NewPolicy().AllowDowntime().Build())}
	midway := []engine.Revision{held("old", 1, 50, 2), held("new", 1, 50, 0)}
	assert.False(t, engine.BeginsDip(goal, stateOf(3, midway...)))
	assert.True(t, engine.BeginsDip(goal, stateOf(2, midway...)), "the spare pod's room is gone")
	midway[1].Ready = 0
	assert.False(t, engine.BeginsDip(goal, stateOf(2, midway...)), "a step away from a crash waits for nobody")
}
