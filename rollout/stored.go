package rollout

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

type storedPlan struct {
	Steps    []Stage `json:"steps"`
	From     *int    `json:"from"`
	MinReady int     `json:"minReady"`
	Outage   bool    `json:"outage,omitempty"`
}

// MarshalJSON writes the state after each step as "steps", beside "from", "minReady" and "outage".
func (p Plan) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedPlan{p.Stages(), &p.from, p.minReady, p.outage})
}

// UnmarshalJSON reads what MarshalJSON writes. Whether the steps are safe is for [PlanBuilder.Check] to say.
// Given only "steps", the plan starts from the fewest old pods that could have led to the first.
func (p *Plan) UnmarshalJSON(data []byte) error {
	stored, err := readStored[storedPlan](data)
	if stored == nil {
		return err
	}
	read := Plan{minReady: stored.MinReady, outage: stored.Outage}
	if len(stored.Steps) > 0 {
		first := stored.Steps[0]
		read.stages, read.from, read.outage = stored.Steps, first.Old, stored.Outage || first == Stage{}
		if first.New == 0 {
			read.from++
		}
	}
	if stored.From != nil {
		read.from = *stored.From
	}
	problems := append(check.Range("from", read.from, 0, check.MaxReplicas), check.Range("minReady", read.minReady, 0, check.MaxReplicas)...)
	if at := slices.IndexFunc(read.stages, func(s Stage) bool { return min(s.Old, s.New, s.NewPercent) < 0 || s.NewPercent > 100 }); at >= 0 {
		problems = append(problems, field.Invalid(field.NewPath("steps").Index(at), read.stages[at].String(), "needs counts of 0 or more, and a percent"))
	}
	if len(problems) == 0 {
		*p = read
	}
	return check.Error(problems...)
}

// readStored returns nil for an error, and for null, which by JSON's custom changes nothing.
func readStored[T storedPlan | storedPolicy](data []byte) (stored *T, _ error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&stored); err != nil {
		return nil, err
	}
	return stored, nil
}

// LogValue gives log/slog one line, with the first stages.
func (p Plan) LogValue() slog.Value {
	const shown = 20
	stages := fmt.Sprint(p.stages[:min(len(p.stages), shown)])
	if len(p.stages) > shown {
		stages += fmt.Sprintf(" and %d more", len(p.stages)-shown)
	}
	return slog.GroupValue(slog.Int("from", p.from), slog.Int("minReady", p.minReady), slog.Bool("outage", p.outage), slog.String("stages", stages))
}

type storedPolicy struct {
	MinReady      *int       `json:"minReady,omitempty"`
	MaxStep       *int       `json:"maxStep,omitempty"`
	Strategy      Strategy   `json:"strategy,omitempty"`
	AllowDowntime bool       `json:"allowDowntime,omitempty"`
	PauseAt       *int       `json:"pauseAt,omitempty"`
	Abort         bool       `json:"abort,omitempty"`
	Deadline      *time.Time `json:"deadline,omitempty"`
}

func (o optional) pointer() *int {
	if !o.given {
		return nil
	}
	return &o.value
}

func optionalOf(value *int) optional {
	if value == nil {
		return optional{}
	}
	return optional{*value, true}
}

// MarshalJSON writes what was given, under the names of the builder's methods.
func (p Policy) MarshalJSON() ([]byte, error) {
	stored := storedPolicy{p.minReady.pointer(), p.maxStep.pointer(), p.strategy, p.allowDowntime, p.pauseAt.pointer(), p.abort, nil}
	if !p.deadline.IsZero() {
		stored.Deadline = &p.deadline
	}
	return json.Marshal(stored)
}

// UnmarshalJSON reads what MarshalJSON writes, and checks it as Build does.
func (p *Policy) UnmarshalJSON(data []byte) error {
	stored, err := readStored[storedPolicy](data)
	if stored == nil {
		return err
	}
	b := PolicyBuilder{Policy{rules: rules{optionalOf(stored.MinReady), optionalOf(stored.MaxStep), stored.Strategy, stored.AllowDowntime}, pauseAt: optionalOf(stored.PauseAt), abort: stored.Abort}}
	if stored.Deadline != nil {
		b = b.Deadline(*stored.Deadline)
	}
	read, err := b.Build()
	if err == nil {
		*p = read
	}
	return err
}

// LogValue gives log/slog the values in force.
func (p Policy) LogValue() slog.Value {
	attrs := []slog.Attr{slog.String("strategy", string(p.Strategy())), slog.Int("maxStep", p.MaxStep())}
	attrs = appendIf(attrs, p.minReady.given, slog.Int("minReady", p.minReady.value))
	attrs = appendIf(attrs, p.allowDowntime, slog.Bool("allowDowntime", true))
	attrs = appendIf(attrs, p.pauseAt.given, slog.Int("pauseAt", p.pauseAt.value))
	attrs = appendIf(attrs, p.abort, slog.Bool("abort", true))
	return slog.GroupValue(appendIf(attrs, !p.deadline.IsZero(), slog.Time("deadline", p.deadline))...)
}

// LogValue gives log/slog the line of progress, and the values to filter on.
func (s Step) LogValue() slog.Value {
	attrs := []slog.Attr{slog.String("doing", s.String()), slog.String("action", string(s.Action))}
	attrs = appendIf(attrs, s.Reason != "", slog.String("reason", string(s.Reason)))
	attrs = appendIf(attrs, s.Revision != "", slog.String("revision", s.Revision))
	if s.Cause != nil {
		attrs = append(attrs, slog.String("cause", string(s.Cause.Kind)))
	}
	return slog.GroupValue(attrs...)
}

func appendIf(attrs []slog.Attr, wanted bool, attr slog.Attr) []slog.Attr {
	if !wanted {
		return attrs
	}
	return append(attrs, attr)
}
