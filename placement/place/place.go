// Package place applies a [placement.Spread] and a [placement.Budget] to a serving workload of any known kind: a Knative
// Service, an InferenceService, an LLMInferenceService, a Deployment, a StatefulSet or a LeaderWorkerSet.
//
// Objects are typed, of any release, or unstructured. Another kind is refused by name.
package place

import (
	"strings"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/internal/adapter"
	"github.com/berth/berth/placement/isvcplacement"
	"github.com/berth/berth/placement/ksvcplacement"
)

// Options is what cannot be read from the object. The zero value suits a new one on a stock cluster.
type Options struct {
	// Live is the object as the cluster has it, or nil if it has none.
	Live runtime.Object
	// Related are the LLMInferenceServiceConfigs and ServingRuntimes that KServe merges into the object. Other kinds are passed over.
	Related []runtime.Object
	// LiveGeneration is as in package ksvcplacement, and the rest as in isvcplacement.
	LiveGeneration  int64
	DefaultMode     berth.Mode
	DefaultSuffix   bool
	RuntimeLabels   map[string]string
	KnativeFeatures map[string]string
}

func (o Options) knative() ksvcplacement.Options {
	return ksvcplacement.Options{Live: o.Live, LiveGeneration: o.LiveGeneration, KnativeFeatures: o.KnativeFeatures}
}

func (o Options) kserve() isvcplacement.Options {
	return isvcplacement.Options{Live: o.Live, DefaultMode: o.DefaultMode, DefaultSuffix: o.DefaultSuffix, RuntimeLabels: o.RuntimeLabels, KnativeFeatures: o.KnativeFeatures}
}

// Apply merges the constraints into each template, as [placement.Spread.Apply] does, and writes no label. Of pods that
// work in groups the leaders are spread, and a colocation takes the workers along. Call it after all other changes.
func Apply(obj runtime.Object, spread placement.Spread, options Options) (berth.Findings, error) {
	kind, err := workload.KindOf(obj, workload.Serving, "spread")
	switch {
	case err != nil:
		return nil, err
	case kind == workload.KnativeService:
		return ksvcplacement.Apply(obj, spread, options.knative())
	case kind == workload.InferenceService:
		return isvcplacement.Apply(obj, spread, options.kserve())
	}
	w, err := open(obj, options)
	if err != nil {
		return nil, err
	}
	for _, t := range w.Templates {
		job := adapter.Job{Template: t, Spread: spread, Pods: func(int64) (placement.Pods, error) { return labelled(t).Build() }}
		if t.Follows {
			job.Spread = placement.Spread{} // Its own constraints still get their selector.
		}
		job.Run()
	}
	return w.Commit()
}

func open(obj runtime.Object, options Options) (*workload.Workload, error) {
	kind, err := workload.KindOf(obj, workload.Serving, "spread")
	if err != nil {
		return nil, err
	}
	w, err := kind.Open(obj, workload.Options{Live: options.Live, DefaultMode: options.DefaultMode, Related: options.Related})
	if err != nil || kind == workload.InferenceService {
		return w, err
	}
	for _, reference := range w.Unseen {
		reference.Note(placement.CodeSelectorMayMatchNothing, "it may add workers or a prefill part, whose pods have other labels than are selected here",
			"write worker, prefill and parallelism in the service itself, and pass the config as a related object")
	}
	return w, nil
}

func labelled(t workload.Template) placement.LabelledBuilder {
	builder := placement.Labelled(t.Identity).Labels(t.PodLabels()).RevisionKey(t.RevisionKey)
	if t.Group != nil && !t.Follows && t.Mode == "" {
		return builder.InGroups(t.Group.Size, t.Group.LeaderKey, t.Group.LeaderValue)
	}
	return builder
}

// Role is one pod template of a workload, and the pods that it will make.
type Role struct {
	// Name is empty for an object's only template. Otherwise it is, for example, predictor, leader or prefill-worker.
	Name string
	// ChildKind and ChildName name the object that runs the pods, for an LLMInferenceService.
	ChildKind, ChildName string
	// Groups is how many groups there are at least, and Size the template's pods in each.
	Groups, Size int
	// Labels are those of the pods that are known beforehand.
	Labels map[string]string
	Pods   placement.Pods
}

// Roles returns the pods that the object has, or that writing it will give. Call it after Apply.
func Roles(obj runtime.Object, options Options) ([]Role, error) {
	w, err := open(obj, options)
	if err != nil {
		return nil, err
	}
	var roles []Role
	for _, t := range w.Templates {
		if t.Mode != berth.ModelMesh {
			roles = append(roles, roleOf(obj, t, options))
		}
	}
	return check.Built(roles, w.Problems)
}

func roleOf(obj runtime.Object, t workload.Template, options Options) Role {
	role := Role{Name: t.Role, ChildName: t.Child.Name, Groups: t.Groups, Size: t.Size, Labels: t.PodLabels()}
	if t.Child.Kind != nil {
		role.ChildKind = t.Child.Kind.Name
	}
	var err error
	switch {
	case t.Identity != nil:
		role.Pods, err = labelled(t).Build()
	case t.Kind == workload.KnativeService:
		role.Pods, err = ksvcplacement.Pods(obj, options.knative())
	default:
		role.Pods, err = isvcplacement.Pods(obj, t.Component(), options.kserve())
	}
	if t.Record(nil, err); err != nil {
		return Role{}
	}
	role.Labels = labels.Merge(role.Labels, role.Pods.StableLabels())
	if app := role.Pods.AppLabel(); app != "" {
		role.Labels["app"] = app
	}
	return role
}

// Budgets returns a PodDisruptionBudget for each role, as [placement.Budget.For] does, named after the object and the
// role. No pod is under two of them. A LeaderWorkerSet's leaders and workers share one, which counts whole groups.
func Budgets(obj runtime.Object, budget placement.Budget, options Options) ([]*policyv1.PodDisruptionBudget, berth.Findings, error) {
	w, err := open(obj, options)
	if err != nil {
		return nil, nil, err
	}
	var budgets []*policyv1.PodDisruptionBudget
	for _, t := range w.Templates {
		role, replicas := t.Role, t.Groups*t.Size
		switch together := t.Group != nil && t.Mode == ""; {
		case t.Mode == berth.ModelMesh, together && t.Follows:
			continue
		case together:
			role, replicas = t.Group.Name, t.Groups
		}
		if pods := roleOf(obj, t, options).Pods; w.Err() == nil {
			made, findings, err := budget.For(pods, metav1.ObjectMeta{Name: strings.TrimSuffix(w.Name()+"-"+role, "-"), Namespace: w.Namespace()}, replicas)
			w.Take(findings, err, func(path string) string { return path })
			budgets = append(budgets, made)
		}
	}
	if err := w.Err(); err != nil {
		return nil, nil, err
	}
	return budgets, w.Findings, nil
}
