package newpod

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/rollout/internal/listed"
)

// ClaimTemplates returns those from which each pod gets a claim of its own.
func ClaimTemplates(spec object.Node) (names []string) {
	for _, claim := range spec.Field("resourceClaims").Items() {
		for _, name := range []object.Node{claim.Field("resourceClaimTemplateName"), claim.Field("source", "resourceClaimTemplateName")} {
			if name.Text() != "" {
				names = append(names, name.Text())
			}
		}
	}
	return names
}

// DeviceCost returns what the spec of a ResourceClaim takes of a quota.
func DeviceCost(claim object.Node) corev1.ResourceList {
	return admit.DeviceCost(object.Get[[]admit.DeviceRequest](claim.Field("devices", "requests")))
}

// VolumeCost returns what a pod's ephemeral volumes take of a quota.
func VolumeCost(spec corev1.PodSpec) (cost corev1.ResourceList) {
	for _, volume := range spec.Volumes {
		if volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil {
			cost = podcost.Plus(cost, admit.VolumeCost(&volume.Ephemeral.VolumeClaimTemplate.Spec), 1)
		}
	}
	return cost
}

// claims returns what the pod's claims take of a quota, and refuses one that cannot be made.
func (p *Pod) claims() (cost corev1.ResourceList) {
	seen := p.source.Seen
	if seen.Has(listed.VolumeClaim) {
		cost = VolumeCost(p.PodSpec)
	}
	for _, name := range ClaimTemplates(p.source.Spec) {
		switch template := seen.Named(admit.ResourceClaimTemplate, name); {
		case template != nil && seen.Has(admit.ResourceClaim):
			cost = podcost.Plus(cost, DeviceCost(template.Field("spec", "spec")), 1)
		case template == nil && seen.Has(admit.ResourceClaimTemplate):
			p.refusals = append(p.refusals, admit.Refusal{Field: admit.Field{Name: "resourceClaims"}, Why: "there is no ResourceClaimTemplate " + name})
		}
	}
	return cost
}
