package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/submit"
	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/testkit"
)

// kubeflowJobs have three pods with a GPU each.
var kubeflowJobs = map[string]func(*sandbox) *unstructured.Unstructured{
	"MPIJob": func(s *sandbox) *unstructured.Unstructured {
		return s.manifest(`{apiVersion: kubeflow.org/v2beta1, kind: MPIJob, metadata: {name: train}, spec: {slotsPerWorker: 1, runPolicy: {cleanPodPolicy: Running}, mpiReplicaSpecs: {
  Launcher: {template: {spec: {nodeSelector: {rack: %s-cpu}, containers: [{name: c, image: example.com/mpirun}]}}}, Worker: {replicas: 3, template: {spec: %s}}}}}`, s.pool, s.gpuPod("c", 1, ""))
	},
	"MPIJob whose launcher works": func(s *sandbox) *unstructured.Unstructured {
		return s.manifest(`{apiVersion: kubeflow.org/v2beta1, kind: MPIJob, metadata: {name: train}, spec: {runLauncherAsWorker: true, mpiReplicaSpecs: {
  Launcher: {template: {spec: %s}}, Worker: {replicas: 2, template: {spec: %[1]s}}}}}`, s.gpuPod("c", 1, ""))
	},
	"PyTorchJob": func(s *sandbox) *unstructured.Unstructured {
		return s.manifest(`{apiVersion: kubeflow.org/v1, kind: PyTorchJob, metadata: {name: train}, spec: {pytorchReplicaSpecs: {
  Master: {restartPolicy: OnFailure, template: {spec: %s}}, Worker: {replicas: 2, restartPolicy: OnFailure, template: {spec: %[1]s}}}}}`, s.gpuPod("pytorch", 1, ""))
	},
}

// awaitGPUPods waits until the pods with a GPU are in these racks.
func (s *sandbox) awaitGPUPods(racks ...string) {
	s.Helper()
	s.eventually(func(c assert.TestingT) {
		var found []string
		for node, pods := range s.perNode(s.pods(nil)) {
			if node != "cpu-0" {
				found = append(found, slices.Repeat([]string{node[:min(2, len(node))]}, pods)...)
			}
		}
		assert.ElementsMatch(c, racks, found)
	})
}

func kubeflowJobsLandAndMove(t *testing.T) {
	t.Parallel()
	for name, manifestIn := range kubeflowJobs {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t).addRoom(2, 3, 4)
			s.addNode("cpu-0", 4, 0, "cpu", "z")
			obj := manifestIn(s)
			f := s.follow(obj, inARack)
			s.awaitState(f, gang.StateRunning, "")
			s.awaitGPUPods("r1", "r1", "r1")
			uid := stored(s, obj).GetUID()

			// The first pod with a GPU is the master, or a launcher that works, which a Job of its own controls.
			withGPU := slices.DeleteFunc(s.pods(nil), func(pod corev1.Pod) bool { return pod.Spec.NodeName == s.pool+"-cpu-0" })
			first := strings.TrimPrefix(withGPU[0].Spec.NodeName, s.pool+"-")
			s.loseNodes(first)
			s.awaitGPUPods("r2", "r2", "r2")
			s.awaitState(f, gang.StateRunning, "")

			// A pod's name is fixed, so one that is stuck has no successor.
			lost := s.pods(nil)[len(s.pods(nil))-1].Spec.NodeName[len(s.pool)+1:]
			s.addNode(first, 4, 1, "r1", "z")
			s.silenceNode(lost)
			s.awaitState(f, gang.StateWaiting, "stuck Terminating on the node "+s.pool+"-"+lost)
			s.awaitGPUPods()
			s.loseNodes(lost)
			s.awaitState(f, gang.StateRunning, "")
			assert.Equal(t, uid, stored(s, obj).GetUID())
		})
		t.Run(name+", pinned", func(t *testing.T) {
			s := newSandbox(t).addRoom(2, 3)
			s.addNode("cpu-0", 4, 0, "cpu", "z")
			assert.Empty(t, s.createPinned(manifestIn(s), inARack))
			s.awaitGPUPods("r1", "r1", "r1")
		})
		t.Run(name+", control", func(t *testing.T) {
			s := newSandbox(t).addRoom(2)
			s.addNode("cpu-0", 4, 0, "cpu", "z")
			s.colocated(manifestIn(s), inARack)
			s.awaitGPUPods("", "r0", "r0")
		})
		t.Run(name+", in a queue", func(t *testing.T) {
			s := newSandbox(t).addRoom(2, 3).addQueue()
			s.addNode("cpu-0", 4, 0, "cpu", "z")
			obj := manifestIn(s)
			obj.SetLabels(map[string]string{kueue.QueueLabel: "q"})
			s.awaitState(s.follow(obj, inARack), gang.StateRunning, "")
			s.awaitGPUPods("r1", "r1", "r1")
		})
	}
}

func aQueueOrASchedulerGetsMarkersAndNoPin(t *testing.T) {
	t.Parallel()
	hasNoPin := func(s *sandbox, obj *unstructured.Unstructured) {
		assert.NotContains(s, fmt.Sprint(stored(s, obj)), "github.io/pin")
	}
	t.Run("Kueue", func(t *testing.T) {
		s := newSandbox(t).addRacks(1, "xa", "xb", "ya", "yb").addQueue()
		obj := s.training(training{replicas: 3, size: 2})
		obj.SetLabels(map[string]string{kueue.QueueLabel: "q"})
		f := s.follow(obj, inARack.AllWithin("zone"))
		s.awaitState(f, gang.StateWaiting, "in the queue q")
		s.addRacks(1, "yc")
		s.awaitState(f, gang.StateRunning, "")
		s.awaitRacks("", "ya ya", "yb yb", "yc yc")
		hasNoPin(s, obj)
	})
	for _, scheduler := range []gang.Scheduler{gang.Volcano, gang.Coscheduling} {
		t.Run(string(scheduler), func(t *testing.T) {
			s := newSandbox(t).addRoom(3)
			job := submit.Job{Object: s.training(training{size: 3, pod: "schedulerName: scheduler-plugins-scheduler"}), Colocation: byRacks}
			apiVersion := "scheduling.x-k8s.io/v1alpha1"
			if scheduler == gang.Volcano {
				s.addVolcanoQueue(100)
				markers := gang.NewMarkers(scheduler).Queue(s.pool)
				job.Object, job.Markers, apiVersion = s.training(training{size: 3}), &markers, "scheduling.volcano.sh/v1beta1"
			}
			require.NoError(t, s.submitter(submit.Options{}).Submit(t.Context(), job))
			hasNoPin(s, s.training(training{}))
			podGroup := stored(s, s.manifest("{apiVersion: %s, kind: PodGroup, metadata: {name: train}}", apiVersion))
			testkit.Is(t, "train", testkit.At(podGroup, "metadata", "ownerReferences", 0, "name"))
		})
	}
}
