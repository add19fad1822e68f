package testkit

import (
	"fmt"
	"strings"
)

// RealisticLabels are six, as an API server puts them on a model.
const RealisticLabels = "{example.com/app: churn, example.com/team: risk, example.com/stream: payments, example.com/environment: production, example.com/orchestrator: platform, tier: '1'}"

// RealisticContainer returns the fields of one with so many variables, two probes, a port and resources.
func RealisticContainer(variables int) string {
	var env strings.Builder
	for i := range variables {
		fmt.Fprintf(&env, "{name: MODEL_SETTING_%d, value: 'gs://models/churn/3/artifacts/%[1]d'},", i)
	}
	return `image: 'example.com/models/churn:3', env: [` + env.String() + `], ports: [{containerPort: 8080}],
  readinessProbe: {httpGet: {path: /v1/models/churn, port: 8080}, periodSeconds: 10, successThreshold: 1}, livenessProbe: {httpGet: {path: /healthz, port: 8080}, initialDelaySeconds: 10},
  resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {cpu: 2, memory: 2Gi, nvidia.com/gpu: 1}}`
}

// RealisticPod returns the fields of a pod spec with that container, and two tolerations.
func RealisticPod(variables int) string {
	return "containers: [{name: model, " + RealisticContainer(variables) + "}], " + RealisticTolerations
}

// RealisticTolerations is a pod spec's field.
const RealisticTolerations = "tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}, {key: dedicated, value: models, effect: NoSchedule}]"

// RealisticJobSet has a leader, and one Job of so many workers.
func RealisticJobSet(variables, workers int) string {
	job := func(name string, size int) string {
		return fmt.Sprintf("{name: %s, replicas: 1, template: {spec: {parallelism: %d, completions: %[2]d, backoffLimit: 0, template: {metadata: {labels: %s}, spec: {restartPolicy: Never, %s}}}}}",
			name, size, RealisticLabels, RealisticPod(variables))
	}
	return fmt.Sprintf("{metadata: {name: train, namespace: ml, labels: %s}, spec: {replicatedJobs: [%s, %s]}}", RealisticLabels, job("leader", 1), job("workers", workers))
}

// RealisticSettings are an operator's: three constraints, and the sidecars' resources and the autoscaler's bounds.
const RealisticSettings = `
topologySpreadConstraints:
- {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}
- {maxSkew: 2, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {example.com/team: risk}}}
- maxSkew: 3
  topologyKey: kubernetes.io/hostname
  whenUnsatisfiable: DoNotSchedule
  labelSelector: {matchLabels: {example.com/stream: payments}, matchExpressions: [{key: tier, operator: In, values: ["1"]}]}
sidecar:
  istio: {resources: {requests: {cpu: 200m, memory: 128Mi}, limits: {cpu: 1, memory: 512Mi}}}
  queue: {resources: {requests: {cpu: 100m}}}
  autoscaling: {metric: concurrency, target: 10, minScale: 2, maxScale: 8}
`

// RealisticNode has room for 38 pods with a GPU. Its texts have the words $node and $rack.
const RealisticNode = `{apiVersion: v1, kind: Node, metadata: {name: node-$node, labels: {kubernetes.io/hostname: node-$node, rack: rack-$rack}},
  status: {allocatable: {cpu: "96", memory: 384Gi, pods: "110", nvidia.com/gpu: "38"}, conditions: [{type: Ready, status: "True"}]}}`

// RealisticRunningPod is as the kubelet leaves it. Its texts have the words $pod and $node.
var RealisticRunningPod = fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: model-$pod, namespace: ml, labels: %s,
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: model, uid: 0b1c2d3e-0000-4000-8000-000000000000, controller: true}]},
  spec: {nodeName: node-$node, %s, volumes: [{name: kube-api-access, projected: {defaultMode: 420, sources: [{serviceAccountToken: {expirationSeconds: 3607, path: token}},
    {configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}}]}}]},
  status: {phase: Running, conditions: [{type: Initialized, %s}, {type: Ready, %[3]s}, {type: ContainersReady, %[3]s}, {type: PodScheduled, %[3]s}],
    containerStatuses: [{name: model, ready: true, restartCount: 0, image: 'example.com/models/churn:3', state: {running: {startedAt: "2026-01-01T00:00:00Z"}},
      allocatedResources: %s, resources: {requests: %[4]s, limits: {cpu: "2", memory: 2Gi, nvidia.com/gpu: "1"}}}]}}`,
	RealisticLabels, RealisticPod(8), `status: "True", lastProbeTime: null, lastTransitionTime: "2026-01-01T00:00:00Z"`, `{cpu: 500m, memory: 1Gi, nvidia.com/gpu: "1"}`)
