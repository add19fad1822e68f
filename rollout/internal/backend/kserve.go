package backend

import (
	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/observe"
)

// kserve writes to a component of an InferenceService.
type kserve struct{ *observe.Component }

// startComponents writes the desired components into the live service, in either mode.
func startComponents(orders []Order) []berth.Write {
	var starting []*observe.Component
	for _, order := range orders {
		starting = append(starting, order.Component)
	}
	return editAndPark(orders[0].Service, orders, func(draft *object.Doc) {
		apply(orders[0].Service, draft, starting...)
		for _, order := range orders {
			switch t := order.In(draft); {
			case order.IsMultiNode():
			case order.IsRaw():
				holdDeployment(t, order.Step)
				t.Strategy().Set(order.DeploymentStrategy)
			case order.FromRevision != "":
				t.Spec.Field(workload.CanaryField).Set(0)
			default:
				t.Spec.Field(workload.CanaryField).Delete()
			}
		}
	})
}

func (k kserve) setCanary(percent any) []berth.Write {
	return edit(k.Service, func(draft *object.Doc) { k.In(draft).Spec.Field(workload.CanaryField).Set(percent) })
}

func (k kserve) route(percents map[string]int) []berth.Write {
	return k.setCanary(k.CanaryFor(percents))
}

// nudge touches the spec of a service whose controller is backing off after a full quota.
func (k kserve) nudge() []berth.Write { return k.setCanary(100) }
