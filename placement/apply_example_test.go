package placement_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
)

func ExampleApply() {
	service := testkit.Object(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: churn}, spec: {template: {spec: {containers: [{image: churn}]}}}}`)
	spread, _ := placement.NewSpread().Prefer("zone", 1).Build()
	_, err := placement.Apply(service, spread, berth.Options{})

	// Knative takes the result once these are on.
	flags, _ := placement.KnativeFlags(service, berth.Options{})
	fmt.Println(flags, err)
	// Output: [kubernetes.podspec-topologyspreadconstraints] <nil>
}

// Of two groups of three pods, one must stay whole. Two evictions could break both.
func ExampleBudgets() {
	budget, _ := placement.NewBudget().MinAvailable(intstr.FromInt32(1)).Build()
	budgets, _, err := placement.Budgets(testkit.Sample("leaderworkerset"), budget, berth.Options{})
	fmt.Println(len(budgets), budgets[0].Spec.MaxUnavailable, err)
	// Output: 1 1 <nil>
}

func ExampleApply_update() {
	const churn = `{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: churn}, spec: {predictor: {sklearn: {}}}, %s}`
	service := testkit.Object(churn, "")
	live := testkit.Object(churn, "status: {components: {predictor: {latestCreatedRevision: churn-predictor-00003}}}")
	spread, _ := placement.NewSpread().Require(corev1.LabelTopologyZone, 1).SelectBy(placement.ByApp).Build()

	findings, err := placement.Apply(service, spread, berth.Options{Live: live})

	fmt.Println(testkit.At(service, "spec", "predictor", "topologySpreadConstraints", 0, "labelSelector", "matchLabels"), findings, err)
	// Output: map[app:churn-predictor-00004] [] <nil>
}
