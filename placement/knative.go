package placement

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

// KnativeBuilder describes the pods of a Knative Service.
type KnativeBuilder struct {
	name, revisionName string
	revision           revision
	labels             map[string]string
}

// KnativeService starts from the first revision of the named Service.
func KnativeService(name string) KnativeBuilder { return KnativeBuilder{name: name} }

// Generation sets the generation of the Service's Configuration that makes the
// revision. It replaces After.
func (b KnativeBuilder) Generation(generation int64) KnativeBuilder {
	b.revision = revision{generation: generation, explicit: true}
	return b
}

// After means the revision that follows the last created one, or the first if
// that is empty. The last ready one would not do: a failed revision uses up its
// number. It replaces Generation.
func (b KnativeBuilder) After(latestCreatedRevision string) KnativeBuilder {
	b.revision = revision{after: latestCreatedRevision}
	return b
}

// RevisionName sets the template's own name, which wins over any generation.
func (b KnativeBuilder) RevisionName(name string) KnativeBuilder {
	b.revisionName = name
	return b
}

// Labels adds the labels of the revision template. Those of the Service itself
// do not reach its pods.
func (b KnativeBuilder) Labels(labels map[string]string) KnativeBuilder {
	b.labels = merged(b.labels, labels)
	return b
}

// Build checks the names and labels.
func (b KnativeBuilder) Build() (Pods, error) { return b.build(check.Paths{}) }

func (b KnativeBuilder) build(paths check.Paths) (Pods, error) {
	pods := Pods{name: b.name, service: b.name, revision: b.revisionName}
	problems := checkName(paths, check.InputName, b.name)
	switch {
	case b.revisionName != "":
		problems = append(problems, checkName(paths, check.InputRevisionName, b.revisionName)...)
		if !strings.HasPrefix(b.revisionName, b.name+"-") {
			problems = append(problems, field.Invalid(paths.Input(check.InputRevisionName), b.revisionName, `must start with "`+b.name+`-"`))
		}
	case len(problems) == 0:
		pods.generation, problems = b.revision.resolve(b.name)
		pods.revision = revisionName(b.name, pods.generation)
	}
	pods.app = pods.revision
	return pods.withLabels(b.labels, paths, problems)
}
