// Package config reads an operator's one settings file into the values of all the other packages, and applies them to a workload in one call.
package config

import (
	"bytes"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/hidden"
	"github.com/berth/berth/internal/tree"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/sidecar"
)

// Config is checked settings. The zero value changes nothing. Any number of goroutines may share one.
type Config struct {
	Spread placement.Spread
	Tuning sidecar.Tuning
	Policy rollout.Policy
	// Cluster and DefaultMode are also what the options of a rollout take.
	Cluster     sidecar.ClusterBuilder
	DefaultMode berth.Mode
	// These are nil unless the file has their keys. AuthCache is AuthService's environment.
	Budget    *placement.Budget
	Gateway   *sidecar.Gateway
	AuthCache []corev1.EnvVar

	source []byte
	// features is Knative's config-features, or nil.
	features map[string]string
}

// Load reads and checks a file of YAML or JSON. An error names each key as the file spells it, with its line, and so does one of [Config.Apply].
func Load(data []byte) (Config, error) {
	settings, err := berth.ParseSettings(data)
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
	return check.Error(tree.InSource(check.Problems(err), c.source)...)
}

// Of checks settings that are a part of a host's own configuration, and so have no lines.
func Of(settings berth.Settings) (Config, error) {
	sections, problems := tree.SplitSettings(settings)
	var errs [6]error
	c := Config{Cluster: sidecar.ClusterFromSettings(settings)}
	c.Spread, errs[0] = placement.FromSettings(settings).Build()
	c.Tuning, errs[1] = sidecar.FromSettings(settings).Build()
	c.Policy, errs[2] = policyOf(sections.Rollout)
	c.Budget, errs[3] = budgetOf(sections.Budget)
	c.AuthCache, errs[4] = authCacheOf(sections.AuthCache)
	if sections.Gateway != nil {
		c.Gateway = new(sidecar.Gateway)
		*c.Gateway, errs[5] = sidecar.GatewayFromSettings(settings).Build()
	}
	for _, err := range errs {
		problems = append(problems, check.Problems(err)...)
	}
	if mode := sections.Cluster.DefaultMode; mode != "" {
		var err error
		if c.DefaultMode, err = berth.ParseMode(tree.Word(mode, tree.ModeWords...)); err != nil {
			problems = append(problems, field.Invalid(field.NewPath("cluster", "defaultMode"), mode, check.Problems(err)[0].Detail))
		}
	}
	cluster, err := c.Cluster.Build()
	c.features = hidden.Of(cluster).Features
	return check.Built(c, append(problems, check.Problems(err)...))
}

func policyOf(section any) (policy rollout.Policy, _ error) {
	// These are the keys of a Policy's JSON that are not for one rollout only.
	var f struct {
		MinReady      *int             `json:"minReady"`
		MaxStep       *int             `json:"maxStep"`
		Strategy      rollout.Strategy `json:"strategy"`
		AllowDowntime bool             `json:"allowDowntime"`
		PauseAt       *int             `json:"pauseAt"`
	}
	path := field.NewPath("rollout")
	if problems := tree.DecodeSettings(section, &f, path); len(problems) > 0 {
		return policy, check.Error(problems...)
	}
	f.Strategy = tree.Word(f.Strategy, rollout.StrategyAvailability, rollout.StrategyResourceUtil)
	text, _ := json.Marshal(f) // It is plain data.
	err := policy.UnmarshalJSON(text)
	return policy, check.Error(check.Under(path, err)...)
}

// bound takes any value, so that the budget's own check names what is wrong with it.
type bound intstr.IntOrString

func (b *bound) UnmarshalJSON(data []byte) error {
	*b = bound(intstr.Parse(string(bytes.Trim(data, `"`))))
	return nil
}

func budgetOf(section any) (*placement.Budget, error) {
	var f struct {
		MinAvailable   *bound   `json:"minAvailable"`
		MaxUnavailable *bound   `json:"maxUnavailable"`
		SelectAlso     []string `json:"selectAlso"`
	}
	path := field.NewPath("budget")
	problems := tree.DecodeSettings(section, &f, path)
	b := placement.NewBudget().SelectAlso(f.SelectAlso...)
	switch {
	case section == nil || len(problems) > 0:
		return nil, check.Error(problems...)
	case f.MinAvailable != nil && f.MaxUnavailable != nil:
		return nil, check.Error(field.Forbidden(path.Child("maxUnavailable"), "give it or minAvailable, not both"))
	case f.MinAvailable != nil:
		b = b.MinAvailable(intstr.IntOrString(*f.MinAvailable))
	case f.MaxUnavailable != nil:
		b = b.MaxUnavailable(intstr.IntOrString(*f.MaxUnavailable))
	}
	budget, err := b.Build()
	return &budget, check.Error(check.Under(path, err)...)
}

func authCacheOf(section any) ([]corev1.EnvVar, error) {
	var f struct {
		Lifetime string `json:"lifetime"`
	}
	path := field.NewPath("authCache")
	if problems := tree.DecodeSettings(section, &f, path); section == nil || len(problems) > 0 {
		return nil, check.Error(problems...)
	}
	lifetime, err := time.ParseDuration(f.Lifetime)
	if err != nil {
		return nil, check.Error(field.Invalid(path.Child("lifetime"), f.Lifetime, "must be a duration with its unit, such as 5m"))
	}
	environment, err := sidecar.AuthCache(lifetime)
	return environment, check.Error(check.Under(path, err)...)
}
