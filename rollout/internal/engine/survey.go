package engine

import (
	"github.com/berth/berth/internal/doubt"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

// Survey returns the room that [Next] works with, limit by limit. It is empty if nothing is known to limit the rollout.
func Survey(goal Goal, state State) ([]rollout.Room, error) {
	if err := validate(&goal, &state); err != nil {
		return nil, err
	}
	m := move{goal: goal, state: state}
	if m.assignRoles().Action != "" {
		return nil, nil
	}
	var rooms []rollout.Room
	t, old := m.transition(nil), m.source.asked()
	if n := t.Room.Nodes; n != nil && !state.RoomUnknown {
		nodes := rollout.Room{Source: rollout.SourceNodes, Now: n.Pods[len(n.Pods)-1], Alone: n.Known(0), Limit: n.Limit}
		n.Replicas = 0
		_, short := n.Shortfall(min(t.MinReady, t.From), t.To)
		for _, d := range n.Doubts {
			told := rollout.Doubt{Smaller: d.Direction&doubt.Smaller != 0, Larger: d.Direction&doubt.Larger != 0, Cause: d.Cause, Cure: d.Cure}
			// More room than enough changes nothing, and nor does less room than too little.
			if told.Larger && short || told.Smaller && (!short || n.MayBeLarger()) {
				nodes.Doubts = append(nodes.Doubts, told)
			}
		}
		rooms = append(rooms, nodes)
	}
	for i, l := range t.Room.Linear {
		if one := (planner.Room{Linear: t.Room.Linear[i : i+1]}); l.New > 0 {
			rooms = append(rooms, rollout.Room{Source: rollout.Source(l.Source), Now: one.MostNew(old, false), Alone: one.MostNew(0, false), Limit: string(l.Name)})
		}
	}
	return rooms, nil
}

// BeginsDip reports whether a rollout is about to keep fewer pods ready than it would with more room, as an allowed outage lets it.
func BeginsDip(goal Goal, state State) bool {
	m := move{goal: goal, state: state}
	if !m.mayDipFreely() || validate(&goal, &state) != nil || m.assignRoles().Action != "" {
		return false
	}
	t := m.transition(nil)
	hasAllOldPods := m.source.asked() >= t.From
	// Midway, another rollout may have the room for a moment.
	hasNotDipped := m.source.asked() > 0 && m.source.serving()+m.dest.serving() >= m.minReadyFor(t.From, t.To)
	return m.forward && (hasAllOldPods || hasNotDipped) && m.dipsForWantOfRoom(&t)
}

func (m *move) dipsForWantOfRoom(t *planner.Transition) bool {
	return m.mayDipFreely() && t.MinReady < min(m.minReadyFor(t.From, t.To), m.readyAtStart(&m.source))
}
