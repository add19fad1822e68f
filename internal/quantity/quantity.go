// Package quantity keeps out the quantities that would take minutes to parse, compare or convert.
package quantity

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// ErrMalformed says what a quantity looks like.
var ErrMalformed = errors.New("must be a quantity, such as 500m, 2 or 1Gi")

// Parse is resource.ParseQuantity without the long exponents that keep
// it busy for minutes.
func Parse(text string) (resource.Quantity, error) {
	text = strings.TrimSpace(text)
	exponent := strings.LastIndexAny(text, "eE")
	if len(text) > 64 || exponent >= 0 && len(strings.TrimLeft(text[exponent+1:], "+-0")) > 2 {
		return resource.Quantity{}, ErrMalformed
	}
	parsed, err := resource.ParseQuantity(text)
	if err != nil {
		return resource.Quantity{}, ErrMalformed
	}
	return parsed, nil
}

// largest is beyond all that Parse returns.
const largest = 1e200

// IsWild reports whether a quantity has such an exponent. Its value as a float shows that, and is quick to work out.
func IsWild(q *resource.Quantity) bool {
	// A binary one has no exponent, and would take an allocation if it has a fraction, as 1.5Gi does.
	if q.Format == resource.BinarySI {
		return false
	}
	size := math.Abs(q.AsApproximateFloat64())
	return math.IsNaN(size) || size > largest || size < 1/largest && !q.IsZero()
}

// Tame returns the nearest text that Parse takes, for a number whose exponent or digits are too many. Other text stays as it is.
func Tame(text string) string {
	if _, err := Parse(text); err == nil {
		return text
	}
	// A float gives an infinity for what is out of its range.
	switch size, err := strconv.ParseFloat(text, 64); {
	case errors.Is(err, strconv.ErrSyntax), size < 0:
		return text
	case size < 1:
		return "1n"
	}
	return "1e99"
}
