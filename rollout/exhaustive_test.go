package rollout_test

import (
	"errors"
	"fmt"
	"math/rand"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
)

// problem restates the rules of a safe rollout, with nothing of the planner.
type problem struct {
	from, to, minReady, maxStep int
	// Two resources, each with a capacity and the cost of an old and a new pod.
	capacity, oldCost, newCost [2]int
}

func (p problem) builder() rollout.PlanBuilder {
	list := func(amounts [2]int) []string {
		return []string{"gpu", strconv.Itoa(amounts[0]), "memory", strconv.Itoa(amounts[1])}
	}
	return rollout.NewPlan().From(p.from).To(p.to).MinReady(p.minReady).MaxStep(p.maxStep).
		ResourceCapacity(Resources(list(p.capacity)...)).Costs(Resources(list(p.oldCost)...), Resources(list(p.newCost)...))
}

func (p problem) podsAllowed(oldPods, newPods int) bool {
	return oldPods*p.oldCost[0]+newPods*p.newCost[0] <= p.capacity[0] && oldPods*p.oldCost[1]+newPods*p.newCost[1] <= p.capacity[1] && oldPods+newPods >= p.minReady
}

// trafficAllowed is rule 3 without division: percent <= ceil(x) means percent-1 < x.
func (p problem) trafficAllowed(oldPods, newPods, percent int) bool {
	return (percent-1)*p.minReady < 100*newPods && (99-percent)*p.minReady < 100*oldPods
}

// shiftsOf returns the shifts in a plan, or an error if it breaks a rule.
func (p problem) shiftsOf(stages []rollout.Stage) (shifts int, err error) {
	before := rollout.Stage{Old: p.from}
	for _, s := range append([]rollout.Stage{before}, stages...) {
		changes := 0
		for _, changed := range []bool{s.Old != before.Old, s.New != before.New, s.NewPercent != before.NewPercent} {
			if changed {
				changes++
			}
		}
		if s.NewPercent != before.NewPercent {
			shifts++
		}
		if changes > 1 || !p.podsAllowed(s.Old, s.New) || !p.trafficAllowed(s.Old, s.New, s.NewPercent) || max(s.NewPercent-before.NewPercent, before.NewPercent-s.NewPercent) > p.maxStep {
			return 0, fmt.Errorf("%v to %v is unsafe", before, s)
		}
		before = s
	}
	if before != (rollout.Stage{New: p.to, NewPercent: 100}) {
		return 0, fmt.Errorf("ends at %v", before)
	}
	return shifts, nil
}

// percents is a set of the numbers 0 to 100.
type percents [2]uint64

func (s percents) or(o percents) percents  { return percents{s[0] | o[0], s[1] | o[1]} }
func (s percents) and(o percents) percents { return percents{s[0] & o[0], s[1] & o[1]} }
func (s percents) widen() percents {
	return percents{s[0] | s[0]<<1 | s[0]>>1 | s[1]<<63, s[1] | s[1]<<1 | s[1]>>1 | s[0]>>63}
}

// side is one more than the most pods that the search gives a revision.
const side = 14

type grid [side][side]percents

func (p problem) trafficGrid() (g grid) {
	for o := range side {
		for n := range side {
			for percent := range 101 {
				if p.trafficAllowed(o, n, percent) {
					g[o][n][percent/64] |= 1 << (percent % 64)
				}
			}
		}
	}
	return g
}

// fewestShifts searches every state, breadth first by shifts. Pods and traffic may
// also move backwards, and past the replica counts. It returns -1 if there is no way.
func (p problem) fewestShifts(allowed grid) int {
	for o := range side {
		for n := range side {
			if !p.podsAllowed(o, n) {
				allowed[o][n] = percents{}
			}
		}
	}
	var reached grid
	reached[p.from][0] = percents{1}.and(allowed[p.from][0])
	for shifts := 0; ; shifts++ {
		for changed := true; changed; {
			var rows, columns [side]percents
			for o := range side {
				for n := range side {
					rows[o], columns[n] = rows[o].or(reached[o][n]), columns[n].or(reached[o][n])
				}
			}
			changed = false
			for o := range side {
				for n := range side {
					next := rows[o].or(columns[n]).and(allowed[o][n])
					changed, reached[o][n] = changed || next != reached[o][n], next
				}
			}
		}
		if reached[0][p.to][1]>>(100-64)&1 == 1 {
			return shifts
		}
		before := reached
		for o := range side {
			for n := range side {
				for step := 0; step < p.maxStep && reached[o][n] != (percents{}) && reached[o][n] != allowed[o][n]; step++ {
					reached[o][n] = reached[o][n].widen().and(allowed[o][n])
				}
			}
		}
		if reached == before {
			return -1
		}
	}
}

// fewestLoads lets all old pods go that any traffic allows before each start, and then starts all that fit.
func (p problem) fewestLoads(traffic grid) (loads int) {
	for fresh := 0; fresh < p.to; loads++ {
		old := 0
		for !p.podsAllowed(old, fresh) || traffic[old][fresh] == (percents{}) {
			old++
		}
		for fresh < p.to && p.podsAllowed(old, fresh+1) {
			fresh++
		}
	}
	return loads
}

func loadsOf(plan rollout.Plan) (loads int) {
	for step := 1; step <= plan.Len(); step++ {
		if plan.Stage(step).New > plan.Stage(step-1).New {
			loads++
		}
	}
	return loads
}

func (p problem) verify(t *testing.T, traffic grid) {
	plan, err := p.builder().Build()
	want := p.fewestShifts(traffic)
	var noFit *rollout.NoFitError
	if !errors.As(err, &noFit) {
		if shifts, unsafe := p.shiftsOf(plan.Stages()); err != nil || unsafe != nil || p.maxStep == 100 && shifts != want || p.builder().Check(plan.Stages()) != nil {
			t.Fatalf("%+v: %v, %v; %d shifts where %d will do, in %v", p, err, unsafe, shifts, want, plan.Stages())
		}
		if loads := p.fewestLoads(traffic); loadsOf(plan) != loads {
			t.Fatalf("%+v: %d loads in a row where %d will do, in %v", p, loadsOf(plan), loads, plan.Stages())
		}
		return
	}
	if want >= 0 {
		t.Fatalf("%+v: refused, but there is a plan: %v", p, err)
	}
	// Either way out that the refusal names must work.
	if lower := p; noFit.WorkingMinReady > 0 {
		lower.minReady = noFit.WorkingMinReady
		Must(lower.builder().Build())
	}
	for _, shortfall := range noFit.Shortfalls {
		p.capacity[map[string]int{"memory": 1}[string(shortfall.Resource)]] = int(shortfall.Need.Value())
	}
	p.minReady = min(p.minReady, p.from, p.to)
	Must(p.builder().Build())
}

func TestPlannerAgainstExhaustiveSearch(t *testing.T) {
	t.Parallel()
	var traffic [side]grid
	for minReady := range side {
		traffic[minReady] = problem{minReady: minReady}.trafficGrid()
	}
	random := rand.New(rand.NewSource(1))
	for from := 1; from <= 12; from++ {
		for to := 1; to <= 12; to++ {
			for minReady := 1; minReady <= min(from, to)+1; minReady++ {
				for _, cost := range [][2]int{{1, 1}, {1, 2}, {3, 2}} {
					for capacity := max(from*cost[0], to*cost[1]) - 1; capacity <= from*cost[0]+to*cost[1]; capacity++ {
						p := problem{from, to, minReady, 100, [2]int{capacity, 0}, [2]int{cost[0], 0}, [2]int{cost[1], 0}}
						p.verify(t, traffic[minReady])
						if random.Intn(4) == 0 {
							p.maxStep, p.oldCost[1], p.newCost[1] = 5+random.Intn(60), random.Intn(4), random.Intn(4)
							p.capacity[1] = max(from*p.oldCost[1], to*p.newCost[1]) + random.Intn(8)
							p.verify(t, traffic[minReady])
						}
					}
				}
			}
		}
	}
}

func TestLargePlansAreSafeAndExistWhenTheFormulaSays(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewSource(2))
	for range 300 {
		size := []int{150, 3000, 100_000}[random.Intn(3)]
		p := problem{from: 1 + random.Intn(size), maxStep: 1 + random.Intn(100), oldCost: [2]int{1}, newCost: [2]int{1}}
		p.to = []int{p.from, 1 + random.Intn(size)}[random.Intn(2)]
		p.minReady, p.capacity[0] = max(1, min(p.from, p.to)-random.Intn(3)), max(p.from, p.to)+random.Intn(5)-1
		plan, err := p.builder().Build()
		require.Equal(t, p.capacity[0] >= max(p.from, p.to, p.minReady+1), err == nil, "%+v: %v", p, err)
		if err == nil {
			_, err = p.shiftsOf(plan.Stages())
			require.NoError(t, err, "%+v", p)
		}
	}
}
