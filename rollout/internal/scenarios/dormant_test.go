package scenarios_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
)

// limp is a host that makes one write of each turn, with its placeholder, and comes back only when the cluster has come to rest.
func (s *service) limp() {
	s.Helper()
	for range 60 {
		turn := s.turn()
		if turn.Step.Ends() {
			require.Equal(s, rollout.ActionDone, turn.Step.Action, turn.Step)
			return
		}
		sent := min(len(turn.Writes), 1)
		if len(turn.Writes) > 1 && turn.Writes[1].Optional {
			sent++
		}
		require.NoError(s, trial.Send(s, turn.Writes[:sent]))
		for range 30 {
			s.Tick()
		}
	}
	require.Fail(s, "it does not end", s.turn().Step)
}

func TestARevisionThatLeftBeforeItsDrainDoesNotWakeAtTheNextUpdate(t *testing.T) {
	for _, abort := range []bool{true, false} {
		for _, percent := range []int{0, 67} {
			t.Run(fmt.Sprintf("abort %v at %d%%", abort, percent), func(t *testing.T) {
				t.Parallel()
				onEach(t, serverless, func(t *testing.T, platform trial.Platform) {
					s := deployed(t, platform, plainly(platform, 1, 3, "", "")).within(4, 3).to(plainly(platform, 2, 3, "", ""))
					s.Policy = s.Policy.PauseAt(percent)
					s.runUntil(nil)
					if abort {
						s.Policy = rollout.NewPolicy().Abort()
						s.limp()
					}
					s.Policy = rollout.NewPolicy()
					s.to(plainly(platform, 3, 3, "", "")).limp()
					assert.Equal(t, map[string]int{"model:3": 3}, trial.CountPods(s).Images)
				})
			})
		}
	}
}

func TestARevisionThatWasRolledBackByHandDoesNotWakeAtTheNextUpdate(t *testing.T) {
	s := deployed(t, trial.Knative, plainly(trial.Knative, 1, 3, "", ""))
	require.NoError(t, s.Apply(plainly(trial.Knative, 2, 3, "", "")))
	s.settle()
	back := s.live()
	require.NoError(t, unstructured.SetNestedSlice(back.Object, []any{map[string]any{"revisionName": "m-00001", "percent": int64(100)}}, "spec", "traffic"))
	require.NoError(t, s.Apply(back))
	s.settle()
	require.Equal(t, map[string]int{"m-00001": 3}, s.census().Ready)

	third := plainly(trial.Knative, 3, 3, "", "")
	_, err := s.to(third).Next(s.Observe(s))
	Invalid(t, err, "spec.traffic[0].revisionName")

	third.Object["spec"].(map[string]any)["traffic"] = *Parse[any]("[{latestRevision: true, percent: 100}]")
	s.within(4, 3).limp()
	assert.Equal(t, map[string]int{"m-00003": 3}, s.census().Ready)
	assert.Contains(t, s.census().Revisions, "m-00002", "it is not ours to delete")
}
