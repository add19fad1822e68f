package rollout

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/rollout/internal/planner"
)

type storedPlan struct {
	Steps    []Stage `json:"steps"`
	From     *int    `json:"from"`
	MinReady int     `json:"minReady"`
	Outage   bool    `json:"outage,omitempty"`
}

// MarshalJSON writes the state after each step as "steps", beside "from", "minReady" and "outage".
func (p Plan) MarshalJSON() ([]byte, error) {
	from := p.Stage(0).Old
	return json.Marshal(storedPlan{p.Stages(), &from, p.MinReady(), p.Outage()})
}

// UnmarshalJSON reads what MarshalJSON writes. Whether the steps are safe is for [PlanBuilder.Check] to say.
// Given only "steps", the plan starts from the fewest old pods that could have led to the first.
func (p *Plan) UnmarshalJSON(data []byte) error {
	stored, err := readStored[storedPlan](data)
	if stored == nil {
		return err
	}
	from, outage := 0, stored.Outage
	if len(stored.Steps) > 0 {
		first := stored.Steps[0]
		from, outage = first.Old, outage || first == Stage{}
		if first.New == 0 {
			from++
		}
	}
	from = ptr.Deref(stored.From, from)
	problems := append(check.Range("from", from, 0, check.MaxReplicas), check.Range("minReady", stored.MinReady, 0, check.MaxReplicas)...)
	var stages []planner.Stage
	for i, s := range stored.Steps {
		if min(s.Old, s.New, s.NewPercent) < 0 || s.NewPercent > 100 {
			problems = append(problems, field.Invalid(field.NewPath("steps").Index(i), s.String(), "needs counts of 0 or more, and a percent"))
			break
		}
		stages = append(stages, planner.Stage(s))
	}
	if len(problems) == 0 {
		*p = Plan(planner.NewPlan(from, stored.MinReady, outage, stages))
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
	stages := fmt.Sprint(p.Stages()[:min(p.Len(), shown)])
	if p.Len() > shown {
		stages += fmt.Sprintf(" and %d more", p.Len()-shown)
	}
	return slog.GroupValue(slog.Int("from", p.Stage(0).Old), slog.Int("minReady", p.MinReady()), slog.Bool("outage", p.Outage()), slog.String("stages", stages))
}

type storedPolicy struct {
	MinReady      *int       `json:"minReady,omitempty"`
	MaxStep       *int       `json:"maxStep,omitempty"`
	Strategy      Strategy   `json:"strategy,omitempty"`
	AllowDowntime bool       `json:"allowDowntime,omitempty"`
	PauseAt       *int       `json:"pauseAt,omitempty"`
	Abort         bool       `json:"abort,omitempty"`
	Deadline      *time.Time `json:"deadline,omitempty"`
	Patience      string     `json:"patience,omitempty"`
}

func pointerTo(o planner.Optional) *int {
	if !o.Given {
		return nil
	}
	return &o.Value
}

func optionalOf(value *int) planner.Optional {
	if value == nil {
		return planner.Optional{}
	}
	return planner.Optional{Value: *value, Given: true}
}

// MarshalJSON writes what was given, under the names of the builder's methods.
func (p Policy) MarshalJSON() ([]byte, error) {
	stored := storedPolicy{pointerTo(p.minReady), pointerTo(p.maxStep), p.strategy, p.allowDowntime, pointerTo(p.pauseAt), p.abort, nil, ""}
	if p.patience > 0 {
		stored.Patience = p.patience.String()
	}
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
	patience, err := time.ParseDuration(cmp.Or(stored.Patience, "0s"))
	if err != nil {
		return check.Error(field.Invalid(field.NewPath("patience"), stored.Patience, "must be a duration with its unit, such as 90s or 5m"))
	}
	read, err := b.Patience(patience).Build()
	if err == nil {
		*p = read
	}
	return err
}

// LogValue gives log/slog the values in force.
func (p Policy) LogValue() slog.Value {
	attrs := []slog.Attr{slog.String("strategy", string(p.Strategy())), slog.Int("maxStep", p.MaxStep())}
	attrs = appendIf(attrs, p.minReady.Given, slog.Int("minReady", p.minReady.Value))
	attrs = appendIf(attrs, p.allowDowntime, slog.Bool("allowDowntime", true))
	attrs = appendIf(attrs, p.pauseAt.Given, slog.Int("pauseAt", p.pauseAt.Value))
	attrs = appendIf(attrs, p.patience > 0, slog.Duration("patience", p.patience))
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
