package engine

import "github.com/berth/berth/rollout/internal/planner"

// NodeQuestion asks how many pods of one revision the nodes hold while another's leave.
type NodeQuestion struct {
	_ [0]func()
	// From is empty if no revision leaves, or for the old pods of a Deployment that has its new template. To is empty until the goal's revision exists.
	From, To string
	// Replicas is the pods that To is to end with, and MinReady the fewest of both on the way.
	MinReady, Replicas int
}

// nodes returns the limit for pods going from one revision to another, or nil.
func (m *move) nodes(from, to *Revision, minReady, replicas int) *planner.NodeLimit {
	if m.state.RoomUnknown {
		return &planner.NodeLimit{NodeRoom: planner.NodeRoom{Pods: []int{0}, MayBeMore: "the room is not known"}}
	} else if m.state.Nodes == nil {
		return nil
	}
	answer := m.state.Nodes(NodeQuestion{From: from.Name, To: to.Name, MinReady: minReady, Replicas: replicas})
	if len(answer.Pods) == 0 {
		return nil
	}
	return &planner.NodeLimit{NodeRoom: answer, WithinKnown: m.goal.Policy.AllowsDowntime() && answer.MayBeMore == ""}
}
