package config

import (
	"cmp"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

// inSection returns a builder's error as one about a section of the settings. This package calls the builders as any host
// does, and they name their own inputs. keys has the section's key for each input that has another name there.
func inSection(section *field.Path, err error, keys map[string]string) error {
	var problems field.ErrorList
	for _, problem := range check.Problems(err) {
		key := cmp.Or(keys[problem.Field], problem.Field)
		problems = append(problems, &field.Error{Type: problem.Type, Field: section.Child(key).String(), BadValue: problem.BadValue, Detail: problem.Detail})
	}
	return check.Error(problems...)
}
