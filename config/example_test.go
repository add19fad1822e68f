package config_test

import (
	"fmt"

	"github.com/berth/berth"
	"github.com/berth/berth/config"
	"github.com/berth/berth/manifest"
)

func Example() {
	file := []byte("budget: {maxUnavailable: 1}\nsidecar: {autoscaling: {minScale: 2}}")
	objects, _ := manifest.Parse([]byte(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: churn}, spec: {template: {spec: {containers: [{image: churn}]}}}}`))
	desired := objects[0]

	settings, err := config.Load(file)
	if err != nil {
		panic(err)
	}
	findings, err := settings.Apply(desired, config.Options{})

	budgets, _, _ := settings.Budgets(desired, config.Options{})
	fmt.Println(desired.Object["spec"], findings, err)
	fmt.Println(budgets[0].Name, budgets[0].Spec.Selector.MatchLabels)
	// Output:
	// map[template:map[metadata:map[annotations:map[autoscaling.knative.dev/min-scale:2]] spec:map[containers:[map[image:churn]]]]] [] <nil>
	// churn map[serving.knative.dev/service:churn]
}

func ExampleLoad() {
	_, err := config.Load([]byte("rollout:\n  max_step: 120"))
	fmt.Println(err)
	// Output: rollout.max_step: Invalid value: 120: must be between 1 and 100 (line 2)
}

func ExampleOf() {
	settings, err := config.Of(berth.Settings{"rollout": map[string]any{"maxStep": 20}})
	fmt.Println(settings.Policy.MaxStep(), err)
	// Output: 20 <nil>
}
