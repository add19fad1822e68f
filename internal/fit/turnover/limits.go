package turnover

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/podcost"
)

// plenty is more pods than any question asks about. Sums of it do not overflow.
const plenty = 1 << 24

// domainLimit is a hard spread constraint, or a required anti-affinity. Both admit a pod to a domain if the
// pods that they count there, with that one, are at most skew above a floor. For spread the floor is the emptiest domain's count.
type domainLimit struct {
	name, key string
	// domainOf gives each node's domain, or -1. base is each domain's count without the old pods, and those still to come.
	domainOf, base []int32
	// perNew and perOld are 1 if such a pod counts.
	skew, perNew, perOld int32
	// floats is false if the floor is always 0.
	floats bool
}

// takes returns how many more pods a domain with this count admits.
func (l *domainLimit) takes(count, floor int32) int32 {
	if room := floor + l.skew - count; l.perNew > 0 || room < 0 {
		return max(room, 0)
	}
	return plenty
}

// floor returns the floor at these counts.
func (l *domainLimit) floor(counts []int32) int32 {
	if !l.floats {
		return 0
	}
	return slices.Min(counts)
}

func (t *turnover) readLimits() {
	hard := fit.HardSpread(&t.Pod.Spec)
	for _, constraint := range hard {
		t.view.RequireLabel(t.takes, constraint.TopologyKey)
	}
	for _, occupied := range t.occupied {
		if t.takes[occupied.node] == 0 {
			clear(occupied.takes)
		}
	}
	for i := range hard {
		t.addSpread(&hard[i], hard)
	}
	for _, term := range fit.RepellingTerms(&t.Pod.Spec) {
		if term.LabelSelector == nil {
			continue
		}
		selector := t.view.SelectorOf(&t.Pod.ObjectMeta, term)
		l := t.newLimit("anti-affinity on ", term.TopologyKey, t.allowedNodes(false, false))
		t.countPods(l, selector, exitingCount)
		l.skew = l.perNew
		t.add(l)
		t.view.GuessedNamespace = t.view.GuessedNamespace || selector.Guessed
	}
	if len(t.Old) > 0 {
		t.addTermsOf(t.Old[0])
	}
}

// addTermsOf adds the anti-affinity of the old pods, which holds against the new ones too.
func (t *turnover) addTermsOf(old podcost.Pod) {
	for _, term := range fit.RepellingTerms(&old.Spec) {
		same := func(l *domainLimit) bool {
			return l.key == term.TopologyKey && !l.floats && l.skew == l.perNew && l.perOld > 0
		}
		selector := t.view.SelectorOf(&old.ObjectMeta, term)
		if selector.Matches(&t.Pod.ObjectMeta) && !slices.ContainsFunc(t.limits, same) {
			l := t.newLimit("the old pods' anti-affinity on ", term.TopologyKey, t.allowedNodes(false, false))
			l.perOld = 1
			t.add(l)
			t.view.GuessedNamespace = t.view.GuessedNamespace || selector.Guessed
		}
	}
}

func (t *turnover) addSpread(constraint *corev1.TopologySpreadConstraint, all []corev1.TopologySpreadConstraint) {
	selector := t.view.SelectorOf(&t.Pod.ObjectMeta, corev1.PodAffinityTerm{LabelSelector: constraint.LabelSelector, MatchLabelKeys: constraint.MatchLabelKeys})
	// The scheduler counts no pod for an empty selector.
	if constraint.LabelSelector == nil || len(selector.Expressions) == 0 {
		return
	}
	const honor = corev1.NodeInclusionPolicyHonor
	counted := t.allowedNodes(ptr.Deref(constraint.NodeAffinityPolicy, honor) == honor, ptr.Deref(constraint.NodeTaintsPolicy, "") == honor)
	for i := range all {
		t.view.RequireLabel(counted, all[i].TopologyKey)
	}
	l := t.newLimit("the hard spread on ", constraint.TopologyKey, counted)
	t.countPods(l, selector, exitingDoNotCount)
	l.skew, l.floats = min(constraint.MaxSkew, plenty), len(l.base) >= int(max(ptr.Deref(constraint.MinDomains, 1), 1))
	t.add(l)
}

// newLimit numbers the domains of the counted nodes. It keeps the slice.
func (t *turnover) newLimit(what, key string, counted []int32) *domainLimit {
	l := &domainLimit{name: what + key, key: key, domainOf: counted}
	t.view.RequireLabel(counted, key)
	numbers, domains := map[string]int32{}, int32(0)
	// Nodes of one domain mostly follow each other, which spares them the map.
	lastValue, lastNumber := "", int32(0)
	t.view.EachLabelled(key, func(node int32, value string) {
		switch {
		case counted[node] == 0:
			return
		case key == corev1.LabelHostname:
			domains++
			lastNumber = domains
		case lastNumber == 0 || value != lastValue:
			if numbers[value] == 0 {
				domains++
				numbers[value] = domains
			}
			lastValue, lastNumber = value, numbers[value]
		}
		counted[node] = lastNumber
	})
	for node := range counted {
		counted[node]--
	}
	l.base = make([]int32, domains)
	return l
}

// Terminating pods repel others, but do not count for spread.
const exitingCount, exitingDoNotCount = true, false

func (t *turnover) countPods(l *domainLimit, selector *snapshot.Selector, withExiting bool) {
	count := func(node int32) {
		if domain := l.domainOf[node]; domain >= 0 {
			l.base[domain]++
		}
	}
	if selector.Matches(&t.Pod.ObjectMeta) {
		l.perNew = 1
		for _, pod := range t.New {
			count(t.nodeOf(pod))
		}
	}
	if slices.ContainsFunc(t.Old, matchedBy(selector)) {
		l.perOld = 1
	}
	t.view.EachMatch(selector, func(p snapshot.Pod) {
		if withExiting || !p.Exiting {
			count(p.Node)
		}
	})
}

func matchedBy(selector *snapshot.Selector) func(podcost.Pod) bool {
	return func(pod podcost.Pod) bool { return selector.Matches(&pod.ObjectMeta) }
}

func (t *turnover) add(l *domainLimit) {
	if len(l.base) > 0 {
		t.limits = append(t.limits, l)
	}
}
