// Package spelling matches keys and words whatever their case, underscores and dashes.
package spelling

import (
	"fmt"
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
