package cluster_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

const gpuContainer = "containers: [{name: kserve-container, image: 'example.com/model:%d', resources: {limits: {nvidia.com/gpu: 1}}}]"

func aBusyServiceKeepsUp(t *testing.T) {
	t.Parallel()
	t.Run("on one node", func(t *testing.T) { keepsUp(t, 1, "") })
	t.Run("under a hard spread", func(t *testing.T) {
		keepsUp(t, 2, "topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {serving.knative.dev/service: m}}, matchLabelKeys: [app]}], ")
	})
}

// keepsUp divides 8 GPUs among the nodes. The pod's spec has further fields, each with a comma after it.
func keepsUp(t *testing.T, nodes int, spec string) {
	t.Parallel()
	var lock sync.Mutex
	failed := map[string]int{}
	t.Cleanup(func() {
		for _, when := range []string{"load before the rollout", "load from its first write"} {
			assert.LessOrEqual(t, failed[when], failed["no rollout"], when)
		}
	})
	for _, when := range []string{"no rollout", "load before the rollout", "load from its first write"} {
		t.Run(when, func(t *testing.T) {
			s := newSandbox(t)
			for i := range nodes {
				s.addNode(fmt.Sprint("n", i), 1000, int64(8/nodes), "a", "z")
			}
			version := func(number int) *unstructured.Unstructured {
				return s.manifest(ksvcHead+"metadata: {name: m}\nspec: {template: {metadata: {annotations: {autoscaling.knative.dev/min-scale: '1'}}, spec: {containerConcurrency: 1, timeoutSeconds: 30, "+spec+gpuContainer+"}}}", number)
			}
			s.create(version(1))
			s.awaitAnswers("m", "/")
			// Four requests are under way at any time.
			busy := sync.OnceValue(func() *load { return s.load("m", 500*time.Millisecond, "/?work=2s") })
			if when != "load from its first write" {
				busy()
				s.eventually(func(c assert.TestingT) { assert.GreaterOrEqual(c, countReady(s.pods(nil)), 4) })
			}
			if when != "no rollout" {
				judge := s.watchSafety(safety{capacity: 8, minReady: 1, boundOnly: true})
				straight(s, &proxy{afterWrite: func(string) { busy() }}, driver.Rollout{Desired: version(2)})
				judge()
			}
			time.Sleep(40 * time.Second)
			failures := busy().end()
			t.Logf("REQUESTS %s: %d sent, %d failed; answers %v", t.Name(), busy().total(), len(failures), busy().answers)
			lock.Lock()
			defer lock.Unlock()
			failed[when] = len(failures)
		})
	}
}

func aRequestWakesTheOldRevision(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		podsFirst  int
		startAfter string
	}{{0, "25s"}, {1, "25s"}, {0, "2s"}, {1, "2s"}} {
		podsFirst := tc.podsFirst
		t.Run(fmt.Sprint("new pods before it: ", podsFirst, ", which start in ", tc.startAfter), func(t *testing.T) {
			s := newSandbox(t).addGPUs(1)
			version := func(number int, startAfter string) *unstructured.Unstructured {
				return s.manifest(ksvcHead+"metadata: {name: m}\nspec: {template: {metadata: {annotations: {%s: %s}}, spec: {timeoutSeconds: 30, "+gpuContainer+"}}}", plane.StartAfter, startAfter, number)
			}
			s.create(version(1, "0s"))
			s.awaitServing(version(1, "0s"))
			s.awaitGone()
			requests := sync.OnceValue(func() (answers []func() error) {
				for range 2 {
					answers = append(answers, background(func() error {
						assert.Eventually(t, func() bool { return s.perNode(s.pods(nil))["n"] >= podsFirst }, patience, tick)
						_, err := s.request("m."+s.namespace, "/")
						return err
					}))
				}
				return answers
			})
			straight(s, &proxy{afterWrite: func(string) { requests() }}, driver.Rollout{Desired: version(2, tc.startAfter)})
			for _, answer := range requests() {
				assert.NoError(t, answer())
			}
			assert.Equal(t, 100, s.trafficOn("m-00002"))
		})
	}
}

func aTransformerAutoscales(t *testing.T) {
	s := newSandbox(t).addGPUs(4)
	version := func(number int) *unstructured.Unstructured {
		return s.manifest(isvcHead+"metadata: {name: m}\nspec: {predictor: {minReplicas: 2, "+gpuContainer+"}, transformer: {minReplicas: 1, maxReplicas: 4, scaleMetric: concurrency, scaleTarget: 1, "+gpuContainer+"}}", number, 1)
	}
	s.create(version(1))
	s.awaitReady(3, nil)
	s.awaitServing(version(1))
	busy := sync.OnceValue(func() *load { return s.load("m-transformer", 500*time.Millisecond, "/?work=2s") })
	straight(s, &proxy{afterWrite: func(write string) {
		// The last write to a revision lifts the transformer's ceiling.
		busy()
		if strings.Contains(write, "/revisions/") {
			assert.LessOrEqual(t, len(s.pods(nil)), 4, write)
		}
	}}, driver.Rollout{Desired: version(2)})
	s.awaitReady(2, map[string]string{"serving.knative.dev/revision": "m-predictor-00002"})
	s.eventually(func(c assert.TestingT) {
		assert.Equal(c, 2, countReady(s.pods(map[string]string{"component": "transformer"})))
	})
	assert.Empty(t, busy().end())
}

func TestALabelIsAddedMidway(t *testing.T) {
	s, next := newSandbox(t).addGPUs(3), service{onKServe, "", 2, 2, ""}
	s.deploy(service{onKServe, "", 1, 2, ""})
	// KServe answers the label with another revision, whose first pod nobody can stop. It waits as Pending.
	judge := s.watchSafety(safety{capacity: 3, minReady: 2, boundOnly: true})
	r := driver.Rollout{Desired: s.service(next), Policy: must(policy.PauseAt(50).Build())}
	require.NoError(t, newDriver(s.host()).Run(t.Context(), s.logged(r)))
	require.NoError(t, kube.Patch(t.Context(), s.service(next), client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"team":"ml"}}}`))))
	s.eventually(func(c assert.TestingT) { assert.Len(c, s.revisions(), 3) })
	var onOld []int
	r.Policy, r.OnEvent = rollout.Policy{}, func(driver.Event) { onOld = append(onOld, s.trafficOn(next.revision(1))) }
	require.NoError(t, newDriver(s.host()).Run(t.Context(), s.logged(r)))
	assert.Equal(t, []int{50, 0}, slices.Compact(onOld))
	assert.Equal(t, "ml", stored(s, s.service(next)).GetLabels()["team"])
	s.assertServes(next, next.revision(3))
	judge()
}

func TestOfTwoCallersOneIsSuperseded(t *testing.T) {
	t.Parallel()
	for _, delay := range []time.Duration{0, 3 * time.Second} {
		t.Run(fmt.Sprint("the second after ", delay), func(t *testing.T) {
			s := newSandbox(t).addGPUs(3)
			s.deploy(service{onKnative, "", 1, 2, slowExit})
			judge, calls := s.watchSafety(safety{capacity: 3, minReady: 2}), map[int]func() error{}
			for _, version := range []int{2, 3} {
				r, d := s.logged(driver.Rollout{Desired: s.service(service{onKnative, "", version, 2, ""})}), newDriver(s.host())
				calls[version] = background(func() error { return d.Run(t.Context(), r) })
				time.Sleep(delay)
			}
			second, third := calls[2](), calls[3]()
			require.ErrorIs(t, errors.Join(second, third), driver.ErrSuperseded)
			require.True(t, second == nil || third == nil, "%v; %v", second, third)
			for _, pod := range s.awaitReady(2, nil) {
				assert.Equal(t, map[bool]string{true: "example.com/model:2", false: "example.com/model:3"}[second == nil], pod.Spec.Containers[0].Image)
			}
			judge()
		})
	}
}

func TestAManifestSavedAfterARolloutCanBeEdited(t *testing.T) {
	s, next := newSandbox(t).addGPUs(3), service{onKServe, "", 2, 2, ""}
	s.deploy(service{onKServe, "", 1, 2, ""})
	require.NoError(t, s.roll(s.service(next), policy))
	saved := stored(s, s.service(next))
	saved.Object["spec"].(map[string]any)["predictor"].(map[string]any)["containers"].([]any)[0].(map[string]any)["image"] = "example.com/model:3"
	require.NoError(t, s.roll(saved, policy))
	s.assertServes(next, next.revision(3))
}
