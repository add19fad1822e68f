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
	"github.com/berth/berth/internal/predict"
)

// apply changes the workload wholly or not at all.
func (t *Tuning) apply(workload *predict.Workload) (berth.Findings, error) {
	e := edits.Get().(*edit)
	defer e.release()
	e.Tuning, e.w, e.want, e.have = *t, *workload, t.values, predict.Values{}
	e.paths = workload.Paths
	e.w.Template.Annotations = make(map[string]string, len(workload.Template.Annotations)+t.values.Count())
	maps.Copy(e.w.Template.Annotations, workload.Template.Annotations)
	e.Fail(t.checkLimits()...)
	e.w.Read(&e.have)
	own := ownValuesOf(workload, &e.have)
	if e.keepOwn {
		e.yieldTo(own)
		e.want = e.values
	}
	e.run()
	if len(e.Problems) > 0 {
		return nil, check.Error(e.Problems...)
	}
	if problems := e.predict(); len(problems) > 0 {
		return nil, check.Error(problems...)
	}
	e.noteReplaced(own)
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
	w          predict.Workload
	want, have predict.Values
	buffer     predict.Buffer
	prediction predict.Prediction
}

// An edit is larger than the object that it tunes. Without the pool, tuning and spreading a template takes over a third longer.
var edits = sync.Pool{New: func() any { return new(edit) }}

func (e *edit) release() {
	e.report = report{}
	edits.Put(e)
}

// predict works out what the tuned workload will get, or why it could not run.
func (e *edit) predict() field.ErrorList {
	// An error names the setting that causes it. A finding, later, names the annotation that the pods get.
	e.w.Paths.Tuned, e.w.Paths.TunedMinimum = &e.want, e.values[predict.MinScale].Set
	defer func() { e.w.Paths = e.paths }()
	problems := e.buffer.PredictSettings(e.settings(), &e.w, &e.prediction)
	if len(problems) == 0 && e.needsPod() {
		problems = e.buffer.PredictPod(&e.w, &e.prediction)
	}
	if len(problems) == 0 {
		problems = checkCanRun(&e.w, &e.prediction)
	}
	return problems
}

// needsPod reports whether the pod with its sidecars can be refused, or bears on a finding.
func (e *edit) needsPod() bool {
	measured := predict.Metric(e.prediction.Values[predict.MetricKey].Text)
	return e.guaranteed || measured == predict.MetricCPU || measured == predict.MetricMemory || e.w.OwnContainer(predict.ProxyContainer) != nil || e.w.OwnContainer(predict.SetupContainer) != nil
}

func (e *edit) run() {
	e.complete(&e.want, &e.have)
	annotations := e.w.Template.Annotations
	proxyConfig, problem := e.mergeProxyConfig(annotations[predict.ProxyConfigKey], &e.want, &e.have, e.meetOwnProxy(), e.paths)
	if problem != nil {
		e.Fail(problem)
	}
	if e.w.Has().ScalingFields {
		e.moveBoundsToFields()
	}
	if e.w.Has().ComponentHPA {
		e.moveTargetToFields()
		e.checkRawMetric()
	}
	if e.w.Has().KnativeAutoscaler {
		e.tuneKnative()
	} else {
		e.dropKnative()
	}
	var written predict.Values
	written.Read(annotations, predict.KeyCount)
	e.write(annotations, &e.want, &written, proxyConfig)
	if e.drain > 0 {
		e.writeDrain()
	}
}

func (e *edit) tuneKnative() {
	if limit := int(e.hardConcurrency.Number); e.hardConcurrency.Set {
		e.w.HardConcurrency = &limit
	}
	if e.memoryPercent.Set {
		e.want[predict.Target] = e.memoryTarget(e.modelMemory() * e.memoryPercent.Number / 100 / predict.Mebi)
	}
	if why := e.foreignTarget(&e.want, &e.have); why != "" {
		e.add(CodeShadowed, predict.Target.SettingPath(), "give the metric too, and remove any scaleMetric that differs", "it %s, so it was not written", why)
		e.want[predict.Target] = predict.Value{}
	}
	if problem := e.checkKeptTarget(&e.want, &e.have, e.paths); problem != nil {
		e.Fail(problem)
	}
	for _, k := range []predict.Key{predict.MetricKey, predict.Target} {
		if own := e.have[k]; e.want[k].Set && own.IsField && !k.Same(own, e.want[k]) {
			e.add(CodeShadowed, e.paths.Of(k, own), "remove the field", "its %s wins over the %s that %s asks for", own, e.want[k], k.SettingPath())
		}
	}
	if e.metricAfter(&e.want, &e.have) != predict.Metric(e.want[predict.MetricKey].Text) {
		e.want[predict.MetricKey] = predict.Value{} // It would take over the workload's target once the field is gone.
	}
}

// modelMemory returns the model container's request, in thousandths of a byte.
func (e *edit) modelMemory() float64 {
	var resources corev1.ResourceRequirements
	if model := e.w.ModelResources(e.settings(), &resources); model != nil {
		if request := predict.RequestOf(model, corev1.ResourceMemory); request.Sign() > 0 {
			return predict.Milli(request)
		}
	}
	e.Fail(field.Required(e.paths.Container(max(e.w.Model(), 0)).Child("resources", "requests").Key("memory"),
		"the memory target is worked out from it"))
	return 1
}

func (e *edit) moveBoundsToFields() {
	for _, k := range []predict.Key{predict.MinScale, predict.MaxScale} {
		bound := e.want[k]
		e.want[k] = predict.Value{}
		if why := e.w.IdleBound(k); bound.Set && why != "" && !(e.w.KServe.MultiNode && bound.Number == 1) {
			e.add(CodeIdleSetting, k.SettingPath(), "leave the setting out for this service", "%s, so it was not written", why)
		}
		if !bound.Set || e.w.IdleBound(k) != "" || e.have[k].Set && k.Same(bound, e.have[k]) {
			continue
		}
		if replicas := int(bound.Number); k == predict.MinScale {
			e.w.KServe.MinReplicas = &replicas
		} else {
			e.w.KServe.MaxReplicas = replicas
		}
		delete(e.w.Template.Annotations, predict.KeySpecs[k].Name)
		delete(e.w.Template.Annotations, predict.KeySpecs[k].Old)
	}
}

// moveTargetToFields speaks to KServe's own HPA, which takes both targets as a percent of the request.
func (e *edit) moveTargetToFields() {
	measured, goal := predict.Metric(e.want[predict.MetricKey].Text), e.want[predict.Target]
	if measured != predict.MetricCPU && measured != predict.MetricMemory {
		return
	}
	e.want[predict.MetricKey], e.want[predict.Target], e.want[predict.ClassKey] = predict.Value{}, predict.Value{}, predict.Value{}
	if scaler := e.w.Scaler(); scaler != "hpa" {
		e.add(CodeIdleSetting, predict.MetricKey.SettingPath(), "configure that autoscaler instead", "the service's autoscalerClass is %s, which does not read it", scaler)
		return
	}
	if e.w.KServe.AutoScaling {
		e.add(CodeShadowed, e.paths.Spec("autoScaling"), "remove the field", "it wins over the metric and target")
	}
	percent := goal.Number
	switch {
	case e.memoryPercent.Set:
		percent = e.memoryPercent.Number
	case measured == predict.MetricMemory && goal.Set:
		percent = 100 * goal.Number * predict.Mebi / e.modelMemory()
	case goal.Set:
	case cmp.Or(e.w.KServe.ScaleMetric, predict.MetricCPU) == measured:
		percent = float64(e.w.KServe.ScaleTarget)
	case measured == predict.MetricMemory:
		e.Fail(field.Required(e.paths.Of(predict.Target, goal), "KServe's HPA has no default target for memory"))
	}
	if goal.Set && percent > 100 && len(e.Problems) == 0 {
		e.Fail(e.paths.Invalid(predict.Target, goal, fmt.Sprintf("is %.0f%% of the request, and KServe takes at most 100%%", percent)))
	}
	e.w.KServe.ScaleMetric, e.w.KServe.ScaleTarget = measured, int(math.Ceil(percent))
}

// checkRawMetric refuses what KServe's webhook would.
func (e *edit) checkRawMetric() {
	if measured := cmp.Or(e.w.KServe.ScaleMetric, predict.MetricCPU); e.w.Scaler() == "hpa" && measured != predict.MetricCPU && measured != predict.MetricMemory {
		e.Fail(field.Invalid(e.paths.Spec("scaleMetric"), string(measured), "KServe's HPA measures only cpu and memory"))
	}
}

func (e *edit) dropKnative() {
	var idle []string
	for k := predict.QueueCPURequest; k < predict.KeyCount; k++ {
		if e.want[k].Set && e.values[k].Set {
			setting, _, _ := strings.Cut(predict.KeySpecs[k].Setting, ".resources")
			idle = append(idle, setting)
		}
		e.want[k] = predict.Value{}
	}
	if e.hardConcurrency.Set {
		idle = append(idle, "autoscaling.hardConcurrency")
	}
	for _, setting := range slices.Compact(idle) {
		cure := "run the service Serverless, or leave the setting out"
		if !e.w.Has().Autoscales() {
			cure = "leave the setting out for this workload"
		} else if setting == predict.KeySpecs[predict.Target].Setting || setting == predict.KeySpecs[predict.MetricKey].Setting {
			cure = "give the metric cpu or memory, which KServe's HPA can measure"
		}
		e.add(CodeIdleInRawMode, predict.SettingPath(setting), cure, "without Knative it does nothing, and was not written")
	}
}

// meetOwnProxy holds the settings against the workload's own istio-proxy container, and returns that one's CPU limit.
func (e *edit) meetOwnProxy() predict.Value {
	if e.w.OwnContainer(predict.ProxyContainer) == nil || !e.w.InjectsIstio(e.settings()) {
		return predict.Value{}
	}
	for k := range predict.QueueCPURequest {
		asked, own, limit := e.values[k], e.w.OwnValue(k), e.w.OwnValue(k.Limit())
		if !asked.Set || !own.Set || k.Same(asked, own) {
			continue
		}
		path, have := e.w.ContainerPath(predict.ProxyContainer).Child("resources"), own.Quantity(k)
		if allowed := limit.Quantity(k); !k.IsLimit() && limit.Set && asked.Number > limit.Number {
			e.Fail(field.Invalid(path.Child("limits").Key(string(k.Resource())), allowed.String(),
				"this container's values win over Istio's, and its limit is below the request of "+asked.Text+" that "+k.SettingPath().String()+" gives; raise or remove it"))
		} else {
			e.add(CodeShadowed, path, "remove it from the container", "its %s wins over the %s that %s asks for", &have, asked.Text, k.SettingPath())
		}
	}
	return e.w.OwnValue(predict.IstioCPULimit)
}
