package rollout_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
)

const gpu = "nvidia.com/gpu"

func between(from, to int) rollout.PlanBuilder { return rollout.NewPlan().From(from).To(to) }

func onKServe(from, to int, quota string) rollout.PlanBuilder {
	return between(from, to).KServeQuota(Resources("requests."+gpu, quota)).Costs(Resources(gpu, "1"), Resources(gpu, "1"))
}

func TestPlans(t *testing.T) {
	for name, tc := range map[string]struct {
		builder rollout.PlanBuilder
		want    string
	}{
		"1 to 2 on 2":            {between(1, 2).Capacity(2), "[1/1@0 1/1@100 0/1@100 0/2@100]"},
		"room for both":          {between(4, 4).Capacity(8), "[4/4@0 4/4@100 0/4@100]"},
		"small steps keep pods":  {between(2, 2).Capacity(4).MaxStep(40), "[2/2@0 2/2@40 2/2@80 2/2@100 0/2@100]"},
		"resourceUtil dips":      {between(2, 2).Capacity(9).Strategy(rollout.StrategyResourceUtil), "[1/0@0 1/1@0 1/1@100 0/1@100 0/2@100]"},
		"resourceUtil, unequal":  {between(1, 3).Capacity(9).Strategy(rollout.StrategyResourceUtil), "[1/2@0 1/2@100 0/2@100 0/3@100]"},
		"from zero":              {between(0, 3).Capacity(3), "[0/3@100]"},
		"to zero":                {between(3, 0).Capacity(3), "[0/0@100]"},
		"zero to zero":           {between(0, 0).Capacity(0), "[]"},
		"outage":                 {between(1, 1).Capacity(1).AllowDowntime(), "[0/0@0 0/1@0 0/1@100]"},
		"no needless outage":     {between(1, 1).Capacity(2).AllowDowntime(), "[1/1@0 1/1@100 0/1@100]"},
		"new model needs 2 GPUs": {between(2, 2).ResourceCapacity(Resources(gpu, "5")).Costs(Resources(gpu, "1"), Resources(gpu, "2")), "[2/1@0 2/1@50 1/1@50 1/2@50 1/2@100 0/2@100]"},
		"KServe keeps one spare": {onKServe(2, 2, "4"), "[2/1@0 2/1@50 1/1@50 1/2@50 1/2@100 0/2@100]"},
		"KServe hands over":      {onKServe(1, 2, "2"), "[1/1@0 1/1@100 0/1@100 0/2@100]"},
		"no overflow":            {between(1, 1).ResourceCapacity(Resources("memory", "1e30")).Costs(Resources("memory", "1Ei"), Resources("memory", "1Pi")), "[1/1@0 1/1@100 0/1@100]"},
	} {
		t.Run(name, func(t *testing.T) {
			plan, err := tc.builder.Build()
			require.NoError(t, err)
			assert.Equal(t, tc.want, fmt.Sprint(plan.Stages()))
			assert.Equal(t, name == "outage", plan.Outage())
			assert.NoError(t, tc.builder.Check(plan.Stages()))
		})
	}
}

func TestRefusalsSayWhatWouldWork(t *testing.T) {
	for want, builder := range map[string]rollout.PlanBuilder{
		"1 to 2 replicas: pods: needs 2, has 1":                                                                 between(1, 2).Capacity(1).AllowDowntime(),
		"1 to 1 replicas: pods: needs 2, has 1; allow downtime":                                                 between(1, 1).Capacity(1),
		"4 to 4 replicas: pods: needs 5, has 4; lower minReady to 3":                                            between(4, 4).Capacity(4).AllowDowntime(),
		"4 to 4 replicas: nvidia.com/gpu: needs 6, has 5 in the quota; raise the quota, or lower minReady to 3": onKServe(4, 4, "5"),
		"1 to 2 replicas: nvidia.com/gpu: needs 3, has 2 in the quota; raise the quota, or allow downtime":      onKServe(1, 2, "2").MaxStep(50),
		"2 to 4 replicas: minReady 3 is above the smaller replica count, 2; lower minReady to 2":                between(2, 4).Capacity(9).MinReady(3),
		"1 to 1 replicas: pods: needs 2, has 1 under the resourceUtil strategy; allow downtime":                 between(1, 1).Capacity(9).Strategy(rollout.StrategyResourceUtil),
		"0 to 3 replicas: pods: needs 3, has 2":                                                                 between(0, 3).Capacity(2),
	} {
		_, err := builder.Build()
		require.ErrorAs(t, err, new(*rollout.NoFitError), want)
		assert.EqualError(t, err, "no safe rollout from "+want)
	}
}

func TestBadInputNamesTheField(t *testing.T) {
	_, err := rollout.NewPlan().Build()
	Invalid(t, err, "from", "to", "capacity")
	_, err = between(-1, 100_001).Capacity(-1).MinReady(0).MaxStep(101).Strategy("fast").Build()
	Invalid(t, err, "from", "to", "capacity", "minReady", "maxStep", "strategy")
	_, err = between(1, 1).ResourceCapacity(Resources(gpu, "-1")).Build()
	Invalid(t, err, "costs", "resourceCapacity[nvidia.com/gpu]")
	_, err = rollout.NewPolicy().PauseAt(100).Abort().MaxStep(0).Build()
	Invalid(t, err, "pauseAt", "maxStep")
}

func TestCheckFindsEachBrokenRule(t *testing.T) {
	builder := between(2, 2).Capacity(3).MaxStep(50)
	for want, stages := range map[string]string{
		"pods: needs 4, has 3":      `[{"old":2,"new":2}]`,
		"fewer than minReady":       `[{"old":1}]`,
		"1 new pods may get 50%":    `[{"old":2,"new":1},{"old":2,"new":1,"newPercent":50},{"old":2,"new":1,"newPercent":51}]`,
		"1 old pods may get 50%":    `[{"old":2,"new":1},{"old":1,"new":1}]`,
		"not both":                  `[{"old":2,"new":1,"newPercent":50}]`,
		"above maxStep":             `[{"old":2,"newPercent":51}]`,
		"must end at 0/2@100":       `[]`,
		"percent between 0 and 100": `[{"old":2,"newPercent":-1}]`,
	} {
		assert.ErrorContains(t, builder.Check(*Parse[[]rollout.Stage]("%s", stages)), want)
	}
	plain := Must(between(2, 2).Capacity(3).Build()).Stages()
	assert.ErrorContains(t, onKServe(2, 2, "3").Check(plain), "room for one more new pod")
}

func TestPlanAsJSON(t *testing.T) {
	assert.JSONEq(t, `{"steps":[{"old":0,"new":3,"newPercent":100}],"from":0,"minReady":0}`, string(Must(json.Marshal(Must(between(0, 3).Capacity(3).Build())))))
	assert.JSONEq(t, `{"steps":[],"from":0,"minReady":0}`, string(Must(json.Marshal(rollout.Plan{}))))
}

func TestNothingAliases(t *testing.T) {
	capacity := Resources(gpu, "2")
	base := between(1, 2).ResourceCapacity(capacity).Costs(Resources(gpu, "1"), Resources(gpu, "1"))
	clear(capacity)
	_ = base.To(9).MinReady(7)
	var buffer rollout.Buffer
	kept := Must(base.BuildInto(&buffer)).Stages()
	Must(between(5, 8).Capacity(8).BuildInto(&buffer))
	plan := Must(base.Build())
	plan.Stages()[0].Old = 7
	assert.Equal(t, "[1/1@0 1/1@100 0/1@100 0/2@100]", fmt.Sprint(plan.Stages()))
	assert.Equal(t, plan.Stages(), kept)
}

func hotPlan(replicas int) func() {
	var buffer rollout.Buffer
	builder := between(replicas, replicas).Capacity(replicas+1).ResourceCapacity(Resources("memory", "1Ei")).Costs(Resources("memory", "1Gi"), Resources("memory", "2Gi"))
	return func() { Must(builder.BuildInto(&buffer)) }
}

func TestPlanIntoBufferAllocatesNothing(t *testing.T) { NoAllocations(t, hotPlan(10)) }

func BenchmarkHotPlan(b *testing.B) {
	for _, replicas := range []int{10, 1000, 100_000} {
		b.Run(fmt.Sprint(replicas), func(b *testing.B) { Benchmark(b, hotPlan(replicas)) })
	}
}

func TestACapacityMustLimitSomething(t *testing.T) {
	one := Resources(gpu, "1")
	_, err := between(2, 2).ResourceCapacity(Resources(gpu, "3")).Costs(nil, one).Build()
	Invalid(t, err, "costs")
	_, err = between(2, 2).ResourceCapacity(Resources("gpu", "3")).Costs(one, one).Build()
	Invalid(t, err, "resourceCapacity")
	for _, name := range []string{gpu, "requests." + gpu, "limits." + gpu} {
		_, err = between(2, 2).ResourceCapacity(Resources(name, "2")).Costs(one, one).Build()
		assert.ErrorContains(t, err, "needs 3, has 2", name)
	}
}
