package workload

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/sorted"
)

// Likeness is how far a stored template means what a desired one says.
type Likeness int

const (
	// Different means that it lacks or contradicts a value, or has more items in a list.
	Different Likeness = iota
	// Extended means that it has all that is desired, and fields besides that no known default explains.
	Extended
	// Same means that they differ only in spelling, in zero values and in known defaults.
	Same
)

// Compare holds a stored template against this one. What a rollout holds while it runs is compared apart.
func (t Template) Compare(live Template) (rest Likeness, sameBounds bool) {
	own, stored := t.meanings(live)
	sameBounds = reflect.DeepEqual(own.takeBounds(), stored.takeBounds())
	switch {
	case !own.within(stored, exactly) || !stored.within(own, inLength):
		return Different, sameBounds
	case !stored.within(own, exactly):
		return Extended, sameBounds
	}
	return Same, sameBounds
}

// SameBounds reports whether a stored template has this one's minimum and maximum of pods. It is quicker than Compare.
func (t Template) SameBounds(live Template) bool {
	if t.Kind.sameBounds != nil {
		return t.Kind.sameBounds(t, live)
	}
	fewest, most := t.Bounds()
	storedFewest, storedMost := live.Bounds()
	return fewest == storedFewest && most == storedMost
}

// Difference returns the first field of this template that a stored one lacks or has otherwise, as in "containers[0].image".
func (t Template) Difference(live Template) string {
	own, stored := t.meanings(live)
	own.takeBounds()
	path := differenceIn(map[string]any(own), map[string]any(stored), "")
	return strings.TrimPrefix(strings.TrimPrefix(path, "."), "spec.")
}

func differenceIn(part, whole any, name string) string {
	switch part := part.(type) {
	case map[string]any:
		mapping, _ := whole.(map[string]any)
		for _, key := range sorted.Keys(part) {
			if mapping != nil && !valueWithin(part[key], mapping[key], key, exactly) {
				return "." + key + differenceIn(part[key], mapping[key], key)
			}
		}
	case []any:
		list, _ := whole.([]any)
		for i := range min(len(part), len(list)) {
			if !valueWithin(part[i], list[i], name, exactly) {
				return fmt.Sprintf("[%d]%s", i, differenceIn(part[i], list[i], name))
			}
		}
	}
	return ""
}

// stamps reports whether a rollout of this template has stamped the live one.
func (t Template) stamps(live Template) bool {
	return record.DigestIn(live.Stamp()) == t.Digest() && t.SameSwitches(live)
}

// SameSwitches reports whether both have the features that an empty mapping turns on, which no digest sees.
func (t Template) SameSwitches(other Template) bool {
	return !slices.ContainsFunc(switches, func(name string) bool { return t.Spec.Field(name).Exists() != other.Spec.Field(name).Exists() })
}

// HeldBy reports whether another template, which a controller has made of this one, has all that it says of the pod.
func (t Template) HeldBy(made Template) bool {
	own, stored := t.meanings(made)
	own.takeBounds()
	if spec := own.at("spec"); t.Kind.passedOn != nil {
		for key := range spec {
			if !slices.Contains(t.Kind.passedOn, key) {
				delete(spec, key)
			}
		}
	}
	own.omit("name")
	return own.within(stored, inAnyOrder)
}

// RefuseReusedName refuses, as Knative will, a changed template under the live one's
// name. Assumed means that live is the incoming object, whose name may be a new one.
func (t Template) RefuseReusedName(live Template, assumed bool) {
	name, taken := t.Meta.Field("name"), live.Meta.Field("name")
	if assumed {
		taken = live.Doc().Field("status", "latestCreatedRevisionName")
	}
	// A rollout that has written this template writes it no more.
	if name.Text() == "" || name.Text() != taken.Text() || t.stamps(live) {
		return
	}
	if own, stored := t.meanings(live); !own.within(stored, exactly) || !stored.withoutConfigurable().within(own, exactly) {
		name.Reject("Knative refuses a changed template under the live revision's name; choose a new one")
	}
}

// meanings returns both templates in one spelling, without the defaults that are known.
func (t Template) meanings(live Template) (own, stored Shape) {
	own, stored = t.written(), live.written()
	for _, shape := range []map[string]any{own, stored} {
		respell(shape, "")
		dropEmpty(shape, "")
		t.Kind.stockDefaults(shape)
	}
	if t.Kind.otherDefaults != nil {
		t.Kind.otherDefaults(own, stored)
	}
	// An abort has named the live template after the revision that this one names itself.
	if adoption, adopted := live.Adopted(); adopted && adoption.Revision == own["name"] {
		own.omit("name")
	}
	dropEmpty(map[string]any(own), "")
	dropEmpty(map[string]any(stored), "")
	return own, stored
}

// respell gives numbers one type, and covers the quantities that Shape leaves as they are written.
func respell(value any, name string) any {
	switch typed := value.(type) {
	case map[string]any:
		for key, child := range typed {
			typed[key] = respell(child, key)
		}
		if slices.Contains(switches, name) {
			typed["on"] = true
		}
		return value
	case []any:
		for i, item := range typed {
			typed[i] = respell(item, name)
		}
		return value
	case float64:
		if typed == math.Trunc(typed) && math.Abs(typed) <= 1<<53 {
			value = int64(typed)
		}
	}
	// Go's types write an absent divisor as "0".
	if name == "sizeLimit" || name == "divisor" {
		value = canonicalQuantity(value)
		if name == "divisor" && value == "0" {
			return nil
		}
	}
	return value
}

func (s Shape) takeBounds() Shape {
	bounds := Shape{}
	for part, keys := range map[string][]string{"spec": BoundFields, "annotations": BoundKeys} {
		for _, key := range keys {
			if value := s.at(part)[key]; value != nil && (key != "maxReplicas" || !isZero(value)) {
				bounds[key] = value
			}
			delete(s.at(part), key)
		}
	}
	return bounds
}

// rule is what within asks.
type rule int

const (
	exactly rule = iota
	// inAnyOrder lets the whole's lists have more items, anywhere.
	inAnyOrder
	// inLength compares only lists, by their lengths, in the mappings that both have.
	inLength
)

// meansZero are the fields in which a zero is not the same as nothing.
var meansZero = []string{
	"runAsUser", "runAsGroup", "fsGroup", "runAsNonRoot", "allowPrivilegeEscalation", "automountServiceAccountToken",
	"terminationGracePeriodSeconds", "tolerationSeconds", "defaultMode", "hostUsers",
}

// within reports whether whole has every value that s has.
func (s Shape) within(whole Shape, by rule) bool {
	for key, value := range s {
		if !valueWithin(value, whole[key], key, by) {
			return false
		}
	}
	return true
}

func valueWithin(part, whole any, name string, by rule) bool {
	switch part := part.(type) {
	case map[string]any:
		mapping, _ := whole.(map[string]any)
		return by == inLength && mapping == nil || Shape(part).within(mapping, by)
	case []any:
		list, _ := whole.([]any)
		matches := func(own, other any) bool { return valueWithin(own, other, name, by) }
		missing := func(own any) bool {
			return !slices.ContainsFunc(list, func(other any) bool { return matches(own, other) })
		}
		return slices.EqualFunc(part, list, matches) || by == inAnyOrder && !slices.ContainsFunc(part, missing)
	}
	return by == inLength || part == whole || whole == nil && part != "" && isZero(part) && !slices.Contains(meansZero, name)
}
