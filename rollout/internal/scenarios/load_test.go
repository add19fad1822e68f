package scenarios_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/record"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

func creates(turn rollout.Turn) bool { return turn.Step.Action == rollout.ActionCreate }

func TestLoadThatComesMidwayGetsTheFreeRoom(t *testing.T) {
	onEach(t, serverless, func(t *testing.T, platform trial.Platform) {
		s := deployed(t, platform, plainly(platform, 1, 1, "", "")).within(8, 1).to(plainly(platform, 2, 1, "", ""))
		s.broken = "model:2"
		s.runUntil(func(turn rollout.Turn) bool { return turn.Step.Reason == rollout.ReasonPodsStarting })
		s.load = map[string]int{"m": 5, "m-predictor": 5}
		s.runUntil(func(rollout.Turn) bool { return s.census().TotalReady() == 5 })
		s.broken, s.minReady = "", 5
		s.finish()
		assert.Equal(t, 5, s.census().TotalReady())
	})
}

func TestAComponentThatIsNotRollingCannotTakeTheRoom(t *testing.T) {
	const spec = "predictor: {minReplicas: 2, containers: [{image: 'model:%d'}]}, transformer: {minReplicas: 1, maxReplicas: 4, containers: [{image: t}]}"
	s := deployed(t, trial.KServe, inference(trial.KServe, "", spec, 1)).within(4, 0).to(inference(trial.KServe, "", spec, 2))
	s.runUntil(creates)
	s.load = map[string]int{"m-transformer": 4}
	s.runUntil(func(turn rollout.Turn) bool {
		return turn.Step.String() == "give m-transformer-00001 its final settings"
	})
	assert.Equal(t, 2, s.census().Ready["m-predictor-00002"])
	s.within(1000, 0).finish()
	assert.Equal(t, 4, s.census().Ready["m-transformer-00001"], "its own bounds are back")
}

func TestAnOldRevisionThatIsWokenGetsTheRoomBack(t *testing.T) {
	onEach(t, serverless, func(t *testing.T, platform trial.Platform) {
		s := onNodes(t, platform, plainly(platform, 1, 0, "", ""), 1).to(plainly(platform, 2, 0, "", ""))
		require.Zero(t, s.census().Pods)
		s.broken = "model:2"
		s.runUntil(func(rollout.Turn) bool { return s.census().Pods == 1 })
		s.load = map[string]int{"m": 1, "m-predictor": 1}
		turns := s.runUntil(nil)
		require.NotNil(t, turns[len(turns)-1].Step.NoFit, trial.Steps(turns))
		assert.True(t, turns[len(turns)-1].Step.NoFit.Midway)
		s.settle()
		assert.Equal(t, 1, s.census().TotalReady())
		s.load, s.broken = nil, ""
		s.settle()
		s.finish()
	})
}

func TestALabelAddedMidwayStaysAndTrafficDoesNotGoBack(t *testing.T) {
	s := deployed(t, trial.KServe, plainly(trial.KServe, 1, 2, "", "")).within(3, 2).to(plainly(trial.KServe, 2, 2, "", ""))
	s.Policy = rollout.NewPolicy().PauseAt(50)
	s.runUntil(nil)
	live := s.live()
	live.SetLabels(map[string]string{"team": "ml"})
	require.NoError(t, s.Apply(live))
	s.Policy, s.capacity = rollout.NewPolicy(), 5 // KServe's own revision comes before any step.
	s.settle()
	var onOld []int
	turns := s.runUntil(func(rollout.Turn) bool {
		onOld = append(onOld, s.census().Traffic["m-predictor-00001"])
		return false
	})
	assert.Equal(t, rollout.ActionDone, turns[len(turns)-1].Step.Action, trial.Steps(turns))
	assert.Equal(t, []int{50, 0}, slices.Compact(onOld))
	assert.Equal(t, "ml", s.live().GetLabels()["team"])
}

func TestAManifestSavedAfterARolloutChangesNothing(t *testing.T) {
	onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
		s := deployed(t, platform, plainly(platform, 1, 2, "", "")).within(3, 2).to(plainly(platform, 2, 2, "", ""))
		s.finish()
		s.to(s.live()).assertUnchanged("as kubectl get prints it")
		assert.NotContains(t, s.live().GetAnnotations()[workload.LastApplied], record.Prefix)
	})
}

func TestLoadGetsTheFreeNodesBeforeANewPodHasOne(t *testing.T) {
	for name, tc := range map[string]struct {
		gpus    []int
		oldGPUs int
		ceiling int
	}{
		"all but the new pod's room": {[]int{8}, 1, 7},
		"on several nodes":           {[]int{2, 2, 1}, 1, 4},
		"larger old pods":            {[]int{4, 4}, 2, 3},
		"no room to spare":           {[]int{2}, 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, serverless, func(t *testing.T, platform trial.Platform) {
				first := Object("%s", strings.Replace(string(Must(plainly(platform, 1, 1, "", "").MarshalJSON())), `gpu":1`, fmt.Sprint(`gpu":`, tc.oldGPUs), 1))
				s := onNodes(t, platform, first, tc.gpus...).to(plainly(platform, 2, 1, "", ""))
				hold := s.turn().Step
				assert.Equal(t, [3]any{rollout.ActionScale, 1, tc.ceiling}, [3]any{hold.Action, hold.Pods, hold.MaxPods})
				s.runUntil(creates)
				s.load = map[string]int{"m": 20, "m-predictor": 20}
				s.settle()
				assert.Equal(t, max(tc.ceiling, 1), s.census().TotalReady())
				neverPending(t, s.runUntil(func(turn rollout.Turn) bool { return turn.Step.Action == rollout.ActionRelease }))
				s.load = nil
				s.finish()
			})
		})
	}
}
