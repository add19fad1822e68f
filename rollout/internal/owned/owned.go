// Package owned reads and edits managedFields, in which the API server lists who has set each field of an object.
package owned

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Fields has a key for each owned field, with those below it: "f:" and a name, "k:" and the keys of a list's item, "v:" and a value of a set,
// or "." for the field itself. One with none below it is owned whole.
type Fields map[string]Fields

// Of returns an entry's fields. What cannot be read is nobody's.
func Of(entry metav1.ManagedFieldsEntry) Fields {
	fields := Fields{}
	if entry.FieldsV1 != nil {
		_ = utiljson.Unmarshal(entry.FieldsV1.Raw, &fields)
	}
	return fields
}

// By returns the fields of all entries that match, but for those of the status.
func By(entries []metav1.ManagedFieldsEntry, matches func(metav1.ManagedFieldsEntry) bool) Fields {
	all := Fields{}
	for _, entry := range entries {
		if entry.Subresource != "status" && matches(entry) {
			all.Add(Of(entry))
		}
	}
	return all
}

// Encoded returns the fields as an entry has them.
func (f Fields) Encoded() *metav1.FieldsV1 {
	raw, _ := utiljson.Marshal(f) // It is plain data.
	return &metav1.FieldsV1{Raw: raw}
}

// Add makes these the union with more.
func (f Fields) Add(more Fields) {
	for key, below := range more {
		if f[key] == nil {
			f[key] = Fields{}
		}
		f[key].Add(below)
	}
}

// Remove takes some out, and reports whether any are left.
func (f Fields) Remove(taken Fields) bool {
	for key, below := range taken {
		if len(below) == 0 || !f[key].Remove(below) {
			delete(f, key)
		}
	}
	return len(f) > 0
}

// Split takes out the fields with one of some keys, wherever they are, and returns them. A mapping that had nothing else goes too.
func (f Fields) Split(keys ...string) Fields {
	taken := Fields{}
	for key, below := range f {
		if slices.Contains(keys, key) {
			taken[key] = below
			delete(f, key)
		} else if inner := below.Split(keys...); len(inner) > 0 {
			taken[key] = inner
			if len(below) == 0 || len(below) == 1 && below["."] != nil {
				delete(f, key)
			}
		}
	}
	return taken
}

// In returns those of the fields that a plain value has.
func (f Fields) In(value any) Fields {
	named := Fields{}
	for key, below := range f {
		child, has := childOf(value, key)
		if !has {
			continue
		}
		if inner := below.In(child); len(inner) > 0 || len(below) == 0 {
			named[key] = inner
		}
	}
	return named
}

// AllIn reports whether a plain value has all the fields.
func (f Fields) AllIn(value any) bool { return reflect.DeepEqual(f, f.In(value)) }

// Restore returns a plain value with those of the fields that it lacks and the source has. The value may be nil, and is changed.
func (f Fields) Restore(value, source any) any {
	if len(f) == 0 && value == nil {
		return runtime.DeepCopyJSONValue(source)
	}
	switch source := source.(type) {
	case map[string]any:
		fields, _ := value.(map[string]any)
		for key, below := range f {
			name, isField := strings.CutPrefix(key, "f:")
			if child := source[name]; isField && child != nil {
				fields = with(fields, name, below.Restore(fields[name], child))
			}
		}
		if fields != nil {
			return fields
		}
	case []any:
		if items := f.restoreItems(value, source); items != nil {
			return items
		}
	}
	return value
}

func with(fields map[string]any, name string, value any) map[string]any {
	if fields == nil && value != nil {
		fields = map[string]any{}
	}
	if value != nil {
		fields[name] = value
	}
	return fields
}

func (f Fields) restoreItems(value any, source []any) []any {
	items, _ := value.([]any)
	for _, item := range source {
		for key, below := range f {
			if !isItem(item, key) {
				continue
			}
			if at := slices.IndexFunc(items, func(other any) bool { return isItem(other, key) }); at >= 0 {
				items[at] = below.Restore(items[at], item)
			} else if keys, hasKeys := decodedKey(key).(map[string]any); hasKeys && strings.HasPrefix(key, "k:") {
				items = append(items, below.Restore(maps.Clone(keys), item))
			} else {
				items = append(items, runtime.DeepCopyJSONValue(item))
			}
		}
	}
	return items
}

func childOf(value any, key string) (child any, has bool) {
	if name, isField := strings.CutPrefix(key, "f:"); isField {
		fields, _ := value.(map[string]any)
		child, has = fields[name]
		return child, has
	}
	items, _ := value.([]any)
	if at := slices.IndexFunc(items, func(item any) bool { return isItem(item, key) }); at >= 0 {
		return items[at], true
	}
	return value, key == "."
}

// isItem reports whether a key names an item of a list. One of its keys that is left to its default counts as equal.
func isItem(item any, key string) bool {
	if strings.HasPrefix(key, "v:") {
		return reflect.DeepEqual(item, decodedKey(key))
	}
	keys, _ := decodedKey(key).(map[string]any)
	fields, _ := item.(map[string]any)
	for name, wanted := range keys {
		if given, has := fields[name]; has && !reflect.DeepEqual(given, wanted) {
			return false
		}
	}
	return keys != nil && fields != nil
}

func decodedKey(key string) (value any) {
	if _, text, has := strings.Cut(key, ":"); has && !strings.HasPrefix(key, "f:") {
		_ = utiljson.Unmarshal([]byte(text), &value) // A malformed key names nothing.
	}
	return value
}
