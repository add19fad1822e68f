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
	written := p.Tuned[k]
	if written.From == FromCluster {
		// The cluster's value was written to complete a request or a limit.
		return k.otherSide(), true
	}
	return k, written.Set && written.From == ""
}

// Invalid refuses a value where it came from.
func (p Paths) Invalid(k Key, v Value, detail string) *field.Error {
	return field.Invalid(p.Of(k, v), v.String(), detail)
}
