package turnover

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/spelling"
)

// explain names what rules nodes out now, given that so many more pods fit. limitsStopLater may be nil.
func (t *turnover) explain(more int, limitsStopLater func() bool) string {
	counts, why := make([]int32, len(t.takes)), t.view.NewTally(int32(len(t.view.Keys())))
	t.view.Count(counts, &t.rules, &t.member, t.requests, why)
	t.ruleOutByTies(counts, why)
	ruledOut, byResources := why.RuledOut(), 0
	if held := ruledOut[snapshot.ReasonHeld]; held > 0 {
		delete(ruledOut, snapshot.ReasonHeld)
		ruledOut["near a pod whose anti-affinity repels them"] = held
	}
	for _, count := range counts {
		byResources += int(count)
	}
	var parts []string
	if t.lost > 0 {
		parts = append(parts, fmt.Sprintf("room for %d is kept for other components or rollouts", t.lost))
	}
	for _, claim := range t.soleClaims {
		parts = append(parts, claim.name+" is ReadWriteOncePod")
	}
	limited := len(t.limits) > 0 && (more+t.lost < byResources || limitsStopLater != nil && limitsStopLater())
	for _, limit := range t.limits {
		if limited && !slices.Contains(parts, limit.name) {
			parts = append(parts, limit.name)
		}
	}
	nodes := spelling.Count(len(counts), "node")
	reasons := sorted.Keys(ruledOut)
	slices.SortStableFunc(reasons, func(a, b string) int { return ruledOut[b] - ruledOut[a] })
	// A shortage comes first, since it is on the nodes that the pods could use.
	var shortages, others []string
	for _, reason := range reasons {
		if snapshot.IsShortage(reason) {
			shortages = append(shortages, fmt.Sprintf("%s on %d of %s", reason, ruledOut[reason], nodes))
		} else {
			others = append(others, fmt.Sprintf("%d of %s: %s", ruledOut[reason], nodes, reason))
		}
	}
	parts = append(parts, slices.Concat(shortages, others)[:min(len(reasons), mostReasons)]...)
	if len(parts) == 0 {
		return "the free resources of " + nodes
	}
	return strings.Join(parts, ", ")
}

const mostReasons = 5
