package tree

import "k8s.io/apimachinery/pkg/util/validation/field"

// Sections is the top level of an operator's settings. Each package decodes its own part.
type Sections struct {
	SelectBy    any `json:"selectBy"`
	Constraints any `json:"topologySpreadConstraints"`
	Sidecar     any `json:"sidecar"`
}

// SplitSettings finds the sections, and reports keys that are none of them.
func SplitSettings(settings map[string]any) (Sections, field.ErrorList) {
	var sections Sections
	problems := DecodeSettings(settings, &sections, nil)
	return sections, problems
}
