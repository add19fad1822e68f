// Package decode fills structs from maps and lists, with errors that name the field.
package decode

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/quantity"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/spelling"
)

// Manifest fills what target points to from a manifest's value, and returns every
// problem. Unknown keys pass, but not a known one in another letter case, which
// the API server would drop.
func Manifest(value, target any, path *field.Path) field.ErrorList {
	return decoder{}.decode(value, reflect.ValueOf(target).Elem(), path)
}

// Settings is Manifest for an operator's file: keys match in any style,
// unknown keys are errors, and a number may stand for a string.
func Settings(value, target any, path *field.Path) field.ErrorList {
	return decoder{settings: true}.decode(value, reflect.ValueOf(target).Elem(), path)
}

var literalType = reflect.TypeFor[Literal]()

// decoder walks mappings and lists, which is where keys are matched and paths come
// from. Single values are encoding/json's.
type decoder struct{ settings bool }

func (d decoder) decode(value any, target reflect.Value, path *field.Path) (problems field.ErrorList) {
	source := reflect.ValueOf(value)
	if source.Kind() == reflect.Struct && source.CanConvert(literalType) {
		value = source.Convert(literalType).Interface() // Package config has a form of it that can be saved.
	}
	_, custom := target.Addr().Interface().(json.Unmarshaler)
	switch kind := target.Kind(); {
	case value == nil:
	case kind == reflect.Interface:
		target.Set(source)
	case kind == reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		return d.decode(value, target.Elem(), path)
	case kind == source.Kind() && (kind == reflect.String || kind == reflect.Bool) && !custom,
		source.CanInt() && target.CanInt() && !target.OverflowInt(source.Int()) && !custom:
		target.Set(source.Convert(target.Type()))
	case kind == reflect.Struct && source.Kind() == reflect.Map && !custom:
		return d.decodeStruct(AsMapping(source), target, path)
	case kind == reflect.Map && source.Kind() == reflect.Map:
		mapping := AsMapping(source)
		target.Set(reflect.MakeMapWithSize(target.Type(), len(mapping)))
		for _, key := range sorted.Keys(mapping) {
			entry := reflect.New(target.Type().Elem()).Elem()
			problems = append(problems, d.decodeEntry(mapping[key], entry, path.Key(key))...)
			target.SetMapIndex(reflect.ValueOf(key).Convert(target.Type().Key()), entry)
		}
	case kind == reflect.Slice && source.Kind() == reflect.Slice:
		target.Set(reflect.MakeSlice(target.Type(), source.Len(), source.Len()))
		for i := range source.Len() {
			problems = append(problems, d.decodeEntry(source.Index(i).Interface(), target.Index(i), path.Index(i))...)
		}
	default:
		if problem := d.decodeScalar(value, target, path); problem != nil {
			return field.ErrorList{problem}
		}
	}
	return problems
}

// AsMapping accepts the map types that the various config decoders produce.
func AsMapping(source reflect.Value) map[string]any {
	mapping, ok := source.Interface().(map[string]any)
	if !ok {
		mapping = make(map[string]any, source.Len())
		for entries := source.MapRange(); entries.Next(); {
			mapping[fmt.Sprint(entries.Key().Interface())] = entries.Value().Interface()
		}
	}
	return mapping
}

func (d decoder) decodeStruct(mapping map[string]any, target reflect.Value, path *field.Path) (problems field.ErrorList) {
	fields := LayoutOf(target.Type()).Fields
	var written []string
	for _, key := range sorted.Keys(mapping) {
		known, ok := fields[key]
		if !ok {
			known, ok = fields[spelling.Respelt(fields, key)]
		}
		switch {
		case !ok && d.settings && strings.Contains(key, "."):
			problems = append(problems, field.Forbidden(path.Child(key), "unknown key; write each part of it as a level of its own"))
		case !ok && d.settings:
			problems = append(problems, field.Forbidden(path.Child(key), "unknown key; the keys here are "+strings.Join(sorted.Keys(fields), ", ")))
		case !ok:
		case !d.settings && key != known.Name:
			problems = append(problems, spelling.Misspelt(path, key, known.Name))
		case slices.Contains(written, known.Name):
			problems = append(problems, field.Forbidden(path.Child(key), known.Name+" is set twice, in two spellings"))
		default:
			written = append(written, known.Name)
			problems = append(problems, d.decode(mapping[key], target.FieldByIndex(known.Index), path.Child(known.Name))...)
		}
	}
	return problems
}

func (d decoder) decodeEntry(value any, target reflect.Value, path *field.Path) field.ErrorList {
	if value == nil && d.settings {
		return field.ErrorList{field.Required(path, `has no value; quote it if "null" or "" is meant`)}
	}
	return d.decode(value, target, path)
}

func (d decoder) decodeScalar(value any, target reflect.Value, path *field.Path) *field.Error {
	literal, isLiteral := value.(Literal)
	if isLiteral && literal.octal() {
		return field.Invalid(path, literal.Text, fmt.Sprintf("YAML reads this as %v; drop the leading zero, or put a text in quotes", literal.Value))
	}
	data, err := json.Marshal(value)
	if err != nil {
		return Problem(path, err)
	}
	whole := strings.Trim(string(data), "-0123456789") == ""
	switch into := target.Addr().Interface().(type) {
	case *resource.Quantity:
		text := strings.Trim(string(data), `"`)
		if *into, err = quantity.Parse(text); err != nil {
			return field.Invalid(path, text, err.Error())
		}
	case json.Unmarshaler:
		if err := into.UnmarshalJSON(data); err != nil {
			return Problem(path, err)
		}
	default:
		switch isText := target.Kind() == reflect.String && d.settings; {
		case isText && isLiteral && !literal.Exact():
			return field.Invalid(path, literal.Text, fmt.Sprintf("YAML reads this as %v; put it in quotes", literal.Value))
		case isText && whole:
			target.SetString(string(data))
		case !errors.As(json.Unmarshal(data, into), new(*json.UnmarshalTypeError)):
		case whole && target.CanInt():
			return field.Invalid(path, json.Number(data), "is out of range")
		default:
			return WrongType(path, value, wanted(target))
		}
	}
	return nil
}

func wanted(target reflect.Value) string {
	switch kind := target.Kind(); {
	case kind == reflect.String:
		return "a string"
	case kind == reflect.Bool:
		return "true or false"
	case kind == reflect.Slice:
		return "a list"
	case target.CanInt():
		return "a whole number"
	case target.CanFloat():
		return "a number"
	}
	return "a mapping"
}
