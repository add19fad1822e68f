package config

import (
	"encoding/json"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/rollout"
)

func policyOf(section any) (policy rollout.Policy, _ error) {
	// These are the keys of a Policy's JSON that are not for one rollout only.
	var f struct {
		MinReady      *int             `json:"minReady"`
		MaxStep       *int             `json:"maxStep"`
		Strategy      rollout.Strategy `json:"strategy"`
		AllowDowntime bool             `json:"allowDowntime"`
		PauseAt       *int             `json:"pauseAt"`
		Patience      scalar           `json:"patience"`
	}
	path := field.NewPath("rollout")
	if problems := decode.Settings(section, &f, path); len(problems) > 0 {
		return policy, check.Error(problems...)
	}
	f.Strategy = spelling.Word(f.Strategy, rollout.StrategyAvailability, rollout.StrategyResourceUtil)
	f.Patience = scalar(strings.ToLower(string(f.Patience)))
	text, _ := json.Marshal(f) // It is plain data.
	err := policy.UnmarshalJSON(text)
	return policy, inSection(path, err, nil)
}
