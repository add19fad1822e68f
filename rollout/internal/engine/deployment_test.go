package engine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

func TestNextForDeployment(t *testing.T) {
	policy := rollout.NewPolicy()
	util := policy.Strategy(rollout.StrategyResourceUtil)
	at := func(pods int) engine.Revision { return held("d", pods, 100, 0) }
	exiting, loaded, stuck := held("d", 2, 100, 3), held("d", 3, 100, 5), at(2)
	exiting.Terminating, loaded.Autoscaled, stuck.Starting = 1, true, 1
	for name, tc := range map[string]struct {
		old          engine.Revision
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
		"no spare room or leeway": {at(4), 4, 4, policy, "blocked: no safe rollout from 4 to 4 replicas: pods: needs 5, has 4; lower minReady to 3"},
	} {
		goal := engine.Goal{MinReplicas: tc.to, MaxReplicas: max(tc.to, 3), Policy: Must(tc.policy.Build())}
		step := Must(engine.NextForDeployment(goal, stateOf(tc.capacity, tc.old)))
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
	goal, state := engine.Goal{Revision: "d", MinReplicas: 2}, stateOf(3, held("d", 2, 100, 0))
	assert.Equal(t, "give d its final settings", Must(engine.NextForDeployment(goal, state)).String())
	state.RouteReady = false
	assert.Equal(t, "wait for 2 pods of d to be ready", Must(engine.NextForDeployment(goal, state)).String())

	state.Now, goal.Policy = time.Unix(2, 0), Must(rollout.NewPolicy().Deadline(time.Unix(1, 0)).Build())
	for _, goal.Revision = range []string{"d", ""} {
		assert.Equal(t, rollout.ActionBlocked, Must(engine.NextForDeployment(goal, state)).Action)
	}
}

func TestWhatADeploymentCannotDo(t *testing.T) {
	_, err := engine.NextForDeployment(engine.Goal{Policy: rollout.Policy{}.PausedBy(5)}, stateOf(9, held("a", 1, 50, 0), held("b", 1, 50, 0)))
	Invalid(t, err, "policy", "state.Revisions")
}

func TestADipIsAllowedByTheStrategyAndAnOutageOnlyByConsent(t *testing.T) {
	policy := rollout.NewPolicy()
	const recreate, one = "{type: Recreate}", "{rollingUpdate: {maxSurge: 1, maxUnavailable: 1}}"
	for name, tc := range map[string]struct {
		strategy       string
		pods, capacity int
		policy         rollout.PolicyBuilder
		want           string
	}{
		"the defaults on a full cluster": {"{}", 4, 4, policy, "{type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}"},
		"a dip without its surge":        {one, 2, 2, policy, "{type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}"},
		"a strategy that fits":           {one, 2, 3, policy.MaxStep(10), one},
		"the only pod, beside room":      {one, 1, 2, policy.AllowDowntime(), "{type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}"},
		"the only pod, by consent":       {one, 1, 1, policy.AllowDowntime(), recreate},
		"an explicit Recreate":           {recreate, 2, 9, policy, recreate},
		"the only pod":                   {one, 1, 1, policy, "null"},
		"no dip in the defaults":         {"{}", 3, 3, policy, "null"},
	} {
		goal := engine.Goal{MinReplicas: tc.pods, Policy: Must(tc.policy.Build()), DeploymentStrategy: Parse[appsv1.DeploymentStrategy]("%s", tc.strategy)}
		step := Must(engine.NextForDeployment(goal, stateOf(tc.capacity, held("d", tc.pods, 100, 0))))
		assert.Equal(t, *Parse[*appsv1.DeploymentStrategy]("%s", tc.want), step.DeploymentStrategy, name)
		assert.Equal(t, tc.want == "null", step.Action == rollout.ActionBlocked, name)
	}
}
