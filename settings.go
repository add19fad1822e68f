package berth

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/tree"
)

// MaxSettingsBytes is the size of the largest settings file that is read.
const MaxSettingsBytes = 1 << 20

// Settings is an operator's settings, not yet checked. placement.FromSettings
// and sidecar.FromSettings each read and check their part. Keys match whatever
// their letter case, underscores and dashes.
//
// Settings also works as a field of a host's own configuration under yaml.v2,
// yaml.v3, sigs.k8s.io/yaml, encoding/json and mapstructure. It is a map because
// mapstructure fills nothing else without a hook; treat its values as opaque.
type Settings map[string]any

// ParseSettings reads settings from YAML or JSON, in UTF-8 or UTF-16.
func ParseSettings(data []byte) (Settings, error) {
	path := field.NewPath("settings")
	if len(data) > MaxSettingsBytes {
		return nil, invalid(field.Forbidden(path, fmt.Sprintf("%d bytes is above the limit of %d", len(data), MaxSettingsBytes)))
	}
	documents, err := tree.Parse(data)
	switch {
	case err != nil:
		return nil, invalid(tree.Problem(path, err))
	case len(documents) > 1:
		return nil, invalid(field.Forbidden(path, fmt.Sprintf("found %d documents; settings are one", len(documents))))
	case len(documents) == 0:
		return Settings{}, nil
	}
	var settings Settings
	if err := settings.set(documents[0]); err != nil {
		return nil, err
	}
	if _, problems := tree.SplitSettings(settings); len(problems) > 0 {
		return nil, invalid(problems...)
	}
	return settings, nil
}

// UnmarshalYAML is called by yaml.v2 and yaml.v3. It keeps the text of each
// value, so that a label value such as 1.10 is refused rather than changed.
func (s *Settings) UnmarshalYAML(unmarshal func(any) error) error {
	var document tree.Document
	if err := document.UnmarshalYAML(unmarshal); err != nil {
		return invalid(tree.Problem(field.NewPath("settings"), err))
	}
	return s.set(document.Value)
}

func (s *Settings) set(value any) error {
	mapping, ok := value.(map[string]any)
	if !ok {
		return invalid(tree.WrongType(field.NewPath("settings"), value, "a mapping"))
	}
	*s = mapping
	return nil
}
