//go:build go1.25

package troubles

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

func autoscaler(fewest int) *unstructured.Unstructured {
	return Object(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: m, namespace: ml},
  spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: m}, minReplicas: %d, maxReplicas: 9}}`, fewest)
}

// keepReady fails the test at any tick with fewer ready pods.
func (w *world) keepReady(fewest int) {
	w.eachTick(func() {
		assert.GreaterOrEqual(w, len(slices.DeleteFunc(w.pods(), func(pod *corev1.Pod) bool { return !trial.IsReady(pod) })), fewest)
	})
}

func TestAnAutoscalerTakesTheLastSpareGPUMidway(t *testing.T) {
	onEach(t, []trial.Platform{trial.Deployment}, 1, func(w *world) {
		w.apply(autoscaler(3))
		w.keepReady(3)
		w.once(func(event driver.Event) bool { return event.NewPods > 0 }, func() { w.load.Store(4) })
		require.NoError(w, w.run(w.request(w.model(2, 3))))
		w.assertServes(2, 4)
		w.assertNothingHeld()
	})
}

func TestAnAutoscalerWantsMoreThanFits(t *testing.T) {
	for name, tc := range map[string]struct {
		fewest, minReady int
		before           bool
	}{"before": {2, 0, true}, "before, with a minReady": {3, 2, true}, "after": {2, 0, false}} {
		t.Run(name, func(t *testing.T) {
			onEach(t, []trial.Platform{trial.Deployment}, 0, func(w *world) {
				w.load.Store(3)
				w.apply(autoscaler(tc.fewest))
				if tc.before {
					w.load.Store(5)
					w.settle()
				}
				w.keepReady(2)
				w.once(func(event driver.Event) bool { return event.NewPods > 1 }, func() { w.load.Store(5) })
				r := w.request(w.model(2, 3))
				if tc.minReady > 0 {
					r.Policy = Must(rollout.NewPolicy().MinReady(tc.minReady).Build())
				}
				require.NoError(w, w.run(r))
				w.assertServes(2, 3)
				w.assertNothingHeld()
				assert.EqualValues(w, 5, At(w.live().Object, "spec", "replicas"), "the count is the autoscaler's")
			})
		})
	}
}

func TestKEDAMayTakeTheLastPod(t *testing.T) {
	version := func(number int) *unstructured.Unstructured {
		manifest := trial.Model(trial.Raw, "m", number, 0)
		manifest.SetAnnotations(labels.Merge(manifest.GetAnnotations(), labels.Set{workload.AutoscalerAnnotation: "keda"}))
		return manifest
	}
	play(t, trial.Raw, 0, []int{1}, func(w *world) {
		for number := 1; number <= 2; number++ {
			w.events = nil
			require.NoError(w, w.run(w.request(version(number))))
			assert.True(w, slices.ContainsFunc(w.events, func(event driver.Event) bool { return event.NewPods == 1 }), "a pod has shown that it runs")
			w.settle()
			assert.Empty(w, w.pods())
			w.assertNothingHeld()
			w.events = nil
			require.NoError(w, w.run(w.request(version(number))))
			assert.Len(w, w.events, 1, "it is done at no pod")
		}
	})
}
