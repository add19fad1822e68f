package gang_test

import (
	"fmt"
	"math/rand"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/check"
	. "github.com/berth/berth/internal/testkit"
)

// The brute force places pods one at a time on every node in turn.
type (
	slot struct{ zone, rack, gpus, cpus, pods int }
	unit struct{ member, job, gpus, cpus int }

	puzzle struct {
		slots                               []slot
		units                               []unit
		withinZone, exclusive, whole, apart bool
		// allowed, if not nil, narrows the nodes of each member.
		allowed [][]bool
		placed  []int
	}
)

func (p *puzzle) admits(u unit, at int) bool {
	s := p.slots[at]
	if s.gpus < u.gpus || s.cpus < u.cpus || p.apart && s.pods > 0 || p.allowed != nil && !p.allowed[u.member][at] {
		return false
	}
	for i, other := range p.placed {
		o, together := p.slots[other], p.whole || p.units[i].job == u.job
		if together && (o.zone != s.zone || !p.withinZone && o.rack != s.rack) || !together && p.exclusive && o.rack == s.rack {
			return false
		}
	}
	return true
}

func (p *puzzle) move(u unit, at, sign int) {
	p.slots[at].gpus, p.slots[at].cpus, p.slots[at].pods = p.slots[at].gpus-sign*u.gpus, p.slots[at].cpus-sign*u.cpus, p.slots[at].pods+sign
	if sign > 0 {
		p.placed = append(p.placed, at)
	} else {
		p.placed = p.placed[:len(p.placed)-1]
	}
}

func (p *puzzle) solvable() bool {
	next := len(p.placed)
	if next == len(p.units) {
		return true
	}
	u, first := p.units[next], 0
	if next > 0 && p.units[next-1] == u {
		first = p.placed[next-1]
	}
	for at := first; at < len(p.slots); at++ {
		if !p.admits(u, at) {
			continue
		}
		p.move(u, at, 1)
		solved := p.solvable()
		p.move(u, at, -1)
		if solved {
			return true
		}
	}
	return false
}

// survives plays a scheduler that takes the pods in any order, and any node that admits each.
func (p puzzle) survives(random *rand.Rand) bool {
	p.slots, p.units = slices.Clone(p.slots), slices.Clone(p.units)
	random.Shuffle(len(p.units), func(i, j int) { p.units[i], p.units[j] = p.units[j], p.units[i] })
	for _, u := range p.units {
		order := random.Perm(len(p.slots))
		at := slices.IndexFunc(order, func(at int) bool { return p.admits(u, at) })
		if at < 0 {
			return false
		}
		p.move(u, order[at], 1)
	}
	return true
}

func admitted(spec *corev1.PodSpec, n *corev1.Node) bool {
	for key, value := range spec.NodeSelector {
		if n.Labels[key] != value {
			return false
		}
	}
	terms := check.NodeTerms(spec.Affinity)
	return len(terms) == 0 || slices.ContainsFunc(terms, func(term corev1.NodeSelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchExpressions, func(e corev1.NodeSelectorRequirement) bool { return !slices.Contains(e.Values, n.Labels[e.Key]) })
	})
}

func randomPuzzle(random *rand.Rand) (p puzzle, all []corev1.Node, members []gang.Member, builder gang.ColocationBuilder) {
	for i := range 2 + random.Intn(5) {
		s := slot{zone: random.Intn(2), rack: random.Intn(3), gpus: random.Intn(6), cpus: 8}
		p.slots, all = append(p.slots, s), append(all, node(fmt.Sprintf("n%d z%d/r%d %d", i, s.zone, s.rack, s.gpus)))
	}
	gpus, cpus, size, job := 1+random.Intn(2), random.Intn(4), 1+random.Intn(4), 0
	for i := range 1 + random.Intn(3) {
		if random.Intn(2) == 0 {
			size = 1 + random.Intn(3)
		}
		if random.Intn(3) == 0 {
			gpus, cpus = random.Intn(3), 1+random.Intn(5)
		}
		// One Job a member, as after a split, so that the nodes of each can be read from its template.
		for replica := range 1 + random.Intn(2) {
			for range size {
				p.units = append(p.units, unit{len(members), job, gpus, cpus})
			}
			members, job = append(members, shaped(fmt.Sprintf("j%d-%d", i, replica), 1, size, gpus, cpus)), job+1
		}
	}
	builder = racks
	p.withinZone = random.Intn(3) == 0
	if p.withinZone {
		builder = builder.Within("zone")
	}
	p.exclusive = random.Intn(3) == 0
	if p.exclusive {
		builder = builder.Exclusive()
	}
	p.whole = random.Intn(5) == 0
	if p.whole {
		builder = builder.WholeJobSet()
	}
	p.apart = random.Intn(8) == 0
	if p.apart {
		builder = builder.OnePodPerNode()
	}
	return p, all, members, builder
}

func TestFitAgainstBruteForce(t *testing.T) {
	t.Parallel()
	fits, buffer := 0, new(gang.Buffer)
	for seed := range int64(8000) {
		random := rand.New(rand.NewSource(seed))
		p, all, members, builder := randomPuzzle(random)
		colocation := Must(builder.Build())
		fit, err := snapshot(all).FitInto(buffer, colocation, members...)
		require.Equal(t, p.solvable(), err == nil, "seed %d: %+v: %v", seed, p, err)
		if err != nil {
			require.ErrorContains(t, err, "waiting cannot help; this is certain", "seed %d", seed)
			continue
		}
		fits++

		shuffled := slices.Clone(all)
		random.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
		require.Equal(t, where(fit, members...), where(Must(snapshot(shuffled).Fit(colocation, members...)), members...), "seed %d: the order of nodes matters", seed)

		promised := true
		for i, m := range members {
			findings, err := fit.Pin(m.Template, i)
			promised = promised && !findings.Has(gang.CodeNotPinned) && err == nil
			p.allowed = append(p.allowed, make([]bool, len(all)))
			for at := range all {
				p.allowed[i][at] = admitted(&m.Template.Spec, &all[at])
			}
		}
		require.True(t, p.solvable(), "seed %d: the pins leave no way: %+v", seed, p)
		for range 20 {
			require.True(t, !promised || p.survives(random), "seed %d: a scheduler can strand a pod: %+v", seed, p)
		}
	}
	require.Greater(t, fits, 2000)
}

func TestReplicasFitAsTheirSplitDoes(t *testing.T) {
	t.Parallel()
	for seed := range int64(3000) {
		random := rand.New(rand.NewSource(seed))
		_, all, _, builder := randomPuzzle(random)
		var whole, split []gang.Member
		for i := range 1 + random.Intn(2) {
			replicas, size, gpus := 1+random.Intn(3), 1+random.Intn(3), 1+random.Intn(2)
			whole = append(whole, shaped(fmt.Sprint("j", i), replicas, size, gpus, 1))
			for replica := range replicas {
				split = append(split, shaped(fmt.Sprintf("j%d-%d", i, replica), 1, size, gpus, 1))
			}
		}
		_, wholeErr := snapshot(all).Fit(Must(builder.Build()), whole...)
		_, splitErr := snapshot(all).Fit(Must(builder.Build()), split...)
		require.Equal(t, splitErr == nil, wholeErr == nil, "seed %d: %v; %v", seed, splitErr, wholeErr)
	}
}
