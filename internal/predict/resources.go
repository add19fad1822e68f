package predict

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/sorted"
)

// Resources is what one sidecar gets, in the order of the keys. A zero quantity is not set, unless Zeros marks it.
type Resources struct {
	Quantities [6]resource.Quantity
	Zeros      [6]bool
}

// Fill gives a container the resources. It reuses the maps that are there.
func (r *Resources) Fill(into *corev1.ResourceRequirements) {
	clear(into.Requests)
	clear(into.Limits)
	for i, quantity := range r.Quantities {
		if !quantity.IsZero() || r.Zeros[i] {
			slab.Put([...]*corev1.ResourceList{&into.Requests, &into.Limits}[i%2], ResourceNames[i/2], quantity)
		}
	}
}

// ResourceNames is in the order of the keys.
var ResourceNames = [...]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}

// SetResources replaces a sidecar's values, of which it has a request and a limit for the first count names.
func (vs *Values) SetResources(sidecar string, first Key, count int, resources corev1.ResourceRequirements) field.ErrorList {
	var problems field.ErrorList
	clear(vs[first : first+Key(2*count)])
	for side, list := range []corev1.ResourceList{resources.Requests, resources.Limits} {
		for _, name := range sorted.Keys(list) {
			if at := slices.Index(ResourceNames[:count], name); at >= 0 {
				vs[first+Key(2*at+side)] = quantityValue(list[name])
				continue
			}
			path := SettingPath(sidecar).Child("resources", []string{"requests", "limits"}[side]).Key(string(name))
			problems = append(problems, field.NotSupported(path, string(name), ResourceNames[:count]))
		}
	}
	return problems
}

// Quantity returns the value in the format of the key's resource.
func (v Value) Quantity(k Key) resource.Quantity {
	quantity := resource.Quantity{Format: resource.BinarySI}
	if limit := k.Limit(); limit == IstioCPULimit || limit == QueueCPULimit {
		quantity.Format = resource.DecimalSI
	}
	quantity.SetMilli(int64(v.Number))
	return quantity
}

// resourcesOf returns a sidecar's values, from the key first on, as its pod has them:
// the API server copies a limit to a missing request.
func resourcesOf(own []Value, first Key) (r Resources) {
	for i := range own {
		v := own[i].Or(own[i|1])
		r.Quantities[i], r.Zeros[i] = v.Quantity(first+Key(i)), v.Set && v.Number == 0
	}
	return r
}

// Unlimited reports whether a Tuning asks for no limit under the key, by giving zero.
func (vs *Values) Unlimited(k Key) bool {
	return k.IsLimit() && vs[k].Set && vs[k].Number == 0 && vs[k].From == ""
}

// DropsLimit reports whether writing the values leaves a limit out. One that is written as zero, beside no request, stays: removing it would restart pods.
func (vs *Values) DropsLimit(k Key, have *Values) bool {
	return vs.Unlimited(k) && !(k.Same(vs[k], have[k]) && vs[k-1].Or(have[k-1]).Number == 0 && vs[k-1].Or(have[k-1]).Set)
}

// Mebi is one MiB in thousandths of a byte, the unit of a Value.
const Mebi = 1 << 20 * 1000

// percentageBounds is what Knative clamps each share to, in the order of the keys.
var percentageBounds = [...][2]float64{{25, 100}, {40, 500}, {50 * Mebi, 200 * Mebi}, {200 * Mebi, 500 * Mebi}}

// ShareOf returns the percentage of the model's resource for a key, before and after clamping.
func ShareOf(k Key, model *corev1.ResourceRequirements, percent float64) (asked, given Value) {
	i := int(k - QueueCPURequest)
	whole := model.Requests[ResourceNames[i/2]]
	if i%2 == 1 {
		whole = model.Limits[ResourceNames[i/2]]
	}
	if whole.IsZero() {
		return Value{}, Value{}
	}
	// Knative's order of operations: 200m at 29% is 57m.
	asked = Value{Number: math.Trunc(Milli(whole) * (percent / 100)), From: KeySpecs[QueuePercentage].Name, Set: true}
	given = asked
	given.Number = min(max(asked.Number, percentageBounds[i][0]), percentageBounds[i][1])
	return asked, given
}

// resolveSidecars fills in what the sidecars get where no annotation says.
func (vs *Values) resolveSidecars(settings *Cluster, model *corev1.ResourceRequirements) {
	if !vs.AnySet(IstioCPURequest, IstioMemoryLimit) {
		copy(vs[:QueueCPURequest], settings.Values[:QueueCPURequest])
	}
	for k := QueueCPURequest; k <= QueueStorageLimit; k++ {
		if settings.Knative.Before(1, 11) {
			vs[k] = Value{}
		}
		if percent := vs[QueuePercentage]; !vs[k].Set && percent.Set && k <= QueueMemoryLimit && model != nil {
			_, vs[k] = ShareOf(k, model, percent.Number)
		}
		vs[k] = vs[k].Or(settings.Values[k])
	}
}

// queueConfigKeys are config-deployment's keys and their old spellings, in the order of ours.
var queueConfigKeys = [...][2]string{
	{"queue-sidecar-cpu-request", "queueSidecarCPURequest"},
	{"queue-sidecar-cpu-limit", "queueSidecarCPULimit"},
	{"queue-sidecar-memory-request", "queueSidecarMemoryRequest"},
	{"queue-sidecar-memory-limit", "queueSidecarMemoryLimit"},
	{"queue-sidecar-ephemeral-storage-request", "queueSidecarEphemeralStorageRequest"},
	{"queue-sidecar-ephemeral-storage-limit", "queueSidecarEphemeralStorageLimit"},
}
