package driver_test

import (
	"context"
	"fmt"
	"net/http"
	"runtime/pprof"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

func (w *world) wholeLists() [2]int {
	return [2]int{w.count("GET /api/v1/nodes"), w.count("GET /api/v1/pods")}
}

// openWatches counts those under way from now on.
func (w *world) openWatches() *atomic.Int32 {
	open := new(atomic.Int32)
	intercept := func(answer http.ResponseWriter, r *http.Request) bool {
		if isWatch(r) {
			open.Add(1)
			defer open.Add(-1)
		}
		w.ServeHTTP(answer, r)
		return true
	}
	w.intercept.Store(&intercept)
	return open
}

// manyRunning returns a world in which the services m0, m1 and so on each have one pod.
func manyRunning(t *testing.T, services, gpus int) *world {
	t.Parallel()
	first := make([]runtime.Object, services)
	for i := range first {
		first[i] = trial.Model(trial.Knative, fmt.Sprint("m", i), 1, 1)
	}
	return newWorld(t, gpus, first...)
}

func TestOnlyTheFirstCallListsTheCluster(t *testing.T) {
	w := running(t, trial.Knative, 1, 2)
	d := w.driver()
	for version := 2; version <= 3; version++ {
		r := w.to(trial.Model(trial.Knative, "m", version, 1))
		assert.Equal(t, 1, Must(d.Preview(w.ctx, r)).Next.Room[0].Now)
		require.NoError(t, d.Run(w.ctx, r))
		assert.Equal(t, [2]int{1, 1}, w.wholeLists())
	}
}

func TestACallThatNeedsNoRoomListsOnlyItsNamespace(t *testing.T) {
	w := running(t, trial.Knative, 1, 2)
	unchanged, relabelled := trial.Model(trial.Knative, "m", 1, 1), trial.Model(trial.Knative, "m", 1, 1)
	relabelled.SetLabels(map[string]string{"team": "risk"})
	gradual := Patched(trial.Model(trial.Knative, "m", 2, 1), []byte(`{"metadata":{"annotations":{"serving.knative.dev/rollout-duration":"60s"}}}`))

	require.NoError(t, w.run(w.to(unchanged)))
	require.NoError(t, w.run(w.to(relabelled)))
	assert.ErrorAs(t, w.run(w.to(gradual)), new(*berth.InvalidError))
	w.answer(func(r *http.Request) int { return map[bool]int{true: http.StatusUnprocessableEntity}[isDryRun(r)] })
	assert.ErrorAs(t, w.run(w.to(trial.Model(trial.Knative, "m", 2, 1))), new(*driver.WriteError))
	assert.Equal(t, w.count(), w.count("/namespaces/"))
	assert.Empty(t, w.findings())
}

func TestRefusalsAtOnceShareOneList(t *testing.T) {
	const services = 20
	w := manyRunning(t, services, services)
	d, runs := w.driver(), make([]func() error, services)
	for i := range runs {
		runs[i] = inBackground(func() error {
			_, err := d.Preview(w.ctx, w.to(trial.Model(trial.Knative, fmt.Sprint("m", i), 2, 1)))
			return err
		})
	}
	for _, run := range runs {
		assert.ErrorAs(t, run(), new(*rollout.NoFitError))
	}
	assert.Equal(t, [2]int{1, 1}, w.wholeLists())
}

func TestANamespacesRolloutsShareTheirWatches(t *testing.T) {
	const services = 6
	w := manyRunning(t, services, 2*services)
	open, d := w.openWatches(), w.driver()
	for i := range services {
		name := fmt.Sprint("m", i)
		run := inBackground(func() error { return d.Run(w.ctx, w.to(trial.Model(trial.Knative, name, brokenVersion, 1))) })
		w.await(func(e driver.Event) bool {
			return e.Step.Reason == rollout.ReasonPodsStarting && strings.HasPrefix(e.Step.Revision, name)
		})
		defer func() { assert.ErrorIs(t, run(), driver.ErrClosed) }()
		// Services, revisions, podautoscalers, deployments, pods, leases and quotas; five kinds that admission goes by; nodes and all pods.
		assert.Eventually(t, func() bool { return open.Load() == 7+5+2 }, time.Minute, time.Millisecond)
	}
	d.Close()
}

func TestACacheThatLagsCausesNoRefusalAndNoOutage(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		policy rollout.PolicyBuilder
		// hanging is how many watches of the nodes get no answer.
		hanging, nodeLists int
	}{
		"a refusal":                 {rollout.NewPolicy(), 1, 1},
		"a refusal, and all hang":   {rollout.NewPolicy(), 99, 2},
		"an outage lists all again": {rollout.NewPolicy().AllowDowntime(), 1, 2},
	} {
		t.Run(name, func(t *testing.T) {
			w := running(t, trial.Knative, 1, 1)
			var watches atomic.Int32
			w.answer(func(r *http.Request) int {
				if strings.HasSuffix(r.URL.Path, "/nodes") && isWatch(r) && int(watches.Add(1)) <= tc.hanging {
					<-r.Context().Done()
				}
				return 0
			})
			d, r := w.driver(), w.to(trial.Model(trial.Knative, "m", 2, 1))
			require.NoError(t, d.Warm(w.ctx))
			require.Eventually(t, func() bool { return watches.Load() > 0 }, time.Minute, time.Millisecond)
			require.NoError(t, w.Apply(trial.GPUNode("n1", 1)))
			r.Policy = Must(tc.policy.Build())
			require.NoError(t, d.Run(w.ctx, r))
			assert.Equal(t, tc.nodeLists, w.wholeLists()[0])
		})
	}
}

func TestCachesEndWhenTheyHaveBeenIdleUnlessTheyWereWarmed(t *testing.T) {
	w := running(t, trial.Knative, 1, 2)
	open, d := w.openWatches(), Must(driver.New(w.config, driver.Options{KeepCaches: time.Second}))
	defer d.Close()
	preview := func() { Must(d.Preview(w.ctx, w.to(trial.Model(trial.Knative, "m", 2, 1)))) }
	preview()
	assert.Eventually(t, func() bool { return open.Load() == 0 }, time.Minute, time.Millisecond)

	require.NoError(t, d.Warm(w.ctx))
	assert.Equal(t, [2]int{2, 2}, w.wholeLists())
	preview()
	time.Sleep(2 * time.Second)
	assert.Eventually(t, func() bool { return open.Load() == 2 }, time.Minute, time.Millisecond)
	preview()
	assert.Equal(t, [2]int{2, 2}, w.wholeLists())

	w.forbid("/nodes")
	assert.ErrorContains(t, w.driver().Warm(w.ctx), "list nodes")
}

func TestAWarmCacheEndsWithTheRightToWatchIt(t *testing.T) {
	w := running(t, trial.Knative, 1, 2)
	d := w.driver()
	require.NoError(t, d.Warm(w.ctx))
	var refused atomic.Int32
	w.answer(func(r *http.Request) int {
		if !strings.HasSuffix(r.URL.Path, "/nodes") {
			return 0
		}
		refused.Add(1)
		return http.StatusForbidden
	})
	require.Eventually(t, func() bool { return refused.Load() > 0 }, time.Minute, time.Millisecond)
	assert.Never(t, func() bool { return refused.Load() > 1 }, time.Second, time.Millisecond)
	assert.True(t, Must(d.Preview(w.ctx, w.to(trial.Model(trial.Knative, "m", 2, 1)))).Next.Findings.Has(rollout.CodeNotRead))
}

func TestWatchesThatBringOnlyGarbageGiveWayToLists(t *testing.T) {
	w := running(t, trial.Knative, 1, 2)
	intercept := func(answer http.ResponseWriter, r *http.Request) bool {
		if isWatch(r) {
			Must(answer.Write([]byte("<html>")))
		}
		return isWatch(r)
	}
	w.intercept.Store(&intercept)
	require.NoError(t, w.driver().Warm(w.ctx))
	assert.Eventually(t, func() bool { return w.wholeLists()[0] > 1 }, time.Minute, time.Millisecond)
}

func TestAClientWithoutVersionsIsListedOnce(t *testing.T) {
	t.Parallel()
	kinds := map[schema.GroupVersionResource]string{{Version: "v1", Resource: "nodes"}: "NodeList", {Version: "v1", Resource: "pods"}: "PodList"}
	client := fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), kinds)
	d := driver.ForClient(client, driver.Options{})
	defer d.Close()
	require.NoError(t, d.Warm(context.Background()))
	assert.Eventually(t, func() bool { return len(client.Actions()) == 4 }, time.Minute, time.Millisecond, "a list and a watch of each")
	assert.Never(t, func() bool { return len(client.Actions()) > 4 }, 300*time.Millisecond, time.Millisecond)
}

// goroutinesOf returns the stacks of those with a label, but for the connections that all tests' clients share.
func goroutinesOf(test string) []string {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
	return slices.DeleteFunc(strings.Split(profile.String(), "\n\n"), func(stack string) bool {
		return !strings.Contains(stack, `"test":"`+test+`"`) || strings.Contains(stack, "persistConn")
	})
}
