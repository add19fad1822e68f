// Package flow runs one turn of a rollout, one way: observe, decide, write.
package flow

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/backend"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/observe"
)

// Decision is a turn, with the look at the cluster that it rests on.
type Decision struct {
	rollout.Turn
	Services []*observe.Service
	// Chosen is the order that the turn carries out, and Orders has each component's own.
	Chosen backend.Order
	Orders []backend.Order
}

// Decide returns the next step towards the desired services, and its writes.
func Decide(call observe.Call, lists []runtime.Object) (d Decision, err error) {
	if d.Services, d.Orders, err = decideEach(call, lists); err != nil {
		return Decision{}, err
	}
	if call.BehindRouter {
		d.Chosen = chooseTogether(d.Orders)
	} else {
		d.Chosen = chooseInPlace(d.Orders)
	}
	order, s := d.Chosen, d.Chosen.Service
	d.Turn = rollout.Turn{Step: order.Step, Component: order.Component.Component(), NewPercent: s.NewPercent, Writes: backend.Writes(order, along(order, d.Orders))}
	if next := findChore(d.Services, order); next != nil {
		d.take(next)
	} else if order.Action == rollout.ActionShift && call.BehindRouter {
		d.NewPercent = percentOf(order)
	}
	d.Service, d.Room = nameOf(d.Chosen, d.Services), survey(d.Services, d.Orders)
	if d.Findings, err = call.Report(d.Services); err != nil {
		return Decision{}, err
	}
	return d, nil
}

// Next is Decide, for a caller that needs only the turn.
func Next(call observe.Call, lists []runtime.Object) (rollout.Turn, error) {
	d, err := Decide(call, lists)
	return d.Turn, err
}

// nameOf returns that of an order's service, if there are several.
func nameOf(order backend.Order, services []*observe.Service) string {
	if len(services) == 1 {
		return ""
	}
	return order.Desired.Name()
}

// survey returns each component's room, unless the caller skips that, and notes where a rollout rests on uncertain room.
func survey(services []*observe.Service, orders []backend.Order) (all []rollout.Room) {
	const cure = "free room on the nodes if a pod stays Pending"
	if services[0].SkipRoom && orders[0].State.Nodes == nil {
		return nil
	}
	for _, order := range orders {
		rooms, _ := engine.Survey(order.Goal, order.State) // Next has checked them.
		for _, room := range rooms {
			room.InGroups = order.Group != nil
			if room.Service, room.Component = nameOf(order, services), order.Component.Component(); room.Doubt != "" && !order.Ends() {
				order.Spec.Note(rollout.CodeRoomUncertain, fmt.Sprintf("the nodes hold %d new %s now and %d once the old have gone (%s), but %s, so the rollout goes ahead, and replaces one at a time",
					room.Now, workload.Unit(room.InGroups), room.Alone, room.Limit, room.Doubt), cure)
			}
			all = append(all, room)
		}
		if crowded, is := order.Crowded(); is && !order.Ends() && !order.Begun() {
			var short *rollout.NoFitError
			if _, err := engine.Preview(order.Goal, crowded); errors.As(err, &short) {
				order.Spec.Note(rollout.CodeRoomUncertain, "the other components' new pods may land where this one's would have to", cure)
			}
		}
	}
	return all
}

// Plans returns the whole plan of each order's component.
func Plans(orders []backend.Order) (plans []rollout.ComponentPlan, _ error) {
	for _, order := range orders {
		plan, err := engine.Preview(order.Goal, order.State)
		if err != nil {
			nameUnit(order.Component, err)
			return nil, err
		}
		plans = append(plans, rollout.ComponentPlan{Service: order.Desired.Name(), Component: order.Component.Component(), Plan: plan})
	}
	return plans, nil
}

// Preview returns each component's whole plan. It refuses whatever the first turn would.
func Preview(call observe.Call, lists []runtime.Object) ([]rollout.ComponentPlan, error) {
	_, orders, err := decideEach(call, lists)
	if err != nil {
		return nil, err
	}
	return Plans(orders)
}

// DryRuns returns what to ask the API server before the first write.
func DryRuns(call observe.Call, lists []runtime.Object) ([]rollout.DryRun, error) {
	services, err := observe.Look(call, lists)
	if err != nil {
		return nil, err
	}
	return observe.DryRuns(services), nil
}

// decideEach returns the step that each component would take by itself.
func decideEach(call observe.Call, lists []runtime.Object) ([]*observe.Service, []backend.Order, error) {
	services, err := observe.Look(call, lists)
	if err != nil {
		return nil, nil, err
	}
	var orders []backend.Order
	all := observe.ComponentsOf(services)
	for i, c := range all {
		next := engine.Next
		if c.ByPartition() {
			next = engine.NextByPartition
		} else if c.ByDeployment() {
			next = engine.NextForDeployment
		}
		step, err := next(c.Goal, c.State)
		if err != nil {
			locate(c, err)
			_, err = call.Report(services)
			return nil, nil, err
		}
		step.InGroups = c.Group != nil
		nameUnit(c, step.Err())
		// Deployments that one write starts surge at the same time.
		for _, later := range all[i+1:] {
			if c.SharedChange && step.DeploymentStrategy != nil {
				surge, _, _ := workload.Fenceposts(step.DeploymentStrategy, step.Pods)
				later.Reserve(c, surge)
			}
		}
		orders = append(orders, backend.Order{Component: c, Step: step})
	}
	return services, orders, nil
}

// nameUnit marks where a refusal counts groups. Package rollout takes a group for one large pod.
func nameUnit(c *observe.Component, err error) {
	var noFit *rollout.NoFitError
	if c.Group != nil && errors.As(err, &noFit) {
		for i, short := range noFit.Shortfalls {
			noFit.Shortfalls[i].InGroups = short.Source == rollout.SourceNodes
		}
	}
}

// locate reports an error of the engine under the names of what the host has passed.
func locate(c *observe.Component, err error) {
	places := map[string]string{
		"state.Now": "options.Now", "state.Capacity": "options.Capacity", "goal.MinReplicas": c.Bounds().Path().String(), "goal.MaxReplicas": c.Bounds().Path().String(),
		"goal.DeploymentStrategy": c.Strategy().Path().String(), "state.Recreates": c.Meta.Field("name").Path().String(),
		"state.ScaledByOthers": c.Desired.Annotations().Key(workload.AutoscalerAnnotation).Path().String(),
	}
	c.Desired.Take(nil, err, func(path string) string { return cmp.Or(places[path], path) })
}
