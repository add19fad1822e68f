package listed_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout/internal/listed"
)

func TestASlimPodKeepsWhatDecidesItsRoom(t *testing.T) {
	const anti = "podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {}}]}"
	whole := Object(`{apiVersion: v1, kind: Pod,
  metadata: {name: p, namespace: ml, uid: u, resourceVersion: '7', labels: {app: a}, managedFields: [{manager: m}], deletionTimestamp: '2026-01-01T00:00:00Z', deletionGracePeriodSeconds: 30,
    annotations: {note: x, alpha.jobset.sigs.k8s.io/exclusive-topology: rack}},
  spec: {nodeName: a, priority: 5, priorityClassName: high, activeDeadlineSeconds: 9, overhead: {cpu: 1}, resources: {limits: {memory: 3Gi}}, affinity: {nodeAffinity: {}, ` + anti + `},
    initContainers: [{name: proxy, restartPolicy: Always, resources: {requests: {cpu: 2}}}], containers: [{name: c, image: i, env: [{name: SECRET, value: s}], resources: {limits: {nvidia.com/gpu: 1}}}]},
  status: {phase: Running, podIP: 192.0.2.1, nominatedNodeName: b}}`)
	slim := Must(listed.Slim(whole)).(podcost.Pod)
	assert.Equal(t, object.Pod(object.Open(new(check.Report), whole, object.CoreKind("Pod"), nil)).FullSpec().Cost(), slim.FullSpec().Cost())
	Is(t, "{limits: {memory: 3Gi}}", slim.PodLevel)
	assert.Equal(t, Parse[corev1.Pod](`metadata: {name: p, namespace: ml, labels: {app: a}, deletionTimestamp: '2026-01-01T00:00:00Z', deletionGracePeriodSeconds: 30,
  annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack}}`).ObjectMeta, slim.ObjectMeta)
	assert.Equal(t, Parse[corev1.Affinity](anti), slim.Spec.Affinity)
	assert.Equal(t, []any{"a", int32(5), "high", int64(9), corev1.PodStatus{NominatedNodeName: "b"}},
		[]any{slim.Spec.NodeName, *slim.Spec.Priority, slim.Spec.PriorityClassName, *slim.Spec.ActiveDeadlineSeconds, slim.Status})
	assert.Empty(t, slim.Spec.Containers[0].Env)
}

func TestASlimNodeDoesNotChangeWithAHeartbeat(t *testing.T) {
	const kept = "metadata: {name: a, labels: {zone: z}, annotations: {cluster-autoscaler.kubernetes.io/x: 'y'%s}}, spec: {unschedulable: true, taints: [{key: k, effect: NoSchedule}]}, "
	whole := Object("{apiVersion: v1, kind: Node, "+kept+`status: {allocatable: {cpu: 1}, images: [{sizeBytes: 1}],
  conditions: [{type: DiskPressure, status: 'False'}, {type: Ready, status: 'True', lastHeartbeatTime: '2026-01-01T00:00:00Z'}]}}`, ", other: x")
	assert.Equal(t, Parse[corev1.Node]("{"+kept+"status: {allocatable: {cpu: 1}, conditions: [{type: Ready, status: 'True'}]}}", ""), Must(listed.Slim(whole)))
}

func TestASlimPodHoldsWhatTheWholeOneDoes(t *testing.T) {
	whole := Object(`{apiVersion: v1, kind: Pod, metadata: {name: p},
  spec: {containers: [{name: c, ports: [{containerPort: 80}, {containerPort: 81, hostPort: 81}], resources: {requests: {cpu: 1}}}],
    volumes: [{name: a, emptyDir: {}}, {name: b, persistentVolumeClaim: {claimName: weights}}]},
  status: {containerStatuses: [{name: c, image: i, resources: {requests: {cpu: 3}}}]}}`)
	slim := Must(listed.Slim(whole)).(podcost.Pod)
	assert.ElementsMatch(t, []podcost.Amount{{Name: "cpu", Value: 3000}, {Name: "host port 81/TCP", Value: fit.PortShares}, {Name: "pods", Value: 1}}, fit.AppendHeld(nil, slim), "it is shrinking")
	Is(t, "[{name: b, persistentVolumeClaim: {claimName: weights}}]", slim.Spec.Volumes)
}
