package update_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/manifest"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/rollouttest"
	"github.com/berth/berth/rollout/update"
)

// A host that keeps a snapshot of the nodes gives that in place of a capacity.
func ExampleOptions_snapshot() {
	gpus := func(count string) corev1.ResourceList {
		return corev1.ResourceList{"nvidia.com/gpu": resource.MustParse(count)}
	}
	node := corev1.Node{Status: corev1.NodeStatus{Allocatable: gpus("1"), Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
	node.Name, node.Status.Allocatable["pods"], node.Status.Allocatable["cpu"], node.Status.Allocatable["memory"] = "a", resource.MustParse("110"), resource.MustParse("8"), resource.MustParse("32Gi")
	snapshot, _ := gang.NewSnapshot([]corev1.Node{node}, nil, corev1.LabelHostname)

	desired := testkit.Object(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: churn, namespace: ml},
  spec: {template: {spec: {containers: [{image: example.com/churn, resources: {limits: {nvidia.com/gpu: 2}}}]}}}}`)
	observed := []runtime.Object{&schedulingv1.PriorityClassList{}} // There is none, so no pod can preempt.
	turn, _ := update.Next([]update.Service{{Desired: desired}}, observed, rollout.Policy{}, update.Options{Snapshot: snapshot})
	fmt.Println(turn.Step.NoFit.Shortfalls[0])
	// Output: no new pod fits (too little nvidia.com/gpu is free on 1 of 1 node)
}

// roll is the whole loop of a host.
func roll(ctx context.Context, client rest.Interface, desired *unstructured.Unstructured, policy rollout.Policy) error {
	services := []update.Service{{Desired: desired}}
	reads, err := update.Reads(services, update.Options{})
	if err != nil {
		return err
	}
	var turn rollout.Turn
	for ; ; time.Sleep(interval) {
		observed := make([]runtime.Object, len(reads))
		for i, read := range reads {
			observed[i], err = dynamic.New(client).Resource(read.Resource).Namespace(read.In(desired.GetNamespace())).List(ctx, read.Options)
			if err != nil && !read.Skips(err) {
				return err
			}
		}
		turn, err = update.Next(services, observed, policy, update.Options{Now: time.Now(), Stall: turn.Stall})
		if err != nil {
			return err
		}
		if turn.Step.Ends() {
			return turn.Step.Err()
		}
		for _, w := range turn.Writes {
			err := client.Verb(w.Method).AbsPath(w.Path()).SetHeader("Content-Type", w.ContentType()).Body(w.Body).Do(ctx).Error()
			if w.Stale(err) {
				break
			} else if err != nil {
				return err
			}
		}
	}
}

const interval = time.Millisecond

// clientOf has the documented rights. The controllers act once at each of its calls.
func clientOf(memory *rollouttest.Cluster) (_ rest.Interface, stop func()) {
	ticking := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		memory.Tick()
		memory.ServeHTTP(w, r)
	})
	server := httptest.NewServer(trial.WithRights(ticking, driver.NamespaceRights(), driver.ClusterRights()))
	client, _ := rest.UnversionedRESTClientFor(dynamic.ConfigFor(&rest.Config{Host: server.URL, QPS: -1}))
	return client, server.Close
}

func Example_loop() {
	memory := rollouttest.New(rollouttest.Options{})
	client, stop := clientOf(memory)
	defer stop()

	for _, image := range []string{"example.com/churn:1", "example.com/churn:2"} {
		objects, _ := manifest.Parse([]byte(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: churn, namespace: ml},
  spec: {template: {spec: {containers: [{image: "` + image + `"}]}}}}`))
		fmt.Println(roll(context.Background(), client, objects[0], rollout.Policy{}))
	}
	services, _ := memory.List("ml", rollout.Read{Resource: schema.GroupVersionResource{Group: "serving.knative.dev", Version: "v1", Resource: "services"}})
	fmt.Println(unstructured.NestedString(services[0].(*unstructured.UnstructuredList).Items[0].Object, "status", "latestReadyRevisionName"))
	// Output:
	// <nil>
	// <nil>
	// churn-00002 true <nil>
}
