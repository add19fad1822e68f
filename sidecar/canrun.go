package sidecar

import (
	"fmt"
	"math"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/predict"
)

// checkCanRun refuses what the cluster would store, and then fail to run.
func checkCanRun(w *predict.Workload, p *predict.Prediction) (problems field.ErrorList) {
	if p.Istio {
		problems = checkMemory(predict.IstioMemoryLimit, &p.Values, w.Paths)
	} else if own := w.OwnContainer(predict.ProxyContainer); own != nil && own.Image == "auto" {
		problems = append(problems, field.Invalid(w.ContainerPath(predict.ProxyContainer).Child("image"), own.Image,
			"only Istio's injector fills this image in, and these pods are not injected, so they would never start"))
	}
	if p.Has.KnativeAutoscaler {
		problems = append(problems, checkMemory(predict.QueueMemoryLimit, &p.Values, w.Paths)...)
		problems = append(problems, checkWholeTarget(p.Value(predict.ClassKey), &p.Values, w.Paths)...)
	}
	return problems
}

func checkMemory(k predict.Key, values *predict.Values, paths predict.Paths) field.ErrorList {
	if limit := values[k]; limit.Number > 0 && limit.Number < predict.Mebi && limit.From != predict.FromCluster {
		return field.ErrorList{paths.Invalid(k, limit, fmt.Sprintf("is %v bytes, in which no container starts; write mebibytes with Mi, as in 256Mi", limit.Number/1000))}
	}
	return nil
}

// checkWholeTarget refuses a fraction that Knative would cut off as it writes the HPA. Only for CPU does it round up.
func checkWholeTarget(class predict.Value, values *predict.Values, paths predict.Paths) field.ErrorList {
	target, measured := values[predict.Target], values[predict.MetricKey]
	truncates := Class(class.Text) == ClassHPA && measured.Set && Metric(measured.Text) != MetricCPU
	// Less than a MiB makes no difference, unless nothing is left.
	harmless := Metric(measured.Text) == MetricMemory && target.Number >= 1
	if truncates && !harmless && target.Number != math.Trunc(target.Number) {
		return field.ErrorList{paths.Invalid(predict.Target, target, "must be a whole number, since Knative drops the fraction for this metric; measure in a smaller unit")}
	}
	return nil
}
