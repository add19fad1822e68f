package sidecar

import "math"

const (
	istioPrefix       = "sidecar.istio.io/"
	proxyPrefix       = "proxy.istio.io/"
	queuePrefix       = "queue.sidecar.serving.knative.dev/"
	autoscalingPrefix = "autoscaling.knative.dev/"
	proxyConfigKey    = proxyPrefix + "config"
)

// key is one annotation that a Tuning can write.
type key int

// A request comes directly before its limit. Istio's keys come first, then
// queue-proxy's, then the autoscaler's.
const (
	istioCPURequest key = iota
	istioCPULimit
	istioMemoryRequest
	istioMemoryLimit
	queueCPURequest
	queueCPULimit
	queueMemoryRequest
	queueMemoryLimit
	queueStorageRequest
	queueStorageLimit
	queuePercentage
	burstCapacity
	class
	metric
	target
	utilization
	minScale
	maxScale
	initialScale
	activationScale
	window
	panicWindow
	panicThreshold
	scaleDownDelay
	retention
	keyCount
)

type syntax int

const (
	quantitySyntax syntax = iota
	floatSyntax
	intSyntax
	durationSyntax
	secondsSyntax
	textSyntax
)

// keySpec is a key's spellings and the values that its owner accepts.
type keySpec struct {
	// setting is the key's path in the operator's file.
	setting   string
	name, old string
	syntax    syntax
	// low and high are in thousandths for a quantity, and in seconds for a duration.
	low, high float64
}

const (
	// mostMilli keeps a quantity exact in a float64.
	mostMilli = 1 << 53
	hour      = 3600
)

var keySpecs = [keyCount]keySpec{
	istioCPURequest:     {"istio.resources.requests[cpu]", istioPrefix + "proxyCPU", "", quantitySyntax, 0, mostMilli},
	istioCPULimit:       {"istio.resources.limits[cpu]", istioPrefix + "proxyCPULimit", "", quantitySyntax, 0, mostMilli},
	istioMemoryRequest:  {"istio.resources.requests[memory]", istioPrefix + "proxyMemory", "", quantitySyntax, 0, mostMilli},
	istioMemoryLimit:    {"istio.resources.limits[memory]", istioPrefix + "proxyMemoryLimit", "", quantitySyntax, 0, mostMilli},
	queueCPURequest:     {"queue.resources.requests[cpu]", queuePrefix + "cpu-resource-request", "", quantitySyntax, 0, mostMilli},
	queueCPULimit:       {"queue.resources.limits[cpu]", queuePrefix + "cpu-resource-limit", "", quantitySyntax, 0, mostMilli},
	queueMemoryRequest:  {"queue.resources.requests[memory]", queuePrefix + "memory-resource-request", "", quantitySyntax, 0, mostMilli},
	queueMemoryLimit:    {"queue.resources.limits[memory]", queuePrefix + "memory-resource-limit", "", quantitySyntax, 0, mostMilli},
	queueStorageRequest: {"queue.resources.requests[ephemeral-storage]", queuePrefix + "ephemeral-storage-resource-request", "", quantitySyntax, 0, mostMilli},
	queueStorageLimit:   {"queue.resources.limits[ephemeral-storage]", queuePrefix + "ephemeral-storage-resource-limit", "", quantitySyntax, 0, mostMilli},
	queuePercentage:     {"queue.percentage", queuePrefix + "resource-percentage", queuePrefix + "resourcePercentage", floatSyntax, 0.1, 100},
	burstCapacity:       {"activator", autoscalingPrefix + "target-burst-capacity", autoscalingPrefix + "targetBurstCapacity", floatSyntax, -1, math.MaxInt32},
	class:               {"autoscaling.class", autoscalingPrefix + "class", "", textSyntax, 0, 0},
	metric:              {"autoscaling.metric", autoscalingPrefix + "metric", "", textSyntax, 0, 0},
	target:              {"autoscaling.target", autoscalingPrefix + "target", "", floatSyntax, 0.01, math.MaxInt32},
	utilization:         {"autoscaling.utilization", autoscalingPrefix + "target-utilization-percentage", autoscalingPrefix + "targetUtilizationPercentage", floatSyntax, 1, 100},
	minScale:            {"autoscaling.minScale", autoscalingPrefix + "min-scale", autoscalingPrefix + "minScale", intSyntax, 0, math.MaxInt32},
	maxScale:            {"autoscaling.maxScale", autoscalingPrefix + "max-scale", autoscalingPrefix + "maxScale", intSyntax, 0, math.MaxInt32},
	initialScale:        {"autoscaling.initialScale", autoscalingPrefix + "initial-scale", autoscalingPrefix + "initialScale", intSyntax, 0, math.MaxInt32},
	activationScale:     {"autoscaling.activationScale", autoscalingPrefix + "activation-scale", "", intSyntax, 2, math.MaxInt32},
	window:              {"autoscaling.window", autoscalingPrefix + "window", "", secondsSyntax, 6, hour},
	panicWindow:         {"autoscaling.panicWindow", autoscalingPrefix + "panic-window-percentage", autoscalingPrefix + "panicWindowPercentage", floatSyntax, 1, 100},
	panicThreshold:      {"autoscaling.panicThreshold", autoscalingPrefix + "panic-threshold-percentage", autoscalingPrefix + "panicThresholdPercentage", floatSyntax, 110, 1000},
	scaleDownDelay:      {"autoscaling.scaleDownDelay", autoscalingPrefix + "scale-down-delay", autoscalingPrefix + "scaleDownDelay", secondsSyntax, 0, hour},
	retention:           {"autoscaling.retention", autoscalingPrefix + "scale-to-zero-pod-retention-period", autoscalingPrefix + "scaleToZeroPodRetentionPeriod", durationSyntax, 0, hour},
}

// otherKeys are read by the owners of our prefixes, and written by no Tuning.
var otherKeys = [...]string{
	autoscalingPrefix + "metric-aggregation-algorithm", autoscalingPrefix + "metricAggregationAlgorithm", autoscalingPrefix + "berth-unpinned",
	proxyConfigKey, proxyPrefix + "overrides",
	istioPrefix + "agentLogLevel", istioPrefix + "bootstrapOverride", istioPrefix + "capNetBindService", istioPrefix + "componentLogLevel",
	istioPrefix + "controlPlaneAuthPolicy", istioPrefix + "discoveryAddress", istioPrefix + "enableCoreDump", istioPrefix + "extraStatTags",
	istioPrefix + "inject", istioPrefix + "interceptionMode", istioPrefix + "logLevel", istioPrefix + "nativeSidecar",
	istioPrefix + "proxyImage", istioPrefix + "proxyImageType", istioPrefix + "rewriteAppHTTPProbers", istioPrefix + "statsCompression",
	istioPrefix + "statsEvictionInterval", istioPrefix + "statsFlushInterval", istioPrefix + "statsHistogramBuckets",
	istioPrefix + "statsInclusionPrefixes", istioPrefix + "statsInclusionRegexps", istioPrefix + "statsInclusionSuffixes",
	istioPrefix + "status", istioPrefix + "userVolume", istioPrefix + "userVolumeMount",
}
