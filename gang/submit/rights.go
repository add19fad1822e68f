package submit

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

func jobKinds() (kinds []object.Kind) {
	for _, kind := range workload.Batched {
		kinds = append(kinds, kind.Kind)
	}
	return kinds
}

// NamespaceRights returns what a submitter needs in the namespace of each job, for a Role or a ClusterRole. It may delete nothing.
func NamespaceRights() []rbacv1.PolicyRule {
	jobStatus := kube.Allow([]object.Kind{workload.Job.Kind}, "patch")
	jobStatus[0].Resources[0] += "/status"
	podGroups := rbacv1.PolicyRule{Verbs: []string{"create", "patch"}, APIGroups: []string{"scheduling.volcano.sh", "scheduling.x-k8s.io"}, Resources: []string{"podgroups"}}
	return slices.Concat(
		kube.Allow([]object.Kind{quotaKind, limitRangeKind, volume.Claim}, "list", "watch"),
		kube.Allow(jobKinds(), "create", "patch"), jobStatus, []rbacv1.PolicyRule{podGroups})
}

// ClusterRights returns what it needs to read the room and the claims of other jobs, for a ClusterRole.
// It cannot do without the nodes, the pods and the job's own kind. Whatever else is not granted becomes a finding.
func ClusterRights() []rbacv1.PolicyRule {
	return kube.Allow(slices.Concat([]object.Kind{nodeKind, podKind}, admissionKinds, storageKinds, jobKinds()), "list", "watch")
}

// RemakeRights returns what [gang.ColocationBuilder.AllowRemake] needs beside those, in the job's namespace.
func RemakeRights() []rbacv1.PolicyRule {
	return slices.Concat(kube.Allow([]object.Kind{workload.JobSet.Kind}, "delete"), kube.Allow([]object.Kind{workload.Lease}, "get", "create", "delete"))
}
