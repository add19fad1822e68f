package sidecar

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/predict"
)

// metricOf returns what Knative measures, which is the class's default if no metric is named.
func (t *Tuning) metricOf(measured, scaler predict.Value) predict.Metric {
	switch {
	case measured.Set:
		return predict.Metric(measured.Text)
	case predict.Class(scaler.Or(t.settings().Values[predict.ClassKey]).Text) == predict.ClassHPA:
		return predict.MetricCPU
	}
	return predict.MetricConcurrency
}

// metricAfter returns what Knative measures once want is written.
func (t *Tuning) metricAfter(want, have *predict.Values) predict.Metric {
	if have[predict.MetricKey].IsField {
		return predict.Metric(have[predict.MetricKey].Text)
	}
	return t.metricOf(want[predict.MetricKey].Or(have[predict.MetricKey]), want[predict.ClassKey].Or(have[predict.ClassKey]))
}

// foreignTarget says why the Tuning's target would be read in another unit, or returns "".
func (t *Tuning) foreignTarget(want, have *predict.Values) string {
	meant, measured := t.metricOf(t.values[predict.MetricKey], t.values[predict.ClassKey]), t.metricAfter(want, have)
	// Without a metric, a target in requests suits both of KPA's.
	inRequests := !t.values[predict.MetricKey].Set && meant == predict.MetricConcurrency && measured == predict.MetricRPS
	if !want[predict.Target].Set || meant == measured || inRequests {
		return ""
	}
	return fmt.Sprintf("is meant for %s, but the workload scales on %s", meant, measured)
}

// checkKeptTarget refuses to change the metric under a target that the workload keeps.
func (t *Tuning) checkKeptTarget(want, have *predict.Values, paths predict.Paths) *field.Error {
	own, before, after := have[predict.Target], t.metricOf(have[predict.MetricKey], have[predict.ClassKey]), t.metricAfter(want, have)
	switch {
	case !own.Set || before == after:
	case own.IsField && !predict.Target.Same(own, want[predict.Target]):
		return paths.Invalid(predict.Target, own, fmt.Sprintf("is meant for %s, and would be read as %s; remove it, or set scaleMetric", before, after))
	case !want[predict.Target].Set:
		return field.Required(predict.Target.SettingPath(), fmt.Sprintf("the workload's target of %s is meant for %s, and would be read as %s", own, before, after))
	}
	return nil
}
