package sidecar

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// metricOf returns what Knative measures, which is the class's default if no metric is named.
func (t *Tuning) metricOf(measured, scaler value) Metric {
	switch {
	case measured.set:
		return Metric(measured.text)
	case Class(scaler.or(t.cluster.settings().values[class]).text) == ClassHPA:
		return MetricCPU
	}
	return MetricConcurrency
}

// metricAfter returns what Knative measures once want is written.
func (t *Tuning) metricAfter(want, have *values) Metric {
	if have[metric].from == "spec.scaleMetric" {
		return Metric(have[metric].text)
	}
	return t.metricOf(want[metric].or(have[metric]), want[class].or(have[class]))
}

// foreignTarget says why the Tuning's target would be read in another unit, or returns "".
func (t *Tuning) foreignTarget(want, have *values) string {
	meant, measured := t.metricOf(t.values[metric], t.values[class]), t.metricAfter(want, have)
	// Without a metric, a target in requests suits both of KPA's.
	inRequests := !t.values[metric].set && meant == MetricConcurrency && measured == MetricRPS
	if !want[target].set || meant == measured || inRequests {
		return ""
	}
	return fmt.Sprintf("is meant for %s, but the workload scales on %s", meant, measured)
}

// checkKeptTarget refuses to change the metric under a target that the workload keeps.
func (t *Tuning) checkKeptTarget(want, have *values) *field.Error {
	own, before, after := have[target], t.metricOf(have[metric], have[class]), t.metricAfter(want, have)
	switch {
	case !own.set || before == after:
	case own.from == "spec.scaleTarget" && !target.same(own, want[target]):
		return target.invalid(own, fmt.Sprintf("is meant for %s, and would be read as %s; remove it, or set scaleMetric", before, after))
	case !want[target].set:
		return field.Required(target.path(value{}), fmt.Sprintf("the workload's target of %s is meant for %s, and would be read as %s", own, before, after))
	}
	return nil
}
