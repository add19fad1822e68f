package rollout_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth"
	"github.com/berth/berth/rollout"
)

func ExampleNewPlan() {
	update := rollout.NewPlan().From(1).To(2)
	plan, _ := update.Capacity(2).Build()
	fmt.Println(plan.Stages())
	_, err := update.Capacity(1).Build()
	fmt.Println(err)
	// Output:
	// [1/1@0 1/1@100 0/1@100 0/2@100]
	// no safe rollout from 1 to 2 replicas: pods: needs 2, has 1
}

func ExamplePlanBuilder_Costs() {
	gpus := func(count string) corev1.ResourceList {
		return corev1.ResourceList{"nvidia.com/gpu": resource.MustParse(count)}
	}
	plan, _ := rollout.NewPlan().From(2).To(2).ResourceCapacity(gpus("5")).Costs(gpus("1"), gpus("2")).Build()
	fmt.Println(plan.Stages())
	// Output: [2/1@0 2/1@50 1/1@50 1/2@50 1/2@100 0/2@100]
}

func ExamplePlanBuilder_Check() {
	fmt.Println(rollout.NewPlan().From(1).To(1).Capacity(1).Check([]rollout.Stage{{Old: 1, New: 1}, {Old: 1, New: 1, NewPercent: 100}, {New: 1, NewPercent: 100}}))
	// Output: steps[0]: Invalid value: "1/1@0": pods: needs 2, has 1; steps[1]: Invalid value: "1/1@100": pods: needs 2, has 1
}

func ExampleNext() {
	step, _ := rollout.Next(rollout.Goal{Revision: "v2", MinReplicas: 4}, rollout.State{
		Revisions: []rollout.Revision{
			{Name: "v1", Ready: 4, MinReplicas: 4, MaxReplicas: 4, Percent: 100, Routed: true},
			{Name: "v2", Ready: 1, MinReplicas: 1, MaxReplicas: 1, Routed: true},
		},
		RouteReady: true,
		Capacity:   rollout.PodCapacity(5),
	})
	fmt.Println(step)
	// Output: send 25% of the traffic to v2
}

func ExampleNewPolicy() {
	canary, _ := rollout.NewPolicy().PauseAt(25).Build()
	step, _ := rollout.Next(rollout.Goal{Revision: "v2", MinReplicas: 4, Policy: canary}, rollout.State{
		Revisions: []rollout.Revision{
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
	serving := rollout.Revision{Name: "v1", Ready: 1, MinReplicas: 1, Percent: 100, Routed: true}
	plan, _ := rollout.Preview(rollout.Goal{MinReplicas: 2}, rollout.State{Revisions: []rollout.Revision{serving}, Capacity: rollout.PodCapacity(2)})
	fmt.Println(plan.Stages())
	// Output: [1/1@0 1/1@100 0/1@100 0/2@100]
}

func ExampleNextForDeployment() {
	dip, _ := rollout.NewPolicy().MinReady(3).Build()
	deployment := rollout.Revision{Name: "churn", Ready: 4, MinReplicas: 4, MaxReplicas: 4, Percent: 100}
	step, _ := rollout.NextForDeployment(rollout.Goal{MinReplicas: 4, Policy: dip}, rollout.State{Revisions: []rollout.Revision{deployment}, Capacity: rollout.PodCapacity(4)})
	rolling := step.DeploymentStrategy.RollingUpdate
	fmt.Println(step.Action, step.Pods, rolling.MaxSurge, rolling.MaxUnavailable)
	// Output: create 4 0 1
}

func ExampleQuotaFor() {
	oneGPU := corev1.PodSpec{Containers: []corev1.Container{{
		Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}},
	}}}
	quotas := []corev1.ResourceQuota{{Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{"requests.nvidia.com/gpu": resource.MustParse("6")}}}}
	others := []corev1.Pod{{Spec: oneGPU}}

	left, cost := rollout.QuotaFor(quotas, oneGPU, others).Allowed["nvidia.com/gpu"], rollout.PodCost(oneGPU)["nvidia.com/gpu"]
	fmt.Println(left.Value(), cost.Value())
	// Output: 5 1
}

func ExamplePolicy_MarshalJSON() {
	policy, _ := rollout.NewPolicy().MaxStep(20).PauseAt(40).Build()
	stored, _ := json.Marshal(policy)

	var read rollout.Policy
	err := json.Unmarshal(stored, &read)
	fmt.Println(string(stored), read.MaxStep(), err)
	// Output: {"maxStep":20,"pauseAt":40} 20 <nil>
}

func ExamplePlan_LogValue() {
	log := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey || a.Key == slog.LevelKey {
			return slog.Attr{}
		}
		return a
	}}))
	plan, _ := rollout.NewPlan().From(1).To(1).Capacity(2).Build()
	log.Info("planned", "plan", plan, "policy", rollout.Policy{})
	log.Info("next", "step", rollout.Step{Action: rollout.ActionShift, Revision: "v2", Percent: 25})
	log.Info("noted", "finding", berth.Finding{Code: rollout.CodeNotRead, Field: "nodes", Message: "forbidden", Cure: "grant the right"})
	// Output:
	// msg=planned plan.from=1 plan.minReady=1 plan.outage=false plan.stages="[1/1@0 1/1@100 0/1@100]" policy.strategy=availability policy.maxStep=100
	// msg=next step.doing="send 25% of the traffic to v2" step.action=shift step.revision=v2
	// msg=noted finding.code=not-read finding.field=nodes finding.message=forbidden finding.cure="grant the right"
}

func ExampleSurvey() {
	serving := rollout.Revision{Name: "v1", Ready: 2, MinReplicas: 2, Percent: 100, Routed: true}
	rooms, _ := rollout.Survey(rollout.Goal{MinReplicas: 2}, rollout.State{Revisions: []rollout.Revision{serving}, Capacity: rollout.PodCapacity(3)})
	fmt.Println(rooms[0])
	// Output: capacity: 1 new pod(s) now, 3 once the old have gone; limited by pods
}

func ExampleNeed() {
	serving := rollout.Revision{Name: "v1", Ready: 4, MinReplicas: 4, Percent: 100, Routed: true}
	least, most, _ := rollout.Need(rollout.Goal{MinReplicas: 4}, rollout.State{Revisions: []rollout.Revision{serving}, Capacity: rollout.PodCapacity(20)})
	fmt.Println(least.Pods(), most.Pods())
	// Output: 5 8
}

func ExampleCeiling() {
	fmt.Println(rollout.Ceiling(2, 0), rollout.Ceiling(30, 0), rollout.Ceiling(30, 40))
	// Output: 10 60 40
}

// A StatefulSet of two has the new template, and its partition still protects both pods.
func ExampleNextByPartition() {
	old := rollout.Group{Present: true, Ready: true}
	step, _ := rollout.NextByPartition(rollout.Goal{Revision: "ranker", MinReplicas: 2}, rollout.State{
		Revisions: []rollout.Revision{{Name: "ranker", Ready: 2, MinReplicas: 2, MaxReplicas: 2, Percent: 100}},
		Partition: &rollout.Partition{Groups: []rollout.Group{old, old}, Replicas: 2, At: 2, Unavailable: 1},
	})
	fmt.Println(step)
	// Output: set the partition of ranker to 1
}
