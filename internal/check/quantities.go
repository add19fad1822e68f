package check

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/quantity"
)

var (
	quantityType = reflect.TypeFor[resource.Quantity]()
	listType     = reflect.TypeFor[corev1.ResourceList]()
)

// Quantities refuses a Go value in which some quantity is wild. It names one of them.
func Quantities[T any](path *field.Path, value T) field.ErrorList {
	if below := findWild(reflect.ValueOf(value), 0); below != nil {
		return field.ErrorList{wild(below(path))}
	}
	return nil
}

func wild(path *field.Path) *field.Error {
	return field.Invalid(path, field.OmitValueType{}, "its exponent is out of range; it "+quantity.ErrMalformed.Error())
}

// WildIn returns the first name in a list whose quantity is wild.
func WildIn(list corev1.ResourceList) (first corev1.ResourceName, found bool) {
	for name, amount := range list {
		if quantity.IsWild(&amount) && (!found || name < first) {
			first, found = name, true
		}
	}
	return first, found
}

// descent leads from a value's path to that of something in it.
type descent func(*field.Path) *field.Path

func (below descent) under(step descent) descent {
	return func(path *field.Path) *field.Path { return below(step(path)) }
}

func here(path *field.Path) *field.Path { return path }

func intoKey(name corev1.ResourceName) descent {
	return func(path *field.Path) *field.Path { return path.Key(string(name)) }
}

func intoItem(index int) descent {
	return func(path *field.Path) *field.Path { return path.Index(index) }
}

func intoField(f reflect.StructField) descent {
	if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
		return func(path *field.Path) *field.Path { return path.Child(name) }
	}
	return here
}

func findWild(value reflect.Value, depth int) descent {
	switch kind := value.Kind(); {
	case kind == reflect.Invalid || depth > plain.MaxDepth:
	case kind == reflect.Pointer || kind == reflect.Interface:
		return findWild(value.Elem(), depth+1)
	case kind == reflect.Map && value.Type() == listType:
		if name, found := WildIn(value.Interface().(corev1.ResourceList)); found {
			return intoKey(name)
		}
	case kind == reflect.Struct && value.Type() == quantityType:
		if amount := value.Interface().(resource.Quantity); quantity.IsWild(&amount) {
			return here
		}
	case kind == reflect.Struct:
		for _, i := range fieldsWithQuantities(value.Type()) {
			if below := findWild(value.Field(i), depth+1); below != nil {
				return below.under(intoField(value.Type().Field(i)))
			}
		}
	case kind == reflect.Slice:
		for i := range value.Len() {
			if below := findWild(value.Index(i), depth+1); below != nil {
				return below.under(intoItem(i))
			}
		}
	}
	return nil
}

var quantityFields sync.Map

func fieldsWithQuantities(owner reflect.Type) (fields []int) {
	if known, ok := quantityFields.Load(owner); ok {
		return known.([]int)
	}
	for i := range owner.NumField() {
		if f := owner.Field(i); f.IsExported() && mayHoldQuantity(f.Type, map[reflect.Type]bool{}) {
			fields = append(fields, i)
		}
	}
	quantityFields.Store(owner, fields)
	return fields
}

func mayHoldQuantity(typ reflect.Type, seen map[reflect.Type]bool) bool {
	if typ == quantityType || typ == listType || seen[typ] {
		return !seen[typ]
	}
	seen[typ] = true
	if kind := typ.Kind(); kind == reflect.Pointer || kind == reflect.Slice {
		return mayHoldQuantity(typ.Elem(), seen)
	}
	return typ.Kind() == reflect.Struct && slices.ContainsFunc(reflect.VisibleFields(typ), func(f reflect.StructField) bool { return f.IsExported() && mayHoldQuantity(f.Type, seen) })
}
