package workload

import (
	"cmp"
	"errors"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Fenceposts returns how far above and below the replicas a strategy goes, as the Deployment controller rounds them.
func Fenceposts(strategy *appsv1.DeploymentStrategy, replicas int) (surge, unavailable int, err error) {
	if strategy.Type == appsv1.RecreateDeploymentStrategyType {
		return 0, replicas, nil
	}
	given, quarter := cmp.Or(strategy.RollingUpdate, &appsv1.RollingUpdateDeployment{}), intstr.FromString("25%")
	surge, surgeErr := intstr.GetScaledValueFromIntOrPercent(cmp.Or(given.MaxSurge, &quarter), replicas, true)
	unavailable, err = intstr.GetScaledValueFromIntOrPercent(cmp.Or(given.MaxUnavailable, &quarter), replicas, false)
	isZero := func(value *intstr.IntOrString) bool { return value != nil && strings.Trim(value.String(), "0%") == "" }
	if cmp.Or(surgeErr, err) != nil || min(surge, unavailable) < 0 || isZero(given.MaxSurge) && isZero(given.MaxUnavailable) {
		return 0, 0, errors.New("maxSurge and maxUnavailable must each be an unquoted number or a percent, and not both 0")
	}
	return min(surge, replicas), min(max(unavailable, 1-surge), replicas), nil
}
