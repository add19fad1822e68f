package object

import (
	"maps"
	"reflect"
	"slices"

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
	steps := append(make([]step, 0, len(n.steps)+len(keys)), n.steps...)
	for _, key := range keys {
		steps = append(steps, step{key, structField})
	}
	return Node{n.doc, steps}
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

// value returns what is there, which is not valid where JSON would have nothing.
func (n Node) value() reflect.Value {
	value := concrete(n.doc.root)
	for depth, step := range n.steps {
		switch kind := value.Kind(); {
		case kind == reflect.Invalid:
		case step.index >= 0 && kind == reflect.Slice && step.index < value.Len():
			value = value.Index(step.index)
		case step.index >= 0:
			value = reflect.Value{}
		case kind == reflect.Struct:
			value = fieldOf(value, step.key)
		case kind == reflect.Map:
			value = Node{n.doc, n.steps[:depth]}.entry(value, step)
		default:
			n.doc.Fail(tree.WrongType(Node{n.doc, n.steps[:depth]}.Path(), value.Interface(), "a mapping"))
			return reflect.Value{}
		}
		value = concrete(value)
	}
	return value
}

func concrete(value reflect.Value) reflect.Value {
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	return value
}

func fieldOf(owner reflect.Value, name string) reflect.Value {
	if known, ok := tree.FieldsOf(owner.Type())[name]; ok {
		if value := owner.FieldByIndex(known.Index); !known.OmitEmpty || !isEmpty(value) {
			return value
		}
	}
	return reflect.Value{}
}

func isEmpty(value reflect.Value) bool {
	kind := value.Kind()
	return (kind == reflect.Map || kind == reflect.Slice) && value.Len() == 0 || kind != reflect.Struct && (!value.IsValid() || value.IsZero())
}

func (n Node) entry(owner reflect.Value, step step) reflect.Value {
	mapping, plain := owner.Interface().(map[string]any)
	if !plain {
		return owner.MapIndex(reflect.ValueOf(step.key).Convert(owner.Type().Key()))
	}
	value, ok := mapping[step.key]
	if !ok && step.index == structField {
		if written := tree.Respelt(mapping, step.key); written != "" {
			n.doc.Fail(tree.Misspelt(n.Path(), written, step.key))
		}
	}
	return reflect.ValueOf(value)
}

// Exists reports whether the node has a value.
func (n Node) Exists() bool { return n.value().IsValid() }

// Raw returns a copy of the value in its JSON form, or nil.
func (n Node) Raw() any {
	value := n.value()
	if !value.IsValid() {
		return nil
	}
	return n.plain(value.Interface())
}

func (n Node) plain(value any) any {
	copied, err := tree.Copy(value)
	if err != nil {
		n.doc.Fail(tree.Problem(n.Path(), err))
	}
	return copied
}

// Get reads the node. The zero T stands for an absent one. The result may share
// memory with the caller's object, so it must not be changed or handed out.
func Get[T any](n Node) (result T) {
	switch value, target := n.value(), reflect.ValueOf(&result).Elem(); {
	case !value.IsValid():
	case value.Type() == target.Type():
		target.Set(value)
	case value.Kind() == reflect.Struct && target.Kind() == reflect.Struct:
		// KServe has a type of its own for a pod spec, with the same fields.
		for name, known := range tree.FieldsOf(target.Type()) {
			if from, to := fieldOf(value, name), target.FieldByIndex(known.Index); from.IsValid() && from.Type() == to.Type() {
				to.Set(from)
			}
		}
	case n.doc.typed():
		n.doc.Fail(tree.Decode(n.Raw(), &result, n.Path())...)
	default:
		n.doc.Fail(tree.Decode(value.Interface(), &result, n.Path())...)
	}
	return result
}

// Text returns a string.
func (n Node) Text() string {
	if value := n.value(); value.Kind() == reflect.String {
		return value.String()
	} else if !value.IsValid() {
		return ""
	}
	return Get[string](n)
}

// Int returns a whole number, or fallback if the node is absent.
func (n Node) Int(fallback int) int {
	if value := n.value(); value.CanInt() {
		return int(value.Int())
	} else if !value.IsValid() {
		return fallback
	}
	return Get[int](n)
}

// Strings returns a copy of a map of strings.
func (n Node) Strings() map[string]string { return maps.Clone(Get[map[string]string](n)) }

// Items returns the items of a list.
func (n Node) Items() (items []Node) {
	value := n.value()
	if value.IsValid() && value.Kind() != reflect.Slice {
		n.doc.Fail(tree.WrongType(n.Path(), value.Interface(), "a list"))
	}
	for i := 0; value.Kind() == reflect.Slice && i < value.Len(); i++ {
		items = append(items, n.then(step{index: i}))
	}
	return items
}
