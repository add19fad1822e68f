package workload

import (
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/sorted"
)

// The kinds with pods that Berth does not change.
var (
	daemonSetKind = object.Kind{APIVersion: "apps/v1", Name: "DaemonSet", GoPackage: "api/apps/v1"}
	cronJobKind   = object.Kind{APIVersion: "batch/v1", Name: "CronJob", GoPackage: "api/batch/v1"}
)

// Neighbour is a pod template of a related workload.
type Neighbour struct {
	Kind, Name string
	// Labels are those of its pods that are known beforehand.
	Labels map[string]string
	// owner has the kind and the name of what made the workload.
	owner [2]string
}

// BudgetName returns the usual name of the PodDisruptionBudget for a template's pods.
func (t Template) BudgetName() string {
	role := t.Role
	if t.WorksInGroups() {
		role = t.Group.Name
	}
	return strings.TrimSuffix(t.Doc().Name()+"-"+role, "-")
}

// indexNeighbours files each under its pods' labels, and under its budget's name. Their faults are no reason to refuse another workload.
func indexNeighbours(c *Catalog, x *index[*Neighbour]) {
	add := func(doc *object.Doc, podLabels map[string]string) *Neighbour {
		neighbour := &Neighbour{Kind: doc.Kind.Name, Name: doc.Name(), Labels: podLabels}
		for _, owner := range doc.Field("metadata", "ownerReferences").Items() {
			neighbour.owner = [2]string{owner.Field("kind").Text(), owner.Field("name").Text()}
		}
		for key, value := range podLabels {
			x.add(doc.Namespace(), labelKey(key, value), neighbour)
		}
		return neighbour
	}
	for _, doc := range c.open(nil, daemonSetKind, cronJobKind, Job.Kind) {
		spec, added := doc.Field("spec"), map[string]string{batchv1.JobNameLabel: doc.Name()}
		switch doc.Kind {
		case cronJobKind:
			spec = spec.Field("jobTemplate", "spec")
		case daemonSetKind:
			added = nil
		}
		add(doc, labels.Merge(spec.Field("template", "metadata", "labels").Strings(), added))
	}
	for _, kind := range kindsWith(func(k *Kind) bool { return k.serves || k.lastingLabels != nil }) {
		for _, doc := range c.open(nil, kind.Kind) {
			w := &Workload{Doc: doc, Kind: kind}
			w.Read(berth.Options{})
			for _, t := range w.Templates {
				neighbour := add(doc, t.lastingLabels())
				if kind.serves {
					x.add(doc.Namespace(), nameKey(t.BudgetName()), neighbour)
				}
			}
		}
	}
}

// lastingLabels returns the user's labels of the pods, and one by which their controller tells them from other pods.
func (t Template) lastingLabels() map[string]string {
	if t.Kind.lastingLabels != nil {
		return t.Kind.lastingLabels(t)
	}
	return t.PodLabels()
}

func withOwnerLabel(t Template) map[string]string {
	return labels.Merge(t.Labels(), labels.Set{t.Kind.OwnerLabel: t.Doc().Name()})
}

// isOther reports whether a neighbour is neither the workload nor made by it.
func (w *Workload) isOther(neighbour *Neighbour) bool {
	self := [2]string{w.Kind.Name, w.Name()}
	return [2]string{neighbour.Kind, neighbour.Name} != self && neighbour.owner != self
}

// Neighbours returns up to so many templates of other workloads whose pods have all of these labels.
func (w *Workload) Neighbours(selector map[string]string, most int) (found []*Neighbour) {
	neighbours := w.related.neighbours.get(w, indexNeighbours)
	rarest := rarestLabel(selector, func(label string) int { return len(neighbours.find(w.Namespace(), label)) })
	matcher := labels.SelectorFromSet(selector)
	for _, neighbour := range neighbours.find(w.Namespace(), rarest) {
		if w.isOther(neighbour) && matcher.Matches(labels.Set(neighbour.Labels)) {
			found = append(found, neighbour)
		}
		if len(found) == most {
			break
		}
	}
	return found
}

// SharesBudgetName reports whether the budget of another workload would usually have this name.
func (w *Workload) SharesBudgetName(name string) bool {
	return slices.ContainsFunc(w.related.neighbours.get(w, indexNeighbours).find(w.Namespace(), nameKey(name)), w.isOther)
}

func labelKey(key, value string) string { return key + "=" + value }

func nameKey(name string) string { return "/" + name }

// rarestLabel returns "" if there is no label.
func rarestLabel(set map[string]string, uses func(label string) int) (rarest string) {
	for _, key := range sorted.Keys(set) {
		if label := labelKey(key, set[key]); rarest == "" || uses(label) < uses(rarest) {
			rarest = label
		}
	}
	return rarest
}
