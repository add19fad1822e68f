package turnover

import (
	"slices"
	"strings"

	"github.com/berth/berth/internal/doubt"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/podcost"
)

// tie keeps the new pods in the domains of other pods, its anchors. It is a required affinity, or a volume that attaches to one node.
//
// Where the scheduler's choices decide how many fit, a tie counts the luckiest, and raises a doubt. A lack is then still certain.
type tie struct {
	// name says what rules a node out.
	name string
	// keys are the levels, as for [snapshot.Snapshot.DomainValue].
	keys []string
	// lasting and leaving are the nodes of the anchors that stay, and of the old pods among them.
	lasting, leaving []int32
	// anchorsItself says that a new pod is an anchor too. The first may then go anywhere, if there is no other.
	anchorsItself bool
	// unenforced says that the scheduler does not know of it.
	unenforced bool
	// unlucky is the doubt to raise.
	unlucky doubt.Doubt
}

func (t *turnover) readAffinity() {
	terms := fit.AttractingTerms(&t.Pod.Spec)
	if len(terms) == 0 {
		return
	}
	selector := t.view.SelectorOf(&t.Pod.ObjectMeta, terms...)
	affinity := tie{anchorsItself: selector.Matches(&t.Pod.ObjectMeta)}
	for _, term := range terms {
		affinity.keys = append(affinity.keys, term.TopologyKey)
	}
	levels := strings.Join(affinity.keys, " and ")
	affinity.name = "outside the required pod affinity on " + levels
	affinity.unlucky = doubt.Doubt{
		Direction: doubt.Smaller, Field: "affinity.podAffinity", Cause: "the scheduler's choices decide to which " + levels + " the pod affinity keeps the new pods",
		Cure: "keep them by a nodeSelector to one that has room for them all",
	}
	affinity.lasting = t.nodesOf(slices.Concat(t.New, t.bound(t.Stuck)), matchedBy(selector))
	t.view.EachMatch(selector, func(p snapshot.Pod) { affinity.lasting = append(affinity.lasting, p.Node) })
	affinity.leaving = t.nodesOf(t.Old, matchedBy(selector))
	// A pod on a node without any of the labels is near nothing.
	isOutside := func(node int32) bool { return strings.Trim(t.domainOf(node, affinity.keys), "\x00") == "" }
	affinity.lasting, affinity.leaving = slices.DeleteFunc(affinity.lasting, isOutside), slices.DeleteFunc(affinity.leaving, isOutside)
	if selector.Guessed {
		t.answer.Doubts.Add(unreadNamespaces(doubt.Either))
	}
	t.tighten(affinity)
}

func unreadNamespaces(direction doubt.Direction) doubt.Doubt {
	return doubt.Doubt{
		Direction: direction, Field: "affinity", Cause: "a term selects namespaces whose labels were not read", Cure: "allow listing namespaces",
	}
}

func (t *turnover) nodesOf(pods []podcost.Pod, isChosen func(podcost.Pod) bool) (nodes []int32) {
	for _, pod := range pods {
		if isChosen(pod) {
			nodes = append(nodes, t.nodeOf(pod))
		}
	}
	return nodes
}

// domainOf returns a text that is the same for the nodes that agree on all the levels.
func (t *turnover) domainOf(node int32, keys []string) (domain string) {
	for _, key := range keys {
		value, present := t.view.DomainValue(node, key)
		if present {
			domain += "=" + value
		}
		domain += "\x00"
	}
	return domain
}

// near returns the room on the nodes that share all of a tie's levels with an anchor.
func (t *turnover) near(room []int32, keys []string, anchors []int32) []int32 {
	room = slices.Clone(room)
	for _, key := range keys {
		t.view.RequireNear(room, key, anchors)
	}
	return room
}

// tighten takes away the room that a tie rules out.
func (t *turnover) tighten(tie tie) {
	t.ties = append(t.ties, tie)
	if tie.isLoose() {
		for _, key := range slices.DeleteFunc(slices.Clone(tie.keys), func(key string) bool { return key == "" }) {
			t.view.RequireLabel(t.takes, key)
		}
		return
	}
	untied := t.takes
	t.takes = t.near(untied, tie.keys, slices.Concat(tie.lasting, tie.leaving))

	// A domain stays open as long as an anchor does. If all old pods are in one, the first new pod keeps that open.
	sureAnchors := tie.lasting
	if tie.endsWithOldPods() {
		sureAnchors = tie.leaving[:1]
	}
	mayClose := !slices.Equal(t.near(untied, tie.keys, sureAnchors), t.takes)
	mayStray := tie.unenforced && !slices.Equal(untied, t.takes)
	if mayClose || mayStray {
		t.answer.Doubts.Add(tie.unlucky)
	}
}

// isLoose reports whether the first new pod chooses the domain.
func (tie *tie) isLoose() bool { return tie.anchorsItself && len(tie.lasting)+len(tie.leaving) == 0 }

// endsWithOldPods reports whether the tie would be loose without them.
func (tie *tie) endsWithOldPods() bool {
	return tie.anchorsItself && len(tie.lasting) == 0 && len(tie.leaving) > 0
}

// mostInOneDomain returns how many new pods fit if the first picks the best domain of a loose tie, and raises its doubt if another is worse.
func (t *turnover) mostInOneDomain(tie *tie) (most int) {
	rooms := map[string]int{}
	for node, takes := range t.takes {
		if takes > 0 {
			rooms[t.domainOf(int32(node), tie.keys)] += int(takes)
		}
	}
	least := plenty
	for _, room := range rooms {
		least, most = min(least, room), max(most, room)
	}
	anyWillDo := least >= t.Want && t.oldPods == 0 && len(t.limits) == 0 && !tie.unenforced
	if t.Want > 1 && len(rooms) > 1 && !anyWillDo {
		t.answer.Doubts.Add(tie.unlucky)
	}
	return most
}

// ruleOutByTies is for explain, which counts afresh.
func (t *turnover) ruleOutByTies(counts []int32, why *snapshot.Tally) {
	for _, tie := range t.ties {
		if !tie.isLoose() {
			copy(counts, t.near(counts, tie.keys, slices.Concat(tie.lasting, tie.leaving)))
			why.Note(counts, tie.name)
		}
	}
}
