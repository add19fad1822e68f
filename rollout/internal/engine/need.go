package engine

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

// Need returns the room that all pods of a rollout take from now on: the least with which it can
// finish, and the most that it will use of the state's. Rollouts that share room leave each other that.
func Need(goal Goal, state State) (least, most corev1.ResourceList, _ error) {
	if err := validate(&goal, &state); err != nil {
		return nil, nil, err
	}
	m := move{goal: goal, state: state}
	if m.assignRoles().Action != "" {
		return nil, nil, nil
	}
	t, old := m.transition(nil), m.source.asked()
	// A dip that an allowed outage consents to is for want of room, which others are to leave.
	if m.dipsForWantOfRoom(&t) {
		t.MinReady = m.minReadyFor(t.From, t.To)
	}
	if m.finishing() && m.forward {
		t.To = goal.MinReplicas
	}
	stages := []planner.Stage{{Old: old, New: m.dest.asked()}, {New: t.To}}
	// An old revision that has shrunk keeps the room for its way back.
	if old > 0 {
		stages = append(stages, planner.Stage{Old: t.From})
	}
	// An outage that has not begun may yet be spared by room that another leaves.
	if old > 0 && m.dest.Percent < 100 && (!m.state.HostRouted || !m.outage(&t)) {
		stages = append(stages, planner.Stage{Old: min(old, t.MinReady), New: 1}, planner.Stage{Old: 1, New: t.MinReady})
	}
	return m.peak(stages), m.peak(append(stages, planner.Stage{Old: old, New: min(t.To, t.Room.MostNew(old, false))})), nil
}

// peak returns the most of each resource that any of the stages takes.
func (m *move) peak(stages []planner.Stage) corev1.ResourceList {
	old, fresh, peak := m.cost(&m.source), m.cost(&m.dest), corev1.ResourceList{}
	for _, cost := range []corev1.ResourceList{old, fresh, rollout.PodCapacity(1)} {
		for key := range cost {
			name, most := podcost.PlainName(key), int64(0)
			for _, stage := range stages {
				most = max(most, podcost.Times(stage.Old, planner.CostOf(old, name))+podcost.Times(stage.New, planner.CostOf(fresh, name)))
			}
			peak[name] = podcost.QuantityOf(name, min(most, podcost.Max))
		}
	}
	return peak
}
