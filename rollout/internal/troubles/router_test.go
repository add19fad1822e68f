//go:build go1.25

package troubles

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/update"
)

var routable = surging

// behindRoute returns the rollout in which m-2 takes over from a service, behind an HTTPRoute that has that one.
func (w *world) behindRoute(replaces string) driver.Rollout {
	w.apply(Object("{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: front, namespace: ml}, spec: {parentRefs: [{name: gateway}], rules: [{backendRefs: [{name: %s}]}]}}", replaces))
	r := w.request(nil)
	r.Services = []update.Service{{Desired: trial.Model(w.kind, "m-2", 2, 3), Replaces: replaces}}
	r.Router = w.driver().HTTPRoute(driver.Route{Namespace: "ml", Name: "front", Backends: []driver.Backend{{Old: replaces, New: "m-2"}}, Settle: time.Second})
	return r
}

func (w *world) assertRoutesTo(name string, version int) {
	w.Helper()
	w.settle()
	Is(w, "[{name: "+name+", weight: 100}]", At(trial.Objects(w, "ml", workload.HTTPRoute)[0].Object, "spec", "rules", 0, "backendRefs"))
	w.assertServes(version, 3)
	w.assertNothingHeld()
}

func TestTroubleBehindARouter(t *testing.T) {
	t.Run("the new pods crash", func(t *testing.T) {
		onEach(t, routable, 1, func(w *world) {
			w.once(from(67), func() { w.crashVersion(2) })
			require.ErrorAs(w, w.run(w.behindRoute("m")), new(*driver.AbortedError))
			w.assertRoutesTo("m", 1)
		})
	})
	for _, spare := range []int{0, 1} {
		t.Run(fmt.Sprint("the old pods crash, spare ", spare), func(t *testing.T) {
			onEach(t, routable, spare, func(w *world) {
				w.crashVersion(1)
				w.settle()
				require.NoError(w, w.run(w.behindRoute("m")))
				w.assertRoutesTo("m-2", 2)
			})
		})
	}
	t.Run("the new service is deleted", func(t *testing.T) {
		onEach(t, routable, 1, func(w *world) {
			w.once(from(34), func() { w.deleteService("m-2") })
			require.ErrorIs(w, w.run(w.behindRoute("m")), driver.ErrDeleted)
			w.assertRoutesTo("m", 1)
		})
	})
	t.Run("the driver is killed", func(t *testing.T) {
		onEach(t, routable, 1, func(w *world) {
			w.abandon(w.behindRoute("m"))
			assert.Len(w, Must(w.putBack()), 1)
			w.assertRoutesTo("m", 1)
		})
	})
}

func TestAReplacesThatNamesNoLiveServiceIsAFirstDeployment(t *testing.T) {
	for _, kind := range routable {
		play(t, kind, 0, []int{3}, func(w *world) {
			require.NoError(w, w.run(w.behindRoute("undeployed")))
			w.assertRoutesTo("m-2", 2)
		})
	}
}

// ownRouter is a host's, whose percent is in force at once.
type ownRouter struct{ percent atomic.Int32 }

func (r *ownRouter) Percent(context.Context) (int, bool, error) {
	return int(r.percent.Load()), true, nil
}

func (r *ownRouter) SetPercent(_ context.Context, _, to int) error {
	r.percent.Store(int32(to))
	return nil
}

func TestAnUndeployedServiceComesBackUnderItsName(t *testing.T) {
	play(t, trial.KServe, 0, []int{6}, func(w *world) {
		r := w.request(nil)
		r.Services, r.Router = []update.Service{{Desired: w.model(1, 3), Replaces: "m"}}, new(ownRouter)
		require.NoError(w, w.run(r))
		w.assertServes(1, 3)
		r.Services[0].Desired, r.Router = w.model(2, 3), new(ownRouter)
		Invalid(w, w.run(r), "options.Replaces")
	})
}

func TestASweepNeedsTheHostsOwnRouter(t *testing.T) {
	onEach(t, []trial.Platform{trial.Deployment}, 1, func(w *world) {
		r, router := w.behindRoute("m"), new(ownRouter)
		r.Router = router
		w.abandon(r)
		_, err := w.putBack()
		Invalid(w, err, "Router")
		Must(w.driver().PutBack(w.Context(), driver.Sweep{Idle: time.Minute, Router: func([]update.Service) driver.Router { return router }}))
		assert.Zero(w, router.percent.Load())
		w.assertServes(1, 3)
	})
}

func TestAPodGetsTrafficOnlyOnceItIsAvailable(t *testing.T) {
	onEach(t, []trial.Platform{trial.Deployment}, 3, func(w *world) {
		r, began := w.behindRoute("m"), time.Now()
		require.NoError(w, unstructured.SetNestedField(r.Services[0].Desired.(*unstructured.Unstructured).Object, int64(300), "spec", "minReadySeconds"))
		r.StepTimeout = 0
		w.once(func(event driver.Event) bool { return event.Step.Action == rollout.ActionShift }, func() { assert.Greater(w, time.Since(began), 300*time.Second) })
		require.NoError(w, w.run(r))
	})
}

func TestThreeServicesEachHaveOneSpareGPU(t *testing.T) {
	for seed := range int64(2) {
		play(t, trial.Knative, seed, []int{9}, func(w *world) {
			r, route := w.request(nil), driver.Route{Namespace: "ml", Name: "front", Settle: time.Second}
			var rules []string
			// No pod of a new service shows yet that this is heeded.
			w.apply(Object("{apiVersion: v1, kind: Namespace, metadata: {name: ml, annotations: {scheduler.alpha.kubernetes.io/node-selector: kubernetes.io/hostname=n0}}}"))
			for i, kind := range []trial.Platform{trial.Knative, trial.KServe, trial.Knative} {
				old, next := fmt.Sprint("old-", i), fmt.Sprint("new-", i)
				w.deploy(trial.Model(kind, old, 1, 2))
				r.Services = append(r.Services, update.Service{Desired: trial.Model(kind, next, 2, 2), Replaces: old})
				route.Backends, rules = append(route.Backends, driver.Backend{Old: old, New: next}), append(rules, "{backendRefs: [{name: "+old+"}]}")
			}
			w.apply(Object("{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: front, namespace: ml}, spec: {parentRefs: [{name: gateway}], rules: [%s]}}", strings.Join(rules, ", ")))
			r.Router = w.driver().HTTPRoute(route)
			require.NoError(w, w.run(r))
			w.settle()
			w.assertServes(2, 6)
		})
	}
}
