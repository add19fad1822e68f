package sidecar

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/tree"
	"github.com/berth/berth/internal/workload"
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
	r.istio(w, p)
	if p.knative {
		r.percentage(w, p)
		r.knativeScaling(p)
	} else if p.kserve {
		r.rawScaling(t, w)
	}
	r.requests(w, p)
	if t.guaranteed && p.qos != corev1.PodQOSGuaranteed {
		r.add(CodeNotGuaranteed, field.NewPath("spec"), "give them CPU and memory limits equal to their requests; KServe's own containers are set for the whole cluster",
			"the pod is %s because of %s", p.qos, strings.Join(p.unequal, ", "))
	}
}

func knownKeys() []string {
	names := slices.Clone(otherKeys[:])
	for _, spec := range keySpecs {
		names = append(names, spec.name, spec.old)
	}
	return names
}

func (r *report) keys(w *Workload) {
	known := knownKeys()
	for _, name := range tree.SortedKeys(w.Template.Annotations) {
		under := func(prefixes ...string) bool {
			return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(strings.ToLower(name), prefix) })
		}
		switch {
		case !under(istioPrefix, proxyPrefix, queuePrefix, autoscalingPrefix):
		case !slices.Contains(known, name):
			r.add(CodeUnknownKey, annotationPath(name), "did you mean "+closest(name, known)+"?", "nothing reads this key")
		case !w.onKnative() && under(queuePrefix, autoscalingPrefix):
			r.add(CodeIdleInRawMode, annotationPath(name), "remove it", "without Knative it does nothing")
		case w.onKServe() && slices.Contains([]string{keySpecs[minScale].name, keySpecs[minScale].old, keySpecs[maxScale].name}, name):
			r.add(CodeIdleSetting, annotationPath(name), "use minReplicas and maxReplicas", "KServe drops or overrides it")
		}
	}
	config, _ := parseProxyConfig(w.Template.Annotations[proxyConfigKey])
	for _, name := range tree.SortedKeys(config) {
		if name != "concurrency" && distance(tree.Fold(name), "concurrency") <= 2 {
			r.add(CodeUnknownKey, annotationPath(proxyConfigKey), "did you mean concurrency?", "Istio silently ignores its key %s", name)
		}
	}
}

func closest(name string, known []string) string {
	folded := tree.Fold(name)
	return slices.MinFunc(known, func(a, b string) int { return distance(folded, tree.Fold(a)) - distance(folded, tree.Fold(b)) })
}

// distance is the number of edits between two keys.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

func (r *report) istio(w *Workload, p *Prediction) {
	if !p.istio {
		for _, name := range []string{keySpecs[istioCPURequest].name, keySpecs[istioCPULimit].name, keySpecs[istioMemoryRequest].name, keySpecs[istioMemoryLimit].name, proxyConfigKey} {
			if _, set := w.Template.Annotations[name]; set {
				r.add(CodeIdleSetting, annotationPath(name), "leave Istio's settings out, or let it inject its proxy", "these pods get no istio-proxy")
				break
			}
		}
		return
	}
	for k := range queueCPURequest {
		if !p.values[k].set && slices.ContainsFunc(p.values[:queueCPURequest], func(v value) bool { return v.set && v.from != fromCluster }) {
			r.add(CodeIstioResourcesPartial, annotationPath(keySpecs[k].name), "set all four, as IstioResources does",
				"it is missing, and the other annotations turn off the mesh's default for it")
		}
	}
	if _, configured := w.Template.Annotations[proxyConfigKey]; configured && p.EnvoyWorkers(-1) == -1 {
		r.add(CodeWorkerPerCore, annotationPath(proxyConfigKey), "give a positive concurrency, or follow the CPU limit",
			"Envoy starts a worker for every core of the node, whatever its CPU limit")
	}
}

func (r *report) percentage(w *Workload, p *Prediction) {
	percent := p.values[queuePercentage]
	model := w.modelResources(p.settings, &corev1.ResourceRequirements{})
	if !percent.set || model == nil {
		return
	}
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
	if fewest := w.KServe.MinReplicas; fewest != nil && *fewest == 0 && w.Template.Annotations[workload.AutoscalerAnnotation] != "keda" {
		r.add(CodeIdleInRawMode, field.NewPath("spec", "minReplicas"), "run the service Serverless", "KServe's HPA raises a minimum of 0 to 1")
	}
	if most := t.values[maxScale]; most.set && most.number == 0 {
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
