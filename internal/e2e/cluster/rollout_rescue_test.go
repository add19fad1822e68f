package cluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
)

func TestPlainUpdateHangsAndIsRescued(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		t.Run(string(p), func(t *testing.T) {
			t.Parallel()
			// Whether it hangs is a race inside Knative, so several run side by side, round after round.
			next := service{p, "", 2, 2, plane.StartAfter + ": 2s"}
			s := hungUpdate(t, next)
			judge := s.watchSafety(safety{capacity: 2, minReady: 1, fromFirstSafe: true})
			s.finish(drive{desired: s.service(next), options: trial.Options{Capacity: rollout.PodCapacity(2)}})
			s.assertServes(next, next.revision(2))
			assert.Len(t, s.revisions(), 2)
			judge()
		})
	}
}

func hungUpdate(t *testing.T, next service) *sandbox {
	for range 4 {
		var round []*sandbox
		for range 3 {
			s := (&sandbox{T: t}).neighbour().addGPUs(2)
			s.create(s.service(service{next.platform, "", 1, 1, ""}))
			round = append(round, s)
		}
		for _, s := range round {
			s.awaitServing(s.service(next))
			replace(s, s.service(next), func(*unstructured.Unstructured) *unstructured.Unstructured { return s.service(next) })
		}
		time.Sleep(30 * time.Second)
		for _, s := range round {
			old, fresh := s.pods(map[string]string{"serving.knative.dev/revision": next.revision(1)}), s.pods(map[string]string{"serving.knative.dev/revision": next.revision(2)})
			if countReady(old) == 1 && len(fresh) == 2 && countReady(fresh) == 1 && s.trafficOn(next.revision(1)) == 100 {
				return s
			}
		}
	}
	t.Fatal("no plain update hung")
	return nil
}

func TestRescueOnOneGPU(t *testing.T) {
	t.Parallel()
	next := service{onKnative, "", 2, 2, plane.StartAfter + ": 2s"}
	s := stuckOnOneGPU(t, next)
	s.assertRescuedToOnePod(next)
}

// stuckOnOneGPU returns the report's state: the old revision has the traffic and no pod, and the
// new one holds the GPU. Knative may take the new one for ready too early, so it can take a few tries.
func stuckOnOneGPU(t *testing.T, next service) *sandbox {
	for range 8 {
		s := (&sandbox{T: t}).neighbour().addGPUs(1)
		s.create(s.service(service{onKnative, "", 1, 0, ""}))
		s.awaitServing(s.service(next))
		s.awaitReady(0, nil)
		replace(s, s.service(next), func(*unstructured.Unstructured) *unstructured.Unstructured { return s.service(next) })
		s.eventually(func(c assert.TestingT) {
			assert.Equal(c, [2]int{2, 1}, [2]int{len(s.pods(nil)), countReady(s.pods(nil))})
		})
		if s.trafficOn(next.revision(1)) == 100 {
			return s
		}
	}
	t.Fatal("Knative always moved the route")
	return nil
}

func TestRescueOfARevisionThatHasTheTraffic(t *testing.T) {
	s := newSandbox(t).addGPUs(1)
	next, second := service{onKnative, "", 2, 2, ""}, s.addNode("lost", 1000, 1, "a", "z")
	s.deploy(service{onKnative, "", 1, 1, ""})
	s.finish(drive{desired: s.service(next), options: trial.Options{Capacity: rollout.PodCapacity(2)}})
	require.NoError(t, kube.Delete(t.Context(), second))
	require.NoError(t, kube.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace(s.namespace), client.MatchingFields{"spec.nodeName": second.Name}))
	s.eventually(func(c assert.TestingT) { assert.Equal(c, map[string]int{"n": 1, "": 1}, s.perNode(s.pods(nil))) })
	s.assertRescuedToOnePod(next)
}

func (s *sandbox) assertRescuedToOnePod(next service) {
	judge := s.watchSafety(safety{capacity: 1, minReady: 1, fromFirstSafe: true})
	step := s.drive(drive{desired: s.service(next), options: trial.Options{Capacity: rollout.PodCapacity(1)}})
	assert.Equal(s, rollout.ActionBlocked, step.Action)
	assert.Contains(s, step.String(), "needs 2, has 1")
	s.awaitReady(1, nil)
	assert.Equal(s, 100, s.trafficOn(next.revision(2)))
	judge()
}
