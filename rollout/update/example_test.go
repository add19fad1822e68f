package update_test

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
	"github.com/berth/berth/rollout/update"
)

// Two services take over from two others, with room for one more pod of each.
func ExampleNext() {
	model := func(name string, version, replicas int) runtime.Object {
		return trial.Model(trial.Knative, name, version, replicas)
	}
	cluster := rollouttest.New(rollouttest.Options{})
	_ = cluster.Apply(model("router-1", 1, 2), model("enricher-1", 1, 4))
	for range 10 {
		cluster.Tick()
	}

	services := []update.Service{{Desired: model("router-2", 2, 2), Replaces: "router-1"}, {Desired: model("enricher-2", 2, 4), Replaces: "enricher-1"}}
	options := update.Options{SkipRoom: true, Capacity: rollout.PodCapacity(8)}
	reads, _ := update.Reads(services, options)
	for turn := (rollout.Turn{}); !turn.Step.Ends(); cluster.Tick() {
		observed, _ := cluster.List("ml", reads...)
		turn, _ = update.Next(services, observed, rollout.Policy{}, options)
		for _, write := range turn.Writes {
			_ = cluster.Write(write)
		}
		if turn.NewPercent != options.NewPercent {
			options.NewPercent = turn.NewPercent
			fmt.Println("set the router to", turn.NewPercent)
		}
	}
	// Output:
	// set the router to 25
	// set the router to 50
	// set the router to 75
	// set the router to 100
}

func ExamplePreview() {
	cluster := rollouttest.New(rollouttest.Options{})
	_ = cluster.Apply(trial.Model(trial.Knative, "router", 1, 1))
	for range 10 {
		cluster.Tick()
	}

	services, options := []update.Service{{Desired: trial.Model(trial.Knative, "router", 2, 2)}}, update.Options{SkipRoom: true, Capacity: rollout.PodCapacity(2)}
	reads, _ := update.Reads(services, options)
	observed, _ := cluster.List("ml", reads...)
	plans, _ := update.Preview(services, observed, rollout.Policy{}, options)
	fmt.Println(plans[0].Service, plans[0].Plan.Stages())
	// Output: router [1/1@0 1/1@100 0/1@100 0/2@100]
}

func ExampleDryRuns() {
	ask := func(ctx context.Context, client rest.Interface, services []update.Service, observed []runtime.Object) error {
		dryRuns, err := update.DryRuns(services, observed, update.Options{})
		if err != nil {
			return err
		}
		for _, d := range dryRuns {
			answer := client.Verb(d.Method).RequestURI(d.URI()).SetHeader("Content-Type", d.ContentType()).Body(d.Body).Do(ctx)
			if err := d.Refusal(answer.Error()); err != nil {
				return err
			}
		}
		return nil
	}
	client, stop := clientOf(rollouttest.New(rollouttest.Options{}))
	defer stop()
	desired := trial.Model(trial.Knative, "churn", 1, 1)
	fmt.Println(ask(context.Background(), client, []update.Service{{Desired: desired}}, nil))

	_ = unstructured.SetNestedSlice(desired.Object, []any{}, "spec", "template", "spec", "containers")
	fmt.Println(ask(context.Background(), client, []update.Service{{Desired: desired}}, nil) != nil)
	// Output:
	// <nil>
	// true
}
