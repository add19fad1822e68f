package driver_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"maps"
	"math/rand"
	"net/http"
	"net/http/httptest"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth/internal/record"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/update"
)

func TestOneCallTakesEachKindToItsEnd(t *testing.T) {
	onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
		w, desired := running(t, platform, 2, 4), trial.Model(platform, "m", 2, 3)
		preview := Must(w.driver().Preview(w.ctx, w.to(desired)))
		assert.Zero(t, w.writes())
		require.NoError(t, w.run(w.to(desired)))
		w.assertRuns(2, 3)
		assert.Equal(t, trial.Model(platform, "m", 2, 3), desired)

		first, last, stages := w.events[0], w.events[len(w.events)-1], preview.Plans[0].Plan.Len()
		assert.Equal(t, preview.Next.Step.String(), first.Step.String())
		assert.Equal(t, [5]int{0, stages, 2, 0, 0}, [5]int{first.Stage, first.Stages, first.OldPods, first.NewPods, first.NewPercent})
		assert.Equal(t, [5]int{stages, stages, 0, 3, 100}, [5]int{last.Stage, last.Stages, last.OldPods, last.NewPods, last.NewPercent})
		assert.True(t, slices.IsSortedFunc(w.events, func(a, b driver.Event) int { return a.Stage - b.Stage }))
		assert.False(t, w.findings().Has(rollout.CodeNotRead), w.findings())

		writes := w.writes()
		require.NoError(t, w.run(w.to(desired)))
		assert.Equal(t, writes, w.writes())
	})
}

func TestARevisionThatStartsWithNoPodTakesOver(t *testing.T) {
	w, desired := running(t, trial.Knative, 2, 4), trial.Model(trial.Knative, "m", 2, 0)
	w.minReady.Store(0) // It ends with no pod.
	require.NoError(t, w.Apply(configMap("knative-serving", "config-autoscaler", "allow-zero-initial-scale: 'true'")))
	require.NoError(t, unstructured.SetNestedField(desired.Object, "0", "spec", "template", "metadata", "annotations", workload.InitialScale))
	require.NoError(t, w.run(w.to(desired)))
	assert.Equal(t, 100, w.events[len(w.events)-1].NewPercent)
}

func TestWithoutRoomNothingIsWritten(t *testing.T) {
	w := running(t, trial.Knative, 2, 2)
	r := w.to(trial.Model(trial.Knative, "m", 2, 2))
	var blocked *driver.BlockedError
	var short *rollout.NoFitError
	err := w.run(r)
	require.ErrorAs(t, err, &blocked)
	require.ErrorAs(t, err, &short)
	assert.Equal(t, rollout.ReasonNoRoom, blocked.Event.Step.Reason)
	assert.Equal(t, 1, short.WorkingMinReady)
	assert.Zero(t, w.writes())
	_, err = w.driver().Preview(w.ctx, r)
	assert.ErrorAs(t, err, &short)
}

func TestItOutlivesFailingCalls(t *testing.T) {
	onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
		w, random, lock := running(t, platform, 2, 3), rand.New(rand.NewSource(1)), sync.Mutex{}
		intercept := func(answer http.ResponseWriter, r *http.Request) bool {
			lock.Lock()
			fault := random.Intn(25)
			lock.Unlock()
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			switch {
			// A revision that lacks its placeholder asks for more pods than this world allows.
			case bytes.Contains(body, []byte(record.Goal)), bytes.Contains(body, []byte(record.Parked)):
				return false
			case isWatch(r) && fault < 10:
				answer.Header().Set("Content-Type", "application/json")
				_, _ = answer.Write([]byte(`{"type":"ERROR","object":{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Expired","code":410}}`))
			case fault < 4:
				answer.WriteHeader([]int{429, 500, 503, 504}[fault])
			case r.Method != http.MethodGet && fault < 12:
				w.ServeHTTP(httptest.NewRecorder(), r)
				panic(http.ErrAbortHandler) // The write is made, and its answer lost.
			default:
				return false
			}
			return true
		}
		w.intercept.Store(&intercept)
		require.NoError(t, w.run(w.to(trial.Model(platform, "m", 2, 2))))
		w.assertRuns(2, 2)
		assert.True(t, w.saw(func(e driver.Event) bool { return e.Step.Reason == rollout.ReasonCallFailing && e.Failure != "" }))
		assert.False(t, w.findings().Has(rollout.CodeNotRead), "what fails is tried again")
	})
}

func TestACallThatKeepsFailingBlocksAtTheDeadline(t *testing.T) {
	w := running(t, trial.Knative, 1, 2)
	w.answer(func(r *http.Request) int {
		return map[string]int{http.MethodPatch: http.StatusServiceUnavailable}[r.Method]
	})
	r := w.to(trial.Model(trial.Knative, "m", 2, 1))
	r.StepTimeout = 3 * time.Second
	err := w.run(r)
	assert.ErrorAs(t, err, new(*driver.BlockedError))
	assert.True(t, apierrors.IsServiceUnavailable(err), err)
}

func TestARefusedWriteEndsTheRolloutOrTakesItBack(t *testing.T) {
	w, refused := running(t, trial.Knative, 2, 3), trial.Model(trial.Knative, "m", 2, 2)
	w.answer(func(r *http.Request) int {
		return map[bool]int{true: http.StatusBadRequest}[r.Method == http.MethodPatch && !isDryRun(r) && strings.HasSuffix(r.URL.Path, "/services/m")]
	})
	r := w.to(refused)
	r.KeepFailed = true
	assert.ErrorAs(t, w.run(r), new(*driver.WriteError))
	r.KeepFailed = false
	err := w.run(r)
	assert.ErrorAs(t, err, new(*driver.AbortedError))
	assert.ErrorAs(t, err, new(*driver.WriteError))
	assert.NotContains(t, w.all(workload.Revision)[0].GetAnnotations(), record.Unpinned)
	assert.Len(t, w.all(workload.Lease), 1, "the way back is forgotten")
}

func TestACancelledCallGoesOnWhenItIsMadeAgain(t *testing.T) {
	w, calls := running(t, trial.KServe, 3, 4), 0
	for err := context.Canceled; err != nil; calls++ {
		require.ErrorIs(t, err, context.Canceled)
		ctx, cancel := context.WithCancel(w.ctx)
		before := w.writes()
		err = w.driver().Run(ctx, driver.Rollout{Desired: trial.Model(trial.KServe, "m", 2, 3), OnEvent: func(driver.Event) {
			if w.writes() > before {
				cancel()
			}
		}})
		cancel()
	}
	assert.Greater(t, calls, 5)
	w.assertRuns(2, 3)
}

func TestTwoReplicasDriveTheSameRollout(t *testing.T) {
	onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
		w := running(t, platform, 3, 6)
		r := w.to(trial.Model(platform, "m", 2, 3))
		other := inBackground(func() error { return w.run(r) })
		assert.NoError(t, w.run(r))
		assert.NoError(t, other())
		w.assertRuns(2, 3)
	})
}

func TestWhatMayNotBeReadIsAFinding(t *testing.T) {
	t.Parallel()
	for resource, want := range map[string]string{
		"configmaps": "config-autoscaler, config-defaults", "nodes": "the nodes were not read", "/v1/pods": "the nodes were not read", "limitranges": "limitranges", "leases": "Lease",
	} {
		t.Run(resource, func(t *testing.T) {
			w := running(t, trial.KServe, 1, 2)
			w.forbid(resource)
			require.NoError(t, w.run(w.to(trial.Model(trial.KServe, "m", 2, 1))))
			assert.Contains(t, string(Must(w.findings().MarshalJSON())), want)
		})
	}
	t.Run("watches", func(t *testing.T) {
		w := running(t, trial.Knative, 1, 2)
		w.answer(func(r *http.Request) int { return map[bool]int{true: http.StatusForbidden}[isWatch(r)] })
		require.NoError(t, w.run(w.to(trial.Model(trial.Knative, "m", 2, 1))))
		assert.Contains(t, string(Must(w.findings().MarshalJSON())), "may not be watched")
	})
	t.Run("but not the service's own objects", func(t *testing.T) {
		w := running(t, trial.Knative, 1, 2)
		w.forbid("revisions")
		assert.True(t, apierrors.IsForbidden(w.run(w.to(trial.Model(trial.Knative, "m", 2, 1)))))
	})
}

func TestThePlatformsSettingsAreRead(t *testing.T) {
	w := running(t, trial.Knative, 1, 3)
	old := configMap("knative-serving", "config-autoscaler", "enable-scale-to-zero: 'false'")
	require.NoError(t, w.Apply(old, configMap("kserve", "inferenceservice-config", `deploy: '{"defaultDeploymentMode": "Standard"}'`)))
	assert.True(t, Must(w.driver().Preview(w.ctx, w.to(trial.Model(trial.Knative, "m", 2, 1)))).Next.Findings.Has(rollout.CodeOldRevisionStopped))
	before := w.count("revisions")
	Must(w.driver().Preview(w.ctx, w.to(trial.Model(trial.KServe, "other", 1, 1))))
	assert.Equal(t, before, w.count("revisions"), "a raw service has none")
}

func TestBadRolloutsAreRefusedByField(t *testing.T) {
	w, desired := running(t, trial.Knative, 1, 2), trial.Model(trial.Knative, "m", 2, 1)
	d, homeless, replacing := w.driver(), desired.DeepCopy(), []update.Service{{Desired: desired, Replaces: "old"}}
	homeless.SetNamespace("")
	route := driver.Route{Namespace: "ml", Name: "front", Backends: []driver.Backend{{Old: "old", New: "m"}}}
	for _, tc := range []struct {
		driver.Rollout
		fields []string
	}{
		{driver.Rollout{}, []string{"Desired"}},
		{driver.Rollout{Desired: (*unstructured.Unstructured)(nil)}, nil},
		{driver.Rollout{Desired: Object("{apiVersion: batch/v1, kind: CronJob}")}, []string{"kind"}},
		{driver.Rollout{Desired: homeless}, []string{"metadata.namespace"}},
		{driver.Rollout{Desired: desired, Services: replacing, Hold: -1, StepTimeout: -1}, []string{"Services", "StepTimeout", "Hold"}},
		{driver.Rollout{Services: replacing}, []string{"Router"}},
		{driver.Rollout{Desired: desired, Router: d.HTTPRoute(route)}, []string{"Router"}},
		{driver.Rollout{Services: replacing, Router: d.HTTPRoute(route)}, []string{"Router.Name"}},
		{driver.Rollout{Services: replacing, Router: d.HTTPRoute(driver.Route{Namespace: "a/b", Name: "a,b"})}, []string{"Router.Namespace", "Router.Name", "Router.Backends"}},
	} {
		if err := d.Run(w.ctx, tc.Rollout); assert.True(t, apierrors.IsInvalid(err), err) && tc.fields != nil {
			Invalid(t, err, tc.fields...)
		}
		assert.True(t, apierrors.IsInvalid(d.Pause(w.ctx, tc.Rollout)))
	}
	Invalid(t, new(driver.Driver).Run(w.ctx, w.to(desired)), "driver")
	_, err := driver.New(nil, driver.Options{})
	Invalid(t, err, "config")
	assert.Zero(t, w.writes())
}

func TestAWaitingRolloutMakesNoCallAndCloseLeavesNoGoroutine(t *testing.T) {
	w := running(t, trial.Knative, 1, 2)
	ctx, cancel := context.WithCancel(w.ctx)
	d := w.driver()
	var run func() error
	pprof.Do(ctx, pprof.Labels("test", "waiting"), func(ctx context.Context) {
		run = inBackground(func() error { return d.Run(ctx, w.to(trial.Model(trial.Knative, "m", brokenVersion, 1))) })
	})
	w.await(func(e driver.Event) bool { return e.Step.Reason == rollout.ReasonPodsStarting })
	assert.Eventually(t, func() bool {
		before := w.count()
		assert.NoError(t, w.Apply(trial.GPUNode("n1", before)))
		time.Sleep(6 * time.Second)
		return w.count() == before
	}, time.Minute, time.Millisecond)
	cancel()
	require.ErrorIs(t, run(), context.Canceled)
	assert.NotEmpty(t, goroutinesOf("waiting"))
	d.Close()
	assert.Eventually(t, func() bool { return len(goroutinesOf("waiting")) == 0 }, 5*time.Second, 10*time.Millisecond)
	assert.ErrorIs(t, d.Run(w.ctx, w.to(trial.Model(trial.Knative, "m", 2, 1))), driver.ErrClosed)
}

func TestAnEventSuitsAPersonAndALog(t *testing.T) {
	event := driver.Event{Step: rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonHolding, Percent: 50}, Component: "predictor", Stage: 2, Stages: 6, OldPods: 2, NewPods: 1, NewPercent: 50}
	assert.Equal(t, "predictor: wait for the hold at 50% to pass [stage 2 of 6: 2 old, 1 new, 50% on the new]", event.String())
	var line bytes.Buffer
	slog.New(slog.NewTextHandler(&line, nil)).Info("rollout", "at", event)
	assert.Contains(t, line.String(), "at.action=wait at.stage=2 at.stages=6 at.oldPods=2 at.newPods=1 at.newPercent=50 at.reason=holding")
}

func TestALeaseThatMayNotBeDeletedUndoesNothing(t *testing.T) {
	w := running(t, trial.Knative, 2, 3)
	w.answer(func(r *http.Request) int {
		return map[bool]int{true: http.StatusForbidden}[r.Method == http.MethodDelete && strings.Contains(r.URL.Path, "/leases/")]
	})
	require.NoError(t, w.run(w.to(trial.Model(trial.Knative, "m", 2, 2))))
	w.assertRuns(2, 2)
}

func TestTheWayBackLeadsToAnEditThatHasServedSince(t *testing.T) {
	w := running(t, trial.Raw, 2, 3)
	broken := w.to(trial.Model(trial.Raw, "m", 2, 2))
	broken.Check, broken.KeepFailed = failingFrom(100), true
	require.Error(t, w.run(broken))

	live := &w.all(workload.InferenceService.Kind)[0]
	require.NoError(t, w.Apply(Object("%s", bytes.ReplaceAll(Must(live.MarshalJSON()), []byte(`"image":"model:2"`), []byte(`"image":"model:3"`)))))
	require.Eventually(t, func() bool { return maps.Equal(trial.CountPods(w).Images, map[string]int{"model:3": 2}) }, time.Minute, 10*time.Millisecond)

	broken.KeepFailed = false
	require.ErrorAs(t, w.run(broken), new(*driver.AbortedError))
	w.assertRuns(3, 2)
	assert.False(t, w.saw(func(e driver.Event) bool { return e.NewPods < 0 || e.NewPercent < 0 }))
}
