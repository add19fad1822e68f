package platform

import (
	"cmp"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// raw is the deployer of a component of an InferenceService in RawDeployment mode. Its bounds and strategy restart no pod.
type raw struct{ *Component }

func (k raw) check() {
	if k.checkKServe() && k.BehindRouter && !isScaledByBounds(k.Template) {
		k.Desired.Annotations().Key(workload.AutoscalerAnnotation).Forbid("under this class the pods do not follow minReplicas, so they cannot be staged behind a router; use hpa")
	}
}

func isScaledByBounds(t workload.Template) bool {
	class := t.Annotations()[workload.AutoscalerAnnotation]
	return class != "none" && class != "external"
}

func (k raw) boundsField() object.Node { return k.Spec.Field("minReplicas") }

func (k raw) bounds(fewest, most int) (int, int) {
	if k.IsMultiNode() {
		return 1, 1
	}
	return fewest, most
}

// scalesToZero reports whether a template's autoscaler may take its last pod. KServe's own keeps one.
func scalesToZero(t workload.Template) bool {
	fewest, _ := t.Bounds()
	return fewest == 0 && t.Annotations()[workload.AutoscalerAnnotation] == "keda"
}

func (k raw) passedOnTo(service string) *object.Doc {
	if deployments := k.deploymentsOf(service); len(deployments) > 0 && !k.IsMultiNode() {
		return deployments[0]
	}
	return nil
}

func (k raw) dryRun() *object.Doc {
	if k.IsMultiNode() {
		return nil
	}
	made, selector := k.madeByKServe(workload.Deployment.Kind), map[string]string{"app": "dry-run"}
	made.Field("spec", "selector", "matchLabels").Set(selector)
	made.Field("spec", "strategy").Set(k.Strategy().Raw())
	workload.TemplateOf(made).Meta.Field("labels").SetStrings(labels.Merge(k.Labels(), selector))
	return made
}

func (k raw) addLabels(all map[string]string) {
	maps.Copy(all, k.Selector(k.Desired.Name()))
	all["app"] = k.kservePods(k.newGeneration()).AppLabel()
}

func (k raw) objects() []string {
	all := []string{"replicasets.apps"}
	if k.Stored == nil || k.isRenamed() {
		all = append(all, "deployments.apps", "services", "endpoints")
	}
	if k.Stored == nil && cmp.Or(k.Annotations()[workload.AutoscalerAnnotation], "hpa") == "hpa" {
		all = append(all, "horizontalpodautoscalers.autoscaling")
	}
	return all
}

func (k raw) steer(draft *object.Doc, step rollout.Step) {
	if !k.IsMultiNode() {
		holdBounds(k.In(draft), step)
		k.In(draft).Strategy().Set(step.DeploymentStrategy)
	}
}

func holdBounds(t workload.Template, step rollout.Step) {
	t.SetBounds(step.Pods, max(step.Pods, step.MaxPods))
}

func (k raw) deploymentsOf(service string) []*object.Doc {
	return k.seen.Labelled(workload.Deployment.Kind, k.Selector(service))
}

func (raw) strategyOf(deployment *object.Doc) object.Node {
	return deployment.Field("spec", "strategy")
}

func (k raw) boundsIn(stored workload.Template) (fewest, most int) {
	if k.IsMultiNode() {
		return 1, 1
	}
	fewest, most = stored.Bounds()
	if !scalesToZero(stored) {
		fewest = max(fewest, 1)
	}
	return fewest, max(fewest, most, 1)
}

func (k raw) hasFinalBounds() bool {
	return k.Stored != nil && (k.IsMultiNode() || k.In(k.Final).SameBounds(*k.Stored))
}

func (k raw) describeScaling() {
	// KServe gives a multi-node predictor's workers a full surge under any rolling strategy.
	if own := k.OwnStrategy(); !k.IsMultiNode() || own.Type == appsv1.RecreateDeploymentStrategyType {
		k.Goal.DeploymentStrategy = own
	}
	if k.Stored != nil {
		class := k.Stored.Annotations()[workload.AutoscalerAnnotation]
		k.State.ScalesWithTemplate, k.State.ScaledByOthers = class == "none", class == "external"
		k.State.Recreates = k.isRenamed()
	}
}

func (k raw) takeOver() {
	k.Written = k.hasOurStamp() || !slices.ContainsFunc(k.deploymentsOf(k.Desired.Name()), hasOutdatedPods)
}

// Cut records on a Deployment what it ran before a rollout scaled it down. In the
// InferenceService it would restart the pods. KServe drops it when the template changes.
type Cut struct {
	// Goal is the digest of the template for which it was made.
	Goal       string `json:"goal"`
	From       int    `json:"from"`
	To         int    `json:"to"`
	Autoscaled bool   `json:"autoscaled,omitempty"`
}

func (k raw) scale(step rollout.Step, current *object.Doc) (writes []berth.Write) {
	if !k.Written && current != nil {
		old := k.State.Revisions[0]
		running := min(old.Ready+old.Starting, old.MaxReplicas)
		cut := Cut{Goal: k.digest, From: max(old.PeakReplicas, old.MinReplicas, running), To: step.Pods, Autoscaled: old.Autoscaled || running > old.MinReplicas}
		writes = current.PatchAnnotations(func(annotations object.Node) { annotations.Key(record.Cut).Set(record.Encode(cut)) })
	}
	return append(writes, k.edit(func(draft *object.Doc) { holdBounds(k.In(draft), step) })...)
}

func (k raw) release(draft *object.Doc) {
	k.In(draft).Spec.Field("minReplicas").Take(k.Final)
	k.In(draft).Spec.Field("maxReplicas").Take(k.Final)
}
