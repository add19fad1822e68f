package engine

import (
	"cmp"
	"sort"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

// This file is for an update that another tool makes: one write of the template and the count, and no step after it.

// OneWrite is what such an update needs.
type OneWrite struct {
	// Strategy is nil if the workload's own is to stay.
	Strategy *appsv1.DeploymentStrategy
	Outage   bool
	// KeepsOldPods says that they all stay until all the new ones run.
	KeepsOldPods bool
}

// FastestStrategy returns the one under which the controller of a Deployment, or of a partition that can surge, finishes soonest.
// A workload's own Recreate stays, since it may have a reason that the room does not show.
func FastestStrategy(goal Goal, state State) (OneWrite, error) {
	m, t, err := beginOneWrite(goal, state)
	if err = cmp.Or(err, check.Error(checkRecreation(&goal, &state)...)); err != nil {
		return OneWrite{}, err
	}
	begin := m.beginDeployment
	if state.Partition != nil {
		begin = m.beginPartition
	}
	first, count := begin(), m.countInOneWrite()
	switch {
	case first.Action == rollout.ActionBlocked:
		return OneWrite{}, first.Err()
	case state.Recreates:
		return OneWrite{Outage: true}, nil
	case t.From == 0, first.DeploymentStrategy == nil, recreates(first.DeploymentStrategy) && recreates(goal.DeploymentStrategy):
		return OneWrite{}, nil
	case first.Outage:
		// Recreate is refused beside the rollingUpdate block that the API server has filled in, and a server-side apply leaves that.
		all := rolling(0, 0)
		*all.RollingUpdate.MaxUnavailable = intstr.FromString("100%")
		return OneWrite{Strategy: all, Outage: true}, nil
	case count == t.Replicas() && (state.Partition != nil || state.RoomUnknown):
		return OneWrite{Strategy: first.DeploymentStrategy}, nil
	case state.Partition != nil || state.RoomUnknown:
		return OneWrite{Strategy: rolling(0, count-t.MinReady)}, nil
	}
	return OneWrite{Strategy: m.widestStrategy(&t, count)}, nil
}

func beginOneWrite(goal Goal, state State) (*move, planner.Transition, error) {
	state.ShiftsByCanary = false                                // No traffic moves by a write, so none needs quota.
	goal.Policy, _ = goal.Policy.Builder().MaxStep(100).Build() // The policy has been built before.
	if err := validate(&goal, &state); err != nil {
		return nil, planner.Transition{}, err
	}
	m := &move{goal: goal, state: state}
	if step := m.assignRoles(); step.Action != "" {
		return nil, planner.Transition{}, step.Err()
	}
	return m, m.transition(nil), nil
}

func recreates(strategy *appsv1.DeploymentStrategy) bool {
	return strategy != nil && strategy.Type == appsv1.RecreateDeploymentStrategyType
}

// countInOneWrite returns the count under which the pods are replaced. A new count takes effect first, but an autoscaler lowers one only later.
func (m *move) countInOneWrite() int {
	count := max(m.goal.MinReplicas, m.state.Demand, 1)
	if old := m.source.asked(); !m.state.ScalesWithTemplate {
		count = max(count, min(old, cmp.Or(m.goal.MaxReplicas, old)))
	}
	return count
}

// widestStrategy takes all the surge that fits and all the dip that is allowed. The dip stays even beside a full surge, in case others take the room first.
func (m *move) widestStrategy(t *planner.Transition, count int) *appsv1.DeploymentStrategy {
	added := count - t.Replicas()
	surge := sort.Search(count, func(surge int) bool {
		return !t.Room.FitsBetween(count, surge+1, false) || !t.Room.Fits(t.Replicas(), added+surge+1, false)
	})
	// Under a lower count the same number of unavailable pods could be all of them.
	if mayShrink := m.state.Demand > 0 || count > max(m.goal.MinReplicas, 1); !mayShrink {
		return rolling(surge, count-t.MinReady)
	}
	m.state.Demand = count
	strategy := m.keepingOfDemand(t.MinReady, t.MinReady, t.BestMinReady())
	*strategy.RollingUpdate.MaxSurge = intstr.FromInt32(int32(max(surge, 1)))
	return strategy
}

// FitsInPlace returns nil if the new pods fit where the old ones are, which is all that a StatefulSet needs.
func FitsInPlace(goal Goal, state State) error {
	_, t, err := beginOneWrite(goal, state)
	if err != nil || goal.MinReplicas == 0 || t.Room.Fits(0, t.To, false) {
		return err
	}
	t.MinReady = 0
	return refused(&t).NoFit
}

// FitsBeside returns nil if all new pods fit beside all old ones, which a platform needs that stops no old pod before that.
func FitsBeside(goal Goal, state State) error {
	_, t, err := beginOneWrite(goal, state)
	pods := max(goal.MinReplicas, 1)
	if err != nil || recreates(goal.DeploymentStrategy) && t.EndsFit() || t.Room.Fits(t.From, pods, false) {
		return err
	}
	refusal := planner.Refusal{From: t.From, To: pods}
	for _, limit := range t.Room.Linear {
		if need := limit.Need(t.From, pods, false); need > limit.Have {
			refusal.Shortfalls = append(refusal.Shortfalls, limit.Short(need))
		}
	}
	if nodes := t.Room.Nodes; nodes.MostNew(t.From) < pods {
		refusal.Shortfalls = append(refusal.Shortfalls, planner.Shortfall{
			Resource: corev1.ResourcePods, Source: planner.SourceNodes, OldPods: t.From, Limit: nodes.Limit,
			Need: podcost.QuantityOf(corev1.ResourcePods, int64(pods)), Have: podcost.QuantityOf(corev1.ResourcePods, int64(nodes.MostNew(t.From))),
		})
	}
	return blockedBy(refusal).NoFit
}
