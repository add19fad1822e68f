package predict

import (
	"cmp"
	"math"
)

func (p *Prediction) cluster() *Cluster { return cmp.Or(p.Settings, Stock) }

// Value returns the workload's own, or else the cluster's.
func (p *Prediction) Value(k Key) Value { return p.Values[k].Or(p.cluster().Values[k]) }

// UsesKPA reports whether Knative's own autoscaler scales the pods.
func (p *Prediction) UsesKPA() bool {
	return p.Has.KnativeAutoscaler && Class(p.Value(ClassKey).Text) == ClassKPA
}

// Bounds returns the fewest and the most replicas in force. A most of 0 means no limit.
func (p Prediction) Bounds() (fewest, most int) {
	if !p.Has.KnativeAutoscaler {
		// KServe's HPA raises the minimum to 1, and the maximum to the minimum.
		fewest = max(int(p.Values[MinScale].Number), 1)
		return fewest, max(int(p.Values[MaxScale].Number), fewest)
	}
	fewest, most = int(p.Value(MinScale).Number), int(p.Value(MaxScale).Number)
	if !p.UsesKPA() || p.cluster().NoScaleToZero {
		fewest = max(fewest, 1)
	}
	return fewest, most
}

// perPod returns the load at which the autoscaler adds a pod, and all that a pod is meant to take.
func (p *Prediction) perPod() (aim, total float64) {
	settings := p.cluster()
	if !p.UsesKPA() {
		aim = p.Values[Target].numberOr(80)
		return aim, aim
	}
	used := settings.concurrencyUtilization
	switch {
	case Metric(p.Values[MetricKey].Text) == MetricRPS:
		total, used = p.Values[Target].numberOr(settings.rpsTarget), 0.7
	case p.HardConcurrency > 0:
		total = min(p.Values[Target].numberOr(p.HardConcurrency), p.HardConcurrency)
	default:
		total = p.Values[Target].numberOr(settings.concurrencyTarget)
	}
	if percent := p.Values[Utilization]; percent.Set {
		used = percent.Number / 100
	}
	return max(0.01, total*used), total
}

// Replicas returns the pods that a steady load settles at. The load is the sum
// over all pods, in the target's unit: requests in flight, requests a second,
// percent of one pod's request, or MiB.
func (p Prediction) Replicas(load float64) int {
	pods := 0
	if aim, _ := p.perPod(); load > 0 {
		pods = int(min(math.Ceil(load/aim), math.MaxInt32))
		if p.UsesKPA() {
			pods = max(pods, int(p.Values[ActivationScale].Number))
		}
	}
	fewest, most := p.Bounds()
	pods = max(pods, fewest)
	if most > 0 {
		return min(pods, most)
	}
	return pods
}

// ActivatorInPath reports whether requests go through the activator with so many
// ready pods under that load.
func (p Prediction) ActivatorInPath(readyPods int, load float64) bool {
	burst := p.Value(BurstCapacity).Number
	switch {
	case !p.Has.KnativeAutoscaler:
		return false
	case readyPods <= 0:
		return true
	case !p.UsesKPA():
		return false
	case burst < 0 || p.Replicas(load) == 0:
		return true
	}
	_, total := p.perPod()
	return burst > 0 && float64(readyPods)*total-burst-load < 0
}
