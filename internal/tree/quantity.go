package tree

import (
	"errors"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// ErrQuantity says what a quantity looks like.
var ErrQuantity = errors.New("must be a quantity, such as 500m, 2 or 1Gi")

// ParseQuantity is resource.ParseQuantity without the long exponents that keep
// it busy for minutes.
func ParseQuantity(text string) (resource.Quantity, error) {
	text = strings.TrimSpace(text)
	exponent := strings.LastIndexAny(text, "eE")
	if len(text) > 64 || exponent >= 0 && len(strings.TrimLeft(text[exponent+1:], "+-0")) > 2 {
		return resource.Quantity{}, ErrQuantity
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil {
		return resource.Quantity{}, ErrQuantity
	}
	return quantity, nil
}

// mostExponent is beyond all that ParseQuantity returns.
const mostExponent = 200

// IsWild reports whether a quantity has such an exponent, so that comparing or converting it
// would take minutes. It reads the fields, since every method that shows them allocates or does that work.
func IsWild(quantity *resource.Quantity) bool {
	forms := reflect.ValueOf(quantity).Elem()
	number := forms.Field(0)
	if decimal := forms.Field(1).Field(0); !decimal.IsNil() {
		number = decimal.Elem()
	}
	exponent := number.Field(1).Int()
	return exponent > mostExponent || exponent < -mostExponent
}
