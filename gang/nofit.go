package gang

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/fit/pack"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/internal/workload"
)

// NoFitError says that a snapshot has no room for a gang. Its numbers are about
// the member that comes off worst by itself. They are zero if only a quota is short.
type NoFitError struct {
	// Member is that member's index, and Name its role, or its label's value.
	Member int    `json:"member"`
	Name   string `json:"name"`
	// Groups is how many domains, or places in one, it needs, each for Need pods.
	Groups int `json:"jobs"`
	Need   int `json:"need"`
	// GroupsThatFit is for how many of them there is room, were the member alone.
	GroupsThatFit int `json:"jobsThatFit"`
	// Best is, of the domains that are large enough, the one with the most room now, or else the largest. It is nil if none can take such a pod at all.
	Best *Room `json:"best,omitempty"`
	// RuledOut is why nodes take none of its pods, the most common reason first.
	RuledOut []RuledOut `json:"ruledOut,omitempty"`
	// Never says that waiting cannot help: the gang would not fit if the cluster were empty and in good health.
	Never bool `json:"never,omitempty"`
	// Holders are, otherwise, the five workloads that have the most pods where it would fit.
	Holders []Holder `json:"holders,omitempty"`
	// Quota names the ResourceQuota that is short, if one is.
	Quota string `json:"quota,omitempty"`
	// Certain is false if the pods may start all the same, and Doubts then says why.
	Certain bool     `json:"certain"`
	Doubts  []string `json:"doubts,omitempty"`

	noun, ofQuota string
	// needsPods says that only Pending pods can settle a doubt, as they do by preempting or by calling for a node.
	needsPods bool
}

// RuledOut is a number of nodes that take no pod, for one reason.
type RuledOut struct {
	_ [0]func()
	// Message is for a person. Its wording may change between releases.
	Message string `json:"message"`
	Nodes   int    `json:"nodes"`
}

// Holder is a workload that has room which the gang needs, by its pods or by its claim.
type Holder struct {
	_         [0]func()
	Namespace string `json:"namespace"`
	// Name is the workload's, as its pods' labels tell it, or else the pod's.
	Name string `json:"name"`
}

// Error gives the need, what stands in the way, and whether waiting can help.
func (e *NoFitError) Error() string {
	parts := e.ofNodes()
	if e.Quota != "" {
		parts = append(parts, e.ofQuota)
	}
	switch {
	case e.Never:
		parts = append(parts, "it would not fit on an empty cluster either, so waiting cannot help; this is certain, so make it smaller, add nodes, or allow a wider domain")
	case e.Certain:
		parts = append(parts, "it may fit later, but not now; this is certain")
	default:
		parts = append(parts, cmp.Or(strings.Join(e.Doubts, ", and "), notAllTried)+", so this is not certain")
	}
	return "no fit: " + strings.Join(parts, "; ")
}

func (e *NoFitError) ofNodes() []string {
	if e.Need == 0 {
		return nil
	}
	noun := cmp.Or(e.noun, "Job")
	parts := []string{e.Name + " needs room for " + spelling.Count(e.Need, "pod") + " together"}
	if e.Groups > 1 {
		parts[0] += fmt.Sprintf(", %d times, and there is room for %d of those %ss", e.Groups, e.GroupsThatFit, noun)
	}
	if e.Best != nil {
		parts = append(parts, fmt.Sprintf("the best domain, %s, has room for %d", e.Best.Domain, e.Best.Pods))
	}
	if e.GroupsThatFit >= e.Groups {
		parts = append(parts, "that is enough for it alone, but not for all the "+noun+"s at once")
	}
	for _, out := range e.RuledOut {
		parts = append(parts, spelling.Count(out.Nodes, "node")+": "+out.Message)
	}
	var names []string
	for _, holder := range e.Holders {
		names = append(names, holder.Namespace+"/"+holder.Name)
	}
	if len(names) > 0 {
		parts = append(parts, "the room is taken by "+strings.Join(names, ", "))
	}
	return parts
}

const notAllTried = "not every way was tried"

func (e *NoFitError) doubt(reasons ...string) {
	for _, reason := range reasons {
		e.Certain, e.Never, e.Doubts = false, false, append(e.Doubts, reason)
		e.needsPods = e.needsPods || reason != pack.OnceOthersHaveGone
	}
}

// refusal explains why solve has found nothing.
func (a *answer) refusal() *NoFitError {
	rules, counted := &a.colocation.rules, a.solver.Refusal(a.members)
	pods, outlook := &a.pods[counted.Member], a.solver.Outlook(rules, a.members, counted)
	e := &NoFitError{
		Member: counted.Member, Name: cmp.Or(pods.id.Role, pods.id.Value), noun: pods.noun(),
		Groups: counted.Times, Need: counted.Need, GroupsThatFit: counted.TimesThatFit,
		Certain: true, Never: outlook.Never, Holders: holdersAmong(outlook.Tenants),
	}
	if best := outlook.Best; best != nil {
		e.Best = &Room{Domain{place: best.Domain}, best.Pods}
	}
	for _, reason := range sorted.Keys(counted.RuledOut) {
		e.RuledOut = append(e.RuledOut, RuledOut{Message: reason, Nodes: counted.RuledOut[reason]})
	}
	slices.SortStableFunc(e.RuledOut, func(a, b RuledOut) int { return b.Nodes - a.Nodes })

	if !counted.Certain && !e.Never {
		e.doubt(notAllTried)
	}
	if counted.GuessedNamespace && !e.Never {
		e.doubt("anti-affinity selects namespaces whose labels were not given")
	}
	if e.Certain {
		e.doubt(pack.Doubts(&a.room, rules, a.members)...)
	}
	if scaler := a.room.Scaler(); scaler != "" || a.colocation.canAddNodes {
		// Where nodes that nothing scales would hold the gang, it is those that it waits for.
		needsPods := e.needsPods || a.colocation.canAddNodes || outlook.Never || outlook.IsScaled
		e.doubt(cmp.Or(scaler, "the cluster") + " may add nodes for Pending pods")
		e.needsPods = needsPods
	}
	return e
}

const mostHolders = 5

func holdersAmong(tenants []snapshot.Tenant) []Holder {
	counts, ownerLabels := map[types.NamespacedName]int{}, workload.OwnerLabels()
	for _, tenant := range tenants {
		name := ""
		for i := 0; i < len(ownerLabels) && name == ""; i++ {
			name = tenant.Label(ownerLabels[i])
		}
		counts[types.NamespacedName{Namespace: tenant.Namespace, Name: cmp.Or(name, tenant.Name, "a workload without a name")}]++
	}
	var holders []Holder
	for owner := range counts {
		holders = append(holders, Holder{Namespace: owner.Namespace, Name: owner.Name})
	}
	countOf := func(h Holder) int { return counts[types.NamespacedName{Namespace: h.Namespace, Name: h.Name}] }
	slices.SortFunc(holders, func(a, b Holder) int {
		return cmp.Or(countOf(b)-countOf(a), strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return slices.Clone(holders[:min(len(holders), mostHolders)])
}
