package sidecar

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

// Tuning is checked settings. It is immutable. The zero value changes nothing.
type Tuning struct {
	values                                  values
	workers, hardConcurrency, memoryPercent value
	// proxyConfig is the annotation for workers, where there is none to merge into.
	proxyConfig                                     string
	workersFollowLimit, guaranteed, roundsToNearest bool
	// oldSpellings marks the keys to write in camel case, and ownText those whose text the host has given.
	oldSpellings, ownText [keyCount]bool
	cluster               Cluster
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
	case t.hardConcurrency.set:
		return check.Error(field.Forbidden(settingPath("autoscaling.hardConcurrency"), "is a field, not an annotation; use Apply"))
	case t.memoryPercent.set:
		return check.Error(field.Forbidden(settingPath("autoscaling.memoryTargetPercent"), "needs the model's request; use Apply"))
	}
	var have values
	have.read(annotations, keyCount)
	want := t.values
	t.complete(&want, &have)
	proxyConfig, problem := t.mergeProxyConfig(annotations[proxyConfigKey], &want, &have, value{})
	if problem != nil {
		return check.Error(problem)
	}
	if why := t.foreignTarget(&want, &have); why != "" {
		return check.Error(target.invalid(want[target], why+"; give the metric too"))
	}
	if problem := t.checkKeptTarget(&want, &have); problem != nil {
		return check.Error(problem)
	}
	merged := have
	for k := range keyCount {
		if merged[k] = want[k].or(have[k]); want.dropsLimit(k, &have) {
			merged[k] = value{}
		}
	}
	if problems := merged.resolve(t.cluster.settings(), nil); len(problems) > 0 {
		return check.Error(problems...)
	}
	t.write(annotations, &want, &have, proxyConfig)
	return nil
}

// complete adds to want what follows from it: all four of Istio's values, and the class.
func (t *Tuning) complete(want, have *values) {
	settings := t.cluster.settings()
	if want.anySet(istioCPURequest, istioMemoryLimit) {
		for k := range queueCPURequest {
			want[k] = want[k].or(have[k]).or(settings.values[k]).or(upstreamDefaults.values[k])
		}
	}
	measured := want[metric]
	if measured.set && have[metric].from == "spec.scaleMetric" {
		measured = have[metric]
	}
	want[class] = t.classFor(measured, have[class])
}

// classFor returns the class to write for a metric that the Tuning sets. The
// workload's own class stays if it is no class of Knative's.
func (t *Tuning) classFor(measured, own value) value {
	needed := classOf(measured.text)
	if t.values[class].set || needed == "" || own.set && Class(own.text) != ClassKPA && Class(own.text) != ClassHPA {
		return t.values[class]
	}
	return textValue(string(needed))
}

// mergeProxyConfig takes the CPU limit of the workload's own istio-proxy container, if that has one.
func (t *Tuning) mergeProxyConfig(text string, want, have *values, ownLimit value) (string, *field.Error) {
	if !t.workers.set {
		return text, nil
	}
	workers, bare := int(t.workers.number), t.proxyConfig
	if t.workersFollowLimit {
		limit := ownLimit.or(want[istioCPULimit]).or(have[istioCPULimit])
		if !have.anySet(istioCPURequest, istioMemoryLimit) {
			limit = limit.or(t.cluster.settings().values[istioCPULimit])
		}
		if !(limit.number > 0 && limit.number <= maxWorkers*1000) {
			return text, field.Required(istioCPULimit.path(value{}), "concurrency cannot follow the limit unless there is one, of at most 1024 CPUs")
		}
		if follows := int(math.Ceil(limit.number / 1000)); follows != workers {
			workers, bare = follows, proxyConfigFor(follows)
		}
	}
	return withWorkers(text, workers, bare)
}

func (t *Tuning) write(annotations map[string]string, want, have *values, proxyConfig string) {
	for k := range keyCount {
		if want.dropsLimit(k, have) {
			delete(annotations, keySpecs[k].name)
			continue
		} else if !want[k].set || k.same(want[k], have[k]) {
			continue
		}
		name, other := keySpecs[k].name, keySpecs[k].old
		if t.oldSpellings[k] && other != "" {
			name, other = other, name
		}
		annotations[name] = want[k].text
		if other != "" {
			delete(annotations, other)
		}
	}
	if t.workers.set {
		annotations[proxyConfigKey] = proxyConfig
	}
}

// resolve checks a workload's values, and fills in what its sidecars really get.
// model is nil if the model's container is unknown.
func (vs *values) resolve(settings *clusterSettings, model *corev1.ResourceRequirements) field.ErrorList {
	if problems := vs.checkEach(); len(problems) > 0 {
		return problems
	}
	problems := vs.checkScaling(settings, vs[class])
	vs.resolveSidecars(settings, model)
	last := queueStorageLimit
	if model == nil && vs[queuePercentage].set {
		last = istioMemoryLimit // The percentage may stand in for any default.
	}
	return append(problems, vs.checkPairs(istioCPURequest, last)...)
}
