package engine

import (
	"github.com/berth/berth/internal/doubt"
	"github.com/berth/berth/rollout/internal/planner"
)

// NodeQuestion asks how many pods of one revision the nodes hold while another's leave.
type NodeQuestion struct {
	_ [0]func()
	// From is empty if no revision leaves, or for the old pods of a Deployment that has its new template. To is empty until the goal's revision exists.
	From, To string
	// Replicas is the pods that To is to end with, and MinReady the fewest of both on the way.
	MinReady, Replicas int
}

// Verdict is a new pod that has stayed Pending: one of a revision's pods has found no place for longer than the policy's patience.
type Verdict struct {
	// Placed is the revision's pods that have one, beside so many Others.
	Placed, Others int
	Reason         string
}

var unknownRoom = planner.NodeRoom{Pods: []int{0}, Doubts: doubt.List{{Direction: doubt.Larger, Cause: "the room is not known"}}}

// nodes returns the limit for pods going from one revision to another, or nil.
func (m *move) nodes(from, to *Revision, minReady, replicas int) *planner.NodeLimit {
	var answer planner.NodeRoom
	if m.state.Nodes != nil {
		answer = m.state.Nodes(NodeQuestion{From: from.Name, To: to.Name, MinReady: minReady, Replicas: replicas})
	}
	if to.Verdict != nil {
		return &planner.NodeLimit{NodeRoom: to.Verdict.correct(answer)}
	}
	if to.FoundRoom > 0 {
		// Another try would only wait for the same answer, unless the rollout cannot end without one.
		found := &planner.NodeLimit{NodeRoom: earlierVerdict(from, to).correct(answer)}
		fewest := min(replicas, max(m.goal.MinReplicas, 1))
		if _, short := found.Shortfall(min(minReady, m.fewestReady(fewest)), fewest); !short {
			return found
		}
	}
	switch {
	case m.state.RoomUnknown:
		return &planner.NodeLimit{NodeRoom: unknownRoom}
	case len(answer.Pods) == 0:
		return nil
	}
	// A controller gets on with as few pods as find a place, so its own strategy needs no watching, unless the policy has a dip to fall back on.
	needsNoWatch := m.goal.DeploymentStrategy != nil && !minReadyOf(&m.goal.Policy).Given
	return &planner.NodeLimit{NodeRoom: answer, Watched: m.state.Watched || needsNoWatch}
}

func earlierVerdict(from, to *Revision) *Verdict {
	others := from.Ready + from.Starting
	return &Verdict{Placed: max(to.FoundRoom-others, to.Ready), Others: others, Reason: "a new pod that has stayed Pending"}
}

// correct returns the room that the verdict leaves of a count, which may be empty. It has no doubts.
//
// No more pods fit now than have a place. If the count says so too, it stands. Otherwise each other pod that goes is taken to make way for one.
func (v *Verdict) correct(count planner.NodeRoom) planner.NodeRoom {
	counted := planner.NodeLimit{NodeRoom: count}
	isUpperBound := len(count.Pods) > 0 && !count.Contradicted
	if isUpperBound && counted.Known(v.Others) <= v.Placed {
		count.ByVerdict, count.Doubts = count.MayBeLarger(), nil
		return count
	}
	room := planner.NodeRoom{Pods: make([]int, v.Others+1), Placed: v.Placed, ByVerdict: true, Limit: v.Reason}
	for others := range room.Pods {
		room.Pods[others] = v.Placed + v.Others - others
		if isUpperBound {
			room.Pods[others] = min(room.Pods[others], counted.Known(others))
		}
	}
	return room
}
