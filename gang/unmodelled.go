package gang

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/record"
)

// noteUnmodelled reports what the scheduler will weigh, and fitting did not.
func noteUnmodelled(report *check.Report, template *corev1.PodTemplateSpec, admission *fit.Admission) {
	spec := &template.Spec
	for _, use := range []struct {
		used        bool
		field, what string
	}{
		{fit.UsesVolumeClaims(spec), "spec.volumes", "where volumes can attach"},
		{fit.UsesHostPorts(spec), "spec.containers", "host ports"},
		{hasOwnTerms(template, 0), "spec.affinity.podAffinity", "required affinity to other pods"},
		{hasOwnTerms(template, 1), "spec.affinity.podAntiAffinity", "required anti-affinity to other pods"},
		{slices.ContainsFunc(spec.TopologySpreadConstraints, isHard), "spec.topologySpreadConstraints", "hard spread constraints"},
		{len(spec.ResourceClaims) > 0, "spec.resourceClaims", "devices asked for by claim"},
		{admission.LacksRuntime(spec), "spec.runtimeClassName", "the overhead and node selector of a RuntimeClass that it was not given"},
		{spec.NodeName != "", "spec.nodeName", "a fixed node"},
	} {
		if use.used {
			report.Note(CodeNotModelled, use.field,
				"fitting does not count "+use.what+", so the chosen domain may hold fewer pods than it seems",
				"say the same with a nodeSelector or OnePodPerNode, or be ready to retry")
		}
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

// noteAdditions is noteUnmodelled for what the controllers add to the template.
func (p *part) noteAdditions(admission *fit.Admission) {
	var added corev1.PodTemplateSpec
	var report check.Report
	p.addClaims(&added.Spec)
	noteUnmodelled(&report, &added, admission)
	p.Record(report.Findings, nil)
}

// addClaims gives a pod a stand-in for each kind of claim that a controller adds.
func (p *part) addClaims(spec *corev1.PodSpec) {
	if p.MountsClaim() {
		spec.Volumes = append(slices.Clip(spec.Volumes), corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}})
	}
	if p.ClaimsDevices() {
		spec.ResourceClaims = append(slices.Clip(spec.ResourceClaims), corev1.PodResourceClaim{})
	}
}
