package flow

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/platform"
)

var bestFirst = []rollout.Verdict{rollout.VerdictFits, rollout.VerdictDips, rollout.VerdictUnknown, rollout.VerdictStuck}

// Assess says how a rollout to the desired service would fare. The result does not name the service.
func Assess(service Observed) (worst rollout.Assessment) {
	services, err := look(service.Call, service.Lists)
	if err != nil {
		return rollout.Assessment{Verdict: rollout.VerdictUnknown, Reason: err.Error()}
	}
	for _, c := range services[0].Components {
		if own := assess(c); slices.Index(bestFirst, own.Verdict) > slices.Index(bestFirst, worst.Verdict) {
			worst = own
		}
	}
	return worst
}

func assess(c *platform.Component) rollout.Assessment {
	a := rollout.Assessment{Verdict: rollout.VerdictFits, Component: c.Component(), Replicas: c.Goal.MinReplicas}
	// The question is whether a dip is needed, and not whether the workload's strategy allows one.
	if own := c.Goal.DeploymentStrategy; own != nil && own.Type != appsv1.RecreateDeploymentStrategyType {
		c.Goal.DeploymentStrategy = nil
	}
	plan, err := engine.Preview(c.Goal, c.State)
	nameUnit(c, err)
	var noFit *rollout.NoFitError
	switch doubts := doubtsOf(c); {
	case err != nil && !errors.As(err, &noFit):
		a.Verdict, a.Reason = rollout.VerdictUnknown, err.Error()
	case c.State.Nodes == nil:
		a.Verdict, a.Reason = rollout.VerdictUnknown, "the nodes were not read"
	case len(doubts) > 0:
		a.Verdict, a.Reason = rollout.VerdictUnknown, doubts[0].String()
	case noFit != nil:
		a.Verdict, a.Replicas, a.MinReady = rollout.VerdictDips, noFit.From, noFit.WorkingMinReady
		if a.MinReady == 0 {
			a.Verdict = rollout.VerdictStuck
		}
		explain(&a, noFit.Shortfalls, c.Goal.Cost)
	case plan.Outage():
		a.Verdict, a.Reason = rollout.VerdictDips, "its strategy is Recreate"
	case plan.Len() > 0:
		a.Replicas, a.MinReady = plan.Stage(0).Old, plan.MinReady()
		if a.MinReady < c.Stage().Old {
			a.Verdict, a.Reason = rollout.VerdictDips, "its load has added pods, and there is no room to replace those too"
		}
	}
	return a
}

// explain gives an assessment its cure, or the reason for which room is none.
func explain(a *rollout.Assessment, shortfalls []rollout.Shortfall, cost corev1.ResourceList) {
	var cures []string
	for _, short := range shortfalls {
		if short.Source == rollout.SourceController {
			a.Reason = "its controller stops a pod before it starts another"
			return
		}
		missing := short.Need.DeepCopy()
		missing.Sub(short.Have)
		if short.Source == rollout.SourceQuota {
			cures = append(cures, fmt.Sprintf("%s more %s in the quota", &missing, short.Resource))
		} else {
			cures = append(cures, "room on the nodes for "+spelling.Count(int(missing.Value()), "more "+workload.Unit(short.InGroups))+describe(cost))
		}
	}
	a.Shortfalls, a.Cure = shortfalls, strings.Join(cures, ", and ")
}

// describe returns, for example, " of 2 cpu, 1 nvidia.com/gpu".
func describe(cost corev1.ResourceList) string {
	var requests []string
	for _, name := range sorted.Keys(cost) {
		amount := cost[name]
		if name != corev1.ResourcePods && !strings.HasPrefix(string(name), "limits.") && !amount.IsZero() {
			requests = append(requests, fmt.Sprint(&amount, " ", name))
		}
	}
	if requests == nil {
		return ""
	}
	return " of " + strings.Join(requests, ", ")
}
