package driver_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

func queued(e driver.Event) bool { return e.Step.Reason == rollout.ReasonTurnPending }

func TestRolloutsThatShareSpareGPUsTakeTurns(t *testing.T) {
	t.Parallel()
	const rollouts, pods = 8, 12
	for name, room := range map[string]struct{ nodes, quota int }{"one on the nodes": {pods + 1, 99}, "three in the quota": {99, pods + 3}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			model := func(i, version int) runtime.Object {
				return trial.Model(serverless[i/2%2], fmt.Sprint("m", i), version, 1+i%2)
			}
			first := []runtime.Object{trial.GPUQuota(room.quota)}
			for i := range rollouts {
				first = append(first, model(i, 1))
			}
			w := newWorld(t, room.nodes, first...)
			w.minReady.Store(pods)
			d, runs := w.driver(), make([]func() error, rollouts)
			for i := range runs {
				r := w.to(model(i, 2))
				r.Policy = Must(rollout.NewPolicy().AllowDowntime().Build()) // None may need it.
				runs[i] = inBackground(func() error { return d.Run(w.ctx, r) })
			}
			for _, run := range runs {
				assert.NoError(t, run())
			}
			w.assertRuns(2, pods)
			assert.True(t, w.saw(queued))
			assert.Less(t, w.count("/nodes"), rollouts, "they share one cache")
		})
	}
}

func TestOneThatCanNeverFitIsRefusedInItsTurn(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 3, trial.Model(trial.Knative, "a", 1, 1), trial.Model(trial.Knative, "b", 1, 1))
	d, stuck := w.driver(), w.to(trial.Model(trial.Knative, "a", brokenVersion, 1))
	first := inBackground(func() error { return d.Run(w.ctx, stuck) })
	w.await(func(e driver.Event) bool { return e.Step.Reason == rollout.ReasonPodsStarting })
	hopeless := inBackground(func() error { return d.Run(w.ctx, w.to(trial.Model(trial.Knative, "b", 2, 9))) })
	w.await(queued)
	require.NoError(t, d.Abort(w.ctx, stuck))
	assert.ErrorAs(t, first(), new(*driver.AbortedError))
	assert.ErrorAs(t, hopeless(), new(*rollout.NoFitError))
	w.assertRuns(1, 2)
}

func TestAfterARestartOneThatHasNotBegunWaitsForOneThatHas(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 3, trial.Model(trial.Knative, "a", 1, 1), trial.Model(trial.Knative, "b", 1, 1))
	halfDone := w.to(trial.Model(trial.Knative, "b", 2, 1))
	halfDone.Policy = rollout.Policy{}.PausedBy(50)
	require.NoError(t, w.run(halfDone))
	// The first call's lists are answered once the second has asked for its own.
	d, before, second := w.driver(), w.count("leases"), make(chan func() error, 1)
	start := sync.OnceFunc(func() {
		second <- inBackground(func() error { return d.Run(w.ctx, w.to(halfDone.Desired)) })
		assert.Eventually(t, func() bool { return w.count("leases") > before+1 }, time.Minute, time.Millisecond)
	})
	w.answer(func(r *http.Request) int {
		if strings.HasSuffix(r.URL.Path, "leases") {
			start()
		}
		return 0
	})
	assert.NoError(t, d.Run(w.ctx, w.to(trial.Model(trial.Knative, "a", 2, 1))))
	assert.NoError(t, (<-second)())
	w.assertRuns(2, 2)
}
