package cluster_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

// disk is a volume of the plane's driver, or one that is never attached.
type disk struct {
	mode  corev1.PersistentVolumeAccessMode
	onNFS bool
	// key and value are the label of the nodes that can use it, if not all can.
	key, value string
}

// addClaim adds a claim with its volume, and waits until Kubernetes has bound them.
func (s *sandbox) addClaim(name string, d disk) {
	volume := s.namespace + "-" + name
	source := fmt.Sprintf("csi: {driver: %s, volumeHandle: %s}", plane.DiskDriver, volume)
	if d.onNFS {
		source = "nfs: {server: nfs.invalid, path: /}"
	}
	if d.key != "" {
		source += fmt.Sprintf(", nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: %s, operator: In, values: [%s-%s]}]}]}}", d.key, s.pool, d.value)
	}
	s.addShared(parse[corev1.PersistentVolume](s, "{metadata: {name: %s}, spec: {capacity: {storage: 1Gi}, accessModes: [%s], claimRef: {namespace: %s, name: %s}, %s}}", volume, d.mode, s.namespace, name, source))
	claim := parse[corev1.PersistentVolumeClaim](s, "{metadata: {name: %s, labels: {app: m}}, spec: {volumeName: %s, accessModes: [%s], resources: {requests: {storage: 1Gi}}}}", name, volume, d.mode)
	s.create(claim)
	s.eventually(func(c assert.TestingT) { assert.Equal(c, corev1.ClaimBound, stored(s, claim).Status.Phase) })
}

// addDiskClass adds a StorageClass of the sandbox's name, whose volumes are made in the zone of their first pod.
func (s *sandbox) addDiskClass() {
	s.addShared(parse[storagev1.StorageClass](s, "{metadata: {name: %s}, provisioner: %s, volumeBindingMode: WaitForFirstConsumer}", s.namespace, plane.DiskDriver))
}

func mounting(m shaped) shaped {
	if m.onKServe() {
		return m.with("MAIN env", "[{name: STORAGE_URI, value: 'pvc://weights/m'}]")
	}
	return m.with("POD volumes", "[{name: weights, persistentVolumeClaim: {claimName: weights}}]").with("MAIN volumeMounts", "[{name: weights, mountPath: /models}]")
}

// run has kubectl apply version 1, and waits for its pods.
func (s *sandbox) run(m shaped, replicas int) {
	s.Helper()
	s.apply(m)
	s.awaitOnly(m, 1, replicas)
}

func (s *sandbox) preview(m shaped, policy rollout.PolicyBuilder) driver.Preview {
	s.Helper()
	preview, err := newDriver(s.host()).Preview(s.Context(), driver.Rollout{Desired: m.Unstructured, Policy: must(policy.Build())})
	require.NoError(s, err)
	return preview
}

// assertRefused checks that a rollout is refused for want of room, before any write.
func (s *sandbox) assertRefused(m shaped, why string) {
	s.Helper()
	err := s.assertWritesNothing(m.Unstructured, policy)
	assert.ErrorAs(s, err, new(*rollout.NoFitError))
	assert.ErrorContains(s, err, why)
}

// assertHangs has kubectl apply version 2, and checks that no pod of it gets ready.
func (s *sandbox) assertHangs(m shaped) {
	s.Helper()
	s.apply(m)
	s.holds(func(c assert.TestingT) {
		assert.Positive(c, s.versions()["2?"])
		assert.Zero(c, s.versions()["2"])
	})
}

func (s *sandbox) assertFinishes(m shaped, policy rollout.PolicyBuilder, replicas int) {
	s.Helper()
	require.NoError(s, s.roll(m.Unstructured, policy))
	s.awaitOnly(m, 2, replicas)
}

func TestAClaimDoesNotHideThatTheGPUsAreTaken(t *testing.T) {
	t.Parallel()
	for name, looser := range map[string]rollout.PolicyBuilder{"a lower minReady": policy.MinReady(2), "an allowed outage": policy.AllowDowntime()} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t).addGPUs(3)
			s.addClaim("weights", disk{mode: corev1.ReadWriteMany})
			s.run(mounting(s.shaped(asDeployment, 1, 3)), 3)
			next := mounting(s.shaped(asDeployment, 2, 3))
			s.assertRefused(next, "no nvidia.com/gpu is free")
			s.assertHangs(next)
			judge := s.watchSafety(safety{capacity: 3, minReady: 2, boundOnly: true})
			s.assertFinishes(next, looser, 3)
			judge()
		})
	}
}

func TestAVolumeOrAPortThatTheOldPodHas(t *testing.T) {
	t.Parallel()
	onHost := func(m shaped) shaped { return m.with("MAIN ports", "[{containerPort: 8080, hostPort: 8080}]") }
	hostNetwork := func(m shaped) shaped { return m.with("POD hostNetwork", "true") }
	nearItself := func(m shaped) shaped {
		return m.with("POD affinity", "{podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {matchLabels: {app: m}}}]}}")
	}
	for name, tc := range map[string]struct {
		shape shape
		edit  func(shaped) shaped
		mode  corev1.PersistentVolumeAccessMode
		// ownGPUs are those of the old pod's node. With 1, the spare one is in another zone.
		ownGPUs int64
		why     string
	}{
		"ReadWriteOnce":        {asDeployment, mounting, corev1.ReadWriteOnce, 1, "the claim weights is attached to another node"},
		"ReadWriteOnce by pvc": {asRaw, mounting, corev1.ReadWriteOnce, 1, "the claim weights is attached to another node"},
		"ReadWriteOncePod":     {asDeployment, mounting, corev1.ReadWriteOncePod, 2, "the claim weights is ReadWriteOncePod"},
		"hostPort":             {asDeployment, onHost, "", 2, "no host port 8080/TCP is free"},
		"hostNetwork":          {asDeployment, hostNetwork, "", 2, "no host port 8080/TCP is free"},
		"affinity":             {asDeployment, nearItself, "", 1, "outside the required pod affinity on zone"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t).addGPUs(tc.ownGPUs)
			if tc.mode != "" {
				s.addClaim("weights", disk{mode: tc.mode})
			}
			s.run(tc.edit(s.shaped(tc.shape, 1, 1)), 1)
			if tc.ownGPUs == 1 {
				s.addNode("other", 16, 1, "b", "y")
			}
			next := tc.edit(s.shaped(tc.shape, 2, 1))
			s.assertRefused(next, tc.why)
			assert.True(t, s.preview(next, policy.AllowDowntime()).Plans[0].Plan.Outage())
			s.assertHangs(next)
			s.assertFinishes(next, policy.AllowDowntime(), 1)
		})
	}
}

func TestAVolumeOfOneNodeWithRoomThere(t *testing.T) {
	s := newSandbox(t).addGPUs(2)
	s.addClaim("weights", disk{mode: corev1.ReadWriteOnce})
	s.run(mounting(s.shaped(asDeployment, 1, 1)), 1)
	next := mounting(s.shaped(asDeployment, 2, 1))
	assert.Empty(t, s.preview(next, policy).Next.Findings)
	s.assertFinishes(next, policy, 1)

	// The scheduler prefers the emptier node, where the pod waits for its volume.
	s.addNode("other", 4000, 8, "a", "z")
	third := mounting(s.shaped(asDeployment, 3, 1)).with("POD affinity",
		"{nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: ["+s.pool+"-other]}]}}]}}")
	assert.Contains(t, fmt.Sprint(s.preview(third, policy).Next.Findings), "the claim weights attaches to one node at a time")
	err := s.roll(third.Unstructured, impatient)
	require.ErrorAs(t, err, new(*driver.AbortedError))
	assert.ErrorContains(t, err, "FailedAttachVolume")
	s.awaitOnly(next, 2, 1)
	require.NoError(t, s.roll(third.Unstructured, impatient.AllowDowntime()))
	s.awaitOnly(third, 3, 1)
}

func TestAVolumeOnOneNodeAndTheDeviceOnAnother(t *testing.T) {
	onEach(t, []shape{asDeployment, asStatefulSet}, func(t *testing.T, sh shape) {
		s := newSandbox(t).addGPUs(2)
		edit, claim := mounting, "weights"
		if sh == asStatefulSet {
			edit, claim = func(m shaped) shaped { return m.with("spec volumeClaimTemplates", claims) }, "data-m-0"
		}
		s.addClaim(claim, disk{mode: corev1.ReadWriteOnce, onNFS: true, key: corev1.LabelHostname, value: "n"})
		s.run(edit(s.shaped(sh, 1, 1)), 1)
		s.addNode("other", 16, 0, "a", "z", func(node *corev1.Node) { node.Status.Allocatable["amd.com/gpu"] = resource.MustParse("2") })
		err := s.assertWritesNothing(edit(s.shaped(sh, 2, 1)).with("MAIN resources", "{limits: {amd.com/gpu: 1}}").Unstructured, policy.AllowDowntime())
		assert.ErrorContains(t, err, "the claim "+claim+" cannot be mounted there")
		assert.Empty(t, s.preview(edit(s.shaped(sh, 2, 1)), policy.AllowDowntime()).Next.Findings)
	})
}

func TestASharedClaimKeepsTheManifestsSurge(t *testing.T) {
	s := newSandbox(t).addGPUs(3)
	s.addClaim("weights", disk{mode: corev1.ReadOnlyMany})
	version := func(number int) shaped {
		return mounting(s.shaped(asDeployment, number, 3)).with("spec strategy", "{rollingUpdate: {maxSurge: 3, maxUnavailable: 0}}").with("META annotations "+plane.StartAfter, "4s")
	}
	s.run(version(1), 3)
	s.addNode("other", 16, 5, "b", "y")
	preview := s.preview(version(2), policy)
	assert.Empty(t, preview.Next.Findings)
	assert.Equal(t, 3, preview.Next.Step.DeploymentStrategy.RollingUpdate.MaxSurge.IntValue())
	assert.Equal(t, 1, preview.Plans[0].Estimate.Loads)
	assert.GreaterOrEqual(t, preview.Plans[0].Estimate.Duration, 3*time.Second)
	s.assertFinishes(version(2), policy, 3)
}

func TestAStatefulSetGetsItsVolumesWithinTheQuota(t *testing.T) {
	s := newSandbox(t).addGPUs(3)
	s.addDiskClass()
	s.addQuota("storage", "hard: {persistentvolumeclaims: 2, requests.storage: 250Gi}")
	version := func(number, replicas int) shaped {
		return s.shaped(asStatefulSet, number, replicas).with("spec volumeClaimTemplates",
			"[{metadata: {name: data}, spec: {storageClassName: "+s.namespace+", accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}}]")
	}
	s.assertRefused(version(1, 3), "persistentvolumeclaims: needs 3, has 2 in the quota; storage: needs 300Gi, has 250Gi in the quota")
	assert.Empty(t, s.preview(version(1, 2), policy).Next.Findings)
	require.NoError(t, s.rollOut(version(1, 2)))
	s.assertRefused(version(1, 3), "persistentvolumeclaims: needs 1, has 0 in the quota")
	s.assertFinishes(version(2, 2), policy, 2)
}

func TestAGangWithAHostPortIsPinnedWhereEachPodHasANode(t *testing.T) {
	s := newSandbox(t)
	s.addNode("a-0", 16, 2, "a", "z")
	s.addNode("b-0", 16, 2, "b", "z")
	s.addNode("b-1", 16, 2, "b", "z")
	job := s.plainJob(strings.Replace(gpuJob(2, "", ""), "name: c,", "name: c, ports: [{containerPort: 29500, hostPort: 29500}],", 1))
	_, findings, err := gang.Pin(job, s.snapshot(), byRacks, berth.Options{})
	require.NoError(t, err)
	assert.Empty(t, findings)
	s.create(job)
	assert.Equal(t, map[string]int{"b-0": 1, "b-1": 1}, s.perNode(s.awaitReady(2, nil)))
}
