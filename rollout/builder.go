package rollout

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/rollout/internal/planner"
)

// PlanBuilder describes a rollout to plan. Each method replaces its earlier value.
// The plan keeps within every kind of capacity that is given.
type PlanBuilder struct {
	rules
	from, to, pods         planner.Optional
	resources, kserveQuota corev1.ResourceList
	oldCost, newCost       corev1.ResourceList
}

// NewPlan starts a plan, which needs From, To, and a capacity in pods or resources.
func NewPlan() PlanBuilder { return PlanBuilder{} }

// From sets the old revision's replicas.
func (b PlanBuilder) From(replicas int) PlanBuilder {
	b.from = planner.Optional{Value: replicas, Given: true}
	return b
}

// To sets the new revision's replicas.
func (b PlanBuilder) To(replicas int) PlanBuilder {
	b.to = planner.Optional{Value: replicas, Given: true}
	return b
}

// Capacity sets how many pods of both revisions can run at once.
func (b PlanBuilder) Capacity(pods int) PlanBuilder {
	b.pods = planner.Optional{Value: pods, Given: true}
	return b
}

// ResourceCapacity sets a capacity in resources, which needs Costs. A resource that it
// does not name is unlimited. Names may be a quota's, such as requests.nvidia.com/gpu.
func (b PlanBuilder) ResourceCapacity(capacity corev1.ResourceList) PlanBuilder {
	b.resources = podcost.Plus(nil, capacity, 1)
	return b
}

// KServeQuota is ResourceCapacity for a ResourceQuota on a Serverless InferenceService.
// KServe cannot move traffic unless the quota has room for one more new pod, so
// the plan keeps that free.
func (b PlanBuilder) KServeQuota(quota corev1.ResourceList) PlanBuilder {
	b.kserveQuota = podcost.Plus(nil, quota, 1)
	return b
}

// Costs sets what one pod of each revision takes, as [PodCost] counts it.
func (b PlanBuilder) Costs(oldPod, newPod corev1.ResourceList) PlanBuilder {
	b.oldCost, b.newCost = podcost.Plus(nil, oldPod, 1), podcost.Plus(nil, newPod, 1)
	return b
}

// MinReady sets the fewest ready pods to serve with. The default is the smaller replica count.
func (b PlanBuilder) MinReady(pods int) PlanBuilder {
	b.minReady = planner.Optional{Value: pods, Given: true}
	return b
}

// MaxStep sets the largest shift of traffic, from 1 to 100 percentage points.
func (b PlanBuilder) MaxStep(percent int) PlanBuilder {
	b.maxStep = planner.Optional{Value: percent, Given: true}
	return b
}

// Strategy sets how much of the capacity may be used.
func (b PlanBuilder) Strategy(strategy Strategy) PlanBuilder {
	b.strategy = strategy
	return b
}

// AllowDowntime permits an outage, but only if no plan exists even at a minReady of 1.
func (b PlanBuilder) AllowDowntime() PlanBuilder {
	b.allowDowntime = true
	return b
}

// Buffer is reusable memory for [PlanBuilder.BuildInto]. The zero value is ready. A
// Buffer serves one goroutine at a time, and must not be copied after use.
type Buffer struct {
	stages []planner.Stage
	limits planner.Limits
}

// Build returns a safe plan with the fewest shifts of traffic. If there is none,
// the error is a [*NoFitError].
func (b PlanBuilder) Build() (Plan, error) { return b.BuildInto(nil) }

// BuildInto is Build without allocation. The plan lives in the buffer, and is
// valid until that is used again. A nil buffer allocates.
func (b PlanBuilder) BuildInto(buffer *Buffer) (Plan, error) {
	if buffer == nil {
		buffer = new(Buffer)
	}
	t, err := b.transition(buffer.limits[:0])
	if err != nil {
		return Plan{}, err
	}
	buffer.limits = t.Room.Linear
	plan, exists := t.Plan(buffer.stages[:0], b.allowDowntime)
	if !exists {
		return Plan{}, noFitOf(t.Refusal())
	}
	buffer.stages = plan.Stages()
	return Plan(plan), nil
}

func (b *PlanBuilder) transition(limits planner.Limits) (planner.Transition, error) {
	if problems := b.problems(); len(problems) > 0 {
		return planner.Transition{}, check.Error(problems...)
	}
	t := planner.Transition{From: b.from.Value, To: b.to.Value, MaxStep: b.maxStep.Or(100)}
	noSurge := b.strategy == StrategyResourceUtil
	t.MinReady = planner.MinReadyFor(b.minReady, noSurge, t.From, t.To)
	if b.pods.Given {
		limits = limits.WithPods(b.pods.Value, planner.SourceCapacity)
	}
	limits = limits.With(b.resources, planner.SourceCapacity, b.oldCost, b.newCost)
	limits = limits.With(b.kserveQuota, planner.SourceQuota, b.oldCost, b.newCost).Sparing(true, b.newCost)
	if noSurge {
		limits = limits.WithPods(max(t.From, t.To), planner.SourceStrategy)
	}
	t.Room.Linear = limits
	return t, nil
}

func (b *PlanBuilder) problems() field.ErrorList {
	problems := b.check()
	for _, count := range [...]struct {
		name string
		planner.Optional
	}{{"from", b.from}, {"to", b.to}} {
		if !count.Given {
			problems = append(problems, field.Required(field.NewPath(count.name), "a number of replicas"))
		}
		problems = append(problems, check.Range(count.name, count.Value, 0, check.MaxReplicas)...)
	}
	if b.pods.Value < 0 {
		problems = append(problems, field.Invalid(field.NewPath("capacity"), b.pods.Value, planner.Uncountable))
	}
	if !b.pods.Given && b.resources == nil && b.kserveQuota == nil {
		problems = append(problems, field.Required(field.NewPath("capacity"), "in pods or in resources"))
	}
	costed := len(b.resources) == 0
	for name := range b.resources {
		name = podcost.PlainName(name)
		_, inOld := planner.LookUp(b.oldCost, name)
		_, inNew := planner.LookUp(b.newCost, name)
		costed = costed || name == corev1.ResourcePods || inOld || inNew
	}
	switch {
	case (planner.LimitsMoreThanPods(b.resources) || planner.LimitsMoreThanPods(b.kserveQuota)) && (len(b.oldCost) == 0 || len(b.newCost) == 0):
		problems = append(problems, field.Required(field.NewPath("costs"), "a capacity in resources needs the cost of each revision's pods"))
	case !costed:
		problems = append(problems, field.Invalid(field.NewPath("resourceCapacity"), string(sorted.Keys(b.resources)[0]), "is in neither cost, so it would limit nothing; check its name, or give a cost of 0"))
	}
	return slices.Concat(problems, negatives("resourceCapacity", b.resources), negatives("kserveQuota", b.kserveQuota), negatives("costs.old", b.oldCost), negatives("costs.new", b.newCost))
}

func negatives(path string, list corev1.ResourceList) (problems field.ErrorList) {
	if !planner.IsUncountable(list) {
		return nil
	}
	for _, name := range sorted.Keys(list) {
		if amount := list[name]; amount.Sign() < 0 {
			problems = append(problems, field.Invalid(field.NewPath(path).Key(string(podcost.PlainName(name))), amount.String(), planner.Uncountable))
		}
	}
	return problems
}
