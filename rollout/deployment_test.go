package rollout_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
)

func TestNextForDeployment(t *testing.T) {
	policy := rollout.NewPolicy()
	util := policy.Strategy(rollout.StrategyResourceUtil)
	at := func(pods int) rollout.Revision { return held("d", pods, 100, 0) }
	exiting, loaded, stuck := held("d", 2, 100, 3), held("d", 3, 100, 5), at(2)
	exiting.Terminating, loaded.Autoscaled, stuck.Starting = 1, true, 1
	for name, tc := range map[string]struct {
		old          rollout.Revision
		to, capacity int
		policy       rollout.PolicyBuilder
		want         string
	}{
		"spare room":              {at(4), 4, 6, policy, "create 4: surge 2, unavailable 0"},
		"a dip":                   {at(4), 4, 4, policy.MinReady(3), "create 4: surge 0, unavailable 1"},
		"growing comes last":      {at(1), 2, 2, policy, "create 1: surge 1, unavailable 0"},
		"shrinking comes first":   {at(5), 3, 5, policy, "scale 3: surge 2, unavailable 0"},
		"after a failed rollout":  {stuck, 2, 3, policy, "create 2: surge 1, unavailable 0"},
		"an outage":               {at(1), 1, 1, policy.AllowDowntime(), "create 1: Recreate"},
		"before a cut":            {at(3), 2, 9, util, "scale 2: surge 1, unavailable 0"},
		"during that cut":         {exiting, 2, 9, util, "wait 2: surge 1, unavailable 0"},
		"after that cut":          {held("d", 2, 100, 3), 2, 9, util, "create 2: surge 1, unavailable 0"},
		"load outlasts a cut":     {loaded, 1, 5, policy, "create 3: surge 2, unavailable 0"},
		"no spare room or leeway": {at(4), 4, 4, policy, "blocked: no safe rollout from 4 to 4 replicas: pods: needs 5, has 4; a minReady of 3 would work"},
	} {
		goal := rollout.Goal{MinReplicas: tc.to, MaxReplicas: max(tc.to, 3), Policy: Must(tc.policy.Build())}
		step := Must(rollout.NextForDeployment(goal, stateOf(tc.capacity, tc.old)))
		switch strategy := step.DeploymentStrategy; {
		case strategy == nil:
			assert.Equal(t, tc.want, step.String(), name)
		case strategy.RollingUpdate == nil:
			assert.Equal(t, tc.want, fmt.Sprintf("%s %d: %s", step.Action, step.Pods, strategy.Type), name)
		default:
			assert.Equal(t, tc.want, fmt.Sprintf("%s %d: surge %s, unavailable %s", step.Action, step.Pods, strategy.RollingUpdate.MaxSurge, strategy.RollingUpdate.MaxUnavailable), name)
		}
	}
}

func TestADeploymentIsWaitedForUntilTheDeadline(t *testing.T) {
	goal, state := rollout.Goal{Revision: "d", MinReplicas: 2}, stateOf(3, held("d", 2, 100, 0))
	assert.Equal(t, "release d", Must(rollout.NextForDeployment(goal, state)).String())
	state.RouteReady = false
	assert.Equal(t, "wait for 2 pod(s) of d to be ready", Must(rollout.NextForDeployment(goal, state)).String())

	state.Now, goal.Policy = time.Unix(2, 0), Must(rollout.NewPolicy().Deadline(time.Unix(1, 0)).Build())
	for _, goal.Revision = range []string{"d", ""} {
		assert.Equal(t, rollout.ActionBlocked, Must(rollout.NextForDeployment(goal, state)).Action)
	}
}

func TestWhatADeploymentCannotDo(t *testing.T) {
	for _, policy := range []rollout.PolicyBuilder{rollout.NewPolicy().PauseAt(5), rollout.NewPolicy().MaxStep(50), rollout.NewPolicy().Abort()} {
		_, err := rollout.NextForDeployment(rollout.Goal{Policy: Must(policy.Build())}, stateOf(9, held("a", 1, 50, 0), held("b", 1, 50, 0)))
		Invalid(t, err, "policy", "state.Revisions")
	}
}
