package platform

import (
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

// SteeredError says that a manifest steers its own update, as by a partition or a canary's percent, or is otherwise none to stage.
type SteeredError struct{ error }

// besideOldPods is inOneWrite for what takes no strategy. It is named in the refusal.
func (c *Component) besideOldPods(what string) (engine.OneWrite, error) {
	err := engine.FitsBeside(c.Goal, c.State)
	var noFit *rollout.NoFitError
	if errors.As(err, &noFit) && noFit.From > 0 {
		err = fmt.Errorf("%s starts all new pods beside the old, and takes no strategy, so it needs more room or a rollout in steps: %w", what, err)
	}
	return engine.OneWrite{}, err
}

// SetStrategy writes a rolling strategy into a form of the component's service.
func SetStrategy(t workload.Template, strategy *appsv1.DeploymentStrategy) {
	if !t.HasPartition() {
		t.Strategy().Set(strategy)
		return
	}
	t.Strategy().Field("type").Set("RollingUpdate")
	rolling := t.Strategy().Field(t.Kind.Update.Rolling)
	rolling.Field("maxSurge").Set(strategy.RollingUpdate.MaxSurge)
	rolling.Field("maxUnavailable").Set(strategy.RollingUpdate.MaxUnavailable)
}
