// Package flow runs one turn of a rollout, one way: observe, decide, write.
package flow

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/backend"
	"github.com/berth/berth/rollout/internal/observe"
)

// Next returns the next step towards the desired service, and its writes.
func Next(kind *workload.Kind, desired runtime.Object, lists []runtime.Object, policy rollout.Policy, options observe.Options) (rollout.Turn, error) {
	s, orders, err := decideEach(kind, desired, lists, policy, options)
	if err != nil {
		return rollout.Turn{}, err
	}
	order := choose(orders)
	turn := rollout.Turn{Step: order.Step, Component: order.Component.Component(), NewPercent: s.NewPercent, Writes: backend.Writes(order, along(order, orders))}
	switch {
	case order.Action == rollout.ActionShift && s.Replaces != "" && order.Step.Revision == order.Goal.Revision:
		turn.NewPercent = order.Percent
	case order.Action == rollout.ActionShift && s.Replaces != "":
		turn.NewPercent = 100 - order.Percent
	case order.Action == rollout.ActionDone && !policy.Aborts() && len(s.Unwanted) > 0:
		turn.Step = rollout.Step{Action: rollout.ActionRemove, Revision: s.NameOf(s.Unwanted[0])}
		turn.Component, turn.Writes = s.Unwanted[0], backend.DropUnwanted(s)
	}
	turn.Room = survey(s, orders)
	turn.Findings = s.Desired.Findings
	return check.Built(turn, s.Desired.Problems)
}

// survey returns each component's room, if the caller has opted for that, and notes where a rollout rests on uncertain room.
func survey(s *observe.Service, orders []backend.Order) (all []rollout.Room) {
	const cure = "free room on the nodes if a pod stays Pending"
	if !s.ReadRoom && orders[0].State.Nodes == nil {
		return nil
	}
	for _, order := range orders {
		rooms, _ := rollout.Survey(order.Goal, order.State) // Next has checked them.
		for _, room := range rooms {
			if room.Component = order.Component.Component(); room.Doubt != "" && !order.Ends() {
				order.Spec.Note(rollout.CodeRoomUncertain, fmt.Sprintf("the nodes hold %d new pod(s) now and %d once the old have gone (%s), but %s, so the rollout tries one pod at a time",
					room.Now, room.Alone, room.Limit, room.Doubt), cure)
			}
			all = append(all, room)
		}
		if crowded, is := order.Crowded(); is && !order.Ends() && !order.Begun() {
			var short *rollout.NoFitError
			if _, err := rollout.Preview(order.Goal, crowded); errors.As(err, &short) {
				order.Spec.Note(rollout.CodeRoomUncertain, "the other components' new pods may land where this one's would have to", cure)
			}
		}
	}
	return all
}

// Preview returns each staged component's whole plan. It refuses whatever the first turn would.
func Preview(kind *workload.Kind, desired runtime.Object, lists []runtime.Object, policy rollout.Policy, options observe.Options) (map[berth.Component]rollout.Plan, error) {
	_, orders, err := decideEach(kind, desired, lists, policy, options)
	plans := map[berth.Component]rollout.Plan{}
	for _, order := range orders {
		if plans[order.Component.Component()], err = rollout.Preview(order.Goal, order.State); err != nil {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	return plans, nil
}

// Release returns the writes that let go of what a rollout holds of a deleted service.
func Release(kind *workload.Kind, service runtime.Object, lists []runtime.Object) (writes []berth.Write, _ error) {
	doc := object.Open(new(check.Report), service, kind.Kind, nil)
	for _, revision := range observe.Abandoned(kind, doc, lists) {
		writes = append(writes, backend.SetFinalizer(revision, false)...)
	}
	return check.Built(writes, doc.Problems)
}

// decideEach returns the step that each staged component would take by itself.
func decideEach(kind *workload.Kind, desired runtime.Object, lists []runtime.Object, policy rollout.Policy, options observe.Options) (*observe.Service, []backend.Order, error) {
	s, err := observe.Look(kind, desired, lists, policy, options)
	if err != nil {
		return nil, nil, err
	}
	var orders []backend.Order
	for i, c := range s.Staged() {
		next := rollout.Next
		if c.IsRaw() {
			next = rollout.NextForDeployment
		}
		step, err := next(c.Goal, c.State)
		if err != nil {
			return nil, nil, locate(c, err)
		}
		if step.SkipsPause {
			c.Spec.Note(rollout.CodePauseSkipped, "no old pod can keep the traffic, so the new revision gets all of it", "give the live service a minimum of one pod first, and room for another")
		} else if step.Outage && c.IsRaw() && !c.State.Recreates {
			c.Spec.Field(workload.StrategyField).Note(rollout.CodeStrategyStopsAll, "it stays, and may stop all old pods before a new one is ready", "remove it, or give the policy a MinReady")
		}
		// Deployments that one write starts surge at the same time.
		for _, later := range s.Staged()[i+1:] {
			if s.SharedChange && step.DeploymentStrategy != nil {
				surge, _, _ := workload.Fenceposts(step.DeploymentStrategy, step.Pods)
				later.Reserve(c, surge)
			}
		}
		orders = append(orders, backend.Order{Component: c, Step: step})
	}
	return s, orders, nil
}

// locate makes an error of package rollout name what the adapter's caller has passed.
func locate(c *observe.Component, err error) error {
	places := map[string]string{
		"state.Now": "options.Now", "state.Capacity": "options.Capacity", "goal.MinReplicas": c.Bounds().Path().String(), "goal.MaxReplicas": c.Bounds().Path().String(),
		"goal.DeploymentStrategy": c.Spec.Field(workload.StrategyField).Path().String(), "state.Recreates": c.Meta.Field("name").Path().String(),
		"state.ScaledByOthers": c.Desired.Annotations().Key(workload.AutoscalerAnnotation).Path().String(),
	}
	c.Desired.Take(nil, err, func(path string) string { return cmp.Or(places[path], path) })
	return c.Desired.Err()
}
