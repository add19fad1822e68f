package flow

import (
	"slices"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/platform"
)

func is(action rollout.Action) func(platform.Order) bool {
	return func(o platform.Order) bool { return o.Action == action }
}

// choose picks the component whose turn it is. They go one after another, and none begins unless all can finish.
func choose(orders []platform.Order) platform.Order {
	first := func(matches func(platform.Order) bool) int { return slices.IndexFunc(orders, matches) }
	blocked := first(func(o platform.Order) bool {
		return o.Action == rollout.ActionBlocked && o.Reason != rollout.ReasonNoWayBack
	})
	active := first(func(o platform.Order) bool { return !o.Ends() })
	paused := first(is(rollout.ActionPaused))
	// A Deployment shrinks before its template changes, even if another's write is to change it.
	shrinking := first(func(o platform.Order) bool { return o.IsRaw() && !o.Written && o.Action != rollout.ActionCreate })

	startsAll := active >= 0 && orders[active].Action == rollout.ActionCreate && orders[active].SharedChange
	isUnderWay := active >= 0 && orders[active].Begun()
	// A paused component keeps both its revisions, so a later one may have to wait for its room.
	awaitsPaused := paused >= 0 && paused < blocked && orders[blocked].Reason == rollout.ReasonNoRoom && !orders[blocked].Begun()
	switch {
	case awaitsPaused:
		return orders[paused]
	case blocked >= 0 && lostRoom(orders[blocked]) && isUnderWay:
		return orders[active] // Finishing it may free the room.
	case blocked >= 0 && (!isUnderWay || blocked < active || startsAll):
		return orders[blocked]
	case startsAll && shrinking >= 0:
		return orders[shrinking]
	case active >= 0:
		return orders[active]
	}

	ended := paused
	if ended < 0 {
		ended = first(is(rollout.ActionDone))
	}
	if ended < 0 {
		return orders[0]
	}
	for _, order := range orders {
		if order.Reason == rollout.ReasonNoWayBack && order.Stored != nil && !order.HasRecord() {
			order.Spec.Note(rollout.CodeNotRolledBack, "it was unchanged, or had finished its rollout, and stays as it is", "to go back, roll out the earlier manifest")
		}
	}
	return orders[ended]
}

func lostRoom(o platform.Order) bool { return o.NoFit != nil && (o.NoFit.Midway || o.Written) }

// cutsNewborn reports whether an order takes back what a new revision has asked for beyond its plan.
func cutsNewborn(o platform.Order) bool {
	_, fresh := o.Sides()
	isNewborn := o.Destination != "" && o.Revision == o.Destination && fresh.Percent == 0
	return o.Action == rollout.ActionScale && isNewborn && o.Pods < fresh.MinReplicas
}

// along returns how the other components start, if the chosen order's write gives them a new template too.
func along(chosen platform.Order, orders []platform.Order) (others []platform.Order) {
	for _, order := range orders {
		c := order.Component
		if !chosen.SharedChange && !chosen.BehindRouter || c.Service != chosen.Service || c == chosen.Component || c.Written {
			continue
		}
		if c.BehindRouter {
			order.FromRevision = ""
		} else if !c.IsRaw() {
			order.Step = rollout.Step{Action: rollout.ActionCreate} // It gets no pod before its turn.
			if c.Stored != nil {
				order.FromRevision = chosen.NameOf(c.Component())
			}
		}
		others = append(others, order)
	}
	return others
}
