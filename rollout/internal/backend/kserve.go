package backend

import (
	"strconv"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/observe"
)

// kserve writes to a component of an InferenceService.
type kserve struct{ *observe.Component }

// startComponents writes the desired components into the live service, in either mode.
func startComponents(first Order, along []Order) []berth.Write {
	return first.Live.Patch(func(draft *object.Doc) {
		if first.SharedChange {
			writeShared(first.Service, draft)
		}
		var left []object.Node
		for _, order := range append([]Order{first}, along...) {
			t := order.In(draft)
			t.Spec.Set(order.Spec.Raw())
			t.Annotation(record.Goal).Set(order.Stamp)
			if t.Spec.Field(workload.CanaryField).Delete(); order.FromRevision != "" {
				t.Spec.Field(workload.CanaryField).Set(0)
			}
			switch {
			case order.IsMultiNode():
				// No later write may take it back, so only what is needed is changed.
				if strategy := order.DeploymentStrategy; strategy != nil && strategy.RollingUpdate == nil {
					t.Strategy().Set(strategy)
				}
			case order.IsRaw():
				holdDeployment(t, order.Step)
				t.Spec.Field(workload.StrategyField).Set(order.DeploymentStrategy)
			default:
				startWith(order, draft)
			}
			if t.Component() == berth.Predictor {
				draft.Annotations().Key("modelFormat").Delete() // The webhook sets it, but only if it is absent.
			}
		}
		for _, c := range first.Components {
			for _, name := range append([]string{workload.CanaryField}, workload.BoundFields...) {
				left = append(left, c.Spec.Field(name))
			}
		}
		keepApplied(first.Service, draft, left...)
	})
}

func writeShared(s *observe.Service, draft *object.Doc) {
	annotations := s.Desired.Annotations().Strings()
	for _, key := range []string{workload.ModeAnnotation, workload.LastApplied} {
		annotations = record.Put(annotations, key, s.Live.Annotations().Key(key).Text())
	}
	draft.Annotations().SetStrings(annotations)
	draft.Labels().SetStrings(s.Desired.Labels().Strings())
	dropUnwanted(s, draft)
}

// DropUnwanted takes the components that the desired service lacks out of the live one.
func DropUnwanted(s *observe.Service) []berth.Write {
	return s.Live.Patch(func(draft *object.Doc) { dropUnwanted(s, draft) })
}

func dropUnwanted(s *observe.Service, draft *object.Doc) {
	for _, component := range s.Unwanted {
		draft.Field("spec", string(component)).Delete()
	}
}

// startWith changes no more than it must, since the spec keeps it for good.
func (k kserve) startWith(t workload.Template, pods int) {
	t.Spec.Field("minReplicas").Set(pods)
	if k.Bound(k.Annotations(), workload.InitialScale) > pods {
		t.Annotation(workload.InitialScale).Set(strconv.Itoa(pods))
	}
	// Knative refuses one below the minimum.
	if activation := k.Bound(k.Annotations(), workload.ActivationScale); activation > 0 && activation < pods {
		t.Annotation(workload.ActivationScale).Set(strconv.Itoa(pods))
	}
}

func (k kserve) setCanary(percent any) []berth.Write {
	return k.Live.Patch(func(draft *object.Doc) { k.In(draft).Spec.Field(workload.CanaryField).Set(percent) })
}

func (k kserve) route(percents map[string]int) []berth.Write {
	return k.setCanary(k.CanaryFor(percents))
}

// nudge touches the spec of a service whose controller is backing off after a full quota.
func (k kserve) nudge() []berth.Write { return k.setCanary(100) }

func (k kserve) settle(r *observe.Revision) []berth.Write {
	if !r.Prevails || !k.IsNudged() {
		return nil
	}
	return k.setCanary(nil)
}
