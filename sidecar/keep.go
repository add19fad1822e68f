package sidecar

import (
	"math"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/tree"
)

// These let a host keep what it writes today, where that is merely different. Changed text restarts pods.

// OldSpellingsOf is OldSpellings for some keys, each named as it is to be written, such as minScale. It adds to the earlier ones.
func (b TuningBuilder) OldSpellingsOf(names ...string) TuningBuilder {
	var known []string
	for k, spec := range keySpecs {
		if spec.old != "" {
			known = append(known, path.Base(spec.old))
			b.t.oldSpellings[k] = b.t.oldSpellings[k] || slices.ContainsFunc(names, func(name string) bool { return namesKey(name, spec.old) })
		}
	}
	for i, name := range names {
		if !slices.ContainsFunc(known, func(old string) bool { return namesKey(name, old) }) {
			b = b.fail(field.NotSupported(settingPath("oldSpellings").Index(i), name, known))
		}
	}
	return b
}

func namesKey(name, key string) bool { return tree.Fold(path.Base(name)) == tree.Fold(path.Base(key)) }

// Annotation sets one setting by its annotation, to be written with just this key and text, such as a target of 1.00.
// It is checked like any other, and replaces the method for that setting.
func (b TuningBuilder) Annotation(name, text string) TuningBuilder {
	k, known := keyOfName[name]
	if !known {
		return b.fail(field.Invalid(annotationPath(name), text, "is no annotation of a setting; "+hint(name)))
	}
	if b = b.set(k, k.parse(text, "")); k == target {
		b.t.memoryPercent = value{}
	}
	b.t.oldSpellings[k], b.t.ownText[k] = name == keySpecs[k].old, true
	return b
}

// RoundMemoryTargetToNearest has [TuningBuilder.MemoryTargetPercent] round to the nearest MiB, and not up.
func (b TuningBuilder) RoundMemoryTargetToNearest() TuningBuilder {
	b.t.roundsToNearest = true
	return b
}

// memoryTarget returns the whole MiB for an exact target. One that the workload has stays, whichever way it was rounded.
func (e *edit) memoryTarget(exact float64) value {
	switch own := e.have[target]; {
	case own.set && math.Abs(own.number-exact) < 1 && Metric(e.have[metric].text) == MetricMemory:
		return numberValue(own.number)
	case e.roundsToNearest:
		return numberValue(max(math.RoundToEven(exact), 1))
	}
	return numberValue(math.Ceil(exact))
}
