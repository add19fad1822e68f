package cluster_test

import (
	"bufio"
	"fmt"
	"math/rand"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

var readRoom = trial.Options{}

// occupy binds a pod to a node. It is for a neighbour's namespace.
func (s *sandbox) occupy(name, node string, gpus int) *corev1.Pod {
	pod := parse[corev1.Pod](s, `{metadata: {name: %s, labels: {pool: %s}}, spec: {nodeName: %[2]s-%s, containers: [{name: c, image: i, resources: {limits: {nvidia.com/gpu: %d}}}]}}`, name, s.pool, node, gpus)
	s.create(pod)
	return pod
}

// watchScheduler returns a function that names the pods for which the scheduler has found no node since.
func (s *sandbox) watchScheduler() (unschedulable func() []string) {
	watcher, found := must(kube.Watch(s.Context(), &corev1.PodList{}, client.InNamespace(s.namespace))), make(chan []string)
	go func() {
		var names []string
		for event := range watcher.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable }) {
				names = append(names, pod.Name)
			}
		}
		found <- names
	}()
	return func() []string {
		watcher.Stop()
		return <-found
	}
}

// writtenMarks returns what any write of a rollout would change.
func (s *sandbox) writtenMarks(obj *unstructured.Unstructured) []any {
	marks := []any{stored(s, obj).GetGeneration()}
	for _, name := range s.revisions() {
		marks = append(marks, stored(s, s.manifest("{apiVersion: serving.knative.dev/v1, kind: Revision, metadata: {name: %s}}", name)).GetAnnotations()["autoscaling.knative.dev/berth-unpinned"])
	}
	return marks
}

func TestOneToTwoNeedsNoNumber(t *testing.T) {
	t.Parallel()
	for _, p := range []platform{onKnative, onKServe, onRaw} {
		t.Run(string(p), func(t *testing.T) {
			s, next := newSandbox(t), service{p, "", 2, 2, ""}
			s.addNode("a", 16, 1, "a", "z")
			s.deploy(service{p, "", 1, 1, ""})
			before, file := s.writtenMarks(s.service(next)), s.file(s.service(next))
			output, err := s.program(file).CombinedOutput()
			require.Error(t, err)
			assert.Contains(t, string(output), "there is room for only 1 of 2 new pods")
			assert.Equal(t, before, s.writtenMarks(s.service(next)))

			s.addNode("b", 16, 1, "a", "z")
			output, err = s.program("-dry-run", file).CombinedOutput()
			require.NoError(t, err, "%s", output)
			assert.Contains(t, string(output), "nodes: room for 1 new pod now, and for 2 once the old ones have gone")
			assert.Contains(t, string(output), "no nvidia.com/gpu is free")

			judge, unschedulable := s.watchSafety(safety{capacity: 2, minReady: 1}), s.watchScheduler()
			output, err = s.program(file).CombinedOutput()
			require.NoError(t, err, "%s", output)
			assert.Equal(t, "example.com/model:2", s.awaitReady(2, nil)[0].Spec.Containers[0].Image)
			assert.Empty(t, unschedulable())
			judge()
		})
	}
}

func TestRandomClustersFinishOrAreRefusedUpFront(t *testing.T) {
	t.Parallel()
	clusters := draws(42)
	var ran, feasible, tight atomic.Int64
	t.Cleanup(func() {
		t.Logf("of %d clusters, %d were feasible, and %d had one spare pod or none", ran.Load(), feasible.Load(), tight.Load())
		if ran.Load() == clusters {
			assert.GreaterOrEqual(t, 2*feasible.Load(), clusters)
			assert.GreaterOrEqual(t, 4*tight.Load(), clusters)
		}
	})
	for seed := range clusters {
		random := rand.New(rand.NewSource(seed))
		u, platform := trial.DrawUpdate(random), trial.Platforms[seed%3]
		// Only half of all draws are feasible, and it is those that have the most to show.
		for seed%4 == 0 && !u.Feasible(u.Packed(), min(u.Old.Replicas, u.New.Replicas)) {
			u = trial.DrawUpdate(random)
		}
		t.Run(fmt.Sprint(platform, " ", seed), func(t *testing.T) {
			s := newSandbox(t)
			others := s.neighbour()
			for i, drawn := range u.Nodes {
				s.addNode(fmt.Sprint(i), 64, int64(drawn.GPUs), "a", "z", drawn.Dress)
				others.occupy(fmt.Sprint("stranger-", i), fmt.Sprint(i), drawn.Strangers)
			}
			first := u.Old.Manifest(platform, s.namespace, 1)
			s.create(first)
			old, placed, minReady := make([]int, len(u.Nodes)), s.perNode(s.awaitReady(u.Old.Replicas, nil)), min(u.Old.Replicas, u.New.Replicas)
			if platform == trial.Raw {
				minReady -= minReady / 4 // The default strategy allows this dip.
			}
			for i := range old {
				old[i] = placed[fmt.Sprint(i)]
			}
			s.awaitServing(first)
			t.Logf("old pods %v, %+v", old, u)
			ran.Add(1)
			if u.Spare(old) <= 1 {
				tight.Add(1)
			}

			call := trial.Call{Desired: u.New.Manifest(platform, s.namespace, 2), Options: readRoom}
			turn := must(call.Next(call.Observe(realCluster{s})))
			assert.False(t, turn.Findings.Has(rollout.CodeRoomUncertain) || turn.Findings.Has(rollout.CodeNotRead), "%v", turn.Findings)
			if !u.Feasible(old, minReady) {
				require.NotNil(t, turn.Step.NoFit, "%v", turn.Step)
				assert.Empty(t, turn.Writes)
				return
			}
			feasible.Add(1)
			judge, unschedulable := s.watchSafety(safety{capacity: 99, minReady: minReady}), s.watchScheduler()
			s.runToDone(call)
			assert.Equal(t, "example.com/model:2", s.awaitReady(u.New.Replicas, nil)[0].Spec.Containers[0].Image)
			// A Deployment does not wait for its terminating pods.
			if pods := unschedulable(); platform != trial.Raw {
				assert.Empty(t, pods)
			}
			judge()
		})
	}
}

func TestAStrangerTakesTheSpareGPUAndLeaves(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		for when, want := range map[string]string{"before the step": "there is room for only 1 of 2 new pods beside 1 old pod", "with the first pod": "Unschedulable: 0/"} {
			t.Run(fmt.Sprint(p, ", ", when), func(t *testing.T) {
				s, next := newSandbox(t).addGPUs(3), service{p, "", 2, 2, ""}
				s.deploy(service{p, "", 1, 2, ""})
				judge, call := s.watchSafety(safety{capacity: 3, minReady: 2}), trial.Call{Desired: s.service(next), Options: readRoom}
				first := when == "with the first pod"
				must(call.Run(realCluster{s}, enoughTicks, func(turn rollout.Turn) bool {
					return first && turn.Step.Action == rollout.ActionCreate || turn.Step.String() == "scale "+next.revision(2)+" to 2 pods"
				}))
				stranger := s.neighbour().occupy("stranger", "n", 1)
				if first {
					// A call that cannot see the stranger asks for the first pod.
					call.Options = trial.Options{SkipRoom: true, Capacity: rollout.PodCapacity(3)}
					must(call.Run(realCluster{s}, enoughTicks, func(rollout.Turn) bool {
						return len(s.pods(map[string]string{workload.RevisionLabel: next.revision(2)})) > 0
					}))
				}

				cmd := s.program(s.file(s.service(next)))
				cmd.Stderr = t.Output()
				lines := bufio.NewScanner(must(cmd.StdoutPipe()))
				require.NoError(t, cmd.Start())
				for !strings.Contains(lines.Text(), want) {
					require.True(t, lines.Scan(), "it ended without saying why it waits")
					t.Log(lines.Text())
				}
				assert.Equal(t, map[bool]int{false: 50, true: 100}[first], s.trafficOn(next.revision(1)))
				require.NoError(t, kube.Delete(t.Context(), stranger))
				for lines.Scan() {
					t.Log(lines.Text())
				}
				require.NoError(t, cmd.Wait())
				s.assertServes(next, next.revision(2))
				judge()
			})
		}
	}
}
