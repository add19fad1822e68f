// Package check holds the validation that several packages share.
package check

import (
	"errors"
	"fmt"
	"slices"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/sorted"
)

// MaxReplicas is the largest number of pods that Berth works with.
const MaxReplicas = 100_000

// Error returns the problems as one error, each once, or nil if there are none.
func Error(problems ...*field.Error) error {
	if len(problems) == 0 {
		return nil
	}
	seen := make(map[string]bool, len(problems))
	var distinct field.ErrorList
	for _, problem := range problems {
		if text := problem.Error(); !seen[text] {
			seen[text] = true
			copied := *problem // Builders keep theirs.
			distinct = append(distinct, &copied)
		}
	}
	return &berth.InvalidError{Problems: distinct}
}

// Problems undoes Error, so that a caller can add to the list.
func Problems(err error) field.ErrorList {
	if err == nil {
		return nil
	}
	if invalid := (*berth.InvalidError)(nil); errors.As(err, &invalid) {
		return invalid.Problems
	}
	return field.ErrorList{field.InternalError(field.NewPath("input"), err)}
}

// Parsed refuses a field's text for the reason of a parser, which cannot know where the text came from. err may be nil.
func Parsed(path *field.Path, text string, err error) (problems field.ErrorList) {
	for _, reason := range Problems(err) {
		problems = append(problems, &field.Error{Type: reason.Type, Field: path.String(), BadValue: text, Detail: reason.Detail})
	}
	return problems
}

// Unbuilt is the error for the zero value of a type that only Build makes.
func Unbuilt(name string) error {
	return Error(field.Required(field.NewPath(name), "must come from Build"))
}

// Each turns the messages of a k8s.io validation function into problems.
func Each(path *field.Path, value string, messages []string) field.ErrorList {
	var problems field.ErrorList
	for _, message := range messages {
		problems = append(problems, field.Invalid(path, value, message))
	}
	return problems
}

// Range checks that low <= value <= high. NaN is outside every range.
func Range[N int | int32 | int64 | float64](name string, value, low, high N) field.ErrorList {
	return RangeAt(func() *field.Path { return field.NewPath(name) }, value, low, high)
}

// RangeAt is Range for a field whose path must be built, which it does only to refuse.
func RangeAt[N int | int32 | int64 | float64](path func() *field.Path, value, low, high N) field.ErrorList {
	if value >= low && value <= high {
		return nil
	}
	return field.ErrorList{field.Invalid(path(), value, fmt.Sprintf("must be between %v and %v", low, high))}
}

// OneOf refuses a value that is none of the known ones. Like Range, it allocates only to refuse.
func OneOf[T ~string](name string, value T, known ...T) field.ErrorList {
	if slices.Contains(known, value) {
		return nil
	}
	return field.ErrorList{field.NotSupported(field.NewPath(name), string(value), slices.Clone(known))}
}

// LabelKey checks the key of a label.
func LabelKey(path *field.Path, key string) field.ErrorList {
	if isLabelKey(key) {
		return nil
	} else if key == "" {
		return field.ErrorList{field.Required(path, "must be a label key")}
	}
	return Each(path, key, validation.IsQualifiedName(key))
}

// LabelValue checks the value of a label.
func LabelValue(path *field.Path, value string) field.ErrorList {
	return Each(path, value, validation.IsValidLabelValue(value))
}

// Labels checks a set of labels, in the order of their keys.
func Labels(path *field.Path, labels map[string]string) field.ErrorList {
	return LabelsAt(path.Key, labels)
}

// LabelsAt is Labels for those that may come from several places.
func LabelsAt(pathOf func(key string) *field.Path, labels map[string]string) field.ErrorList {
	if AreLabels(labels) {
		return nil
	}
	var problems field.ErrorList
	for _, key := range sorted.Keys(labels) {
		problems = append(problems, LabelKey(pathOf(key), key)...)
		problems = append(problems, LabelValue(pathOf(key), labels[key])...)
	}
	return problems
}

// AreLabels is true only for good ones, and allocates nothing.
func AreLabels(labels map[string]string) bool {
	for key, value := range labels {
		if !isLabelKey(key) || !isLabelValue(value) {
			return false
		}
	}
	return true
}

// Selector checks a label selector, which may be nil.
func Selector(path *field.Path, selector *metav1.LabelSelector) field.ErrorList {
	if selector == nil {
		return nil
	}
	problems := Labels(path.Child("matchLabels"), selector.MatchLabels)
	for i, expression := range selector.MatchExpressions {
		at := path.Child("matchExpressions").Index(i)
		problems = append(problems, metavalidation.ValidateLabelSelectorRequirement(expression, metavalidation.LabelSelectorValidationOptions{}, at)...)
	}
	return problems
}

// Release checks a version of Kubernetes, Knative or Istio, all of which are at 1.x.
func Release(name string, version berth.Version) field.ErrorList {
	if version == (berth.Version{}) || version.Major >= 1 && version.Minor >= 0 {
		return nil
	}
	return field.ErrorList{field.Invalid(field.NewPath(name), version.String(), "must be a release such as 1.21, not a Go module's version such as v0.48")}
}

// ObjectMeta checks the metadata of an object that is about to be created. The
// namespace may be left to the client.
func ObjectMeta(meta *metav1.ObjectMeta) field.ErrorList {
	path := field.NewPath("metadata")
	bare := *meta
	bare.Labels = nil // Checked below, in a fixed order.
	problems := apivalidation.ValidateObjectMeta(&bare, meta.Namespace != "", apivalidation.NameIsDNSSubdomain, path)
	return append(problems, Labels(path.Child("labels"), meta.Labels)...)
}
