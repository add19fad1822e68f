package tree

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Copy returns a deep copy in the types that unstructured objects hold. Unlike
// runtime.DeepCopyJSON it takes any value that JSON can express, and does not panic.
func Copy(value any) (any, error) { return rewrite(value, 0, plainLeaf) }

func plainLeaf(value any) (plain any, err error) {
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

// IsPlain reports whether a value is what Copy would make of it.
func IsPlain(value any, depth int) bool {
	switch value := value.(type) {
	case nil, string, bool, int64, float64:
		return true
	case map[string]any:
		for _, entry := range value {
			if depth >= MaxDepth || !IsPlain(entry, depth+1) {
				return false
			}
		}
		return value != nil
	case []any:
		return value != nil && !slices.ContainsFunc(value, func(item any) bool { return depth >= MaxDepth || !IsPlain(item, depth+1) })
	}
	return false
}

var unescaped = func() (safe [256]bool) {
	for c := ' '; c <= '~'; c++ {
		safe[c] = !strings.ContainsRune(`"\<>&`, c)
	}
	return safe
}()

// AppendString appends a string as encoding/json writes it. It allocates nothing for the characters that manifests usually have.
func AppendString(out []byte, text string) []byte {
	start, done := len(out), 0
	out = append(out, '"')
	for i := range len(text) {
		switch c := text[i]; {
		case unescaped[c]:
		case c == '"':
			out, done = append(append(out, text[done:i]...), '\\', '"'), i+1
		case c == '\n':
			out, done = append(append(out, text[done:i]...), '\\', 'n'), i+1
		default:
			quoted, _ := json.Marshal(text) // Any string will do.
			return append(out[:start], quoted...)
		}
	}
	return append(append(out, text[done:]...), '"')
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
