package cluster_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/submit"
	"github.com/berth/berth/internal/testkit"
)

var inARack = gang.Colocate("rack")

func (s *sandbox) submitProgram(obj *unstructured.Unstructured, flags ...string) *exec.Cmd {
	return s.commandAs(s.submitterRights(), example("submit"), slices.Concat([]string{"-colocate", "rack", "-timeout", "3m"}, flags, []string{s.file(obj)})...)
}

func TestFiveGangsAtOnceAllRun(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"from five processes", "from one submitter", "one after another"} {
		t.Run(way, func(t *testing.T) {
			s := newSandbox(t).addRoom(2, 2, 2, 2, 2)
			submitter := s.submitter(submit.Options{})
			var calls sync.WaitGroup
			for i := range 5 {
				obj := s.training(training{name: fmt.Sprint("g", i), size: 2})
				switch way {
				case "from five processes":
					program := s.submitProgram(obj)
					calls.Go(func() {
						output, err := program.CombinedOutput()
						assert.NoError(t, err, "%s", output)
						assert.NotContains(t, string(output), "moving")
					})
				case "from one submitter":
					calls.Go(func() { assert.NoError(t, submitter.Submit(t.Context(), submit.Job{Object: obj, Colocation: byRacks})) })
				default:
					s.pinBesideClaims(obj)
				}
			}
			calls.Wait()
			s.awaitRacks("g", "r0 r0", "r1 r1", "r2 r2", "r3 r3", "r4 r4")
		})
	}
	t.Run("control", func(t *testing.T) {
		s := newSandbox(t).addRoom(2, 2, 2, 2, 2)
		for i := range 5 {
			s.colocated(s.training(training{name: fmt.Sprint("g", i), size: 2}), inARack)
			s.awaitReady(2*(i+1), nil)
		}
	})
}

// pinBesideClaims is a host with the pure functions, which lists anew each time.
func (s *sandbox) pinBesideClaims(obj *unstructured.Unstructured) {
	others := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": obj.GetAPIVersion(), "kind": obj.GetKind() + "List"}}
	require.NoError(s, kube.List(s.Context(), others, client.InNamespace(s.namespace)))
	_, _, err := gang.Pin(obj, must(s.snapshot().With(others)), byRacks, berth.Options{})
	require.NoError(s, err)
	s.create(obj)
}

func TestGangsWaitWithNoPodAndTheOldestThatFitsStarts(t *testing.T) {
	s := newSandbox(t).addRoom(2, 3)
	s.awaitState(s.follow(s.training(training{name: "a", size: 3}), inARack), gang.StateRunning, "")
	first := s.follow(s.training(training{name: "b", size: 2}), inARack)
	s.awaitState(first, gang.StateRunning, "")
	// Each has a submitter of its own, as in another process.
	event := s.awaitState(s.follow(s.training(training{name: "large", size: 3}), inARack), gang.StateWaiting, "not now")
	var noFit *gang.NoFitError
	require.ErrorAs(t, event.Obstacle, &noFit)
	assert.Equal(t, []gang.Holder{{Namespace: s.namespace, Name: "a"}}, noFit.Holders)
	assert.Equal(t, "rack="+s.pool+"-r1", noFit.Best.Domain.String())
	for _, name := range []string{"z", "x", "w"} {
		s.awaitState(s.follow(s.training(training{name: name, size: 2}), inARack), gang.StateWaiting, "")
	}
	s.holdsRacks("", "r0 r0", "r1 r1 r1")

	s.complete("b-")
	s.awaitRacks("z", "r0 r0")
	s.awaitState(first, gang.StateSucceeded, "")
	require.NoError(t, first.wait())
	s.complete("a-")
	s.awaitRacks("large", "r1 r1 r1")
	s.complete("z-")
	s.awaitRacks("x", "r0 r0")
	s.holdsRacks("w")
}

func TestAWaitingGangThatNobodyDrivesIsOvertaken(t *testing.T) {
	s := newSandbox(t).addRoom(2)
	stranger, abandoned := s.occupy("stranger", "r0-0", 1), s.training(training{name: "old", size: 2})
	program := s.submitProgram(abandoned)
	progress := bufio.NewReader(must(program.StderrPipe()))
	require.NoError(t, program.Start())
	assert.Contains(t, must(progress.ReadString('\n')), "the room is taken by "+s.namespace+"/stranger")
	require.NoError(t, program.Process.Signal(os.Interrupt))
	assert.Contains(t, string(must(io.ReadAll(progress))), "it stays suspended")
	require.Error(t, program.Wait())

	young := s.follow(s.training(training{name: "young", size: 2}), inARack)
	s.awaitState(young, gang.StateWaiting, "")
	require.NoError(t, kube.Delete(t.Context(), stranger))
	s.awaitState(young, gang.StateWaiting, "old go first")
	s.awaitRacks("", "r0 r0")
	s.awaitState(young, gang.StateRunning, "")

	s.complete("young-")
	output, err := s.submitProgram(abandoned).CombinedOutput()
	require.NoError(t, err, "%s", output)
	s.awaitRacks("old", "r0 r0")
}

func TestWhatCanNeverFitIsRefusedBeforeAnythingIsCreated(t *testing.T) {
	s := newSandbox(t).addRoom(2, 2)
	submitter := s.submitter(submit.Options{})
	refused := func(obj *unstructured.Unstructured) error {
		err := submitter.Submit(t.Context(), submit.Job{Object: obj, Colocation: byRacks})
		assert.True(t, s.isAbsent(obj))
		return err
	}
	var noFit *gang.NoFitError
	require.ErrorAs(t, refused(s.training(training{size: 3})), &noFit)
	assert.True(t, noFit.Never)
	assert.ErrorContains(t, refused(s.training(training{size: 2, pod: "nodeSelektor: {}"})), "nodeSelektor")
	testkit.Invalid(t, refused(s.training(training{size: 2, pod: "priorityClassName: missing"})), "spec.replicatedJobs[0].template.spec.template.spec.priorityClassName")

	s.addQuota("gpus", "hard: {requests.nvidia.com/gpu: 1}")
	require.ErrorAs(t, refused(s.training(training{size: 2})), &noFit)
	assert.Equal(t, "gpus", noFit.Quota)

	// The refusals have left no claim behind.
	require.NoError(t, submitter.Submit(t.Context(), submit.Job{Object: s.training(training{size: 1}), Colocation: byRacks}))
}

func TestGangsTakeTurnsUnderAQuota(t *testing.T) {
	t.Parallel()
	for _, control := range []bool{false, true} {
		t.Run(fmt.Sprint("control ", control), func(t *testing.T) {
			s := newSandbox(t).addRoom(2, 2)
			s.addQuota("gpus", "hard: {requests.nvidia.com/gpu: 3}")
			followers := map[string]*follower{}
			for _, name := range []string{"a", "b"} {
				if obj := s.training(training{name: name, size: 2}); control {
					s.colocated(obj, inARack)
					s.eventually(func(c assert.TestingT) { assert.NotEmpty(c, s.racksOf(name)) })
				} else {
					followers[name] = s.follow(obj, inARack)
				}
			}
			if control {
				s.awaitReady(3, nil)
				return
			}
			s.holds(func(c assert.TestingT) { assert.Len(c, s.pods(nil), 2) })
			running, waiting := "a", "b"
			if len(s.racksOf("a")) == 0 {
				running, waiting = waiting, running
			}
			s.awaitState(followers[waiting], gang.StateWaiting, "the ResourceQuota gpus has free 1 of requests.nvidia.com/gpu, and the pods need 2")
			s.complete(running + "-")
			s.awaitState(followers[waiting], gang.StateRunning, "")
		})
	}
}

func TestSmallPodsDoNotTakeTheNodesOfLargeOnes(t *testing.T) {
	s := newSandbox(t)
	for i := range 3 {
		s.addNode(fmt.Sprint("r0-", i), 4, 4, "r0", "z")
	}
	submitter := s.submitter(submit.Options{})
	small := s.followWith(submitter, s.training(training{name: "small", size: 3}), inARack)
	s.eventually(func(c assert.TestingT) { assert.NotEmpty(c, small.event().State) })
	large := s.followWith(submitter, s.training(training{name: "large", size: 2, gpus: 4}), inARack)
	s.awaitState(small, gang.StateRunning, "")
	// The scheduler spreads the small pods, one to a node.
	s.awaitState(large, gang.StateWaiting, "not now")
	assert.Empty(t, s.racksOf("large"))
	assert.Equal(t, int64(1), stored(s, s.training(training{name: "large"})).GetGeneration(), "it was never resumed")
}

func TestEachJobInARackAndAllInOneZone(t *testing.T) {
	t.Parallel()
	colocation := inARack.AllWithin("zone")
	for _, way := range []string{"submitted", "pinned", "colocated"} {
		t.Run(way, func(t *testing.T) {
			s := newSandbox(t).addRacks(1, "xa", "xb", "xc", "ya", "yb", "yc")
			obj := s.training(training{replicas: 3, size: 2})
			if way != "colocated" {
				s.occupy("stranger", "xa-1", 1)
			}
			switch way {
			case "submitted":
				output, err := s.submitProgram(obj, "-all-within", "zone").CombinedOutput()
				require.NoError(t, err, "%s", output)
			case "pinned":
				_, _, err := gang.Pin(obj, s.snapshot(), must(colocation.Build()), berth.Options{})
				require.NoError(t, err)
				s.create(obj)
			default:
				// Only a pin keeps two first pods from one rack, so the racks are exclusive here.
				s.colocated(obj, colocation.Exclusive())
				s.awaitReady(6, nil)
				zone := s.racksOf("")[0][:1]
				assert.Equal(t, strings.ReplaceAll("?a ?a,?b ?b,?c ?c", "?", zone), strings.Join(s.racksOf(""), ","))
				return
			}
			s.awaitRacks("", "ya ya", "yb yb", "yc yc")
		})
	}
}

func TestAGangThatAPersonSuspendedIsLeftAlone(t *testing.T) {
	s := newSandbox(t).addRoom(2)
	obj := s.training(training{size: 2})
	f := s.follow(obj, inARack)
	s.awaitState(f, gang.StateRunning, "")
	s.awaitReady(2, nil)
	generation := stored(s, obj).GetGeneration()
	time.Sleep(2 * stuckAfter)
	assert.Equal(t, generation, stored(s, obj).GetGeneration(), "a healthy job is not touched")

	require.NoError(t, kube.Patch(t.Context(), obj.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(`{"spec":{"suspend":true}}`))))
	s.awaitState(f, gang.StateSuspended, "")
	s.awaitState(s.follow(s.training(training{name: "next", size: 2}), inARack), gang.StateRunning, "")
	assert.Empty(t, s.racksOf("train"))

	require.NoError(t, kube.Delete(t.Context(), obj))
	assert.ErrorIs(t, f.wait(), submit.ErrDeleted)
}

func TestOnlyItsPodsCanShowThatThereIsRoom(t *testing.T) {
	t.Parallel()
	t.Run("a pool at zero grows", func(t *testing.T) {
		s := newSandbox(t)
		f := s.followWith(s.submitter(submit.Options{Cluster: berth.Cluster{NodesCanBeAdded: true}}), s.training(training{size: 2}), inARack)
		s.awaitRacks("", "- -")
		s.addRoom(2)
		s.awaitState(f, gang.StateRunning, "")
	})
	t.Run("a pool that does not grow is tried now and then", func(t *testing.T) {
		s := newSandbox(t).addRoom(1)
		f := s.followWith(s.submitter(submit.Options{Cluster: berth.Cluster{NodesCanBeAdded: true}}), s.training(training{size: 2}), inARack)
		s.awaitRacks("", "- r0")
		s.awaitRacks("")
		s.addNode("r1-0", 4, 2, "r1", "z")
		s.awaitState(f, gang.StateRunning, "")
		s.awaitRacks("", "r1 r1")
	})
	t.Run("it preempts", func(t *testing.T) {
		s := newSandbox(t).addRoom(2)
		s.addShared(parse[schedulingv1.PriorityClass](s, "{metadata: {name: %s}, value: 1000}", s.namespace))
		s.occupy("stranger", "r0-0", 1)
		s.awaitState(s.follow(s.training(training{size: 2, pod: "priorityClassName: " + s.namespace}), inARack), gang.StateRunning, "")
	})
}

func TestAHostTakesOneStepAtATime(t *testing.T) {
	s := newSandbox(t).addRoom(1, 2)
	job := submit.Job{Object: s.training(training{size: 2}), Colocation: byRacks}
	var event submit.Event
	stepUntil := func(state gang.State) {
		s.eventually(func(c assert.TestingT) {
			// Each step is that of a new process.
			submitter := must(submit.New(s.submitterRights(), submit.Options{}))
			defer submitter.Close()
			event = must(submitter.Step(context.Background(), job))
			assert.Equal(c, state, event.State)
		})
	}
	stepUntil(gang.StateRunning)
	assert.Positive(t, event.Next)
	assert.Equal(t, []string{"r1 r1"}, s.racksOf(""))
	s.complete("train-")
	stepUntil(gang.StateSucceeded)
	assert.Zero(t, event.Next)
}

func TestALaterStageKeepsItsRoom(t *testing.T) {
	s := newSandbox(t).addRoom(2)
	staged := s.manifest(`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: staged}, spec: {replicatedJobs: [
  {name: fetch, template: {spec: %s}}, {name: train, dependsOn: [{name: fetch, status: Complete}], template: {spec: %s}}]}}`, s.jobSpec(training{size: 1}), s.jobSpec(training{size: 2}))
	s.awaitState(s.follow(staged, inARack), gang.StateRunning, "")
	next := s.follow(s.training(training{name: "next", size: 1}), inARack)
	s.awaitState(next, gang.StateWaiting, "taken by "+s.namespace+"/staged")
	s.complete("staged-fetch")
	s.awaitRacks("staged-train", "r0 r0")
	s.complete("staged-train")
	s.awaitState(next, gang.StateRunning, "")
}

func TestAFailedGangEndsTheCall(t *testing.T) {
	s := newSandbox(t).addRoom(2)
	f := s.follow(s.manifest("{apiVersion: batch/v1, kind: Job, metadata: {name: train}, spec: %s}", s.jobSpec(training{size: 2})), inARack)
	s.endPod(&s.awaitReady(2, nil)[0], corev1.PodFailed)
	s.eventually(func(c assert.TestingT) {
		// The stand-in for the kubelet does not end a pod that it removes.
		s.collectPodsOn("r0-0", "r0-1")
		assert.Equal(c, gang.StateFailed, f.event().State)
	})
	assert.ErrorAs(t, f.wait(), new(*submit.FailedError))
}

func TestAGangThatIsDeletedAsItEndsHasSucceeded(t *testing.T) {
	s := newSandbox(t).addRoom(2)
	obj := s.training(training{size: 2})
	require.NoError(t, unstructured.SetNestedField(obj.Object, int64(0), "spec", "ttlSecondsAfterFinished"))
	f := s.follow(obj, inARack)
	s.awaitState(f, gang.StateRunning, "")
	s.complete("train-")
	s.awaitState(f, gang.StateSucceeded, "")
	s.eventually(func(c assert.TestingT) { assert.True(c, s.isAbsent(obj)) })
	assert.NoError(t, f.wait())
}

func TestAJobWithoutASelectorStaysInItsNamespacesPool(t *testing.T) {
	s := newSandbox(t).addRoom(4)
	// Another pool has a rack that is a tighter fit.
	s.addNode("foreign", 1000, 2, "foreign", "z", func(node *corev1.Node) { node.Labels["pool"] = "none" })
	defer s.loseNodes("foreign")
	job := s.manifest(`{apiVersion: batch/v1, kind: Job, metadata: {name: train}, spec: {parallelism: 2, completions: 2, template: {spec: {restartPolicy: Never,
  containers: [{name: c, image: example.com/train, resources: {limits: {nvidia.com/gpu: 1}}}]}}}}`)
	output, err := s.submitProgram(job, "-timeout", "1m").CombinedOutput()
	require.NoError(t, err, "%s", output)
	s.awaitReady(2, nil)
}
