//go:build go1.25

//go:debug asynctimerchan=0

package troubles

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/rollouttest"
)

const (
	tick        = time.Second
	stepTimeout = 45 * time.Second
)

// world is a cluster in memory in a bubble of package synctest, whose clock moves on whenever all wait.
type world struct {
	*testing.T
	*rollouttest.Cluster
	kind  trial.Platform
	began time.Time
	load  atomic.Int32
	// startTime is how long a pod that is made from now on takes to get ready.
	startTime atomic.Int64

	lock sync.Mutex
	// afterTick and onEvent may be nil.
	afterTick func()
	onEvent   func(driver.Event)
	events    []driver.Event
	log       []string
}

// play runs a test in a world whose nodes have so many GPUs.
func play(t *testing.T, kind trial.Platform, seed int64, nodes []int, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, kind: kind, began: time.Now()}
		w.Cluster = rollouttest.New(rollouttest.Options{Seed: seed, Delay: int(seed % 2), Now: time.Now, Ready: w.hasStarted, Load: func(string) int { return int(w.load.Load()) }})
		w.apply(Object("{apiVersion: v1, kind: Namespace, metadata: {name: ml}}"))
		for i, gpus := range nodes {
			w.apply(trial.GPUNode(fmt.Sprint("n", i), gpus))
		}
		go w.keepTicking()
		defer func() {
			if t.Failed() {
				w.dump()
			}
		}()
		test(w)
	})
}

func (w *world) hasStarted(pod *corev1.Pod) bool {
	return trial.IsReady(pod) || time.Since(pod.CreationTimestamp.Time) >= time.Duration(w.startTime.Load())
}

func (w *world) keepTicking() {
	for ticks := time.NewTicker(tick); ; {
		select {
		case <-w.Context().Done():
			return
		case <-ticks.C:
		}
		w.Tick()
		w.lock.Lock()
		after := w.afterTick
		w.lock.Unlock()
		if after != nil {
			after()
		}
	}
}

func (w *world) eachTick(do func()) {
	w.lock.Lock()
	defer w.lock.Unlock()
	w.afterTick = do
}

func (w *world) note(format string, args ...any) {
	w.lock.Lock()
	defer w.lock.Unlock()
	w.log = append(w.log, fmt.Sprintf("%4.0fs ", time.Since(w.began).Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) dump() {
	for _, pod := range w.pods() {
		w.note("pod %s of version %d on %q, ready %v, exiting %v", pod.Name, trial.VersionOf(pod), pod.Spec.NodeName, trial.IsReady(pod), pod.DeletionTimestamp != nil)
	}
	for _, service := range trial.Objects(w, "ml", workload.KnativeService.Kind) {
		w.note("traffic %v, status %v", At(service.Object, "spec", "traffic"), service.Object["status"])
	}
	w.lock.Lock()
	defer w.lock.Unlock()
	w.Log("\n" + strings.Join(w.log[max(0, len(w.log)-60):], "\n"))
}

func (w *world) apply(objects ...runtime.Object) { require.NoError(w, w.Apply(objects...)) }

func (w *world) model(version, replicas int) *unstructured.Unstructured {
	return trial.Model(w.kind, "m", version, replicas)
}

// deploy has kubectl apply a manifest, and waits for its pods.
func (w *world) deploy(manifest runtime.Object) {
	require.NoError(w, w.ApplyAs("kubectl", manifest))
	w.settle()
}

// settle gives the controllers time to come to rest.
func (w *world) settle() { time.Sleep(40*tick + tick/2) }

// List is the test's own, and tries again where the test has made calls fail.
func (w *world) List(namespace string, reads ...rollout.Read) (lists []runtime.Object, err error) {
	for range 50 {
		if lists, err = w.Cluster.List(namespace, reads...); err == nil {
			break
		}
	}
	return lists, err
}

func (w *world) config() *rest.Config {
	return &rest.Config{Host: "http://cluster.invalid", Transport: trial.Transport{Handler: w.Cluster}}
}

func (w *world) driver() *driver.Driver {
	d := Must(driver.New(w.config(), driver.Options{Identity: "replica-1", KeepCaches: -1}))
	w.Cleanup(d.Close)
	return d
}

// request returns a rollout whose events the world keeps.
func (w *world) request(desired runtime.Object) driver.Rollout {
	return driver.Rollout{Desired: desired, StepTimeout: stepTimeout, OnEvent: w.tell}
}

func (w *world) tell(event driver.Event) {
	w.note("%s", event)
	w.events = append(w.events, event)
	if w.onEvent != nil {
		w.onEvent(event)
	}
}

// once acts at the first event that matches.
func (w *world) once(matches func(driver.Event) bool, act func()) {
	w.onEvent = func(event driver.Event) {
		if matches(event) {
			w.onEvent = nil
			act()
		}
	}
}

func from(percent int) func(driver.Event) bool {
	return func(event driver.Event) bool { return event.NewPercent >= percent }
}

func (w *world) run(r driver.Rollout) error { return w.runUntil(w.Context(), r) }

func (w *world) runUntil(ctx context.Context, r driver.Rollout) error {
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	err := w.driver().Run(ctx, r)
	w.note("the call returns: %v", err)
	require.NotErrorIs(w, err, context.DeadlineExceeded, "it does not end")
	return err
}

// putBack sweeps once the last driver has been gone for long enough.
func (w *world) putBack() ([]driver.Abandoned, error) {
	time.Sleep(time.Minute)
	return w.driver().PutBack(w.Context(), driver.Sweep{Idle: 30 * time.Second, OnEvent: func(_ driver.Abandoned, event driver.Event) { w.tell(event) }})
}

func (w *world) pods() []*corev1.Pod { return trial.PodsIn(w, "ml") }

func (w *world) crashVersion(version int) {
	w.note("version %d crashes", version)
	w.Crash(func(pod *corev1.Pod) bool { return trial.VersionOf(pod) == version })
}

func (w *world) crashPod(name string) {
	uid := w.pods()[slices.IndexFunc(w.pods(), func(pod *corev1.Pod) bool { return pod.Name == name })].UID
	w.note("%s crashes", name)
	w.Crash(func(pod *corev1.Pod) bool { return pod.UID == uid })
}

func (w *world) live() *unstructured.Unstructured {
	manifest := w.model(1, 1)
	all := trial.Objects(w, "ml", object.Kind{APIVersion: manifest.GetAPIVersion(), Name: manifest.GetKind()})
	if len(all) == 0 {
		return nil
	}
	return &all[0]
}

func (w *world) deleteService(name string) {
	manifest := w.model(1, 1)
	resource := object.Kind{APIVersion: manifest.GetAPIVersion(), Name: manifest.GetKind()}.Resource()
	w.note("%s is deleted", name)
	assert.NoError(w, w.Write(berth.Write{Method: http.MethodDelete, Resource: resource, Namespace: "ml", Name: name}))
}

// patchAsGitOps sets the spec as a server-side apply would, which leaves last-applied and our stamp alone.
func (w *world) patchAsGitOps(manifest *unstructured.Unstructured) {
	resource := object.Kind{APIVersion: manifest.GetAPIVersion(), Name: manifest.GetKind()}.Resource()
	patch := Must(json.Marshal(map[string]any{"spec": manifest.Object["spec"]}))
	assert.NoError(w, w.WriteAs("gitops", berth.Write{Method: http.MethodPatch, Resource: resource, Namespace: "ml", Name: "m", Body: patch}))
}

func (w *world) assertServes(version, replicas int) {
	w.Helper()
	serving, lost := trial.Serving(w, "ml")
	assert.Equal(w, map[int]int{version: w.kind.PodsOf(replicas)}, serving, "ready pods that requests reach, by version")
	assert.Zero(w, lost, "percent of the traffic that is lost")
}

func (w *world) assertNothingHeld() {
	w.Helper()
	assert.Empty(w, trial.Held(w, w.model(1, 1)))
}

// onEach plays a test for each kind, with three replicas of version 1 on nodes of one replica each, and so many spare nodes.
func onEach(t *testing.T, kinds []trial.Platform, spare int, test func(*world)) {
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			play(t, kind, 0, slices.Repeat([]int{kind.PodsOf(1)}, 3+spare), func(w *world) {
				w.deploy(w.model(1, 3))
				test(w)
			})
		})
	}
}
