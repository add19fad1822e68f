package rollout

import (
	"fmt"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/spelling"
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
	// Doubts say why the room may be another, as far as the rollout rests on that. Without any it is certain.
	Doubts []Doubt `json:"doubts,omitempty"`
}

// Doubt is one reason for which more or fewer pods may fit on the nodes than were counted.
type Doubt struct {
	_ [0]func()
	// Smaller and Larger say where the true room may lie. Both can hold.
	Smaller bool   `json:"smaller,omitempty"`
	Larger  bool   `json:"larger,omitempty"`
	Cause   string `json:"cause"`
	Cure    string `json:"cure"`
}

// String returns, for example, "the room may be larger, since Karpenter may add nodes".
func (d Doubt) String() string {
	direction := "smaller or larger"
	if !d.Larger {
		direction = "smaller"
	} else if !d.Smaller {
		direction = "larger"
	}
	return "the room may be " + direction + ", since " + d.Cause
}

// Stall is a time in which a pod finds no place, and nothing else changes. A host passes each [Turn]'s on to its next call.
type Stall struct {
	_ [0]func()
	// Pods is a digest of how they stand. It has no other meaning.
	Pods  string    `json:"pods"`
	Since time.Time `json:"since"`
}

// String returns, for example, "quota: room for 1 new pod now, and for 3 once the old ones have gone; limited by nvidia.com/gpu".
func (r Room) String() string {
	now := spelling.Count(r.Now, "new "+workload.Unit(r.InGroups))
	return fmt.Sprintf("%s: room for %s now, and for %d once the old ones have gone; limited by %s", r.Source, now, r.Alone, r.Limit)
}
