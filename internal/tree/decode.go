package tree

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Decoder fills structs from parsed documents, by their json tags. The zero
// value reads manifests as the API server does: unknown keys pass, and a string
// must be a string. It refuses a known key in another letter case, which the API
// server would drop.
type Decoder struct {
	// Settings makes it read an operator's file: keys match in any style,
	// unknown keys are errors, and a whole number may stand for a string.
	Settings bool

	structs  map[reflect.Type]map[string]structField
	problems field.ErrorList
}

type structField struct {
	name  string
	index []int
}

// Decode fills what target points to, and returns every problem.
func (d *Decoder) Decode(value, target any, path *field.Path) field.ErrorList {
	d.problems = nil
	d.decode(value, reflect.ValueOf(target).Elem(), path)
	return d.problems
}

func (d *Decoder) fail(problem *field.Error) { d.problems = append(d.problems, problem) }

func (d *Decoder) decode(value any, target reflect.Value, path *field.Path) {
	if value == nil {
		return
	}
	if literal, ok := value.(Literal); ok && d.Settings && literal.octal() {
		d.fail(field.Invalid(path, literal.Text, fmt.Sprintf("YAML reads this as %v; drop the leading zero, or put a text in quotes", literal.Value)))
		return
	}
	switch custom := target.Addr().Interface().(type) {
	case *resource.Quantity:
		d.decodeQuantity(value, custom, path)
		return
	case json.Unmarshaler:
		data, err := json.Marshal(value)
		if err == nil {
			err = custom.UnmarshalJSON(data)
		}
		if err != nil {
			d.fail(Problem(path, err))
		}
		return
	}
	switch target.Kind() {
	case reflect.Interface:
		target.Set(reflect.ValueOf(value))
	case reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		d.decode(value, target.Elem(), path)
	case reflect.Struct:
		d.decodeStruct(value, target, path)
	case reflect.Map:
		d.decodeMap(value, target, path)
	case reflect.Slice:
		d.decodeSlice(value, target, path)
	case reflect.String:
		d.decodeString(value, target, path)
	default:
		d.decodeNumberOrBool(value, target, path)
	}
}

func (d *Decoder) decodeStruct(value any, target reflect.Value, path *field.Path) {
	mapping, ok := asMapping(value)
	if !ok {
		d.fail(WrongType(path, value, "a mapping"))
		return
	}
	fields := d.fieldsOf(target.Type())
	var written []string
	for _, key := range SortedKeys(mapping) {
		known, ok := fields[Fold(key)]
		switch {
		case !ok && d.Settings:
			d.fail(unknownKey(path.Child(key), fields))
		case !ok:
		case !d.Settings && key != known.name:
			d.fail(Misspelt(path, key, known.name))
		case slices.Contains(written, known.name):
			d.fail(field.Forbidden(path.Child(key), known.name+" is set twice, in two spellings"))
		default:
			written = append(written, known.name)
			d.decode(mapping[key], target.FieldByIndex(known.index), path.Child(known.name))
		}
	}
}

func (d *Decoder) fieldsOf(structType reflect.Type) map[string]structField {
	if fields, ok := d.structs[structType]; ok {
		return fields
	}
	fields := map[string]structField{}
	for i := range structType.NumField() {
		declared := structType.Field(i)
		name, _, _ := strings.Cut(declared.Tag.Get("json"), ",")
		if name == "" && declared.Anonymous {
			for key, inner := range d.fieldsOf(declared.Type) {
				fields[key] = structField{inner.name, append([]int{i}, inner.index...)}
			}
		} else if name != "" && name != "-" {
			fields[Fold(name)] = structField{name, declared.Index}
		}
	}
	if d.structs == nil {
		d.structs = map[reflect.Type]map[string]structField{}
	}
	d.structs[structType] = fields
	return fields
}

func (d *Decoder) decodeMap(value any, target reflect.Value, path *field.Path) {
	mapping, ok := asMapping(value)
	if !ok {
		d.fail(WrongType(path, value, "a mapping"))
		return
	}
	target.Set(reflect.MakeMapWithSize(target.Type(), len(mapping)))
	for _, key := range SortedKeys(mapping) {
		entry := reflect.New(target.Type().Elem()).Elem()
		d.decodeEntry(mapping[key], entry, path.Key(key))
		target.SetMapIndex(reflect.ValueOf(key).Convert(target.Type().Key()), entry)
	}
}

func (d *Decoder) decodeSlice(value any, target reflect.Value, path *field.Path) {
	list, ok := asList(value)
	if !ok {
		d.fail(WrongType(path, value, "a list"))
		return
	}
	target.Set(reflect.MakeSlice(target.Type(), len(list), len(list)))
	for i, item := range list {
		d.decodeEntry(item, target.Index(i), path.Index(i))
	}
}

func (d *Decoder) decodeEntry(value any, target reflect.Value, path *field.Path) {
	if value == nil && d.Settings {
		d.fail(field.Required(path, `has no value; quote it if "null" or "" is meant`))
	}
	d.decode(value, target, path)
}

func (d *Decoder) decodeString(value any, target reflect.Value, path *field.Path) {
	literal, isLiteral := value.(Literal)
	reflected := reflect.ValueOf(value)
	whole, isWhole := asInt(value)
	switch {
	case reflected.Kind() == reflect.String:
		target.SetString(reflected.String())
	case isLiteral && !literal.Exact():
		d.fail(field.Invalid(path, literal.Text, fmt.Sprintf("YAML reads this as %v; put it in quotes", literal.Value)))
	case isLiteral && d.Settings:
		target.SetString(literal.Text)
	case isWhole && d.Settings:
		target.SetString(strconv.FormatInt(whole, 10))
	default:
		d.fail(WrongType(path, value, "a string"))
	}
}

func (d *Decoder) decodeNumberOrBool(value any, target reflect.Value, path *field.Path) {
	if literal, ok := value.(Literal); ok {
		value = literal.Value
	}
	whole, isWhole := asInt(value)
	fraction, isFraction := value.(float64)
	truth, isBool := value.(bool)
	switch {
	case target.CanInt() && isWhole && !target.OverflowInt(whole):
		target.SetInt(whole)
	case target.CanInt() && isWhole:
		d.fail(field.Invalid(path, whole, "is out of range"))
	case target.CanInt():
		d.fail(WrongType(path, value, "a whole number"))
	case target.CanFloat() && isWhole:
		target.SetFloat(float64(whole))
	case target.CanFloat() && isFraction:
		target.SetFloat(fraction)
	case target.CanFloat():
		d.fail(WrongType(path, value, "a number"))
	case target.Kind() == reflect.Bool && isBool:
		target.SetBool(truth)
	default:
		d.fail(WrongType(path, value, "true or false"))
	}
}

func (d *Decoder) decodeQuantity(value any, target *resource.Quantity, path *field.Path) {
	if literal, ok := value.(Literal); ok {
		value = literal.Value
	}
	text := fmt.Sprint(value)
	if whole, ok := asInt(value); ok {
		text = strconv.FormatInt(whole, 10)
	}
	quantity, err := ParseQuantity(text)
	if err != nil {
		d.fail(field.Invalid(path, text, err.Error()))
	}
	*target = quantity
}

func asInt(value any) (int64, bool) {
	reflected := reflect.ValueOf(value)
	switch {
	case reflected.CanInt():
		return reflected.Int(), true
	case reflected.CanUint() && reflected.Uint() <= math.MaxInt64:
		return int64(reflected.Uint()), true
	case reflected.CanFloat():
		number := reflected.Float()
		return int64(number), number == math.Trunc(number) && math.Abs(number) <= 1<<53
	}
	return 0, false
}
