package workload

import (
	"github.com/berth/berth"
	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
)

// MPIJob makes one group of its workers. The launcher is in it only if it computes too: any other is often meant for nodes without devices.
var MPIJob = &Kind{
	Kind:       object.Kind{APIVersion: "kubeflow.org/v2beta1", Name: "MPIJob", GoPackage: "kubeflow/v2beta1"},
	hasGroups:  true,
	OwnerLabel: KubeflowJobLabel, RoleLabel: mpiRoleLabel, Controller: kubeflowController,
	templates: mpiTemplates, place: plainPlace, shape: revisionShape, Frozen: "mpiReplicaSpecs",
	Batch: &Batch{
		Suspend: kubeflowSuspend, StartsOver: true, Succeeded: string(Succeeded), Unfinished: kubeflowUnfinished, JobsLabel: "app",
		PlaceOfJob: func(*object.Doc) (string, int) { return "launcher", 0 },
	},
}

const mpiRoleLabel = KubeflowPrefix + "job-role"

func mpiTemplates(w *Workload, _ berth.Options) []Template {
	specs := w.Field("spec", "mpiReplicaSpecs")
	launcher, workers := replicaTemplate(specs.Key("Launcher"), "launcher", 1), replicaTemplate(specs.Key("Worker"), "worker", 0)
	launcher.Job.InJobs = true
	launcher.Job.AwaitsFollowers = w.Field("spec", "launcherCreationPolicy").Text() == "WaitForWorkersReady"
	pod := object.PodSpec(launcher.Spec)
	switch {
	case !specs.Key("Worker").Exists():
		return asOneGroup(w, mpiRoleLabel, launcher)
	case object.Get[bool](w.Field("spec", "runLauncherAsWorker")) || admit.AsksForDevices(podcost.SpecOf(&pod)):
		return asOneGroup(w, mpiRoleLabel, launcher, workers)
	}
	group := asOneGroup(w, mpiRoleLabel, workers)
	group[0].Group.RoleKey, group[0].Group.Role = mpiRoleLabel, workers.Role
	return append(group, launcher)
}
