package predict

import (
	"math"

	corev1 "k8s.io/api/core/v1"
)

// The prefixes of the annotations that tuning knows, and the one that holds a ProxyConfig.
const (
	IstioPrefix       = "sidecar.istio.io/"
	ProxyPrefix       = "proxy.istio.io/"
	QueuePrefix       = "queue.sidecar.serving.knative.dev/"
	AutoscalingPrefix = "autoscaling.knative.dev/"
	ProxyConfigKey    = ProxyPrefix + "config"
)

// Key is one annotation that a Tuning can write.
type Key int

// A request comes directly before its limit. Istio's keys come first, then
// queue-proxy's, then the autoscaler's.
const (
	IstioCPURequest Key = iota
	IstioCPULimit
	IstioMemoryRequest
	IstioMemoryLimit
	QueueCPURequest
	QueueCPULimit
	queueMemoryRequest
	QueueMemoryLimit
	queueStorageRequest
	QueueStorageLimit
	QueuePercentage
	BurstCapacity
	ClassKey
	MetricKey
	Target
	Utilization
	MinScale
	MaxScale
	InitialScale
	ActivationScale
	Window
	PanicWindow
	PanicThreshold
	ScaleDownDelay
	Retention
	KeyCount
)

// Resource returns which one a key for a request or a limit is about.
func (k Key) Resource() corev1.ResourceName {
	switch k {
	case IstioCPURequest, IstioCPULimit, QueueCPURequest, QueueCPULimit:
		return corev1.ResourceCPU
	case queueStorageRequest, QueueStorageLimit:
		return corev1.ResourceEphemeralStorage
	}
	return corev1.ResourceMemory
}

// IsLimit reports whether a key is for a resource's limit. Each follows that for the request.
func (k Key) IsLimit() bool { return k <= QueueStorageLimit && k%2 == 1 }

// Limit returns the key of a resource's limit, given that or its request's.
func (k Key) Limit() Key {
	if k.IsLimit() {
		return k
	}
	return k + 1
}

// otherSide returns the key of a request's limit, or of a limit's request.
func (k Key) otherSide() Key {
	if k.IsLimit() {
		return k - 1
	}
	return k + 1
}

// Ranges are the pairs of keys of which the first may not exceed the second.
var Ranges = [...][2]Key{
	{IstioCPURequest, IstioCPULimit}, {IstioMemoryRequest, IstioMemoryLimit},
	{QueueCPURequest, QueueCPULimit}, {queueMemoryRequest, QueueMemoryLimit}, {queueStorageRequest, QueueStorageLimit},
	{MinScale, MaxScale}, {ActivationScale, MaxScale},
}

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
	// Setting is the key's path in the operator's file.
	Setting   string
	Name, Old string
	syntax    syntax
	// low and high are in thousandths for a quantity, and in seconds for a duration.
	low, high float64
}

const (
	// mostMilli keeps a quantity exact in a float64.
	mostMilli = 1 << 53
	hour      = 3600
)

// KeySpecs describes each key.
var KeySpecs = [KeyCount]keySpec{
	IstioCPURequest:     {"istio.resources.requests[cpu]", IstioPrefix + "proxyCPU", "", quantitySyntax, 0, mostMilli},
	IstioCPULimit:       {"istio.resources.limits[cpu]", IstioPrefix + "proxyCPULimit", "", quantitySyntax, 0, mostMilli},
	IstioMemoryRequest:  {"istio.resources.requests[memory]", IstioPrefix + "proxyMemory", "", quantitySyntax, 0, mostMilli},
	IstioMemoryLimit:    {"istio.resources.limits[memory]", IstioPrefix + "proxyMemoryLimit", "", quantitySyntax, 0, mostMilli},
	QueueCPURequest:     {"queue.resources.requests[cpu]", QueuePrefix + "cpu-resource-request", "", quantitySyntax, 0, mostMilli},
	QueueCPULimit:       {"queue.resources.limits[cpu]", QueuePrefix + "cpu-resource-limit", "", quantitySyntax, 0, mostMilli},
	queueMemoryRequest:  {"queue.resources.requests[memory]", QueuePrefix + "memory-resource-request", "", quantitySyntax, 0, mostMilli},
	QueueMemoryLimit:    {"queue.resources.limits[memory]", QueuePrefix + "memory-resource-limit", "", quantitySyntax, 0, mostMilli},
	queueStorageRequest: {"queue.resources.requests[ephemeral-storage]", QueuePrefix + "ephemeral-storage-resource-request", "", quantitySyntax, 0, mostMilli},
	QueueStorageLimit:   {"queue.resources.limits[ephemeral-storage]", QueuePrefix + "ephemeral-storage-resource-limit", "", quantitySyntax, 0, mostMilli},
	QueuePercentage:     {"queue.percentage", QueuePrefix + "resource-percentage", QueuePrefix + "resourcePercentage", floatSyntax, 0.1, 100},
	BurstCapacity:       {"activator", AutoscalingPrefix + "target-burst-capacity", AutoscalingPrefix + "targetBurstCapacity", floatSyntax, -1, math.MaxInt32},
	ClassKey:            {"autoscaling.class", AutoscalingPrefix + "class", "", textSyntax, 0, 0},
	MetricKey:           {"autoscaling.metric", AutoscalingPrefix + "metric", "", textSyntax, 0, 0},
	Target:              {"autoscaling.target", AutoscalingPrefix + "target", "", floatSyntax, 0.01, math.MaxInt32},
	Utilization:         {"autoscaling.utilization", AutoscalingPrefix + "target-utilization-percentage", AutoscalingPrefix + "targetUtilizationPercentage", floatSyntax, 1, 100},
	MinScale:            {"autoscaling.minScale", AutoscalingPrefix + "min-scale", AutoscalingPrefix + "minScale", intSyntax, 0, math.MaxInt32},
	MaxScale:            {"autoscaling.maxScale", AutoscalingPrefix + "max-scale", AutoscalingPrefix + "maxScale", intSyntax, 0, math.MaxInt32},
	InitialScale:        {"autoscaling.initialScale", AutoscalingPrefix + "initial-scale", AutoscalingPrefix + "initialScale", intSyntax, 0, math.MaxInt32},
	ActivationScale:     {"autoscaling.activationScale", AutoscalingPrefix + "activation-scale", "", intSyntax, 2, math.MaxInt32},
	Window:              {"autoscaling.window", AutoscalingPrefix + "window", "", secondsSyntax, 6, hour},
	PanicWindow:         {"autoscaling.panicWindow", AutoscalingPrefix + "panic-window-percentage", AutoscalingPrefix + "panicWindowPercentage", floatSyntax, 1, 100},
	PanicThreshold:      {"autoscaling.panicThreshold", AutoscalingPrefix + "panic-threshold-percentage", AutoscalingPrefix + "panicThresholdPercentage", floatSyntax, 110, 1000},
	ScaleDownDelay:      {"autoscaling.scaleDownDelay", AutoscalingPrefix + "scale-down-delay", AutoscalingPrefix + "scaleDownDelay", secondsSyntax, 0, hour},
	Retention:           {"autoscaling.retention", AutoscalingPrefix + "scale-to-zero-pod-retention-period", AutoscalingPrefix + "scaleToZeroPodRetentionPeriod", durationSyntax, 0, hour},
}

// OtherKeys are read by the owners of our prefixes, and written by no Tuning.
var OtherKeys = [...]string{
	AutoscalingPrefix + "metric-aggregation-algorithm", AutoscalingPrefix + "metricAggregationAlgorithm", AutoscalingPrefix + "berth-unpinned",
	ProxyConfigKey, ProxyPrefix + "overrides",
	IstioPrefix + "agentLogLevel", IstioPrefix + "bootstrapOverride", IstioPrefix + "capNetBindService", IstioPrefix + "componentLogLevel",
	IstioPrefix + "controlPlaneAuthPolicy", IstioPrefix + "discoveryAddress", IstioPrefix + "enableCoreDump", IstioPrefix + "extraStatTags",
	IstioPrefix + "inject", IstioPrefix + "interceptionMode", IstioPrefix + "logLevel", IstioPrefix + "nativeSidecar",
	IstioPrefix + "proxyImage", IstioPrefix + "proxyImageType", IstioPrefix + "rewriteAppHTTPProbers", IstioPrefix + "statsCompression",
	IstioPrefix + "statsEvictionInterval", IstioPrefix + "statsFlushInterval", IstioPrefix + "statsHistogramBuckets",
	IstioPrefix + "statsHistogramBins",
	IstioPrefix + "statsInclusionPrefixes", IstioPrefix + "statsInclusionRegexps", IstioPrefix + "statsInclusionSuffixes",
	IstioPrefix + "status", IstioPrefix + "userVolume", IstioPrefix + "userVolumeMount",
}
