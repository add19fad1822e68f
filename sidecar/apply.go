package sidecar

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
)

// Apply writes each setting where the workload's platform reads it, and reports
// what is harmful or idle in the result. A setting that the platform would
// ignore is reported and not written. The zero Tuning only reports.
func (t Tuning) Apply(workload *Workload) (berth.Findings, error) {
	if problems := workload.check(); len(problems) > 0 {
		return nil, check.Error(problems...)
	}
	e := edits.Get().(*edit)
	defer e.release()
	e.Tuning, e.w, e.want, e.have = t, *workload, t.values, values{}
	e.w.Template.Annotations = make(map[string]string, len(workload.Template.Annotations)+t.values.count())
	maps.Copy(e.w.Template.Annotations, workload.Template.Annotations)
	e.run()
	if len(e.Problems) > 0 {
		return nil, check.Error(e.Problems...)
	}
	problems := e.buffer.predictSettings(t.cluster.settings(), &e.w, &e.prediction)
	if len(problems) == 0 && e.needsPod() {
		problems = e.buffer.predictPod(&e.w, &e.prediction)
	}
	if len(problems) > 0 {
		return nil, e.blameSettings(check.Error(problems...))
	}
	e.review(&e.Tuning, &e.w, &e.prediction)
	if len(e.w.Template.Annotations) == 0 && workload.Template.Annotations == nil {
		e.w.Template.Annotations = nil
	}
	*workload = e.w
	return e.Findings, nil
}

// edit is one Apply in progress, on a copy of the workload.
type edit struct {
	Tuning
	report
	w          Workload
	want, have values
	buffer     Buffer
	prediction Prediction
}

// An edit is larger than the object that it tunes.
var edits = sync.Pool{New: func() any { return new(edit) }}

func (e *edit) release() {
	e.report = report{}
	edits.Put(e)
}

// needsPod reports whether the pod with its sidecars can be refused, or bears on a finding.
func (e *edit) needsPod() bool {
	measured := Metric(e.prediction.values[metric].text)
	return e.guaranteed || measured == MetricCPU || measured == MetricMemory || e.w.ownContainer(proxyContainer) != nil || e.w.ownContainer(setupContainer) != nil
}

func (e *edit) run() {
	e.w.read(&e.have)
	e.complete(&e.want, &e.have)
	annotations := e.w.Template.Annotations
	proxyConfig, problem := e.mergeProxyConfig(annotations[proxyConfigKey], &e.want, &e.have, e.meetOwnProxy())
	if problem != nil {
		e.Fail(problem)
	}
	if e.w.onKServe() {
		e.moveBoundsToFields()
	}
	if e.w.Platform == PlatformKServeRaw {
		e.moveTargetToFields()
		e.checkRawMetric()
	}
	if e.w.onKnative() {
		e.tuneKnative()
	} else {
		e.dropKnative()
	}
	var written values
	written.read(annotations, keyCount)
	e.write(annotations, &e.want, &written, proxyConfig)
}

func (e *edit) tuneKnative() {
	if limit := int(e.hardConcurrency.number); e.hardConcurrency.set {
		e.w.HardConcurrency = &limit
	}
	if e.memoryPercent.set {
		e.want[target] = e.memoryTarget(e.modelMemory() * e.memoryPercent.number / 100 / mebi)
	}
	if why := e.foreignTarget(&e.want, &e.have); why != "" {
		e.add(CodeShadowed, target.path(value{}), "give the metric too, and remove any scaleMetric that differs", "it %s, so it was not written", why)
		e.want[target] = value{}
	}
	if problem := e.checkKeptTarget(&e.want, &e.have); problem != nil {
		e.Fail(problem)
	}
	for _, k := range []key{metric, target} {
		if own := e.have[k]; e.want[k].set && (own.from == "spec.scaleMetric" || own.from == "spec.scaleTarget") && !k.same(own, e.want[k]) {
			e.add(CodeShadowed, k.path(own), "remove the field", "its %s wins over the %s that %s asks for", own, e.want[k], k.path(value{}))
		}
	}
	if e.metricAfter(&e.want, &e.have) != Metric(e.want[metric].text) {
		e.want[metric] = value{} // It would take over the workload's target once the field is gone.
	}
}

// modelMemory returns the model container's request, in thousandths of a byte.
func (e *edit) modelMemory() float64 {
	var resources corev1.ResourceRequirements
	if model := e.w.modelResources(e.cluster.settings(), &resources); model != nil {
		if request := requestOf(model, corev1.ResourceMemory); request.Sign() > 0 {
			return milli(request)
		}
	}
	e.Fail(field.Required(field.NewPath("spec", "containers").Index(max(e.w.model(), 0)).Child("resources", "requests").Key("memory"),
		"the memory target is worked out from it"))
	return 1
}

func (e *edit) moveBoundsToFields() {
	for _, k := range []key{minScale, maxScale} {
		bound := e.want[k]
		e.want[k] = value{}
		if why := e.w.idleBound(k); bound.set && why != "" && !(e.w.KServe.MultiNode && bound.number == 1) {
			e.add(CodeIdleSetting, k.path(value{}), "leave the setting out for this service", "%s, so it was not written", why)
		}
		if !bound.set || e.w.idleBound(k) != "" || e.have[k].set && k.same(bound, e.have[k]) {
			continue
		}
		if replicas := int(bound.number); k == minScale {
			e.w.KServe.MinReplicas = &replicas
		} else {
			e.w.KServe.MaxReplicas = replicas
		}
		delete(e.w.Template.Annotations, keySpecs[k].name)
		delete(e.w.Template.Annotations, keySpecs[k].old)
	}
}

// moveTargetToFields speaks to KServe's own HPA, which takes both targets as a percent of the request.
func (e *edit) moveTargetToFields() {
	measured, goal := Metric(e.want[metric].text), e.want[target]
	if measured != MetricCPU && measured != MetricMemory {
		return
	}
	e.want[metric], e.want[target], e.want[class] = value{}, value{}, value{}
	if scaler := e.w.scaler(); scaler != "hpa" {
		e.add(CodeIdleSetting, metric.path(value{}), "configure that autoscaler instead", "the service's autoscalerClass is %s, which does not read it", scaler)
		return
	}
	if e.w.KServe.AutoScaling {
		e.add(CodeShadowed, field.NewPath("spec", "autoScaling"), "remove the field", "it wins over the metric and target")
	}
	percent := goal.number
	switch {
	case e.memoryPercent.set:
		percent = e.memoryPercent.number
	case measured == MetricMemory && goal.set:
		percent = 100 * goal.number * mebi / e.modelMemory()
	case goal.set:
	case cmp.Or(e.w.KServe.ScaleMetric, MetricCPU) == measured:
		percent = float64(e.w.KServe.ScaleTarget)
	case measured == MetricMemory:
		e.Fail(field.Required(target.path(goal), "KServe's HPA has no default target for memory"))
	}
	if goal.set && percent > 100 && len(e.Problems) == 0 {
		e.Fail(target.invalid(goal, fmt.Sprintf("is %.0f%% of the request, and KServe takes at most 100%%", percent)))
	}
	e.w.KServe.ScaleMetric, e.w.KServe.ScaleTarget = measured, int(math.Ceil(percent))
}

// checkRawMetric refuses what KServe's webhook would.
func (e *edit) checkRawMetric() {
	if measured := cmp.Or(e.w.KServe.ScaleMetric, MetricCPU); e.w.scaler() == "hpa" && measured != MetricCPU && measured != MetricMemory {
		e.Fail(field.Invalid(field.NewPath("spec", "scaleMetric"), string(measured), "KServe's HPA measures only cpu and memory"))
	}
}

func (e *edit) dropKnative() {
	var idle []string
	for k := queueCPURequest; k < keyCount; k++ {
		if e.want[k].set && e.values[k].set {
			setting, _, _ := strings.Cut(keySpecs[k].setting, ".resources")
			idle = append(idle, setting)
		}
		e.want[k] = value{}
	}
	if e.hardConcurrency.set {
		idle = append(idle, "autoscaling.hardConcurrency")
	}
	for _, setting := range slices.Compact(idle) {
		cure := "run the service Serverless, or leave the setting out"
		if e.w.Platform == PlatformPlainPods {
			cure = "leave the setting out for this workload"
		} else if setting == keySpecs[target].setting || setting == keySpecs[metric].setting {
			cure = "give the metric cpu or memory, which KServe's HPA can measure"
		}
		e.add(CodeIdleInRawMode, settingPath(setting), cure, "without Knative it does nothing, and was not written")
	}
}

// blameSettings makes an error about an annotation that we wrote name the setting instead.
func (e *edit) blameSettings(err error) error {
	problems := check.Problems(err)
	for _, problem := range problems {
		if e.values[minScale].set && strings.HasPrefix(problem.Detail, belowMinimum) {
			problem.Detail += ", which " + minScale.path(value{}).String() + " sets"
		}
		for k := range keyCount {
			ours := problem.Field == annotationPath(keySpecs[k].name).String() || problem.Field == annotationPath(keySpecs[k].old).String()
			if ours && e.want[k].set && e.want[k].from == "" {
				problem.Field = k.path(value{}).String()
			} else if ours && e.want[k].from == fromCluster {
				problem.Field = (k ^ 1).path(value{}).String()
			}
		}
	}
	return err
}
