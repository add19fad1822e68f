package rollouttest

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type httpRoute struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		ParentRefs []map[string]any `json:"parentRefs,omitempty"`
		Hostnames  []string         `json:"hostnames,omitempty"`
		Rules      []map[string]any `json:"rules,omitempty"`
	} `json:"spec"`
	Status struct {
		Parents []parentStatus `json:"parents,omitempty"`
	} `json:"status"`
}

type parentStatus struct {
	ParentRef  map[string]any     `json:"parentRef"`
	Conditions []metav1.Condition `json:"conditions"`
}

// acceptRoute is a gateway that takes whatever it is given.
func (c *Cluster) acceptRoute(route *httpRoute) {
	var parents []parentStatus
	for _, parent := range route.Spec.ParentRefs {
		parents = append(parents, parentStatus{parent, []metav1.Condition{{Type: "Accepted", Status: metav1.ConditionTrue, ObservedGeneration: route.Generation}}})
	}
	set(c, route, &route.Status.Parents, parents)
}
