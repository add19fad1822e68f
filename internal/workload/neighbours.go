package workload

import (
	"maps"

	batchv1 "k8s.io/api/batch/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/tree"
)

// The related objects that scale a workload, guard its pods, or make pods like them.
var (
	autoscalerKinds = []object.Kind{
		{APIVersion: "autoscaling/v2", Name: "HorizontalPodAutoscaler", GoPackage: "api/autoscaling/v2"},
		{APIVersion: "autoscaling/v1", Name: "HorizontalPodAutoscaler", GoPackage: "api/autoscaling/v1"},
	}
	budgetKind    = object.Kind{APIVersion: "policy/v1", Name: "PodDisruptionBudget", GoPackage: "api/policy/v1"}
	daemonSetKind = object.Kind{APIVersion: "apps/v1", Name: "DaemonSet", GoPackage: "api/apps/v1"}
	cronJobKind   = object.Kind{APIVersion: "batch/v1", Name: "CronJob", GoPackage: "api/batch/v1"}
)

// Bounds are the fewest and the most replicas that an autoscaler gives.
type Bounds struct{ Fewest, Most int }

func indexAutoscalers(c *Catalog, x *index[Bounds]) {
	for _, doc := range c.open(&x.Report, autoscalerKinds...) {
		spec := doc.Field("spec")
		target := spec.Field("scaleTargetRef", "kind").Text() + "/" + spec.Field("scaleTargetRef", "name").Text()
		x.add(doc.Namespace(), target, boundsIn(spec))
	}
}

func boundsIn(spec object.Node) Bounds {
	fewest := countIn(spec.Field("minReplicas"))
	return Bounds{fewest, max(countIn(spec.Field("maxReplicas")), fewest)}
}

// bounds returns those of the workload's related autoscaler, or else its replicas.
func (w *Workload) bounds() Bounds {
	replicas := countIn(w.Field("spec", "replicas"))
	if found := w.related.autoscalers.get(w, indexAutoscalers).find(w.Namespace(), w.Kind.Name+"/"+w.Name()); len(found) > 0 {
		return Bounds{found[0].Fewest, max(found[0].Most, replicas)}
	}
	return Bounds{replicas, replicas}
}

// Budget is a PodDisruptionBudget that Berth has not labelled as its own.
type Budget struct {
	Name     string
	Spec     policyv1.PodDisruptionBudgetSpec
	selector labels.Selector
}

func labelKey(key, value string) string { return key + "=" + value }

// indexBudgets files each under its name, and under the rarest label that it asks for.
func indexBudgets(c *Catalog, x *index[Budget]) {
	docs, uses := c.open(&x.Report, budgetKind), map[string]int{}
	for _, doc := range docs {
		for key, value := range doc.Field("spec", "selector", "matchLabels").Strings() {
			uses[labelKey(key, value)]++
		}
	}
	for _, doc := range docs {
		if doc.Labels().Key(record.BudgetOf).Exists() {
			continue
		}
		budget := Budget{Name: doc.Name(), Spec: object.Get[policyv1.PodDisruptionBudgetSpec](doc.Field("spec"))}
		var err error
		if budget.selector, err = metav1.LabelSelectorAsSelector(budget.Spec.Selector); err != nil {
			x.Fail(check.Selector(doc.Field("spec", "selector").Path(), budget.Spec.Selector)...)
			continue
		}
		rarest := rarestLabel(doc.Field("spec", "selector", "matchLabels").Strings(), func(label string) int { return uses[label] })
		x.add(doc.Namespace(), rarest, budget)
		x.add(doc.Namespace(), nameKey(budget.Name), budget)
	}
}

func nameKey(name string) string { return "/" + name }

// rarestLabel returns "" if there is no label.
func rarestLabel(set map[string]string, uses func(label string) int) (rarest string) {
	for _, key := range tree.SortedKeys(set) {
		if label := labelKey(key, set[key]); rarest == "" || uses(label) < uses(rarest) {
			rarest = label
		}
	}
	return rarest
}

// UsersBudget returns a related one that selects pods with these labels, or else that has this name.
func (w *Workload) UsersBudget(name string, podLabels map[string]string) (_ Budget, found bool) {
	budgets := w.related.budgets.get(w, indexBudgets)
	keys := []string{""}
	for _, key := range tree.SortedKeys(podLabels) {
		keys = append(keys, labelKey(key, podLabels[key]))
	}
	for _, key := range keys {
		for _, budget := range budgets.find(w.Namespace(), key) {
			if budget.selector.Matches(labels.Set(podLabels)) {
				return budget, true
			}
		}
	}
	if namesakes := budgets.find(w.Namespace(), nameKey(name)); len(namesakes) > 0 {
		return namesakes[0], true
	}
	return Budget{}, false
}

// Neighbour is a related workload whose user chooses its pods' labels.
type Neighbour struct {
	Kind, Name string
	Labels     map[string]string
}

func indexNeighbours(c *Catalog, x *index[*Neighbour]) {
	// Their faults are no reason to refuse another workload.
	for _, doc := range c.open(new(check.Report), Deployment.Kind, StatefulSet.Kind, Job.Kind, daemonSetKind, cronJobKind) {
		spec := doc.Field("spec")
		if doc.Kind == cronJobKind {
			spec = spec.Field("jobTemplate", "spec")
		}
		neighbour := &Neighbour{Kind: doc.Kind.Name, Name: doc.Name(), Labels: map[string]string{}}
		maps.Copy(neighbour.Labels, spec.Field("template", "metadata", "labels").Strings())
		if doc.Kind == cronJobKind || doc.Kind == Job.Kind {
			neighbour.Labels[batchv1.JobNameLabel] = doc.Name()
		}
		for key, value := range neighbour.Labels {
			x.add(doc.Namespace(), labelKey(key, value), neighbour)
		}
	}
}

// Neighbours returns up to so many other workloads whose pods have all of these labels.
func (w *Workload) Neighbours(selector map[string]string, most int) (found []*Neighbour) {
	neighbours := w.related.neighbours.get(w, indexNeighbours)
	rarest := rarestLabel(selector, func(label string) int { return len(neighbours.find(w.Namespace(), label)) })
	matcher := labels.SelectorFromSet(selector)
	for _, neighbour := range neighbours.find(w.Namespace(), rarest) {
		isSelf := neighbour.Kind == w.Kind.Name && neighbour.Name == w.Name()
		if !isSelf && matcher.Matches(labels.Set(neighbour.Labels)) {
			found = append(found, neighbour)
		}
		if len(found) == most {
			break
		}
	}
	return found
}
