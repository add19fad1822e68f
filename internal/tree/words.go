package tree

import (
	"fmt"
	"reflect"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Fold reduces a key to what its camelCase, PascalCase, snake_case and
// kebab-case spellings share.
func Fold(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, key)
}

// Word returns the known word that an operator's is in any style, or else theirs as it is.
func Word[T ~string](written T, known ...T) T {
	for _, word := range known {
		if Fold(string(word)) == Fold(string(written)) {
			return word
		}
	}
	return written
}

// Respelt returns the first key of a map that is this one in another style, or "".
func Respelt[V any](mapping map[string]V, key string) (found string) {
	const separators = "_- \t\u00a0"
	for other := range mapping {
		// Most keys differ in their first letter.
		if other == "" || key == "" || min(other[0], key[0]) >= 'a' && max(other[0], key[0]) <= 'z' && other[0] != key[0] {
			continue
		}
		alike := strings.EqualFold(other, key) || (strings.ContainsAny(other, separators) || strings.ContainsAny(key, separators)) && Fold(other) == Fold(key)
		if alike && (found == "" || other < found) {
			found = other
		}
	}
	return found
}

// Misspelt reports a key that Kubernetes would drop for its spelling.
func Misspelt(parent *field.Path, written, right string) *field.Error {
	return field.Forbidden(parent.Child(written), fmt.Sprintf("Kubernetes would ignore this key; write %q", right))
}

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
