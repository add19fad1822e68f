package sidecar

import (
	"math"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/spelling"
)

// These let a host keep what it writes today, where that is merely different. Changed text restarts pods.

// OldSpellingsOf is OldSpellings for some keys, each named as it is to be written, such as minScale. It adds to the earlier ones.
func (b TuningBuilder) OldSpellingsOf(names ...string) TuningBuilder {
	var known []string
	for k, spec := range predict.KeySpecs {
		if spec.Old != "" {
			known = append(known, path.Base(spec.Old))
			b.t.oldSpellings[k] = b.t.oldSpellings[k] || slices.ContainsFunc(names, func(name string) bool { return namesKey(name, spec.Old) })
		}
	}
	for i, name := range names {
		if !slices.ContainsFunc(known, func(old string) bool { return namesKey(name, old) }) {
			b = b.fail(field.NotSupported(predict.SettingPath("oldSpellings").Index(i), name, known))
		}
	}
	return b
}

func namesKey(name, key string) bool {
	return spelling.Fold(path.Base(name)) == spelling.Fold(path.Base(key))
}

// Annotation sets one setting by its annotation, to be written with just this key and text, such as a target of 1.00.
// It is checked like any other, and replaces the method for that setting.
func (b TuningBuilder) Annotation(name, text string) TuningBuilder {
	k, known := predict.KeyOfName[name]
	if !known {
		return b.fail(field.Invalid(check.Paths{}.Annotation(name), text, "is no annotation of a setting; "+hint(name)))
	}
	b = b.set(k, k.Parse(text, ""))
	if k == predict.Target {
		b.t.memoryPercent = predict.Value{}
	}
	b.t.oldSpellings[k] = name == predict.KeySpecs[k].Old
	return b
}

// RoundMemoryTargetToNearest has [TuningBuilder.MemoryTargetPercent] round to the nearest MiB, and not up.
func (b TuningBuilder) RoundMemoryTargetToNearest() TuningBuilder {
	b.t.roundsToNearest = true
	return b
}

// memoryTarget returns the whole MiB for an exact target. One that the workload has stays, whichever way it was rounded.
func (e *edit) memoryTarget(exact float64) predict.Value {
	switch own := e.have[predict.Target]; {
	case own.Set && math.Abs(own.Number-exact) < 1 && predict.Metric(e.have[predict.MetricKey].Text) == predict.MetricMemory:
		return predict.NumberValue(own.Number)
	case e.roundsToNearest:
		return predict.NumberValue(max(math.RoundToEven(exact), 1))
	}
	return predict.NumberValue(math.Ceil(exact))
}
