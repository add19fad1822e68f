package admit

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/tree"
)

// IsExtended reports whether a resource is a vendor's, such as a GPU.
func IsExtended(name corev1.ResourceName) bool {
	return strings.Contains(string(name), "/") && !strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
}

var standardResources = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}

// checkResources holds the rules for devices and huge pages, which the platforms' webhooks do not. Each limit must have its request by now.
func checkResources(spec *corev1.PodSpec) (refusals []Refusal) {
	for _, c := range Containers(spec) {
		for _, name := range tree.SortedKeys(c.Resources.Requests) {
			if field, why := checkResource(&c.Resources, name); why != "" {
				refusals = append(refusals, Refusal{Container: c.Name, Field: field, Why: why})
			}
		}
	}
	return refusals
}

func checkResource(all *corev1.ResourceRequirements, name corev1.ResourceName) (field, why string) {
	request := all.Requests[name]
	limit, limited := all.Limits[name]
	pageSize, isPages := strings.CutPrefix(string(name), corev1.ResourceHugePagesPrefix)
	switch {
	case !isPages && !strings.Contains(string(name), "/") && !slices.Contains(standardResources, name):
		return map[bool]string{true: limitField(name), false: requestField(name)}[limited], "there is no resource " + string(name) + ", and a device's name has a domain, as in nvidia.com/gpu"
	case !isPages && !IsExtended(name):
		return "", ""
	case !limited:
		return limitField(name), fmt.Sprintf("%s needs a limit that equals its request of %s", name, &request)
	case request.Cmp(limit) < 0:
		return requestField(name), fmt.Sprintf("the request of %s must equal its limit, and they are %s and %s", name, &request, &limit)
	case !isPages && limit.MilliValue()%1000 != 0:
		return limitField(name), fmt.Sprintf("%s must be a whole number, and it is %s", name, &limit)
	case isPages && !isMultiple(limit, pageSize):
		return limitField(name), fmt.Sprintf("%s must be whole pages, and it is %s", name, &limit)
	case isPages && !hasCPUOrMemory(all.Requests):
		return limitField(name), "huge pages need a request or a limit of cpu or memory"
	}
	return "", ""
}

func isMultiple(amount resource.Quantity, pageSize string) bool {
	size, err := tree.ParseQuantity(pageSize)
	return err == nil && size.Value() > 0 && amount.Value()%size.Value() == 0
}

func hasCPUOrMemory(list corev1.ResourceList) bool {
	_, cpu := list[corev1.ResourceCPU]
	_, memory := list[corev1.ResourceMemory]
	return cpu || memory
}
