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
	// places are in the order of the calls.
	places []*place
}

type place struct {
	// rollout tells runs of the same one, which share a claim.
	rollout types.NamespacedName
	// peers were there at its first decision, and so may hold room without having seen its claim. It is nil until then.
	peers  []*place
	claims []observe.Claim
	// An onlooker claims nothing.
	waiting, onlooker bool
	// deadline is zero while the run is paused.
	deadline time.Time
	wake     signal
}

func (t *turns) join(p *place, rollout types.NamespacedName) {
	t.lock.Lock()
	defer t.lock.Unlock()
	if p.rollout = rollout; !p.onlooker {
		t.places = append(t.places, p)
	}
}

// decideInTurn decides within the room that the others leave.
func (r *run) decideInTurn(v *view, call observe.Call, lists []runtime.Object) error {
	t, me := &r.turns, &r.place
	t.lock.Lock()
	defer t.lock.Unlock()
	if me.peers == nil {
		me.peers = append([]*place{me}, t.places...)
	}
	var ahead []*place
	counted, earlier := map[types.NamespacedName]bool{me.rollout: true}, true
	for _, other := range t.places {
		if earlier = earlier && other != me; counted[other.rollout] || other.peers != nil && other.claims == nil {
			continue
		}
		if counted[other.rollout] = other.claims != nil; !other.waiting || earlier && !r.begun {
			call.Rivals = append(call.Rivals, other.claims...)
		}
		if earlier || !other.waiting && (r.begun || slices.Contains(me.peers, other)) {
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
	me.stake(v, r.begun, r.progress.deadline)
	return nil
}

// mayGainFrom reports whether the run lacks room that another may hold.
func (r *run) mayGainFrom(other *place, v *view) bool {
	neighbour := other.rollout.Namespace == r.leaseName.Namespace
	if v.Step.NoFit == nil {
		return (v.outage || v.unheld && !r.begun) && (neighbour || v.Chosen.State.Nodes != nil)
	}
	short := v.Step.NoFit
	return short.MinReady <= max(min(short.From, short.To), 1) && !slices.ContainsFunc(short.Shortfalls, func(s rollout.Shortfall) bool {
		return s.Source != rollout.SourceNodes && (s.Source != rollout.SourceQuota || !neighbour)
	})
}

func (p *place) stake(v *view, begun bool, deadline time.Time) {
	paused := v.paused && !v.backward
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
	p.peers = nil // Others' lists still point here.
	for _, other := range t.places {
		other.wake.send()
	}
}
