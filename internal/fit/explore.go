package fit

import (
	corev1 "k8s.io/api/core/v1"

	"encoding/binary"
	"slices"
)

// mostVisits bounds the work of explore: states, times the nodes in each.
const mostVisits = 1 << 20

// game is a turnover played through, on the nodes that matter.
type game struct {
	*turnover
	nodes []occupiedNode
	// staying and added are each node's old and further new pods, and tallies each limit's counts by domain.
	staying, added []int32
	tallies        [][]int32
	seen           map[string]bool
	least          []int
	visits         int
}

// explore is worstCase by trying every node for each new pod, and every old pod at each removal. It plays
// as a rollout does: new pods come until none fits, and then old ones go. At its bound it returns nil.
func (t *turnover) explore() []int {
	g := t.newGame()
	for k := range g.least {
		g.least[k] = max(t.Want-t.answer.Placed, 0)
	}
	if g.play(t.oldPods, 0); g.visits > mostVisits {
		return nil
	}
	return g.least
}

// NodesFor returns the nodes to which the scheduler may bind a pod now.
func (s *Snapshot) NodesFor(pod *corev1.Pod) (names []string) {
	g := s.open(Turnover{Pod: pod}).newGame()
	for _, i := range g.open() {
		names = append(names, s.names[g.nodes[i].node])
	}
	return names
}

func (t *turnover) newGame() *game {
	g := &game{turnover: t, nodes: slices.Clone(t.occupied), seen: map[string]bool{}, least: make([]int, t.oldPods+1)}
	for node, takes := range t.takes {
		if takes > 0 && !t.hasOld(node) {
			g.nodes = append(g.nodes, occupiedNode{int32(node), []int32{takes}})
		}
	}
	for _, l := range t.limits {
		g.tallies = append(g.tallies, slices.Clone(l.base))
	}
	g.staying, g.added = make([]int32, len(g.nodes)), make([]int32, len(g.nodes))
	for i, o := range g.nodes {
		g.move(i, int32(len(o.takes)-1), 0)
	}
	return g
}

func (g *game) move(i int, old, added int32) {
	g.staying[i], g.added[i] = g.staying[i]+old, g.added[i]+added
	for at, l := range g.limits {
		if domain := l.domainOf[g.nodes[i].node]; domain >= 0 {
			g.tallies[at][domain] += old*l.perOld + added*l.perNew
		}
	}
}

// isNew reports whether the state is yet to be played, and there is work left to do it.
func (g *game) isNew() bool {
	if g.visits += len(g.takes); g.visits > mostVisits {
		return false
	}
	var state []byte
	for i := range g.nodes {
		state = binary.AppendUvarint(binary.AppendUvarint(state, uint64(g.staying[i])), uint64(g.added[i]))
	}
	known := g.seen[string(state)]
	g.seen[string(state)] = true
	return !known
}

// open returns the nodes that take a new pod now.
func (g *game) open() (open []int) {
	floors := make([]int32, len(g.limits))
	for at, l := range g.limits {
		floors[at] = l.floor(g.tallies[at])
	}
	for i, o := range g.nodes {
		fits := g.added[i] < o.takes[g.staying[i]]
		for at, l := range g.limits {
			fits = fits && (l.domainOf[o.node] < 0 || l.takes(g.tallies[at][l.domainOf[o.node]], floors[at]) > 0)
		}
		if fits {
			open = append(open, i)
		}
	}
	return open
}

func (g *game) play(old, added int) {
	if g.answer.Placed+added >= g.Want || !g.isNew() {
		return
	}
	open := g.open()
	for _, i := range open {
		g.move(i, 0, 1)
		g.play(old, added+1)
		g.move(i, 0, -1)
	}
	if len(open) > 0 {
		return
	}
	g.least[old] = min(g.least[old], added)
	for i := range g.nodes {
		if g.staying[i] > 0 {
			g.move(i, -1, 0)
			g.play(old-1, added)
			g.move(i, 1, 0)
		}
	}
}
