package sidecar

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/check"
)

func (p *Prediction) cluster() *clusterSettings { return Cluster{own: p.settings}.settings() }

func (p *Prediction) value(k key) value { return p.values[k].or(p.cluster().values[k]) }

func (p *Prediction) usesKPA() bool { return p.knative && Class(p.value(class).text) == ClassKPA }

// Bounds returns the fewest and the most replicas in force. A most of 0 means no limit.
func (p Prediction) Bounds() (fewest, most int) {
	if !p.knative {
		// KServe's HPA raises the minimum to 1, and the maximum to the minimum.
		fewest = max(int(p.values[minScale].number), 1)
		return fewest, max(int(p.values[maxScale].number), fewest)
	}
	fewest, most = int(p.value(minScale).number), int(p.value(maxScale).number)
	if !p.usesKPA() || p.cluster().noScaleToZero {
		fewest = max(fewest, 1)
	}
	return fewest, most
}

// perPod returns the load at which the autoscaler adds a pod, and all that a pod is meant to take.
func (p *Prediction) perPod() (aim, total float64) {
	settings := p.cluster()
	if !p.usesKPA() {
		aim = p.values[target].numberOr(80)
		return aim, aim
	}
	used := settings.concurrencyUtilization
	switch {
	case Metric(p.values[metric].text) == MetricRPS:
		total, used = p.values[target].numberOr(settings.rpsTarget), 0.7
	case p.hardConcurrency > 0:
		total = min(p.values[target].numberOr(p.hardConcurrency), p.hardConcurrency)
	default:
		total = p.values[target].numberOr(settings.concurrencyTarget)
	}
	if percent := p.values[utilization]; percent.set {
		used = percent.number / 100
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
		if p.usesKPA() {
			pods = max(pods, int(p.values[activationScale].number))
		}
	}
	fewest, most := p.Bounds()
	if pods = max(pods, fewest); most > 0 {
		return min(pods, most)
	}
	return pods
}

// ActivatorInPath reports whether requests go through the activator with so many
// ready pods under that load.
func (p Prediction) ActivatorInPath(readyPods int, load float64) bool {
	burst := p.value(burstCapacity).number
	switch {
	case !p.knative:
		return false
	case readyPods <= 0:
		return true
	case !p.usesKPA():
		return false
	case burst < 0 || p.Replicas(load) == 0:
		return true
	}
	_, total := p.perPod()
	return burst > 0 && float64(readyPods)*total-burst-load < 0
}

// ActivatorInPathNow tells from a revision's two Endpoints, the one named after
// it and the one ending in -private, whether requests go through the activator.
func ActivatorInPathNow(public, private *corev1.Endpoints) (bool, error) {
	if public == nil || private == nil {
		return false, check.Error(field.Required(field.NewPath("endpoints"), "both the public and the private ones"))
	}
	routes := false
	for i := range public.Subsets {
		for _, address := range public.Subsets[i].Addresses {
			if routes = true; hasAddress(private, address.IP) {
				return false, nil
			}
		}
	}
	return routes, checkRoutes(routes, "subsets")
}

// ActivatorInPathBySlices is [ActivatorInPathNow] for the EndpointSlices of those two Services, which have its name in the label kubernetes.io/service-name.
func ActivatorInPathBySlices(public, private []discoveryv1.EndpointSlice) (bool, error) {
	pods, routes := sets.New[string](), false
	for i := range private {
		for _, endpoint := range private[i].Endpoints {
			pods.Insert(endpoint.Addresses...)
		}
	}
	for i := range public {
		for _, endpoint := range public[i].Endpoints {
			if ready := ptr.Deref(endpoint.Conditions.Ready, true); ready && pods.HasAny(endpoint.Addresses...) {
				return false, nil
			} else if ready {
				routes = true
			}
		}
	}
	return routes, checkRoutes(routes, "endpoints")
}

func checkRoutes(routes bool, list string) error {
	if routes {
		return nil
	}
	return check.Error(field.Required(field.NewPath("public", list), "there is no ready address, so requests go nowhere yet"))
}

func hasAddress(endpoints *corev1.Endpoints, ip string) bool {
	for i := range endpoints.Subsets {
		for _, addresses := range [...][]corev1.EndpointAddress{endpoints.Subsets[i].Addresses, endpoints.Subsets[i].NotReadyAddresses} {
			for j := range addresses {
				if addresses[j].IP == ip {
					return true
				}
			}
		}
	}
	return false
}
