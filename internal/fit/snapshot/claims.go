package snapshot

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/fit"
)

// A Claim is the room that a workload is to get. It takes room only for pods that have no node yet, so none is counted twice.
// Claims are kept as they are given, and are charged when a question is asked. Nothing in one may change.
type Claim struct {
	Name WorkloadName
	// Since orders the claims. One without it comes after all others.
	Since time.Time
	// Stages run one after another, so each node gives up the most that any one takes there. They are empty for a workload that is not pinned yet.
	Stages [][]Part
	// Queued is set for a workload that is suspended until there is room for it.
	Queued *Queued
}

// WorkloadName tells a workload from all others.
type WorkloadName struct{ Kind, Namespace, Name string }

// Part is one template of a claim, with its pin.
type Part struct {
	fit.Member
	// Leader is the label of each group's first pod, if that has a template of its own. Leads says that this is that template.
	Leader fit.Label
	Leads  bool
	// Unfinished is how many pods are to have nodes, and Spare how many more the pin has room for.
	Unfinished, Spare int
	// IsDue is false while the pods wait for others to complete.
	IsDue      bool
	OnePerNode bool
	// Shares say how the pods are divided among domains.
	Shares []Share
	// Repels is their anti-affinity, or nil.
	Repels *corev1.Affinity
}

// Share is so many pods on the nodes that have some labels.
type Share struct {
	Domain map[string]string `json:"domain"`
	Pods   int               `json:"pods"`
}

// Queued is what a suspended workload asks for, so that younger ones can leave it that.
type Queued struct {
	Rules  fit.Rules
	Stages [][]fit.Member
	// Avoided are the domains in which it has failed.
	Avoided []map[string]string
	// LacksQuota says that nodes are not what it waits for.
	LacksQuota bool
}

// claims is immutable, but for the cache of the last charge.
type claims struct {
	list []*Claim
	last atomic.Pointer[charged]
}

// charged is a snapshot before and after all its claims were charged.
type charged struct{ before, after Snapshot }

func (c *claims) renewed() *claims {
	if c == nil {
		return nil
	}
	return &claims{list: c.list}
}

// Claims returns them from the oldest on. The list must not be changed.
func (s *Snapshot) Claims() []*Claim {
	if s.claims == nil {
		return nil
	}
	return s.claims.list
}

// CompareClaims puts the older first.
func CompareClaims(a, b *Claim) int {
	switch {
	case a.Since.IsZero() && b.Since.IsZero():
		return 0
	case a.Since.IsZero():
		return 1
	case b.Since.IsZero():
		return -1
	}
	byName := cmp.Or(strings.Compare(a.Name.Namespace, b.Name.Namespace), strings.Compare(a.Name.Name, b.Name.Name), strings.Compare(a.Name.Kind, b.Name.Kind))
	return cmp.Or(a.Since.Compare(b.Since), byName)
}

// WithClaims returns the snapshot without the claims of some names, and with others.
func (s Snapshot) WithClaims(dropped map[WorkloadName]bool, added ...*Claim) Snapshot {
	kept := slices.DeleteFunc(slices.Clone(s.Claims()), func(c *Claim) bool { return dropped[c.Name] })
	list := append(kept, added...)
	slices.SortStableFunc(list, CompareClaims)
	s.claims = nil
	if len(list) > 0 {
		s.claims = &claims{list: list}
	}
	return s
}

// WithoutMetClaims drops those all of whose pods have nodes, so that their room is free once the pods end.
func (s Snapshot) WithoutMetClaims() Snapshot {
	landings, met := s.Landings(), map[WorkloadName]bool{}
	for _, c := range s.Claims() {
		if c.Queued == nil && !landings.awaitsAny(c) {
			met[c.Name] = true
		}
	}
	if len(met) == 0 {
		return s
	}
	return s.WithClaims(met)
}

// HasClaimOf reports whether a pod with these labels may be one that a claim waits for.
func (s *Snapshot) HasClaimOf(namespace string, labels map[string]string) bool {
	return slices.ContainsFunc(s.Claims(), func(c *Claim) bool {
		return c.hasPods(func(pods *fit.Pods) bool {
			return pods.NamespaceOrDefault() == namespace && labels[pods.Key] == pods.Value
		})
	})
}

func (c *Claim) isOf(asker *fit.Pods) bool {
	return asker.Named() && c.hasPods(func(pods *fit.Pods) bool {
		return pods.Key == asker.Key && pods.Value == asker.Value && pods.NamespaceOrDefault() == asker.NamespaceOrDefault()
	})
}

func (c *Claim) hasPods(matches func(*fit.Pods) bool) bool {
	for _, stage := range c.Stages {
		for i := range stage {
			if matches(&stage[i].Pods) {
				return true
			}
		}
	}
	return false
}

// Beside returns the snapshot with all claims charged but the asker's own. Unless that has one, only the first call allocates.
func (s Snapshot) Beside(asker *fit.Pods) Snapshot {
	all := s.claims
	if all == nil {
		return s
	}
	s.unclaimed = s.usage
	isOwn := func(c *Claim) bool { return c.isOf(asker) }
	if slices.ContainsFunc(all.list, isOwn) {
		return s.Charged(slices.DeleteFunc(slices.Clone(all.list), isOwn))
	}
	last := all.last.Load()
	if last == nil || last.before.topology != s.topology || last.before.usage != s.usage {
		last = &charged{s, s.Charged(all.list)}
		all.last.Store(last)
	}
	s.topology, s.usage, s.claims = last.after.topology, last.after.usage, nil
	return s
}
