package predict

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

// Paths names where a workload's values come from. The zero value is for a template by itself.
type Paths struct {
	check.Paths
	// Tuned, unless nil, has the values that a tuning has just written. An error then names the setting, since the user never wrote that annotation.
	Tuned *Values
	// TunedMinimum says that the tuning has set the fewest replicas.
	TunedMinimum bool
}

// SettingPath returns the place of a setting in the operator's file.
func SettingPath(setting string) *field.Path { return field.NewPath("sidecar", setting) }

// SettingPath returns the place of the key's setting in the operator's file.
func (k Key) SettingPath() *field.Path { return SettingPath(KeySpecs[k].Setting) }

// Of returns where a key's value came from.
func (p Paths) Of(k Key, v Value) *field.Path {
	switch {
	case v.From == "":
		return k.SettingPath()
	case v.IsField:
		return p.Spec(v.From)
	}
	if cause, isTuned := p.tunedBy(v.From); isTuned {
		return cause.SettingPath()
	}
	return p.Annotation(v.From)
}

// tunedBy returns the key whose setting has made the tuning write an annotation.
func (p Paths) tunedBy(annotation string) (_ Key, found bool) {
	k, known := KeyOfName[annotation]
	if !known || p.Tuned == nil {
		return 0, false
	}
	switch written := p.Tuned[k]; {
	case written.Set && written.From == "":
		return k, true
	case written.From == FromCluster:
		// A tuning writes the cluster's value only for an amount of Istio's, to complete those that it sets.
		return k.otherSide(), true
	}
	return 0, false
}

// Invalid refuses a value where it came from.
func (p Paths) Invalid(k Key, v Value, detail string) *field.Error {
	return field.Invalid(p.Of(k, v), v.String(), detail)
}
