package sidecar

import (
	"encoding/json"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/tree"
)

// Resources is what one sidecar gets. A zero quantity is not set, unless a prediction found it written as zero.
type Resources struct {
	_                                              [0]func()
	CPURequest, CPULimit                           resource.Quantity
	MemoryRequest, MemoryLimit                     resource.Quantity
	EphemeralStorageRequest, EphemeralStorageLimit resource.Quantity
	// zeros marks those, in the order of the fields.
	zeros [6]bool
}

func (r *Resources) quantities() [6]*resource.Quantity {
	return [...]*resource.Quantity{&r.CPURequest, &r.CPULimit, &r.MemoryRequest, &r.MemoryLimit, &r.EphemeralStorageRequest, &r.EphemeralStorageLimit}
}

// Requirements returns the resources as a container has them.
func (r Resources) Requirements() corev1.ResourceRequirements {
	var requirements corev1.ResourceRequirements
	r.fill(&requirements)
	return requirements
}

// fill reuses the maps that are there.
func (r *Resources) fill(into *corev1.ResourceRequirements) {
	clear(into.Requests)
	clear(into.Limits)
	for i, quantity := range r.quantities() {
		if !quantity.IsZero() || r.zeros[i] {
			slab.Put([...]*corev1.ResourceList{&into.Requests, &into.Limits}[i%2], resourceNames[i/2], *quantity)
		}
	}
}

func putQuantity(list *corev1.ResourceList, name corev1.ResourceName, quantity resource.Quantity) {
	if !quantity.IsZero() {
		slab.Put(list, name, quantity)
	}
}

// resourceNames is in the order of the keys.
var resourceNames = [...]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}

// setResources replaces a sidecar's values, of which it has a request and a limit for the first count names.
func (vs *values) setResources(sidecar string, first key, count int, resources corev1.ResourceRequirements) field.ErrorList {
	var problems field.ErrorList
	clear(vs[first : first+key(2*count)])
	for side, list := range []corev1.ResourceList{resources.Requests, resources.Limits} {
		for _, name := range tree.SortedKeys(list) {
			if at := slices.Index(resourceNames[:count], name); at >= 0 {
				vs[first+key(2*at+side)] = quantityValue(list[name])
				continue
			}
			path := settingPath(sidecar).Child("resources", []string{"requests", "limits"}[side]).Key(string(name))
			problems = append(problems, field.NotSupported(path, string(name), resourceNames[:count]))
		}
	}
	return problems
}

func (v value) quantity(k key) resource.Quantity {
	quantity := resource.Quantity{Format: resource.BinarySI}
	if pair := k &^ 1; pair == istioCPURequest || pair == queueCPURequest {
		quantity.Format = resource.DecimalSI
	}
	quantity.SetMilli(int64(v.number))
	return quantity
}

// resourcesOf returns a sidecar's values, from the key first on, as its pod has them:
// the API server copies a limit to a missing request.
func resourcesOf(own []value, first key) (r Resources) {
	quantities := r.quantities()
	for i := range own {
		v := own[i].or(own[i|1])
		*quantities[i], r.zeros[i] = v.quantity(first+key(i)), v.set && v.number == 0
	}
	return r
}

// unlimited reports whether a Tuning asks for no limit under the key, by giving zero.
func (vs *values) unlimited(k key) bool {
	return k <= queueStorageLimit && k%2 == 1 && vs[k].set && vs[k].number == 0 && vs[k].from == ""
}

// dropsLimit reports whether writing the values leaves a limit out. One that is written as zero, beside no request, stays: removing it would restart pods.
func (vs *values) dropsLimit(k key, have *values) bool {
	return vs.unlimited(k) && !(k.same(vs[k], have[k]) && vs[k-1].or(have[k-1]).number == 0 && vs[k-1].or(have[k-1]).set)
}

const mebi = 1 << 20 * 1000

// percentageBounds is what Knative clamps each share to, in the order of the keys.
var percentageBounds = [...][2]float64{{25, 100}, {40, 500}, {50 * mebi, 200 * mebi}, {200 * mebi, 500 * mebi}}

// shareOf returns the percentage of the model's resource for a key, before and after clamping.
func shareOf(k key, model *corev1.ResourceRequirements, percent float64) (asked, given value) {
	i := int(k - queueCPURequest)
	whole := model.Requests[resourceNames[i/2]]
	if i%2 == 1 {
		whole = model.Limits[resourceNames[i/2]]
	}
	if whole.IsZero() {
		return value{}, value{}
	}
	// Knative's order of operations: 200m at 29% is 57m.
	asked = value{number: math.Trunc(milli(whole) * (percent / 100)), from: keySpecs[queuePercentage].name, set: true}
	given = asked
	given.number = min(max(asked.number, percentageBounds[i][0]), percentageBounds[i][1])
	return asked, given
}

// resolveSidecars fills in what the sidecars get where no annotation says.
func (vs *values) resolveSidecars(settings *clusterSettings, model *corev1.ResourceRequirements) {
	if !vs.anySet(istioCPURequest, istioMemoryLimit) {
		copy(vs[:queueCPURequest], settings.values[:queueCPURequest])
	}
	for k := queueCPURequest; k <= queueStorageLimit; k++ {
		if settings.knative.Before(1, 11) {
			vs[k] = value{}
		}
		if percent := vs[queuePercentage]; !vs[k].set && percent.set && k <= queueMemoryLimit && model != nil {
			_, vs[k] = shareOf(k, model, percent.number)
		}
		vs[k] = vs[k].or(settings.values[k])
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

// QueueConfigPatch returns a JSON merge patch for Knative's config-deployment
// that gives every queue-proxy of the cluster these resources. It is the only way
// before Knative 1.11, and restarts the pods of every revision.
func (c Cluster) QueueConfigPatch(resources corev1.ResourceRequirements) ([]byte, error) {
	b := NewTuning().QueueResources(resources)
	given, merged := b.t.values, b.t.values
	problems := append(b.queueProblems, given.checkEach()...)
	if !given.anySet(queueCPURequest, queueStorageLimit) {
		problems = append(problems, field.Required(settingPath("queue.resources"), ""))
	}
	data := map[string]*string{}
	for i, names := range queueConfigKeys {
		k := queueCPURequest + key(i)
		if merged[k] = given[k].or(c.settings().values[k]); given[k].set {
			data[names[0]], data[names[1]] = &given[k].text, nil
		}
		if given.unlimited(k) {
			data[names[0]] = nil
		}
	}
	if problems = append(problems, merged.checkPairs(queueCPURequest, queueStorageLimit)...); len(problems) > 0 {
		return nil, check.Error(problems...)
	}
	return json.Marshal(map[string]map[string]*string{"data": data})
}
