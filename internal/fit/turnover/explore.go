package turnover

import (
	"encoding/binary"
	"slices"

	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/podcost"
)

// mostVisits bounds the work of explore: states, times the nodes in each.
const mostVisits = 1 << 20

// game is a turnover played through, on the nodes that matter. We choose whether a pod
// comes or goes. The other side chooses where it lands, or which one it is.
type game struct {
	*turnover
	nodes []occupiedNode
	// staying and added are each node's old and further new pods, and tallies each limit's counts by domain.
	staying, added []int32
	tallies        [][]int32
	keep, want     int
	won            map[string]bool
	visits         int
}

// explore raises the lower bounds in more to the best plan that always wins, and reports whether it stayed within its bound.
// The order of the moves can matter here, so for a plan that keeps Keep the last entry allows only the move that is next.
func (t *turnover) explore(more []int) bool {
	g, placed, bounds := t.newGame(), t.answer.Placed, slices.Clone(more)
	// Without a plan, the most that fits once all old pods have gone is still of use.
	for g.keep, g.want = t.Keep, t.Want; (g.want > placed+more[0] || g.keep > 0) && g.visits <= mostVisits; g.won = map[string]bool{} {
		if g.wins(t.oldPods, placed) {
			for k := range bounds {
				bounds[k] = max(bounds[k], g.keep+1-k-placed)
			}
			bounds[0] = max(more[0], g.want-placed)
			if g.keep == t.Keep && t.oldPods > 0 {
				bounds[t.oldPods] = 1
				if g.winsByRemoving(t.oldPods, placed) {
					bounds[t.oldPods] = 0
				}
			}
			break
		}
		g.keep--
		if g.keep < 0 {
			g.keep, g.want = 0, g.want-1
		}
	}
	if g.visits <= mostVisits {
		copy(more, bounds)
	}
	return g.visits <= mostVisits
}

// NodesFor returns the nodes to which the scheduler may bind a pod now.
func NodesFor(s *snapshot.Snapshot, pod podcost.Pod) (names []string) {
	t := measure(s, Question{Pod: pod}, false)
	t.readAffinity()
	t.readLimits()
	g := t.newGame()
	for _, i := range g.open() {
		names = append(names, s.NodeName(g.nodes[i].node))
	}
	return names
}

func (t *turnover) newGame() *game {
	g := &game{turnover: t, nodes: slices.Clone(t.occupied), won: map[string]bool{}}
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

func (g *game) wins(old, fresh int) bool {
	g.visits += len(g.takes)
	if fresh >= g.want || g.visits > mostVisits {
		return fresh >= g.want
	}
	return g.remember(0, func() bool {
		if g.winsByRemoving(old, fresh) {
			return true
		}
		open := g.open()
		return len(open) > 0 && !slices.ContainsFunc(open, func(i int) bool {
			g.move(i, 0, 1)
			defer g.move(i, 0, -1)
			return !g.wins(old, fresh+1)
		})
	})
}

// winsByRemoving reports whether old pods can be spared, and it wins to stop all of those, as a rollout does.
func (g *game) winsByRemoving(old, fresh int) bool {
	spares := func(old int) bool { return old > 0 && old+fresh > g.keep }
	g.visits += len(g.takes)
	if !spares(old) || g.visits > mostVisits {
		return false
	}
	return g.remember(1, func() bool {
		won := true
		for i := 0; won && i < len(g.nodes); i++ {
			if g.staying[i] > 0 {
				g.move(i, -1, 0)
				won = spares(old-1) && g.winsByRemoving(old-1, fresh) || !spares(old-1) && g.wins(old-1, fresh)
				g.move(i, 1, 0)
			}
		}
		return won
	})
}

// remember answers a question once for each state.
func (g *game) remember(question byte, answer func() bool) bool {
	state := []byte{question}
	for i := range g.nodes {
		state = binary.AppendUvarint(binary.AppendUvarint(state, uint64(g.staying[i])), uint64(g.added[i]))
	}
	won, known := g.won[string(state)]
	if !known {
		won = answer()
		g.won[string(state)] = won
	}
	return won
}
