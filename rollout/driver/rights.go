package driver

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/rollout/internal/listed"
	"github.com/berth/berth/rollout/internal/platform"
)

// NamespaceRights returns what the driver needs in the namespace of each service, for a Role or a ClusterRole.
func NamespaceRights() (rules []rbacv1.PolicyRule) {
	namespaced, _ := listed.Kinds()
	rules = append(kube.Allow(namespaced, "list", "watch"), kube.Allow([]object.Kind{budgetKind}, "list", "watch", "create", "patch")...)
	for _, right := range platform.WriteRights() {
		for _, rule := range kube.Allow(right.Kinds, right.Verbs...) {
			if right.Subresource != "" {
				rule.Resources[0] += "/" + right.Subresource
			}
			rules = append(rules, rule)
		}
	}
	return rules
}

// ClusterRights returns what it needs to read the room and the platforms' ConfigMaps, for a ClusterRole. What is not granted becomes a finding.
func ClusterRights() []rbacv1.PolicyRule {
	_, clusterWide := listed.Kinds()
	configs := rbacv1.PolicyRule{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{configMaps.Resource}, ResourceNames: append(sorted.Keys(knativeConfigs(new(berth.Knative))), kserveConfig)}
	return append(kube.Allow(clusterWide, "list", "watch"), configs)
}

// RouterRights returns what [Driver.HTTPRoute] and [Driver.VirtualService] need in the route's namespace.
func RouterRights() []rbacv1.PolicyRule {
	return kube.Allow([]object.Kind{httpRoute.Kind, virtualService.Kind}, "get", "list", "watch", "patch")
}
