package config

import (
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/internal/yamlfile"
)

// MaxBytes is the size of the largest settings file that is read.
const MaxBytes = 1 << 20

// Settings is an operator's settings, not yet checked. [Of] checks them. Keys match whatever their letter case, underscores and dashes.
//
// Settings also works as a field of a host's own configuration under yaml.v2,
// yaml.v3, sigs.k8s.io/yaml, encoding/json and mapstructure. It is a map because
// mapstructure fills nothing else without a hook. Its values are those of JSON, or a value that keeps its text.
type Settings map[string]any

// literal is an unquoted value that YAML reads otherwise than it looks, such as 1.10, 010 or no. It is refused where that could matter.
type literal struct {
	Text  string
	Value any
}

// MarshalJSON writes the value, for hosts that save their configuration.
func (l literal) MarshalJSON() ([]byte, error) { return json.Marshal(l.Value) }

// MarshalYAML writes the value, for hosts that save their configuration.
func (l literal) MarshalYAML() (any, error) { return l.Value, nil }

// parseSettings reads settings from YAML or JSON, in UTF-8 or UTF-16.
func parseSettings(data []byte) (Settings, error) {
	path := field.NewPath("settings")
	if len(data) > MaxBytes {
		return nil, check.Error(field.Forbidden(path, fmt.Sprintf("%d bytes is above the limit of %d", len(data), MaxBytes)))
	}
	documents, err := yamlfile.Parse(data)
	switch {
	case err != nil:
		return nil, check.Error(decode.Problem(path, err))
	case len(documents) > 1:
		return nil, check.Error(field.Forbidden(path, fmt.Sprintf("found %d documents; settings are one", len(documents))))
	case len(documents) == 0:
		return nil, check.Error(field.Required(path, "the file is empty, as after a failed write; for no settings write {}"))
	}
	var settings Settings
	if err := settings.set(documents[0]); err != nil {
		return nil, err
	}
	if _, problems := sectionsOf(settings); len(problems) > 0 {
		return nil, check.Error(inSource(problems, data)...)
	}
	return settings, nil
}

// UnmarshalYAML is called by yaml.v2 and yaml.v3. It keeps the text of each
// value, so that a label value such as 1.10 is refused rather than changed.
func (s *Settings) UnmarshalYAML(unmarshal func(any) error) error {
	var document yamlfile.Document
	if err := document.UnmarshalYAML(unmarshal); err != nil {
		return check.Error(decode.Problem(field.NewPath("settings"), err))
	}
	return s.set(document.Value)
}

func (s *Settings) set(value any) error {
	mapping, ok := value.(map[string]any)
	if !ok {
		return check.Error(decode.WrongType(field.NewPath("settings"), value, "a mapping"))
	}
	for key, section := range mapping {
		mapping[key] = public(section, spelling.Fold(key))
	}
	*s = mapping
	return nil
}

// public replaces the parser's literals in a section. Fractions are text in two of them, as label values and versions.
func public(value any, section string) any {
	switch value := value.(type) {
	case map[string]any:
		for key, entry := range value {
			value[key] = public(entry, section)
		}
	case []any:
		for i, item := range value {
			value[i] = public(item, section)
		}
	case decode.Literal:
		_, isFraction := value.Value.(float64)
		switch {
		case section == "cluster" && isFraction, section == "topologyspreadconstraints" && value.Exact():
			return value.Text
		case value.Exact():
			return value.Value
		}
		return literal(value)
	}
	return value
}

// sections is the top level of the settings. Each is decoded by itself, so that one error has the problems of all.
type sections struct {
	SelectBy    any `json:"selectBy"`
	Constraints any `json:"topologySpreadConstraints"`
	Sidecar     any `json:"sidecar"`
	Budget      any `json:"budget"`
	Rollout     any `json:"rollout"`
	Gateway     any `json:"gateway"`
	AuthCache   any `json:"authCache"`
	Cluster     any `json:"cluster"`
}

// sectionsOf also reports the keys that are no section.
func sectionsOf(settings Settings) (sections, field.ErrorList) {
	var s sections
	problems := decode.Settings(map[string]any(settings), &s, nil)
	return s, problems
}
