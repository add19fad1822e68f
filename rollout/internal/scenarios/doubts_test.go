package scenarios_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
)

const mountsWeights = "volumes: [{name: w, persistentVolumeClaim: {claimName: weights}}]"

// withClaim returns a cluster with the claim "weights", which is bound to a disk.
func withClaim(t *testing.T, mode string) *service {
	s := newService(t, trial.Raw)
	s.Options.SkipRoom = false
	s.apply("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: weights, namespace: ml}, spec: {volumeName: v, accessModes: [%s]}, status: {phase: Bound}}", mode)
	return s.apply("{apiVersion: v1, kind: PersistentVolume, metadata: {name: v}, spec: {accessModes: [%s], csi: {driver: disk, volumeHandle: v}}}", mode)
}

func (s *service) addNodes(gpus ...int) *service {
	before := meta.LenList(Must(s.List("", rollout.Read{Resource: resources["nodes"]}))[0])
	for i, count := range gpus {
		require.NoError(s, s.Apply(gpuNode(fmt.Sprint("n", before+i), count)))
	}
	return s
}

func (s *service) run(first *unstructured.Unstructured) *service {
	require.NoError(s, s.Apply(first))
	s.to(first).settle()
	return s
}

func doubtsIn(turn rollout.Turn) (all []string) {
	for _, room := range turn.Room {
		for _, doubt := range room.Doubts {
			all = append(all, doubt.String())
		}
	}
	return all
}

func TestRunningPodsShowWhereAnUnreadClaimWorks(t *testing.T) {
	for name, tc := range map[string]struct {
		mode string
		// The old pods run on the first nodes, and the others come later.
		first, later []int
		replicas     int
		isCertain    bool
	}{
		"the spare GPU is on its node": {"ReadWriteOnce", []int{3}, nil, 2, true},
		"or on another":                {"ReadWriteOnce", []int{2}, []int{1}, 2, false},
		"one pod may be all it takes":  {"ReadWriteOncePod", []int{2}, nil, 1, false},
		"pods on two nodes share it":   {"ReadOnlyMany", []int{2, 1}, nil, 2, true},
	} {
		s := withClaim(t, tc.mode).addNodes(tc.first...).run(plainly(trial.Raw, 1, tc.replicas, "", mountsWeights)).addNodes(tc.later...)
		turn := Must(s.to(plainly(trial.Raw, 2, tc.replicas, "", mountsWeights)).without("persistentvolumeclaims", "persistentvolumes"))
		assert.Equal(t, rollout.ActionCreate, turn.Step.Action, name)
		assert.Equal(t, tc.isCertain, len(doubtsIn(turn)) == 0, name)
	}
}

func TestAMissingClaimIsRefused(t *testing.T) {
	s := onNodes(t, trial.Raw, plainly(trial.Raw, 1, 1, "", ""), 2).to(plainly(trial.Raw, 2, 1, "", mountsWeights))
	s.Options.Cluster.NodesCanBeAdded = true
	assert.ErrorContains(t, s.turn().Step.Err(), "the claim weights does not exist")
}

func TestNoNodeThatIsAddedHelpsAgainstAVolume(t *testing.T) {
	s := withClaim(t, "ReadWriteOnce").addNodes(1).run(plainly(trial.Raw, 1, 1, "", mountsWeights)).to(plainly(trial.Raw, 2, 1, "", mountsWeights))
	s.Options.Cluster.NodesCanBeAdded = true
	assert.NotNil(t, s.turn().Step.NoFit)
}

func TestEachDoubtHasItsOwnCure(t *testing.T) {
	const pod = "schedulingGates: [{name: example.com/budget}], resourceClaims: [{name: nic, source: {resourceClaimName: nic}}], podsPerSocket: 1"
	s := onNodes(t, trial.Raw, plainly(trial.Raw, 1, 1, "", ""), 2).to(plainly(trial.Raw, 2, 1, "", pod))
	turn, cures := s.turn(), map[string]bool{}
	assert.ElementsMatch(t, []string{
		"the room may be smaller, since devices asked for by claim are not counted",
		"the room may be smaller, since the pods wait for the gate example.com/budget",
		"the room may be smaller or larger, since the field spec.podsPerSocket is not counted",
	}, doubtsIn(turn))
	for _, finding := range turn.Findings {
		cures[finding.Cure] = finding.Code == rollout.CodeRoomUncertain
	}
	assert.Len(t, cures, 3)
}

func TestALackIsCertainWhereTheRoomCanOnlyBeSmaller(t *testing.T) {
	s := onNodes(t, trial.Raw, plainly(trial.Raw, 1, 1, "", ""), 1).to(plainly(trial.Raw, 2, 1, "", "schedulingGates: [{name: example.com/budget}]"))
	assert.NotNil(t, s.turn().Step.NoFit)
}

func TestADeviceThatSomethingElseHandsOut(t *testing.T) {
	for why, prepare := range map[string]func(*service){
		"a DeviceClass provides nvidia.com/gpu": func(s *service) {
			s.apply("{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {extendedResourceName: nvidia.com/gpu}}")
		},
		"pods run with nvidia.com/gpu on nodes that do not list it": func(s *service) {
			require.NoError(s, s.addNodes(0).Apply(stranger("s", "n1", 1)))
		},
	} {
		s := onNodes(t, trial.Raw, plainly(trial.Raw, 1, 1, "", ""), 1).to(plainly(trial.Raw, 2, 1, "", ""))
		s.Policy = s.Policy.AllowDowntime()
		require.True(t, s.turn().Step.Outage)
		prepare(s)
		turn := s.turn()
		assert.Equal(t, []string{"the room may be larger, since " + why}, doubtsIn(turn))
		assert.False(t, turn.Step.Outage, "it tries first")
	}
}

func TestWhatOnlyTheFirstPodShowsIsADoubt(t *testing.T) {
	for why, first := range map[string]*unstructured.Unstructured{
		"Knative may give the pods a RuntimeClass": plainly(trial.Knative, 1, 1, "", ""),
		"a LocalModelCache":                        plainly(trial.Raw, 1, 1, "env: [{name: STORAGE_URI, value: 'hf://m'}]", ""),
	} {
		s := newService(t, trial.Raw).addNodes(2).to(first)
		s.Options.SkipRoom, s.Options.Cluster.Knative.Deployment = false, map[string]string{"runtime-class-name": "kata: {}"}
		assert.Contains(t, fmt.Sprint(doubtsIn(s.turn())), why)

		next := first.DeepCopy()
		next.SetLabels(map[string]string{"version": "2"})
		assert.Empty(t, doubtsIn(s.run(first).to(next).turn()), why)
	}
}

func TestAPodsOwnLimitCountsAsItsKubernetesDoes(t *testing.T) {
	pod := Object(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: m, namespace: ml}, spec: {replicas: 2, selector: {matchLabels: {app: m}},
  template: {metadata: {labels: {app: m, sidecar.istio.io/inject: 'false'}}, spec: {resources: {limits: {cpu: 600}}, containers: [{name: c, image: i}]}}}}`)
	for name, tc := range map[string]struct {
		cluster        berth.Cluster
		refused, doubt bool
	}{"1.34": {OnKubernetes(34), true, false}, "1.37": {OnKubernetes(37), false, false}, "unknown": {berth.Cluster{}, false, true}} {
		s := newService(t, trial.Raw).addNodes(0).limitRange("{type: Container, defaultRequest: {cpu: 100m}}").to(pod)
		s.Options.SkipRoom, s.Options.Cluster = false, tc.cluster
		turn := s.turn()
		assert.Equal(t, tc.refused, turn.Step.NoFit != nil, name)
		assert.Equal(t, tc.doubt, len(doubtsIn(turn)) > 0, name)
	}
}

func TestAModelsSchemeDecidesWhatKServeAdds(t *testing.T) {
	for scheme, refused := range map[string]string{"s3": "storage-initializer", "oci": "modelcar", "oci+native": ""} {
		const model = "predictor: {containers: [{image: i, env: [{name: STORAGE_URI, value: '%s://m'}], resources: {requests: {memory: 1Gi}, limits: {memory: 1Gi}}}]}"
		s := newService(t, trial.Raw).addNodes(0).limitRange("{type: Container, min: {memory: 128Mi}}").to(inference(trial.Raw, "sidecar.istio.io/inject: 'false'", model, scheme))
		s.Options.SkipRoom = false
		if refused == "" {
			assert.NoError(t, s.refusal())
		} else {
			assert.ErrorContains(t, s.refusal(), refused)
		}
	}
}

func TestWhatALeaderWorkerSetDoesBeyondItsGroups(t *testing.T) {
	set := trial.Model(trial.Groups, "m", 1, 1)
	s := newService(t, trial.Raw).addNodes(8).to(set)
	s.Options.SkipRoom = false
	assert.Empty(t, doubtsIn(s.turn()))

	set.SetAnnotations(map[string]string{"leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology": "rack"})
	require.NoError(t, unstructured.SetNestedField(set.Object, int64(1), "spec", "leaderWorkerTemplate", "subGroupPolicy", "subGroupSize"))
	assert.Equal(t, []string{"the room may be smaller, since each subgroup needs a rack to itself, which is not counted"}, doubtsIn(s.turn()))

	require.NoError(t, unstructured.SetNestedField(set.Object, "Hash", "spec", "groupIdentity"))
	Invalid(t, s.refusal(), "spec.groupIdentity")
}
