package sidecar

import (
	"fmt"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/workload"
)

// saveComponent writes the tuned fields of an InferenceService's component, and checks them. It does nothing for other kinds.
func saveComponent(t workload.Template, before, after *predict.Workload) {
	if !after.Has().ScalingFields {
		return
	}
	writeFields(t.Spec, &before.KServe, &after.KServe)
	checkClass(t, after)
	checkCanary(t)
	checkCanaryReplicas(t)
}

// checkClass refuses what KServe's webhook would, which sees no component's annotations.
func checkClass(t workload.Template, tuned *predict.Workload) {
	measured := tuned.KServe.ScaleMetric
	if tuned.Platform != predict.PlatformKServeServerless || measured != predict.MetricCPU && measured != predict.MetricMemory {
		return
	}
	if class := t.Doc().Annotations().Key("autoscaling.knative.dev/class"); class.Text() != string(ClassHPA) {
		t.Spec.Field("scaleMetric").Reject("KServe refuses it unless the service's own " + class.Path().String() + " is " + string(ClassHPA))
	}
}

func writeFields(spec object.Node, before, after *predict.KServeFields) {
	if after.MinReplicas != nil {
		spec.Field("minReplicas").Set(*after.MinReplicas)
	}
	spec.Field("scaleMetric").SetText(string(after.ScaleMetric))
	for name, change := range map[string][2]int{"maxReplicas": {before.MaxReplicas, after.MaxReplicas}, "scaleTarget": {before.ScaleTarget, after.ScaleTarget}} {
		if change[1] != 0 {
			spec.Field(name).Set(change[1])
		} else if change[0] != 0 {
			spec.Field(name).Delete()
		}
	}
}

func checkCanary(t workload.Template) {
	if canary := t.Spec.Field(workload.CanaryField); t.Mode == berth.RawDeployment && canary.Int(100) < 100 {
		canary.Note(CodeIdleInRawMode, "without Knative it does nothing, so an update replaces every pod", "run the service Serverless, or roll two services out behind a router")
	}
}

// checkCanaryReplicas refuses what KServe's webhook would.
func checkCanaryReplicas(t workload.Template) {
	if t.Component() != berth.Predictor {
		return
	}
	fewest := t.Spec.Field("minReplicas").Int(1)
	for _, canary := range t.Doc().Field("spec", "canary").Items() {
		if own := canary.Field("predictor", "minReplicas"); own.Int(0) > fewest {
			own.Reject(fmt.Sprintf("KServe refuses more than the predictor's minReplicas, which is %d once it is tuned", fewest))
		}
	}
}
