package placement_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth/berth/placement"
)

func ExampleInferenceService() {
	predictor := placement.InferenceService("churn-3").Predictor()
	next, _ := predictor.Serverless().After("churn-3-predictor-00004").Build()
	raw, _ := predictor.RawDeployment().Build()
	fmt.Println(next.AppLabel(), raw.AppLabel())
	// Output: churn-3-predictor-00005 isvc.churn-3-predictor
}

func ExampleKnativeService() {
	pods, _ := placement.KnativeService("router").Labels(map[string]string{"app": "pricing"}).Build()
	selector, _, _ := pods.Selector(placement.ByApp)
	fmt.Println(metav1.FormatLabelSelector(selector))
	// Output: app=pricing,serving.knative.dev/service=router
}

func ExampleNewSpread() {
	spread, _ := placement.NewSpread().Require(corev1.LabelTopologyZone, 1).Prefer(corev1.LabelHostname, 1).Build()
	pods, _ := placement.InferenceService("churn-3").Predictor().Serverless().Build()
	constraints, _ := spread.Constraints(pods)

	for _, c := range constraints {
		fmt.Println(c.TopologyKey, c.WhenUnsatisfiable, c.LabelSelector.MatchLabels)
	}
	// Output:
	// topology.kubernetes.io/zone DoNotSchedule map[app:churn-3-predictor-00001]
	// kubernetes.io/hostname ScheduleAnyway map[app:churn-3-predictor-00001]
}

func ExampleSpread_ConstraintsInto() {
	spread, _ := placement.NewSpread().Require(corev1.LabelTopologyZone, 1).Build()
	var buffer placement.Buffer
	for _, name := range []string{"a", "b"} {
		pods, _ := placement.KnativeService(name).Build()
		constraints, _ := spread.ConstraintsInto(&buffer, pods) // Valid until the next call.
		fmt.Println(constraints[0].LabelSelector.MatchLabels)
	}
	// Output:
	// map[app:a-00001]
	// map[app:b-00001]
}

func ExampleSpread_Apply() {
	var template corev1.PodTemplateSpec
	spread, _ := placement.NewSpread().Require(corev1.LabelTopologyZone, 1).SelectBy(placement.ByStableLabels).Build()
	pods, _ := placement.KnativeService("router").Build()
	findings, err := spread.Apply(&template, pods)

	written := template.Spec.TopologySpreadConstraints[0]
	fmt.Println(written.LabelSelector.MatchLabels, written.MatchLabelKeys, findings, err)
	// Output: map[serving.knative.dev/service:router] [serving.knative.dev/revision] [] <nil>
}

func ExampleNewBudget() {
	pods, _ := placement.KnativeService("router").Build()
	budget, _ := placement.NewBudget().MinAvailable(intstr.FromString("80%")).Build()
	pdb, findings, _ := budget.For(pods, metav1.ObjectMeta{Name: "router"}, 2)

	fmt.Println(pdb.Spec.Selector.MatchLabels, findings[0].Code)
	// Output: map[serving.knative.dev/service:router] budget-blocks-eviction
}

func ExampleLabelled() {
	pods, _ := placement.Labelled(map[string]string{"app": "ranker"}).RevisionKey("pod-template-hash").Build()
	spread, _ := placement.NewSpread().Prefer("zone", 1).Build()
	template := &corev1.PodTemplateSpec{}
	_, _ = spread.Apply(template, pods)

	constraint := template.Spec.TopologySpreadConstraints[0]
	fmt.Println(constraint.LabelSelector.MatchLabels, constraint.MatchLabelKeys)
	// Output: map[app:ranker] [pod-template-hash]
}
