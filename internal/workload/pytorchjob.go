package workload

import (
	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
)

// PyTorchJob makes one group of its master and its workers, either of which may be left out.
var PyTorchJob = &Kind{
	Kind:       object.Kind{APIVersion: "kubeflow.org/v1", Name: "PyTorchJob", GoPackage: "kubeflow.org/v1"},
	hasGroups:  true,
	OwnerLabel: KubeflowJobLabel, RoleLabel: replicaTypeLabel, Controller: kubeflowController,
	templates: pyTorchTemplates, place: plainPlace, shape: revisionShape, Frozen: "pytorchReplicaSpecs",
	Batch: &Batch{Suspend: kubeflowSuspend, StartsOver: true, Succeeded: string(Succeeded), Unfinished: kubeflowUnfinished},
}

const replicaTypeLabel = KubeflowPrefix + "replica-type"

func pyTorchTemplates(w *Workload, _ berth.Options) []Template {
	specs := w.Field("spec", "pytorchReplicaSpecs")
	var templates []Template
	for _, role := range []string{"master", "worker"} {
		if entry := entryOfRole(specs, role); entry.Exists() {
			templates = append(templates, replicaTemplate(entry, role, 1))
		}
	}
	if len(templates) == 0 {
		specs.Key("Worker").Require("a PyTorchJob needs a Master or a Worker")
		return nil
	}
	templates = asOneGroup(w, replicaTypeLabel, templates...)
	elastic, workers := w.Field("spec", "elasticPolicy"), templates[len(templates)-1].Size
	fewest := elastic.Field("minReplicas").Int(workers)
	templates[0].Group.IsElastic = min(fewest, workers) < max(elastic.Field("maxReplicas").Int(fewest), workers)
	return templates
}
