package cluster_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

// scene is one trouble on one stage. Version 1 runs with three replicas, each on a node of its own.
type scene struct {
	*testing.T
	stage
	kind      trial.Platform
	namespace string
	// outcome has what a user would see, line by line.
	outcome []string
}

func (s *scene) model(version int) *unstructured.Unstructured {
	text := strings.ReplaceAll(string(must(trial.Model(s.kind, "m", version, 3).MarshalJSON())), `"model:`, `"example.com/model:`)
	obj := testkit.Object("%s", text)
	obj.SetNamespace(s.namespace)
	return obj
}

func (s *scene) write(method string, kind object.Kind, name, body string) {
	require.NoError(s, s.Write(berth.Write{Method: method, Resource: kind.Resource(), Namespace: s.namespace, Name: name, Body: []byte(body)}))
}

func (s *scene) ownKind() object.Kind {
	return object.Kind{APIVersion: s.model(1).GetAPIVersion(), Name: s.model(1).GetKind()}
}

func (s *scene) pods() []*corev1.Pod { return trial.PodsIn(s, s.namespace) }

// firstPod returns a leader, or a pod that works alone.
func (s *scene) firstPod() *corev1.Pod { return s.pods()[0] }

func (s *scene) crashVersion(version int) {
	s.crash(func(pod *corev1.Pod) bool { return trial.VersionOf(pod) == version })
}

func (s *scene) await(what string, holds func() bool) {
	s.Helper()
	require.Eventually(s, holds, patience, tick, what)
}

func (s *scene) awaitReady(replicas int) {
	s.Helper()
	s.await("ready pods", func() bool {
		serving, _ := trial.Serving(s, s.namespace)
		return serving[1]/s.kind.PodsOf(1) == replicas
	})
}

// when is something to do at the first event that matches.
type when struct {
	matches func(driver.Event) bool
	do      func()
}

func (s *scene) from(percent int) func(driver.Event) bool {
	return func(event driver.Event) bool {
		if s.kind.OnKnative() {
			return event.NewPercent >= percent
		}
		return event.Step.Action == rollout.ActionWait // A controller does not stop at a percent.
	}
}

// roll rolls version 2 out, and notes how the call ends.
func (s *scene) roll(ctx context.Context, r driver.Rollout, trouble when) {
	began := time.Now()
	r.Desired, r.StepTimeout = s.model(2), cmp.Or(r.StepTimeout, patience)
	r.OnEvent = func(event driver.Event) {
		s.Logf("%T %3.0fs %s", s.stage, time.Since(began).Seconds(), event)
		if trouble.do != nil && trouble.matches(event) {
			trouble.do()
			trouble.do = nil
		}
	}
	err := newDriver(s.config()).Run(ctx, r)
	s.Log(err)
	s.outcome = append(s.outcome, endingOf(err))
}

func endingOf(err error) string {
	var undone *driver.UndoneError
	var blocked *driver.BlockedError
	switch {
	case err == nil:
		return "done"
	case errors.As(err, &undone):
		return "undone by " + undone.Manager
	case errors.As(err, &blocked) && blocked.Event.Step.Cause != nil && errors.As(err, new(*driver.AbortedError)):
		return "back, for " + string(blocked.Event.Step.Cause.Kind)
	case errors.As(err, &blocked) && blocked.Event.Step.Cause != nil && blocked.Event.Step.Cause.Node != "":
		return "blocked by a pod on a node, for " + string(blocked.Event.Step.Cause.Kind)
	}
	return err.Error()
}

// noteRest notes what serves and what is held, once that has not changed for a while.
func (s *scene) noteRest() {
	var last string
	s.await("rest", func() bool {
		before := last
		serving, lost := trial.Serving(s, s.namespace)
		for version := range serving {
			serving[version] /= s.kind.PodsOf(1)
		}
		last = fmt.Sprintf("serving %v, lost %d%%, held %v", serving, lost, trial.Held(s, s.model(1)))
		if last != before {
			time.Sleep(settle)
		}
		return last == before
	})
	s.outcome = append(s.outcome, last)
}

const (
	oldServes = "serving map[1:3], lost 0%, held []"
	newServes = "serving map[2:3], lost 0%, held []"
)

// trouble is played for each of its kinds, with so many spare nodes.
type trouble struct {
	kinds []trial.Platform
	spare int
	play  func(*scene)
	want  []string
}

func kinds(all ...trial.Platform) []trial.Platform { return all }

func newPodsCrashAt(percent int) func(*scene) {
	return func(s *scene) {
		s.roll(s.Context(), driver.Rollout{Hold: settle}, when{s.from(percent), func() { s.crashVersion(2) }})
	}
}

func oldPodsCrash(s *scene) {
	s.crashVersion(1)
	s.awaitReady(0)
	time.Sleep(settle) // Knative notices.
	s.roll(s.Context(), driver.Rollout{}, when{})
}

func onePodCrashes(s *scene) {
	uid := s.firstPod().UID
	s.crash(func(pod *corev1.Pod) bool { return pod.UID == uid })
	s.awaitReady(2)
	s.roll(s.Context(), driver.Rollout{}, when{})
}

// anotherWriter undoes the rollout midway, and then every 3 s if it loops. Once it has stopped, a second call is made.
func anotherWriter(loops bool, undo func(*scene)) func(*scene) {
	return func(s *scene) {
		ctx, stop := context.WithCancel(s.Context())
		var looping sync.WaitGroup
		s.roll(s.Context(), driver.Rollout{Hold: settle}, when{s.from(34), func() {
			undo(s)
			looping.Go(func() {
				for ticks := time.Tick(3 * time.Second); loops && ctx.Err() == nil; <-ticks {
					undo(s)
					assert.True(s, slices.ContainsFunc(s.pods(), trial.IsReady), "no pod is ready")
				}
			})
		}})
		time.Sleep(2 * settle)
		stop()
		looping.Wait()
		assert.True(s, slices.ContainsFunc(s.pods(), trial.IsReady), "no pod is ready")
		s.outcome = append(s.outcome, fmt.Sprint("held ", trial.Held(s, s.model(1))))
		s.roll(s.Context(), driver.Rollout{}, when{})
	}
}

func byKubectl(s *scene) { s.kubectlApply(s.model(1)) }

// byServerSideApply leaves last-applied and the rollout's stamp alone.
func byServerSideApply(s *scene) {
	if memory, is := s.stage.(*memoryStage); is {
		patch := must(json.Marshal(map[string]any{"spec": s.model(1).Object["spec"]}))
		assert.NoError(s, memory.WriteAs("gitops", berth.Write{Method: http.MethodPatch, Resource: s.ownKind().Resource(), Namespace: s.namespace, Name: "m", Body: patch}))
		return
	}
	assert.NoError(s, kube.Apply(s.Context(), client.ApplyConfigurationFromUnstructured(s.model(1)), client.FieldOwner("gitops"), client.ForceOwnership))
}

func nodeIsLostBefore(s *scene) {
	s.loseNode(s.firstPod().Spec.NodeName)
	r := driver.Rollout{}
	if s.kind.HasPartition() {
		r.StepTimeout = 10 * time.Second
		s.awaitReady(2)
	} else {
		time.Sleep(settle)
		s.awaitReady(3)
	}
	s.roll(s.Context(), r, when{})
}

func nodeIsLostMidway(s *scene) {
	node := s.firstPod().Spec.NodeName
	// The pod is to outlast the node, whichever is deleted first.
	if onCluster, is := s.stage.(realStage); is {
		onCluster.annotate(s.firstPod(), plane.ExitAfter, "1h")
	}
	s.roll(s.Context(), driver.Rollout{}, when{s.from(34), func() { s.loseNode(node) }})
}

func deletedMidway(s *scene) {
	s.roll(s.Context(), driver.Rollout{Hold: settle}, when{s.from(34), func() { s.write(http.MethodDelete, s.ownKind(), "m", "{}") }})
	s.await("no pod", func() bool { return len(s.pods()) == 0 })
	assert.Empty(s, trial.Objects(s, s.namespace, s.ownKind()))
}

func killedAndPutBack(s *scene) {
	ctx, kill := context.WithCancel(s.Context())
	s.roll(ctx, driver.Rollout{Hold: settle}, when{s.from(34), kill})
	s.write(http.MethodPatch, workload.Lease, "berth."+strings.ToLower(s.ownKind().Name)+".m", `{"spec":{"renewTime":"2020-01-01T00:00:00.000000Z"}}`)
	found, err := newDriver(s.config()).PutBack(s.Context(), driver.Sweep{Namespace: s.namespace, OnEvent: func(_ driver.Abandoned, event driver.Event) { s.Log(event) }})
	s.outcome = append(s.outcome, fmt.Sprint(len(found), " put back, ", err))
}

// autoscalerWants has the count raised as an autoscaler would, which has no metrics here.
func autoscalerWants(replicas, fewest int, midway bool) func(*scene) {
	return func(s *scene) {
		s.write(http.MethodPost, object.Kind{APIVersion: "autoscaling/v2", Name: "HorizontalPodAutoscaler"}, "m", fmt.Sprintf(`{"apiVersion":"autoscaling/v2","kind":"HorizontalPodAutoscaler",
  "metadata":{"name":"m"},"spec":{"minReplicas":%d,"maxReplicas":9,"scaleTargetRef":{"apiVersion":"apps/v1","kind":"Deployment","name":"m"}}}`, fewest))
		raise := when{s.from(1), func() { s.write(http.MethodPatch, s.ownKind(), "m", fmt.Sprintf(`{"spec":{"replicas":%d}}`, replicas)) }}
		if !midway {
			raise.do()
			raise.do = nil
			time.Sleep(settle)
		}
		s.roll(s.Context(), driver.Rollout{}, raise)
	}
}

var troubles = map[string]trouble{
	"new pods crash at 67":      {trial.Kinds, 1, newPodsCrashAt(67), []string{"back, for crash-loop", oldServes}},
	"new pods crash at 100":     {kinds(trial.Knative, trial.KServe), 1, newPodsCrashAt(100), []string{"back, for crash-loop", oldServes}},
	"old pods crash":            {trial.Kinds, 1, oldPodsCrash, []string{"done", newServes}},
	"old pods crash when full":  {kinds(trial.Knative, trial.KServe, trial.Deployment), 0, oldPodsCrash, []string{"done", newServes}},
	"old pods crash with room":  {kinds(trial.Knative, trial.KServe), 3, oldPodsCrash, []string{"done", newServes}},
	"one pod crashes when full": {kinds(trial.Knative, trial.KServe, trial.Raw, trial.Deployment), 0, onePodCrashes, []string{"done", newServes}},
	"applied once":              {kinds(trial.Knative), 1, anotherWriter(false, byKubectl), []string{"undone by " + kubectlManager, "held []", "done", newServes}},
	"applied in a loop": {
		kinds(trial.Knative, trial.KServe, trial.Raw, trial.Deployment, trial.StatefulSet), 1, anotherWriter(true, byKubectl),
		[]string{"undone by " + kubectlManager, "held []", "done", newServes},
	},
	"server-side loop":           {kinds(trial.Knative, trial.KServe, trial.Deployment), 1, anotherWriter(true, byServerSideApply), []string{"undone by gitops", "held []", "done", newServes}},
	"node lost before":           {kinds(trial.Knative, trial.KServe, trial.Deployment), 2, nodeIsLostBefore, []string{"done", newServes}},
	"node lost midway":           {kinds(trial.Knative, trial.KServe, trial.Deployment), 2, nodeIsLostMidway, []string{"done", newServes}},
	"node lost under sets":       {kinds(trial.StatefulSet, trial.Groups), 1, nodeIsLostBefore, []string{"blocked by a pod on a node, for stuck-terminating", "serving map[1:2], lost 0%, held []"}},
	"deleted midway":             {kinds(trial.Knative, trial.KServe, trial.Deployment), 1, deletedMidway, []string{driver.ErrDeleted.Error(), "serving map[], lost 0%, held []"}},
	"killed":                     {kinds(trial.Knative, trial.KServe, trial.Deployment, trial.StatefulSet), 1, killedAndPutBack, []string{"context canceled", "1 put back, <nil>", oldServes}},
	"autoscaler takes the spare": {kinds(trial.Deployment), 1, autoscalerWants(4, 3, true), []string{"done", "serving map[2:4], lost 0%, held []"}},
	"autoscaler wants too many":  {kinds(trial.Deployment), 0, autoscalerWants(5, 2, false), []string{"done", newServes}},
}

func TestTroubleEndsAlikeInMemoryAndOnTheCluster(t *testing.T) {
	t.Parallel()
	for name, trouble := range troubles {
		for _, kind := range trouble.kinds {
			t.Run(string(kind)+" "+name, func(t *testing.T) {
				s := newSandbox(t)
				for _, on := range []stage{newMemoryStage(t), realStage{s}} {
					scene := &scene{T: t, stage: on, kind: kind, namespace: s.namespace}
					for i := range 3 + trouble.spare {
						on.addGPUNode(fmt.Sprint("n", i), kind.PodsOf(1))
					}
					on.kubectlApply(scene.model(1))
					scene.awaitReady(3)
					trouble.play(scene)
					scene.noteRest()
					assert.Equal(t, trouble.want, scene.outcome, "on the %T", on)
				}
			})
		}
	}
}

func TestTheProgramPutsBackAKilledRollout(t *testing.T) {
	s, first := running(t, asKnative, 2, 3)
	ctx, kill := context.WithCancel(s.Context())
	defer kill()
	r := driver.Rollout{Desired: s.shaped(asKnative, 2, 2).Unstructured, Hold: settle, OnEvent: func(event driver.Event) {
		if event.NewPercent >= 50 {
			kill()
		}
	}}
	require.ErrorIs(t, newDriver(s.host()).Run(ctx, r), context.Canceled)
	sweep := func() string {
		output, err := s.program("-put-back", "30s").CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	assert.Contains(t, sweep(), "no rollout has been without a driver for 30s")
	s.eventually(func(c assert.TestingT) { assert.Contains(c, sweep(), "put back m in "+s.namespace) })
	s.awaitOnly(first, 1, 2)
}
