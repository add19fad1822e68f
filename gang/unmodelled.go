package gang

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/doubt"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/record"
)

// doubtsOf returns what the scheduler will weigh for a member's template, and fitting did not.
func (a *answer) doubtsOf(template *corev1.PodTemplateSpec, member int) doubt.List {
	spec := &template.Spec
	// The host of another scheduler has chosen it, and a gate decides only when the pods start.
	doubts := slices.DeleteFunc(fit.DoubtsOf(spec), func(d doubt.Doubt) bool {
		return d.Field == "schedulerName" || d.Field == "schedulingGates"
	})
	doubts.Add(a.solver.VolumeDoubts(member)...)
	for _, use := range []struct {
		used        bool
		field, what string
	}{
		{hasOwnTerms(template, 0) && !a.solver.CountsAffinity(member), "affinity.podAffinity", "required affinity to pods that have no node yet"},
		{hasOwnTerms(template, 1), "affinity.podAntiAffinity", "required anti-affinity to other pods"},
		{slices.ContainsFunc(spec.TopologySpreadConstraints, isHard), "topologySpreadConstraints", "hard spread constraints"},
		{a.room.Admission().LacksRuntime(spec), "runtimeClassName", "the overhead and node selector of a RuntimeClass that it was not given"},
	} {
		if use.used {
			doubts.Add(doubt.Doubt{
				Direction: doubt.Smaller, Field: use.field, Cause: "Berth does not count " + use.what, Cure: "say the same with a nodeSelector or OnePodPerNode, or be ready to retry",
			})
		}
	}
	return doubts
}

func noteUnmodelled(report *check.Report, doubts doubt.List, paths check.Paths) {
	for _, d := range doubts {
		path := paths.Spec()
		if d.Field != "" {
			path = path.Child(d.Field)
		}
		report.Note(CodeNotModelled, path.String(), d.Cause+", so the chosen domain may hold fewer pods than it seems", d.Cure)
	}
}

// hasOwnTerms reports whether the attracting (0) or repelling (1) list has a
// required term that no Colocation wrote.
func hasOwnTerms(template *corev1.PodTemplateSpec, list int) bool {
	if template.Spec.Affinity == nil {
		return false
	}
	ours := record.Peek[[]string](template.Annotations, record.Colocation) // Apply reports a bad record.
	terms := listsOf(template.Spec.Affinity.DeepCopy())[list]
	return slices.ContainsFunc(*terms.required, func(term corev1.PodAffinityTerm) bool { return !slices.Contains(ours, termDigest(terms.name, term)) })
}

// noteAdditions reports what only the whole object shows: what its controller adds to the pods, and fields that the linked types lack.
func (p *part) noteAdditions() {
	var added corev1.PodSpec
	p.addClaims(&added)
	doubts := slices.Concat(fit.DoubtsOf(&added), fit.DoubtsOfFields(p.Spec.Value(), p.Kind.OwnFields))
	if !p.Follows {
		doubts = append(doubts, p.Group.Doubts()...)
	}
	noteUnmodelled(p.Doc().Report, doubts, p.pods.paths)
}

// addClaims gives a pod the claims that a controller adds.
func (p *part) addClaims(spec *corev1.PodSpec) {
	spec.Volumes = append(slices.Clip(spec.Volumes), p.AddedVolumes()...)
	for _, template := range p.ClaimTemplates() {
		spec.Volumes = append(spec.Volumes, volume.OfTemplate(&template))
	}
	if p.ClaimsDevices {
		spec.ResourceClaims = append(slices.Clip(spec.ResourceClaims), corev1.PodResourceClaim{})
	}
}
