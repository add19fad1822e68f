package sidecar

// Class is a kind of Knative autoscaler.
type Class string

// Knative's own classes.
const (
	ClassKPA Class = "kpa.autoscaling.knative.dev"
	ClassHPA Class = "hpa.autoscaling.knative.dev"
)

// Metric is what an autoscaler measures. Under HPA, given explicitly, it may also be a custom metric's name.
type Metric string

// The metrics. A target is in requests for the first two, in percent of the
// request for CPU, and in MiB for memory.
const (
	MetricConcurrency Metric = "concurrency"
	MetricRPS         Metric = "rps"
	MetricCPU         Metric = "cpu"
	MetricMemory      Metric = "memory"
)
