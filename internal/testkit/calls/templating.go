package main

import (
	"github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	jobset "sigs.k8s.io/jobset/api/jobset/v1alpha2"

	"github.com/berth/berth"
	"github.com/berth/berth/config"
	"github.com/berth/berth/gang"
	. "github.com/berth/berth/internal/testkit"
)

var (
	settings = Must(config.Load([]byte(RealisticSettings)))
	tuning   = settings.Tuning
	spread   = settings.Spread
	// kept takes results, so that the compiler cannot drop the work.
	kept runtime.Object
)

func onCopy(name string, obj runtime.Object, edit func(runtime.Object)) call {
	answer := obj.DeepCopyObject()
	edit(answer)
	return call{name, func(int) { edit(obj.DeepCopyObject()) }, func(int) { kept = obj.DeepCopyObject() }, func(int) { kept = answer.DeepCopyObject() }}
}

func knativeService(variables int) *servingv1.Service {
	return Parse[servingv1.Service]("{metadata: {name: churn, namespace: ml, labels: %s}, spec: {template: {metadata: {labels: %[1]s}, spec: {%s}}}}", RealisticLabels, RealisticPod(variables))
}

func knativeCall(variables int) call {
	return onCopy("knative", knativeService(variables), func(service runtime.Object) {
		Must(settings.Apply(service, config.Options{}))
	})
}

func kserveCall(variables int) call {
	return onCopy("kserve", Parse[v1beta1.InferenceService]("{metadata: {name: churn, namespace: ml, labels: %s}, spec: {predictor: {sklearn: {storageUri: 'gs://models/churn', %s}, %s}, transformer: {%s}}}",
		RealisticLabels, RealisticContainer(variables), RealisticTolerations, RealisticPod(variables)), func(service runtime.Object) {
		Must(settings.Apply(service, config.Options{}))
	})
}

func jobSetCall(variables int) call {
	racks := Must(gang.Colocate("rack").Build())
	return onCopy("jobset", Parse[jobset.JobSet]("%s", RealisticJobSet(variables, 64)), func(jobSet runtime.Object) { Must(gang.Apply(jobSet, racks, berth.Options{})) })
}
