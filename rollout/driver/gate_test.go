package driver_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/record"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

var errRate = errors.New("too many errors")

func failingFrom(percent int) func(context.Context, driver.Event) error {
	return func(_ context.Context, event driver.Event) error {
		return map[bool]error{true: errRate}[event.NewPercent >= percent]
	}
}

func TestEachPercentIsHeldAndChecked(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		trial.Platform
		replicas, quota int
		percents        []int
		late            bool
	}{
		{trial.Knative, 2, 3, []int{50, 100}, false}, {trial.KServe, 2, 4, []int{50, 99}, false}, {trial.KServe, 1, 3, []int{99}, false},
		{trial.KServe, 1, 2, []int{100}, true}, {trial.Raw, 2, 4, []int{100}, true},
	} {
		t.Run(string(tc.Platform), func(t *testing.T) {
			w := running(t, tc.Platform, tc.replicas, 9)
			require.NoError(t, w.Apply(trial.GPUQuota(tc.quota)))
			var checked []int
			r := w.to(trial.Model(tc.Platform, "m", 2, tc.replicas))
			r.Hold, r.Check = time.Second, func(_ context.Context, event driver.Event) error {
				assert.Equal(t, tc.late, event.OldPods == 0 || event.NewPercent == 100 && tc.Platform != trial.Knative, event)
				checked = append(checked, event.NewPercent)
				return nil
			}
			require.NoError(t, w.run(r))
			assert.Equal(t, tc.percents, checked)
			assert.True(t, w.saw(func(e driver.Event) bool { return e.Step.Reason == rollout.ReasonHolding }))
			w.assertRuns(2, tc.replicas)
		})
	}
}

func TestTheLastCheckStillHasAWayBack(t *testing.T) {
	onEach(t, serverless, func(t *testing.T, platform trial.Platform) {
		w := running(t, platform, 3, 4)
		r := w.to(trial.Model(platform, "m", 2, 3))
		r.Check, r.KeepFailed = failingFrom(99), true
		var failed *driver.CheckError
		require.ErrorAs(t, w.run(r), &failed)
		assert.Positive(t, failed.Event.OldPods)

		r.KeepFailed = false
		err := w.run(r)
		require.ErrorAs(t, err, new(*driver.AbortedError))
		assert.ErrorIs(t, err, errRate)
		w.assertRuns(1, 3)

		assert.NotEmpty(t, Must(w.driver().Preview(w.ctx, r)).Plans)
		require.NoError(t, w.run(w.to(r.Desired)), "a failure bars no version")
		w.assertRuns(2, 3)
	})
}

func TestAnAbortOutlastsOtherVersionsAndAnotherPlacement(t *testing.T) {
	w := running(t, trial.Knative, 1, 2)
	spread := Must(placement.NewSpread().Prefer(corev1.LabelHostname, 1).SelectBy(placement.ByApp).Build())
	placed := func() driver.Rollout {
		desired := trial.Model(trial.Knative, "m", brokenVersion, 1)
		Must(placement.Apply(desired, spread, berth.Options{Live: &w.all(workload.KnativeService.Kind)[0]}))
		return w.to(desired)
	}
	first := placed()
	first.StepTimeout, first.KeepFailed = 5*time.Second, true
	var blocked *driver.BlockedError
	require.ErrorAs(t, w.run(first), &blocked)
	assert.Equal(t, rollout.ReasonPodsStarting, blocked.Event.Step.Reason)
	first.StepTimeout = 0
	require.NoError(t, w.driver().Abort(w.ctx, first))
	w.assertRuns(1, 1)

	require.NoError(t, w.run(w.to(trial.Model(trial.Knative, "m", 3, 1))))
	again := placed()
	require.NotEqual(t, first.Desired, again.Desired)
	assert.ErrorAs(t, w.run(again), new(*driver.AbortedError))
	w.assertRuns(3, 1)
}

func TestAnotherReplicaPausesResumesAndAborts(t *testing.T) {
	onEach(t, serverless, func(t *testing.T, platform trial.Platform) {
		w := running(t, platform, 3, 4)
		r, other := w.to(trial.Model(platform, "m", 2, 3)), w.driver()
		plain := driver.Rollout{Desired: r.Desired}
		pausedAt := func(percent int) {
			w.await(func(e driver.Event) bool { return e.Step.Action == rollout.ActionPaused && e.NewPercent == percent })
		}
		r.Check = func(ctx context.Context, _ driver.Event) error { return other.Pause(ctx, plain) }
		require.NoError(t, other.Pause(w.ctx, plain))
		run := inBackground(func() error { return w.run(r) })
		for _, percent := range []int{0, 34} {
			pausedAt(percent)
			require.NoError(t, other.Resume(w.ctx, plain))
		}
		pausedAt(67)
		require.NoError(t, other.Abort(w.ctx, plain))
		assert.EqualError(t, run(), "aborted: by request")
		w.assertRuns(1, 3)
	})
}

func TestAPolicysPauseEndsTheCall(t *testing.T) {
	w := running(t, trial.KServe, 2, 4)
	r := w.to(trial.Model(trial.KServe, "m", 2, 2))
	r.Policy, r.Check = Must(rollout.NewPolicy().PauseAt(10).Build()), failingFrom(11)
	require.NoError(t, w.run(r))
	assert.Equal(t, "predictor: paused with 10% of the traffic on m-predictor-00002", w.events[len(w.events)-1].Doing())
}

func TestWhereThereIsNoWayBackNothingIsRecorded(t *testing.T) {
	onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
		w := running(t, platform, 1, 3)
		r, d := w.to(trial.Model(platform, "m", 2, 1)), w.driver()
		require.NoError(t, d.Run(w.ctx, r))
		assert.ErrorContains(t, d.Abort(w.ctx, r), "the old revision is gone")
		if platform == trial.Raw {
			Invalid(t, d.Pause(w.ctx, r), "policy")
		}
		assert.NoError(t, d.Run(w.ctx, r))
	})
}

func TestALaterVersionSupersedes(t *testing.T) {
	t.Parallel()
	for _, forbidden := range []string{"nothing", "leases"} {
		t.Run(forbidden+" forbidden", func(t *testing.T) {
			w := running(t, trial.Knative, 2, 3)
			w.forbid(forbidden)
			stuck := w.to(trial.Model(trial.Knative, "m", brokenVersion, 2))
			later, keep := sync.OnceValue(func() error { return w.run(w.to(trial.Model(trial.Knative, "m", 3, 2))) }), stuck.OnEvent
			stuck.OnEvent = func(e driver.Event) {
				// Without the Lease it learns of the other only by the template, so it must sleep until that is written.
				keep(e)
				if e.Step.Reason == rollout.ReasonPodsStarting && forbidden == "leases" {
					_ = later()
				}
			}
			first := inBackground(func() error { return w.run(stuck) })
			w.await(func(e driver.Event) bool { return e.Step.Reason == rollout.ReasonPodsStarting })
			require.NoError(t, later())
			assert.ErrorIs(t, first(), driver.ErrSuperseded)
			w.assertRuns(3, 2)
		})
	}
}

func TestALaterVersionLeavesRoomForAStepThatIsUnderWay(t *testing.T) {
	w := running(t, trial.Knative, 2, 3)
	earlier, recorded := w.to(trial.Model(trial.Knative, "m", 2, 2)), func() string { return w.all(workload.Lease)[0].GetAnnotations()[record.Rollout] }
	var later func() error
	earlier.OnEvent = func(e driver.Event) {
		// This step takes the GPU that an old pod has left, which the later call would give back to that.
		if e.Step.Action == rollout.ActionScale && e.Step.Revision == "m-00002" && e.Step.Pods == 2 && later == nil {
			own := recorded()
			later = inBackground(func() error { return w.run(w.to(trial.Model(trial.Knative, "m", 3, 2))) })
			require.Eventually(t, func() bool { return recorded() != own }, time.Minute, time.Millisecond)
		}
	}
	require.ErrorIs(t, w.run(earlier), driver.ErrSuperseded)
	require.NoError(t, later())
	w.assertRuns(3, 2)
}

func TestTheRecordKeepsItsFormat(t *testing.T) {
	w := running(t, trial.Knative, 1, 2)
	r := w.to(trial.Model(trial.Knative, "m", 2, 1))
	r.Check = func(context.Context, driver.Event) error { return errors.New("token=secret") }
	require.ErrorContains(t, w.run(r), "token=secret")
	lease := w.all(workload.Lease)[0]
	assert.Equal(t, "berth.service.m", lease.GetName())
	assert.JSONEq(t, `{"v":1,"data":{"version":"1de90deea693","done":true,"aborted":[{"version":"1de90deea693",`+
		`"cause":"the check failed with 100% of the traffic on the new version"}]}}`, lease.GetAnnotations()[record.Rollout])

	lease.SetAnnotations(map[string]string{record.Rollout: `{"v":2}`})
	require.NoError(t, w.Apply(&lease))
	Invalid(t, w.run(r), "leases[berth.service.m].metadata.annotations["+record.Rollout+"]")
}

func TestAWayBackThatIsBlockedCanBeTakenLater(t *testing.T) {
	w := running(t, trial.Knative, 3, 4)
	r := w.to(trial.Model(trial.Knative, "m", 2, 3))
	r.Check = func(ctx context.Context, e driver.Event) error {
		err := failingFrom(67)(ctx, e)
		if err != nil {
			assert.NoError(t, w.Apply(trial.GPUQuota(2)))
		}
		return err
	}
	assert.ErrorContains(t, w.run(r), "could not go back")
	require.NoError(t, w.Apply(trial.GPUQuota(4)))
	require.NoError(t, w.driver().Abort(w.ctx, r))
	w.assertRuns(1, 3)
	assert.EqualError(t, w.run(w.to(r.Desired)), "aborted: by request")
}

func TestAnAbortOfASupersededVersionLeavesTheOtherAlone(t *testing.T) {
	w := running(t, trial.Knative, 2, 3)
	second, third := w.to(trial.Model(trial.Knative, "m", 2, 2)), w.to(trial.Model(trial.Knative, "m", 3, 2))
	third.Policy = rollout.Policy{}.PausedBy(50)
	require.NoError(t, w.run(third))
	writes := w.writes()
	_, err := w.driver().Preview(w.ctx, driver.Rollout{Desired: second.Desired, Policy: rollout.Policy{}.Reversed()})
	assert.Error(t, err)
	assert.Equal(t, writes, w.writes())
	assert.ErrorIs(t, w.driver().Abort(w.ctx, second), driver.ErrSuperseded)
	assert.ErrorAs(t, w.run(second), new(*driver.AbortedError))
	assert.Equal(t, map[string]int{"model:1": 2, "model:3": 1}, trial.CountPods(w).Images)
}

func TestACallThatWaitsToBeginIsSupersededByALaterOne(t *testing.T) {
	w := running(t, trial.Knative, 1, 2)
	second, d := w.to(trial.Model(trial.Knative, "m", 2, 1)), w.driver()
	require.NoError(t, errors.Join(d.Pause(w.ctx, second), d.Pause(w.ctx, w.to(trial.Model(trial.Knative, "m", 4, 1)))))
	paused := inBackground(func() error { return d.Run(w.ctx, second) })
	require.Eventually(t, func() bool {
		return strings.Contains(w.all(workload.Lease)[0].GetAnnotations()[record.Rollout], `"version"`)
	}, time.Minute, 10*time.Millisecond)
	assert.Equal(t, w.count("leases")-w.count("GET", "leases"), w.writes(), "it has written only the record")
	require.NoError(t, w.run(w.to(trial.Model(trial.Knative, "m", 3, 1))))
	assert.ErrorIs(t, paused(), driver.ErrSuperseded)
}
