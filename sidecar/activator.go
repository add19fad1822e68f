package sidecar

import (
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/check"
)

// ActivatorInPathBySlices tells whether a running revision's requests go through the activator. It takes the EndpointSlices of
// the Service that is named after the revision, and of the one that ends in -private.
func ActivatorInPathBySlices(public, private []discoveryv1.EndpointSlice) (bool, error) {
	pods, routed := sets.New[string](), sets.New[string]()
	for i := range private {
		for _, endpoint := range private[i].Endpoints {
			pods.Insert(endpoint.Addresses...)
		}
	}
	for i := range public {
		for _, endpoint := range public[i].Endpoints {
			if ptr.Deref(endpoint.Conditions.Ready, true) {
				routed.Insert(endpoint.Addresses...)
			}
		}
	}
	if routed.Len() == 0 {
		return false, check.Error(field.Required(field.NewPath("public", "endpoints"), "there is no ready address, so requests go nowhere yet"))
	}
	return routed.Intersection(pods).Len() == 0, nil
}
