package predict

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/quantity"
)

// Value is one setting. The zero value is not set.
type Value struct {
	Text   string
	Number float64
	// From is the annotation that it was read from, or under IsField the component's field. It is empty for a Tuning's own.
	From    string
	IsField bool
	Set     bool
}

// Values holds one value for each key, and needs no allocation.
type Values [KeyCount]Value

// NumberValue returns a number in its shortest text.
func NumberValue(number float64) Value {
	return Value{Text: strconv.FormatFloat(number, 'f', -1, 64), Number: number, Set: true}
}

// TextValue returns a value that is no number.
func TextValue(text string) Value { return Value{Text: text, Set: true} }

// DurationValue writes whole minutes as people do.
func DurationValue(d time.Duration) Value {
	text := d.String()
	if d > 0 && d%time.Minute == 0 {
		text = strconv.FormatInt(int64(d/time.Minute), 10) + "m"
	}
	return Value{Text: text, Number: d.Seconds(), Set: true}
}

func quantityValue(q resource.Quantity) Value {
	if quantity.IsWild(&q) {
		return Value{Text: "(an exponent out of range)", Number: math.NaN(), Set: true}
	}
	return Value{Text: q.String(), Number: Milli(q), Set: true}
}

// Milli returns a quantity in thousandths, or NaN if its exponent is out of range.
func Milli(q resource.Quantity) float64 {
	if quantity.IsWild(&q) {
		return math.NaN()
	} else if rough := q.AsApproximateFloat64() * 1000; math.Abs(rough) > mostMilli {
		return rough
	}
	return float64(q.MilliValue())
}

// Or returns the fallback if the value is not set.
func (v Value) Or(fallback Value) Value {
	if v.Set {
		return v
	}
	return fallback
}

func (v Value) numberOr(fallback float64) float64 {
	if v.Set {
		return v.Number
	}
	return fallback
}

// Same reports whether two values mean the same, however they are written.
func (k Key) Same(a, b Value) bool {
	if KeySpecs[k].syntax == textSyntax {
		return a.Set == b.Set && a.Text == b.Text
	}
	return a.Set == b.Set && a.Number == b.Number
}

func (v Value) String() string {
	if v.Text == "" && v.IsField {
		return NumberValue(v.Number).Text
	}
	return v.Text
}

// Parse gives NaN for a number that does not parse, which check refuses.
func (k Key) Parse(text, from string) Value {
	v := Value{Text: text, From: from, Set: true}
	var err error
	switch KeySpecs[k].syntax {
	case quantitySyntax:
		var q resource.Quantity
		q, err = quantity.Parse(text)
		v.Number = Milli(q)
	case floatSyntax:
		v.Number, err = strconv.ParseFloat(text, 64)
	case intSyntax:
		var whole int64
		whole, err = strconv.ParseInt(text, 10, 64)
		v.Number = float64(whole)
	case durationSyntax, secondsSyntax:
		var d time.Duration
		d, err = time.ParseDuration(text)
		v.Number = d.Seconds()
	}
	if err != nil || text != strings.TrimSpace(text) {
		v.Number = math.NaN()
	}
	return v
}

// check returns what is wrong with one value by itself, or nil.
func (k Key) check(v Value, paths Paths) *field.Error {
	spec := &KeySpecs[k]
	inRange := v.Number >= spec.low && v.Number <= spec.high
	switch {
	case !v.Set:
	case k == BurstCapacity && (!inRange || v.Number < 0 && v.Number != -1):
		return paths.Invalid(k, v, "must be a burst capacity of 0 or more, or -1 for always")
	case spec.syntax == textSyntax && v.Text == "":
		return field.Required(paths.Of(k, v), "")
	case spec.syntax == quantitySyntax && !inRange:
		return paths.Invalid(k, v, "must be a quantity such as 500m or 1Gi, from 0 to 8Ti")
	case spec.syntax == secondsSyntax && (!inRange || v.Number != math.Trunc(v.Number)):
		return paths.Invalid(k, v, fmt.Sprintf("must be a duration with its unit, in whole seconds from %vs to 1h", spec.low))
	case spec.syntax == durationSyntax && !inRange:
		return paths.Invalid(k, v, "must be a duration from 0s to 1h")
	case spec.syntax == intSyntax && !inRange:
		return paths.Invalid(k, v, fmt.Sprintf("must be a whole number from %v to %.0f", spec.low, spec.high))
	case spec.syntax == floatSyntax && !inRange:
		return paths.Invalid(k, v, fmt.Sprintf("must be a number from %v to %.0f", spec.low, spec.high))
	}
	return nil
}

// Read fills the keys below end from annotations.
func (vs *Values) Read(annotations map[string]string, end Key) {
	for name, text := range annotations {
		// As in Knative, the dashed spelling wins.
		if k, known := KeyOfName[name]; known && k < end && (!vs[k].Set || name == KeySpecs[k].Name) {
			vs[k] = k.Parse(text, name)
		}
	}
}

// KeyOfName finds a key by its annotation, in either spelling.
var KeyOfName = func() map[string]Key {
	keys := map[string]Key{}
	for k, spec := range KeySpecs {
		keys[spec.Name], keys[cmp.Or(spec.Old, spec.Name)] = Key(k), Key(k)
	}
	return keys
}()

// CheckEach returns what is wrong with each value by itself.
func (vs *Values) CheckEach(paths Paths) field.ErrorList {
	var problems field.ErrorList
	for k := range KeyCount {
		if !vs[k].Set {
			continue
		}
		if problem := k.check(vs[k], paths); problem != nil {
			problems = append(problems, problem)
		}
	}
	return problems
}

// AnySet reports whether a key from first to last has a value.
func (vs *Values) AnySet(first, last Key) bool {
	return slices.ContainsFunc(vs[first:last+1], func(v Value) bool { return v.Set })
}

// Count returns how many keys have a value.
func (vs *Values) Count() (set int) {
	for k := range vs {
		if vs[k].Set {
			set++
		}
	}
	return set
}
