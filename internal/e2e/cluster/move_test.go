package cluster_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/submit"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/manifest"
)

// createPinned creates a job with a pin from the pure function.
func (s *sandbox) createPinned(obj *unstructured.Unstructured, colocation gang.ColocationBuilder) berth.Findings {
	_, findings, err := gang.Pin(obj, s.snapshot(), must(colocation.Build()), berth.Options{})
	require.NoError(s, err)
	s.create(obj)
	return findings
}

// pinnedByTheRelease creates one with the pin that the last release wrote.
func (s *sandbox) pinnedByTheRelease(obj *unstructured.Unstructured, keys string) {
	nodes := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "NodeList"}}
	require.NoError(s, kube.List(s.Context(), nodes, client.MatchingLabels{"pool": s.pool}))
	cluster := filepath.Join(s.TempDir(), "cluster.json")
	require.NoError(s, os.WriteFile(cluster, must(nodes.MarshalJSON()), 0o600))
	program := filepath.Join(os.Getenv("BERTH_E2E_BIN"), "released", "fit")
	s.create(must(manifest.Parse(must(s.commandAs(admin, program, "-cluster", cluster, "-colocate", keys, s.file(obj)).Output())))[0])
}

func TestAGangMovesWhenItsRackIsLost(t *testing.T) {
	t.Parallel()
	for way, start := range map[string]func(*sandbox, *unstructured.Unstructured){
		"submitted":             func(*sandbox, *unstructured.Unstructured) {},
		"pinned":                func(s *sandbox, obj *unstructured.Unstructured) { s.createPinned(obj, inARack) },
		"pinned by the release": func(s *sandbox, obj *unstructured.Unstructured) { s.pinnedByTheRelease(obj, "rack") },
	} {
		t.Run(way, func(t *testing.T) {
			s := newSandbox(t).addRoom(2, 3)
			obj := s.training(training{size: 2})
			start(s, obj.DeepCopy())
			f := s.follow(obj, inARack)
			s.awaitRacks("", "r0 r0")
			s.awaitReady(2, nil)
			uid := stored(s, obj).GetUID()
			owned := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
				Namespace: s.namespace, Name: "owned", OwnerReferences: []metav1.OwnerReference{{APIVersion: obj.GetAPIVersion(), Kind: "JobSet", Name: "train", UID: uid}},
			}}
			s.create(owned)

			s.loseNodes("r0-0", "r0-1")
			s.awaitRacks("", "r1 r1")
			s.awaitState(f, gang.StateRunning, "")
			live := stored(s, obj)
			assert.Equal(t, uid, live.GetUID())
			testkit.Is(t, "1", testkit.At(live, "status", "restarts"))
			assert.Nil(t, stored(s, owned).DeletionTimestamp)

			s.addNode("r0-0", 4, 2, "r0", "z")
			s.loseNodes("r1-0", "r1-1")
			s.awaitRacks("", "r0 r0")
		})
	}
	t.Run("control", func(t *testing.T) {
		s := newSandbox(t).addRoom(2)
		s.colocated(s.training(training{size: 2}), inARack)
		s.awaitReady(2, nil)
		s.addNode("r1-0", 4, 2, "r1", "z")
		s.loseNodes("r0-0", "r0-1")
		s.awaitRacks("", "r1 r1")
	})
}

func TestAGangThatNothingHoldsHasNoPod(t *testing.T) {
	t.Parallel()
	for _, control := range []bool{false, true} {
		t.Run(fmt.Sprint("control ", control), func(t *testing.T) {
			s := newSandbox(t).addRoom(2)
			var f *follower
			if obj := s.training(training{size: 2}); control {
				s.colocated(obj, inARack)
			} else {
				f = s.follow(obj, inARack)
			}
			s.awaitReady(2, nil)
			s.loseNodes("r0-0")
			if control {
				s.holdsRacks("", "- r0")
			} else {
				s.awaitState(f, gang.StateWaiting, "no fit")
				s.holdsRacks("")
			}
			s.addNode("r0-0", 4, 1, "r0", "z")
			s.awaitRacks("", "r0 r0")
		})
	}
}

func TestEachJobOfATemplateMovesByItself(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"submitted", "pinned"} {
		t.Run(way, func(t *testing.T) {
			s := newSandbox(t).addRoom(6)
			obj := s.training(training{replicas: 3, size: 2})
			if way == "pinned" {
				assert.Empty(t, s.createPinned(obj.DeepCopy(), inARack))
			}
			f := s.follow(obj, inARack)
			s.awaitReady(6, nil)
			// With one GPU free, each of these draws a first pod, and strands its Job.
			for rack, gpus := range map[string]int64{"r1": 4, "r2": 2} {
				s.addNode(rack+"-0", 4, gpus, rack, "z")
				s.addNode("trap"+rack+"-0", 512, 1, "trap"+rack, "z")
			}
			s.loseNodes("r0-0", "r0-1", "r0-2", "r0-3", "r0-4", "r0-5")
			s.awaitRacks("", "r1 r1", "r1 r1", "r2 r2")
			s.awaitState(f, gang.StateRunning, "")

			s.addNode("r3-0", 4, 2, "r3", "z")
			s.loseNodes("r2-0")
			s.awaitRacks("", "r1 r1", "r1 r1", "r3 r3")
		})
	}
}

func TestAGangMovesAwayFromASilentNode(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"submitted", "pinned", "a plain Job", "control"} {
		t.Run(way, func(t *testing.T) {
			s, spec := newSandbox(t).addRoom(2), training{size: 2, retries: 9}
			obj := s.training(spec)
			switch way {
			case "pinned":
				s.createPinned(obj.DeepCopy(), inARack)
			case "a plain Job":
				obj = s.manifest("{apiVersion: batch/v1, kind: Job, metadata: {name: train}, spec: %s}", s.jobSpec(spec))
			case "control":
				s.colocated(obj, inARack)
			}
			if way != "control" {
				s.follow(obj, inARack)
			}
			s.awaitReady(2, nil)
			uid := stored(s, obj).GetUID()
			s.addNode("r1-0", 4, 2, "r1", "z")
			s.silenceNode("r0-0")
			if way == "control" {
				s.holdsRacks("", "- r0")
				return
			}
			s.awaitRacks("", "r1 r1")
			assert.Equal(t, uid, stored(s, obj).GetUID())
		})
	}
}

func TestAGangThatASilentNodeHoldsUpNamesIt(t *testing.T) {
	s := newSandbox(t).addRoom(2, 3)
	obj := s.training(training{size: 2})
	f := s.follow(obj, inARack)
	s.awaitReady(2, nil)
	s.silenceNode("r0-0")
	var silent *gang.SilentNodeError
	s.eventually(func(c assert.TestingT) { assert.ErrorAs(c, f.event().Obstacle, &silent) })
	assert.Equal(t, s.pool+"-r0-0", silent.Node)
	s.awaitRacks("")
	_, err := s.retry(obj, inARack)
	assert.ErrorAs(t, err, &silent)

	s.loseNodes("r0-0")
	s.awaitRacks("", "r1 r1")
}

// retry is one call of a host's own loop.
func (s *sandbox) retry(obj *unstructured.Unstructured, colocation gang.ColocationBuilder) (gang.Move, error) {
	var pods corev1.PodList
	var jobs batchv1.JobList
	var claims corev1.PersistentVolumeClaimList
	var leases coordinationv1.LeaseList
	for _, list := range []client.ObjectList{&pods, &jobs, &claims, &leases} {
		require.NoError(s, kube.List(s.Context(), list, client.InNamespace(s.namespace)))
	}
	options := berth.Options{Related: []runtime.Object{&jobs, &claims, &leases}}
	move, _, err := gang.Retry(stored(s, obj), pods.Items, must(s.snapshot().With(&pods)), must(colocation.Build()), options)
	return move, err
}

func TestRetryMovesAGangThatAffinityAloneHasStranded(t *testing.T) {
	s := newSandbox(t)
	s.addTrap()
	obj := s.training(training{size: 4, pod: "initContainers: [{name: i, image: example.com/i, resources: {requests: {cpu: 2}}}]"})
	s.colocated(obj, inARack)
	s.holdsRacks("", "- - xa xa")
	uid := stored(s, obj).GetUID()
	s.eventually(func(c assert.TestingT) {
		move, err := s.retry(obj, inARack)
		require.NoError(t, err)
		for _, write := range move.Writes {
			err = errors.Join(err, s.sendAs(admin, write))
		}
		assert.True(c, move.Done && err == nil, "%v", err)
	})
	s.awaitRacks("", "xb xb xb xb")
	assert.Equal(t, uid, stored(s, obj).GetUID())
	_, err := s.retry(obj, inARack)
	assert.ErrorIs(t, err, gang.ErrNotStuck)
}

func TestOnlyARequiredLevelIsHard(t *testing.T) {
	t.Parallel()
	for name, colocation := range map[string]gang.ColocationBuilder{"best effort": inARack.BestEffort(), "within a zone": inARack.Within("zone")} {
		for _, way := range []string{"pinned", "submitted"} {
			t.Run(name+", "+way, func(t *testing.T) {
				s := newSandbox(t).addRoom(1, 2)
				if obj := s.training(training{size: 2, retries: 9}); way == "pinned" {
					s.createPinned(obj, colocation)
				} else {
					require.NoError(t, s.submitter(submit.Options{}).Submit(t.Context(), submit.Job{Object: obj, Colocation: must(colocation.Build())}))
				}
				s.awaitRacks("", "r1 r1")
				s.awaitReady(2, nil)
				s.loseNodes("r1-0")
				s.awaitRacks("", "r0 r1")
			})
		}
	}
	t.Run("the release's pin loses its rack", func(t *testing.T) {
		s := newSandbox(t).addRoom(1, 2)
		obj := s.training(training{size: 2})
		s.pinnedByTheRelease(obj, "rack,zone")
		s.awaitReady(2, nil)
		s.loseNodes("r1-0")
		s.holdsRacks("", "- r1")
		s.follow(obj, inARack.Within("zone"))
		s.awaitRacks("", "r0 r1")
	})
}

func TestADomainThatFailsForNoCountedReasonIsAvoided(t *testing.T) {
	s := newSandbox(t).addRoom(2, 3)
	s.create(parse[corev1.Pod](s, "{metadata: {name: noisy, labels: {noisy: x}}, spec: {nodeName: %s-r0-0, containers: [{name: c, image: example.com/c}]}}", s.pool))
	const shy = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {noisy: x}}}]}}"
	f := s.follow(s.training(training{size: 2, pod: shy}), inARack)
	s.awaitRacks("", "r1 r1")
	s.awaitState(f, gang.StateRunning, "")
	s.awaitReady(3, nil)

	s.collectPodsOn("r0-0")
	s.loseNodes("r1-0", "r1-1", "r1-2")
	s.awaitRacks("", "r0 r0")
}

func TestAPinThatCannotChange(t *testing.T) {
	t.Parallel()
	stuck := func(t *testing.T) (*sandbox, *unstructured.Unstructured) {
		s := newSandbox(t).addRoom(2, 2, 3)
		obj := s.training(training{replicas: 2, size: 2})
		assert.Equal(t, []berth.Code{gang.CodeCannotMove}, testkit.Codes(s.createPinned(obj.DeepCopy(), inARack)))
		s.awaitReady(4, nil)
		s.loseNodes("r0-0", "r0-1")
		s.awaitRacks("", "- -", "r1 r1")
		return s, obj
	}
	withConsent := func(s *sandbox, obj *unstructured.Unstructured) *follower {
		config := s.userWith("remaker", slices.Concat(submit.NamespaceRights(), submit.RemakeRights()), submit.ClusterRights())
		submitter := must(submit.New(config, submit.Options{}))
		s.Cleanup(submitter.Close)
		return s.followWith(submitter, obj, inARack.AllowRemake())
	}
	t.Run("stays without consent", func(t *testing.T) {
		s, obj := stuck(t)
		s.awaitState(s.follow(obj, inARack), gang.StateStuck, "this pin cannot change")
		assert.Equal(t, int64(1), stored(s, obj).GetGeneration())
	})
	t.Run("stays if it owns a claim", func(t *testing.T) {
		s, obj := stuck(t)
		s.create(parse[corev1.PersistentVolumeClaim](s, `{metadata: {name: checkpoints, ownerReferences: [{apiVersion: %s, kind: JobSet, name: train, uid: %s}]},
  spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}`, obj.GetAPIVersion(), stored(s, obj).GetUID()))
		s.awaitState(withConsent(s, obj), gang.StateStuck, "its claim checkpoints")
	})
	for _, crashes := range []bool{false, true} {
		t.Run(fmt.Sprint("is made anew, with a crash ", crashes), func(t *testing.T) {
			s, obj := stuck(t)
			live := stored(s, obj)
			if crashes {
				for _, write := range must(s.retry(obj, inARack.AllowRemake())).Writes[:2] {
					require.NoError(t, s.sendAs(admin, write))
				}
				require.True(t, s.isAbsent(obj))
			}
			// What was read from the cluster is never created, so only the Lease can bring it back.
			s.awaitState(withConsent(s, live), gang.StateRunning, "")
			s.awaitRacks("", "r1 r1", "r2 r2")
			assert.NotEqual(t, live.GetUID(), stored(s, obj).GetUID())
			var leases coordinationv1.LeaseList
			require.NoError(t, kube.List(t.Context(), &leases, client.InNamespace(s.namespace)))
			assert.Empty(t, leases.Items)
		})
	}
}

func TestAGangWithDevicesOnlyByClaimGetsColocationAlone(t *testing.T) {
	s := newSandbox(t).addRoom(2)
	obj := s.manifest(`{apiVersion: batch/v1, kind: Job, metadata: {name: train}, spec: {parallelism: 2, template: {spec: {restartPolicy: Never,
  resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}], containers: [{name: c, image: example.com/c, resources: {claims: [{name: gpu}]}}]}}}}`)
	s.follow(obj, inARack)
	s.holdsRacks("", "- -")
	_, err := s.retry(obj, inARack)
	testkit.Invalid(t, err, "spec.template.spec.resourceClaims")
	live := stored(s, obj)
	assert.Nil(t, testkit.At(live, "spec", "template", "spec", "nodeSelector"))
	assert.NotNil(t, testkit.At(live, "spec", "template", "spec", "affinity", "podAffinity"))
	assert.Equal(t, int64(1), live.GetGeneration())
}
