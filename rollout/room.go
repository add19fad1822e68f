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
