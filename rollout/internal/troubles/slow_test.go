//go:build go1.25

package troubles

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

func TestASlowLoadGetsItsTimeAndIsEstimated(t *testing.T) {
	const load = 10*time.Minute + 30*time.Second
	version := func(number int) *unstructured.Unstructured {
		return Object(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: m, namespace: ml}, spec: {replicas: 1, progressDeadlineSeconds: 1800, selector: {matchLabels: {app: m}},
  template: {metadata: {labels: {app: m}}, spec: {containers: [{name: c, image: 'model:%d', resources: {limits: {nvidia.com/gpu: 1}},
    startupProbe: {httpGet: {path: /health, port: 8000}, periodSeconds: 10, failureThreshold: 180}}]}}}}`, number)
	}
	play(t, trial.Deployment, 0, []int{2}, func(w *world) {
		w.deploy(version(1))
		w.startTime.Store(int64(load))
		require.NoError(w, w.run(driver.Rollout{Desired: version(2), OnEvent: w.tell}))
		w.assertServes(2, 1)

		w.apply(trial.GPUNode("n0", 1))
		preview := Must(w.driver().Preview(w.Context(), driver.Rollout{Desired: version(3), Policy: Must(rollout.NewPolicy().AllowDowntime().Build())}))
		estimate := preview.Plans[0].Estimate
		assert.Empty(w, preview.Next.Findings)
		assert.Equal(w, 1, estimate.Loads)
		assert.InDelta(w, load, estimate.Duration, float64(5*tick))
		assert.Equal(w, estimate.Duration, estimate.Outage)
	})
}

// One node with Karpenter's label puts the whole cluster's room in doubt.
func TestARolloutThatWaitsInVainForANodeFallsBack(t *testing.T) {
	for name, tc := range map[string]struct {
		policy   rollout.PolicyBuilder
		finishes bool
	}{"nothing is allowed": {rollout.NewPolicy().MinReady(3), false}, "a dip": {rollout.NewPolicy().MinReady(2), true}, "an outage": {rollout.NewPolicy().AllowDowntime(), true}} {
		t.Run(name, func(t *testing.T) {
			onEach(t, surging, 0, func(w *world) {
				w.apply(Object("{apiVersion: v1, kind: Node, metadata: {name: cpu, labels: {karpenter.sh/nodepool: cpu}}}"))
				r := w.request(w.model(2, 3))
				r.Policy = Must(tc.policy.Build())
				err := w.run(r)
				w.settle()
				w.assertNothingHeld()
				if tc.finishes {
					require.NoError(w, err)
					w.assertServes(2, 3)
					return
				}
				require.ErrorAs(w, err, new(*driver.AbortedError))
				assert.ErrorContains(w, err, "no nvidia.com/gpu is free")
				w.assertServes(1, 3)
			})
		})
	}
}

func TestTheClusterIsAskedOnlyOnceAndTheWayBackHolds(t *testing.T) {
	const patience = stepTimeout / 2
	for spare, policy := range []rollout.PolicyBuilder{rollout.NewPolicy().AllowDowntime(), rollout.NewPolicy()} {
		onEach(t, onKnative, spare, func(w *world) {
			w.apply(Object("{apiVersion: v1, kind: Node, metadata: {name: cpu, labels: {karpenter.sh/nodepool: cpu}}}"))
			r, began := w.request(w.model(2, 3)), time.Now()
			r.Policy = Must(policy.Build())
			r.Check = func(_ context.Context, event driver.Event) error {
				if event.NewPercent < 99 {
					return nil
				}
				assert.Less(w, time.Since(began), 2*patience+20*tick)
				return assert.AnError
			}
			require.ErrorAs(w, w.run(r), new(*driver.AbortedError))
			w.settle()
			w.assertServes(1, 3)
		})
	}
}
