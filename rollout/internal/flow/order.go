package flow

import (
	"slices"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/platform"
)

// choose picks the component whose turn it is. They go one after another, and none begins unless all can finish.
func choose(orders []platform.Order) platform.Order {
	first := func(matches func(platform.Order) bool) int { return slices.IndexFunc(orders, matches) }
	blocked := first(func(o platform.Order) bool {
		return o.Action == rollout.ActionBlocked && o.Reason != rollout.ReasonNoWayBack
	})
	active := first(func(o platform.Order) bool { return !o.Ends() })
	ended := first(func(o platform.Order) bool { return o.Action == rollout.ActionPaused })
	startsAll := active >= 0 && orders[active].Action == rollout.ActionCreate && orders[active].SharedChange
	switch unready := first(func(o platform.Order) bool { return o.IsRaw() && !o.Written && o.Action != rollout.ActionCreate }); {
	// A paused component keeps both its revisions, so a later one may have to wait for its room.
	case ended >= 0 && ended < blocked && orders[blocked].Reason == rollout.ReasonNoRoom && !orders[blocked].Begun():
		return orders[ended]
	// Finishing another that has begun may free the room.
	case blocked >= 0 && active >= 0 && lostRoom(orders[blocked]) && orders[active].Begun():
		return orders[active]
	case blocked >= 0 && (active < 0 || blocked < active || !orders[active].Begun() || startsAll):
		return orders[blocked]
	// A Deployment shrinks before its template changes, even if another's write is to change it.
	case startsAll && unready >= 0:
		return orders[unready]
	case active >= 0:
		return orders[active]
	case ended < 0:
		ended = first(func(o platform.Order) bool { return o.Action == rollout.ActionDone })
	}
	for _, order := range orders {
		if stays := order.Reason == rollout.ReasonNoWayBack && order.Stored != nil; stays && ended >= 0 && !order.HasRecord() {
			order.Spec.Note(rollout.CodeNotRolledBack, "it was unchanged, or had finished its rollout, and stays as it is", "to go back, roll out the earlier manifest")
		}
	}
	return orders[max(ended, 0)]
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
