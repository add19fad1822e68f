package fit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
)

// A host port counts as a resource, of which every node has PortShares. A pod that listens on all addresses takes them all.
// One that names an address takes one share, and all of a second resource for that address.
const (
	PortShares = 1 << 10
	portPrefix = "host port "
)

// IsHostPort reports whether a resource stands for one.
func IsHostPort(name corev1.ResourceName) bool { return strings.HasPrefix(string(name), portPrefix) }

// AppendRequests appends all that a pod needs of a node but its slot, in no particular order.
func AppendRequests(dst []podcost.Amount, spec podcost.Spec) []podcost.Amount {
	return AppendHostPorts(podcost.Append(dst, spec, podcost.Requests), spec.PodSpec)
}

// AppendHeld appends all that the scheduler keeps for a pod on its node.
func AppendHeld(dst []podcost.Amount, pod podcost.Pod) []podcost.Amount {
	dst = AppendHostPorts(podcost.AppendHeld(dst, pod), &pod.Spec)
	return append(dst, podcost.Amount{Name: corev1.ResourcePods, Value: 1})
}

// AppendHostPorts appends those of the containers that keep running. It allocates only for a pod that has any.
func AppendHostPorts(dst []podcost.Amount, spec *corev1.PodSpec) []podcost.Amount {
	start := len(dst)
	for i := range spec.Containers {
		dst = appendPortsOf(dst, start, &spec.Containers[i], spec.HostNetwork)
	}
	for i := range spec.InitContainers {
		if isSidecar := spec.InitContainers[i].RestartPolicy != nil; isSidecar {
			dst = appendPortsOf(dst, start, &spec.InitContainers[i], spec.HostNetwork)
		}
	}
	return dst
}

func appendPortsOf(dst []podcost.Amount, start int, container *corev1.Container, hostNetwork bool) []podcost.Amount {
	for i := range container.Ports {
		port, number := &container.Ports[i], container.Ports[i].HostPort
		if hostNetwork {
			number = port.ContainerPort
		}
		if number <= 0 {
			continue
		}
		name := fmt.Sprintf("%s%d/%s", portPrefix, number, cmp.Or(port.Protocol, corev1.ProtocolTCP))
		if port.HostIP == "" || port.HostIP == "0.0.0.0" {
			dst = takeShares(dst, start, name, PortShares)
		} else {
			dst = takeShares(takeShares(dst, start, name, 1), start, name+" of "+port.HostIP, PortShares)
		}
	}
	return dst
}

func takeShares(dst []podcost.Amount, start int, name string, shares int64) []podcost.Amount {
	at := slices.IndexFunc(dst[start:], func(a podcost.Amount) bool { return string(a.Name) == name })
	if at < 0 {
		return append(dst, podcost.Amount{Name: corev1.ResourceName(name), Value: shares})
	}
	dst[start+at].Value = max(dst[start+at].Value, shares)
	return dst
}
