// Package sidecar tunes the path of a request to a model: the gateway, Istio's
// proxy, Knative's activator and queue-proxy, and the autoscaler.
//
// Most of these are set by annotations that nothing checks, and several do not
// do what they seem to. [NewTuning] builds a [Tuning] that has them right, [Apply] writes
// that into a workload of any known kind, and [Predict] says what a workload's settings will really yield.
//
// For a host that builds its own pods, [Tuning.Annotate] and the methods of a [Workload] do the same.
// A [Gateway] tunes Istio's ingress.
package sidecar

import (
	"github.com/berth/berth"
	"github.com/berth/berth/internal/startup"
)

// The codes of this package's findings.
const (
	// CodePercentageClamped: queue-proxy gets other resources than the percentage says.
	CodePercentageClamped berth.Code = "percentage-clamped"
	// CodeIdleInRawMode: the setting needs Knative, which these pods do not run under.
	CodeIdleInRawMode berth.Code = "idle-in-raw-mode"
	// CodeIdleSetting: the setting has no effect, given the others or where it stands.
	CodeIdleSetting berth.Code = "idle-setting"
	// CodeModelMeshSkipped: a ModelMesh predictor has no pods of its own and was left alone.
	CodeModelMeshSkipped berth.Code = "modelmesh-skipped"
	// CodeShadowed: a field of the InferenceService, or the workload's own metric or istio-proxy container, wins over the setting.
	CodeShadowed berth.Code = "shadowed"
	// CodeOwnValueReplaced: a setting has replaced a value of the workload's own.
	CodeOwnValueReplaced berth.Code = "own-value-replaced"
	// CodeUnknownKey: an annotation under a known prefix is not one that its owner reads.
	CodeUnknownKey berth.Code = "unknown-key"
	// CodeUnitMissing: a sidecar requests under 1Mi of memory, or has 100 CPUs or more.
	CodeUnitMissing berth.Code = "unit-missing"
	// CodeNoBurstCapacity: with a small hard limit and no activator, bursts are refused.
	CodeNoBurstCapacity berth.Code = "no-burst-capacity"
	// CodeAutoscalerWithoutRequest: an autoscaler on utilisation lacks a request to measure against.
	CodeAutoscalerWithoutRequest berth.Code = "autoscaler-without-request"
	// CodeIstioResourcesPartial: some of Istio's four resource annotations are missing, and get no default.
	CodeIstioResourcesPartial berth.Code = "istio-resources-partial"
	// CodeInjectUnclear: sidecar.istio.io/inject is neither true nor false, which releases of Istio read differently.
	CodeInjectUnclear berth.Code = "inject-unclear"
	// CodeRuntimeMayClash: the model has a request or a limit, and its ServingRuntime may fill in the other so that no pod can be created.
	CodeRuntimeMayClash berth.Code = "runtime-may-clash"
	// CodeWorkerPerCore: Envoy starts a worker for every core of the node.
	CodeWorkerPerCore berth.Code = "worker-per-core"
	// CodeNotGuaranteed: the sidecars are Guaranteed, but the pod is not.
	CodeNotGuaranteed berth.Code = "not-guaranteed"
	// CodeProxyStopsEarly: Istio's proxy exits long before the pod's grace period ends, and takes the open requests along.
	CodeProxyStopsEarly berth.Code = "proxy-stops-early"
	// CodeServerDoesNotDrain: the server aborts its requests at SIGTERM, so the drain keeps each stopping pod for its whole time.
	CodeServerDoesNotDrain berth.Code = "server-does-not-drain"
	// CodeNoReadinessProbe: a pod with a device counts as ready as soon as it runs, so an old one goes before the model has loaded.
	CodeNoReadinessProbe berth.Code = startup.CodeNoReadinessProbe
	// CodeStartOutlastsDeadline: the startup probe allows more time than the progress deadline.
	CodeStartOutlastsDeadline berth.Code = startup.CodeOutlastsDeadline
	// CodeGatewayPending: the gateway may have more replicas than there are nodes for.
	CodeGatewayPending berth.Code = "gateway-pending"
)
