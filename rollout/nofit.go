package rollout

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/planner"
)

// Source says where a limit comes from.
type Source string

// The sources of limits.
const (
	SourceCapacity Source = "capacity"
	SourceQuota    Source = "quota"
	SourceStrategy Source = "strategy"
	SourceNodes    Source = "nodes"
	// SourceScheduler is the cluster's own answer to a try: a new pod has found no place for longer than the policy's Patience.
	SourceScheduler Source = "scheduler"
	// SourceController is a kind of workload that adds no pod for an update.
	SourceController Source = "controller"
)

// Shortfall is one resource of which there is too little.
type Shortfall struct {
	_        [0]func()
	Resource corev1.ResourceName `json:"resource"`
	Source   Source              `json:"source"`
	Need     resource.Quantity   `json:"need"`
	Have     resource.Quantity   `json:"have"`
	// For [SourceNodes] and [SourceScheduler], Need and Have are new pods, beside OldPods old ones if the worst stay. Limit says what keeps more off the nodes.
	OldPods int    `json:"oldPods,omitempty"`
	Limit   string `json:"limit,omitempty"`
	// InGroups says that those three count whole groups.
	InGroups bool `json:"inGroups,omitempty"`
}

// String returns, for example, "pods: needs 2, has 1".
func (s Shortfall) String() string {
	text := fmt.Sprintf("%s: needs %s, has %s", s.Resource, &s.Need, &s.Have)
	switch s.Source {
	case SourceNodes, SourceScheduler:
		return s.onNodes()
	case SourceQuota:
		text += " in the quota"
	case SourceController:
		text += ", since the controller stops a pod before it starts another"
	case SourceStrategy:
		text += " under the resourceUtil strategy"
	}
	return text
}

// onNodes returns, for example, "no new pod fits beside 2 old pods (no nvidia.com/gpu is free on 3 of 3 nodes)".
func (s Shortfall) onNodes() string {
	unit, have := workload.Unit(s.InGroups), s.Have.Value()
	text := "no new " + unit + " fits"
	if have > 0 {
		text = fmt.Sprintf("there is room for only %d of %s new %ss", have, &s.Need, unit)
	}
	if s.OldPods > 0 {
		text += " beside " + spelling.Count(s.OldPods, "old "+unit)
	}
	return text + " (" + s.Limit + ")"
}

// cure is empty where the numbers say it, or where more room is none.
func (s Shortfall) cure() string {
	switch s.Source {
	case SourceNodes, SourceScheduler:
		// If none fits alone, the pods may be too large for any node.
		if s.Have.IsZero() && s.OldPods == 0 {
			return "make the pods smaller, or free or add nodes that can take " + spelling.Count(int(s.Need.Value()), workload.Unit(s.InGroups))
		}
		return "free room for " + spelling.Count(int(s.Need.Value()-s.Have.Value()), "more "+workload.Unit(s.InGroups))
	case SourceQuota:
		return "raise the quota"
	}
	return ""
}

// NoFitError says that no safe plan exists, and what would make one.
type NoFitError struct {
	From     int `json:"from"`
	To       int `json:"to"`
	MinReady int `json:"minReady"`
	// Shortfalls is the capacity that would work. It is empty if the only fault is
	// a MinReady above From or To.
	Shortfalls []Shortfall `json:"shortfalls,omitempty"`
	// WorkingMinReady is the largest minReady that works within the capacity, or 0.
	WorkingMinReady int `json:"workingMinReady,omitempty"`
	// DowntimeWorks says that allowing downtime would yield a plan.
	DowntimeWorks bool `json:"downtimeWorks,omitempty"`
	// Midway says that a rollout which has begun has lost its room, to others on the nodes or to
	// an old revision that has woken from zero. It goes on if the room comes back.
	Midway bool `json:"midway,omitempty"`
}

// Error names what is missing, and the ways out.
func (e *NoFitError) Error() string {
	var parts []string
	if fewer := min(e.From, e.To); fewer > 0 && e.MinReady > fewer {
		parts = append(parts, fmt.Sprintf("minReady %d is above the smaller replica count, %d", e.MinReady, fewer))
	}
	for _, shortfall := range e.Shortfalls {
		parts = append(parts, shortfall.String())
	}
	if cures := e.cures(); len(cures) > 0 {
		parts = append(parts, strings.Join(cures, ", or "))
	}
	return fmt.Sprintf("no safe rollout from %d to %d replicas: %s", e.From, e.To, strings.Join(parts, "; "))
}

// cures returns what would each make a plan by itself.
func (e *NoFitError) cures() (cures []string) {
	var more []string
	hedge := ""
	for _, shortfall := range e.Shortfalls {
		if cure := shortfall.cure(); cure != "" && !slices.Contains(more, cure) {
			more = append(more, cure)
		}
		if shortfall.Source == SourceScheduler {
			hedge = ", which may help" // It is only a guess that an old pod makes way for a new one.
		}
	}
	if len(more) > 0 {
		cures = append(cures, strings.Join(more, " and "))
	}
	if e.WorkingMinReady > 0 {
		cures = append(cures, fmt.Sprintf("lower minReady to %d%s", e.WorkingMinReady, hedge))
	}
	if e.DowntimeWorks {
		cures = append(cures, "allow downtime"+hedge)
	}
	return cures
}

func noFitOf(r planner.Refusal) *NoFitError {
	noFit := &NoFitError{From: r.From, To: r.To, MinReady: r.MinReady, WorkingMinReady: r.WorkingMinReady, DowntimeWorks: r.DowntimeWorks}
	for _, shortfall := range r.Shortfalls {
		noFit.Shortfalls = append(noFit.Shortfalls, shortfallOf(shortfall))
	}
	return noFit
}

func shortfallOf(s planner.Shortfall) Shortfall {
	return Shortfall{Resource: s.Resource, Source: Source(s.Source), Need: s.Need, Have: s.Have, OldPods: s.OldPods, Limit: s.Limit}
}
