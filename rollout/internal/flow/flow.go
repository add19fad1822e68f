// Package flow runs one turn of a rollout, one way: observe, decide, write.
package flow

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/platform"
	"github.com/berth/berth/rollout/internal/room"
)

// Decision is a turn, with the look at the cluster that it rests on.
type Decision struct {
	rollout.Turn
	Services []*platform.Service
	// Chosen is the order that the turn carries out, and Orders has each component's own.
	Chosen platform.Order
	Orders []platform.Order
}

// Decide returns the next step towards the desired services, and its writes.
func Decide(call platform.Call, lists []runtime.Object) (d Decision, err error) {
	if d.Services, d.Orders, err = decideEach(call, lists); err != nil {
		return Decision{}, err
	}
	d.choose(call.BehindRouter)
	order, s := d.Chosen, d.Chosen.Service
	d.Turn = rollout.Turn{Step: order.Step, Component: order.Component.Component(), NewPercent: s.NewPercent, Stall: s.Stall, Writes: platform.Writes(order, d.Orders)}
	if chore, of := findChore(d.Services, order); of != nil {
		d.take(chore, of)
	} else if order.Action == rollout.ActionShift && call.BehindRouter {
		d.NewPercent = engine.NewPercentOf(order.Step, &order.Goal)
	}
	d.Service, d.Room = nameOf(d.Chosen, d.Services), survey(d.Services, d.Orders)
	if d.Findings, err = platform.Report(d.Services); err != nil {
		return Decision{}, err
	}
	return d, nil
}

// choose has the engine pick one step among the components' own.
func (d *Decision) choose(behindRouter bool) {
	all := make([]engine.Component, len(d.Orders))
	for i, o := range d.Orders {
		all[i] = o.ForEngine(slices.Index(d.Services, o.Service))
	}
	var choice engine.Choice
	if behindRouter {
		choice = engine.ChooseTogether(all, d.Services[0].NewPercent)
	} else {
		choice = engine.ChooseInTurn(all)
	}
	for i := range d.Orders {
		d.Orders[i].Step = all[i].Step
	}
	d.Chosen = platform.Order{Component: d.Orders[choice.Component].Component, Step: choice.Step, ForSibling: choice.ForSibling}
	if d.Chosen.Action == rollout.ActionDone && !behindRouter {
		noteUnchanged(d.Orders)
	}
}

// noteUnchanged reports the components that an abort has left as they are.
func noteUnchanged(orders []platform.Order) {
	for _, o := range orders {
		if o.Reason == rollout.ReasonNoWayBack && o.Stored != nil && !o.HasRecord() {
			o.Spec.Note(rollout.CodeNotRolledBack, "it was unchanged, or had finished its rollout, and stays as it is", "to go back, roll out the earlier manifest")
		}
	}
}

// Next is Decide, for a caller that needs only the turn.
func Next(call platform.Call, lists []runtime.Object) (rollout.Turn, error) {
	d, err := Decide(call, lists)
	return d.Turn, err
}

// nameOf returns that of an order's service, if there are several.
func nameOf(order platform.Order, services []*platform.Service) string {
	if len(services) == 1 {
		return ""
	}
	return order.Desired.Name()
}

// survey returns each component's room, unless the caller skips that, and notes where a rollout rests on uncertain room.
func survey(services []*platform.Service, orders []platform.Order) (all []rollout.Room) {
	if services[0].SkipRoom && orders[0].State.Nodes == nil {
		return nil
	}
	for _, order := range orders {
		limits, _ := engine.Survey(order.Goal, order.State) // Next has checked them.
		for _, limit := range limits {
			limit.InGroups = order.Group != nil
			limit.Service, limit.Component = nameOf(order, services), order.Component.Component()
			if !order.Ends() {
				noteDoubts(order, limit)
			}
			all = append(all, limit)
		}
		if crowded, is := order.Room.Crowded(); is && !order.Ends() && !order.Begun() {
			var short *rollout.NoFitError
			if _, err := engine.Preview(order.Goal, crowded); errors.As(err, &short) {
				order.Spec.Note(rollout.CodeRoomUncertain, "the other components' new pods may land where this one's would have to", "free room on the nodes if a pod stays Pending")
			}
		}
	}
	return all
}

func noteDoubts(order platform.Order, room rollout.Room) {
	for _, d := range room.Doubts {
		order.Spec.Note(rollout.CodeRoomUncertain, fmt.Sprintf("the nodes seem to have room for %s now, and for %d once the old ones have gone, but %s; so the rollout tries a new pod first",
			spelling.Count(room.Now, "new "+workload.Unit(room.InGroups)), room.Alone, d), d.Cure)
	}
}

// Plans returns the whole plan of each order's component.
func Plans(orders []platform.Order) (plans []rollout.ComponentPlan, _ error) {
	for _, order := range orders {
		plan, err := engine.Preview(order.Goal, order.State)
		if err != nil {
			nameUnit(order.Component, err)
			return nil, err
		}
		plans = append(plans, rollout.ComponentPlan{Service: order.Desired.Name(), Component: order.Component.Component(), Plan: plan, Estimate: estimate(order, plan)})
	}
	return plans, nil
}

func estimate(order platform.Order, plan rollout.Plan) rollout.Estimate {
	e := rollout.Estimate{Loads: engine.Loads(plan, order.Step, &order.State), PodStart: order.PodStart()}
	e.Duration = time.Duration(e.Loads) * e.PodStart
	if plan.Outage() {
		e.Outage = e.PodStart
	}
	return e
}

// Preview returns each component's whole plan. It refuses whatever the first turn would.
func Preview(call platform.Call, lists []runtime.Object) ([]rollout.ComponentPlan, error) {
	_, orders, err := decideEach(call, lists)
	if err != nil {
		return nil, err
	}
	return Plans(orders)
}

// DryRuns returns what to ask the API server before the first write.
func DryRuns(call platform.Call, lists []runtime.Object) ([]rollout.DryRun, error) {
	services, err := look(call, lists)
	if err != nil {
		return nil, err
	}
	return platform.DryRuns(services), nil
}

// look observes the services, and refuses what would fight their steps.
func look(call platform.Call, lists []runtime.Object) ([]*platform.Service, error) {
	services, err := lookAndShare(call, lists)
	if err != nil {
		return nil, err
	}
	return services, platform.Review(services)
}

// lookAndShare observes the services, and divides the room among their components.
func lookAndShare(call platform.Call, lists []runtime.Object) ([]*platform.Service, error) {
	services, err := platform.Look(call, lists)
	if err != nil {
		return nil, err
	}
	var rooms []*room.Room
	for _, c := range platform.ComponentsOf(services) {
		rooms = append(rooms, c.Room)
	}
	room.Share(rooms, room.Sharing{Together: call.BehindRouter, Shifting: services[0].NewPercent < 100})
	return services, nil
}

// decideEach returns the step that each component would take by itself.
func decideEach(call platform.Call, lists []runtime.Object) ([]*platform.Service, []platform.Order, error) {
	services, err := look(call, lists)
	if err != nil {
		return nil, nil, err
	}
	var orders []platform.Order
	all := platform.ComponentsOf(services)
	for i, c := range all {
		step, err := c.Next()
		if err != nil {
			c.Desired.Fail(check.Problems(err)...)
			_, err = platform.Report(services)
			return nil, nil, err
		}
		step.InGroups = c.Group != nil
		nameUnit(c, step.Err())
		// Deployments that one write starts surge at the same time.
		for _, later := range all[i+1:] {
			if c.SharedChange && step.DeploymentStrategy != nil {
				surge, _, _ := workload.Fenceposts(step.DeploymentStrategy, step.Pods)
				later.Room.Reserve(c.Room, surge)
			}
		}
		orders = append(orders, platform.Order{Component: c, Step: step})
	}
	return services, orders, nil
}

// nameUnit marks where a refusal counts groups. Package rollout takes a group for one large pod.
func nameUnit(c *platform.Component, err error) {
	var noFit *rollout.NoFitError
	if c.Group != nil && errors.As(err, &noFit) {
		for i, short := range noFit.Shortfalls {
			noFit.Shortfalls[i].InGroups = short.Source == rollout.SourceNodes || short.Source == rollout.SourceScheduler
		}
	}
}

// LetGo returns the next turn that releases what a rollout holds, where it cannot be taken to either end.
func LetGo(call platform.Call, lists []runtime.Object, why platform.Occasion) (rollout.Turn, error) {
	call.Policy = call.Policy.Reversed()
	services, err := platform.Look(call, lists)
	if err != nil {
		return rollout.Turn{}, err
	}
	for _, s := range services {
		if name, writes := s.LetGo(why); len(writes) > 0 {
			_, err := platform.Report(services)
			return rollout.Turn{Step: engine.Release(name), Writes: writes}, err
		}
	}
	return rollout.Turn{}, nil
}
