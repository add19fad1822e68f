// Package trial draws manifests as people write them, and rolls them out on any cluster, in memory or real.
package trial

import (
	"encoding/json"
	"fmt"
	"math/rand"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Platform is what runs a service.
type Platform string

// The platforms.
const (
	Knative Platform = "knative"
	KServe  Platform = "kserve"
	Raw     Platform = "raw"
)

// Platforms lists them.
var Platforms = []Platform{Knative, KServe, Raw}

// GPU is the resource of which each pod takes one.
const GPU = "nvidia.com/gpu"

type mapping = map[string]any

type drawing struct {
	*rand.Rand
	platform Platform
}

func oneOf(d drawing, choices ...any) any { return choices[d.Intn(len(choices))] }

// number returns a whole number as any of Go's types.
func (d drawing) number(n int) any {
	return oneOf(d, n, int32(n), int64(n), uint16(n), float32(n), float64(n), json.Number(strconv.Itoa(n)))
}

// some returns the required entries, and about half of the others.
func (d drawing) some(required mapping, optional ...any) mapping {
	for i := 0; i < len(optional); i += 2 {
		if d.Intn(2) == 0 {
			required[optional[i].(string)] = optional[i+1]
		}
	}
	return required
}

// Manifest draws a valid service named m, full of zero values, empty lists and uncanonical quantities.
func Manifest(random *rand.Rand, platform Platform, version, replicas int) *unstructured.Unstructured {
	d := drawing{random, platform}
	container, volumes := d.container(version)
	pod := d.some(mapping{},
		"tolerations", oneOf(d, []any{}, []mapping{d.some(mapping{"key": "gpu", "operator": "Exists"}, "value", "", "effect", "")}),
		"nodeSelector", map[string]string{}, "imagePullSecrets", []any{}, "hostNetwork", false, "serviceAccountName", "",
		"automountServiceAccountToken", false, "enableServiceLinks", d.Intn(2) == 0)
	if volumes != nil {
		pod["volumes"] = volumes
	}
	metadata := d.some(mapping{"name": "m"}, "labels", oneOf(d, mapping{}, map[string]string{"team": "ml"}, mapping{"team": ""}))
	if platform == Knative {
		pod["containers"] = []any{container}
		pod = d.some(pod, "timeoutSeconds", d.number(60*d.Intn(2)), "containerConcurrency", d.number(4*d.Intn(2)))
		bounds := d.some(mapping{"autoscaling.knative.dev/" + oneOf(d, "min-scale", "minScale").(string): strconv.Itoa(replicas)}, "autoscaling.knative.dev/max-scale", "9")
		return &unstructured.Unstructured{Object: mapping{"apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": metadata,
			"spec": d.some(mapping{"template": mapping{"metadata": d.some(mapping{"annotations": bounds}, "labels", mapping{}, "creationTimestamp", nil), "spec": pod}},
				"traffic", oneOf(d, []any{}, []any{mapping{"latestRevision": true, "percent": d.number(100), "tag": ""}}))}}
	}
	if platform == Raw {
		metadata["annotations"] = mapping{"serving.kserve.io/deploymentMode": oneOf(d, "RawDeployment", "Standard")}
	}
	pod = d.some(pod, "maxReplicas", d.number(9*d.Intn(2)), "timeout", d.number(60), "annotations", mapping{})
	pod["minReplicas"] = d.number(replicas)
	switch d.Intn(4) {
	case 0:
		container["modelFormat"] = mapping{"name": "sklearn"}
		pod["model"] = asModel(container, version)
	case 1:
		pod["sklearn"] = asModel(container, version)
	default:
		pod["containers"] = []mapping{container}
	}
	return &unstructured.Unstructured{Object: mapping{"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService", "metadata": metadata, "spec": mapping{"predictor": pod}}}
}

func asModel(container mapping, version int) mapping {
	delete(container, "name")
	container["storageUri"] = fmt.Sprint("gs://models/", version)
	return container
}

func (d drawing) container(version int) (container mapping, volumes []any) {
	resources := mapping{"limits": mapping{GPU: oneOf(d, d.number(1), "1", "1000m")}}
	if d.Intn(2) == 0 {
		resources["requests"] = mapping{"cpu": oneOf(d, "0.5", 0.25, "500m", d.number(1), "1e0"), "memory": oneOf(d, "1024Mi", "0.5Gi", "1e9", "2048Mi")}
	}
	container = d.some(mapping{"image": fmt.Sprint("example.com/model:", version), "resources": resources},
		"args", oneOf(d, []any{}, []string{"--workers", "0", ""}), "command", []string{}, "workingDir", "", "stdin", false, "tty", false,
		"env", oneOf(d, []any{}, []any{mapping{"name": "EMPTY", "value": ""}, mapping{"name": "TOKEN", "valueFrom": mapping{"secretKeyRef": d.some(mapping{"name": "s", "key": "k"}, "optional", false)}}}),
		"envFrom", []any{}, "ports", oneOf(d, []any{}, []any{d.some(mapping{"containerPort": d.number(8080)}, "protocol", "TCP", "name", "", "hostPort", d.number(0))}),
		"readinessProbe", d.probe(), "livenessProbe", d.probe(),
		"securityContext", d.some(mapping{}, "runAsNonRoot", false, "allowPrivilegeEscalation", false, "runAsUser", d.number(0), "readOnlyRootFilesystem", false))
	if d.platform != Knative || d.Intn(2) == 0 {
		container["name"] = oneOf(d, "kserve-container", "server")
	}
	if d.Intn(3) > 0 {
		source := oneOf(d, mapping{"emptyDir": d.some(mapping{}, "sizeLimit", oneOf(d, "2048Mi", "0.5Gi", "1000M", d.number(4096)), "medium", "")},
			mapping{"configMap": d.some(mapping{"name": "config"}, "optional", false, "items", []any{}, "defaultMode", d.number(420))}).(mapping)
		source["name"] = "data"
		container["volumeMounts"], volumes = []any{d.some(mapping{"name": "data", "mountPath": "/data"}, "readOnly", false, "subPath", "")}, []any{source}
	}
	return container, volumes
}

func (d drawing) probe() mapping {
	handler := oneOf(d, mapping{"tcpSocket": d.some(mapping{"port": d.number(8080)}, "host", "")},
		mapping{"httpGet": d.some(mapping{"path": "/health", "port": d.number(8080)}, "httpHeaders", []any{}, "scheme", "")},
		mapping{"exec": mapping{"command": []string{"true"}}}).(mapping)
	return d.some(handler, "initialDelaySeconds", d.number(0), "periodSeconds", d.number(5*d.Intn(2)),
		"timeoutSeconds", d.number(0), "successThreshold", d.number(0), "failureThreshold", d.number(0))
}
