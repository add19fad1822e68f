package sidecar

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/tree"
)

const followLimit = "followLimit"

// file is the sidecar section of an operator's settings. Numbers and durations
// are read as text, so that one parser serves the file and the annotations.
type file struct {
	OldSpellings spellings `json:"oldSpellings"`
	Guaranteed   bool      `json:"guaranteed"`
	Istio        struct {
		Resources         fileResources `json:"resources"`
		MetricConcurrency *scalar       `json:"concurrency"`
	} `json:"istio"`
	Queue struct {
		Resources  fileResources `json:"resources"`
		Percentage *scalar       `json:"percentage"`
	} `json:"queue"`
	Activator   *scalar `json:"activator"`
	Autoscaling struct {
		Class                *scalar  `json:"class"`
		Metric               *scalar  `json:"metric"`
		Target               *scalar  `json:"target"`
		MemoryTargetPercent  *float64 `json:"memoryTargetPercent"`
		MemoryTargetRounding *scalar  `json:"memoryTargetRounding"`
		Utilization          *scalar  `json:"utilization"`
		HardConcurrency      *int     `json:"hardConcurrency"`
		MinScale             *scalar  `json:"minScale"`
		MaxScale             *scalar  `json:"maxScale"`
		InitialScale         *scalar  `json:"initialScale"`
		ActivationScale      *scalar  `json:"activationScale"`
		Window               *scalar  `json:"window"`
		PanicWindow          *scalar  `json:"panicWindow"`
		PanicThreshold       *scalar  `json:"panicThreshold"`
		ScaleDownDelay       *scalar  `json:"scaleDownDelay"`
		Retention            *scalar  `json:"retention"`
	} `json:"autoscaling"`
}

type fileResources struct {
	Requests corev1.ResourceList           `json:"requests"`
	Limits   map[corev1.ResourceName]limit `json:"limits"`
}

// limit is a quantity, or none, which is the same as zero.
type limit struct{ resource.Quantity }

func (l *limit) UnmarshalJSON(data []byte) (err error) {
	if text := strings.Trim(string(data), `"`); !strings.EqualFold(text, "none") {
		if l.Quantity, err = tree.ParseQuantity(text); err != nil {
			return fmt.Errorf("%s %w, or none", data, err)
		}
	}
	return nil
}

func (r fileResources) requirements() corev1.ResourceRequirements {
	folded := func(list corev1.ResourceList) corev1.ResourceList {
		for _, name := range tree.SortedKeys(list) {
			for _, right := range resourceNames {
				if _, taken := list[right]; !taken && tree.Fold(string(name)) == tree.Fold(string(right)) {
					list[right] = list[name]
					delete(list, name)
				}
			}
		}
		return list
	}
	limits := corev1.ResourceList{}
	for name, given := range r.Limits {
		limits[name] = given.Quantity
	}
	return corev1.ResourceRequirements{Requests: folded(r.Requests), Limits: folded(limits)}
}

// spellings is true for all keys, or a list of some.
type spellings struct {
	all  bool
	some []string
}

func (s *spellings) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &s.all) != nil && json.Unmarshal(data, &s.some) != nil {
		return errors.New("must be true or false, or a list such as [minScale, maxScale]")
	}
	return nil
}

// scalar is a string or a number.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '[', '{':
		return errors.New("must be a number or a word")
	case 't', 'f':
		return fmt.Errorf("must be a number or a word, and YAML reads this one as %s", data)
	case '"':
		return json.Unmarshal(data, (*string)(s))
	}
	*s = scalar(data)
	return nil
}

// FromSettings starts from the keys sidecar and cluster. Build reports what is wrong with it.
func FromSettings(settings berth.Settings) TuningBuilder {
	var f file
	sections, problems := tree.SplitSettings(settings)
	b := NewTuning().fail(append(problems, tree.DecodeSettings(sections.Sidecar, &f, field.NewPath("sidecar"))...)...)
	if len(b.problems) > 0 {
		return b
	}
	b = b.IstioResources(f.Istio.Resources.requirements()).QueueResources(f.Queue.Resources.requirements())
	cluster, err := ClusterFromSettings(settings).Build()
	if b = b.Cluster(cluster).fail(check.Problems(err)...).OldSpellingsOf(f.OldSpellings.some...); f.OldSpellings.all {
		b = b.OldSpellings()
	}
	if f.Guaranteed {
		b = b.withGuaranteed()
	}
	a := &f.Autoscaling
	for k, text := range map[key]*scalar{
		queuePercentage: f.Queue.Percentage, burstCapacity: f.Activator, class: a.Class, metric: a.Metric, target: a.Target,
		utilization: a.Utilization, minScale: a.MinScale, maxScale: a.MaxScale, initialScale: a.InitialScale,
		activationScale: a.ActivationScale, window: a.Window, panicWindow: a.PanicWindow, panicThreshold: a.PanicThreshold,
		scaleDownDelay: a.ScaleDownDelay, retention: a.Retention,
	} {
		if text != nil {
			b.t.values[k] = k.parse(string(*text), "")
		}
	}
	b = b.withWords(&f)
	if a.HardConcurrency != nil {
		b = b.HardConcurrency(*a.HardConcurrency)
	}
	if a.MemoryTargetPercent != nil {
		if a.Target != nil {
			b = b.fail(field.Forbidden(settingPath("autoscaling.memoryTargetPercent"), "give it or target, not both"))
		}
		b = b.MemoryTargetPercent(*a.MemoryTargetPercent).set(metric, b.t.values[metric].or(textValue(string(MetricMemory))))
	}
	return b
}

// withGuaranteed makes each of the sidecars' requests and limits stand for the other.
func (b TuningBuilder) withGuaranteed() TuningBuilder {
	b.t.guaranteed = true
	for k := istioCPURequest; k <= queueMemoryLimit; k += 2 {
		request, limit := b.t.values[k].or(b.t.values[k+1]), b.t.values[k+1].or(b.t.values[k])
		if b.t.values[k], b.t.values[k+1] = request, limit; !k.same(request, limit) {
			b = b.fail((k + 1).invalid(limit, "must equal the request under guaranteed; give one of the two"))
		}
	}
	return b
}

// withWords reads the settings that may be a word in place of a number or a full name.
func (b TuningBuilder) withWords(f *file) TuningBuilder {
	if when := b.t.values[burstCapacity]; math.IsNaN(when.number) {
		b = b.set(burstCapacity, value{}).Activator(tree.Word(Activator(when.text), ActivatorOnlyAtZero, ActivatorAlways))
	}
	// Only the case is folded, since any other text names a class of the cluster's own.
	switch strings.ToLower(b.t.values[class].text) {
	case "kpa":
		b = b.Class(ClassKPA)
	case "hpa":
		b = b.Class(ClassHPA)
	}
	// Under any other class, a metric in another style is a custom one's name.
	if measured, under := &b.t.values[metric], b.t.values[class]; !under.set || Class(under.text) == ClassKPA {
		measured.text = string(tree.Word(Metric(measured.text), MetricConcurrency, MetricRPS, MetricCPU, MetricMemory))
	}
	if written := f.Autoscaling.MemoryTargetRounding; written != nil {
		rounding := tree.Word(*written, "up", "nearest")
		b = b.fail(check.OneOf("sidecar.autoscaling.memoryTargetRounding", rounding, "up", "nearest")...)
		b.t.roundsToNearest = rounding == "nearest"
	}
	if f.Istio.MetricConcurrency == nil {
		return b
	}
	text := string(*f.Istio.MetricConcurrency)
	if tree.Word(text, followLimit) == followLimit {
		return b.IstioConcurrencyFollowsLimit()
	}
	workers, err := strconv.Atoi(text)
	if err != nil {
		return b.fail(field.Invalid(settingPath("istio.concurrency"), text, "must be a whole number, or "+followLimit))
	}
	return b.IstioConcurrency(workers)
}

// FromWorkload starts from the settings that the workload's platform acts on.
// Build reports what is wrong with them.
func FromWorkload(workload *Workload) TuningBuilder {
	b := NewTuning()
	if problems := workload.check(); len(problems) > 0 {
		return b.fail(problems...)
	}
	vs := &b.t.values
	workload.read(vs)
	b = b.fail(vs.checkEach()...)
	for k := range keyCount {
		vs[k].text, vs[k].from = vs[k].String(), ""
	}
	if workload.Platform == PlatformKServeRaw && vs[target].set {
		if b = b.set(metric, vs[metric].or(textValue(string(MetricCPU)))); Metric(vs[metric].text) == MetricMemory {
			b = b.MemoryTargetPercent(vs[target].number)
		}
	}
	if workload.HardConcurrency != nil && workload.onKnative() {
		b = b.HardConcurrency(*workload.HardConcurrency)
	}
	switch workers, problem := readWorkers(workload.Template.Annotations[proxyConfigKey]); {
	case problem != nil:
		b = b.fail(problem)
	case workers == 0: // What 0 meant while it was recommended.
		b = b.IstioConcurrencyFollowsLimit()
	case workers > 0:
		b = b.IstioConcurrency(workers)
	}
	return b
}

// Settings returns the tuning as an operator would write it. FromSettings reads it back.
func (t Tuning) Settings() berth.Settings {
	settings := berth.Settings{}
	put := func(setting string, value any) {
		keys := strings.FieldsFunc("sidecar."+setting, func(r rune) bool { return strings.ContainsRune(".[]", r) })
		_ = unstructured.SetNestedField(settings, value, keys...) // No path runs through another's value.
	}
	for k, spec := range keySpecs {
		switch v := t.values[k]; {
		case !v.set:
		case key(k) == burstCapacity && v.number <= 0:
			put(spec.setting, string(map[float64]Activator{0: ActivatorOnlyAtZero, -1: ActivatorAlways}[v.number]))
		case (spec.syntax == floatSyntax || spec.syntax == intSyntax) && !t.ownText[k]:
			put(spec.setting, plainNumber(v.number))
		default:
			put(spec.setting, v.text)
		}
	}
	for setting, v := range map[string]value{
		"istio.concurrency": t.workers, "autoscaling.hardConcurrency": t.hardConcurrency, "autoscaling.memoryTargetPercent": t.memoryPercent,
	} {
		if v.set {
			put(setting, plainNumber(v.number))
		}
	}
	if t.workersFollowLimit {
		put("istio.concurrency", followLimit)
	}
	var old []any
	for k, spec := range keySpecs {
		if t.oldSpellings[k] && spec.old != "" {
			old = append(old, path.Base(spec.old))
		}
	}
	if !slices.Contains(t.oldSpellings[:], false) {
		put("oldSpellings", true)
	} else if old != nil {
		put("oldSpellings", old)
	}
	if t.guaranteed {
		put("guaranteed", true)
	}
	if t.roundsToNearest {
		put("autoscaling.memoryTargetRounding", "nearest")
	}
	return settings
}

func plainNumber(number float64) any {
	if number == math.Trunc(number) {
		return int64(number)
	}
	return number
}
