package object

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/slab"
)

// Set stores a value, creating the mappings on the way. Nil removes the node.
func (n Node) Set(value any) {
	if value == nil {
		n.Delete()
	} else if plain := n.plain(value); !n.Exists() || !reflect.DeepEqual(n.Raw(), plain) {
		n.store(plain)
	}
}

// store puts a plain value at the node, or with nil nothing.
func (n Node) store(value any) {
	n.change(decode.IsEmpty(reflect.ValueOf(value)), func(target reflect.Value) {
		target.SetZero()
		n.decode(value, target)
	})
}

// keep puts a value of the caller's own into a typed object.
func (n Node) keep(value any) {
	n.change(false, func(target reflect.Value) {
		if reflect.TypeOf(value).AssignableTo(target.Type()) {
			target.Set(reflect.ValueOf(value))
		} else {
			n.decode(n.plain(value), target)
		}
	})
}

// change calls write with what is at the node, once nobody else reads anything on the way there. A field that the type lacks is a problem, unless the value is empty.
func (n Node) change(empty bool, write func(target reflect.Value)) {
	var room [16]step
	steps := room[:0]
	for above, last := n.split(); last.index != noStep; above, last = above.split() {
		steps = append(steps, last)
	}
	d, root := n.doc, n.doc.root
	if !root.CanSet() {
		root = reflect.New(root.Type()).Elem()
		root.Set(d.root)
	}
	if !d.descend(root, steps, write) && !empty {
		d.Fail(field.Forbidden(n.Path(), fmt.Sprintf("this release of %T has no such field; pass the object unstructured", d.source)))
	}
	d.root, d.changed, d.version = root, true, d.version+1
}

// descend takes the steps, the last one first, and reports whether the type has them.
func (d *Doc) descend(target reflect.Value, steps []step, write func(reflect.Value)) bool {
	if len(steps) == 0 {
		write(target)
		return true
	}
	next, rest := steps[len(steps)-1], steps[:len(steps)-1]
	d.own(target)
	switch target.Kind() {
	case reflect.Interface:
		inner := cmp.Or(target.Elem(), reflect.ValueOf(map[string]any(nil)))
		held := reflect.New(inner.Type()).Elem()
		held.Set(inner)
		found := d.descend(held, steps, write)
		target.Set(held)
		return found
	case reflect.Pointer:
		return d.descend(target.Elem(), steps, write)
	case reflect.Slice:
		return next.index <= 0 || d.descend(target.Index(next.index-1), rest, write)
	case reflect.Map:
		key, entry := reflect.ValueOf(next.key).Convert(target.Type().Key()), reflect.New(target.Type().Elem()).Elem()
		if old := target.MapIndex(key); old.IsValid() {
			entry.Set(old)
		}
		found := d.descend(entry, rest, write)
		target.SetMapIndex(key, entry)
		return found
	case reflect.Struct:
		known := decode.LayoutOf(target.Type()).Fields[next.key]
		return known != nil && d.descend(target.FieldByIndex(known.Index), rest, write)
	}
	return true
}

// own replaces a pointer, list or map by a shallow copy, unless it is one already.
func (d *Doc) own(target reflect.Value) {
	kind := target.Kind()
	if kind != reflect.Pointer && kind != reflect.Slice && kind != reflect.Map || d.owned[target.Pointer()].IsValid() {
		return
	}
	var own reflect.Value
	switch kind {
	case reflect.Pointer:
		own = reflect.New(target.Type().Elem())
		if !target.IsNil() {
			own.Elem().Set(target.Elem())
		}
	case reflect.Slice:
		own = reflect.MakeSlice(target.Type(), target.Len(), target.Len())
		reflect.Copy(own, target)
	default:
		own = cloneMap(target)
	}
	target.Set(own)
	slab.Put(&d.owned, own.Pointer(), own)
}

func cloneMap(entries reflect.Value) reflect.Value {
	if texts, ok := entries.Interface().(map[string]string); ok && texts != nil {
		return reflect.ValueOf(maps.Clone(texts))
	}
	clone := reflect.MakeMapWithSize(entries.Type(), entries.Len())
	for each := entries.MapRange(); each.Next(); {
		clone.SetMapIndex(each.Key(), each.Value())
	}
	return clone
}

// Delete removes the node, and the mappings that this leaves empty if they only group fields.
func (n Node) Delete() {
	// A plain mapping can hold the key with a null.
	if parent, last := n.split(); n.Exists() || !n.doc.IsTyped() && parent.Value().Kind() == reflect.Map && parent.Value().MapIndex(reflect.ValueOf(last.key)).IsValid() {
		n.remove()
	}
}

func (n Node) remove() {
	parent, last := n.split()
	if parent.Value().Kind() == reflect.Map {
		parent.changeEntries(func(entries reflect.Value) {
			entries.SetMapIndex(reflect.ValueOf(last.key).Convert(entries.Type().Key()), reflect.Value{})
		})
	} else {
		n.store(nil)
	}
	parent.removeIfEmpty()
}

func (n Node) removeIfEmpty() {
	_, last := n.split()
	switch last.key {
	case "metadata", "labels", "annotations", "nodeSelector", "affinity", "podAffinity", "podAntiAffinity", "nodeAffinity":
		if value := n.Value(); decode.IsEmpty(value) || value.IsZero() {
			n.remove()
		}
	}
}

// changeEntries calls write with the map at the node, which it makes if there is none.
func (n Node) changeEntries(write func(entries reflect.Value)) {
	n.change(false, func(target reflect.Value) {
		entries := target
		if target.Kind() == reflect.Interface {
			entries = reflect.New(reflect.TypeFor[map[string]any]()).Elem()
			if target.Elem().Kind() == reflect.Map {
				entries.Set(target.Elem())
			}
		}
		n.doc.own(entries)
		write(entries)
		target.Set(entries)
	})
}

// SetText stores a string, or removes the node if that is empty.
func (n Node) SetText(text string) {
	switch parent, last := n.split(); {
	case n.Text() == text:
	case text == "":
		n.Delete()
	case last.index == mapEntry:
		parent.ChangeStrings(nil, map[string]string{last.key: text})
	default:
		n.Set(text)
	}
}

// SetStrings makes a map of strings hold exactly the entries.
func (n Node) SetStrings(entries map[string]string) {
	n.ChangeStrings(Get[map[string]string](n), entries)
}

// ChangeStrings makes the changes from before to after in a map of strings, which may hold more or less than before does.
func (n Node) ChangeStrings(before, after map[string]string) {
	var room [32]string
	have, changed := Get[map[string]string](n), room[:0]
	for key, value := range after {
		if old, had := before[key]; !had || old != value {
			if own, has := have[key]; !has || own != value {
				changed = append(changed, key)
			}
		}
	}
	for key := range before {
		if _, kept := after[key]; !kept && n.Key(key).Exists() {
			changed = append(changed, key)
		}
	}
	if len(changed) == 0 {
		return
	}
	if n.doc.IsTyped() && len(after) > 0 && len(changed) > 2 && maps.Equal(have, before) {
		own := reflect.ValueOf(maps.Clone(after))
		n.keep(own.Interface())
		slab.Put(&n.doc.owned, own.Pointer(), own)
		return
	}
	n.changeEntries(func(entries reflect.Value) {
		texts, isTyped := entries.Interface().(map[string]string)
		plain, _ := entries.Interface().(map[string]any)
		for _, key := range changed {
			if value, kept := after[key]; !kept {
				delete(texts, key)
				delete(plain, key)
			} else if isTyped {
				texts[key] = value
			} else {
				plain[key] = value
			}
		}
	})
	if len(after) < len(before) || len(after) == 0 {
		n.removeIfEmpty()
	}
}

// SetList makes a list hold the items, which it may keep. One that is there already keeps its text,
// and the fields that T does not know.
func SetList[T any](n Node, items []T) {
	before := Get[[]T](n)
	if len(items) == 0 {
		if len(before) > 0 {
			n.Delete()
		}
		return
	}
	same := func(a, b T) bool { return equality.Semantic.DeepEqual(a, b) }
	if n.doc.IsTyped() {
		if !slices.EqualFunc(before, items, same) {
			n.keep(items)
		}
		return
	}
	list, nodes := make([]any, len(items)), n.Items()
	for i, item := range items {
		list[i] = item
		// An item is most likely where it was.
		if i < len(before) && same(before[i], item) {
			list[i] = nodes[i].Raw()
		} else if at := slices.IndexFunc(before, func(old T) bool { return same(old, item) }); at >= 0 {
			list[i] = nodes[at].Raw()
		}
	}
	n.Set(list)
}
