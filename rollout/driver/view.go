package driver

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/flow"
	"github.com/berth/berth/rollout/internal/platform"
)

type order = platform.Order

// view is one look, and the step that follows from it.
type view struct {
	flow.Decision
	record    ledger
	lists     []runtime.Object
	live      []liveService
	decidedAt time.Time

	// backward says that the rollout is to go back, for the cause.
	backward bool
	cause    string
	// paused says that the record has a pause, and halted that this has withheld the step.
	paused, halted bool

	// outage says that old pods which still serve are to be stopped first. More room would avoid it.
	outage bool
	// unchecked says that there is no room to stop for the last check. More room would avoid that too.
	unchecked bool
	// patient marks a block that may lift by itself.
	patient  bool
	checkDue bool
}

func (v *view) isRefusal() bool { return v.Step.Action == rollout.ActionBlocked && !v.patient }

func (v *view) ends() bool {
	return v.Step.Action == rollout.ActionDone || v.Step.Action == rollout.ActionPaused && !v.halted
}

func (v *view) moves() bool { return len(v.Writes) > 0 || v.Step.Action == rollout.ActionShift }

// beginsDip reports whether fewer pods are to be kept ready than would be with more room.
func (v *view) beginsDip() bool {
	return slices.ContainsFunc(v.Orders, func(o order) bool { return engine.BeginsDip(o.Goal, o.State) })
}

// withhold puts a step that writes nothing in the place of the decided one.
func (v *view) withhold(step rollout.Step) { v.Step, v.Writes = step, nil }

func (v *view) hasBegun() bool {
	return slices.ContainsFunc(v.Orders, func(o order) bool { return o.Begun() && o.Action != rollout.ActionDone })
}
