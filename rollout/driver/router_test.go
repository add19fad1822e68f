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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/update"
)

// ownRouter fails now and then, and takes a while to follow.
type ownRouter struct {
	percents   []int
	calls      int
	conflicted bool
}

func (r *ownRouter) Percent(context.Context) (int, bool, error) {
	r.calls++
	return r.percents[len(r.percents)-1], r.calls%7 > 1, map[int]error{0: errors.New("no answer")}[r.calls%5]
}

func (r *ownRouter) SetPercent(_ context.Context, _, to int) error {
	r.conflicted = !r.conflicted
	if r.conflicted {
		return apierrors.NewConflict(schema.GroupResource{}, "front", errors.New("modified"))
	}
	r.percents = append(r.percents, to)
	return nil
}

// threeServices returns a world with the first version of a service of each kind, and the rollout of the second.
func threeServices(t *testing.T, more ...runtime.Object) (*world, driver.Rollout) {
	t.Parallel()
	var services []update.Service
	for _, platform := range trial.Platforms {
		name := string(platform)
		more, services = append(more, trial.Model(platform, name+"-1", 1, 2)), append(services, update.Service{Desired: trial.Model(platform, name+"-2", 2, 2), Replaces: name + "-1"})
	}
	w := newWorld(t, 9, more...)
	w.minReady.Store(6)
	r := w.to(nil)
	r.Services = services
	return w, r
}

func TestAHostsOwnRouter(t *testing.T) {
	w, r := threeServices(t)
	router := &ownRouter{percents: []int{0}}
	r.Router = router
	require.NoError(t, w.run(r))
	assert.Equal(t, []int{0, 50, 100}, router.percents)
	w.assertRuns(2, 6)
	assert.Equal(t, "knative-2", w.all(workload.Lease)[0].GetOwnerReferences()[0].Name)
}

func httpRoute(rules, more string) *unstructured.Unstructured {
	return Object("{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: front, namespace: ml}, spec: {parentRefs: [{name: gateway}], rules: [%s]}, %s}", rules, more)
}

func front(old, fresh string) driver.Route {
	return driver.Route{Namespace: "ml", Name: "front", Backends: []driver.Backend{{Old: old, New: fresh}}, Settle: time.Nanosecond}
}

func TestAFailedCheckTakesAllServicesAndTheRouteBack(t *testing.T) {
	w, r := threeServices(t, httpRoute("{backendRefs: [{name: knative-1, port: 80}]}", ""))
	d := w.driver()
	r.Router, r.Check = d.HTTPRoute(front("knative-1", "knative-2")), failingFrom(100)
	require.ErrorIs(t, d.Run(w.ctx, r), errRate)
	w.assertRuns(1, 6)
	Is(t, "[{backendRefs: [{name: knative-1, port: 80, weight: 100}]}]", At(w.all(workload.HTTPRoute)[0].Object, "spec", "rules"))
	assert.ErrorAs(t, d.Run(w.ctx, r), new(*driver.AbortedError))

	r.Check = nil
	require.NoError(t, d.Resume(w.ctx, r))
	require.NoError(t, d.Run(w.ctx, r))
	w.assertRuns(2, 6)
	Is(t, "[{backendRefs: [{name: knative-2, port: 80, weight: 100}]}]", At(w.all(workload.HTTPRoute)[0].Object, "spec", "rules"))
	assert.NoError(t, d.Run(w.ctx, r))
}

func TestWeightsInAnHTTPRoute(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		rules   string
		percent int
		at30    string
	}{
		{"[{name: a}]", 0, "[{name: a, weight: 70}, {name: b, weight: 30}]"},
		{"[{name: b}, {name: a}]", 50, "[{name: b, weight: 30}, {name: a, weight: 70}]"},
		{"[{name: a, weight: 999}, {name: b}]", 1, "[{name: a, weight: 70}, {name: b, weight: 30}]"},
		{"[{name: a, weight: 9}, {name: other}]", 0, "[{name: a, weight: 630}, {name: other, weight: 100}, {name: b, weight: 270}]"},
		{"[{name: a, weight: 0}, {name: b, weight: 200}, {name: other}]", 100, "[{name: a, weight: 140}, {name: b, weight: 60}, {name: other, weight: 1}]"},
		{"[{name: a, filters: [{type: X}]}, {name: b, weight: 0}]", 0, "[{name: a, weight: 70, filters: [{type: X}]}, {name: b, weight: 30}]"},
	} {
		w := newWorld(t, 0, httpRoute("{backendRefs: "+tc.rules+"}, {backendRefs: [{name: b}]}, {}", ""))
		router := w.driver().HTTPRoute(front("a", "b"))
		percent, _, err := router.Percent(w.ctx)
		require.NoError(t, err)
		assert.Equal(t, tc.percent, percent, tc.rules)
		require.NoError(t, router.SetPercent(w.ctx, 77, 30))
		assert.Zero(t, w.writes(), "another replica has moved it")
		require.Eventually(t, func() bool {
			_ = router.SetPercent(w.ctx, tc.percent, 30)
			percent, inForce, _ := router.Percent(w.ctx)
			return percent == 30 && inForce
		}, time.Minute, 10*time.Millisecond)
		Is(t, "[{backendRefs: "+tc.at30+"}, {backendRefs: [{name: b}]}, {}]", At(w.all(workload.HTTPRoute)[0].Object, "spec", "rules"))
	}
}

func TestRoutesThatCannotBeMoved(t *testing.T) {
	t.Parallel()
	for rules, field := range map[string]string{
		"{backendRefs: [{name: a, port: 80}, {name: a, port: 81}]}":         "httproutes[front].spec.rules[0].backendRefs[1].name",
		"{backendRefs: [{name: other}]}":                                    "Router.Backends[0]",
		"{backendRefs: [{name: a, filters: [{type: URLRewrite}]}]}":         "httproutes[front].spec.rules[0].backendRefs[0].filters",
		"{backendRefs: [{name: a}]}, {backendRefs: [{name: a}, {name: b}]}": "httproutes[front].spec.rules[1].backendRefs",
	} {
		w := newWorld(t, 0, httpRoute(rules, ""))
		_, _, err := w.driver().HTTPRoute(front("a", "b")).Percent(w.ctx)
		Invalid(t, err, field)
	}
}

func TestWhenAnHTTPRouteIsInForce(t *testing.T) {
	t.Parallel()
	const accepted, unresolved = "{type: Accepted, status: 'True', observedGeneration: 2}", "{type: ResolvedRefs, status: 'False', observedGeneration: 2, message: no Service b}"
	entry := func(parent string, conditions ...string) string {
		return fmt.Sprintf("{parentRef: {name: %s, namespace: ml}, conditions: [%s]}", parent, strings.Join(conditions, ", "))
	}
	for _, tc := range []struct {
		weight  int
		parents string
		inForce bool
	}{
		{1, entry("gateway", "{type: PolicyAffected, status: 'True', observedGeneration: 2}") + ", " + entry("gateway", accepted), true},
		{1, "", false}, {1, entry("another", accepted), false}, {1, entry("gateway", strings.Replace(accepted, "2", "1", 1)), false},
		{1, entry("gateway", accepted, "{type: PartiallyInvalid, status: 'True', observedGeneration: 2}"), false},
		{1, entry("gateway", accepted, unresolved), false}, {0, entry("gateway", accepted, unresolved), true},
	} {
		w, route := newWorld(t, 0), httpRoute(fmt.Sprintf("{backendRefs: [{name: a}, {name: b, weight: %d}]}", tc.weight), "status: {parents: ["+tc.parents+"]}")
		route.SetGeneration(2)
		route.SetResourceVersion("1")
		intercept := func(answer http.ResponseWriter, _ *http.Request) bool {
			answer.Header().Set("Content-Type", "application/json")
			return Must(answer.Write(Must(route.MarshalJSON()))) > 0
		}
		w.intercept.Store(&intercept)
		router := w.driver().HTTPRoute(front("a", "b"))
		_, _, _ = router.Percent(w.ctx)
		_, inForce, err := router.Percent(w.ctx)
		require.NoError(t, err)
		assert.Equal(t, tc.inForce, inForce, tc.parents)
		if tc.weight == 0 {
			assert.ErrorContains(t, router.SetPercent(w.ctx, 0, 10), "no Service b")
		}
	}
}

func TestWeightsInAVirtualService(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 0, Object("{apiVersion: networking.istio.io/v1beta1, kind: VirtualService, metadata: {name: front, namespace: ml}, spec: {http: [{route: [{destination: {host: a, port: {number: 80}}}]}]}}"))
	route := front("a", "b")
	route.Settle = time.Hour
	router := w.driver().VirtualService(route)
	require.NoError(t, errors.Join(router.SetPercent(w.ctx, 0, 25), router.SetPercent(w.ctx, 0, 25)))
	Is(t, "[{route: [{destination: {host: a, port: {number: 80}}, weight: 75}, {destination: {host: b, port: {number: 80}}, weight: 25}]}]", At(w.all(workload.VirtualService)[0].Object, "spec", "http"))
	percent, inForce, err := router.Percent(w.ctx)
	assert.Equal(t, []any{25, false, nil}, []any{percent, inForce, err})
}
