package decode

import (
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

// Layout is a struct as JSON sees it, with the fields of inlined structs.
type Layout struct {
	Fields map[string]*Field
}

var layouts sync.Map

// LayoutOf returns that of a struct type.
func LayoutOf(typ reflect.Type) *Layout {
	if known, ok := layouts.Load(typ); ok {
		return known.(*Layout)
	}
	l := &Layout{Fields: map[string]*Field{}}
	for i := range typ.NumField() {
		l.add(typ.Field(i))
	}
	layouts.Store(typ, l)
	return l
}

func (l *Layout) add(declared reflect.StructField) {
	name, options, _ := strings.Cut(declared.Tag.Get("json"), ",")
	switch {
	case name == "-":
	case name != "":
		l.put(Field{name, declared.Index, strings.Contains(options, "omitempty")})
	case declared.Anonymous && declared.Type.Kind() == reflect.Struct:
		for _, inlined := range LayoutOf(declared.Type).Fields {
			l.put(Field{inlined.Name, slices.Concat(declared.Index, inlined.Index), inlined.OmitEmpty})
		}
	}
}

// put lets the less deeply inlined of two fields have their name, as encoding/json does.
func (l *Layout) put(f Field) {
	if other := l.Fields[f.Name]; other == nil || len(f.Index) < len(other.Index) {
		l.Fields[f.Name] = &f
	}
}
