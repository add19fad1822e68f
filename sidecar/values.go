package sidecar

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

	"github.com/berth/berth/internal/tree"
)

// value is one setting. The zero value is not set.
type value struct {
	text   string
	number float64
	// from is the annotation that it was read from. It is empty for a Tuning's own.
	from string
	set  bool
}

// values holds one value for each key, and needs no allocation.
type values [keyCount]value

func numberValue(number float64) value {
	return value{text: strconv.FormatFloat(number, 'f', -1, 64), number: number, set: true}
}

func textValue(text string) value { return value{text: text, set: true} }

func durationValue(d time.Duration) value {
	text := d.String()
	if d > 0 && d%time.Minute == 0 {
		text = strconv.FormatInt(int64(d/time.Minute), 10) + "m"
	}
	return value{text: text, number: d.Seconds(), set: true}
}

func quantityValue(q resource.Quantity) value {
	if tree.IsWild(&q) {
		return value{text: "(an exponent out of range)", number: math.NaN(), set: true}
	}
	return value{text: q.String(), number: milli(q), set: true}
}

func milli(q resource.Quantity) float64 {
	if tree.IsWild(&q) {
		return math.NaN()
	} else if rough := q.AsApproximateFloat64() * 1000; math.Abs(rough) > mostMilli {
		return rough
	}
	return float64(q.MilliValue())
}

func (v value) or(fallback value) value {
	if v.set {
		return v
	}
	return fallback
}

func (v value) numberOr(fallback float64) float64 {
	if v.set {
		return v.number
	}
	return fallback
}

func (k key) same(a, b value) bool {
	if keySpecs[k].syntax == textSyntax {
		return a.set == b.set && a.text == b.text
	}
	return a.set == b.set && a.number == b.number
}

func annotationPath(name string) *field.Path {
	return field.NewPath("metadata", "annotations").Key(name)
}

func settingPath(setting string) *field.Path { return field.NewPath("sidecar", setting) }

// path names where a value came from.
func (k key) path(v value) *field.Path {
	switch {
	case v.from == "":
		return settingPath(keySpecs[k].setting)
	case strings.HasPrefix(v.from, "spec."):
		return field.NewPath(v.from)
	}
	return annotationPath(v.from)
}

func (k key) invalid(v value, detail string) *field.Error {
	return field.Invalid(k.path(v), v.String(), detail)
}

func (v value) String() string {
	if v.text == "" && strings.HasPrefix(v.from, "spec.") {
		return numberValue(v.number).text
	}
	return v.text
}

// parse gives NaN for a number that does not parse, which check refuses.
func (k key) parse(text, from string) value {
	v := value{text: text, from: from, set: true}
	var err error
	switch keySpecs[k].syntax {
	case quantitySyntax:
		var q resource.Quantity
		q, err = tree.ParseQuantity(text)
		v.number = milli(q)
	case floatSyntax:
		v.number, err = strconv.ParseFloat(text, 64)
	case intSyntax:
		var whole int64
		whole, err = strconv.ParseInt(text, 10, 64)
		v.number = float64(whole)
	case durationSyntax, secondsSyntax:
		var d time.Duration
		d, err = time.ParseDuration(text)
		v.number = d.Seconds()
	}
	if err != nil || text != strings.TrimSpace(text) {
		v.number = math.NaN()
	}
	return v
}

// check returns what is wrong with one value by itself, or nil.
func (k key) check(v value) *field.Error {
	spec := &keySpecs[k]
	inRange := v.number >= spec.low && v.number <= spec.high
	switch {
	case !v.set:
	case k == burstCapacity && (!inRange || v.number < 0 && v.number != -1):
		return k.invalid(v, "must be a burst capacity of 0 or more, or -1 for always")
	case spec.syntax == textSyntax && v.text == "":
		return field.Required(k.path(v), "")
	case spec.syntax == quantitySyntax && !inRange:
		return k.invalid(v, "must be a quantity such as 500m or 1Gi, from 0 to 8Ti")
	case spec.syntax == secondsSyntax && (!inRange || v.number != math.Trunc(v.number)):
		return k.invalid(v, fmt.Sprintf("must be a duration with its unit, in whole seconds from %vs to 1h", spec.low))
	case spec.syntax == durationSyntax && !inRange:
		return k.invalid(v, "must be a duration from 0s to 1h")
	case spec.syntax == intSyntax && !inRange:
		return k.invalid(v, fmt.Sprintf("must be a whole number from %v to %.0f", spec.low, spec.high))
	case spec.syntax == floatSyntax && !inRange:
		return k.invalid(v, fmt.Sprintf("must be a number from %v to %.0f", spec.low, spec.high))
	}
	return nil
}

// read fills the keys below end from annotations.
func (vs *values) read(annotations map[string]string, end key) {
	for name, text := range annotations {
		// As in Knative, the dashed spelling wins.
		if k, known := keyOfName[name]; known && k < end && (!vs[k].set || name == keySpecs[k].name) {
			vs[k] = k.parse(text, name)
		}
	}
}

var keyOfName = func() map[string]key {
	keys := map[string]key{}
	for k, spec := range keySpecs {
		keys[spec.name], keys[cmp.Or(spec.old, spec.name)] = key(k), key(k)
	}
	return keys
}()

func (vs *values) checkEach() field.ErrorList {
	var problems field.ErrorList
	for k := range keyCount {
		if !vs[k].set {
			continue
		}
		if problem := k.check(vs[k]); problem != nil {
			problems = append(problems, problem)
		}
	}
	return problems
}

func (vs *values) anySet(first, last key) bool {
	return slices.ContainsFunc(vs[first:last+1], func(v value) bool { return v.set })
}

func (vs *values) count() (set int) {
	for k := range vs {
		if vs[k].set {
			set++
		}
	}
	return set
}
