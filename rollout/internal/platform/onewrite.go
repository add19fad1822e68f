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

// InOneWrite returns what a component whose template changes needs if another tool writes it, or why that update would hang.
func (c *Component) InOneWrite() (engine.OneWrite, error) {
	switch {
	case !c.InPlace || c.IsMultiNode():
		return engine.OneWrite{}, c.needsSteps(engine.FitsBeside(c.Goal, c.State))
	case c.HasPartition() && c.Kind.Update.Surges == nil:
		return engine.OneWrite{}, engine.FitsInPlace(c.Goal, c.State)
	}
	return engine.FastestStrategy(c.Goal, c.State)
}

func (c *Component) needsSteps(err error) error {
	var noFit *rollout.NoFitError
	if !errors.As(err, &noFit) || noFit.From == 0 {
		return err
	}
	what := "a Knative Service"
	if c.IsMultiNode() {
		what = "a multi-node predictor"
	} else if c.Kind == workload.InferenceService {
		what = "a Serverless InferenceService"
	}
	return fmt.Errorf("%s starts all new pods beside the old, and takes no strategy, so it needs more room or a rollout in steps: %w", what, err)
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
