package sidecar

import (
	"cmp"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/predict"
)

// KeepOwn makes the settings only fill in what a workload leaves out. Without it they replace the workload's own values, each with a finding.
// Nothing tells the values of an earlier Apply from the user's, so they stay too.
func (b TuningBuilder) KeepOwn() TuningBuilder {
	b.t.keepOwn = true
	return b
}

// ownValues is what a workload sets for itself.
type ownValues struct {
	*predict.Values
	workers, hardConcurrency predict.Value
	// class is the autoscaler's, which is always HPA without Knative.
	class predict.Value
}

func ownValuesIn(annotations map[string]string, values *predict.Values) ownValues {
	own := ownValues{Values: values, class: values[predict.ClassKey]}
	if workers, problem := predict.ReadWorkers(annotations[predict.ProxyConfigKey], predict.Paths{}); problem == nil && workers != predict.UnsetWorkers {
		own.workers = predict.Value{Number: float64(workers), Set: true}
	}
	return own
}

func ownValuesOf(w *predict.Workload, values *predict.Values) ownValues {
	own := ownValuesIn(w.Template.Annotations, values)
	if w.HardConcurrency != nil && w.Has().QueueProxy {
		own.hardConcurrency = predict.Value{Number: float64(*w.HardConcurrency), Set: true}
	}
	if !w.Has().KnativeAutoscaler {
		own.class = predict.TextValue(string(ClassHPA))
	}
	return own
}

// yieldTo unsets each setting that would change what one of the workload's own values means.
func (t *Tuning) yieldTo(own ownValues) {
	const class, metric, target = predict.ClassKey, predict.MetricKey, predict.Target
	ours, theirs := &t.values, own.Values
	// A target is in the unit of its metric, so the three go together.
	choosesMetric := theirs.AnySet(class, target)
	otherMetric := t.metricOf(theirs[metric], own.class) != t.metricOf(ours[metric], ours[class])
	if choosesMetric && otherMetric {
		clear(ours[class : target+1])
	}
	if choosesMetric && otherMetric || theirs[target].Set {
		t.memoryPercent = predict.Value{}
	}
	if theirs[predict.QueuePercentage].Set {
		clear(ours[predict.QueueCPURequest : predict.QueueMemoryLimit+1])
	}
	for k := range predict.KeyCount {
		if theirs[k].Set && k != metric {
			ours[k] = predict.Value{}
		}
	}
	for _, pair := range predict.Ranges {
		low, high := pair[0], pair[1]
		if exceeds(theirs[low], ours[high]) {
			ours[high] = predict.Value{}
		}
		if exceeds(ours[low], theirs[high]) {
			ours[low] = predict.Value{}
		}
	}
	if !ours[target].Set && !t.memoryPercent.Set && choosesMetric {
		ours[metric] = predict.Value{}
	}
	if own.workers.Set {
		t.workers, t.workersFollowLimit = predict.Value{}, false
	}
	if own.hardConcurrency.Set {
		t.hardConcurrency = predict.Value{}
	}
}

// exceeds takes an upper end of 0 for none.
func exceeds(low, high predict.Value) bool {
	return low.Set && high.Set && high.Number > 0 && low.Number > high.Number
}

// noteReplaced reports each of the workload's own values that the edit has changed.
func (e *edit) noteReplaced(own ownValues) {
	note := func(path *field.Path, setting string, before, after predict.Value) {
		e.add(CodeOwnValueReplaced, path, "to let workloads keep theirs, set sidecar.keepOwn",
			"the workload's %s is replaced by %s, from %s", textOf(before), textOf(after), predict.SettingPath(setting))
	}
	if own.Count() == 0 && !own.workers.Set && !own.hardConcurrency.Set {
		return
	}
	var values predict.Values
	e.w.Read(&values)
	now := ownValuesOf(&e.w, &values)
	for k := range predict.KeyCount {
		if before := own.Values[k]; before.Set && !k.Same(before, values[k]) {
			note(e.paths.Of(k, before), predict.KeySpecs[k].Setting, before, values[k])
		}
	}
	if own.workers.Set && own.workers != now.workers {
		note(e.paths.Annotation(predict.ProxyConfigKey), "istio.concurrency", own.workers, now.workers)
	}
	if own.hardConcurrency.Set && own.hardConcurrency != now.hardConcurrency {
		note(e.paths.Spec("containerConcurrency"), "autoscaling.hardConcurrency", own.hardConcurrency, now.hardConcurrency)
	}
}

func textOf(v predict.Value) string {
	if !v.Set {
		return "none"
	}
	return cmp.Or(v.Text, predict.NumberValue(v.Number).Text)
}
