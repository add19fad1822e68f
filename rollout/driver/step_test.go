package driver_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/config"
	"github.com/berth/berth/internal/object"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

var steppedKinds = []trial.Platform{trial.Knative, trial.KServe, trial.Raw, trial.Deployment}

// step takes one with a driver of its own, as after a restart.
func (w *world) step(r driver.Rollout) driver.Progress {
	d := w.driver()
	defer d.Close()
	return d.Step(w.ctx, r)
}

func (w *world) stepToEnd(step func() driver.Progress) driver.Progress {
	for {
		progress := step()
		if progress.Phase != driver.PhaseProgressing && progress.Phase != driver.PhaseGoingBack {
			return progress
		}
		require.NoError(w, w.ctx.Err())
		require.Positive(w, progress.After)
		time.Sleep(progress.After)
	}
}

func (w *world) stepAcrossRestarts(r driver.Rollout) driver.Progress {
	return w.stepToEnd(func() driver.Progress { return w.step(r) })
}

func TestStepsFinishARolloutAndThenWriteNothing(t *testing.T) {
	onEach(t, steppedKinds, func(t *testing.T, platform trial.Platform) {
		w := running(t, platform, 2, 3)
		d, r := w.driver(), w.to(trial.Model(platform, "m", 2, 2))
		progress := w.stepToEnd(func() driver.Progress {
			ctx, cancel := context.WithCancel(w.ctx)
			defer cancel()
			return d.Step(ctx, r)
		})
		assert.Equal(t, metav1.Condition{Type: "Up", Status: "True", ObservedGeneration: 7, Reason: "Done", Message: "the manifest runs"}, progress.Condition("Up", 7))
		assert.Zero(t, progress.After)
		w.assertRuns(2, 2)

		writes := w.writes()
		assert.Equal(t, driver.PhaseDone, d.Step(w.ctx, r).Phase)
		assert.Equal(t, writes, w.writes())
	})
}

func TestATimeOutAndItsFailureOutliveRestarts(t *testing.T) {
	onEach(t, steppedKinds, func(t *testing.T, platform trial.Platform) {
		w := running(t, platform, 2, 3)
		r := w.to(trial.Model(platform, "m", brokenVersion, 2))
		r.StepTimeout = 4 * time.Second
		require.Equal(t, driver.PhaseFailed, w.stepAcrossRestarts(r).Phase)
		w.assertRuns(1, 2)

		writes, again := w.writes(), w.step(r)
		assert.Equal(t, driver.PhaseFailed, again.Phase)
		assert.Contains(t, again.Condition("Up", 1).Message, "the deadline passed")
		assert.Equal(t, writes, w.writes())

		require.NoError(t, w.driver().Resume(w.ctx, r))
		assert.Equal(t, driver.PhaseProgressing, w.step(r).Phase)
		d := w.driver()
		fix := w.to(trial.Model(platform, "m", 3, 2))
		require.Equal(t, driver.PhaseDone, w.stepToEnd(func() driver.Progress { return d.Step(w.ctx, fix) }).Phase)
		w.assertRuns(3, 2)
	})
}

func TestAFirstDeploymentThatFailsStaysFailed(t *testing.T) {
	onEach(t, steppedKinds, func(t *testing.T, platform trial.Platform) {
		t.Parallel()
		w := newWorld(t, 1)
		r := w.to(trial.Model(platform, "m", brokenVersion, 1))
		r.StepTimeout = 2 * time.Second
		progress := w.stepAcrossRestarts(r)
		require.Equal(t, driver.PhaseFailed, progress.Phase)
		for range 3 {
			progress = w.step(r)
			assert.Equal(t, driver.PhaseFailed, progress.Phase, progress.Event)
		}
	})
}

func TestHoldsAndChecksOutliveRestarts(t *testing.T) {
	w := running(t, trial.Knative, 2, 3)
	r, checked := w.to(trial.Model(trial.Knative, "m", 2, 2)), []int(nil)
	r.Hold, r.KeepFailed = time.Second, true
	r.Check = func(_ context.Context, event driver.Event) error {
		checked = append(checked, event.NewPercent)
		if len(checked) == 2 {
			return errors.New("too many errors")
		}
		return nil
	}
	require.ErrorAs(t, w.stepAcrossRestarts(r).Err, new(*driver.CheckError))
	kept := w.step(r)
	assert.Equal(t, driver.PhaseFailed, kept.Phase)
	require.ErrorAs(t, kept.Err, new(*driver.KeptError))

	require.NoError(t, w.driver().Resume(w.ctx, r))
	assert.Equal(t, driver.PhaseDone, w.stepAcrossRestarts(r).Phase)
	assert.Equal(t, []int{50, 100, 100}, checked)
}

func TestSteppedRolloutsTakeTurns(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 3, trial.Model(trial.Knative, "a", 1, 1), trial.Model(trial.Knative, "b", 1, 1))
	d := w.driver()
	require.Eventually(t, func() bool {
		a, b := d.Step(w.ctx, w.to(trial.Model(trial.Knative, "a", 2, 1))), d.Step(w.ctx, w.to(trial.Model(trial.Knative, "b", 2, 1)))
		assert.NoError(t, errors.Join(a.Err, b.Err))
		return a.Phase == driver.PhaseDone && b.Phase == driver.PhaseDone
	}, time.Minute, 20*time.Millisecond)
	assert.True(t, w.saw(func(event driver.Event) bool { return event.Step.Reason == rollout.ReasonTurnPending }))
}

func TestAStepSaysWhyItCannotBegin(t *testing.T) {
	w := running(t, trial.Deployment, 2, 2)
	noRoom := w.step(w.to(trial.Model(trial.Deployment, "m", 2, 2)))
	assert.Equal(t, "NoRoom", noRoom.Condition("Up", 1).Reason)
	assert.Positive(t, noRoom.After)

	invalid := w.step(driver.Rollout{})
	assert.Equal(t, driver.PhaseRefused, invalid.Phase)
	require.ErrorContains(t, invalid.Err, "Desired")
	assert.Zero(t, w.writes())
}

func TestAFailureHasTheContainersStatesAndTheKindsWords(t *testing.T) {
	w := running(t, trial.Deployment, 2, 3)
	w.Crash(func(pod *corev1.Pod) bool { return trial.VersionOf(pod) == 2 })
	var blocked *driver.BlockedError
	require.ErrorAs(t, w.run(w.to(trial.Model(trial.Deployment, "m", 2, 2))), &blocked)
	require.Len(t, blocked.Containers, 1)
	assert.Equal(t, "CrashLoopBackOff", blocked.Containers[0].State.Waiting.Reason)
	for _, event := range w.events {
		assert.NotRegexp(t, "revision|drain|release|%", event.String())
	}
}

func TestAFieldManagerGetsItsFieldsBack(t *testing.T) {
	onEach(t, steppedKinds, func(t *testing.T, platform trial.Platform) {
		t.Parallel()
		w := newWorld(t, 3)
		for version, labels := range []map[string]string{{"team": "a", "tier": "gold"}, {"team": "b"}} {
			desired := trial.Model(platform, "m", version+1, 2)
			desired.SetLabels(labels)
			r := w.to(desired)
			r.FieldManager = "platform"
			require.NoError(t, w.run(r))
			live := w.all(object.Kind{APIVersion: desired.GetAPIVersion(), Name: desired.GetKind()})[0]
			assert.Equal(t, labels, live.GetLabels())
			assert.NotContains(t, live.GetAnnotations(), workload.LastApplied)
			for _, entry := range live.GetManagedFields() {
				assert.Equal(t, entry.Manager == "platform", strings.Contains(string(entry.FieldsV1.Raw), "f:containers"), entry.Manager)
			}

			require.NoError(t, w.run(r))
			assert.Equal(t, live, w.all(object.Kind{APIVersion: desired.GetAPIVersion(), Name: desired.GetKind()})[0])
		}
	})
}

func TestSettingsAreAppliedToACopyAndTheirBudgetIsWritten(t *testing.T) {
	w := running(t, trial.Knative, 2, 2)
	w.minReady.Store(1)
	settings := Must(config.Load([]byte("{rollout: {minReady: 1}, budget: {minAvailable: 1}, sidecar: {activator: onlyAtZero}}")))
	desired := trial.Model(trial.Knative, "m", 2, 2)
	r := w.to(desired)
	r.Settings = &settings
	require.NoError(t, w.run(r))
	assert.Equal(t, trial.Model(trial.Knative, "m", 2, 2), desired)
	assert.Contains(t, fmt.Sprint(w.all(workload.KnativeService.Kind)[0].Object["spec"]), "target-burst-capacity:0")
	budgets := w.all(workload.DisruptionBudget)
	require.Len(t, budgets, 1)
	assert.Equal(t, "m", budgets[0].GetOwnerReferences()[0].Name)

	writes := w.writes()
	require.NoError(t, w.run(r))
	assert.Equal(t, writes, w.writes())
}

func TestAPausedCanaryOutlastsFailingCalls(t *testing.T) {
	w := running(t, trial.Knative, 2, 3)
	r := w.to(trial.Model(trial.Knative, "m", 2, 2))
	r.Policy = Must(rollout.NewPolicy().PauseAt(50).Build())
	require.Equal(t, driver.PhasePaused, w.stepAcrossRestarts(r).Phase)
	w.answer(func(r *http.Request) int { return map[bool]int{true: http.StatusServiceUnavailable}[isDryRun(r)] })
	assert.Equal(t, rollout.ReasonCallFailing, w.step(r).Event.Step.Reason)
	w.intercept.Store(nil)
	assert.Equal(t, driver.PhasePaused, w.step(r).Phase)

	r.Policy = rollout.Policy{}
	assert.Equal(t, driver.PhaseDone, w.stepAcrossRestarts(r).Phase)
	w.assertRuns(2, 2)
}

func TestAChangedTimeOutCountsMidway(t *testing.T) {
	w := running(t, trial.Deployment, 1, 2)
	r := w.to(trial.Model(trial.Deployment, "m", brokenVersion, 1))
	r.StepTimeout = time.Hour
	require.Eventually(t, func() bool { return w.step(r).Event.Step.AwaitedPod != "" }, time.Minute, 10*time.Millisecond)
	r.StepTimeout = time.Second
	time.Sleep(r.StepTimeout)
	require.ErrorContains(t, w.step(r).Err, "the deadline passed")
}

func TestARefusedBudgetTakesNothingBack(t *testing.T) {
	w := running(t, trial.Deployment, 2, 3)
	w.answer(func(r *http.Request) int {
		return map[bool]int{true: http.StatusUnprocessableEntity}[r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "budgets")]
	})
	r := w.to(trial.Model(trial.Deployment, "m", 2, 2))
	r.Settings = ptr.To(Must(config.Load([]byte("budget: {minAvailable: 1}"))))
	require.ErrorAs(t, w.run(r), new(*driver.WriteError))
	assert.False(t, w.saw(func(event driver.Event) bool { return event.GoingBack }))
	w.assertRuns(2, 2)
}
