package tree

import (
	"encoding/json"
	"slices"

	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Copy returns a deep copy in the types that unstructured objects hold. Unlike
// runtime.DeepCopyJSON it takes any value that JSON can express, and does not panic.
func Copy(value any) (any, error) { return rewrite(value, 0, plainLeaf) }

func plainLeaf(value any) (plain any, err error) {
	switch value.(type) {
	case nil, string, bool, int64, float64:
		return value, nil
	}
	data, err := json.Marshal(value)
	if err == nil {
		err = utiljson.Unmarshal(data, &plain)
	}
	return plain, err
}

// rewrite copies the mappings and lists of a document, and replaces each other value.
func rewrite(value any, depth int, leaf func(any) (any, error)) (_ any, err error) {
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	switch value := value.(type) {
	case map[string]any:
		mapping := make(map[string]any, len(value))
		for key, entry := range value {
			if mapping[key], err = rewrite(entry, depth+1, leaf); err != nil {
				return nil, err
			}
		}
		return mapping, nil
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			if list[i], err = rewrite(item, depth+1, leaf); err != nil {
				return nil, err
			}
		}
		return list, nil
	}
	return leaf(value)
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
