package sidecar

import (
	"cmp"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/predict"
)

// Tuning is checked settings. It is immutable. The zero value changes nothing.
type Tuning struct {
	values                                  predict.Values
	workers, hardConcurrency, memoryPercent predict.Value
	// drain is the longest request, or 0.
	drain time.Duration
	// proxyConfig is the annotation for workers, where there is none to merge into.
	proxyConfig                                     string
	workersFollowLimit, guaranteed, roundsToNearest bool
	keepOwn                                         bool
	// oldSpellings marks the keys to write in camel case.
	oldSpellings [predict.KeyCount]bool
	// cluster is nil for a stock one.
	cluster *predict.Cluster
}

func (t *Tuning) settings() *predict.Cluster { return cmp.Or(t.cluster, predict.Stock) }

// On returns the tuning for a cluster, whose defaults fill its gaps, or else what that cluster would refuse.
// [Apply] does this itself, if its options have a cluster.
func (t Tuning) On(cluster berth.Cluster) (Tuning, error) {
	var err error
	if t.cluster, err = predict.ClusterOf(&cluster); err != nil {
		return Tuning{}, err
	}
	t.prepareProxyConfig()
	return check.Built(t, t.checkLimits())
}

// checkLimits holds the settings against the cluster's.
func (t *Tuning) checkLimits() field.ErrorList {
	settings := t.settings()
	problems := t.values.CheckScaling(settings, t.classFor(t.values[predict.MetricKey], predict.Value{}), predict.Paths{})
	if t.hardConcurrency.Set {
		problems = append(problems, check.Range("sidecar.autoscaling.hardConcurrency", t.hardConcurrency.Number, 0, settings.HardConcurrencyLimit)...)
	}
	if t.values.AnySet(predict.QueueCPURequest, predict.QueueStorageLimit) && settings.Knative.Before(1, 11) {
		problems = append(problems, field.Forbidden(predict.SettingPath("queue.resources"), "Knative "+settings.Knative.String()+" ignores these annotations; set them in config-deployment"))
	}
	return problems
}

// prepareProxyConfig makes the text that most workloads get, so that writing it allocates nothing.
func (t *Tuning) prepareProxyConfig() {
	if t.workersFollowLimit {
		limit := t.values[predict.IstioCPULimit].Or(t.settings().Values[predict.IstioCPULimit])
		t.workers = predict.NumberValue(math.Ceil(limit.Number / 1000))
	}
	t.proxyConfig = predict.ProxyConfigFor(int(t.workers.Number))
}

// Annotations returns the annotations for a Knative template that has none.
func (t Tuning) Annotations() (map[string]string, error) {
	annotations := map[string]string{}
	if err := t.Annotate(annotations); err != nil {
		return nil, err
	}
	return annotations, nil
}

// Annotate writes the settings into the annotations of a Knative template, all or
// none. A value that is already right keeps its key and text, and a changed one
// loses its other spelling.
//
// It allocates nothing if the map has room, unless it must merge into a
// proxy.istio.io/config that has other keys. It refuses the settings that need
// more than annotations; [Tuning.Apply] takes those, and gives findings.
func (t Tuning) Annotate(annotations map[string]string) error {
	switch {
	case annotations == nil:
		return check.Error(field.Required(field.NewPath("annotations"), "must not be a nil map"))
	case t.hardConcurrency.Set:
		return check.Error(field.Forbidden(predict.SettingPath("autoscaling.hardConcurrency"), "is a field, not an annotation; use Apply"))
	case t.drain > 0:
		return check.Error(field.Forbidden(predict.SettingPath("drain"), "needs the pod's fields too; use Apply"))
	case t.memoryPercent.Set:
		return check.Error(field.Forbidden(predict.SettingPath("autoscaling.memoryTargetPercent"), "needs the model's request; use Apply"))
	}
	var paths predict.Paths
	var have predict.Values
	have.Read(annotations, predict.KeyCount)
	if t.keepOwn {
		t.yieldTo(ownValuesIn(annotations, &have))
	}
	want := t.values
	t.complete(&want, &have)
	proxyConfig, problem := t.mergeProxyConfig(annotations[predict.ProxyConfigKey], &want, &have, predict.Value{}, paths)
	if problem != nil {
		return check.Error(problem)
	}
	if why := t.foreignTarget(&want, &have); why != "" {
		return check.Error(paths.Invalid(predict.Target, want[predict.Target], why+"; give the metric too"))
	}
	if problem := t.checkKeptTarget(&want, &have, paths); problem != nil {
		return check.Error(problem)
	}
	merged := have
	for k := range predict.KeyCount {
		merged[k] = want[k].Or(have[k])
		if want.DropsLimit(k, &have) {
			merged[k] = predict.Value{}
		}
	}
	problems := merged.Resolve(t.settings(), nil, paths)
	if len(problems) == 0 {
		problems = slices.Concat(checkMemory(predict.IstioMemoryLimit, &merged, paths), checkMemory(predict.QueueMemoryLimit, &merged, paths),
			checkWholeTarget(merged[predict.ClassKey].Or(t.settings().Values[predict.ClassKey]), &merged, paths))
	}
	if len(problems) > 0 {
		return check.Error(problems...)
	}
	t.write(annotations, &want, &have, proxyConfig)
	return nil
}

// complete adds to want what follows from it: all four of Istio's values, and the class.
func (t *Tuning) complete(want, have *predict.Values) {
	settings := t.settings()
	if want.AnySet(predict.IstioCPURequest, predict.IstioMemoryLimit) {
		for k := range predict.QueueCPURequest {
			want[k] = want[k].Or(have[k]).Or(settings.Values[k]).Or(predict.Stock.Values[k])
		}
	}
	measured := want[predict.MetricKey]
	if measured.Set && have[predict.MetricKey].IsField {
		measured = have[predict.MetricKey]
	}
	want[predict.ClassKey] = t.classFor(measured, have[predict.ClassKey])
}

// classFor returns the class to write for a metric that the Tuning sets. The
// workload's own class stays if it is no class of Knative's.
func (t *Tuning) classFor(measured, own predict.Value) predict.Value {
	needed := predict.ClassOf(measured.Text)
	if t.values[predict.ClassKey].Set || needed == "" || own.Set && predict.Class(own.Text) != predict.ClassKPA && predict.Class(own.Text) != predict.ClassHPA {
		return t.values[predict.ClassKey]
	}
	return predict.TextValue(string(needed))
}

// mergeProxyConfig takes the CPU limit of the workload's own istio-proxy container, if that has one.
func (t *Tuning) mergeProxyConfig(text string, want, have *predict.Values, ownLimit predict.Value, paths predict.Paths) (string, *field.Error) {
	if !t.workers.Set {
		return text, nil
	}
	workers, bare := int(t.workers.Number), t.proxyConfig
	if t.workersFollowLimit {
		limit := ownLimit.Or(want[predict.IstioCPULimit]).Or(have[predict.IstioCPULimit])
		if !have.AnySet(predict.IstioCPURequest, predict.IstioMemoryLimit) {
			limit = limit.Or(t.settings().Values[predict.IstioCPULimit])
		}
		if !(limit.Number > 0 && limit.Number <= predict.MaxWorkers*1000) {
			return text, field.Required(predict.IstioCPULimit.SettingPath(), "concurrency cannot follow the limit unless there is one, of at most 1024 CPUs")
		}
		if follows := int(math.Ceil(limit.Number / 1000)); follows != workers {
			workers, bare = follows, predict.ProxyConfigFor(follows)
		}
	}
	return predict.WithWorkers(text, workers, bare, paths)
}

func (t *Tuning) write(annotations map[string]string, want, have *predict.Values, proxyConfig string) {
	for k := range predict.KeyCount {
		if want.DropsLimit(k, have) {
			delete(annotations, predict.KeySpecs[k].Name)
			continue
		} else if !want[k].Set || k.Same(want[k], have[k]) {
			continue
		}
		name, other := predict.KeySpecs[k].Name, predict.KeySpecs[k].Old
		if t.oldSpellings[k] && other != "" {
			name, other = other, name
		}
		annotations[name] = want[k].Text
		if other != "" {
			delete(annotations, other)
		}
	}
	if t.workers.Set {
		annotations[predict.ProxyConfigKey] = proxyConfig
	}
}

// governs reports whether the Tuning has a say in one of Istio's annotations.
func (t *Tuning) governs(annotation string) bool {
	if annotation == predict.ProxyConfigKey {
		return t.workers.Set || t.drain > 0
	}
	k, known := predict.KeyOfName[annotation]
	return known && k <= predict.IstioMemoryLimit && t.values.AnySet(predict.IstioCPURequest, predict.IstioMemoryLimit)
}
