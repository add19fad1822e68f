package object

import (
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/tree"
)

// Set stores a value, creating the mappings on the way. Nil removes the node.
func (n Node) Set(value any) {
	if value == nil {
		n.Delete()
	} else if plain := n.plain(value); !reflect.DeepEqual(n.Raw(), plain) {
		n.store(n.doc.edit(), n.steps, plain)
	}
}

// store puts a plain value, or with nil nothing, at the end of the steps below target.
func (n Node) store(target reflect.Value, steps []step, value any) {
	switch kind := target.Kind(); {
	case len(steps) == 0:
		target.SetZero()
		n.doc.Fail(tree.Decode(value, target.Addr().Interface(), n.Path())...)
	case kind == reflect.Interface || kind == reflect.Pointer:
		if target.IsNil() && kind == reflect.Interface {
			target.Set(reflect.ValueOf(map[string]any{}))
		} else if target.IsNil() {
			target.Set(reflect.New(target.Type().Elem()))
		}
		n.store(target.Elem(), steps, value)
	case kind == reflect.Slice && steps[0].index >= 0:
		n.store(target.Index(steps[0].index), steps[1:], value)
	case kind == reflect.Map:
		if target.IsNil() {
			target.Set(reflect.MakeMap(target.Type()))
		}
		key, entry := reflect.ValueOf(steps[0].key).Convert(target.Type().Key()), reflect.New(target.Type().Elem()).Elem()
		if old := target.MapIndex(key); old.IsValid() {
			entry.Set(old)
		}
		if n.store(entry, steps[1:], value); value == nil && len(steps) == 1 {
			entry = reflect.Value{}
		}
		target.SetMapIndex(key, entry)
	case kind == reflect.Struct:
		if known, ok := tree.FieldsOf(target.Type())[steps[0].key]; ok {
			n.store(target.FieldByIndex(known.Index), steps[1:], value)
		} else if !isEmpty(reflect.ValueOf(value)) {
			n.doc.Fail(field.Forbidden(n.Path(), fmt.Sprintf("this release of %T has no such field; pass the object unstructured", n.doc.source)))
		}
	}
}

// Delete removes the node, and the mappings that this leaves empty if they only group fields.
func (n Node) Delete() {
	// A plain mapping can hold the key with a null.
	owner, key := n.parent().value(), reflect.ValueOf(n.steps[len(n.steps)-1].key)
	if n.Exists() || owner.Kind() == reflect.Map && owner.MapIndex(key).IsValid() {
		n.remove()
	}
}

func (n Node) parent() Node { return Node{n.doc, n.steps[:len(n.steps)-1]} }

func (n Node) remove() {
	n.store(n.doc.edit(), n.steps, nil)
	parent := n.parent()
	if value := parent.value(); len(parent.steps) > 0 && (isEmpty(value) || value.IsZero()) {
		switch parent.steps[len(parent.steps)-1].key {
		case "metadata", "labels", "annotations", "nodeSelector", "affinity", "podAffinity", "podAntiAffinity", "nodeAffinity":
			parent.remove()
		}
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
	before, nodes := Get[[]T](n), n.Items()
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
			list[i] = nodes[at].Raw()
		}
	}
	n.Set(list)
}
