package backend

import (
	"slices"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/observe"
)

// knative writes to a Knative Service.
type knative struct{ *observe.Component }

func traffic(service *object.Doc) object.Node { return service.Field("spec", "traffic") }

func (k knative) create(step rollout.Step) []berth.Write {
	return editAndPark(k.Service, []Order{{Component: k.Component, Step: step}}, func(draft *object.Doc) {
		apply(k.Service, draft, k.Component)
		if traffic(draft).Set(k.FinalTraffic()); step.FromRevision != "" {
			traffic(draft).Set(k.targets(map[string]int{step.FromRevision: 100}, true))
		}
	})
}

func (k knative) route(percents map[string]int) []berth.Write {
	return edit(k.Service, func(draft *object.Doc) { traffic(draft).Set(k.targets(percents, false)) })
}

// targets returns the traffic for the percents. Naming a revision that is not ready freezes the route,
// so at 0% the latest one is reached as the latest, and any other without a ready pod is left out.
func (k knative) targets(percents map[string]int, reachLatest bool) (list []observe.Target) {
	for _, name := range sorted.Keys(percents) {
		if r := k.Revision(name); percents[name] > 0 || r != nil && r.Ready > 0 && r.IsReady {
			list = append(list, observe.NewTarget(name, percents[name], ""))
		} else if name == k.Route.LatestCreated && !k.Policy.Aborts() {
			reachLatest = true
		}
	}
	if reachLatest {
		list = append(list, observe.NewTarget("", 0, ""))
	}
	// Meanwhile each tag's address leads to the revision with most of the traffic.
	busiest := slices.MaxFunc(append(sorted.Keys(percents), ""), func(a, b string) int { return percents[a] - percents[b] })
	for _, t := range k.FinalTraffic() {
		if t.Tag != "" {
			list = append(list, observe.NewTarget(busiest, 0, t.Tag))
		}
	}
	return list
}
