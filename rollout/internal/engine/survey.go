package engine

import (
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
		if _, short := n.Shortfall(min(t.MinReady, t.From), t.To); short {
			nodes.Doubt = n.Doubt()
		} else if old > 0 {
			nodes.Doubt = n.MayBeLess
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
