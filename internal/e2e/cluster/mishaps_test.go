package cluster_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

// These start from what others have left: an update by kubectl, a crashed pod, a rollout that never ended.

func (s *sandbox) merge(obj *unstructured.Unstructured, patch string) {
	require.NoError(s, kube.Patch(s.Context(), obj.DeepCopy(), client.RawPatch(types.StrategicMergePatchType, []byte(patch))))
}

func (s *sandbox) crash(name string) {
	patch := client.RawPatch(types.StrategicMergePatchType, []byte(`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`))
	require.NoError(s, kube.Status().Patch(s.Context(), parse[corev1.Pod](s, "metadata: {name: %s}", name), patch))
}

// counted is a kind with spec.replicas, whose groups have so many pods.
type counted struct {
	name string
	pods int
	make func(s *sandbox, version, replicas int) *unstructured.Unstructured
}

var (
	deployed = counted{"Deployment", 1, func(s *sandbox, version, replicas int) *unstructured.Unstructured {
		return s.plain(plain{"Deployment", "m", version, replicas, "", ""})
	}}
	ordered = counted{"OrderedReady", 1, func(s *sandbox, version, replicas int) *unstructured.Unstructured {
		return s.plain(plain{"StatefulSet", "m", version, replicas, "", ""})
	}}
	parallel = counted{"Parallel", 1, func(s *sandbox, version, replicas int) *unstructured.Unstructured {
		return s.plain(plain{"StatefulSet", "m", version, replicas, "podManagementPolicy: Parallel,", ""})
	}}
	grouped = counted{"LeaderWorkerSet", 3, func(s *sandbox, version, replicas int) *unstructured.Unstructured {
		return s.set(set{version: version, replicas: replicas, strategy: "maxUnavailable: 1"})
	}}
)

func TestAFixReachesACrashedPodBelowReadyOnes(t *testing.T) {
	t.Parallel()
	for _, kind := range []counted{ordered, parallel, grouped} {
		t.Run(kind.name, func(t *testing.T) {
			s := newSandbox(t).addGPUs(int64(3 * kind.pods))
			s.create(kind.make(s, 1, 3))
			s.awaitReady(3*kind.pods, nil)
			s.crash("m-0")
			next, allowed, minReady := kind.make(s, 2, 3), policy, 2
			if kind.name == grouped.name {
				err := newDriver(s.host()).Run(t.Context(), driver.Rollout{Desired: next, StepTimeout: 15 * time.Second})
				require.ErrorContains(t, err, "pod m-0 on node "+s.pool+"-n: NotReady")
				assert.EqualValues(t, 1, stored(s, next).GetGeneration())
				allowed = policy.MinReady(1)
			}
			// Only in order does the crashed pod go first.
			if kind.name != ordered.name {
				minReady = 1
			}
			judge := s.watchSafety(safety{capacity: 3 * kind.pods, minReady: minReady * kind.pods, boundOnly: true})
			require.NoError(t, s.roll(next, allowed))
			assert.Equal(t, map[string]int{"2": 3 * kind.pods}, s.versions())
			judge()
		})
	}
}

func TestTheEarlierManifestUndoesAnUnfinishedRollout(t *testing.T) {
	t.Parallel()
	for _, kind := range []counted{ordered, grouped} {
		t.Run(kind.name, func(t *testing.T) {
			s := newSandbox(t).addGPUs(int64(2 * kind.pods))
			s.create(kind.make(s, 1, 2))
			before := s.awaitReady(2*kind.pods, nil)
			require.NoError(t, s.roll(kind.make(s, 2, 2), policy.PauseAt(50)))
			require.NoError(t, s.roll(kind.make(s, 1, 2), policy))
			assert.Equal(t, map[string]int{"1": 2 * kind.pods}, s.versions())
			assert.Subset(t, uidsOf(s.pods(nil)), uidsOf(before[:kind.pods]))
			s.assertSettled(kind.make(s, 1, 2))
		})
	}
}

func TestOnlyTheCountChanges(t *testing.T) {
	t.Parallel()
	for _, kind := range []counted{deployed, parallel, grouped} {
		t.Run(kind.name, func(t *testing.T) {
			s := newSandbox(t).addGPUs(int64(3 * kind.pods))
			s.create(kind.make(s, 1, 2))
			before := s.awaitReady(2*kind.pods, nil)
			require.NoError(t, s.roll(kind.make(s, 1, 2), policy))
			assert.ErrorAs(t, s.assertWritesNothing(kind.make(s, 1, 4), policy), new(*rollout.NoFitError))
			require.NoError(t, s.roll(kind.make(s, 1, 3), policy))

			// The pods that are to go need not get ready first.
			s.overwrite(kind.make(s, 1, 4))
			s.awaitVersions(map[string]int{"1": 3 * kind.pods, "1?": kind.pods})
			require.NoError(t, s.roll(kind.make(s, 1, 3), policy))
			assert.Equal(t, map[string]int{"1": 3 * kind.pods}, s.versions())
			assert.Subset(t, uidsOf(s.pods(nil)), uidsOf(before))

			// No pod needs no room.
			none := kind.make(s, 2, 0)
			none.SetName("none")
			require.NoError(t, s.roll(none, policy))
		})
	}
}

func TestAStatefulSetAppliedUnderItsPartitionIsCheckedAllTheSame(t *testing.T) {
	s := newSandbox(t).addGPUs(3)
	version := func(number int) *unstructured.Unstructured {
		return s.plain(plain{"StatefulSet", "m", number, 3, "updateStrategy: {rollingUpdate: {partition: 3}},", ""})
	}
	require.NoError(t, s.roll(version(1), policy))
	s.merge(version(1), `{"spec":{"template":{"spec":{"containers":[{"name":"server","image":"example.com/model:2"}]}}}}`)
	require.ErrorAs(t, s.roll(version(2), policy.MinReady(3)), new(*rollout.NoFitError))
	assert.Equal(t, map[string]int{"1": 3}, s.versions())
	require.NoError(t, s.roll(version(2), policy))
	assert.Equal(t, map[string]int{"2": 3}, s.versions())
	s.assertSettled(version(2))
}

func TestARestartThatHangsIsMadeAgain(t *testing.T) {
	s := newSandbox(t).addGPUs(2)
	obj := s.plain(plain{"Deployment", "m", 1, 2, "", ""})
	require.NoError(t, s.roll(obj, policy))
	before := uidsOf(s.pods(nil))
	s.merge(obj, fmt.Sprintf(`{"spec":{"template":{"metadata":{"annotations":{%q:"noon"}}}}}`, workload.RestartedAt))
	s.awaitVersions(map[string]int{"1": 2, "1?": 1})
	require.NoError(t, s.roll(obj, policy.MinReady(1)))
	for _, uid := range uidsOf(s.awaitReady(2, nil)) {
		assert.NotContains(t, before, uid)
	}
	s.assertSettled(obj)
}

func TestAFieldThatTheClusterDropsEndsInAFinding(t *testing.T) {
	s := newSandbox(t).addGPUs(3)
	for version := range 2 {
		obj := s.plain(plain{"StatefulSet", "m", version, 2, "updateStrategy: {rollingUpdate: {maxUnavailable: 2}},", ""})
		require.NoError(t, s.roll(obj, policy))
		preview := must(newDriver(s.host()).Preview(t.Context(), driver.Rollout{Desired: obj}))
		assert.Equal(t, rollout.ActionDone, preview.Next.Step.Action)
		assert.True(t, preview.Next.Findings.Has(rollout.CodeTemplateAltered))
	}
}

func TestAnAbortGoesBackToTheLastWholeVersion(t *testing.T) {
	s := newSandbox(t).addGPUs(2)
	const retention = "persistentVolumeClaimRetentionPolicy"
	version := func(number int, spec string) *unstructured.Unstructured {
		return s.plain(plain{"StatefulSet", "m", number, 2, spec, ""})
	}
	require.NoError(t, s.roll(version(1, retention+": {whenDeleted: Delete},"), policy))
	require.NoError(t, s.roll(version(2, ""), policy.PauseAt(50)))
	s.merge(version(2, ""), `{"spec":{"updateStrategy":{"rollingUpdate":{"partition":0}},"template":{"spec":{"containers":[{"name":"server","image":"example.com/model:3"}]}}}}`)
	s.awaitVersions(map[string]int{"3": 2})

	next := version(4, retention+": {whenScaled: Delete}, revisionHistoryLimit: 3,")
	kept := func() string {
		spec := stored(s, next).Object["spec"].(map[string]any)
		return fmt.Sprint(spec[retention], spec["revisionHistoryLimit"])
	}
	require.NoError(t, s.roll(next, policy.PauseAt(50)))
	assert.Equal(t, "map[whenDeleted:Retain whenScaled:Delete] 3", kept())
	require.NoError(t, s.roll(next, policy.Abort()))
	assert.Equal(t, map[string]int{"3": 2}, s.versions())
	assert.Equal(t, "map[whenDeleted:Retain whenScaled:Retain] 10", kept())
}

func TestASetGainsAndLosesItsLeadersTemplate(t *testing.T) {
	s := newSandbox(t).addGPUs(6)
	version := func(number int) *unstructured.Unstructured {
		return s.set(set{version: number, replicas: 1, oneTemplate: number != 2, strategy: surgeOfOne})
	}
	s.create(version(1))
	s.awaitReady(3, nil)
	judge := s.watchSafety(safety{capacity: 6, minReady: 3, boundOnly: true})
	for number := 2; number <= 3; number++ {
		require.NoError(t, s.roll(version(number), policy))
		assert.Equal(t, map[string]int{fmt.Sprint(number): 3}, s.versions())
	}
	judge()
}

func TestASetThatIsStillStartingIsNotRestarted(t *testing.T) {
	s := newSandbox(t).addGroupRacks(1, false)
	obj := s.set(set{version: 1, replicas: 2, exclusive: true})
	s.create(obj)
	s.awaitVersions(map[string]int{"1": 3, "1?": 1})
	s.holds(func(c assert.TestingT) {
		preview, _ := newDriver(s.host()).Preview(t.Context(), driver.Rollout{Desired: obj}) // It has no room for a plan.
		assert.Equal(c, rollout.ReasonPodsStarting, preview.Next.Step.Reason)
	})
}
