package yamlfile

import (
	"fmt"
	"math"
	"reflect"
	"strconv"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	yaml "sigs.k8s.io/yaml/goyaml.v2"

	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/plain"
)

// With its aliases written out, a file may grow to baseRoom and so many times its size, up to mostRoom, each value
// counting as valueSize beside its text. The parser counts aliased nodes, but not how long they are.
const baseRoom, growth, mostRoom, valueSize = 4 << 20, 16, 64 << 20, 8

var errAliases = fmt.Errorf("excessive aliasing: the file expands to more than %d MiB and %d times its size, or than %d MiB", baseRoom>>20, growth, mostRoom>>20)

// Document is one YAML document. It decodes under yaml.v2 and yaml.v3.
type Document struct {
	Value any
	// parsed means that its syntax was right.
	parsed bool
	// room is what its file has left. Under a host's decoder it is nil.
	room *int
}

// UnmarshalYAML reads the document, keeping each scalar's text.
func (d *Document) UnmarshalYAML(unmarshal func(any) error) error {
	d.parsed = true
	// A plain pass comes first: it surfaces alias bombs and bad merges, which
	// node would mistake for a value of another kind.
	var loose any
	if err := unmarshal(&loose); err != nil {
		return err
	}
	if d.room == nil {
		d.room = ptr.To(baseRoom + growth<<20)
	}
	if err := measure(loose, 0, d.room); err != nil {
		return err
	}
	// Another copy of the parser does not know this type, and reports repeats itself or never.
	var ordered yaml.MapSlice
	var listed []yaml.MapSlice
	if _, isList := loose.([]any); isList && unmarshal(&listed) == nil {
		for i, item := range listed {
			if err := refuseRepeatedKeys(item, field.NewPath("").Index(i)); err != nil {
				return err
			}
		}
	} else if !isList && unmarshal(&ordered) == nil {
		if err := refuseRepeatedKeys(ordered, nil); err != nil {
			return err
		}
	}
	var root node
	if err := unmarshal(&root); err != nil {
		return err
	}
	d.Value = root.get()
	return nil
}

func measure(value any, depth int, room *int) error {
	if depth > plain.MaxDepth {
		return plain.ErrTooDeep
	}
	children, _ := value.([]any)
	if source := reflect.ValueOf(value); source.Kind() == reflect.Map {
		for key, child := range decode.AsMapping(source) {
			*room -= len(key)
			children = append(children, child)
		}
	} else if text, ok := value.(string); ok {
		*room -= len(text)
	}
	*room -= valueSize
	if *room < 0 {
		return errAliases
	}
	for _, child := range children {
		if err := measure(child, depth+1, room); err != nil {
			return err
		}
	}
	return nil
}

func refuseRepeatedKeys(value any, path *field.Path) error {
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			if err := refuseRepeatedKeys(item, path.Index(i)); err != nil {
				return err
			}
		}
	case yaml.MapSlice:
		seen := make(map[string]bool, len(value))
		for _, entry := range value {
			key := fmt.Sprint(entry.Key)
			if seen[key] {
				return fmt.Errorf("key %s %w", path.Child(key), errRepeated)
			}
			seen[key] = true
			if err := refuseRepeatedKeys(entry.Value, path.Child(key)); err != nil {
				return err
			}
		}
	}
	return nil
}

// node holds one value, or none for null. It is a slice because yaml.v3 drops a
// null that it cannot store, and yaml.v2 fails on a pointer to the string "null".
type node []any

// UnmarshalText is how yaml.v2 hands over the quoted strings "null" and "~".
func (n *node) UnmarshalText(text []byte) error {
	*n = node{string(text)}
	return nil
}

func (n *node) UnmarshalYAML(unmarshal func(any) error) error {
	var text string
	if unmarshal(&text) == nil {
		var value any
		err := unmarshal(&value)
		*n = node{scalar(text, value)}
		return err
	}
	var items []node
	if unmarshal(&items) == nil {
		list := make([]any, len(items))
		for i, item := range items {
			list[i] = item.get()
		}
		*n = node{list}
		return nil
	}
	var entries map[string]node
	if err := unmarshal(&entries); err != nil {
		return err
	}
	mapping := make(map[string]any, len(entries))
	for key, entry := range entries {
		mapping[key] = entry.get()
	}
	*n = node{mapping}
	return nil
}

func (n *node) get() any {
	if len(*n) == 0 {
		return nil
	}
	return (*n)[0]
}

func scalar(text string, value any) any {
	switch typed := value.(type) {
	case nil, string:
		return value
	case int:
		if strconv.Itoa(typed) == text {
			return int64(typed)
		}
		return decode.Literal{Text: text, Value: int64(typed)}
	case float64:
		if math.IsNaN(typed) || math.IsInf(typed, 0) {
			return text // JSON has no such number.
		}
		return decode.Literal{Text: text, Value: value}
	case int64, uint64, bool:
		return decode.Literal{Text: text, Value: value}
	default:
		return text // A timestamp.
	}
}
