package config

import (
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/placement/place"
	"github.com/berth/berth/sidecar/tune"
)

// Options is what cannot be read from the workload. The zero value suits a new one.
type Options struct {
	// Live is the object as the cluster has it, or nil if it has none. An update needs it, to tell the next revision's name.
	Live runtime.Object
	// Related are the ServingRuntimes and LLMInferenceServiceConfigs that KServe merges into the object.
	Related []runtime.Object
}

// Apply tunes and then spreads a serving workload of any known kind, typed or unstructured, all or nothing. Call it after every other change to the object.
func (c Config) Apply(obj runtime.Object, options Options) (berth.Findings, error) {
	draft, keep := object.Shallow(obj)
	tuned, err := tune.Apply(draft, c.Tuning, tune.Options{Live: options.Live, Related: options.Related, DefaultMode: c.DefaultMode})
	if err != nil {
		return nil, c.locate(err)
	}
	placed, err := place.Apply(draft, c.Spread, c.placing(options))
	if err != nil {
		return nil, c.locate(err)
	}
	keep()
	return append(tuned, placed...), nil
}

// Budgets returns the workload's PodDisruptionBudgets, as [place.Budgets] does, or none if the settings have no budget. Call it after Apply.
func (c Config) Budgets(obj runtime.Object, options Options) ([]*policyv1.PodDisruptionBudget, berth.Findings, error) {
	if c.Budget == nil {
		return nil, nil, nil
	}
	budgets, findings, err := place.Budgets(obj, *c.Budget, c.placing(options))
	return budgets, findings, c.locate(err)
}

func (c *Config) placing(options Options) place.Options {
	return place.Options{Live: options.Live, Related: options.Related, DefaultMode: c.DefaultMode, KnativeFeatures: c.features}
}
