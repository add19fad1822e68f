package rollout

import (
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

// DeploymentStrategy is for a rollout that the Deployment controller carries out,
// as in KServe's RawDeployment mode. It returns the strategy that keeps minReady
// within the capacity, and the replicas to hold meanwhile: shrink to that count
// before changing the template, and grow after. If there is none, the error is a
// [*NoFitError].
//
// That controller does not count terminating pods, so a replacement may wait as
// Pending, or be refused by the quota and tried again, until one has exited.
func DeploymentStrategy(goal Goal, state State) (appsv1.DeploymentStrategy, int, error) {
	if goal.Policy.abort || goal.Policy.pauseAt.given || goal.Policy.maxStep.or(100) < 100 {
		return appsv1.DeploymentStrategy{}, 0, check.Error(field.Forbidden(field.NewPath("policy"),
			"a Deployment's traffic follows its pods, so it has no largest step, pause or abort; to go back, roll out the earlier manifest"))
	}
	if err := validate(&goal, &state); err != nil {
		return appsv1.DeploymentStrategy{}, 0, err
	}
	state.KServe = false
	m := move{goal: goal, state: state}
	m.cast()
	t := m.transition(nil)
	replicas := min(t.from, t.to)
	switch {
	case t.from == 0 && t.endsFit(), m.outage(&t):
		return appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}, max(replicas, 1), nil
	case !t.worksAt(t.minReady):
		return appsv1.DeploymentStrategy{}, 0, t.refusal()
	}
	// The surge must fit beside a full set of either revision.
	surge := intstr.FromInt32(int32(min(replicas, t.room.mostNew(replicas, false), t.room.mostOld(replicas, false))))
	unavailable := intstr.FromInt32(int32(replicas - t.minReady))
	return appsv1.DeploymentStrategy{
		Type:          appsv1.RollingUpdateDeploymentStrategyType,
		RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: &surge, MaxUnavailable: &unavailable},
	}, replicas, nil
}
