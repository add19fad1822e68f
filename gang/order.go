package gang

import (
	"slices"

	"github.com/berth/berth/internal/slab"
)

// order is the replicated jobs that have pods, and which of them are complete when each starts.
type order struct {
	active []*team
	// complete has, for each job's name, the places in active of the jobs that are complete by then.
	complete map[string]slab.Bits
}

func (v *view) order() order {
	o := order{active: v.active(), complete: map[string]slab.Bits{}}
	places := make(map[string]int, len(o.active))
	for place, t := range o.active {
		places[t.Name] = place
	}
	// A job depends only on those that are listed before it.
	for _, t := range v.teams {
		var complete slab.Bits
		for _, name := range t.job().After {
			complete.Include(o.complete[name])
		}
		for _, name := range t.job().AfterDone {
			if place, hasPods := places[name]; hasPods {
				complete.Put(place, true)
			}
		}
		o.complete[t.Name] = complete
	}
	return o
}

// isDue reports whether a job waits for none to complete.
func (o order) isDue(t *team) bool { return o.complete[t.Name].Last() < 0 }

// anyInTurn reports whether one of a stage's jobs waits for another to complete, so that their sum is more than ever runs.
func (o order) anyInTurn(stage []*team) bool {
	first := slices.Index(o.active, stage[0])
	return slices.ContainsFunc(stage, func(t *team) bool { return o.complete[t.Name].Last() >= first })
}

// stages cuts the list wherever all that follow wait for all before to complete.
// If c and d wait for a and b, and d for c too, the stages are a b, then c, then d.
func (o order) stages(asOne bool) (stages [][]*team) {
	end := len(o.active)
	// All jobs from the cut on wait for the first so many.
	awaited := end
	for cut := end - 1; cut >= 0; cut-- {
		awaited = min(awaited, o.complete[o.active[cut].Name].FirstMissing())
		if cut == 0 || !asOne && awaited >= cut {
			stages = append(stages, o.active[cut:end])
			end = cut
		}
	}
	slices.Reverse(stages)
	return stages
}
