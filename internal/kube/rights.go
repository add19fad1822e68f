package kube

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/sorted"
)

// Allow returns a rule for each API group.
func Allow(kinds []object.Kind, verbs ...string) (rules []rbacv1.PolicyRule) {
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
