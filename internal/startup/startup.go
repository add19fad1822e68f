// Package startup says how long a pod may take to start, and what in its template gets that wrong.
package startup

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/workload"
)

// The codes of the findings, which rollouts and tunings share.
const (
	CodeNoReadinessProbe berth.Code = "no-readiness-probe"
	CodeOutlastsDeadline berth.Code = "start-outlasts-deadline"
)

// Allowed returns how long a pod's startup probes let it take. Init containers start one after another.
func Allowed(spec *corev1.PodSpec) (total time.Duration) {
	var slowest time.Duration
	for _, container := range spec.Containers {
		slowest = max(slowest, AllowedBy(container.StartupProbe))
	}
	for _, container := range spec.InitContainers {
		total += AllowedBy(container.StartupProbe)
	}
	return total + slowest
}

// AllowedBy is Allowed for one probe, which may be nil.
func AllowedBy(probe *corev1.Probe) time.Duration {
	if probe == nil {
		return 0
	}
	const longest = 7 * 24 * 3600
	period, tries := int64(cmp.Or(probe.PeriodSeconds, 10)), int64(cmp.Or(probe.FailureThreshold, 3))
	return time.Duration(min(int64(probe.InitialDelaySeconds)+period*tries, longest)) * time.Second
}

// Review reports a template whose pods would count as ready too early, or as failed while they are still allowed to start.
func Review(t workload.Template, spec *corev1.PodSpec, ofKnative string) {
	// Knative and KServe add a probe of their own, and a worker's readiness is not what serves.
	if isUnprobed := t.Kind.Update != nil && !t.Follows && !slices.ContainsFunc(spec.Containers, hasProbe); isUnprobed {
		if at := slices.IndexFunc(spec.Containers, hasDevice); at >= 0 {
			t.Containers()[at].Field("readinessProbe").Note(CodeNoReadinessProbe,
				"the pod counts as ready as soon as it runs, so it gets requests, and an old pod is stopped, before the model has loaded",
				"give it a readiness probe, such as an httpGet of /health")
		}
	}
	allowed := Allowed(spec)
	if allowed == 0 {
		return
	}
	if deadline, cure := t.ProgressDeadline(ofKnative); deadline > 0 && allowed > deadline {
		t.Spec.Note(CodeOutlastsDeadline, fmt.Sprintf("the startup probe allows %s, but after the progress deadline of %s the start counts as failed", allowed, deadline), cure)
	}
}

func hasProbe(c corev1.Container) bool { return c.ReadinessProbe != nil || c.StartupProbe != nil }

func hasDevice(c corev1.Container) bool {
	for name, amount := range c.Resources.Limits {
		if admit.IsExtended(name) && !amount.IsZero() {
			return true
		}
	}
	return len(c.Resources.Claims) > 0
}
