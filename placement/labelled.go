package placement

import (
	"maps"
	"slices"

	k8slabels "k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
)

// LabelledBuilder describes pods whose labels are known beforehand.
type LabelledBuilder struct {
	selector, labels map[string]string
	revisionKey      string
	leader           label
	groupSize        int
}

// Labelled starts from the pods that these labels tell from all others in their
// namespace, as a Deployment's selector does. [SelectBy] has no bearing on them.
func Labelled(selector map[string]string) LabelledBuilder {
	return LabelledBuilder{selector: maps.Clone(selector), groupSize: 1}
}

// Labels adds the pods' other labels, later ones winning.
func (b LabelledBuilder) Labels(labels map[string]string) LabelledBuilder {
	b.labels = k8slabels.Merge(b.labels, labels)
	return b
}

// RevisionKey makes spread count only the pods with the same value of a label, such as pod-template-hash. That
// suits an update that surges. Where a pod must take the place of the one that it replaces, it can hang on full nodes.
func (b LabelledBuilder) RevisionKey(key string) LabelledBuilder {
	b.revisionKey = key
	return b
}

// InGroups says that the pods work in groups of a size, whose leaders have this label. Spread then counts the leaders, and a budget whole groups.
func (b LabelledBuilder) InGroups(size int, leaderKey, leaderValue string) LabelledBuilder {
	b.groupSize, b.leader = size, label{leaderKey, leaderValue}
	return b
}

// Build checks the labels.
func (b LabelledBuilder) Build() (Pods, error) { return b.build(check.Paths{}) }

func (b LabelledBuilder) build(paths check.Paths) (Pods, error) {
	problems := slices.Concat(
		check.LabelsAt(paths.SelectorEntry, b.selector),
		check.LabelsAt(paths.InputLabel, b.labels),
		paths.Range(check.InputSize, b.groupSize, 1, check.MaxReplicas))
	if len(b.selector) == 0 {
		problems = append(problems, field.Required(paths.Input(check.InputSelector), "an empty one matches every pod"))
	}
	given := &givenLabels{stable: len(b.selector), revisionKey: b.revisionKey, groupSize: b.groupSize}
	for _, key := range sorted.Keys(b.selector) {
		given.counted = append(given.counted, label{key, b.selector[key]})
	}
	if _, selected := b.selector[b.leader.key]; b.leader.key != "" && !selected {
		given.counted = append(given.counted, b.leader)
		problems = append(problems, check.Labels(field.NewPath("leader"), map[string]string{b.leader.key: b.leader.value})...)
	}
	if _, selected := b.selector[b.revisionKey]; selected {
		problems = append(problems, keyInSelector(field.NewPath("revisionKey"), b.revisionKey))
	} else if b.revisionKey != "" {
		problems = append(problems, check.LabelKey(field.NewPath("revisionKey"), b.revisionKey)...)
	}
	all := k8slabels.Merge(b.labels, b.selector)
	return check.Built(Pods{name: k8slabels.Set(b.selector).String(), app: all[appLabel], labels: all, given: given}, problems)
}

// givenLabels is what [Labelled] knows.
type givenLabels struct {
	// counted are those that spread selects on. The first so many are stable.
	counted           []label
	stable, groupSize int
	revisionKey       string
}

func (g *givenLabels) isAssigned(key string) bool {
	return key == g.revisionKey || workload.IsAssigned(key)
}
