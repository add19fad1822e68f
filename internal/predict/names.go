package predict

// Class is a kind of Knative autoscaler.
type Class string

// Metric is what an autoscaler measures.
type Metric string

// Knative's own classes and metrics.
const (
	ClassKPA Class = "kpa.autoscaling.knative.dev"
	ClassHPA Class = "hpa.autoscaling.knative.dev"

	MetricConcurrency Metric = "concurrency"
	MetricRPS         Metric = "rps"
	MetricCPU         Metric = "cpu"
	MetricMemory      Metric = "memory"
)
