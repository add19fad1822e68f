package flow

import (
	"slices"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/platform"
)

// capSibling returns the order that keeps another component from growing into the room of the chosen one, or else the chosen one.
func capSibling(chosen platform.Order, orders []platform.Order) platform.Order {
	needsRoom := slices.Contains([]rollout.Action{rollout.ActionScale, rollout.ActionCreate, rollout.ActionShift}, chosen.Action)
	for _, o := range orders {
		at := slices.IndexFunc(o.State.Revisions, func(r engine.Revision) bool { return r.Percent == 100 && !r.Unmade && !r.Leaving })
		isRolling := o.Begun() && o.Action != rollout.ActionDone && !letsGo(o)
		if o.Component == chosen.Component || at < 0 || o.State.ScaledByOthers || isRolling {
			continue
		}
		r := o.State.Revisions[at]
		pods := max(r.Ready+r.Starting, r.MinReplicas, 1)
		if r.MaxReplicas > 0 {
			pods = min(pods, r.MaxReplicas)
		}
		ceiling := engine.Ceiling(pods, r.OwnMaxReplicas)
		most := min(pods+o.State.Headroom, ceiling)
		mayOutgrow := r.MaxReplicas == 0 || r.MaxReplicas > most
		mustLower := needsRoom && mayOutgrow && (most < ceiling || o.Capped)
		mayRaise := o.Capped && chosen.Action == rollout.ActionWait && pods == r.MaxReplicas && most > pods
		if mustLower || mayRaise {
			step := rollout.Step{Action: rollout.ActionScale, Revision: r.Name, Pods: r.MinReplicas, MaxPods: most}
			return platform.Order{Component: o.Component, Step: step, ForSibling: true}
		}
	}
	return chosen
}

// letsGo reports whether all that is left to do for a component is to lift its ceiling.
func letsGo(o platform.Order) bool {
	if o.InPlace {
		return o.Action == rollout.ActionRelease && o.State.Revisions[0].MinReplicas >= o.Goal.MinReplicas
	}
	return o.Action == rollout.ActionRelease && o.Revision == o.Goal.Revision && o.Capped
}

// chooseInPlace picks the next order for a service's components. Those that are only capped are let go last.
func chooseInPlace(orders []platform.Order) platform.Order {
	if at := slices.IndexFunc(orders, cutsNewborn); at >= 0 {
		return orders[at]
	}
	rest := slices.Clone(orders)
	var last []platform.Order
	for i, o := range orders {
		if o.Reason == rollout.ReasonNoWayBack && o.Capped {
			o.Step = rollout.Step{Action: rollout.ActionRelease, Revision: o.Goal.Revision}
		}
		if letsGo(o) {
			last, rest[i].Step = append(last, o), rollout.Step{Action: rollout.ActionDone, Revision: o.Revision}
		}
	}
	chosen := choose(rest)
	if chosen.Action == rollout.ActionDone && len(last) > 0 {
		return last[0]
	}
	return capSibling(chosen, orders)
}
