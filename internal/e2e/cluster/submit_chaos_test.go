package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"math/rand"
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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/submit"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/manifest"
)

const followerMarker = "BERTH_E2E_FOLLOW"

// followAll is a host's process. It follows the jobs of a file until it is killed.
func followAll(file string) {
	submitter := must(submit.New(admin, submit.Options{}))
	for _, obj := range must(manifest.Parse(must(os.ReadFile(file)))) {
		job := submit.Job{Object: obj, Colocation: byRacks, StuckAfter: stuckAfter, OnEvent: func(e submit.Event) { log.Printf("%s: %.150s", obj.GetName(), e) }}
		go func() {
			err := submitter.Follow(context.Background(), job)
			// It may be too large for the nodes that there are just now.
			for ; errors.As(err, new(*gang.NoFitError)); err = submitter.Follow(context.Background(), job) {
				time.Sleep(time.Second)
			}
			if err != nil {
				log.Fatalf("%s: %v", obj.GetName(), err)
			}
		}()
	}
	select {}
}

// storm is a cluster of racks with two GPUs a node, and what happens to it.
type storm struct {
	*sandbox
	random    *rand.Rand
	gangs     []training
	nodes     []string
	lost      []string
	files     [3]string
	processes [3]*exec.Cmd
	log       *os.File
}

func (s *storm) grow(rack int) {
	name := fmt.Sprintf("r%d-%d", rack, len(s.nodes)+len(s.lost))
	s.addNode(name, 64, 2, fmt.Sprint("r", rack), "z")
	s.nodes = append(s.nodes, name)
}

func (s *storm) restartProcess(index int) {
	s.kill(index)
	process := s.commandAs(s.submitterRights(), must(os.Executable()))
	process.Env, process.Stderr = append(process.Env, followerMarker+"="+s.files[index]), s.log
	require.NoError(s, process.Start())
	s.processes[index] = process
}

func (s *storm) kill(index int) {
	if process := s.processes[index]; process != nil {
		_ = process.Process.Kill()
		assert.ErrorContains(s, process.Wait(), "killed", "it ended by itself")
	}
}

func (s *storm) strike(round int) {
	switch node := testkit.Pick(s.random, s.nodes...); s.random.Intn(6) {
	case 0, 1:
		s.restartProcess(s.random.Intn(len(s.processes)))
	case 2:
		s.nodes, s.lost = slices.DeleteFunc(s.nodes, func(name string) bool { return name == node }), append(s.lost, node)
		s.loseNodes(node)
	case 3:
		s.grow(s.random.Intn(6))
	case 4:
		// It goes through the scheduler, and so may take room that has been claimed, now or later.
		s.create(parse[corev1.Pod](s.sandbox, "{metadata: {name: stranger-%d}, spec: %s}", round, s.gpuPod("c", 1, "")))
	default:
		for _, pod := range s.pods(map[string]string{jobSetLabel: testkit.Pick(s.random, s.gangs...).name}) {
			if isReady(&pod) {
				s.endPod(&pod, corev1.PodFailed)
				break
			}
		}
	}
}

// freeGPUs counts without Berth.
func (s *storm) freeGPUs() map[string]int {
	free := map[string]int{}
	for _, node := range s.nodes {
		free[node] = 2
	}
	for _, pod := range s.pods(nil) {
		if node := strings.TrimPrefix(pod.Spec.NodeName, s.pool+"-"); node != "" && pod.Status.Phase != corev1.PodFailed {
			free[node] -= int(pod.Spec.Containers[0].Resources.Limits.Name(plane.GPU, "").Value())
		}
	}
	return free
}

func (s *storm) isStill(c assert.TestingT) (running int) {
	// The scheduler may have bound a pod to a node just as that was lost.
	s.collectPodsOn(s.lost...)
	free := s.freeGPUs()
	for _, g := range s.gangs {
		if jobs := s.racksOf(g.name + "-"); len(jobs) > 0 {
			running++
			assert.Len(c, jobs, g.replicas, g.name)
			for _, racks := range jobs {
				assert.Equal(c, slices.Repeat(strings.Fields(racks)[:1], g.size), strings.Fields(racks), g.name)
				assert.NotContains(c, racks, "-", g.name)
			}
			continue
		}
		pods, jobs := map[string]int{}, 0
		for node, gpus := range free {
			pods[node[:2]] += max(gpus, 0) / g.gpus
		}
		for room := range maps.Values(pods) {
			jobs += room / g.size
		}
		assert.Less(c, jobs, g.replicas, "%+v waits, and the racks hold %v of its pods", g, pods)
	}
	return running
}

// watchUIDs returns a function that gives all that each JobSet has had.
func (s *storm) watchUIDs() func() map[string][]types.UID {
	list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "jobset.x-k8s.io/v1alpha2", Kind: "JobSetList"}}
	fromCache := &client.ListOptions{Namespace: s.namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}}
	watcher, uids := must(kube.Watch(s.Context(), list, fromCache)), map[string][]types.UID{}
	var reader sync.WaitGroup
	reader.Go(func() {
		for event := range watcher.ResultChan() {
			if obj, isObject := event.Object.(*metav1.PartialObjectMetadata); isObject && event.Type != watch.Modified {
				uids[obj.Name] = append(uids[obj.Name], obj.UID)
			}
		}
	})
	return func() map[string][]types.UID {
		watcher.Stop()
		reader.Wait()
		return uids
	}
}

func TestThirtyGangsInAStorm(t *testing.T) {
	t.Parallel()
	for seed := range int64(testkit.Draws(1, 2)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := &storm{sandbox: (&sandbox{T: t}).neighbour(), random: rand.New(rand.NewSource(seed)), log: must(os.CreateTemp(t.TempDir(), "log"))}
			for rack := range 6 {
				for range 3 + s.random.Intn(4) {
					s.grow(rack)
				}
			}
			var shares [3][]*unstructured.Unstructured
			for i := range 30 {
				g := training{name: fmt.Sprint("g", i), replicas: testkit.Pick(s.random, 1, 1, 1, 2), size: 1 + s.random.Intn(3), gpus: testkit.Pick(s.random, 1, 1, 2)}
				s.gangs, shares[i%3] = append(s.gangs, g), append(shares[i%3], s.training(g))
				// Two processes may have the same job.
				if i%10 == 0 {
					shares[(i+1)%3] = append(shares[(i+1)%3], s.training(g))
				}
			}
			uids := s.watchUIDs()
			for i := range s.processes {
				s.files[i] = s.file(map[string]any{"apiVersion": "v1", "kind": "List", "items": shares[i]})
				s.restartProcess(i)
				defer s.kill(i)
			}
			defer func() {
				if t.Failed() {
					t.Logf("%s", must(os.ReadFile(s.log.Name())))
				}
			}()
			for round := range 40 {
				time.Sleep(time.Duration(s.random.Intn(1500)) * time.Millisecond)
				s.strike(round)
			}
			running := 0
			s.eventually(func(c assert.TestingT) {
				// One that is about to be moved may look whole for a moment.
				for range 3 {
					running = s.isStill(c)
					time.Sleep(stuckAfter / 2)
				}
			})
			t.Logf("%d of 30 run; %d moves", running, strings.Count(string(must(os.ReadFile(s.log.Name()))), "so the job is suspended"))
			assert.True(t, 0 < running && running < 30, "some are to run and some to wait")
			seen := uids()
			assert.Len(t, seen, 30)
			for name, history := range seen {
				assert.Len(t, history, 1, name)
			}
		})
	}
}
