package tree

import (
	"reflect"
	"strings"
	"sync"
)

// Field is a struct's field as JSON sees it.
type Field struct {
	Name      string
	Index     []int
	OmitEmpty bool
}

var layouts sync.Map

// FieldsOf returns a struct type's fields by their JSON names, with those of inlined structs.
func FieldsOf(structType reflect.Type) map[string]Field {
	if known, ok := layouts.Load(structType); ok {
		return known.(map[string]Field)
	}
	fields := map[string]Field{}
	for i := range structType.NumField() {
		declared := structType.Field(i)
		name, options, _ := strings.Cut(declared.Tag.Get("json"), ",")
		if name != "" && name != "-" {
			fields[name] = Field{name, declared.Index, strings.Contains(options, "omitempty")}
		} else if name == "" && declared.Anonymous && declared.Type.Kind() == reflect.Struct {
			for name, inner := range FieldsOf(declared.Type) {
				if _, shadowed := fields[name]; !shadowed {
					fields[name] = Field{name, append([]int{i}, inner.Index...), inner.OmitEmpty}
				}
			}
		}
	}
	layouts.Store(structType, fields)
	return fields
}
