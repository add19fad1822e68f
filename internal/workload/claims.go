package workload

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/object"
)

// ModelVolume begins the name of each volume in which KServe mounts a claim.
const ModelVolume = "kserve-pvc-source"

// AddedVolumes returns those with a claim that a controller gives all the pods, and that the template does not show.
// A claim that is yet to be made has no name.
func (t Template) AddedVolumes() (volumes []corev1.Volume) {
	if t.Kind.addedClaims == nil {
		return nil
	}
	for _, name := range t.Kind.addedClaims(t) {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
		volumes = append(volumes, corev1.Volume{VolumeSource: source})
	}
	return volumes
}

// ClaimTemplates returns those from which each pod gets a volume claim of its own, named TEMPLATE-POD.
func (t Template) ClaimTemplates() []corev1.PersistentVolumeClaim {
	if t.Kind.Update == nil || t.Kind.Update.Claims == nil {
		return nil
	}
	return object.Get[[]corev1.PersistentVolumeClaim](t.Doc().Field("spec").Field(t.Kind.Update.Claims...))
}

// IsClaimURI reports whether KServe mounts a model's source as a volume claim, and does not download it.
func IsClaimURI(uri string) bool { return strings.HasPrefix(uri, claimScheme) }

const claimScheme = "pvc://"

// claimsIn returns the claims among some sources of a model.
func claimsIn(uris ...string) (names []string) {
	for _, uri := range uris {
		if rest, isClaim := strings.CutPrefix(uri, claimScheme); isClaim {
			name, _, _ := strings.Cut(rest, "/")
			names = append(names, name)
		}
	}
	return names
}
