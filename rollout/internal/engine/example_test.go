package engine_test

import (
	"fmt"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

func ExampleNext() {
	step, _ := engine.Next(engine.Goal{Revision: "v2", MinReplicas: 4}, engine.State{
		Revisions: []engine.Revision{
			{Name: "v1", Ready: 4, MinReplicas: 4, MaxReplicas: 4, Percent: 100, Routed: true},
			{Name: "v2", Ready: 1, MinReplicas: 1, MaxReplicas: 1, Routed: true},
		},
		RouteReady: true,
		Capacity:   rollout.PodCapacity(5),
	})
	fmt.Println(step)
	// Output: send 25% of the traffic to v2
}

func ExampleNext_pause() {
	canary, _ := rollout.NewPolicy().PauseAt(25).Build()
	step, _ := engine.Next(engine.Goal{Revision: "v2", MinReplicas: 4, Policy: canary}, engine.State{
		Revisions: []engine.Revision{
			{Name: "v1", Ready: 4, MinReplicas: 4, MaxReplicas: 4, Percent: 75, Routed: true},
			{Name: "v2", Ready: 1, MinReplicas: 1, MaxReplicas: 1, Percent: 25, Routed: true},
		},
		RouteReady: true,
		Capacity:   rollout.PodCapacity(5),
	})
	fmt.Println(step, step.Ends())
	// Output: paused with 25% of the traffic on v2 true
}

func ExamplePreview() {
	serving := engine.Revision{Name: "v1", Ready: 1, MinReplicas: 1, Percent: 100, Routed: true}
	plan, _ := engine.Preview(engine.Goal{MinReplicas: 2}, engine.State{Revisions: []engine.Revision{serving}, Capacity: rollout.PodCapacity(2)})
	fmt.Println(plan.Stages())
	// Output: [1/1@0 1/1@100 0/1@100 0/2@100]
}

func ExampleNextForDeployment() {
	dip, _ := rollout.NewPolicy().MinReady(3).Build()
	deployment := engine.Revision{Name: "churn", Ready: 4, MinReplicas: 4, MaxReplicas: 4, Percent: 100}
	step, _ := engine.NextForDeployment(engine.Goal{MinReplicas: 4, Policy: dip}, engine.State{Revisions: []engine.Revision{deployment}, Capacity: rollout.PodCapacity(4)})
	rolling := step.DeploymentStrategy.RollingUpdate
	fmt.Println(step.Action, step.Pods, rolling.MaxSurge, rolling.MaxUnavailable)
	// Output: create 4 0 1
}

func ExampleSurvey() {
	serving := engine.Revision{Name: "v1", Ready: 2, MinReplicas: 2, Percent: 100, Routed: true}
	rooms, _ := engine.Survey(engine.Goal{MinReplicas: 2}, engine.State{Revisions: []engine.Revision{serving}, Capacity: rollout.PodCapacity(3)})
	fmt.Println(rooms[0])
	// Output: capacity: room for 1 new pod now, and for 3 once the old ones have gone; limited by pods
}

func ExampleNeed() {
	serving := engine.Revision{Name: "v1", Ready: 4, MinReplicas: 4, Percent: 100, Routed: true}
	least, most, _ := engine.Need(engine.Goal{MinReplicas: 4}, engine.State{Revisions: []engine.Revision{serving}, Capacity: rollout.PodCapacity(20)})
	fmt.Println(least.Pods(), most.Pods())
	// Output: 5 8
}

// A StatefulSet of two has the new template, and its partition still protects both pods.
func ExampleNextByPartition() {
	old := engine.Group{Present: true, Ready: true}
	step, _ := engine.NextByPartition(engine.Goal{Revision: "ranker", MinReplicas: 2}, engine.State{
		Revisions: []engine.Revision{{Name: "ranker", Ready: 2, MinReplicas: 2, MaxReplicas: 2, Percent: 100}},
		Partition: &engine.Partition{Groups: []engine.Group{old, old}, Replicas: 2, At: 2, Unavailable: 1},
	})
	fmt.Println(step)
	// Output: set the partition of ranker to 1
}
