package config_test

import (
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/config"
	"github.com/berth/berth/manifest"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/rollouttest"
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
	settings, err := config.Of(config.Settings{"rollout": map[string]any{"maxStep": 20}})
	fmt.Println(settings.Policy.MaxStep(), err)
	// Output: 20 <nil>
}

func deploy(ctx context.Context, cluster *rest.Config, file []byte, desired *unstructured.Unstructured) error {
	// A server does this part once, at start-up.
	settings, err := config.Load(file)
	if err != nil {
		return err
	}
	d, err := driver.New(cluster, driver.Options{})
	if err != nil {
		return err
	}
	defer d.Close()

	return d.Run(ctx, driver.Rollout{Desired: desired, Settings: &settings})
}

// A server's deploy path, against a cluster in memory.
func Example_server() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	memory := rollouttest.New(rollouttest.Options{})
	nodes, _ := manifest.Parse([]byte(`
apiVersion: v1
kind: Node
metadata: {name: a, labels: {topology.kubernetes.io/zone: east}}
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110, nvidia.com/gpu: 3}
  conditions: [{type: Ready, status: "True"}]`))
	_ = memory.Apply(nodes[0])

	server := httptest.NewServer(memory)
	go func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			memory.Tick()
		}
	}()
	cluster := &rest.Config{Host: server.URL}
	defer server.Close()

	file, _ := os.ReadFile("../examples/testdata/all-settings.yaml")
	for _, version := range []string{"1", "2"} {
		objects, _ := manifest.Parse([]byte(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: churn, namespace: ml},
  spec: {template: {spec: {containers: [{image: "churn:` + version + `", resources: {limits: {cpu: 1, memory: 1Gi, nvidia.com/gpu: 1}}}]}}}}`))
		fmt.Println(deploy(ctx, cluster, file, objects[0]))
	}
	budgets, _ := memory.List("ml", rollout.Read{Resource: policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets")})
	fmt.Println(budgets[0].(*unstructured.UnstructuredList).Items[0].Object["spec"])
	// Output:
	// <nil>
	// <nil>
	// map[maxUnavailable:20% selector:map[matchLabels:map[serving.knative.dev/service:churn]]]
}
