package serving

import (
	"reflect"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/tree"
)

// Shape is everything about a workload whose change makes a new revision, in a
// form that typed and unstructured objects share.
type Shape map[string]any

// Shape returns the workload as written, less Berth's notes about revisions.
func (w Workload) Shape() Shape {
	annotations := w.Annotations()
	for _, key := range []string{
		record.Revision, record.Goal, record.Adoption,
		"kubectl.kubernetes.io/last-applied-configuration", "modelFormat", ModeAnnotation,
	} {
		delete(annotations, key)
	}
	name := ""
	if w.Component != "" {
		delete(annotations, "autoscaling.knative.dev/min-scale")
		delete(annotations, "autoscaling.knative.dev/max-scale")
	} else if _, adopted := w.Adopted(); !adopted {
		name = w.Meta.Field("name").Text()
	}
	copied, _ := tree.Copy(map[string]any{"name": name, "labels": w.Labels(), "annotations": annotations, "spec": w.Spec.Raw()})
	shape, _ := copied.(map[string]any)
	if spec, ok := shape["spec"].(map[string]any); ok {
		delete(spec, "canaryTrafficPercent")
		if w.Component == "" && spec[serviceLinks] == false {
			delete(spec, serviceLinks) // See KeepServiceLinks.
		}
		delete(spec, "labels")
		delete(spec, "annotations")
	}
	dropEmpty(shape, "")
	return shape
}

const serviceLinks = "enableServiceLinks"

// KeepServiceLinks copies enableServiceLinks from the live template of a Knative
// Service, and reports whether the two now agree on it. Knative fills it in only
// at creation, so an update without it would make a revision of any template.
func (w Workload) KeepServiceLinks(live Workload) bool {
	own, stored := w.Spec.Field(serviceLinks), live.Spec.Field(serviceLinks).Raw()
	if w.Component == "" && !own.Exists() && stored == false {
		own.Set(false)
	}
	return w.Component != "" || reflect.DeepEqual(own.Raw(), stored)
}

// dropEmpty removes what a round trip through Go types adds or loses, and spells
// quantities as those types do.
func dropEmpty(value any, name string) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			dropEmpty(item, name)
		}
	case map[string]any:
		if name == "labels" || name == "annotations" || name == "matchLabels" || name == "nodeSelector" {
			return
		}
		for key, child := range value {
			if name == "requests" || name == "limits" {
				value[key] = canonicalQuantity(child)
				continue
			}
			dropEmpty(child, key)
			if kind := reflect.ValueOf(child).Kind(); kind != reflect.Int64 && kind != reflect.Bool && object.IsEmpty(child) {
				delete(value, key)
			}
		}
	}
}

func canonicalQuantity(value any) any {
	var quantity resource.Quantity
	if len(new(tree.Decoder).Decode(value, &quantity, nil)) > 0 {
		return value
	}
	return resource.NewMilliQuantity(quantity.MilliValue(), resource.DecimalSI).String()
}

// LooseShape is Shape without the values that stock webhooks fill in, so that a
// manifest and its stored form compare equal.
func (w Workload) LooseShape() Shape {
	shape := w.Shape()
	spec, _ := shape["spec"].(map[string]any)
	containers, _ := spec["containers"].([]any)
	if w.Component == "" {
		dropDefaults(spec, map[string]any{"containerConcurrency": int64(0), "timeoutSeconds": int64(300)})
		for i, container := range containers {
			loosenKnativeContainer(container, i)
		}
	} else {
		loosenKServe(spec, containers)
	}
	dropEmpty(map[string]any(shape), "")
	return shape
}

func loosenKnativeContainer(value any, index int) {
	container, _ := value.(map[string]any)
	dropDefaults(container, map[string]any{"name": "user-container"})
	dropDefaults(container, map[string]any{"name": "user-container-" + strconv.Itoa(index)})
	probe, _ := container["readinessProbe"].(map[string]any)
	dropDefaults(probe, map[string]any{"successThreshold": int64(1), "failureThreshold": int64(3), "timeoutSeconds": int64(1)})
	for _, handler := range []string{"tcpSocket", "httpGet"} {
		action, _ := probe[handler].(map[string]any)
		dropDefaults(action, map[string]any{"port": int64(0)})
	}
	loosenPorts(container)
}

func loosenKServe(spec map[string]any, containers []any) {
	dropDefaults(spec, map[string]any{"automountServiceAccountToken": false})
	for _, framework := range Frameworks {
		model, ok := spec[framework].(map[string]any)
		if !ok {
			continue
		}
		containers = append(containers, model)
		// The webhook rewrites a predictor's framework as a model of that format.
		if framework != "model" && framework != "alibi" && framework != "art" {
			model["modelFormat"] = map[string]any{"name": framework}
			spec["model"] = model
			delete(spec, framework)
		}
		protocol := "v1"
		if format, _ := model["modelFormat"].(map[string]any); format["name"] == "triton" {
			protocol = "v2"
		}
		dropDefaults(model, map[string]any{"protocolVersion": protocol})
	}
	for _, value := range containers {
		container, _ := value.(map[string]any)
		dropDefaults(container, map[string]any{"name": "kserve-container"})
		resources, _ := container["resources"].(map[string]any)
		for _, side := range []string{"requests", "limits"} {
			amounts, _ := resources[side].(map[string]any)
			dropDefaults(amounts, map[string]any{"cpu": "1", "memory": canonicalQuantity("2Gi")})
		}
		loosenPorts(container)
	}
}

func loosenPorts(container map[string]any) {
	ports, _ := container["ports"].([]any)
	for _, value := range ports {
		port, _ := value.(map[string]any)
		dropDefaults(port, map[string]any{"protocol": "TCP"})
	}
}

func dropDefaults(mapping, defaults map[string]any) {
	for key, value := range defaults {
		if reflect.DeepEqual(mapping[key], value) {
			delete(mapping, key)
		}
	}
}

// undefaulted drops, in place, every field that some configuration of Knative fills in.
func (s Shape) undefaulted() Shape {
	spec, _ := s["spec"].(map[string]any)
	for _, key := range []string{"containerConcurrency", "timeoutSeconds", "responseStartTimeoutSeconds", "idleTimeoutSeconds", serviceLinks, "securityContext"} {
		delete(spec, key)
	}
	for _, list := range []string{"containers", "initContainers"} {
		containers, _ := spec[list].([]any)
		for _, value := range containers {
			container, _ := value.(map[string]any)
			for _, key := range []string{"name", "resources", "securityContext", "readinessProbe", "livenessProbe", "startupProbe", "volumeMounts"} {
				delete(container, key)
			}
		}
	}
	return s
}

// Within reports whether other has every value that s has.
func (s Shape) Within(other Shape) bool { return within(map[string]any(s), map[string]any(other)) }

func within(part, whole any) bool {
	switch part := part.(type) {
	case map[string]any:
		mapping, _ := whole.(map[string]any)
		for key, value := range part {
			if !within(value, mapping[key]) {
				return false
			}
		}
		return true
	case []any:
		list, _ := whole.([]any)
		return slices.EqualFunc(part, list, within)
	default:
		return part == whole
	}
}
