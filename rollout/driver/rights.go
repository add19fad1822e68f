package driver

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/listed"
)

// NamespaceRights returns what the driver needs in the namespace of each service, for a Role or a ClusterRole.
func NamespaceRights() []rbacv1.PolicyRule {
	namespaced, _ := listed.Kinds()
	// Knative never takes an older revision for the latest ready one by itself.
	rewind := rbacv1.PolicyRule{Verbs: []string{"patch"}, APIGroups: []string{workload.Configuration.Resource().Group}, Resources: []string{"configurations/status"}}
	return slices.Concat(
		allow(namespaced, "list", "watch"),
		allow([]object.Kind{workload.KnativeService.Kind, workload.InferenceService.Kind, workload.Deployment.Kind}, "create", "patch", "delete"),
		allow([]object.Kind{workload.StatefulSet.Kind, workload.LeaderWorkerSet.Kind}, "create", "patch"),
		// A StatefulSet does not replace a broken pod by itself.
		allow([]object.Kind{object.CoreKind("Pod")}, "delete"),
		allow([]object.Kind{workload.Revision}, "patch"),
		allow([]object.Kind{workload.PodAutoscaler}, "patch", "delete"),
		[]rbacv1.PolicyRule{rewind},
		allow([]object.Kind{leaseKind}, "create", "patch", "delete"),
	)
}

// ClusterRights returns what it needs to read the room and the platforms' ConfigMaps, for a ClusterRole. What is not granted becomes a finding.
func ClusterRights() []rbacv1.PolicyRule {
	_, clusterWide := listed.Kinds()
	configs := rbacv1.PolicyRule{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{configMaps.Resource}, ResourceNames: append(sorted.Keys(knativeConfigs(new(berth.Knative))), kserveConfig)}
	return append(allow(clusterWide, "list", "watch"), configs)
}

// RouterRights returns what [Driver.HTTPRoute] and [Driver.VirtualService] need in the route's namespace.
func RouterRights() []rbacv1.PolicyRule {
	return allow([]object.Kind{httpRoute.Kind, virtualService.Kind}, "get", "list", "watch", "patch")
}

// allow returns a rule for each API group.
func allow(kinds []object.Kind, verbs ...string) (rules []rbacv1.PolicyRule) {
	groups := map[string][]string{}
	for _, kind := range kinds {
		resource := kind.Resource()
		groups[resource.Group] = append(groups[resource.Group], resource.Resource)
	}
	for _, group := range sorted.Keys(groups) {
		rules = append(rules, rbacv1.PolicyRule{Verbs: slices.Clone(verbs), APIGroups: []string{group}, Resources: groups[group]})
	}
	return rules
}
