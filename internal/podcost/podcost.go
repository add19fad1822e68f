// Package podcost is the one calculator of what a pod asks for. It counts as the
// scheduler and the quota do, after the API server's defaults, so a template
// that gives a GPU only as a limit costs that GPU.
package podcost

import (
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/quantity"
)

// Amount is a quantity in the scheduler's units: millicores for CPU, else whole units.
type Amount struct {
	Name  corev1.ResourceName
	Value int64
}

// Max is the largest amount. Larger ones saturate, so that sums cannot overflow.
const Max = math.MaxInt64 / 4

// Side says which half of a container's resources is counted.
type Side bool

// The sides.
const (
	Requests Side = false
	Limits   Side = true
)

// ValueOf converts a quantity to the scheduler's units, rounding up. A wild one, which callers refuse where they can, counts as the largest.
func ValueOf(name corev1.ResourceName, amount resource.Quantity) int64 {
	scale, most := int64(1), int64(Max)
	if isCPU(name) {
		scale, most = 1000, Max/1000
	}
	// AsInt64 is slow only for a zero with a wild exponent. Any other number soon overflows.
	if amount.IsZero() {
		return 0
	} else if whole, ok := amount.AsInt64(); ok {
		return max(-most, min(whole, most)) * scale
	} else if quantity.IsWild(&amount) {
		return int64(amount.Sign()) * most * scale
	}
	// Rounding to billions shows that a quantity is small without the allocation that a float can cost.
	if billions := amount.ScaledValue(resource.Giga); billions <= 0 || billions >= most/1e9 {
		if math.Abs(amount.AsApproximateFloat64()) >= float64(most) {
			return int64(amount.Sign()) * most * scale
		}
	}
	if scale == 1 {
		return amount.Value()
	}
	return amount.MilliValue()
}

// QuantityOf undoes ValueOf.
func QuantityOf(name corev1.ResourceName, value int64) resource.Quantity {
	var amount resource.Quantity
	amount.Format = resource.DecimalSI
	switch {
	case isCPU(name):
		amount.SetMilli(value)
		return amount
	case strings.HasSuffix(string(name), "memory") || strings.HasSuffix(string(name), "storage") || strings.Contains(string(name), "hugepages-"):
		amount.Format = resource.BinarySI
	}
	amount.Set(value)
	return amount
}

func isCPU(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceLimitsCPU || name == corev1.ResourceRequestsCPU
}

// List returns the pod's total on one side.
func List(spec Spec, side Side) corev1.ResourceList {
	list := corev1.ResourceList{}
	for _, amount := range Append(nil, spec, side) {
		list[amount.Name] = QuantityOf(amount.Name, amount.Value)
	}
	return list
}

// Append appends the pod's total on one side, in no particular order.
func Append(dst []Amount, spec Spec, side Side) []Amount {
	return appendPod(dst, spec, nil, side)
}

// AppendHeld appends what the scheduler keeps for a pod, whose containers may be in the middle of a resize.
func AppendHeld(dst []Amount, pod Pod) []Amount {
	return appendPod(dst, pod.FullSpec(), &pod.Status, Requests)
}

func appendPod(dst []Amount, spec Spec, status *corev1.PodStatus, side Side) []Amount {
	start := len(dst)
	dst = appendContainers(dst, spec.PodSpec, status, side)
	if spec.PodLevel != nil {
		dst = overlayPodLevel(dst, start, spec.PodLevel, side)
	}
	for name, amount := range spec.Overhead {
		// Overhead does not give a limit to a pod that has none.
		if side == Requests || Find(dst[start:], name) > 0 {
			dst = put(dst, start, name, ValueOf(name, amount), add)
		}
	}
	return dst
}

func appendContainers(dst []Amount, spec *corev1.PodSpec, status *corev1.PodStatus, side Side) []Amount {
	start := len(dst)
	for i := range spec.Containers {
		dst = addRunning(dst, start, &spec.Containers[i], status, side)
	}
	if len(spec.InitContainers) == 0 {
		return dst
	}
	var sidecarRoom, peakRoom, stepRoom [8]Amount
	sidecars, peak := sidecarRoom[:0], peakRoom[:0]
	for i := range spec.InitContainers {
		container := &spec.InitContainers[i]
		if container.RestartPolicy != nil && *container.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			sidecars = addRunning(sidecars, 0, container, status, side)
			dst = addRunning(dst, start, container, status, side)
			continue
		}
		for _, amount := range addContainer(append(stepRoom[:0], sidecars...), 0, &container.Resources, side) {
			peak = put(peak, 0, amount.Name, amount.Value, larger)
		}
	}
	for _, amount := range peak {
		dst = put(dst, start, amount.Name, amount.Value, larger)
	}
	return dst
}

func addContainer(dst []Amount, start int, resources *corev1.ResourceRequirements, side Side) []Amount {
	if side == Requests {
		dst = putAll(dst, start, resources.Requests, add)
	}
	for name, amount := range resources.Limits {
		if _, requested := resources.Requests[name]; side == Limits || !requested {
			dst = put(dst, start, name, ValueOf(name, amount), add)
		}
	}
	return dst
}

// usual is a list of just CPU and memory. Looking those up is faster than a range.
type usual struct{ cpu, memory resource.Quantity }

func (u *usual) read(list corev1.ResourceList) (isUsual bool) {
	var hasCPU, hasMemory bool
	u.cpu, hasCPU = list[corev1.ResourceCPU]
	u.memory, hasMemory = list[corev1.ResourceMemory]
	return len(list) == 2 && hasCPU && hasMemory
}

func (u *usual) addTo(dst []Amount, start int) []Amount {
	dst = put(dst, start, corev1.ResourceCPU, ValueOf(corev1.ResourceCPU, u.cpu), add)
	return put(dst, start, corev1.ResourceMemory, ValueOf(corev1.ResourceMemory, u.memory), add)
}

func putAll(dst []Amount, start int, list corev1.ResourceList, combine func(old, value int64) int64) []Amount {
	for name, amount := range list {
		dst = put(dst, start, name, ValueOf(name, amount), combine)
	}
	return dst
}

func add(old, value int64) int64    { return min(old+value, Max) }
func larger(old, value int64) int64 { return max(old, value) }
func replace(_, value int64) int64  { return value }

func put(dst []Amount, start int, name corev1.ResourceName, value int64, combine func(old, value int64) int64) []Amount {
	for i := start; i < len(dst); i++ {
		if dst[i].Name == name {
			dst[i].Value = combine(dst[i].Value, value)
			return dst
		}
	}
	return append(dst, Amount{name, value})
}

// AddAll adds amounts to a sum, in place.
func AddAll(sum, amounts []Amount) []Amount {
	for _, amount := range amounts {
		sum = put(sum, 0, amount.Name, amount.Value, add)
	}
	return sum
}

// Find returns the amount of a resource, or zero.
func Find(amounts []Amount, name corev1.ResourceName) int64 {
	for _, amount := range amounts {
		if amount.Name == name {
			return amount.Value
		}
	}
	return 0
}

// Plus returns base with so many times the list added. ValueOf reads the result without allocating.
func Plus(base, list corev1.ResourceList, times int) corev1.ResourceList {
	sum := corev1.ResourceList{}
	maps.Copy(sum, base)
	for name, amount := range list {
		sum[name] = QuantityOf(name, add(ValueOf(name, sum[name]), Times(times, ValueOf(name, amount))))
	}
	return sum
}

// Larger returns the larger quantity of each resource.
func Larger(a, b corev1.ResourceList) corev1.ResourceList {
	most := Plus(nil, a, 1)
	for name, amount := range b {
		if amount.Cmp(most[name]) > 0 {
			most[name] = amount
		}
	}
	return most
}

// Times saturates, since memory in bytes times 100,000 pods can overflow.
func Times(pods int, cost int64) int64 {
	if pods > 0 && cost >= 1<<40 && cost > Max/int64(pods) {
		return Max + 1
	}
	return int64(pods) * cost
}

// PlainName maps a quota's key to the name that costs use. An extended resource's limit is its request.
func PlainName(name corev1.ResourceName) corev1.ResourceName {
	if name == "count/pods" {
		return corev1.ResourcePods
	}
	if limited, ok := strings.CutPrefix(string(name), "limits."); ok && strings.Contains(limited, "/") {
		return corev1.ResourceName(limited)
	}
	return corev1.ResourceName(strings.TrimPrefix(string(name), corev1.DefaultResourceRequestsPrefix))
}

// IsOfClaims reports whether a quota charges a pod's claims under the plain name, and not the pod itself.
func IsOfClaims(name corev1.ResourceName) bool {
	text := string(name)
	return name == corev1.ResourceStorage || strings.Contains(text, "persistentvolumeclaims") || strings.Contains(text, ".storageclass.storage.k8s.io/") || strings.Contains(text, ".resource.k8s.io")
}

// Sort orders amounts by name.
func Sort(amounts []Amount) {
	slices.SortFunc(amounts, func(a, b Amount) int { return strings.Compare(string(a.Name), string(b.Name)) })
}

// Finished reports whether a pod no longer holds any resources.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Cost returns what a quota charges for a pod: its requests under their plain
// names, its limits under "limits.", and one pod.
func Cost(requests, limits []Amount) corev1.ResourceList {
	cost := corev1.ResourceList{corev1.ResourcePods: QuantityOf(corev1.ResourcePods, 1)}
	for _, amount := range requests {
		cost[amount.Name] = QuantityOf(amount.Name, amount.Value)
	}
	for _, amount := range limits {
		// A quota counts no other limits.
		if amount.Name == corev1.ResourceCPU || amount.Name == corev1.ResourceMemory || amount.Name == corev1.ResourceEphemeralStorage {
			cost["limits."+amount.Name] = QuantityOf(amount.Name, amount.Value)
		}
	}
	return cost
}
