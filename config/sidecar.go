package config

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/sidecar"
)

// sidecarSection is the key sidecar. Numbers and durations
// are read as text, so that one parser serves the file and the annotations.
type sidecarSection struct {
	OldSpellings spellings `json:"oldSpellings"`
	KeepOwn      bool      `json:"keepOwn"`
	Guaranteed   bool      `json:"guaranteed"`
	Istio        struct {
		Resources   fileResources `json:"resources"`
		Concurrency *scalar       `json:"concurrency"`
	} `json:"istio"`
	Queue struct {
		Resources  fileResources `json:"resources"`
		Percentage *scalar       `json:"percentage"`
	} `json:"queue"`
	Activator   *scalar `json:"activator"`
	Drain       *scalar `json:"drain"`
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

// tuningReader fills a builder, and collects the problems that the builder cannot have.
type tuningReader struct {
	check.Report
	builder sidecar.TuningBuilder
}

func tuningOf(section any, cluster berth.Cluster) (sidecar.Tuning, error) {
	var f sidecarSection
	if problems := decode.Settings(section, &f, field.NewPath("sidecar")); len(problems) > 0 {
		return sidecar.Tuning{}, check.Error(problems...)
	}
	var r tuningReader
	r.readResources(&f)
	r.readConcurrency(f.Istio.Concurrency)
	r.readActivator(f.Activator)
	r.readDrain(f.Drain)
	r.readMetric(&f)
	r.readNumbers(&f)
	r.builder = r.builder.OldSpellingsOf(f.OldSpellings.some...)
	if f.OldSpellings.all {
		r.builder = r.builder.OldSpellings()
	}
	if f.KeepOwn {
		r.builder = r.builder.KeepOwn()
	}
	tuning, err := r.builder.Build()
	r.Fail(check.Problems(err)...)
	if err := r.Err(); err != nil {
		return sidecar.Tuning{}, err
	}
	return tuning.On(cluster)
}

// annotate gives a setting the text that the operator wrote, if there is one.
func (r *tuningReader) annotate(key predict.Key, text *scalar) {
	if text != nil {
		r.builder = r.builder.Annotation(predict.KeySpecs[key].Name, string(*text))
	}
}

func (r *tuningReader) readResources(f *sidecarSection) {
	istio, queue := f.Istio.Resources.requirements(), f.Queue.Resources.requirements()
	if f.Guaranteed {
		r.equalise("istio", &istio)
		r.equalise("queue", &queue)
		r.builder = r.builder.Guaranteed(nil, nil)
	}
	r.builder = r.builder.IstioResources(istio).QueueResources(queue)
}

// equalise makes a sidecar's request and its limit stand for each other.
func (r *tuningReader) equalise(container string, resources *corev1.ResourceRequirements) {
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		request, requested := resources.Requests[name]
		limit, limited := resources.Limits[name]
		switch {
		case requested && !limited:
			slab.Put(&resources.Limits, name, request)
		case limited && !requested:
			slab.Put(&resources.Requests, name, limit)
		case request.Cmp(limit) != 0:
			r.Fail(field.Invalid(field.NewPath("sidecar", container, "resources", "limits").Key(string(name)), limit.String(), "must equal the request under guaranteed; give one of the two"))
		}
	}
}

func (r *tuningReader) readConcurrency(written *scalar) {
	const followLimit = "followLimit"
	if written == nil {
		return
	}
	switch workers, err := strconv.Atoi(string(*written)); {
	case spelling.Word(*written, followLimit) == followLimit:
		r.builder = r.builder.IstioConcurrencyFollowsLimit()
	case err != nil:
		r.Fail(field.Invalid(field.NewPath("sidecar", "istio", "concurrency"), string(*written), "must be a whole number, or "+followLimit))
	default:
		r.builder = r.builder.IstioConcurrency(workers)
	}
}

func (r *tuningReader) readActivator(written *scalar) {
	if written == nil {
		return
	}
	if _, err := strconv.ParseFloat(string(*written), 64); err == nil {
		r.annotate(predict.BurstCapacity, written)
		return
	}
	r.builder = r.builder.Activator(spelling.Word(sidecar.Activator(*written), sidecar.ActivatorOnlyAtZero, sidecar.ActivatorAlways))
}

func (r *tuningReader) readDrain(written *scalar) {
	if written == nil {
		return
	}
	drain, err := time.ParseDuration(strings.ToLower(string(*written)))
	if err != nil {
		r.Fail(field.Invalid(field.NewPath("sidecar", "drain"), string(*written), "must be a duration with its unit, such as 90s or 5m"))
	}
	r.builder = r.builder.Drain(drain)
}

func (r *tuningReader) readMetric(f *sidecarSection) {
	a := &f.Autoscaling
	r.annotate(predict.Target, a.Target)
	if a.MemoryTargetPercent != nil {
		r.builder = r.builder.MemoryTargetPercent(*a.MemoryTargetPercent)
		if a.Target != nil {
			r.Forbid(field.NewPath("sidecar", "autoscaling", "memoryTargetPercent"), "give it or target, not both")
		}
	}
	class := sidecar.ClassKPA
	if a.Class != nil {
		// Only the case is folded, since any other text names a class of the cluster's own.
		short := map[string]sidecar.Class{"kpa": sidecar.ClassKPA, "hpa": sidecar.ClassHPA}
		class = cmp.Or(short[strings.ToLower(string(*a.Class))], sidecar.Class(*a.Class))
		r.builder = r.builder.Class(class)
	}
	if a.Metric != nil {
		metric := sidecar.Metric(*a.Metric)
		// Under any other class, a metric in another style is a custom one's name.
		if class == sidecar.ClassKPA {
			metric = spelling.Word(metric, sidecar.MetricConcurrency, sidecar.MetricRPS, sidecar.MetricCPU, sidecar.MetricMemory)
		}
		r.builder = r.builder.Metric(metric)
	}
	if a.MemoryTargetRounding != nil {
		rounding := spelling.Word(*a.MemoryTargetRounding, "up", "nearest")
		r.Fail(check.OneOf("sidecar.autoscaling.memoryTargetRounding", rounding, "up", "nearest")...)
		if rounding == "nearest" {
			r.builder = r.builder.RoundMemoryTargetToNearest()
		}
	}
}

func (r *tuningReader) readNumbers(f *sidecarSection) {
	a := &f.Autoscaling
	for key, text := range map[predict.Key]*scalar{
		predict.QueuePercentage: f.Queue.Percentage, predict.Utilization: a.Utilization,
		predict.MinScale: a.MinScale, predict.MaxScale: a.MaxScale, predict.InitialScale: a.InitialScale, predict.ActivationScale: a.ActivationScale,
		predict.Window: a.Window, predict.PanicWindow: a.PanicWindow, predict.PanicThreshold: a.PanicThreshold,
		predict.ScaleDownDelay: a.ScaleDownDelay, predict.Retention: a.Retention,
	} {
		r.annotate(key, text)
	}
	if a.HardConcurrency != nil {
		r.builder = r.builder.HardConcurrency(*a.HardConcurrency)
	}
}
