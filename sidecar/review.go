package sidecar

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/spelling"
)

// smallHardLimit is the largest hard limit at which a pod's own queue, ten times
// as long, is easily overrun.
const smallHardLimit = 10

type report struct {
	check.Report
	// paths names the fields of the workload under review.
	paths predict.Paths
}

func (r *report) add(code berth.Code, path *field.Path, cure, format string, args ...any) {
	r.Note(code, path.String(), fmt.Sprintf(format, args...), cure)
}

// review finds what is harmful or idle in a tuned workload.
func (r *report) review(t *Tuning, w *predict.Workload, p *predict.Prediction) {
	r.keys(w)
	r.units(p)
	r.istio(t, w, p)
	r.proxyDrain(w, p)
	r.runtime(w, p.Settings)
	if p.Has.KnativeAutoscaler {
		r.percentage(w, p)
		r.queueLimits(t, p)
		r.knativeScaling(p)
	} else if p.Has.ComponentHPA {
		r.rawScaling(t, w)
	}
	r.requests(p)
	if t.guaranteed && p.QoS != corev1.PodQOSGuaranteed {
		cure := "give them CPU and memory limits equal to their requests"
		if p.Has.ModelContainers {
			cure += "; KServe's own containers are set for the whole cluster"
		}
		r.add(CodeNotGuaranteed, r.paths.Spec(), cure, "the pod is %s because of %s", p.QoS, strings.Join(p.Unequal, ", "))
	}
}

// units finds amounts that no proxy needs.
func (r *report) units(p *predict.Prediction) {
	const hundredCores = 100 * 1000
	for k := predict.IstioCPURequest; k <= predict.QueueMemoryLimit; k++ {
		switch v, isCPU := p.Values[k], k.Resource() == corev1.ResourceCPU; {
		case v.Number == 0 || v.From == predict.FromCluster:
		case isCPU && v.Number >= hundredCores:
			r.add(CodeUnitMissing, r.paths.Of(k, v), "write thousandths of a core with m, as in 250m", "it asks for %v whole cores", v.Number/1000)
		case !isCPU && v.Number < predict.Mebi:
			r.add(CodeUnitMissing, r.paths.Of(k, v), "write mebibytes with Mi, as in 256Mi", "it is %v bytes", v.Number/1000)
		}
	}
}

func (r *report) percentage(w *predict.Workload, p *predict.Prediction) {
	percent := p.Values[predict.QueuePercentage]
	if !percent.Set || w.Model() < 0 {
		return
	}
	model := w.ModelResources(p.Settings, &corev1.ResourceRequirements{})
	var clamped []string
	used := false
	for i, what := range []string{"CPU request", "CPU limit", "memory request", "memory limit"} {
		k := predict.QueueCPURequest + predict.Key(i)
		asked, given := predict.ShareOf(k, model, percent.Number)
		if p.Values[k].From != predict.KeySpecs[predict.QueuePercentage].Name {
			continue
		}
		used = true
		if asked != given {
			have, want := given.Quantity(k), asked.Quantity(k)
			if want.Format == resource.BinarySI {
				want.Set(want.Value()) // Thousandths of a byte are unreadable.
			}
			clamped = append(clamped, fmt.Sprintf("a %s of %s, not %s", what, &have, &want))
		}
	}
	if !used {
		r.add(CodeIdleSetting, r.paths.Of(predict.QueuePercentage, percent), "remove it", "explicit values win over it, or the model's container has none to take a share of")
	} else if len(clamped) > 0 {
		r.add(CodePercentageClamped, r.paths.Of(predict.QueuePercentage, percent), "use explicit queue-proxy resources", "queue-proxy gets %s", strings.Join(clamped, ", "))
	}
}

func (r *report) queueLimits(t *Tuning, p *predict.Prediction) {
	for k := predict.QueueCPULimit; k <= predict.QueueStorageLimit; k += 2 {
		if t.values.Unlimited(k) && p.Values[k].Number != 0 {
			limit := p.Values[k].Quantity(k)
			r.add(CodeShadowed, k.SettingPath(), "remove that, or give a limit", "no annotation can take away the limit of %s that comes from the %s", &limit, p.Values[k].From)
		}
	}
}

func (r *report) knativeScaling(p *predict.Prediction) {
	idle := func(k predict.Key, cure, why string) {
		if p.Values[k].Set {
			r.add(CodeIdleSetting, r.paths.Of(k, p.Values[k]), cure, "%s", why)
		}
	}
	fewest, most := p.Bounds()
	for _, k := range [...]predict.Key{predict.MinScale, predict.InitialScale} {
		if most > 0 && p.Values[k].Number > float64(most) {
			idle(k, "give a maximum too, or a higher one", fmt.Sprintf("it is above the maximum in force, %d, so the two contradict each other", most))
		}
	}
	if fewest > 0 && p.Values[predict.MinScale].Number == 0 {
		idle(predict.MinScale, "scale on concurrency or rps, on a cluster that scales to zero", "this autoscaler never scales to zero, so one pod stays")
	}
	if predict.Class(p.Value(predict.ClassKey).Text) == predict.ClassHPA {
		for _, k := range []predict.Key{predict.BurstCapacity, predict.Utilization, predict.ActivationScale, predict.PanicWindow, predict.PanicThreshold, predict.ScaleDownDelay, predict.Retention} {
			idle(k, "remove it, or scale on concurrency or rps", "the HPA class does not read it")
		}
		if !p.Values[predict.Target].Set {
			idle(predict.MetricKey, "give a target", "without a target the HPA measures CPU, at 80%")
		} else if written := predict.Metric(p.Values[predict.MetricKey].Text); spelling.Word(written, predict.MetricCPU, predict.MetricMemory) != written {
			idle(predict.MetricKey, "write cpu or memory", "in this spelling Knative takes it for a custom metric of the pods")
		}
		return
	}
	if fewest > 0 && p.Values[predict.Retention].Number > 0 {
		idle(predict.Retention, "set the minimum to 0, or remove it", "the service never scales to zero")
	}
	hard := p.HardConcurrency
	if hard > 0 && p.Values[predict.Target].Number > hard && predict.Metric(p.Values[predict.MetricKey].Text) != predict.MetricRPS {
		idle(predict.Target, "lower it, or raise the hard limit", fmt.Sprintf("the hard limit of %v takes its place", hard))
	}
	if hard > 0 && hard <= smallHardLimit && p.Value(predict.BurstCapacity).Number == 0 {
		r.add(CodeNoBurstCapacity, r.paths.Annotation(predict.KeySpecs[predict.BurstCapacity].Name), "keep the activator in the path",
			"requests go to pods whether or not they are busy, and each answers 503 once %v are waiting", 10*hard)
	}
}

func (r *report) rawScaling(t *Tuning, w *predict.Workload) {
	const oldTarget = "serving.kserve.io/targetUtilizationPercentage"
	if text, has := w.Template.Annotations[oldTarget]; has && w.Scaler() == "hpa" && text != strconv.Itoa(cmp.Or(w.KServe.ScaleTarget, 80)) {
		r.add(CodeIdleSetting, r.paths.Annotation(oldTarget), "give the metric and the target, which go into scaleMetric and scaleTarget", "KServe v0.19 does not read it, and in older ones scaleTarget wins")
	}
	if fewest := w.KServe.MinReplicas; fewest != nil && *fewest == 0 && w.Scaler() == "hpa" {
		r.add(CodeIdleInRawMode, r.paths.Spec("minReplicas"), "run the service Serverless", "KServe's HPA raises a minimum of 0 to 1")
	}
	if fewest := w.KServe.MinReplicas; fewest != nil && *fewest > 1 && w.KServe.MultiNode {
		r.add(CodeIdleSetting, r.paths.Spec("minReplicas"), "remove it, or use an LLMInferenceService for several groups", "KServe starts %d heads for one set of workers", *fewest)
	}
	if most := t.values[predict.MaxScale]; most.Set && most.Number == 0 && w.IdleBound(predict.MaxScale) == "" {
		r.add(CodeIdleInRawMode, r.paths.Of(predict.MaxScale, most), "give a maximum", "KServe's HPA takes 0 for the minimum, not for unlimited")
	}
}

func (r *report) requests(p *predict.Prediction) {
	measured := predict.Metric(p.Values[predict.MetricKey].Text)
	onUtilisation := measured == predict.MetricCPU || measured == predict.MetricMemory && !p.Has.KnativeAutoscaler
	if fewest, most := p.Bounds(); !p.Has.Autoscales() || p.UsesKPA() || !onUtilisation || fewest == most || len(p.Unrequested) == 0 {
		return
	}
	r.add(CodeAutoscalerWithoutRequest, r.paths.Spec("containers"), "give each a request",
		"the HPA cannot work out utilisation, and never scales, while %s has no %s request", strings.Join(p.Unrequested, ", "), measured)
}

func (r *report) runtime(w *predict.Workload, settings *predict.Cluster) {
	for _, name := range predict.ResourceNames[:2] {
		if w.ContradictsGuess(settings, name) {
			stock := settings.Model.Limits[name]
			r.add(CodeRuntimeMayClash, r.paths.Container(w.Model()).Child("resources"), "give both a request and a limit, or pass the ServingRuntime as a related object",
				"its ServingRuntime fills in the other %s value; with %s, as in most stock ones, the request is above the limit and no pod can be created", name, &stock)
		}
	}
}

func (r *report) istio(t *Tuning, w *predict.Workload, p *predict.Prediction) {
	if choice, list := w.InjectChoice(); list != "" && choice != "true" && choice != "false" && !p.Settings.NoIstio {
		r.add(CodeInjectUnclear, r.paths.MetadataEntry(list, predict.InjectKey), `write "true" or "false"`,
			"newer Istio takes %q for no choice and follows the namespace, while older Istio may take it for a yes or a no", choice)
	}
	if !p.Istio {
		why := "these pods get no istio-proxy"
		if w.IsAmbient() {
			why += ", since they are in ambient mode"
		}
		for _, name := range []string{predict.KeySpecs[predict.IstioCPURequest].Name, predict.KeySpecs[predict.IstioCPULimit].Name, predict.KeySpecs[predict.IstioMemoryRequest].Name, predict.KeySpecs[predict.IstioMemoryLimit].Name, predict.ProxyConfigKey} {
			if _, set := w.Template.Annotations[name]; set {
				r.add(CodeIdleSetting, r.paths.Annotation(name), "leave Istio's settings out, or let it inject its proxy", "%s", why)
				break
			}
		}
		return
	}
	for k := range predict.QueueCPURequest {
		if !p.Proxy[k].Set && !t.values.Unlimited(k) && slices.ContainsFunc(p.Values[:predict.QueueCPURequest], func(v predict.Value) bool { return v.Set && v.From != predict.FromCluster }) {
			r.add(CodeIstioResourcesPartial, r.paths.Annotation(predict.KeySpecs[k].Name), "set all four, as IstioResources does",
				"it is missing, and the other annotations turn off the mesh's default for it")
		}
	}
	if _, configured := w.Template.Annotations[predict.ProxyConfigKey]; configured && p.EnvoyWorkers(-1) == -1 {
		r.add(CodeWorkerPerCore, r.paths.Annotation(predict.ProxyConfigKey), "give a positive concurrency, or follow the CPU limit",
			"Envoy starts a worker for every core of the node, whatever its CPU limit")
	}
}
