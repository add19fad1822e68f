package sidecar

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/tree"
)

// smallHardLimit is the largest hard limit at which a pod's own queue, ten times
// as long, is easily overrun.
const smallHardLimit = 10

type report struct{ check.Report }

func (r *report) add(code berth.Code, path *field.Path, cure, format string, args ...any) {
	r.Note(code, path.String(), fmt.Sprintf(format, args...), cure)
}

// review finds what is harmful or idle in a tuned workload.
func (r *report) review(t *Tuning, w *Workload, p *Prediction) {
	r.keys(w)
	r.units(p)
	r.istio(t, w, p)
	r.runtime(w, p.settings)
	if p.knative {
		r.percentage(w, p)
		r.queueLimits(t, p)
		r.knativeScaling(p)
	} else if p.kserve {
		r.rawScaling(t, w)
	}
	r.requests(w, p)
	if t.guaranteed && p.qos != corev1.PodQOSGuaranteed {
		cure := "give them CPU and memory limits equal to their requests"
		if p.kserve {
			cure += "; KServe's own containers are set for the whole cluster"
		}
		r.add(CodeNotGuaranteed, field.NewPath("spec"), cure, "the pod is %s because of %s", p.qos, strings.Join(p.unequal, ", "))
	}
}

// units finds amounts that no proxy needs or could run on.
func (r *report) units(p *Prediction) {
	const hundredCores = 100 * 1000
	for k := istioCPURequest; k <= queueMemoryLimit; k++ {
		switch v, isCPU := p.values[k], k/2%2 == 0; {
		case v.number == 0 || v.from == fromCluster:
		case isCPU && v.number >= hundredCores:
			r.add(CodeUnitMissing, k.path(v), "write thousandths of a core with m, as in 250m", "it asks for %v whole cores", v.number/1000)
		case !isCPU && v.number < mebi:
			r.add(CodeUnitMissing, k.path(v), "write mebibytes with Mi, as in 256Mi", "it is %v bytes", v.number/1000)
		}
	}
}

func (r *report) percentage(w *Workload, p *Prediction) {
	percent := p.values[queuePercentage]
	if !percent.set || w.model() < 0 {
		return
	}
	model := w.modelResources(p.settings, &corev1.ResourceRequirements{})
	var clamped []string
	used := false
	for i, what := range []string{"CPU request", "CPU limit", "memory request", "memory limit"} {
		k := queueCPURequest + key(i)
		asked, given := shareOf(k, model, percent.number)
		if p.values[k].from != keySpecs[queuePercentage].name {
			continue
		}
		if used = true; asked != given {
			have, want := given.quantity(k), asked.quantity(k)
			if want.Format == resource.BinarySI {
				want.Set(want.Value()) // Thousandths of a byte are unreadable.
			}
			clamped = append(clamped, fmt.Sprintf("a %s of %s, not %s", what, &have, &want))
		}
	}
	if !used {
		r.add(CodeIdleSetting, queuePercentage.path(percent), "remove it", "explicit values win over it, or the model's container has none to take a share of")
	} else if len(clamped) > 0 {
		r.add(CodePercentageClamped, queuePercentage.path(percent), "use explicit queue-proxy resources", "queue-proxy gets %s", strings.Join(clamped, ", "))
	}
}

func (r *report) queueLimits(t *Tuning, p *Prediction) {
	for k := queueCPULimit; k <= queueStorageLimit; k += 2 {
		if t.values.unlimited(k) && p.values[k].number != 0 {
			limit := p.values[k].quantity(k)
			r.add(CodeShadowed, k.path(value{}), "remove that, or give a limit", "no annotation can take away the limit of %s that comes from the %s", &limit, p.values[k].from)
		}
	}
}

func (r *report) knativeScaling(p *Prediction) {
	idle := func(k key, cure, why string) {
		if p.values[k].set {
			r.add(CodeIdleSetting, k.path(p.values[k]), cure, "%s", why)
		}
	}
	if fewest, most := p.Bounds(); most > 0 && most < fewest {
		idle(minScale, "give a maximum too", fmt.Sprintf("it is above the maximum in force, %d, so the two cannot both hold", most))
	}
	if Class(p.value(class).text) == ClassHPA {
		for _, k := range []key{burstCapacity, utilization, activationScale, panicWindow, panicThreshold, scaleDownDelay, retention} {
			idle(k, "remove it, or scale on concurrency or rps", "the HPA class does not read it")
		}
		if !p.values[target].set {
			idle(metric, "give a target", "without a target the HPA measures CPU, at 80%")
		} else if written := Metric(p.values[metric].text); tree.Word(written, MetricCPU, MetricMemory) != written {
			idle(metric, "write cpu or memory", "in this spelling Knative takes it for a custom metric of the pods")
		}
		return
	}
	if fewest, _ := p.Bounds(); fewest > 0 && p.values[retention].number > 0 {
		idle(retention, "set the minimum to 0, or remove it", "the service never scales to zero")
	}
	hard := p.hardConcurrency
	if hard > 0 && p.values[target].number > hard && Metric(p.values[metric].text) != MetricRPS {
		idle(target, "lower it, or raise the hard limit", fmt.Sprintf("the hard limit of %v takes its place", hard))
	}
	if hard > 0 && hard <= smallHardLimit && p.value(burstCapacity).number == 0 {
		r.add(CodeNoBurstCapacity, annotationPath(keySpecs[burstCapacity].name), "keep the activator in the path",
			"requests go to pods whether or not they are busy, and each answers 503 once %v are waiting", 10*hard)
	}
}

func (r *report) rawScaling(t *Tuning, w *Workload) {
	const oldTarget = "serving.kserve.io/targetUtilizationPercentage"
	if text, has := w.Template.Annotations[oldTarget]; has && w.scaler() == "hpa" && text != strconv.Itoa(cmp.Or(w.KServe.ScaleTarget, 80)) {
		r.add(CodeIdleSetting, annotationPath(oldTarget), "give the metric and the target, which go into scaleMetric and scaleTarget", "KServe v0.19 does not read it, and in older ones scaleTarget wins")
	}
	if fewest := w.KServe.MinReplicas; fewest != nil && *fewest == 0 && w.scaler() == "hpa" {
		r.add(CodeIdleInRawMode, field.NewPath("spec", "minReplicas"), "run the service Serverless", "KServe's HPA raises a minimum of 0 to 1")
	}
	if fewest := w.KServe.MinReplicas; fewest != nil && *fewest > 1 && w.KServe.MultiNode {
		r.add(CodeIdleSetting, field.NewPath("spec", "minReplicas"), "remove it, or use an LLMInferenceService for several groups", "KServe starts %d heads for one set of workers", *fewest)
	}
	if most := t.values[maxScale]; most.set && most.number == 0 && w.idleBound(maxScale) == "" {
		r.add(CodeIdleInRawMode, maxScale.path(most), "give a maximum", "KServe's HPA takes 0 for the minimum, not for unlimited")
	}
}

func (r *report) requests(w *Workload, p *Prediction) {
	measured := Metric(p.values[metric].text)
	onUtilisation := measured == MetricCPU || measured == MetricMemory && !p.knative
	if fewest, most := p.Bounds(); w.Platform == PlatformPlainPods || p.usesKPA() || !onUtilisation || fewest == most || len(p.unrequested) == 0 {
		return
	}
	r.add(CodeAutoscalerWithoutRequest, field.NewPath("spec", "containers"), "give each a request",
		"the HPA cannot work out utilisation, and never scales, while %s has no %s request", strings.Join(p.unrequested, ", "), measured)
}
