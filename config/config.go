// Package config reads an operator's one settings file into the values of all the other packages.
//
// [Load] reads the file, and [Of] takes the same [Settings] from a host's own configuration. [Config.Apply] then tunes
// and spreads a workload in one call, and [Config.Budgets] makes its PodDisruptionBudgets.
package config

import (
	"bytes"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/sidecar"
)

// Config is checked settings. The zero value changes nothing. Any number of goroutines may share one.
type Config struct {
	Spread placement.Spread
	Tuning sidecar.Tuning
	Policy rollout.Policy
	// Cluster is also what the options of every other package take.
	Cluster berth.Cluster
	// These are nil unless the file has their keys. AuthCache is AuthService's environment.
	Budget    *placement.Budget
	Gateway   *sidecar.Gateway
	AuthCache []corev1.EnvVar

	source []byte
}

// Load reads and checks a file of YAML or JSON. An error names each key as the file spells it, with its line, and so does one of [Config.Apply].
func Load(data []byte) (Config, error) {
	settings, err := parseSettings(data)
	if err != nil {
		return Config{}, err
	}
	c, err := Of(settings)
	c.source = bytes.Clone(data)
	return c, c.locate(err)
}

func (c *Config) locate(err error) error {
	if err == nil || c.source == nil {
		return err
	}
	return check.Error(inSource(check.Problems(err), c.source)...)
}

// Of checks settings that are a part of a host's own configuration, and so have no lines.
func Of(settings Settings) (Config, error) {
	s, problems := sectionsOf(settings)
	var c Config
	var errs [7]error
	c.Cluster, errs[0] = clusterOf(s.Cluster)
	c.Spread, errs[1] = spreadOf(s.SelectBy, s.Constraints, c.Cluster)
	c.Tuning, errs[2] = tuningOf(s.Sidecar, c.Cluster)
	c.Policy, errs[3] = policyOf(s.Rollout)
	c.Budget, errs[4] = budgetOf(s.Budget)
	c.AuthCache, errs[5] = authCacheOf(s.AuthCache)
	c.Gateway, errs[6] = gatewayOf(s.Gateway)
	for _, err := range errs {
		problems = append(problems, check.Problems(err)...)
	}
	return check.Built(c, problems)
}
