// Package plain handles values in the types that unstructured objects hold: maps, lists, strings, booleans, int64 and float64.
package plain

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// MaxDepth is the deepest nesting that is read. It also stops cyclic input.
const MaxDepth = 200

// ErrTooDeep refuses what is nested deeper.
var ErrTooDeep = fmt.Errorf("nested deeper than %d levels", MaxDepth)

// Copy returns a deep copy in the types that unstructured objects hold. Unlike
// runtime.DeepCopyJSON it takes any value that JSON can express, and does not panic.
func Copy(value any) (any, error) { return Rewrite(value, 0, plainLeaf) }

func plainLeaf(value any) (converted any, err error) {
	switch typed := value.(type) {
	case nil, string, bool, int64, float64:
		return value, nil
	case int:
		return int64(typed), nil
	case int32:
		return int64(typed), nil
	}
	data, err := json.Marshal(value)
	if err == nil {
		err = utiljson.Unmarshal(data, &converted)
	}
	return converted, err
}

// Rewrite copies the mappings and lists of a document, and replaces each other value.
func Rewrite(value any, depth int, leaf func(any) (any, error)) (_ any, err error) {
	if depth > MaxDepth {
		return nil, ErrTooDeep
	}
	switch value := value.(type) {
	case map[string]any:
		mapping := make(map[string]any, len(value))
		for key, entry := range value {
			if mapping[key], err = Rewrite(entry, depth+1, leaf); err != nil {
				return nil, err
			}
		}
		return mapping, nil
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			if list[i], err = Rewrite(item, depth+1, leaf); err != nil {
				return nil, err
			}
		}
		return list, nil
	}
	return leaf(value)
}

// Is reports whether a value is what Copy would make of it.
func Is(value any, depth int) bool {
	switch value := value.(type) {
	case nil, string, bool, int64, float64:
		return true
	case map[string]any:
		for _, entry := range value {
			if depth >= MaxDepth || !Is(entry, depth+1) {
				return false
			}
		}
		return value != nil
	case []any:
		return value != nil && !slices.ContainsFunc(value, func(item any) bool { return depth >= MaxDepth || !Is(item, depth+1) })
	}
	return false
}

// WithoutNulls removes the nulls from the mappings in a plain value, and returns it.
func WithoutNulls(value any) any {
	switch value := value.(type) {
	case map[string]any:
		maps.DeleteFunc(value, func(_ string, child any) bool { return WithoutNulls(child) == nil })
	case []any:
		for _, item := range value {
			WithoutNulls(item)
		}
	}
	return value
}
