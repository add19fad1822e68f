package rollouttest_test

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
	"github.com/berth/berth/rollout/update"
)

func Example() {
	desired, options := &unstructured.Unstructured{}, update.Options{Capacity: rollout.PodCapacity(2)}
	_ = yaml.Unmarshal([]byte(`
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: churn, namespace: ml}
spec: {template: {spec: {containers: [{image: example.com/churn}]}}}`), desired)
	services := []update.Service{{Desired: desired}}
	reads, _ := update.Reads(services, options)

	cluster := rollouttest.New(rollouttest.Options{Delay: 2})
	for step := (rollout.Step{}); !step.Ends(); cluster.Tick() {
		observed, _ := cluster.List("ml", reads...)
		turn, _ := update.Next(services, observed, rollout.Policy{}, options)
		for _, write := range turn.Writes {
			_ = cluster.Write(write)
		}
		step = turn.Step
	}

	stored, _ := cluster.List("ml", reads[0])
	fmt.Println(unstructured.NestedString(stored[0].(*unstructured.UnstructuredList).Items[0].Object, "status", "latestReadyRevisionName"))
	// Output: churn-00001 true <nil>
}
