package backend

import (
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/tree"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/observe"
)

// knative writes to a Knative Service.
type knative struct{ *observe.Component }

func traffic(service *object.Doc) object.Node { return service.Field("spec", "traffic") }

func (k knative) create(step rollout.Step) []berth.Write {
	return k.Live.Patch(func(draft *object.Doc) {
		t := k.In(draft)
		t.Entry.Set(k.Entry.Raw())
		t.KeepServiceLinks(*k.Stored)
		t.Annotation(record.Goal).Set(k.Stamp)
		startWith(Order{Component: k.Component, Step: step}, draft)
		k.addMetadata(draft)
		if traffic(draft).Set(k.FinalTraffic("")); step.FromRevision != "" {
			traffic(draft).Set(k.targets(map[string]int{step.FromRevision: 100}, true))
		}
		keepApplied(k.Service, draft, t.Meta, traffic(draft))
	})
}

func (k knative) addMetadata(draft *object.Doc) {
	for _, entry := range k.MissingMetadata() {
		entry.In(draft).Set(entry.Text())
	}
}

func (k knative) route(percents map[string]int) []berth.Write {
	return k.Live.Patch(func(draft *object.Doc) { traffic(draft).Set(k.targets(percents, false)) })
}

// targets returns the traffic for the percents. Naming a revision that is not ready freezes the route,
// so at 0% the latest one is reached as the latest, and any other without a ready pod is left out.
func (k knative) targets(percents map[string]int, reachLatest bool) (list []observe.Target) {
	for _, name := range tree.SortedKeys(percents) {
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
	busiest := slices.MaxFunc(append(tree.SortedKeys(percents), ""), func(a, b string) int { return percents[a] - percents[b] })
	for _, t := range k.FinalTraffic("") {
		if t.Tag != "" {
			list = append(list, observe.NewTarget(busiest, 0, t.Tag))
		}
	}
	return list
}

// settle makes the spec say what runs, without another revision: a template that
// names an existing revision with the same pod adopts it, whatever its annotations.
func (k knative) settle(r *observe.Revision) []berth.Write {
	if r.Replaced {
		return nil
	}
	return k.Live.Patch(func(draft *object.Doc) {
		t := k.In(draft)
		if r.Prevails && r.Percent == 100 {
			k.addMetadata(draft)
		}
		if r.NeedsTraffic {
			traffic(draft).Set(k.FinalTraffic(r.Name))
		}
		if !r.NeedsName {
			return
		}
		left := []object.Node{t.Meta, traffic(draft)}
		// Knative adopts only on an equal spec, and a revision gets defaults that an updated service does not.
		if t.Spec.Set(r.Doc.Field("spec").Raw()); !r.Prevails {
			restoreMetadata(t, r)
			left[0] = t.Entry
		}
		setScaling(t.Meta.Field("annotations"), r.Final)
		t.Meta.Field("name").Set(r.Name)
		t.Annotation(record.Adoption).Set(record.Encode(workload.Adoption{Revision: r.Name, Generation: k.LastGeneration("") + 1}))
		keepApplied(k.Service, draft, left...)
	})
}

// restoreMetadata writes that of the template from which an old revision was made.
func restoreMetadata(t workload.Template, r *observe.Revision) {
	for _, name := range []string{"labels", "annotations"} {
		entries := r.Doc.Field("metadata", name).Strings()
		maps.DeleteFunc(entries, func(key, _ string) bool {
			return key == record.Unpinned || strings.HasPrefix(key, "serving.knative.dev/") && key != "serving.knative.dev/progress-deadline"
		})
		t.Meta.Field(name).SetStrings(entries)
	}
}
