//go:build go1.25

package troubles

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

// abandon kills a call once a new pod serves.
func (w *world) abandon(r driver.Rollout) {
	ctx, kill := context.WithCancel(w.Context())
	defer kill()
	w.once(from(1), kill)
	require.ErrorIs(w, w.runUntil(ctx, r), context.Canceled)
}

func TestARolloutWithoutADriverIsPutBack(t *testing.T) {
	onEach(t, trial.Kinds, 1, func(w *world) {
		w.abandon(w.request(w.model(2, 3)))
		found, err := w.driver().PutBack(w.Context(), driver.Sweep{Namespace: "ml", Idle: 30 * time.Second})
		assert.Equal(w, [2]any{0, nil}, [2]any{len(found), err}, "it has only just been driven")

		found, err = w.putBack()
		require.NoError(w, err)
		require.Len(w, found, 1)
		assert.Equal(w, []any{"ml", []string{"m"}, "replica-1", nil}, []any{found[0].Namespace, found[0].Services, found[0].Driver, found[0].Err})
		w.settle()
		w.assertServes(1, 3)
		w.assertNothingHeld()
		assert.Empty(w, Must(w.putBack()))

		require.NoError(w, w.run(w.request(w.model(2, 3))), "a later call tries it again")
		w.assertServes(2, 3)
	})
}

func TestWhatIsPutBackScalesAgain(t *testing.T) {
	onEach(t, onKnative, 1, func(w *world) {
		w.abandon(w.request(w.model(2, 3)))
		w.apply(trial.GPUNode("more", 8))
		w.load.Store(8)
		Must(w.putBack())
		w.settle()
		w.assertServes(1, 8)
	})
}

func TestASweepLeavesAThirdVersionInForce(t *testing.T) {
	onEach(t, trial.Kinds, 1, func(w *world) {
		w.abandon(w.request(w.model(2, 3)))
		w.apply(trial.GPUNode("more", 8))
		w.deploy(w.model(3, 3))
		Must(w.putBack())
		w.settle()
		w.assertServes(3, 3)
		w.assertNothingHeld()
	})
}

func TestASweepLeavesWhatIsUnfinishedOnPurpose(t *testing.T) {
	stuckAt := func(_ *world, r *driver.Rollout, do func(context.Context) error) {
		r.Check = func(ctx context.Context, _ driver.Event) error { return do(ctx) }
	}
	for name, leave := range map[string]func(*world, driver.Rollout){
		"a canary": func(w *world, r driver.Rollout) {
			r.Policy = Must(rollout.NewPolicy().PauseAt(34).Build())
			require.NoError(w, w.run(r))
		},
		"a kept failure": func(w *world, r driver.Rollout) {
			r.KeepFailed = true
			stuckAt(w, &r, func(context.Context) error { return errors.New("too slow") })
			require.ErrorAs(w, w.run(r), new(*driver.CheckError))
		},
		"a pause": func(w *world, r driver.Rollout) {
			w.abandon(r)
			require.NoError(w, w.driver().Pause(w.Context(), r))
		},
		"a long hold": func(w *world, r driver.Rollout) {
			r.Hold = time.Hour
			go func() { _ = w.driver().Run(w.Context(), r) }()
			w.settle()
		},
		"a long check": func(w *world, r driver.Rollout) {
			r.StepTimeout = time.Hour
			stuckAt(w, &r, func(ctx context.Context) error {
				<-ctx.Done()
				return ctx.Err()
			})
			go func() { _ = w.driver().Run(w.Context(), r) }()
			w.settle()
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, []trial.Platform{trial.Knative}, 1, func(w *world) {
				leave(w, w.request(w.model(2, 3)))
				assert.Empty(w, Must(w.putBack()))
				serving, _ := trial.Serving(w, "ml")
				assert.Len(w, serving, 2)
			})
		})
	}
}

func TestASweepYieldsToACallThatGoesOn(t *testing.T) {
	onEach(t, onKnative, 1, func(w *world) {
		w.abandon(w.request(w.model(2, 3)))
		again := make(chan error, 1)
		w.once(func(event driver.Event) bool { return event.Step.Action == rollout.ActionWait }, func() {
			go func() { again <- w.driver().Run(w.Context(), driver.Rollout{Desired: w.model(2, 3)}) }()
		})
		assert.Empty(w, Must(w.putBack()))
		require.NoError(w, <-again)
		w.assertServes(2, 3)
	})
}

func TestASweepRefusesWhatWouldTakeLiveRollouts(t *testing.T) {
	play(t, trial.Knative, 0, nil, func(w *world) {
		_, err := w.driver().PutBack(w.Context(), driver.Sweep{Namespace: "a,b", Idle: time.Second})
		Invalid(w, err, "Idle", "Namespace")
	})
}

func TestTheLeaseOfALongNameIsShortEnough(t *testing.T) {
	play(t, trial.Deployment, 0, []int{2}, func(w *world) {
		for version := 1; version <= 2; version++ {
			manifest := w.model(version, 1)
			manifest.SetName(strings.Repeat("m", 240))
			require.NoError(w, w.run(w.request(manifest)))
		}
		leases := trial.Objects(w, "ml", workload.Lease)
		require.Len(w, leases, 1)
		assert.Empty(w, validation.IsDNS1123Subdomain(leases[0].GetName()))
	})
}
