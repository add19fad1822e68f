package platform

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout/internal/listed"
	"github.com/berth/berth/rollout/internal/newpod"
)

// This file has what is true of an InferenceService in both modes. For any other kind its functions do nothing.

// onKServe reports whether the service is an InferenceService.
func (s *Service) onKServe() bool { return s.Desired.Kind == workload.InferenceService }

// NameOf stands for a component where it has no revision to name.
func (s *Service) NameOf(component berth.Component) string {
	return s.Desired.Name() + "-" + string(component)
}

// modeInForce returns the live service's mode, which it keeps for good.
func (s *Service) modeInForce() berth.Mode {
	mode := s.Desired.Templates[0].Mode
	if s.Live == nil || !s.onKServe() {
		return mode
	}
	live, asked := workload.ModeOf(s.Live, nil, s.Cluster.KServe.DefaultMode), s.Desired.Annotations().Key(workload.ModeAnnotation)
	if asked.Exists() && live != mode {
		asked.Forbid("a live service cannot change its mode; deploy it under another name")
	} else if mode == berth.RawDeployment && live == berth.Serverless && len(s.seen.Labelled(workload.KnativeService.Kind, nil)) == 0 {
		s.Desired.Fail(field.Invalid(s.Desired.PathOf("cluster", "defaultMode"), string(mode), "the live service is Serverless, and Knative's objects were not read; give Serverless"))
	}
	return live
}

func (s *Service) findSharedChanges() {
	if s.Live == nil || !s.onKServe() {
		return
	}
	for _, entries := range []object.Node{s.Desired.Labels(), s.Desired.Annotations()} {
		wanted, have := entries.Strings(), entries.In(s.Live).Strings()
		for _, key := range workload.NeverOnPods {
			delete(wanted, key)
			delete(have, key)
		}
		if s.mode != berth.RawDeployment {
			delete(wanted, workload.VisibilityLabel)
			delete(have, workload.VisibilityLabel)
		}
		s.SharedChange = s.SharedChange || !maps.Equal(wanted, have)
	}
	wanted := s.Desired.Doc
	if s.Policy.Aborts() {
		wanted = s.Live
	}
	if s.Policy.Aborts() && s.HasRecord() {
		// A component that the rollout has added has nothing to go back to, and just goes.
		wanted = s.Earlier
		s.Components = slices.DeleteFunc(s.Components, func(c *Component) bool { return !c.Spec.In(wanted).Exists() })
	}
	for _, role := range s.Desired.Kind.Components {
		if spec := s.Live.Field("spec", string(role)); spec.Exists() && !spec.In(wanted).Exists() {
			s.Unwanted = append(s.Unwanted, role)
		}
	}
}

// NeedsDefaultMode reports whether a service leaves its mode to KServe's settings.
func NeedsDefaultMode(w *workload.Workload) bool {
	return w.Kind == workload.InferenceService && !w.Annotations().Key(workload.ModeAnnotation).Exists()
}

// RunsOnKnative reports whether Knative's settings bear on a service.
func RunsOnKnative(w *workload.Workload, defaultMode berth.Mode) bool {
	if w.Kind == workload.InferenceService {
		return workload.ModeOf(w.Doc, nil, defaultMode) != berth.RawDeployment
	}
	return !w.Templates[0].IsRaw()
}

// runsRaw reports whether a listed service, which may be nil, runs without Knative.
func (s *Service) runsRaw(service *object.Doc) bool {
	if service == nil || !s.onKServe() {
		return service != nil && s.Desired.Templates[0].IsRaw()
	}
	return workload.ModeOf(service, nil, s.Cluster.KServe.DefaultMode) == berth.RawDeployment
}

// checkKServe refuses what cannot be rolled out in either mode, and reports whether there was none of that.
func (c *Component) checkKServe() bool {
	c.checkMultiNode()
	canary, canaries := c.Spec.Field(workload.CanaryField), c.Desired.Field("spec", "canary")
	switch {
	case c.Mode == berth.ModelMesh && c.Component() == berth.Predictor:
		c.Spec.Forbid("a ModelMesh predictor has no pods of its own to roll out")
	case canary.Int(100) != 100:
		canary.Forbid("the rollout sets this itself; " + usePause)
	case len(canaries.Items()) > 0 || c.Live != nil && len(canaries.In(c.Live).Items()) > 0:
		canaries.Forbid("KServe runs these canaries' pods by itself, and takes them from the predictor's; remove them from the manifest and from the live service first")
	case workload.Stopped(c.Desired.Doc):
		c.Desired.Annotations().Key(workload.StopAnnotation).Forbid("a stopped service has no pods to roll out")
	default:
		return true
	}
	return false
}

func (c *Component) checkMultiNode() {
	workers := c.Spec.Field("workerSpec")
	switch {
	case c.Stored != nil && workers.Exists() != workers.In(c.Live).Exists():
		workers.Forbid("a live predictor cannot gain or lose its workers in stages; deploy it under another name")
	case c.Leads && !c.IsRaw():
		workers.Forbid("multi-node workers run only in RawDeployment mode")
	case !c.Leads && c.Desired.Templates[0].Leads:
		c.Spec.Forbid("each write for it would replace all pods of the multi-node predictor; make it a service of its own")
	}
}

// sizeWorkers counts a multi-node predictor's pods anew, by the runtime that the cluster has.
func (s *Service) sizeWorkers() (runtimeFound bool) {
	templates := s.Desired.Templates
	if !s.onKServe() || !templates[0].Leads {
		return false
	}
	runtime := newpod.RuntimeOf(templates[0], s.seen)
	workload.SizeWorkers(&templates[0], &templates[1], runtime)
	return runtime != nil
}

func (c *Component) isRenamed() bool {
	return c.Stored != nil && c.Meta.Field("name").Text() != c.Stored.Meta.Field("name").Text()
}

// kservePods returns the identity of the pods that KServe makes. It is zero for a name that the cluster refuses.
func (c *Component) kservePods(generation int64) placement.Pods {
	builder := placement.InferenceService(c.Desired.Name()).Component(c.Component()).Mode(c.Mode)
	pods, _ := builder.PredictorName(c.Meta.Field("name").Text()).Labels(c.Labels()).Generation(generation).Build()
	return pods
}

// runsModelOf reports whether a Knative template has the images and the model of a KServe component.
func runsModelOf(made, component workload.Template) bool {
	source := made.Annotation("internal.serving.kserve.io/storage-initializer-sourceuri")
	if uri := component.Spec.Field(component.Model(), "storageUri"); component.Model() != "" && uri.Exists() && source.Exists() && source.Text() != uri.Text() {
		return false
	}
	containers := object.PodSpec(made.Spec).Containers
	return !slices.ContainsFunc(component.Pod().Spec.Containers, func(wanted corev1.Container) bool {
		return wanted.Image != "" && !slices.ContainsFunc(containers, func(c corev1.Container) bool { return c.Image == wanted.Image })
	})
}

// droppedComponent is a component that has left the spec of an InferenceService. KServe leaves its pods running.
type droppedComponent struct {
	role berth.Component
	// runners are its Knative Service or its Deployment, unless that is deleted.
	runners []*object.Doc
	hasPods bool
}

// dropped returns the first such component of which something is left.
func (s *Service) dropped() (_ droppedComponent, found bool) {
	if !s.onKServe() || s.Live == nil {
		return droppedComponent{}, false
	}
	kind := workload.KnativeService.Kind
	if s.mode == berth.RawDeployment {
		kind = workload.Deployment.Kind
	}
	for _, role := range s.Desired.Kind.Components {
		if s.Live.Field("spec", string(role)).Exists() || s.Final.Field("spec", string(role)).Exists() {
			continue
		}
		selector := workload.Template{Kind: workload.InferenceService, Role: string(role)}.Selector(s.Desired.Name())
		dropped := droppedComponent{role, slices.DeleteFunc(s.seen.Labelled(kind, selector), listed.IsGone), len(s.seen.PodsWith(selector)) > 0}
		if len(dropped.runners) > 0 || dropped.hasPods {
			return dropped, true
		}
	}
	return droppedComponent{}, false
}

// dropUnwanted takes the components that the service is not to end with out of the live one.
func (s *Service) dropUnwanted() []berth.Write {
	return s.edit(func(draft *object.Doc) {
		for _, role := range s.Unwanted {
			draft.Field("spec", string(role)).Delete()
		}
	})
}
