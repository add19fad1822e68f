package driver_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/manifest"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/rollouttest"
	"github.com/berth/berth/rollout/update"
)

// model returns a Knative Service whose pods take one GPU each.
func model(name string, version, replicas int) runtime.Object {
	return trial.Model(trial.Knative, name, version, replicas)
}

// inMemory returns the config of a cluster that runs the objects on a node with so many GPUs. It grants only the documented rights.
func inMemory(gpus int, objects ...runtime.Object) (_ *rest.Config, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	cluster := rollouttest.New(rollouttest.Options{})
	_ = cluster.Apply(append(objects, trial.GPUNode("a", gpus))...)
	for range 20 {
		cluster.Tick()
	}

	var controllers pace
	server := httptest.NewServer(trial.WithRights(controllers.around(cluster), driver.NamespaceRights(), driver.RouterRights(), driver.ClusterRights()))
	go func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			controllers.tick(cluster)
		}
	}()
	return &rest.Config{Host: server.URL}, func() { cancel(); server.CloseClientConnections(); server.Close() }
}

func Example() {
	roll := func(ctx context.Context, restConfig *rest.Config, file []byte) error {
		objects, err := manifest.Parse(file)
		if err != nil {
			return err
		}
		d, err := driver.New(restConfig, driver.Options{})
		if err != nil {
			return err
		}
		return d.Run(ctx, driver.Rollout{Desired: objects[0], OnEvent: func(e driver.Event) {
			if e.Step.Action != rollout.ActionWait {
				fmt.Println(e)
			}
		}})
	}
	file, _ := os.ReadFile("../../examples/testdata/churn.yaml")
	for _, gpus := range []int{3, 2} {
		cluster, stop := inMemory(gpus, model("churn", 1, 2))
		fmt.Println(roll(context.Background(), cluster, file))
		stop()
	}
	// Output:
	// scale churn-00001 to 2 pods [stage 0 of 6: 2 old, 0 new, 0% on the new]
	// create the new revision with 1 pod [stage 0 of 6: 2 old, 0 new, 0% on the new]
	// scale churn-00002 to 1 pod [stage 0 of 6: 2 old, 0 new, 0% on the new]
	// send 50% of the traffic to churn-00002 [stage 1 of 6: 2 old, 1 new, 0% on the new]
	// scale churn-00001 to 1 pod [stage 2 of 6: 2 old, 1 new, 50% on the new]
	// scale churn-00002 to 2 pods [stage 3 of 6: 1 old, 1 new, 50% on the new]
	// send 100% of the traffic to churn-00002 [stage 4 of 6: 1 old, 2 new, 50% on the new]
	// stop all pods of churn-00001 [stage 5 of 6: 1 old, 2 new, 100% on the new]
	// give churn-00002 its final settings [stage 6 of 6: 0 old, 2 new, 100% on the new]
	// give churn-00001 its final settings [stage 6 of 6: 0 old, 2 new, 100% on the new]
	// give churn its final settings [stage 6 of 6: 0 old, 2 new, 100% on the new]
	// done [stage 6 of 6: 0 old, 2 new, 100% on the new]
	// <nil>
	// blocked: no safe rollout from 2 to 2 replicas: no new pod fits beside 2 old pods (no nvidia.com/gpu is free on 1 of 1 node); free room for 1 more pod, or lower minReady to 1 [2 old, 0 new, 0% on the new]
	// blocked: no safe rollout from 2 to 2 replicas: no new pod fits beside 2 old pods (no nvidia.com/gpu is free on 1 of 1 node); free room for 1 more pod, or lower minReady to 1
}

func ExampleDriver_Preview() {
	config, stop := inMemory(2, model("churn", 1, 1))
	defer stop()
	d, _ := driver.New(config, driver.Options{})
	ended := make(chan error)
	answer := func(ctx context.Context, r driver.Rollout) error {
		preview, err := d.Preview(ctx, r)
		if err != nil {
			return err
		}
		go func() { ended <- d.Run(context.WithoutCancel(ctx), r) }()
		fmt.Println(preview.Plans[0].Plan.Stages(), preview.Next.Step)
		return nil
	}
	if answer(context.Background(), driver.Rollout{Desired: model("churn", 2, 2)}) == nil {
		fmt.Println(<-ended)
	}
	// Output:
	// [1/1@0 1/1@100 0/1@100 0/2@100] scale churn-00001 to 1 pod
	// <nil>
}

func ExampleRollout_policy() {
	config, stop := inMemory(2, model("churn", 1, 2))
	defer stop()
	d, _ := driver.New(config, driver.Options{})
	ctx, desired := context.Background(), model("churn", 2, 2)

	policy, _ := rollout.NewPolicy().MinReady(1).Build()
	err := d.Run(ctx, driver.Rollout{Desired: desired, Policy: policy})

	fmt.Println(err)
	// Output: <nil>
}

func ExampleRollout_check() {
	config, stop := inMemory(3, model("churn", 1, 2))
	defer stop()
	d, _ := driver.New(config, driver.Options{})
	ctx, desired, hold := context.Background(), model("churn", 2, 2), time.Millisecond
	errorRateIsLow := func(context.Context, driver.Event) error { return errors.New("7% of the requests failed") }

	policy, _ := rollout.NewPolicy().MaxStep(20).Build()
	err := d.Run(ctx, driver.Rollout{Desired: desired, Policy: policy, Hold: hold, Check: errorRateIsLow})

	fmt.Println(err)
	// Output: aborted: the check failed with 20% of the traffic on the new version: 7% of the requests failed
}

func ExampleDriver_HTTPRoute() {
	config, stop := inMemory(4, model("api-1", 1, 1), model("enricher-1", 1, 1), httpRoute("{backendRefs: [{name: api-1, port: 80}]}", ""))
	defer stop()
	d, _ := driver.New(config, driver.Options{})
	ctx, api, enricher, settle := context.Background(), model("api-2", 2, 1), model("enricher-2", 2, 1), time.Millisecond

	err := d.Run(ctx, driver.Rollout{
		Services: []update.Service{{Desired: api, Replaces: "api-1"}, {Desired: enricher, Replaces: "enricher-1"}},
		Router:   d.HTTPRoute(driver.Route{Namespace: "ml", Name: "front", Backends: []driver.Backend{{Old: "api-1", New: "api-2"}}, Settle: settle}),
	})

	fmt.Println(err)
	// Output: <nil>
}

func ExampleDriver_VirtualService() {
	config, stop := inMemory(2, model("churn-1", 1, 1), testkit.Object(`{apiVersion: networking.istio.io/v1beta1, kind: VirtualService, metadata: {name: front, namespace: ml},
  spec: {hosts: [front], http: [{route: [{destination: {host: churn-1}}]}]}}`))
	defer stop()
	d, _ := driver.New(config, driver.Options{})

	fmt.Println(d.Run(context.Background(), driver.Rollout{
		Services: []update.Service{{Desired: model("churn-2", 2, 1), Replaces: "churn-1"}},
		Router:   d.VirtualService(driver.Route{Namespace: "ml", Name: "front", Backends: []driver.Backend{{Old: "churn-1", New: "churn-2"}}, Settle: time.Millisecond}),
	}))
	// Output: <nil>
}

// An abort applies to every later Run of that version, until it is lifted.
func ExampleDriver_Abort() {
	config, stop := inMemory(3, model("churn", 1, 2))
	defer stop()
	d, _ := driver.New(config, driver.Options{})
	ctx, r := context.Background(), driver.Rollout{Desired: model("churn", 2, 2)}
	canary, _ := rollout.NewPolicy().PauseAt(50).Build()
	_ = d.Run(ctx, driver.Rollout{Desired: r.Desired, Policy: canary})

	fmt.Println(d.Abort(ctx, r), d.Run(ctx, r))
	fmt.Println(d.Resume(ctx, r), d.Run(ctx, r))
	// Output:
	// <nil> aborted: by request
	// <nil> <nil>
}

// A paused Run waits until somebody resumes it.
func ExampleDriver_Pause() {
	config, stop := inMemory(3, model("churn", 1, 2))
	defer stop()
	d, _ := driver.New(config, driver.Options{})
	ctx, r := context.Background(), driver.Rollout{Desired: model("churn", 2, 2)}
	_ = d.Pause(ctx, r)

	fmt.Println(d.Run(ctx, driver.Rollout{Desired: r.Desired, OnEvent: func(e driver.Event) {
		if e.Step.Action == rollout.ActionPaused {
			fmt.Println(e.Step)
			_ = d.Resume(ctx, r)
		}
	}}))
	// Output:
	// paused with 0% of the traffic on the new revision
	// <nil>
}

// A host makes this call when it starts, so that no rollout stays as a crash has left it.
func ExampleDriver_PutBack() {
	config, stop := inMemory(3, model("churn", 1, 2))
	defer stop()
	d, _ := driver.New(config, driver.Options{})
	ctx := context.Background()

	found, err := d.PutBack(ctx, driver.Sweep{Namespace: "ml"})
	for _, abandoned := range found {
		slog.Warn("a rollout had no driver", "services", abandoned.Services, "since", abandoned.LastDriven, "error", abandoned.Err)
	}

	fmt.Println(len(found), err)
	// Output: 0 <nil>
}

func ExampleDriver_Warm() {
	config, stop := inMemory(2, model("churn", 1, 1))
	defer stop()
	ctx := context.Background()
	d, _ := driver.New(config, driver.Options{})

	defer d.Close()
	if err := d.Warm(ctx); err != nil {
		slog.Warn("the first rollout will have to read the cluster", "error", err)
	}

	preview, err := d.Preview(ctx, driver.Rollout{Desired: model("churn", 2, 1)})
	fmt.Println(preview.Next.Room[0].Now, err)
	// Output: 1 <nil>
}

func ExampleForClient() {
	config, stop := inMemory(1)
	defer stop()
	config.QPS, config.Burst = 100, 100 // The default of 5 calls a second would slow each step.
	client, _ := dynamic.NewForConfig(config)

	fmt.Println(driver.ForClient(client, driver.Options{}).Run(context.Background(), driver.Rollout{Desired: model("churn", 1, 1)}))
	// Output: <nil>
}

func ExampleNamespaceRights() {
	role := rbacv1.Role{Rules: append(driver.NamespaceRights(), driver.RouterRights()...)}
	clusterRole := rbacv1.ClusterRole{Rules: driver.ClusterRights()}
	fmt.Println(role.Rules[0].Verbs, role.Rules[0].Resources)
	fmt.Println(clusterRole.Rules[0].Verbs, clusterRole.Rules[0].Resources)
	// Output:
	// [list watch] [pods resourcequotas limitranges persistentvolumeclaims events]
	// [list watch] [nodes namespaces persistentvolumes pods]
}

// An operator takes one step at each reconcile.
func ExampleDriver_Step() {
	cluster, stop := inMemory(3, model("churn", 1, 2))
	defer stop()
	d, _ := driver.New(cluster, driver.Options{Poll: 20 * time.Millisecond})
	defer d.Close()
	ctx, desired := context.Background(), model("churn", 2, 2)
	var conditions []metav1.Condition
	reconcile := func(generation int64) (requeueAfter time.Duration) {
		progress := d.Step(ctx, driver.Rollout{Desired: desired, FieldManager: "model-operator"})
		meta.SetStatusCondition(&conditions, progress.Condition("RolledOut", generation))
		return progress.After
	}
	for after := reconcile(2); after > 0; after = reconcile(2) {
		time.Sleep(after)
	}
	fmt.Println(conditions[0].Status, conditions[0].Message)
	// Output: True the manifest runs
}

// Another tool is to apply this Deployment, and two GPUs are free.
func ExampleDriver_Prepare() {
	cluster, stop := inMemory(5, trial.Model(trial.Deployment, "churn", 1, 3))
	defer stop()
	d, _ := driver.New(cluster, driver.Options{})
	defer d.Close()
	desired := trial.Model(trial.Deployment, "churn", 2, 3)
	_, err := d.Prepare(context.Background(), rollout.Policy{}, desired)
	fmt.Println(testkit.At(desired.Object, "spec", "strategy", "rollingUpdate"), err)
	// Output: map[maxSurge:2 maxUnavailable:0] <nil>
}
