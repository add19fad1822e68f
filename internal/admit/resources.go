package admit

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/quantity"
)

// IsExtended reports whether a resource is a vendor's, such as a GPU.
func IsExtended(name corev1.ResourceName) bool {
	return strings.Contains(string(name), "/") && !strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
}

// AsksForDevices reports whether a pod requests an extended resource.
func AsksForDevices(pod podcost.Spec) bool {
	var room [8]podcost.Amount
	isDevice := func(request podcost.Amount) bool { return request.Value > 0 && IsExtended(request.Name) }
	return slices.ContainsFunc(podcost.Append(room[:0], pod, podcost.Requests), isDevice)
}

var standardResources = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}

// CheckResources holds the rules for devices and huge pages, which the platforms' webhooks do not. It allocates only to refuse.
func CheckResources(spec *corev1.PodSpec) (refusals []Refusal) {
	for _, containers := range [...][]corev1.Container{spec.Containers, spec.InitContainers} {
		for i := range containers {
			c, start := &containers[i], len(refusals)
			check := func(name corev1.ResourceName) {
				if field, why := checkResource(&c.Resources, name); why != "" {
					refusals = append(refusals, Refusal{Container: c.Name, Field: field, Why: why})
				}
			}
			for name := range c.Resources.Requests {
				check(name)
			}
			for name := range c.Resources.Limits {
				if _, requested := c.Resources.Requests[name]; !requested {
					check(name)
				}
			}
			slices.SortFunc(refusals[start:], func(a, b Refusal) int { return strings.Compare(a.Field.String(), b.Field.String()) })
		}
	}
	return refusals
}

func checkResource(all *corev1.ResourceRequirements, name corev1.ResourceName) (_ Field, why string) {
	if slices.Contains(standardResources, name) {
		return Field{}, ""
	}
	limit, limited := all.Limits[name]
	request, requested := all.Requests[name]
	if !requested {
		request = limit
	}
	pageSize, isPages := strings.CutPrefix(string(name), corev1.ResourceHugePagesPrefix)
	switch {
	case !isPages && !strings.Contains(string(name), "/"):
		return map[bool]Field{true: limitField(name), false: requestField(name)}[limited], "there is no resource " + string(name) + ", and a device's name has a domain, as in nvidia.com/gpu"
	case !isPages && !IsExtended(name):
		return Field{}, ""
	case !limited:
		return limitField(name), fmt.Sprintf("%s needs a limit that equals its request of %s", name, request.String())
	case request.Cmp(limit) < 0:
		return requestField(name), fmt.Sprintf("the request of %s must equal its limit, and they are %s and %s", name, request.String(), limit.String())
	case !isPages && limit.MilliValue()%1000 != 0:
		return limitField(name), fmt.Sprintf("%s must be a whole number, and it is %s", name, limit.String())
	case isPages && !isMultiple(limit, pageSize):
		return limitField(name), fmt.Sprintf("%s must be whole pages, and it is %s", name, limit.String())
	case isPages && !hasCPUOrMemory(all.Requests) && !hasCPUOrMemory(all.Limits):
		return limitField(name), "huge pages need a request or a limit of cpu or memory"
	}
	return Field{}, ""
}

func isMultiple(amount resource.Quantity, pageSize string) bool {
	size, err := quantity.Parse(pageSize)
	return err == nil && size.Value() > 0 && amount.Value()%size.Value() == 0
}

func hasCPUOrMemory(list corev1.ResourceList) bool {
	_, cpu := list[corev1.ResourceCPU]
	_, memory := list[corev1.ResourceMemory]
	return cpu || memory
}
