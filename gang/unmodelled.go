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
		return d.Field == "spec.schedulerName" || d.Field == "spec.schedulingGates"
	})
	doubts.Add(a.solver.VolumeDoubts(member)...)
	for _, use := range []struct {
		used        bool
		field, what string
	}{
		{hasOwnTerms(template, 0) && !a.solver.CountsAffinity(member), "spec.affinity.podAffinity", "required affinity to pods that have no node yet"},
		{hasOwnTerms(template, 1), "spec.affinity.podAntiAffinity", "required anti-affinity to other pods"},
		{slices.ContainsFunc(spec.TopologySpreadConstraints, isHard), "spec.topologySpreadConstraints", "hard spread constraints"},
		{a.room.Admission().LacksRuntime(spec), "spec.runtimeClassName", "the overhead and node selector of a RuntimeClass that it was not given"},
	} {
		if use.used {
			doubts.Add(doubt.Doubt{
				Direction: doubt.Smaller, Field: use.field, Cause: "Berth does not count " + use.what, Cure: "say the same with a nodeSelector or OnePodPerNode, or be ready to retry",
			})
		}
	}
	return doubts
}

func noteUnmodelled(report *check.Report, doubts doubt.List) {
	for _, d := range doubts {
		report.Note(CodeNotModelled, d.Field, d.Cause+", so the chosen domain may hold fewer pods than it seems", d.Cure)
	}
}

// hasOwnTerms reports whether the attracting (0) or repelling (1) list has a
// required term that no Colocation wrote.
func hasOwnTerms(template *corev1.PodTemplateSpec, list int) bool {
	if template.Spec.Affinity == nil {
		return false
	}
	ours, _ := record.Read[[]string](template.Annotations, record.Colocation, nil) // Apply reports a bad record.
	terms := listsOf(template.Spec.Affinity.DeepCopy())[list]
	return slices.ContainsFunc(*terms.required, func(term corev1.PodAffinityTerm) bool { return !slices.Contains(ours, termDigest(terms.name, term)) })
}

// noteAdditions reports what only the whole object shows: what its controller adds to the pods, and fields that the linked types lack.
func (p *part) noteAdditions() {
	var added corev1.PodSpec
	var report check.Report
	p.addClaims(&added)
	noteUnmodelled(&report, slices.Concat(fit.DoubtsOf(&added), fit.DoubtsOfFields(p.Spec.Value(), p.Kind.OwnFields)))
	if !p.Follows {
		noteUnmodelled(&report, p.Group.Doubts())
	}
	p.Record(report.Findings, nil)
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
