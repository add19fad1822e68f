package config

import (
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/sidecar"
)

// Options is what cannot be read from the workload. Unless it has a cluster, that is the settings' own.
type Options = berth.Options

// Apply tunes and then spreads a serving workload of any known kind, typed or unstructured, all or nothing. Call it after every other change to the object.
func (c Config) Apply(obj runtime.Object, options Options) (berth.Findings, error) {
	options = c.complete(options)
	draft := &object.Draft{Object: obj}
	tuned, err := sidecar.Apply(draft, c.Tuning, options)
	if err != nil {
		return nil, c.locate(err)
	}
	placed, err := placement.Apply(draft, c.Spread, options)
	if err != nil {
		return nil, c.locate(err)
	}
	draft.Keep()
	return append(tuned, placed...), nil
}

// Budgets returns the workload's PodDisruptionBudgets, as [placement.Budgets] does, or none if the settings have no budget. Call it after Apply.
func (c Config) Budgets(obj runtime.Object, options Options) ([]*policyv1.PodDisruptionBudget, berth.Findings, error) {
	if c.Budget == nil {
		return nil, nil, nil
	}
	budgets, findings, err := placement.Budgets(obj, *c.Budget, c.complete(options))
	return budgets, findings, c.locate(err)
}

func (c *Config) complete(options Options) Options {
	if options.Cluster.IsZero() {
		options.Cluster = c.Cluster
	}
	return options
}
