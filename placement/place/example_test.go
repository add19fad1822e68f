package place_test

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/place"
)

func ExampleApply() {
	service := testkit.Object(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: churn}, spec: {template: {spec: {containers: [{image: churn}]}}}}`)
	spread, _ := placement.NewSpread().Prefer("zone", 1).Build()
	_, err := place.Apply(service, spread, place.Options{})

	// Knative takes the result once these are on.
	flags, _ := place.KnativeFlags(service, place.Options{})
	fmt.Println(flags, err)
	// Output: [kubernetes.podspec-topologyspreadconstraints] <nil>
}

// Of two groups of three pods, one must stay whole. Two evictions could break both.
func ExampleBudgets() {
	budget, _ := placement.NewBudget().MinAvailable(intstr.FromInt32(1)).Build()
	budgets, _, err := place.Budgets(testkit.Sample("leaderworkerset"), budget, place.Options{})
	fmt.Println(len(budgets), budgets[0].Spec.MaxUnavailable, err)
	// Output: 1 1 <nil>
}
