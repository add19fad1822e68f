package workload

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/object"
)

var autoscalerKinds = []object.Kind{
	{APIVersion: "autoscaling/v2", Name: "HorizontalPodAutoscaler", GoPackage: "api/autoscaling/v2"},
	{APIVersion: "autoscaling/v1", Name: "HorizontalPodAutoscaler", GoPackage: "api/autoscaling/v1"},
}

// Bounds are the fewest and the most replicas that an autoscaler gives.
type Bounds struct{ Fewest, Most int }

// autoscaler is a related one. Its problems are those of its target alone.
type autoscaler struct {
	Bounds
	problems field.ErrorList
}

func indexAutoscalers(c *Catalog, x *index[autoscaler]) {
	for _, doc := range c.open(nil, autoscalerKinds...) {
		spec := doc.Field("spec")
		target := spec.Field("scaleTargetRef", "kind").Text() + "/" + spec.Field("scaleTargetRef", "name").Text()
		bounds := boundsIn(spec)
		x.add(doc.Namespace(), target, autoscaler{bounds, doc.Problems})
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
		w.Fail(found[0].problems...)
		return Bounds{found[0].Fewest, max(found[0].Most, replicas)}
	}
	return Bounds{replicas, replicas}
}
