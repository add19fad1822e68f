package scenarios_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/config"
	"github.com/berth/berth/gang"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
)

// onNodes returns a running service that reads its room, on nodes n0, n1 and so on with so many GPUs.
func onNodes(t *testing.T, platform trial.Platform, first *unstructured.Unstructured, gpus ...int) *service {
	s := newService(t, platform)
	for i, count := range gpus {
		require.NoError(t, s.Apply(gpuNode(fmt.Sprint("n", i), count)))
	}
	require.NoError(t, s.Apply(first))
	s.Options.SkipRoom = false
	s.to(first).settle()
	return s
}

func (s *service) apply(format string, args ...any) *service {
	require.NoError(s, s.Apply(Object(format, args...)))
	return s
}

// without returns the turn of a host that may not list these resources cluster-wide, or at all.
func (s *service) without(resources ...string) (rollout.Turn, error) {
	reads := slices.DeleteFunc(s.Reads(), func(read rollout.Read) bool {
		return read.Optional && slices.Contains(resources, read.Resource.Resource)
	})
	return s.Next(Must(s.List("ml", reads...)))
}

func (s *service) evict(name string) {
	require.NoError(s, s.Write(berth.Write{Method: "DELETE", Resource: resources["pods"], Namespace: "other", Name: name}))
}

func neverPending(t *testing.T, turns []rollout.Turn) {
	for _, turn := range turns {
		assert.Nil(t, turn.Step.Cause)
	}
}

func TestFullNodesNeedNoCapacity(t *testing.T) {
	onEach(t, serverless, func(t *testing.T, platform trial.Platform) {
		s := onNodes(t, platform, plainly(platform, 1, 1, "", ""), 1).to(plainly(platform, 2, 2, "", ""))
		turn := s.turn()
		assert.Equal(t, "blocked: no safe rollout from 1 to 2 replicas: there is room for only 1 of 2 new pods (at present, no nvidia.com/gpu is free on 1 of 1 node); free room for 1 more pod", turn.Step.String())
		assert.False(t, turn.Step.NoFit.Midway)
		require.NoError(t, s.Apply(gpuNode("n1", 1)))
		s.capacity, s.minReady = 2, 1
		neverPending(t, s.finish())
	})
}

func TestTwoFreeGPUsOnTwoNodesHoldNoPodOfTwo(t *testing.T) {
	shape := trial.Shape{Replicas: 2, GPUs: 2}
	s := onNodes(t, trial.Knative, shape.Manifest(trial.Knative, "ml", 1), 3, 3).to(shape.Manifest(trial.Knative, "ml", 2))
	refusal := s.turn().Step.NoFit
	require.NotNil(t, refusal)
	Is(t, "[{resource: pods, source: nodes, need: '1', have: '0', oldPods: 2, limit: 'too little nvidia.com/gpu is free on 2 of 2 nodes'}]", refusal.Shortfalls)
	assert.Equal(t, 1, refusal.WorkingMinReady)
}

func TestThePlanHoldsWhicheverOldPodGoes(t *testing.T) {
	// Two old pods on each of two nodes. If one goes from each, no node has room for a pod of 2.
	s := onNodes(t, trial.Knative, trial.Shape{Replicas: 4, GPUs: 1}.Manifest(trial.Knative, "ml", 1), 2, 2).to(trial.Shape{Replicas: 2, GPUs: 2}.Manifest(trial.Knative, "ml", 2))
	assert.Contains(t, s.turn().Step.String(), "no new pod fits beside 2 old pods")
	s.Policy = s.Policy.MinReady(1)
	neverPending(t, s.finish())
}

func TestASpreadThatStopsALaterStageIsNamed(t *testing.T) {
	spread, first, desired := Must(placement.NewSpread().SelectBy(placement.ByApp).Require(corev1.LabelHostname, 1).Build()), plainly(trial.Knative, 1, 2, "", ""), plainly(trial.Knative, 2, 2, "", "")
	Must(placement.Apply(first, spread, berth.Options{}))
	s := onNodes(t, trial.Knative, first, 2, 1)
	Must(placement.Apply(desired, spread, berth.Options{Live: s.live()}))
	assert.Contains(t, s.to(desired).turn().Step.String(), "only 1 of 2 new pods beside 1 old pod (at present, the hard spread on kubernetes.io/hostname")
}

func TestTheSpreadThatPlacementWritesCounts(t *testing.T) {
	for _, by := range []placement.SelectBy{placement.ByApp, placement.ByStableLabels} {
		s := onNodes(t, trial.Knative, plainly(trial.Knative, 1, 2, "", ""), 8, 0)
		desired, settings := plainly(trial.Knative, 2, 2, "", ""), Must(config.Load(fmt.Appendf(nil,
			"{selectBy: %s, topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule}]}", by)))
		Must(placement.Apply(desired, settings.Spread, berth.Options{Live: s.live()}))
		assert.Contains(t, s.to(desired).turn().Step.String(), "there is room for only 1 of 2 new pods (at present, the hard spread on kubernetes.io/hostname", by)
	}
}

func TestOnePodANode(t *testing.T) {
	const apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchExpressions: [{key: app, operator: Exists}]}}]}}"
	onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
		for name, next := range map[string]string{"both revisions ask for it": apart, "only the old one does": ""} {
			s := onNodes(t, platform, plainly(platform, 1, 2, "", apart), 8, 8).to(plainly(platform, 2, 2, "", next))
			assert.Contains(t, s.turn().Step.String(), "anti-affinity on kubernetes.io/hostname", name)
			s.Policy, s.minReady = s.Policy.MinReady(1), 1
			s.finish()
		}
	})
}

func TestUncertainRoomIsAFindingAndOnePodIsTried(t *testing.T) {
	marked := func(metadata string) func(*service) {
		return func(s *service) { s.apply("{apiVersion: v1, kind: Node, metadata: {name: new, %s}}", metadata) }
	}
	for want, tc := range map[string]struct {
		prepare   func(*service)
		container string
		pod       string
	}{
		"nodes can be added":     {prepare: func(s *service) { s.Options.Cluster.NodesCanBeAdded = true }},
		"Karpenter":              {prepare: marked("labels: {karpenter.sh/nodepool: gpu}")},
		"the cluster autoscaler": {prepare: marked("annotations: {cluster-autoscaler.kubernetes.io/scale-down-disabled: 'true'}")},
		"may preempt": {func(s *service) {
			s.apply("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 9}")
		}, "", "priorityClassName: high"},
		"scheduler volcano": {pod: "schedulerName: volcano"},
	} {
		t.Run(want, func(t *testing.T) {
			s := onNodes(t, trial.Knative, plainly(trial.Knative, 1, 3, "", ""), 3).to(plainly(trial.Knative, 2, 3, tc.container, tc.pod))
			if tc.prepare != nil {
				tc.prepare(s)
			}
			findings := s.turn().Findings
			require.Equal(t, []berth.Code{rollout.CodeRoomUncertain}, Codes(findings))
			assert.Contains(t, findings[0].Message, want)
			assert.Contains(t, findings[0].Message, "room for 0 new pods now, and for 3 once the old ones have gone")

			s.capacity, s.minReady = 4, 3
			turns := s.runUntil(func(turn rollout.Turn) bool { return turn.Step.Cause != nil })
			assert.Equal(t, rollout.CauseUnschedulable, turns[len(turns)-1].Step.Cause.Kind)
			assert.Equal(t, rollout.ActionWait, turns[len(turns)-1].Step.Action)
			require.NoError(t, s.Apply(gpuNode("added", 1)))
			s.finish()
		})
	}
}

func TestAClassThatNeverPreemptsLeavesTheRefusalCertain(t *testing.T) {
	s := onNodes(t, trial.Knative, plainly(trial.Knative, 1, 1, "", ""), 1).to(plainly(trial.Knative, 2, 1, "", "priorityClassName: high"))
	s.apply("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 9, preemptionPolicy: Never}")
	assert.NotNil(t, s.turn().Step.NoFit)
	assert.True(t, Must(s.without("priorityclasses")).Findings.Has(rollout.CodeRoomUncertain))
}

func TestATaintThatTheAPIServerMayTolerate(t *testing.T) {
	s := &service{T: t, Cluster: rollouttest.New(rollouttest.Options{})}
	node := gpuNode("n", 1)
	node.Spec.Taints = []corev1.Taint{{Key: trial.GPU, Effect: corev1.TaintEffectNoSchedule}}
	require.NoError(t, s.Apply(node))
	s.Options.SkipRoom = false
	turn := s.to(plainly(trial.Knative, 1, 1, "", "")).turn()
	assert.Equal(t, rollout.ActionCreate, turn.Step.Action)
	assert.Contains(t, fmt.Sprint(turn.Findings), "may add a toleration of nvidia.com/gpu")
}

func TestAStrangerMidway(t *testing.T) {
	onEach(t, serverless, func(t *testing.T, platform trial.Platform) {
		begin := func(gpus int) *service {
			s := onNodes(t, platform, plainly(platform, 1, 4, "", ""), gpus).to(plainly(platform, 2, 4, "", ""))
			s.minReady = 4
			s.runUntil(func(turn rollout.Turn) bool { return turn.Step.Action == rollout.ActionCreate })
			return s
		}
		s := begin(7)
		require.NoError(t, s.Apply(stranger("s", "n0", 2)))
		assert.Contains(t, trial.Steps(s.finish()), "create the new revision with 1 pod", "smaller steps")

		s = begin(7)
		require.NoError(t, trial.Send(s, s.turn().Writes))
		require.NoError(t, s.Apply(stranger("s", "n0", 2)))
		s.finish()

		s = begin(5)
		turns := s.runUntil(func(turn rollout.Turn) bool {
			return strings.HasSuffix(turn.Step.Revision, "00002") && turn.Step.Action == rollout.ActionScale
		})
		require.NoError(t, trial.Send(s, turns[len(turns)-1].Writes))
		require.NoError(t, s.Apply(stranger("s", "n0", 1)))
		s.settle()
		turns = s.runUntil(nil)
		end := turns[len(turns)-1].Step
		require.NotNil(t, end.NoFit)
		assert.True(t, end.NoFit.Midway)
		assert.Regexp(t, `no new pod fits beside 4 old pods .*\(pod m.*-00002-deployment-\d+: Unschedulable`, end.String())
		s.evict("s")
		s.settle()
		s.finish()
	})
}

func TestGoingBackFitsTheNodes(t *testing.T) {
	onEach(t, serverless, func(t *testing.T, platform trial.Platform) {
		for _, course := range []string{"an abort", "a third", "the new pods break"} {
			s := onNodes(t, platform, plainly(platform, 1, 4, "", ""), 2, 2, 1).to(plainly(platform, 2, 4, "", ""))
			s.capacity, s.minReady, s.Policy = 5, 4, s.Policy.PauseAt(75)
			s.runUntil(nil)
			s.Policy = rollout.NewPolicy()
			switch course {
			case "an abort":
				s.Policy = s.Policy.Abort()
				neverPending(t, s.finish())
			case "a third":
				neverPending(t, s.to(plainly(platform, 3, 4, "", "")).finish())
			default:
				s.broken, s.minReady, s.platform = "model:2", 0, trial.Raw
				s.settle()
				neverPending(t, s.runUntil(func(rollout.Turn) bool { return s.census().TotalReady() == 4 }))
			}
		}
	})
}

func TestACapacityIsAFurtherLimit(t *testing.T) {
	s := onNodes(t, trial.Knative, plainly(trial.Knative, 1, 2, "", ""), 8).within(3, 2).to(plainly(trial.Knative, 2, 2, "", ""))
	Is(t, "[{source: nodes, now: 6, alone: 8, limit: the free resources of 1 node}, {source: capacity, now: 1, alone: 3, limit: pods}]", s.turn().Room)
	s.finish()
}

func TestWhatIsNotReadIsAFinding(t *testing.T) {
	s := onNodes(t, trial.Knative, plainly(trial.Knative, 1, 1, "", ""), 1).to(plainly(trial.Knative, 2, 1, "", ""))
	for _, forbidden := range []string{"nodes", "pods"} {
		turn := Must(s.without(forbidden))
		assert.Equal(t, []berth.Code{rollout.CodeNotRead}, Codes(turn.Findings), forbidden)
		assert.Nil(t, turn.Step.NoFit)
	}
	all := s.Observe(s)
	s.Options.SkipRoom = true
	assert.Len(t, s.Reads(), 7)
	assert.False(t, slices.ContainsFunc(s.Reads(), func(read rollout.Read) bool { return read.ClusterWide }))
	turn := Must(s.Next(all))
	assert.Nil(t, turn.Step.NoFit, "nodes do not count for a caller who skips them")
	assert.True(t, turn.Findings.Has(rollout.CodeNotRead))
}

func TestASnapshotStandsInForTheLists(t *testing.T) {
	s := onNodes(t, trial.KServe, plainly(trial.KServe, 1, 2, "", ""), 2, 2).to(plainly(trial.KServe, 2, 2, "", ""))
	var pods []corev1.Pod
	for _, pod := range s.list("pods") {
		pods = append(pods, *Parse[corev1.Pod]("%s", Must(pod.MarshalJSON())))
	}
	// It is never renewed: the service's own pods come from the lists.
	s.Options.Snapshot = Must(gang.NewSnapshot([]corev1.Node{*gpuNode("n0", 2), *gpuNode("n1", 2), *gpuNode("n2", 1)}, append(pods, *stranger("s", "n2", 1)), "rack"))
	assert.False(t, slices.ContainsFunc(s.Reads(), func(read rollout.Read) bool { return read.Resource.Resource == "nodes" }))
	assert.Equal(t, [2]int{2, 4}, [2]int{s.turn().Room[0].Now, s.turn().Room[0].Alone})
	neverPending(t, s.finish())
}

func TestComponentsShareTheNodes(t *testing.T) {
	both := func(version, gpus int) *unstructured.Unstructured {
		const component = "{minReplicas: 1, containers: [{image: 'model:%d', resources: {limits: {nvidia.com/gpu: %d}}}]}"
		return inference(trial.KServe, "", "predictor: "+component+", transformer: "+component, version, 1, version, gpus)
	}
	s := onNodes(t, trial.KServe, both(1, 1), 3)
	turn := s.to(both(2, 2)).turn()
	assert.Equal(t, [2]any{berth.Transformer, rollout.ActionBlocked}, [2]any{turn.Component, turn.Step.Action})
	s.platform = trial.Raw // The census knows one route.
	turns := s.to(both(2, 1)).finish()
	neverPending(t, turns)
}

func TestBadNodesAndTermsAreNamed(t *testing.T) {
	const terms = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Gt}]}]}}}"
	s := onNodes(t, trial.Knative, plainly(trial.Knative, 1, 1, "", ""), 2)
	_, err := s.Next(append(s.Observe(s), gpuNode("n0", 1)))
	assert.ErrorContains(t, err, "every node needs a name of its own")
	_, err = s.to(plainly(trial.Knative, 2, 1, "", terms)).Next(s.Observe(s))
	Invalid(t, err, "spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0].matchExpressions[0]")
	_, err = s.to(plainly(trial.Knative, 2, 1, "", "")).Next(append(s.Observe(s), runtime.Object(Object("{apiVersion: v1, kind: Node, metadata: {name: x}, status: {allocatable: {cpu: lots}}}"))))
	assert.ErrorContains(t, err, "status.allocatable[cpu]")
}

func bothComponents(platform trial.Platform, labels string, version, predictors int) *unstructured.Unstructured {
	const component = "{minReplicas: %d, containers: [{image: 'model:%d', resources: {limits: {nvidia.com/gpu: 1}}}]}"
	return inference(platform, labels, "predictor: "+component+", transformer: "+component, predictors, version, 1, version)
}

func TestWhatOtherComponentsAddCountsOnTheNodes(t *testing.T) {
	renamed := bothComponents(trial.KServe, "", 2, 1)
	renamed.SetName("next")
	for name, desired := range map[string]*unstructured.Unstructured{
		"one grows": bothComponents(trial.KServe, "", 2, 2), "another service": renamed,
	} {
		s := onNodes(t, trial.KServe, bothComponents(trial.KServe, "", 1, 1), 1, 1, 1).to(desired)
		s.platform = trial.Raw
		if desired == renamed { // The census knows one route.
			s.Options.Replaces = "m"
		}
		assert.Contains(t, s.turn().Step.String(), "room for 1 is kept for other components", name)
		require.NoError(t, s.Apply(gpuNode("more", 1)))
		turns := s.finish()
		neverPending(t, turns)
		assert.NotContains(t, codes(turns), rollout.CodeRoomUncertain, name)
	}
}

// withoutPlaceholders is a cluster whose policy refuses them.
type withoutPlaceholders struct{ *service }

func (c withoutPlaceholders) Write(write berth.Write) error {
	if write.Optional {
		return apierrors.NewForbidden(write.Resource.GroupResource(), write.Name, errors.New("by a policy"))
	}
	return c.service.Write(write)
}

func TestComponentsFinishOnOneSpareGPUWithoutTheirPlaceholders(t *testing.T) {
	for _, predictors := range []int{1, 2, 3} {
		s := onNodes(t, trial.KServe, bothComponents(trial.KServe, "", 1, predictors), predictors+2).to(bothComponents(trial.KServe, "v: b", 2, predictors))
		s.platform = trial.Raw // The census knows one route.
		turns := Must(s.Call.Run(withoutPlaceholders{s}, 1000, nil))
		assert.Equal(t, "done", turns[len(turns)-1].Step.String(), trial.Steps(turns))
		assert.Equal(t, map[string]int{"model:2": predictors + 1}, trial.CountPods(s).Images)
	}
}

func TestUnknownRoomIsTakenOnePodAtATime(t *testing.T) {
	onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
		s := onNodes(t, platform, plainly(platform, 1, 2, "", ""), 3).to(plainly(platform, 2, 2, "", ""))
		s.capacity, s.minReady, s.Options.SkipRoom = 3, 2, true
		assert.Contains(t, codes(s.finish()), rollout.CodeNotRead)
	})
}

func TestABlockedComponentLetsAnotherFinish(t *testing.T) {
	s := onNodes(t, trial.KServe, bothComponents(trial.KServe, "", 1, 1), 4).to(bothComponents(trial.KServe, "v: b", 2, 1))
	s.platform = trial.Raw // The census knows one route.
	turns := s.runUntil(func(turn rollout.Turn) bool { return turn.Step.Action == rollout.ActionCreate })
	require.NoError(t, trial.Send(s, turns[len(turns)-1].Writes))
	s.settle()
	// A stranger takes the place of the predictor's new pod.
	require.NoError(t, s.Apply(stranger("s", "n0", 1)))
	for _, pod := range s.list("pods") {
		if pod.GetLabels()["app"] == "m-predictor-00002" {
			s.delete("pods", pod.GetName())
		}
	}
	s.settle()
	s.finish()
}

func TestAnotherShapeOfAnEarlierComponentIsAFinding(t *testing.T) {
	s := onNodes(t, trial.KServe, bothComponents(trial.KServe, "", 1, 1), 4).to(bothComponents(trial.KServe, "", 2, 1))
	assert.False(t, s.turn().Findings.Has(rollout.CodeRoomUncertain))
	larger := Object("%s", strings.Replace(string(Must(bothComponents(trial.KServe, "", 2, 1).MarshalJSON())), `gpu":1`, `gpu":2`, 1))
	assert.Contains(t, fmt.Sprint(s.to(larger).turn().Findings), "the other components' new pods may land")
}

func TestAStrangerStallsADeployment(t *testing.T) {
	for _, from := range []int{2, 3} {
		s := onNodes(t, trial.Raw, plainly(trial.Raw, 1, from, "", ""), 3).to(plainly(trial.Raw, 2, 2, "", ""))
		require.NoError(t, trial.Send(s, s.turn().Writes))
		if from == 3 {
			s.settle() // It has only been cut.
		}
		require.NoError(t, s.Apply(stranger("s", "n0", 1)))
		turns := s.runUntil(nil)
		last := turns[len(turns)-1]
		require.NotNil(t, last.Step.NoFit)
		assert.Equal(t, [3]any{true, 2, 0}, [3]any{last.Step.NoFit.Midway, last.Step.NoFit.Shortfalls[0].OldPods, last.Room[0].Now})
		s.evict("s")
		s.settle()
		s.finish()
	}
}

func TestRoomThatMayComeCutsNoPodThatTheLoadNeeds(t *testing.T) {
	s := onNodes(t, trial.Knative, plainly(trial.Knative, 1, 6, "", ""), 6).to(plainly(trial.Knative, 2, 1, "", "nodeSelector: {pool: new}"))
	s.Options.Cluster.NodesCanBeAdded = true
	// The six pods are there for the load, above a minimum of one.
	plan, err := trial.Preview(s.Desired, s.observedWith(`min-scale":"6"`, `min-scale":"1"`), rollout.Policy{}, trial.Options{Cluster: berth.Cluster{NodesCanBeAdded: true}})
	require.NoError(t, err)
	assert.Equal(t, [2]any{6, "6/1@0"}, [2]any{plan.MinReady(), plan.Stage(1).String()})
}

// observedWith returns the lists with a text replaced in their JSON.
func (s *service) observedWith(old, replacement string) (observed []runtime.Object) {
	for _, list := range s.Observe(s) {
		edited := &unstructured.UnstructuredList{}
		require.NoError(s, edited.UnmarshalJSON(bytes.ReplaceAll(Must(json.Marshal(list)), []byte(old), []byte(replacement))))
		observed = append(observed, edited)
	}
	return observed
}

func TestATerminatingStrangerIsWaitedFor(t *testing.T) {
	s := onNodes(t, trial.Knative, plainly(trial.Knative, 1, 1, "", ""), 2).to(plainly(trial.Knative, 2, 1, "", ""))
	require.NoError(t, s.Apply(stranger("s", "n0", 1)))
	s.evict("s")
	s.Policy = s.Policy.AllowDowntime()
	turn := s.turn()
	assert.False(t, turn.Step.Outage)
	assert.Contains(t, fmt.Sprint(turn.Findings), "other pods are terminating")
	assert.NotNil(t, s.to(plainly(trial.Knative, 2, 3, "", "")).turn().Step.NoFit, "it would not free enough")
}

func TestAnotherRuntimeClassHasOtherNodes(t *testing.T) {
	const class = "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: %s}, handler: h, scheduling: {nodeSelector: {kubernetes.io/hostname: %s}}}"
	for _, next := range []string{"runtimeClassName: b", ""} {
		s := onNodes(t, trial.Knative, noService(), 1, 4).apply(class, "a", "n0").apply(class, "b", "n1")
		s.to(plainly(trial.Knative, 1, 1, "", "runtimeClassName: a")).finish()
		assert.NotNil(t, s.to(plainly(trial.Knative, 2, 1, "", "runtimeClassName: a")).turn().Step.NoFit)
		neverPending(t, s.to(plainly(trial.Knative, 2, 1, "", next)).finish())
	}
}

func TestANamespacesNodeSelectorCountsAsFarAsAPodShowsIt(t *testing.T) {
	const namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: ml, annotations: {scheduler.alpha.kubernetes.io/node-selector: kubernetes.io/hostname=n0}}}"
	on := func(node string) string { return "nodeSelector: {kubernetes.io/hostname: " + node + "}" }
	s := onNodes(t, trial.Knative, noService(), 1, 4).apply(namespace)
	assert.Contains(t, fmt.Sprint(s.to(plainly(trial.Knative, 1, 2, "", "")).turn().Findings), "may not heed the namespace's node selector")
	assert.True(t, s.to(plainly(trial.Knative, 1, 1, "", on("n1"))).turn().Findings.Has(rollout.CodeMayBeRefused))
	s.to(plainly(trial.Knative, 1, 1, "", on("n0"))).finish()
	Invalid(t, s.to(plainly(trial.Knative, 2, 1, "", on("n1"))).refusal(), "spec.template.spec.nodeSelector")
}

func TestASchedulerThatAWebhookSetsIsLearnt(t *testing.T) {
	s := onNodes(t, trial.Raw, plainly(trial.Raw, 1, 1, "", ""), 1).to(plainly(trial.Raw, 2, 1, "", ""))
	observed := s.observedWith(`"nodeName"`, `"schedulerName":"other","nodeName"`)
	deployment := observed[2].(*unstructured.UnstructuredList).Items[0]
	require.NoError(t, unstructured.SetNestedField(deployment.Object, "default-scheduler", "spec", "template", "spec", "schedulerName"))
	assert.Contains(t, fmt.Sprint(Must(s.Next(observed)).Findings), "the scheduler other")
}

func TestWhatKServeAddsToAPodCounts(t *testing.T) {
	s := onNodes(t, trial.KServe, servingRuntime("ServingRuntime", "r", "autoSelect: true", 1), 4)
	s.to(inference(trial.KServe, "", "predictor: {annotations: {serving.kserve.io/gke-accelerator: t4}, model: {modelFormat: {name: llm}, storageUri: 'gs://m'}}"))
	assert.Contains(t, s.turn().Room[0].Limit, "1 of 1 node: outside the nodeSelector")
	s.to(inference(trial.KServe, "", "predictor: {model: {modelFormat: {name: llm}, storageUri: 'gs://m'}}")).finish()
	assert.Contains(t, s.to(model(2, "")).turn().Step.String(), "does not exist")
}
