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

func TestTheUsersOwnStrategyStaysIfItFits(t *testing.T) {
	const noSurge, half = "{rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}", "{type: RollingUpdate, rollingUpdate: {maxSurge: 50%, maxUnavailable: 0}}"
	const ours = "{type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}"
	for _, tc := range []struct {
		own                         string
		capacity, minReady, atLeast int
		want                        string
	}{
		{noSurge, 0, 0, 3, noSurge}, {noSurge, 4, 0, 3, noSurge}, {noSurge, 5, 4, 4, ours},
		{half, 0, 0, 4, half}, {half, 6, 0, 4, half}, {half, 5, 0, 4, ours},
		{"{type: Recreate}", 0, 0, 0, "{type: Recreate}"}, {"{type: Recreate}", 5, 4, 4, ours},
	} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			s := deployed(t, trial.Raw, plainly(trial.Raw, 1, 4, "", "")).to(plainly(trial.Raw, 2, 4, "", "deploymentStrategy: "+tc.own))
			s.minReady = tc.atLeast
			if tc.capacity > 0 {
				s.within(tc.capacity, tc.atLeast)
			}
			if tc.minReady > 0 {
				s.Policy = s.Policy.MinReady(tc.minReady)
			}
			plan := Must(trial.Preview(s.Desired, s.Observe(s), Must(s.Policy.Build()), s.Options))
			assert.Equal(t, [2]any{tc.atLeast, tc.atLeast == 0}, [2]any{plan.MinReady(), plan.Outage()})
			turns := s.finish()
			Is(t, tc.want, At(Parse[any]("%s", turns[0].Writes[1].Body), "spec", "predictor", "deploymentStrategy"))
			Is(t, tc.own, At(s.live(), "spec", "predictor", "deploymentStrategy"))
		})
	}
}

func TestAStrategyThatNoDeploymentTakesIsRefused(t *testing.T) {
	for _, own := range []string{`maxUnavailable: "0"`, "maxSurge: 0, maxUnavailable: 0%", "maxSurge: -1"} {
		_, err := trial.Call{Desired: plainly(trial.Raw, 1, 4, "", "deploymentStrategy: {rollingUpdate: {"+own+"}}")}.Next(nil)
		Invalid(t, err, "spec.predictor.deploymentStrategy")
	}
}

func TestASharedLabelNeverLeavesAComponentWithoutBounds(t *testing.T) {
	manifest := func(team string, predictors, transformers int, own string) *unstructured.Unstructured {
		return inference(trial.Raw, "team: "+team, "predictor: {minReplicas: %d, containers: [{image: p}]}, transformer: {minReplicas: %d, labels: {%s}, containers: [{image: t}]}", predictors, transformers, own)
	}
	finished := 0
	for _, own := range []string{"", "team: fixed"} {
		for _, sizes := range [][4]int{{2, 2, 2, 2}, {1, 3, 2, 1}, {3, 1, 1, 2}} {
			for capacity := 4; capacity <= 9; capacity++ {
				t.Run(fmt.Sprint(own, sizes, capacity), func(t *testing.T) {
					s := deployed(t, trial.Raw, manifest("a", sizes[0], sizes[1], own)).within(capacity, 2).to(manifest("b", sizes[2], sizes[3], own))
					turns := s.runUntil(func(rollout.Turn) bool {
						for _, role := range []string{"predictor", "transformer"} {
							require.NotZero(t, At(s.live(), "spec", role, "minReplicas"))
						}
						return false
					})
					if end := turns[len(turns)-1].Step; end.Action == rollout.ActionBlocked {
						assert.Len(t, turns, 1, "%v", trial.Steps(turns))
						assert.Less(t, capacity, 7)
						return
					}
					finished++
					s.settle()
					assert.Equal(t, map[string]int{"p": sizes[2], "t": sizes[3]}, s.census().Ready)
				})
			}
		}
	}
	assert.Greater(t, finished, 20)
}

func TestARenamedPredictorIsAnOutage(t *testing.T) {
	onEach(t, trial.Platforms[1:], func(t *testing.T, platform trial.Platform) {
		s := deployed(t, platform, plainly(platform, 1, 2, "", "")).to(plainly(platform, 2, 2, "", "name: second"))
		_, err := s.Next(s.Observe(s))
		Invalid(t, err, "spec.predictor.name")

		s.Policy = s.Policy.AllowDowntime()
		turn, err := s.Next(s.Observe(s))
		if platform == trial.KServe {
			Invalid(t, err, "spec.predictor.name")
			return
		}
		require.NoError(t, err)
		assert.Equal(t, [2]any{rollout.ActionCreate, true}, [2]any{turn.Step.Action, turn.Step.Outage})
		assert.True(t, Must(trial.Preview(s.Desired, s.Observe(s), Must(s.Policy.Build()), s.Options)).Outage())
	})
}
