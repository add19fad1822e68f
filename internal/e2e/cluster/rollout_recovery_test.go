package cluster_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
)

func TestRawRolloutGoesBackFromAFailedOne(t *testing.T) {
	s := newSandbox(t)
	options, old := s.limitTo(3, true), service{onRaw, "", 1, 2, ""}
	s.deploy(old)
	judge := s.watchSafety(safety{capacity: 3, minReady: 2})
	s.drive(drive{desired: s.service(service{onRaw, "", 2, 2, plane.NeverReady + ": x"}), options: options, until: func(rollout.Step) bool { return len(s.pods(nil)) == 3 }})
	s.finish(drive{desired: s.service(old), options: options})
	s.awaitReady(2, nil)
	judge()
}

func TestSpecThatKServeTakesAndKnativeRefuses(t *testing.T) {
	t.Parallel()
	for _, wayOut := range []int{2, 4} {
		t.Run(fmt.Sprint("on to version ", wayOut), func(t *testing.T) {
			s := newSandbox(t)
			options, serving := s.limitTo(3, false), service{onKServe, "", 2, 2, ""}
			s.deploy(service{onKServe, "", 1, 2, ""})
			judge := s.watchSafety(safety{capacity: 3, minReady: 2})
			s.finish(drive{desired: s.service(serving), options: options})

			// Knative keeps this port for queue-proxy. This loop makes no dry run.
			bad := drive{options: options, desired: s.manifest(isvcHead + `metadata: {name: m}
spec: {predictor: {minReplicas: 2, containers: [{name: kserve-container, image: 'example.com/model:3', ports: [{containerPort: 8012}], resources: {limits: {nvidia.com/gpu: 1}}}]}}`)}
			bad.until = func(rollout.Step) bool { return s.turn(&bad, time.Time{}).Step.Cause != nil }
			s.drive(bad)
			assert.Contains(t, s.turn(&bad, time.Time{}).Step.String(), "denied the request")
			if wayOut == 4 {
				s.finish(drive{desired: bad.desired, policy: policy.Abort(), options: options})
				s.assertServes(serving, serving.revision(2))
				s.awaitServing(s.service(serving))
				assert.Len(t, s.revisions(), 2, "the earlier spec is back, and has made no revision")
			}
			next := service{onKServe, "", wayOut, 2, ""}
			s.finish(drive{desired: s.service(next), options: options})
			s.assertServes(next, next.revision(3))
			s.awaitServing(s.service(next))
			judge()
		})
	}
}

func TestAnInactiveRevisionIsWokenWithinTheCapacity(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		t.Run(string(p), func(t *testing.T) {
			s := newSandbox(t).addGPUs(9)
			old, next := service{p, "", 1, 3, ""}, service{p, "", 2, 3, ""}
			s.deploy(old)
			// The new revision is made at its full size, and then goes idle.
			if p == onKServe {
				roomy := trial.Options{Capacity: rollout.PodCapacity(9)}
				s.drive(drive{desired: s.service(next), policy: policy.PauseAt(30), options: roomy})
				s.finish(drive{desired: s.service(next), policy: policy.Abort(), options: roomy})
			} else {
				s.park(s.service(next), old.revision(1), next.revision(2))
			}
			judge := s.watchSafety(safety{capacity: 4, minReady: 3})
			s.finish(drive{desired: unpinned(s.service(next)), options: trial.Options{Capacity: rollout.PodCapacity(4)}})
			s.assertServes(next, next.revision(2))
			judge()
		})
	}
}

func TestARevisionThatNeverHadMetricsIsWoken(t *testing.T) {
	s := newSandbox(t)
	options, next := s.limitTo(3, false), s.service(service{onKnative, "", 2, 0, "autoscaling.knative.dev/initial-scale: '0'"})
	options.Cluster = berth.Cluster{Knative: berth.Knative{Autoscaler: map[string]string{"allow-zero-initial-scale": "true"}}}
	s.deploy(service{onKnative, "", 1, 2, ""})
	s.park(next, "m-00001", "m-00002")
	s.drive(drive{desired: unpinned(next), options: options, until: func(step rollout.Step) bool { return step.Action == rollout.ActionShift }})
	assert.Equal(t, 1, countReady(s.pods(map[string]string{"serving.knative.dev/revision": "m-00002"})))
}

// park updates a Knative Service in the plain way, but leaves the traffic on the old revision.
func (s *sandbox) park(next *unstructured.Unstructured, old, idle string) {
	replace(s, next, func(*unstructured.Unstructured) *unstructured.Unstructured {
		parked := next.DeepCopy()
		require.NoError(s, unstructured.SetNestedSlice(parked.Object, []any{map[string]any{"revisionName": old, "percent": int64(100)}}, "spec", "traffic"))
		return parked
	})
	s.awaitInactive(idle)
}

func (s *sandbox) awaitInactive(revision string) {
	idle := s.manifest("{apiVersion: serving.knative.dev/v1, kind: Revision, metadata: {name: %s}}", revision)
	s.holds(func(c assert.TestingT) {
		if assert.Contains(c, s.revisions(), revision) {
			assert.Contains(c, fmt.Sprint(stored(s, idle).Object["status"]), "reason:NoTraffic")
			assert.Empty(c, s.pods(map[string]string{"serving.knative.dev/revision": revision}))
		}
	})
}

func TestAnOutageIsCalledOff(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		for _, abort := range []bool{false, true} {
			t.Run(fmt.Sprint(p, ", by an abort: ", abort), func(t *testing.T) {
				s := newSandbox(t)
				options, old, next := s.limitTo(1, false), service{p, "", 1, 1, slowExit}, service{p, "", 2, 1, ""}
				s.deploy(old)
				judge := s.watchSafety(safety{capacity: 1})
				s.drive(drive{desired: s.service(next), policy: policy.AllowDowntime(), options: options, until: func(step rollout.Step) bool {
					return step.Reason == rollout.ReasonPodsExiting || step.Action == rollout.ActionCreate
				}})
				if abort {
					s.finish(drive{desired: s.service(next), policy: policy.Abort(), options: options})
				} else {
					s.finish(drive{desired: s.service(old), options: options})
				}
				s.assertServes(old, old.revision(1))
				s.awaitServing(s.service(old))
				judge()
			})
		}
	}
}

func TestAPodIsLostMidway(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		t.Run(string(p), func(t *testing.T) {
			s := newSandbox(t)
			options, next := s.limitTo(5, false), service{p, "", 2, 4, plane.StartAfter + ": 2s"}
			s.deploy(service{p, "", 1, 4, ""})
			require.Equal(t, rollout.ActionPaused, s.drive(drive{desired: s.service(next), policy: policy.PauseAt(50), options: options}).Action)
			require.NoError(t, kube.Delete(t.Context(), &s.pods(map[string]string{"serving.knative.dev/revision": next.revision(2)})[0]))
			judge := s.watchSafety(safety{capacity: 5, minReady: 4, fromFirstSafe: true})
			s.finish(drive{desired: s.service(next), options: options})
			s.assertServes(next, next.revision(2))
			judge()
		})
	}
}
