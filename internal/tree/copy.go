package tree

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Copy returns a deep copy in the types that unstructured objects hold. Unlike
// runtime.DeepCopyJSON it takes any value that JSON can express, and does not panic.
func Copy(value any) (any, error) { return deepCopy(value, 0) }

func deepCopy(value any, depth int) (_ any, err error) {
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	switch value := value.(type) {
	case nil, string, bool, int64, float64:
		return value, nil
	case map[string]any:
		mapping := make(map[string]any, len(value))
		for key, entry := range value {
			if mapping[key], err = deepCopy(entry, depth+1); err != nil {
				return nil, err
			}
		}
		return mapping, nil
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			if list[i], err = deepCopy(item, depth+1); err != nil {
				return nil, err
			}
		}
		return list, nil
	}
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	var plain any
	err = utiljson.Unmarshal(data, &plain)
	return plain, err
}

// asMapping accepts the map types that the various config decoders produce.
func asMapping(value any) (map[string]any, bool) {
	if mapping, ok := value.(map[string]any); ok {
		return mapping, true
	}
	reflected := reflect.ValueOf(value)
	if reflected.Kind() != reflect.Map {
		return nil, false
	}
	mapping := make(map[string]any, reflected.Len())
	for entries := reflected.MapRange(); entries.Next(); {
		mapping[fmt.Sprint(entries.Key().Interface())] = entries.Value().Interface()
	}
	return mapping, true
}

func asList(value any) ([]any, bool) {
	if list, ok := value.([]any); ok {
		return list, true
	}
	reflected := reflect.ValueOf(value)
	if reflected.Kind() != reflect.Slice {
		return nil, false
	}
	list := make([]any, reflected.Len())
	for i := range list {
		list[i] = reflected.Index(i).Interface()
	}
	return list, true
}

// SortedKeys returns a map's keys in order.
func SortedKeys[K ~string, V any](mapping map[K]V) []K {
	keys := make([]K, 0, len(mapping))
	for key := range mapping {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

// Plain replaces each Literal in a parsed document with its value, in place.
func Plain(value any) any {
	switch value := value.(type) {
	case Literal:
		return value.Value
	case []any:
		for i := range value {
			value[i] = Plain(value[i])
		}
	case map[string]any:
		for key := range value {
			value[key] = Plain(value[key])
		}
	}
	return value
}
