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
