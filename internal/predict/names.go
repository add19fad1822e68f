package predict

// Class is a kind of Knative autoscaler, and Metric what one measures.
type (
	Class  string
	Metric string
)

// Knative's own classes and metrics.
const (
	ClassKPA Class = "kpa.autoscaling.knative.dev"
	ClassHPA Class = "hpa.autoscaling.knative.dev"

	MetricConcurrency Metric = "concurrency"
	MetricRPS         Metric = "rps"
	MetricCPU         Metric = "cpu"
	MetricMemory      Metric = "memory"
)
