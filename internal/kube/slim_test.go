package kube

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	. "github.com/berth/berth/internal/testkit"
)

func bothForms(fields string) (whole, slim podcost.Pod) {
	obj := Object("{apiVersion: v1, kind: Pod, %s}", fields)
	return object.Pod(object.Open(new(check.Report), obj, object.CoreKind("Pod"), nil)), Must(decodeSlim[slimPod](Must(obj.MarshalJSON())))
}

func TestASlimPodTakesWhatTheWholeOneDoes(t *testing.T) {
	const running = "containerStatuses: [{name: c, image: i, resources: {requests: {cpu: '3'}}, allocatedResources: {cpu: '3'}}]"
	for name, fields := range map[string]string{
		"a sidecar and an overhead": `spec: {overhead: {cpu: '1'}, initContainers: [{name: proxy, restartPolicy: Always, resources: {requests: {cpu: '2'}}}],
  containers: [{name: c, resources: {limits: {nvidia.com/gpu: '1'}}}]}`,
		"resources of its own":    "spec: {resources: {limits: {memory: 3Gi}}, containers: [{name: c}]}",
		"amounts as numbers":      "spec: {containers: [{name: c, resources: {limits: {cpu: 0.5, nvidia.com/gpu: 1}}}]}",
		"host ports":              "spec: {containers: [{name: c, ports: [{containerPort: 80}, {containerPort: 81, hostPort: 81, protocol: UDP}]}]}",
		"the host's network":      "spec: {hostNetwork: true, containers: [{name: c, ports: [{containerPort: 80}]}]}",
		"it is shrinking":         "spec: {containers: [{name: c, resources: {requests: {cpu: '1'}}}]}, status: {" + running + "}",
		"it can never grow":       "spec: {containers: [{name: c, resources: {requests: {cpu: '70'}}}]}, status: {conditions: [{type: PodResizePending, reason: Infeasible}], " + running + "}",
		"the same before 1.33":    "spec: {containers: [{name: c, resources: {requests: {cpu: '70'}}}]}, status: {resize: Infeasible, " + running + "}",
		"an amount beyond reason": "spec: {containers: [{name: c, resources: {requests: {memory: '1e999999999'}}}]}",
	} {
		whole, slim := bothForms(fields)
		assert.ElementsMatch(t, fit.AppendHeld(nil, whole), fit.AppendHeld(nil, slim), name)
		assert.Equal(t, whole.FullSpec().Cost(), slim.FullSpec().Cost(), name)
	}
}

func TestASlimPodKeepsWhatElseDecidesItsRoom(t *testing.T) {
	const (
		meta   = "name: p, namespace: ml, labels: {app: a}, deletionTimestamp: '2026-01-01T00:00:00Z', deletionGracePeriodSeconds: 30, annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack"
		spec   = "nodeName: a, priority: 5, priorityClassName: high, activeDeadlineSeconds: 9, affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {}}]}"
		claim  = "{persistentVolumeClaim: {claimName: weights}}"
		status = "phase: Pending, nominatedNodeName: b"
	)
	_, slim := bothForms("metadata: {" + meta + ", note: x}, uid: u, managedFields: [{manager: m}]}, spec: {" + spec + ", nodeAffinity: {}}, volumes: [{emptyDir: {}}, " + claim +
		"], containers: [{name: c, image: i, env: [{name: SECRET, value: s}]}]}, status: {podIP: 192.0.2.1, " + status + "}")
	want := Parse[corev1.Pod]("{metadata: {%s}}, spec: {%s}, volumes: [%s], containers: [{name: c}], initContainers: []}, status: {%s}}", meta, spec, claim, status)
	assert.Equal(t, want, slim.Pod)
}

func TestASlimNodeDoesNotChangeWithAHeartbeat(t *testing.T) {
	const kept = "metadata: {name: a, labels: {zone: z}, annotations: {cluster-autoscaler.kubernetes.io/x: 'y'%s}}, spec: {unschedulable: true, taints: [{key: k, effect: NoSchedule}]}, "
	whole := Object("{apiVersion: v1, kind: Node, "+kept+`status: {allocatable: {cpu: '1'}, images: [{sizeBytes: 1}],
  conditions: [{type: DiskPressure, status: 'False'}, {type: Ready, status: 'True', lastHeartbeatTime: '2026-01-01T00:00:00Z'}]}}`, ", other: x")
	want := Parse[corev1.Node]("{"+kept+"status: {allocatable: {cpu: 1}, conditions: [{type: Ready, status: 'True'}]}}", "")
	assert.Equal(t, want, Must(decodeSlim[slimNode](Must(whole.MarshalJSON()))))
}
