package object

import (
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/tree"
)

// Node is a place in a Doc, which need not exist yet. A read of the wrong type
// yields the zero value and records a problem on the Doc.
type Node struct {
	doc   *Doc
	steps []step
}

type step struct {
	key string
	// index is the position in a list, or one of the two constants.
	index int
}

const (
	structField = -1
	mapEntry    = -2
)

func (n Node) then(next step) Node { return Node{n.doc, append(slices.Clip(n.steps), next)} }

// Field descends through fields.
func (n Node) Field(keys ...string) Node {
	for _, key := range keys {
		n = n.then(step{key, structField})
	}
	return n
}

// Key returns an entry of a map whose keys are data, such as annotations.
func (n Node) Key(key string) Node { return n.then(step{key, mapEntry}) }

// Doc returns the document.
func (n Node) Doc() *Doc { return n.doc }

// In returns the same place in another document.
func (n Node) In(doc *Doc) Node { return Node{doc, n.steps} }

// Path returns the node's place, for errors and findings.
func (n Node) Path() *field.Path {
	path := n.doc.base
	for _, step := range n.steps {
		switch step.index {
		case structField:
			path = path.Child(step.key)
		case mapEntry:
			path = path.Key(step.key)
		default:
			path = path.Index(step.index)
		}
	}
	return path
}

// Raw returns the value, or nil. It shares memory with the Doc.
func (n Node) Raw() any {
	var value any = n.doc.root
	for depth, step := range n.steps {
		if value == nil {
			return nil
		}
		if step.index >= 0 {
			list, _ := value.([]any)
			if step.index >= len(list) {
				return nil
			}
			value = list[step.index]
			continue
		}
		parent := Node{n.doc, n.steps[:depth]}
		mapping, ok := value.(map[string]any)
		if !ok {
			n.doc.Fail(tree.WrongType(parent.Path(), value, "a mapping"))
			return nil
		}
		if value, ok = mapping[step.key]; !ok && step.index == structField {
			parent.refuseMisspelling(mapping, step.key)
		}
	}
	return value
}

func (n Node) refuseMisspelling(mapping map[string]any, right string) {
	folded := tree.Fold(right)
	for _, key := range tree.SortedKeys(mapping) {
		if tree.Fold(key) == folded {
			n.doc.Fail(tree.Misspelt(n.Path(), key, right))
		}
	}
}

// Exists reports whether the node has a value.
func (n Node) Exists() bool { return n.Raw() != nil }

// Get decodes the node. The zero T stands for an absent one.
func Get[T any](n Node) T {
	var value T
	if raw := n.Raw(); raw != nil {
		n.doc.Fail(n.doc.decoder.Decode(raw, &value, n.Path())...)
	}
	return value
}

// Text returns a string.
func (n Node) Text() string { return Get[string](n) }

// Int returns a whole number, or fallback if the node is absent.
func (n Node) Int(fallback int) int {
	if !n.Exists() {
		return fallback
	}
	return Get[int](n)
}

// Strings returns a copy of a map of strings.
func (n Node) Strings() map[string]string { return Get[map[string]string](n) }

// Items returns the items of a list.
func (n Node) Items() []Node {
	items := make([]Node, len(Get[[]any](n)))
	for i := range items {
		items[i] = n.then(step{index: i})
	}
	return items
}

// Set stores a copy of value's JSON form, creating the mappings on the way.
func (n Node) Set(value any) {
	copied, err := tree.Copy(value)
	if err != nil {
		n.doc.Fail(tree.Problem(n.Path(), err))
		return
	}
	if !reflect.DeepEqual(n.Raw(), copied) {
		n.store(copied)
		n.doc.written = append(n.doc.written, n)
	}
}

func (n Node) store(value any) {
	parent, last := n.parent(), n.steps[len(n.steps)-1]
	switch container := parent.Raw().(type) {
	case nil:
		parent.store(map[string]any{last.key: value})
	case map[string]any:
		container[last.key] = value
	case []any:
		if last.index >= 0 {
			container[last.index] = value
		}
	}
}

func (n Node) parent() Node { return Node{n.doc, n.steps[:len(n.steps)-1]} }

// Delete removes the node, and the mappings that this leaves empty if they only group fields.
func (n Node) Delete() {
	parent, key := n.parent(), n.steps[len(n.steps)-1].key
	mapping, _ := parent.Raw().(map[string]any)
	if _, ok := mapping[key]; !ok {
		return
	}
	delete(mapping, key)
	n.doc.written = append(n.doc.written, n)
	if len(mapping) == 0 && len(parent.steps) > 0 {
		switch parent.steps[len(parent.steps)-1].key {
		case "metadata", "labels", "annotations", "nodeSelector", "affinity", "podAffinity", "podAntiAffinity", "nodeAffinity":
			parent.Delete()
		}
	}
}

// SetOrDelete is Set, or Delete if value is nil.
func (n Node) SetOrDelete(value any) {
	if value == nil {
		n.Delete()
	} else {
		n.Set(value)
	}
}

// SetText stores a string, or removes the node if that is empty.
func (n Node) SetText(text string) {
	if text != "" {
		n.Set(text)
	} else if n.Text() != "" {
		n.Delete()
	}
}

// SetStrings makes a map of strings hold exactly the entries.
func (n Node) SetStrings(entries map[string]string) {
	before := n.Strings()
	for key, value := range entries {
		if old, ok := before[key]; !ok || old != value {
			n.Key(key).Set(value)
		}
	}
	for key := range before {
		if _, ok := entries[key]; !ok {
			n.Key(key).Delete()
		}
	}
}

// SetList makes a list hold the items. One that is there already keeps its text,
// and the fields that T does not know.
func SetList[T any](n Node, items []T) {
	before, raw := Get[[]T](n), Get[[]any](n)
	if len(items) == 0 {
		if len(before) > 0 {
			n.Delete()
		}
		return
	}
	list := make([]any, len(items))
	for i, item := range items {
		list[i] = item
		if at := slices.IndexFunc(before, func(old T) bool { return equality.Semantic.DeepEqual(old, item) }); at >= 0 {
			list[i] = raw[at]
			before, raw = slices.Delete(before, at, at+1), slices.Delete(raw, at, at+1)
		}
	}
	n.Set(list)
}

// IsEmpty reports whether a raw value is one that omitempty would leave out.
func IsEmpty(value any) bool {
	reflected := reflect.ValueOf(value)
	switch reflected.Kind() {
	case reflect.Invalid:
		return true
	case reflect.Map, reflect.Slice:
		return reflected.Len() == 0
	default:
		return reflected.IsZero()
	}
}
