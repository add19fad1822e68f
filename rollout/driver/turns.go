package driver

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/observe"
)

// turns shares the room among a driver's rollouts. Each claims what it will use before it writes, and the others plan
// without that. One that finds too little waits for those ahead of it, and no later one may take what it needs.
type turns struct {
	lock sync.Mutex
	// places are in the order of the runs' first decisions.
	places []*place
}

type place struct {
	// rollout tells runs of the same one, which share a claim.
	rollout types.NamespacedName
	claims  []observe.Claim
	// An onlooker claims nothing.
	waiting, onlooker bool
	// deadline is zero while the run is paused.
	deadline time.Time
	wake     signal
}

// decideInTurn decides within the room that the others leave.
func (r *run) decideInTurn(v *view, call observe.Call, lists []runtime.Object) error {
	t, me := &r.turns, &r.place
	t.lock.Lock()
	defer t.lock.Unlock()
	if me.rollout = r.leaseName; !slices.Contains(t.places, me) {
		t.places = append(t.places, me)
	}
	var ahead []*place
	counted, mine := map[types.NamespacedName]bool{me.rollout: true}, slices.Index(t.places, me)
	for i, other := range t.places {
		if counted[other.rollout] || other.claims == nil {
			continue
		}
		if counted[other.rollout] = true; !other.waiting || i < mine && !r.begun {
			call.Rivals = append(call.Rivals, other.claims...)
		}
		if i < mine || r.begun && !other.waiting {
			ahead = append(ahead, other)
		}
	}
	if err := r.decide(v, call, lists); err != nil {
		return err
	}
	r.begun = v.hasBegun()
	me.waiting = v.Step.Reason == rollout.ReasonNoRoom
	for _, other := range ahead {
		if r.mayGainFrom(other, v) {
			me.waiting = true
			r.progress.extend(other.deadline)
			defer v.withhold(rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonTurnPending})
		}
	}
	if !me.onlooker {
		me.stake(v, v.Paused == r.version, r.begun, r.progress.deadline)
	}
	return nil
}

// mayGainFrom reports whether the run lacks room that another may hold.
func (r *run) mayGainFrom(other *place, v *view) bool {
	neighbour := other.rollout.Namespace == r.leaseName.Namespace
	if v.Step.NoFit == nil {
		return v.degraded && !r.begun && (neighbour || v.Chosen.State.Nodes != nil)
	}
	short := v.Step.NoFit
	return short.MinReady <= max(min(short.From, short.To), 1) && !slices.ContainsFunc(short.Shortfalls, func(s rollout.Shortfall) bool {
		return s.Source != rollout.SourceNodes && (s.Source != rollout.SourceQuota || !neighbour)
	})
}

func (p *place) stake(v *view, paused, begun bool, deadline time.Time) {
	if p.claims, p.deadline = nil, deadline; paused {
		p.deadline = time.Time{}
	}
	for _, o := range v.Orders {
		if least, most := o.Claims(); !paused && !p.waiting {
			p.claims = append(p.claims, most)
		} else if !paused || begun {
			p.claims = append(p.claims, least)
		}
	}
}

func (t *turns) leave(p *place) {
	t.lock.Lock()
	defer t.lock.Unlock()
	t.places = slices.DeleteFunc(t.places, func(other *place) bool { return other == p })
	for _, other := range t.places {
		other.wake.send()
	}
}
