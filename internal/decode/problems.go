package decode

import (
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// WrongType reports a value that is not what the field holds.
func WrongType(path *field.Path, value any, want string) *field.Error {
	if literal, ok := value.(Literal); ok {
		value = literal.Value
	}
	kind := reflect.ValueOf(value).Kind()
	// A container's environment often holds secrets, and errors get logged.
	if path != nil && strings.Contains(path.String(), ".env") {
		value = field.OmitValueType{}
	}
	switch {
	case kind == reflect.Map:
		return field.TypeInvalid(path, field.OmitValueType{}, "must be "+want+", not a mapping")
	case kind == reflect.Slice:
		return field.TypeInvalid(path, field.OmitValueType{}, "must be "+want+", not a list")
	case want == "a string":
		return field.TypeInvalid(path, value, "must be a string; put it in quotes")
	}
	return field.TypeInvalid(path, value, "must be "+want)
}

// Problem turns an error into one that names a field.
func Problem(path *field.Path, err error) *field.Error {
	return field.Invalid(path, field.OmitValueType{}, err.Error())
}
