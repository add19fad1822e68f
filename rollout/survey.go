package rollout

import (
	"fmt"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/workload"
)

// Room is how many new pods one limit allows.
type Room struct {
	_         [0]func()
	Service   string          `json:"service,omitempty"`
	Component berth.Component `json:"component,omitempty"`
	Source    Source          `json:"source"`
	// Now is beside the old pods, and Alone once they have gone. Both include the new pods that are there.
	Now   int `json:"now"`
	Alone int `json:"alone"`
	// InGroups says that both count whole groups.
	InGroups bool `json:"inGroups,omitempty"`
	// Limit is the resource, or what keeps further pods off the nodes.
	Limit string `json:"limit"`
	// Doubt says why the room may be another, if the rollout rests on that and so tries one pod at a time.
	Doubt string `json:"doubt,omitempty"`
}

// String returns, for example, "quota: 1 new pod(s) now, 3 once the old have gone; limited by nvidia.com/gpu".
func (r Room) String() string {
	return fmt.Sprintf("%s: %d new %s now, %d once the old have gone; limited by %s", r.Source, r.Now, workload.Unit(r.InGroups), r.Alone, r.Limit)
}

// Survey returns the room that [Next] works with, limit by limit. It is empty if nothing is known to limit the rollout.
func Survey(goal Goal, state State) ([]Room, error) {
	if err := validate(&goal, &state); err != nil {
		return nil, err
	}
	m := move{goal: goal, state: state}
	if m.assignRoles().Action != "" {
		return nil, nil
	}
	var rooms []Room
	t, old := m.transition(nil), m.source.asked()
	if n := t.room.nodes; n != nil && !state.RoomUnknown {
		nodes := Room{Source: SourceNodes, Now: n.Pods[len(n.Pods)-1], Alone: n.known(0), Limit: n.Limit}
		n.replicas = 0
		if _, short := n.shortfall(min(t.minReady, t.from), t.to); short {
			nodes.Doubt = n.doubt()
		} else if old > 0 {
			nodes.Doubt = n.MayBeLess
		}
		rooms = append(rooms, nodes)
	}
	for i, l := range t.room.linear {
		if one := (room{linear: t.room.linear[i : i+1]}); l.new > 0 {
			rooms = append(rooms, Room{Source: l.source, Now: one.mostNew(old, false), Alone: one.mostNew(0, false), Limit: string(l.name)})
		}
	}
	return rooms, nil
}
