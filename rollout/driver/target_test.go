package driver_test

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/update"
)

func virtualService(spec string) *unstructured.Unstructured {
	return Object("{apiVersion: networking.istio.io/v1beta1, kind: VirtualService, metadata: {name: front, namespace: ml}, spec: {%s}}", spec)
}

// replacing returns a world in which m-1 runs behind a route, and the rollout by which m-2 takes over. Without a backend, that is from m-1 to m-2.
func replacing(t *testing.T, route *unstructured.Unstructured, backend driver.Backend) (*world, driver.Rollout) {
	t.Parallel()
	w := newWorld(t, 2, trial.Model(trial.KServe, "m-1", 1, 1), route)
	moved := driver.Route{Namespace: route.GetNamespace(), Name: "front", Settle: time.Nanosecond}
	moved.Backends = append(moved.Backends, cmp.Or(backend, driver.Backend{Old: "m-1", New: "m-2"}))
	r := w.to(nil)
	r.Services, r.Router = []update.Service{{Desired: trial.Model(trial.KServe, "m-2", 2, 1), Replaces: "m-1"}}, w.driver().HTTPRoute(moved)
	if workload.VirtualService.Has(route) {
		r.Router = w.driver().VirtualService(moved)
	}
	return w, r
}

func TestABackendIsKnownByItsWholeIdentity(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		before, after *unstructured.Unstructured
		backend       driver.Backend
	}{
		"any spelling of a host": {
			before: virtualService(`http: [{route: [{destination: {host: m-1}}]}, {route: [{destination: {host: m-1.ml.svc.cluster.local}}]},
  {route: [{destination: {host: m-1.ml.svc}}]}, {route: [{destination: {host: m-1.staging.svc.cluster.local}}]}, {route: [{destination: {host: m-1.example.com}}]}]`),
			after: virtualService(`http: [{route: [{destination: {host: m-2}, weight: 100}]}, {route: [{destination: {host: m-2.ml.svc.cluster.local}, weight: 100}]},
  {route: [{destination: {host: m-2.ml.svc}, weight: 100}]}, {route: [{destination: {host: m-1.staging.svc.cluster.local}}]}, {route: [{destination: {host: m-1.example.com}}]}]`),
		},
		"a lone destination without weight": {
			before: virtualService("http: [{route: [{destination: {host: m-1}, weight: 0}]}]"),
			after:  virtualService("http: [{route: [{destination: {host: m-2}, weight: 100}]}]"),
		},
		"a Host header before a gateway": {
			backend: driver.Backend{Old: "m-1.ml.example.com", New: "m-2.ml.example.com", Header: "Host"},
			before:  virtualService("http: [{route: [{destination: {host: gateway.istio-system.svc.cluster.local}, headers: {request: {set: {Host: m-1.ml.example.com}}}, weight: 100}]}]"),
			after:   virtualService("http: [{route: [{destination: {host: gateway.istio-system.svc.cluster.local}, headers: {request: {set: {Host: m-2.ml.example.com}}}, weight: 100}]}]"),
		},
		"namesakes of another namespace or kind": {
			before: httpRoute("{backendRefs: [{name: m-1}]}, {backendRefs: [{name: m-1, namespace: staging}]}, {backendRefs: [{name: m-1, group: inference.networking.k8s.io, kind: InferencePool}]}", ""),
			after:  httpRoute("{backendRefs: [{name: m-2, weight: 100}]}, {backendRefs: [{name: m-1, namespace: staging}]}, {backendRefs: [{name: m-1, group: inference.networking.k8s.io, kind: InferencePool}]}", ""),
		},
		"a namesake in the same rule": {
			before: httpRoute("{backendRefs: [{name: m-1, weight: 100}, {name: m-1, namespace: staging, weight: 5}]}", ""),
			after:  httpRoute("{backendRefs: [{name: m-1, namespace: staging, weight: 5}, {name: m-2, weight: 100}]}", ""),
		},
		"a kind and a namespace that are named": {
			backend: driver.Backend{Old: "m-1", New: "m-2", Kind: "InferencePool", Namespace: "pools"},
			before:  httpRoute("{backendRefs: [{name: m-1, namespace: pools, kind: InferencePool}]}, {backendRefs: [{name: m-1, namespace: pools}]}", ""),
			after:   httpRoute("{backendRefs: [{name: m-2, namespace: pools, kind: InferencePool, weight: 100}]}, {backendRefs: [{name: m-1, namespace: pools}]}", ""),
		},
		"large weights": {
			before: httpRoute("{backendRefs: [{name: m-1, weight: 99990}, {name: other, weight: 10}]}", ""),
			after:  httpRoute("{backendRefs: [{name: other, weight: 100}, {name: m-2, weight: 999900}]}", ""),
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, r := replacing(t, tc.before, tc.backend)
			require.NoError(t, w.run(r))
			w.assertRuns(2, 1)
			stored := append(w.all(workload.HTTPRoute), w.all(workload.VirtualService)...)
			assert.Equal(t, tc.after.Object["spec"], stored[0].Object["spec"])
		})
	}
}

func TestAServiceStaysIfAnythingInTheRouteWouldStillLeadToIt(t *testing.T) {
	t.Parallel()
	const moved = "{route: [{destination: {host: m-1}}]}"
	for field, route := range map[string]*unstructured.Unstructured{
		"httproutes[front].spec.rules[1].filters[0].requestMirror.backendRef.name": httpRoute(
			"{backendRefs: [{name: m-1}]}, {backendRefs: [{name: other}], filters: [{type: RequestMirror, requestMirror: {backendRef: {name: m-1}}}]}", ""),
		"httproutes[front].spec.rules[1].backendRefs[0].name":             httpRoute("{backendRefs: [{name: m-1}]}, {backendRefs: [{name: m-1-predictor}]}", ""),
		"virtualservices[front].spec.http[1].mirror.host":                 virtualService("http: [" + moved + ", {route: [{destination: {host: other}}], mirror: {host: m-1.ml.svc.cluster.local}}]"),
		"virtualservices[front].spec.http[1].mirrors[0].destination.host": virtualService("http: [" + moved + ", {route: [{destination: {host: other}}], mirrors: [{destination: {host: m-1}}]}]"),
		"virtualservices[front].spec.tcp[0].route[0].destination.host":    virtualService("http: [" + moved + "], tcp: [" + moved + "]"),
		"virtualservices[front].spec.http[1].rewrite.authority":           virtualService("http: [" + moved + ", {route: [{destination: {host: gateway}}], rewrite: {authority: m-1.ml.svc.cluster.local}}]"),
	} {
		t.Run(field, func(t *testing.T) {
			w, r := replacing(t, route, driver.Backend{})
			Invalid(t, w.run(r), field)
			assert.Zero(t, w.writes())
		})
	}
}

func TestWeightsStayWithinTheirMaximumAtEachPercent(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 0, virtualService("http: [{route: [{destination: {host: a}, weight: 999999}, {destination: {host: b}}, {destination: {host: other}, weight: 1}]}]"))
	router := w.driver().VirtualService(front("a", "b"))
	require.NoError(t, errors.Join(router.SetPercent(w.ctx, 0, 1), router.SetPercent(w.ctx, 1, 33)))
	Is(t, "[{destination: {host: a}, weight: 670000}, {destination: {host: b}, weight: 330000}, {destination: {host: other}, weight: 1}]",
		At(w.all(workload.VirtualService)[0].Object, "spec", "http", 0, "route"))
}

func TestARouteWhoseVersionIsNotServedSaysSo(t *testing.T) {
	w, r := replacing(t, httpRoute("{backendRefs: [{name: m-1}]}", ""), driver.Backend{})
	w.answer(func(r *http.Request) int {
		if strings.Contains(r.URL.Path, "httproutes") {
			return http.StatusNotFound
		}
		return 0
	})
	assert.ErrorContains(t, w.run(r), "does not serve it as gateway.networking.k8s.io/v1")
}
