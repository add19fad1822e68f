package gang

import (
	"math/big"
	"slices"
)

// order is the replicated jobs that have pods, and which are complete when each starts.
type order struct {
	active []*team
	// done has a bit for each place in active. Each job's own is in bit.
	done, bit map[string]*big.Int
}

func (v *view) order() order {
	o, one := order{active: v.active(), done: map[string]*big.Int{}, bit: map[string]*big.Int{}}, big.NewInt(1)
	waits := slices.ContainsFunc(v.teams, func(job *team) bool { return len(job.job().AfterDone) > 0 })
	for i := 0; waits && i < len(o.active); i++ {
		o.bit[o.active[i].Name] = new(big.Int).Lsh(one, uint(i))
	}
	for _, job := range v.teams {
		done := new(big.Int)
		for _, name := range job.job().After {
			done.Or(done, o.done[name])
		}
		for _, name := range job.job().AfterDone {
			if bit := o.bit[name]; bit != nil {
				done.Or(done, bit)
			}
		}
		o.done[job.Name] = done
	}
	return o
}

// anyInTurn reports whether one of a stage's jobs waits for another to complete, so that their sum is more than ever runs.
func (o order) anyInTurn(stage []*team) bool {
	first := slices.Index(o.active, stage[0])
	return slices.ContainsFunc(stage, func(job *team) bool { return o.done[job.Name].BitLen() > first })
}

// stages cuts the list wherever all that follow wait for all before to complete.
func (o order) stages(asOne bool) (stages [][]*team) {
	// leading is how many of the first jobs are complete for each of those from a cut on.
	end, leading, next := len(o.active), len(o.active), new(big.Int)
	for cut := end - 1; cut >= 0; cut-- {
		leading = min(leading, int(next.Add(o.done[o.active[cut].Name], big.NewInt(1)).TrailingZeroBits()))
		if cut == 0 || !asOne && leading >= cut {
			stages, end = append(stages, o.active[cut:end]), cut
		}
	}
	slices.Reverse(stages)
	return stages
}
