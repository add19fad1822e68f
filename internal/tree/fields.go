package tree

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// Field is a struct's field as JSON sees it.
type Field struct {
	Name      string
	Index     []int
	OmitEmpty bool
	// Quoted is the name as a key in JSON, with its colon.
	Quoted string
	// Layout is that of its type, less pointers and lists.
	Layout func() *Layout
}

// In returns the field's value in a struct, which is not valid where JSON would leave it out.
func (f *Field) In(owner reflect.Value) reflect.Value {
	for _, index := range f.Index {
		owner = owner.Field(index)
	}
	if f.OmitEmpty && IsEmpty(owner) {
		return reflect.Value{}
	}
	return owner
}

// IsEmpty reports whether omitempty leaves a value out.
func IsEmpty(value reflect.Value) bool {
	switch value.Kind() {
	case reflect.Map, reflect.Slice, reflect.String:
		return value.Len() == 0
	case reflect.Pointer:
		return value.IsNil()
	case reflect.Struct:
		return false
	}
	return !value.IsValid() || value.IsZero()
}

// Layout is a type as JSON sees it. Only a struct has fields, with those of inlined structs.
type Layout struct {
	Fields map[string]*Field
	Sorted []*Field
	// Custom says that the JSON does not simply follow from the kind and the fields.
	Custom bool
}

var layouts sync.Map

// LayoutOf returns that of a type, less pointers and lists.
func LayoutOf(typ reflect.Type) *Layout {
	if known, ok := layouts.Load(typ); ok {
		return known.(*Layout)
	}
	l, pointer := &Layout{Fields: map[string]*Field{}}, reflect.PointerTo(typ)
	switch kind := typ.Kind(); {
	case pointer.Implements(reflect.TypeFor[json.Marshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextMarshaler]()) || kind == reflect.Slice && typ.Elem().Kind() == reflect.Uint8:
		l.Custom = true
	case kind == reflect.Pointer || kind == reflect.Slice:
		l = LayoutOf(typ.Elem())
	}
	for i := 0; typ.Kind() == reflect.Struct && i < typ.NumField(); i++ {
		l.add(typ.Field(i))
	}
	layouts.Store(typ, l)
	return l
}

func (l *Layout) add(declared reflect.StructField) {
	put := func(f Field, wins bool) {
		at, taken := slices.BinarySearchFunc(l.Sorted, f.Name, func(other *Field, name string) int { return strings.Compare(other.Name, name) })
		if l.Custom = l.Custom || taken && len(l.Sorted[at].Index) == len(f.Index); !taken {
			l.Fields[f.Name], l.Sorted = &f, slices.Insert(l.Sorted, at, &f)
		} else if wins {
			l.Fields[f.Name], l.Sorted[at] = &f, &f
		}
	}
	switch name, options, _ := strings.Cut(declared.Tag.Get("json"), ","); {
	case name == "-":
	case name != "":
		l.Custom = l.Custom || strings.Contains(options, "string")
		put(Field{name, declared.Index, strings.Contains(options, "omitempty"), string(AppendString(nil, name)) + ":", sync.OnceValue(func() *Layout { return LayoutOf(declared.Type) })}, true)
	case declared.Anonymous && declared.Type.Kind() == reflect.Struct:
		inner := LayoutOf(declared.Type)
		for _, f := range inner.Sorted {
			index := slices.Concat(declared.Index, f.Index)
			put(Field{f.Name, index, f.OmitEmpty, f.Quoted, f.Layout}, l.Fields[f.Name] != nil && len(index) < len(l.Fields[f.Name].Index))
		}
		l.Custom = l.Custom || inner.Custom
	default:
		l.Custom = l.Custom || declared.IsExported() || declared.Anonymous
	}
}
