package gang

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/record"
)

// Apply adds the terms to the template of the pods, after its own. An annotation
// records them, so that a later Apply replaces them. Terms of the template that
// would deadlock with ours, or silently weaken them, are an error.
func (c Colocation) Apply(template *corev1.PodTemplateSpec, pods Pods) (berth.Findings, error) {
	if template == nil {
		return nil, check.Error(field.Required(field.NewPath("template"), ""))
	}
	ours, err := c.Affinity(pods)
	if err != nil {
		return nil, err
	}
	draft := draftOf(template)
	inspection := inspection{c: &c, pods: &pods, template: draft}
	inspection.Fail(removeColocation(draft, pods.paths)...)
	inspection.run()
	if inspection.Err() != nil {
		return nil, inspection.Err()
	}
	c.keepMovable(ours, draft)
	var digests []string
	addTerms(&draft.Spec, ours, &digests)
	if len(digests) > 0 {
		draft.Annotations = record.Put(draft.Annotations, record.Colocation, record.Encode(digests))
	}
	if pods.id.Controller == nil {
		draft.Labels = labels.Merge(draft.Labels, labels.Set{pods.id.Key: pods.id.Value})
	}
	*template = *draft
	return inspection.Findings, nil
}

// keepMovable sees to it that a pod which is stuck on a silent node cannot hold its successors to the old domain.
// Under a pin to one domain the required term is left out. Otherwise, if the pods count their moves, it heeds only those of the same attempt.
func (c *Colocation) keepMovable(ours *corev1.Affinity, template *corev1.PodTemplateSpec) {
	if ours.PodAffinity == nil {
		return
	}
	if key := c.rules.RequiredKey(); key != "" && pinOf(template).SoleKey == key {
		ours.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
	}
	if template.Labels[record.Attempt] == "" {
		return
	}
	required := ours.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	for i := range required {
		required[i].MatchLabelKeys = append(slices.Clip(required[i].MatchLabelKeys), record.Attempt)
	}
}

// draftOf returns a copy that has its own memory for all that this package changes. It is nil for nil.
func draftOf(template *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	if template == nil {
		return nil
	}
	draft := *template
	draft.Annotations, draft.Spec.NodeSelector, draft.Spec.Affinity = maps.Clone(draft.Annotations), maps.Clone(draft.Spec.NodeSelector), draft.Spec.Affinity.DeepCopy()
	return &draft
}

// termLists gives the four lists of pod terms one shape.
type termLists struct {
	name      string
	required  *[]corev1.PodAffinityTerm
	preferred *[]corev1.WeightedPodAffinityTerm
}

// listsOf returns the attracting and the repelling lists, creating what is missing.
func listsOf(affinity *corev1.Affinity) [2]termLists {
	if affinity.PodAffinity == nil {
		affinity.PodAffinity = &corev1.PodAffinity{}
	}
	if affinity.PodAntiAffinity == nil {
		affinity.PodAntiAffinity = &corev1.PodAntiAffinity{}
	}
	attract, repel := affinity.PodAffinity, affinity.PodAntiAffinity
	return [2]termLists{
		{"podAffinity", &attract.RequiredDuringSchedulingIgnoredDuringExecution, &attract.PreferredDuringSchedulingIgnoredDuringExecution},
		{"podAntiAffinity", &repel.RequiredDuringSchedulingIgnoredDuringExecution, &repel.PreferredDuringSchedulingIgnoredDuringExecution},
	}
}

// editAffinity lets edit work on a complete affinity, and drops what it leaves empty.
func editAffinity(spec *corev1.PodSpec, edit func(lists [2]termLists)) {
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	affinity := spec.Affinity
	lists := listsOf(affinity)
	edit(lists)
	if lists[0].tidy() {
		affinity.PodAffinity = nil
	}
	if lists[1].tidy() {
		affinity.PodAntiAffinity = nil
	}
	if *affinity == (corev1.Affinity{}) {
		spec.Affinity = nil
	}
}

// tidy turns empty lists into nil, and reports whether both are.
func (l termLists) tidy() bool {
	if len(*l.required) == 0 {
		*l.required = nil
	}
	if len(*l.preferred) == 0 {
		*l.preferred = nil
	}
	return *l.required == nil && *l.preferred == nil
}

func addTerms(spec *corev1.PodSpec, ours *corev1.Affinity, digests *[]string) {
	editAffinity(spec, func(lists [2]termLists) {
		for i, from := range listsOf(ours) {
			addMissing(lists[i].required, *from.required, from.name, digests)
			addMissing(lists[i].preferred, *from.preferred, from.name, digests)
		}
	})
}

// addMissing leaves a term that the user wrote already as theirs.
func addMissing[T any](list *[]T, terms []T, listName string, digests *[]string) {
	for _, term := range terms {
		digest := termDigest(listName, term)
		if !slices.ContainsFunc(*list, func(own T) bool { return termDigest(listName, own) == digest }) {
			*list, *digests = append(*list, term), append(*digests, digest)
		}
	}
}

// removeColocation takes out the terms of an earlier Apply, and their record.
func removeColocation(template *corev1.PodTemplateSpec, paths check.Paths) field.ErrorList {
	if _, applied := template.Annotations[record.Colocation]; !applied && template.Spec.Affinity == nil {
		return nil
	}
	digests, problems := record.Read[[]string](template.Annotations, record.Colocation, paths)
	delete(template.Annotations, record.Colocation)
	dropTerms(&template.Spec, digests)
	return problems
}

func dropTerms(spec *corev1.PodSpec, digests []string) {
	editAffinity(spec, func(lists [2]termLists) {
		for _, l := range lists {
			dropRecorded(l.required, l.name, digests)
			dropRecorded(l.preferred, l.name, digests)
		}
	})
}

func dropRecorded[T any](list *[]T, listName string, digests []string) {
	*list = slices.DeleteFunc(*list, func(term T) bool { return slices.Contains(digests, termDigest(listName, term)) })
}

func termDigest[T any](listName string, term T) string {
	return record.Digest(map[string]T{listName: term})
}
