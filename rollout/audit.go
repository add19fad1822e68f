package rollout

import "github.com/berth/berth"

// Verdict says whether a workload's pods could be replaced by others like them, in the room that there is now.
type Verdict string

// The verdicts.
const (
	// VerdictFits: all its ready pods can be kept ready.
	VerdictFits Verdict = "fits"
	// VerdictDips: only with fewer ready pods for a while.
	VerdictDips Verdict = "dips"
	// VerdictStuck: only with an outage, or not at all.
	VerdictStuck Verdict = "stuck"
	// VerdictUnknown: the room is not certain, or the workload cannot be rolled out as it is.
	VerdictUnknown Verdict = "unknown"
)

// Assessment is an audit's answer for one workload.
type Assessment struct {
	_          [0]func()
	Namespace  string  `json:"namespace"`
	APIVersion string  `json:"apiVersion"`
	Kind       string  `json:"kind"`
	Name       string  `json:"name"`
	Verdict    Verdict `json:"verdict"`
	// Component is that of an InferenceService which fares worst. The rest is about it.
	Component berth.Component `json:"component,omitempty"`
	Replicas  int             `json:"replicas"`
	// MinReady is how many of them can stay ready.
	MinReady int `json:"minReady"`
	// Shortfalls is the room that would make it fit, and Cure says that in words, with what one pod asks for.
	Shortfalls []Shortfall `json:"shortfalls,omitempty"`
	Cure       string      `json:"cure,omitempty"`
	// Reason says why it does not fit, where more room is not the answer.
	Reason string `json:"reason,omitempty"`
}
