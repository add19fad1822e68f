package driver_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/rollouttest"
	"github.com/berth/berth/rollout/update"
)

// model returns a Knative Service whose pods take one GPU each.
func model(name string, version, replicas int) runtime.Object {
	return trial.Model(trial.Knative, name, version, replicas)
}

// inMemory returns the config of a cluster that runs the objects on a node with so many GPUs.
func inMemory(gpus int, objects ...runtime.Object) (_ *rest.Config, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	cluster := rollouttest.New(rollouttest.Options{})
	_ = cluster.Apply(append(objects, trial.GPUNode("a", gpus))...)
	for range 20 {
		cluster.Tick()
	}

	server := httptest.NewServer(cluster)
	go func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			cluster.Tick()
		}
	}()
	config := &rest.Config{Host: server.URL}

	return config, func() { cancel(); server.Close() }
}

func Example() {
	config, stop := inMemory(2, model("churn", 1, 1))
	defer stop()
	deploy := func(ctx context.Context, desired runtime.Object) error {
		d, err := driver.New(config, driver.Options{})
		if err != nil {
			return err
		}
		return d.Run(ctx, driver.Rollout{Desired: desired, OnEvent: func(e driver.Event) { slog.Debug("rollout", "at", e) }})
	}
	fmt.Println(deploy(context.Background(), model("churn", 2, 2)))
	fmt.Println(deploy(context.Background(), model("churn", 3, 3)))
	// Output:
	// <nil>
	// blocked: no safe rollout from 2 to 3 replicas: the nodes hold 2 new pod(s) beside 0 old, and must hold 3 (1 of 1 node(s): too little nvidia.com/gpu)
}

func ExampleDriver_Preview() {
	config, stop := inMemory(2, model("churn", 1, 1))
	defer stop()
	d, _ := driver.New(config, driver.Options{})
	preview, err := d.Preview(context.Background(), driver.Rollout{Desired: model("churn", 2, 2)})
	fmt.Println(preview.Plans[0].Plan.Stages(), err)
	// Output: [1/1@0 1/1@100 0/1@100 0/2@100] <nil>
}

func ExampleRollout_check() {
	config, stop := inMemory(3, model("churn", 1, 2))
	defer stop()
	d, _ := driver.New(config, driver.Options{})
	ctx, desired, hold := context.Background(), model("churn", 2, 2), time.Millisecond
	errorRateIsLow := func(context.Context, driver.Event) error { return errors.New("7% of the requests failed") }

	policy, _ := rollout.NewPolicy().MaxStep(20).Build()
	err := d.Run(ctx, driver.Rollout{Desired: desired, Policy: policy, Hold: hold, Check: errorRateIsLow, GoBack: true})

	fmt.Println(err)
	// Output: aborted: the check failed with 20% of the traffic on the new version: 7% of the requests failed
}

func ExampleDriver_HTTPRoute() {
	config, stop := inMemory(4, model("router-1", 1, 1), model("enricher-1", 1, 1), httpRoute("{backendRefs: [{name: router-1, port: 80}]}", ""))
	defer stop()
	d, _ := driver.New(config, driver.Options{})
	ctx, router, enricher, settle := context.Background(), model("router-2", 2, 1), model("enricher-2", 2, 1), time.Millisecond

	err := d.Run(ctx, driver.Rollout{
		Services: []update.Service{{Desired: router, Replaces: "router-1"}, {Desired: enricher, Replaces: "enricher-1"}},
		Router:   d.HTTPRoute(driver.Route{Namespace: "ml", Name: "front", Backends: []driver.Backend{{Old: "router-1", New: "router-2"}}, Settle: settle}),
	})

	fmt.Println(err)
	// Output: <nil>
}
