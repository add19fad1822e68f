package rollout

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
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
	if m.finishing() && m.forward {
		t.to = goal.MinReplicas
	}
	stages := []Stage{{Old: old, New: m.dest.asked()}, {New: t.to}}
	// An old revision that has shrunk keeps the room for its way back.
	if old > 0 {
		stages = append(stages, Stage{Old: t.from})
	}
	// An outage that has not begun may yet be spared by room that another leaves.
	if old > 0 && m.dest.Percent < 100 && (!m.state.HostRouted || !m.outage(&t)) {
		stages = append(stages, Stage{Old: min(old, t.minReady), New: 1}, Stage{Old: 1, New: t.minReady})
	}
	return m.peak(stages), m.peak(append(stages, Stage{Old: old, New: min(t.to, t.room.mostNew(old, false))})), nil
}

// peak returns the most of each resource that any of the stages takes.
func (m *move) peak(stages []Stage) corev1.ResourceList {
	old, fresh, peak := m.cost(&m.source), m.cost(&m.dest), corev1.ResourceList{}
	for _, cost := range []corev1.ResourceList{old, fresh, PodCapacity(1)} {
		for key := range cost {
			name, most := podcost.PlainName(key), int64(0)
			for _, stage := range stages {
				most = max(most, podcost.Times(stage.Old, costOf(old, name))+podcost.Times(stage.New, costOf(fresh, name)))
			}
			peak[name] = podcost.QuantityOf(name, min(most, podcost.Max))
		}
	}
	return peak
}
