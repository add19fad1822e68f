package planner

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/podcost"
)

// Refusal says why there is no plan. Package rollout describes the fields, as those of its NoFitError.
type Refusal struct {
	From, To, MinReady int
	Shortfalls         []Shortfall
	WorkingMinReady    int
	DowntimeWorks      bool
}

// Shortfall is one resource of which there is too little.
type Shortfall struct {
	Resource   corev1.ResourceName
	Source     Source
	Need, Have resource.Quantity
	OldPods    int
	Limit      string
}

// Shortfall returns what a limit lacks for a plan at this minReady, if anything.
func (t *Transition) Shortfall(l *Limit, minReady int) (Shortfall, bool) {
	need := max(l.Need(t.From, 0, false), l.Need(0, t.To, false))
	if minReady > 0 {
		spare := !t.HandsOver(minReady)
		need = max(need, l.Need(minReady, 1, spare), l.Need(1, minReady, spare))
	}
	return l.Short(need), need > l.Have
}

// Short returns the shortfall for a need that is above the limit.
func (l *Limit) Short(need int64) Shortfall {
	return Shortfall{Resource: l.Name, Source: l.Source, Need: podcost.QuantityOf(l.Name, need), Have: podcost.QuantityOf(l.Name, l.Have)}
}

// Refusal says what is missing for a plan, and what would do instead.
func (t *Transition) Refusal() Refusal {
	refusal := Refusal{From: t.From, To: t.To, MinReady: t.MinReady, WorkingMinReady: t.BestMinReady()}
	if t.From == 0 {
		refusal.MinReady = 0
	}
	refusal.DowntimeWorks = refusal.WorkingMinReady == 0 && t.EndsFit() && !t.PauseAt.Given
	minReady := min(t.MinReady, t.From, t.To)
	for i := range t.Room.Linear {
		if shortfall, short := t.Shortfall(&t.Room.Linear[i], minReady); short {
			refusal.Shortfalls = append(refusal.Shortfalls, shortfall)
		}
	}
	if shortfall, short := t.Room.Nodes.Shortfall(minReady, t.To); short {
		refusal.Shortfalls = append(refusal.Shortfalls, shortfall)
	}
	return refusal
}
