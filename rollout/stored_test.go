package rollout_test

import (
	"encoding/json"
	"log/slog"
	"math/rand"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

func roundTrip[T any](t *testing.T, value T) (read T) {
	t.Helper()
	require.NoError(t, json.Unmarshal(Must(json.Marshal(value)), &read))
	return read
}

func TestPlansAndPoliciesSurviveJSON(t *testing.T) {
	random, outages := rand.New(rand.NewSource(1)), 0
	for range 500 {
		b := rollout.NewPolicy()
		for _, set := range []func() rollout.PolicyBuilder{
			b.AllowDowntime,
			func() rollout.PolicyBuilder { return b.MinReady(1 + random.Intn(3)) },
			func() rollout.PolicyBuilder { return b.MaxStep(1 + random.Intn(100)) },
			func() rollout.PolicyBuilder { return b.Strategy(rollout.StrategyResourceUtil) },
			func() rollout.PolicyBuilder { return Pick(random, b.PauseAt(random.Intn(100)), b.Abort()) },
			func() rollout.PolicyBuilder { return b.Deadline(time.Unix(random.Int63n(1<<31), 7).UTC()) },
		} {
			if random.Intn(2) == 0 {
				b = set()
			}
		}
		policy := Must(b.Build())
		require.Equal(t, policy, roundTrip(t, policy))
		require.Equal(t, policy, Must(policy.Builder().Build()))

		if plan, err := between(random.Intn(5), random.Intn(5)).Capacity(1 + random.Intn(6)).AllowDowntime().Build(); err == nil {
			require.Equal(t, plan, roundTrip(t, plan))
			outages += strings.Count(string(Must(json.Marshal(plan))), "outage")
		}
	}
	assert.Positive(t, outages)
}

func TestAPlanOfOnlyItsStepsIsRead(t *testing.T) {
	for name, b := range map[string]rollout.PlanBuilder{
		"starts a pod": between(1, 2).Capacity(2), "stops a pod": between(2, 2).Capacity(2).MinReady(1), "outage": between(1, 1).Capacity(1).AllowDowntime(),
		"from zero": between(0, 2).Capacity(2), "to zero": between(0, 0).Capacity(2),
	} {
		plan := Must(b.Build())
		read := Parse[rollout.Plan](`{"steps": %s}`, Must(json.Marshal(plan.Stages())))
		assert.Equal(t, plan.String(), read.String(), name)
	}
}

func TestBadJSONChangesNothing(t *testing.T) {
	policy, plan := Must(rollout.NewPolicy().MaxStep(5).Build()), Must(between(1, 2).Capacity(2).Build())
	readPolicy, readPlan := policy, plan
	Invalid(t, json.Unmarshal([]byte(`{"maxStep": 101}`), &readPolicy), "maxStep")
	Invalid(t, json.Unmarshal([]byte(`{"steps": [{"newPercent": 101}], "from": -1}`), &readPlan), "steps[0]", "from")
	assert.ErrorContains(t, json.Unmarshal([]byte(`{"max_step": 10}`), &readPolicy), "max_step")
	assert.NoError(t, json.Unmarshal([]byte("null"), &readPolicy))
	assert.NoError(t, json.Unmarshal([]byte("null"), &readPlan))
	assert.Equal(t, policy, readPolicy)
	assert.Equal(t, plan, readPlan)
}

func TestTurnsSurviveJSON(t *testing.T) {
	serving := []engine.Revision{{Name: "v1", Ready: 4, MinReplicas: 4, MaxReplicas: 4, Percent: 100, Routed: true}}
	for capacity, action := range map[int]rollout.Action{2: rollout.ActionBlocked, 5: rollout.ActionCreate} {
		step := Must(engine.Next(engine.Goal{MinReplicas: 4}, engine.State{Revisions: serving, RouteReady: true, Capacity: rollout.PodCapacity(capacity)}))
		require.Equal(t, action, step.Action)
		step.Cause = &rollout.Cause{Kind: rollout.CauseImagePull, Pod: "p", Reason: "ErrImagePull"}
		for _, findings := range []berth.Findings{nil, {{Code: "c", Field: "f", Message: "m", Cure: "u"}}} {
			turn := rollout.Turn{Step: step, Findings: findings, Writes: []berth.Write{{Method: "PATCH", Body: []byte("{}")}}}
			read := roundTrip(t, turn)
			assert.True(t, equality.Semantic.DeepEqual(turn, read), "%+v", read)
			assert.Equal(t, step.String(), read.Step.String())
		}
	}
}

func TestLogLinesStayShort(t *testing.T) {
	var line strings.Builder
	slog.New(slog.NewTextHandler(&line, nil)).Info("", "plan", Must(between(1000, 1000).Capacity(1001).Build()))
	assert.Contains(t, line.String(), "plan.from=1000")
	assert.Contains(t, line.String(), " more")
	assert.Less(t, line.Len(), 500)
}
