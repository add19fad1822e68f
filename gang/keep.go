package gang

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/record"
)

// mayKeepPins reports whether a job has been pinned to the same domains under the same colocation.
// Its templates cannot change once it exists, so they then stay in whatever form they have.
func (v *view) mayKeepPins(obj runtime.Object, colocation Colocation, groups []PlacedGroup) bool {
	wasPinned := func(p *part) bool { return p.Annotation(record.Pin).Exists() }
	if len(groups) == 0 || v.splitFrom != nil || !slices.ContainsFunc(partsOf(v.active()), wasPinned) {
		return false
	}
	earlier, err := open(obj, v.options)
	if err != nil {
		return false
	}
	teams := map[string]*team{}
	for _, t := range earlier.active() {
		teams[t.label()] = t
	}
	isElsewhere := func(g PlacedGroup) bool {
		return !teams[g.Role].isPinned() || !allows(&teams[g.Role].first().draft, g.Domain.Labels())
	}
	if slices.ContainsFunc(groups, isElsewhere) {
		return false
	}
	// A manifest may still be mended.
	selectAlike := func(a, b *part) bool { return selectsAlike(&a.draft.Spec, &b.draft.Spec) }
	if !v.Stored() && !slices.EqualFunc(partsOf(earlier.teams), partsOf(v.teams), selectAlike) {
		return false
	}
	earlier.colocate(colocation)
	earlier.saveDrafts()
	return earlier.Err() == nil && !earlier.Changed()
}

// allows reports whether a template's node selector and required node affinity leave some of a domain.
func allows(template *corev1.PodTemplateSpec, domain map[string]string) bool {
	listed := listedValues(check.NodeTerms(template.Spec.Affinity))
	for key, value := range domain {
		if listed[key] != nil && !listed[key].Has(value) {
			return false
		}
	}
	return !labels.Conflicts(template.Spec.NodeSelector, domain)
}
