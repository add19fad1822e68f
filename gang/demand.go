package gang

import (
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
)

// Demand is what the groups of one role need, and the room that there is for them.
type Demand struct {
	// Role is as in a [PlacedGroup].
	Role string `json:"replicatedJob"`
	// Groups is how many there are, and Size the pods of each.
	Groups int    `json:"replicas"`
	Size   int    `json:"size"`
	Rooms  []Room `json:"rooms"`
}

// Demands has [Snapshot.Rooms] for each role that makes groups, as if it were alone and not pinned. Of a leader
// and its workers it has the workers' rooms. It shows a person what [Pin] had to choose from.
func Demands(obj runtime.Object, snapshot Snapshot, colocation Colocation, options berth.Options) ([]Demand, error) {
	v, colocation, err := openFor(obj, colocation, options)
	if err != nil {
		return nil, err
	}
	var demands []Demand
	for _, t := range v.active() {
		last := t.parts[len(t.parts)-1:]
		last[0].reset()
		rooms, err := snapshot.Rooms(colocation, v.asMade(last)[0])
		v.Record(nil, err)
		demands = append(demands, Demand{t.label(), t.groups(), t.Size, rooms})
	}
	return check.Built(demands, v.Problems)
}
