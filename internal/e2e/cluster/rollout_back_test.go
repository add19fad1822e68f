package cluster_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
)

func TestATagOutlastsAnAbortBetweenNamedRevisions(t *testing.T) {
	s := newSandbox(t)
	named := func(version int) (*unstructured.Unstructured, string) {
		obj := s.service(service{onKnative, "", version, 2, ""})
		name := fmt.Sprint(obj.GetName(), "-v", version)
		require.NoError(t, unstructured.SetNestedField(obj.Object, name, "spec", "template", "metadata", "name"))
		require.NoError(t, unstructured.SetNestedSlice(obj.Object, []any{map[string]any{"revisionName": name, "percent": int64(100), "tag": "prod"}}, "spec", "traffic"))
		return obj, name
	}
	options := s.limitTo(3, false)
	old, oldName := named(1)
	next, nextName := named(2)
	tagged := func() string {
		traffic, _, _ := unstructured.NestedSlice(stored(s, old).Object, "status", "traffic")
		for _, entry := range traffic {
			if target := entry.(map[string]any); target["tag"] == "prod" {
				return fmt.Sprint(target["revisionName"], "@", target["percent"])
			}
		}
		return ""
	}
	s.finish(drive{desired: old, options: options})
	judge := s.watchSafety(safety{capacity: 3, minReady: 2})
	require.Equal(t, rollout.ActionPaused, s.drive(drive{desired: next, policy: policy.PauseAt(50), options: options}).Action)
	assert.Contains(t, tagged(), oldName+"@")
	s.finish(drive{desired: next, policy: policy.Abort(), options: options})
	assert.Equal(t, oldName+"@100", tagged())
	assert.Equal(t, []string{oldName, nextName}, s.revisions())
	s.finish(drive{desired: next, options: options})
	assert.Equal(t, nextName+"@100", tagged())
	s.finish(drive{desired: old, options: options})
	assert.Equal(t, oldName+"@100", tagged())
	s.holds(func(c assert.TestingT) { assert.Len(c, s.pods(nil), 2) })
	judge()
}

func TestAbortMidway(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		t.Run(string(p), func(t *testing.T) {
			s := newSandbox(t)
			options, old, next := s.limitTo(5, false), service{p, "", 1, 4, ""}, service{p, "", 2, 4, ""}
			s.deploy(old)
			judge := s.watchSafety(safety{capacity: 5, minReady: 4})
			paused := s.drive(drive{desired: s.service(next), policy: policy.PauseAt(50), options: options})
			require.Equal(t, rollout.ActionPaused, paused.Action, paused.String())
			assert.Equal(t, 50, s.trafficOn(next.revision(2)))
			s.finish(drive{desired: s.service(next), policy: policy.Abort(), options: options})
			s.assertServes(old, old.revision(1))
			assert.Len(t, s.revisions(), 2)

			// The same manifest can be tried again.
			s.finish(drive{desired: s.service(next), options: options})
			s.assertServes(next, next.revision(2))
			judge()
		})
	}
}

func TestARevisionThatWasRolledBackByHandStaysAsleep(t *testing.T) {
	s := newSandbox(t)
	old, rejected, next := service{onKnative, "", 1, 2, ""}, service{onKnative, "", 2, 2, ""}, service{onKnative, "", 3, 2, ""}
	s.addGPUs(8)
	s.deploy(old)
	replace(s, s.service(old), func(*unstructured.Unstructured) *unstructured.Unstructured { return s.service(rejected) })
	s.eventually(func(c assert.TestingT) { assert.Equal(c, 100, s.trafficOn(rejected.revision(2))) })
	replace(s, s.service(old), func(live *unstructured.Unstructured) *unstructured.Unstructured {
		require.NoError(t, unstructured.SetNestedSlice(live.Object, []any{map[string]any{"revisionName": old.revision(1), "percent": int64(100)}}, "spec", "traffic"))
		return live
	})
	s.eventually(func(c assert.TestingT) {
		assert.Equal(c, 100, s.trafficOn(old.revision(1)))
		assert.Len(c, s.pods(nil), 2)
		assert.Equal(c, 2, countReady(s.pods(map[string]string{"serving.knative.dev/revision": old.revision(1)})))
	})

	judge := s.watchSafety(safety{capacity: 3, minReady: 2})
	assert.ErrorContains(t, s.roll(s.service(next), policy), "spec.traffic[0].revisionName", "kubectl would leave the traffic where it is")
	s.finish(drive{desired: unpinned(s.service(next)), options: trial.Options{Capacity: rollout.PodCapacity(3)}})
	s.assertServes(next, next.revision(3))
	assert.Contains(t, s.revisions(), rejected.revision(2))
	judge()
}

func TestRevisionThatNeverGetsReady(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		t.Run(string(p), func(t *testing.T) {
			s := newSandbox(t)
			old := service{p, "", 1, 4, ""}
			d := drive{desired: s.service(service{p, "", 2, 4, plane.NeverReady + ": x"}), policy: policy.MinReady(3), options: s.limitTo(4, false)}
			s.deploy(old)
			judge := s.watchSafety(safety{capacity: 4, minReady: 3})
			d.until = func(step rollout.Step) bool {
				return step.Reason == rollout.ReasonPodsStarting && len(s.pods(nil)) == 4
			}
			s.drive(d)
			time.Sleep(settle)
			step := s.turn(&d, time.Now().Add(-time.Second)).Step
			assert.Equal(t, [2]any{rollout.ActionBlocked, rollout.ReasonPodsStarting}, [2]any{step.Action, step.Reason})
			assert.Equal(t, [3]int{4, 3, 100}, [3]int{len(s.pods(nil)), countReady(s.pods(nil)), s.trafficOn(old.revision(1))})

			d.policy, d.until = d.policy.Abort(), nil
			s.finish(d)
			s.assertServes(old, old.revision(1))
			judge()
		})
	}
}

func TestThirdRevisionArrivesMidway(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		for _, tc := range []struct{ from, second, third, gpus, pauseAt int }{{1, 2, 1, 2, 0}, {2, 2, 2, 3, 50}} {
			t.Run(fmt.Sprint(p, tc), func(t *testing.T) {
				s := newSandbox(t)
				options, third := s.limitTo(tc.gpus, false), service{p, "", 3, tc.third, ""}
				s.deploy(service{p, "", 1, tc.from, ""})
				judge := s.watchSafety(safety{capacity: tc.gpus, minReady: tc.from})
				s.drive(drive{desired: s.service(service{p, "", 2, tc.second, ""}), policy: policy.PauseAt(tc.pauseAt), options: options})
				s.finish(drive{desired: s.service(third), options: options})
				s.assertServes(third, third.revision(3))
				judge()
			})
		}
	}
}

// unpinned has a Knative Service's manifest name the traffic, and so replace what someone has set by hand.
func unpinned(obj *unstructured.Unstructured) *unstructured.Unstructured {
	if obj.GetKind() == "Service" {
		obj.Object["spec"].(map[string]any)["traffic"] = []any{map[string]any{"latestRevision": true, "percent": int64(100)}}
	}
	return obj
}
