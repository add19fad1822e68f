package config_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/config"
	"github.com/berth/berth/internal/testkit/trial"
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

// serve starts a server, which answers one request to deploy for each body.
func serve(ctx context.Context, restConfig *rest.Config, file []byte, bodies ...string) error {
	settings, err := config.Load(file)
	if err != nil {
		return err
	}
	d, err := driver.New(restConfig, driver.Options{Cluster: settings.Cluster})
	if err != nil {
		return err
	}
	defer d.Close()

	deploy := func(body []byte) error {
		objects, err := manifest.Parse(body)
		if err != nil {
			return err
		}
		return d.Run(ctx, driver.Rollout{Desired: objects[0], Settings: &settings})
	}
	for _, body := range bodies {
		fmt.Println(statusOf(deploy([]byte(body))))
	}
	return nil
}

func statusOf(err error) int {
	var noRoom *rollout.NoFitError
	var aborted *driver.AbortedError
	var blocked *driver.BlockedError
	var undone *driver.UndoneError
	switch {
	case err == nil:
		return http.StatusOK
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return http.StatusUnprocessableEntity
	case errors.As(err, &noRoom), errors.As(err, &aborted), errors.As(err, &blocked):
		return http.StatusConflict
	case errors.As(err, &undone), errors.Is(err, driver.ErrSuperseded), errors.Is(err, driver.ErrDeleted):
		return http.StatusConflict // Someone else has changed the service meanwhile.
	}
	return http.StatusInternalServerError
}

func churn(version, gpus int) string {
	return fmt.Sprintf(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: churn, namespace: ml},
  spec: {template: {spec: {containers: [{image: "churn:%d", resources: {limits: {cpu: 1, memory: 1Gi, nvidia.com/gpu: %d}}}]}}}}`, version, gpus)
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
	restConfig := &rest.Config{Host: server.URL}
	defer server.Close()
	// The deploy path needs no more than the documented rights.
	server.Config.Handler = trial.WithRights(memory, driver.NamespaceRights(), driver.ClusterRights())

	file, _ := os.ReadFile("../examples/testdata/all-settings.yaml")
	fmt.Println(serve(ctx, restConfig, file, churn(1, 1), churn(2, 1), churn(3, 4), "{kind: Service", "{apiVersion: v1, kind: Pod}"))
	budgets, _ := memory.List("ml", rollout.Read{Resource: policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets")})
	fmt.Println(budgets[0].(*unstructured.UnstructuredList).Items[0].Object["spec"])
	// Output:
	// 200
	// 200
	// 409
	// 422
	// 422
	// <nil>
	// map[maxUnavailable:20% selector:map[matchLabels:map[serving.knative.dev/service:churn]]]
}
