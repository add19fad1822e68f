package cluster_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/update"
)

func threeServicesBehindOneRoute(t *testing.T) {
	t.Parallel()
	for _, flaky := range []bool{false, true} {
		t.Run(fmt.Sprint("flaky ", flaky), func(t *testing.T) {
			s := newSandbox(t).addGPUs(9)
			var r driver.Rollout
			var rules, paths []string
			route := driver.Route{Namespace: s.namespace, Name: "front", Settle: 2 * time.Second}
			for i, name := range []string{"router", "enricher", "ensembler"} {
				p := []platform{onKnative, onKServe, onKnative}[i]
				old, next := service{p, name + "-1", 1, 2, activatorOut}, service{p, name + "-2", 2, 2, activatorOut}
				s.create(s.service(old))
				r.Services, route.Backends = append(r.Services, update.Service{Desired: s.service(next), Replaces: old.name}), append(route.Backends, driver.Backend{Old: old.host(), New: next.host()})
				rules, paths = append(rules, fmt.Sprintf("{matches: [{path: {value: /%s}}], backendRefs: [{name: %s, port: 80}]}", name, old.host())), append(paths, "/"+name)
			}
			front := s.manifest("{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: front}, spec: {parentRefs: [{name: gateway}], rules: [%s]}}", strings.Join(rules, ", "))
			s.create(front)
			s.awaitReady(6, nil)
			for _, path := range paths {
				s.awaitAnswers("front", path)
			}
			judge, unschedulable, load := s.watchSafety(safety{capacity: 9, minReady: 6, anyShare: true, boundOnly: flaky}), s.watchScheduler(), s.load("front", steady/2, paths...)
			d := newDriver(s.through(&proxy{flaky: flaky, beforeWrite: load.nextStage}))
			r.Router = d.HTTPRoute(route)
			require.NoError(t, d.Run(t.Context(), s.logged(r)))
			load.assertNoneFailed("router-1-00001", "router-2-00001", "enricher-2-predictor-00001", "ensembler-2-00001")
			for _, pod := range s.awaitReady(6, nil) {
				assert.Equal(t, "example.com/model:2", pod.Spec.Containers[0].Image)
			}
			assert.NotContains(t, fmt.Sprint(stored(s, front).Object["spec"]), "-1")
			// A placeholder that a failed call keeps from the cluster leaves pods Pending for a moment.
			if pods := unschedulable(); !flaky {
				assert.Empty(t, pods)
			}
			judge()
		})
	}
}

func TestRawServicesBehindAVirtualService(t *testing.T) {
	s, old, next := newSandbox(t).addGPUs(3), service{onRaw, "m-1", 1, 2, ""}, service{onRaw, "m-2", 2, 2, ""}
	s.deploy(old)
	front := s.manifest("{apiVersion: networking.istio.io/v1beta1, kind: VirtualService, metadata: {name: front}, spec: {hosts: [front], http: [{route: [{destination: {host: m-1-predictor}}]}]}}")
	s.create(front)
	judge, d := s.watchSafety(safety{capacity: 3, minReady: 2}), newDriver(s.host())
	require.NoError(t, d.Run(t.Context(), s.logged(driver.Rollout{
		Services: []update.Service{{Desired: s.service(next), Replaces: "m-1"}},
		Router:   d.VirtualService(driver.Route{Namespace: s.namespace, Name: "front", Backends: []driver.Backend{{Old: "m-1-predictor", New: "m-2-predictor"}}, Settle: time.Second}),
	})))
	assert.Equal(t, "example.com/model:2", s.awaitReady(2, nil)[0].Spec.Containers[0].Image)
	rules, _, _ := unstructured.NestedSlice(stored(s, front).Object, "spec", "http")
	assert.Equal(t, "[map[route:[map[destination:map[host:m-2-predictor] weight:100]]]]", fmt.Sprint(rules))
	judge()
}
