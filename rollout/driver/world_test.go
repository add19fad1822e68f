package driver_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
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
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/rollouttest"
)

// TestMain runs many tests at once, since they mostly wait.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "12") // The command line overrides it.
	os.Exit(m.Run())
}

// brokenVersion's pods never get ready.
const brokenVersion = 99

// world is a cluster in memory behind a server on loopback. No pod may lack a node in it.
type world struct {
	*testing.T
	*rollouttest.Cluster
	ctx    context.Context
	config *rest.Config
	// intercept may answer a call in the cluster's place, and says whether it has.
	intercept atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
	minReady  atomic.Int32
	pace

	lock   sync.Mutex
	calls  []string
	events []driver.Event
}

func newWorld(t *testing.T, gpus int, objects ...runtime.Object) *world {
	w := &world{T: t, Cluster: rollouttest.New(rollouttest.Options{Delay: 1, Ready: func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image != fmt.Sprint("model:", brokenVersion) }})}
	require.NoError(t, w.Apply(trial.GPUNode("n0", gpus), Object("{apiVersion: v1, kind: Namespace, metadata: {name: ml}}"), configMap("kserve", "inferenceservice-config", "")))
	for _, name := range []string{"autoscaler", "network", "deployment", "features", "defaults"} {
		require.NoError(t, w.Apply(configMap("knative-serving", "config-"+name, "")))
	}
	require.NoError(t, w.Apply(objects...))
	for range 80 {
		w.Tick()
	}
	server := httptest.NewServer(w.around(http.HandlerFunc(w.serve)))
	ctx, stop := context.WithTimeout(context.Background(), 8*time.Minute)
	w.ctx, w.config = ctx, &rest.Config{Host: server.URL}
	ticking := inBackground(func() error {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			w.tick(w.Cluster)
			if pods := trial.CountPods(w); pods.Pending > 0 || sum(pods.Ready) < int(w.minReady.Load()) {
				stop()
				return fmt.Errorf("an unsafe state: %+v", pods)
			}
		}
		return nil
	})
	t.Cleanup(func() {
		stop()
		assert.NoError(t, ticking())
		server.Close()
	})
	return w
}

// running returns a world in which the service m has its first version, and must keep so many pods ready.
func running(t *testing.T, platform trial.Platform, replicas, gpus int) *world {
	t.Parallel()
	w := newWorld(t, gpus, trial.Model(platform, "m", 1, replicas))
	w.minReady.Store(int32(replicas))
	return w
}

func configMap(namespace, name, data string) *unstructured.Unstructured {
	return Object("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %s, name: %s}, data: {%s}}", namespace, name, data)
}

func sum(counts map[string]int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}

func inBackground(call func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return func() error { return <-result }
}

func isWatch(r *http.Request) bool { return r.URL.Query().Has("watch") }

func isDryRun(r *http.Request) bool { return r.URL.Query().Has("dryRun") }

func (w *world) serve(answer http.ResponseWriter, r *http.Request) {
	method := r.Method
	if isDryRun(r) {
		method = "DRY"
	}
	if !isWatch(r) {
		w.lock.Lock()
		w.calls = append(w.calls, method+" "+r.URL.Path)
		w.lock.Unlock()
	}
	if intercept := w.intercept.Load(); intercept == nil || !(*intercept)(answer, r) {
		w.ServeHTTP(answer, r)
	}
}

// answer has the server give a status code to the calls for which code returns one.
func (w *world) answer(code func(*http.Request) int) {
	intercept := func(answer http.ResponseWriter, r *http.Request) bool {
		status := code(r)
		if status != 0 {
			answer.WriteHeader(status)
		}
		return status != 0
	}
	w.intercept.Store(&intercept)
}

func (w *world) forbid(resource string) {
	w.answer(func(r *http.Request) int {
		return map[bool]int{true: http.StatusForbidden}[strings.Contains(r.URL.Path, resource)]
	})
}

// count returns how many calls have all the words.
func (w *world) count(words ...string) (calls int) {
	w.lock.Lock()
	defer w.lock.Unlock()
	for _, call := range w.calls {
		if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(call, word) }) {
			calls++
		}
	}
	return calls
}

func (w *world) writes() int { return w.count() - w.count("GET") - w.count("DRY") }

func (w *world) driver() *driver.Driver {
	d := Must(driver.New(w.config, driver.Options{Poll: 50 * time.Millisecond}))
	w.Cleanup(d.Close)
	return d
}

// to returns a rollout whose events the world keeps.
func (w *world) to(desired runtime.Object) driver.Rollout {
	return driver.Rollout{Desired: desired, OnEvent: func(event driver.Event) {
		w.Log(event, event.Findings)
		w.lock.Lock()
		defer w.lock.Unlock()
		w.events = append(w.events, event)
	}}
}

func (w *world) run(r driver.Rollout) error { return w.driver().Run(w.ctx, r) }

func (w *world) saw(matches func(driver.Event) bool) bool {
	w.lock.Lock()
	defer w.lock.Unlock()
	return slices.ContainsFunc(w.events, matches)
}

func (w *world) await(matches func(driver.Event) bool) {
	w.Helper()
	require.Eventually(w, func() bool { return w.saw(matches) }, time.Minute, 10*time.Millisecond)
}

func (w *world) findings() (all berth.Findings) {
	for _, event := range w.events {
		all = append(all, event.Findings...)
	}
	return all
}

func (w *world) assertRuns(version, pods int) {
	w.Helper()
	assert.Equal(w, map[string]int{fmt.Sprint("model:", version): pods}, trial.CountPods(w).Images)
}

func (w *world) all(kind object.Kind) []unstructured.Unstructured {
	return Must(w.List("ml", rollout.Read{Resource: kind.Resource()}))[0].(*unstructured.UnstructuredList).Items
}

func onEach(t *testing.T, platforms []trial.Platform, test func(*testing.T, trial.Platform)) {
	t.Parallel()
	for _, platform := range platforms {
		t.Run(string(platform), func(t *testing.T) { test(t, platform) })
	}
}

var serverless = trial.Platforms[:2]
