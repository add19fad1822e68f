package driver

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/room"
)

// turns shares the room among a driver's rollouts. Each claims what it will use before it writes, and the others plan
// without that. One that finds too little waits for those ahead of it, and no later one may take what it needs.
type turns struct {
	lock sync.Mutex
	// places are in the order of the calls.
	places []*place
}

// place is one run among the others.
type place struct {
	// rollout tells runs of the same one, which share a claim.
	rollout types.NamespacedName
	// peers were there at its first decision, and so may hold room without having seen its claim. It is nil until then.
	peers   []*place
	claims  []room.Claim
	waiting bool
	// deadline is zero while the run is paused.
	deadline time.Time
	wake     kube.Signal
}

// needsNoRoom reports whether the run has decided, and claims nothing.
func (p *place) needsNoRoom() bool { return p.peers != nil && p.claims == nil }

func (t *turns) join(p *place) {
	t.lock.Lock()
	defer t.lock.Unlock()
	t.places = append(t.places, p)
}

// rivalsOf returns the claims that a run must leave room for, and the runs whose end it may wait for. The caller has the lock.
func (t *turns) rivalsOf(me *place, begun bool) (claims []room.Claim, ahead []*place) {
	counted := map[types.NamespacedName]bool{me.rollout: true}
	cameEarlier := true
	for _, other := range t.places {
		if other == me {
			cameEarlier = false
		}
		if counted[other.rollout] || other.needsNoRoom() {
			continue
		}
		counted[other.rollout] = other.claims != nil
		// A run that waits keeps its room from those that have yet to begin.
		if !other.waiting || cameEarlier && !begun {
			claims = append(claims, other.claims...)
		}
		mayHaveMyRoom := !other.waiting && (begun || slices.Contains(me.peers, other))
		if cameEarlier || mayHaveMyRoom {
			ahead = append(ahead, other)
		}
	}
	return claims, ahead
}

// decideInTurn decides within the room that the others leave.
func (r *run) decideInTurn(v *view, seen observation) error {
	t, me := &r.driver.turns, &r.place
	t.lock.Lock()
	defer t.lock.Unlock()
	if me.peers == nil {
		me.peers = append([]*place{me}, t.places...)
	}
	var ahead []*place
	seen.call.Rivals, ahead = t.rivalsOf(me, r.history.begun)
	if err := r.gate.decide(v, seen, r.history.begun, r.driver.now()); err != nil {
		return err
	}
	r.history.begun = v.hasBegun()
	ahead = slices.DeleteFunc(ahead, func(other *place) bool { return !me.mayGainFrom(other, v, r.history.begun) })
	for _, other := range ahead {
		r.progress.extend(other.deadline)
	}
	me.waiting = v.Step.Reason == rollout.ReasonNoRoom || len(ahead) > 0
	me.stake(v, r.history.begun, r.progress.deadline)
	if len(ahead) > 0 {
		v.withhold(rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonTurnPending})
	}
	return nil
}

// mayGainFrom reports whether the run lacks room that another may hold.
func (p *place) mayGainFrom(other *place, v *view, begun bool) bool {
	sharesQuota := other.rollout.Namespace == p.rollout.Namespace
	short := v.Step.NoFit
	if short == nil {
		wouldDoBetter := v.outage || v.beginsDip() || v.unchecked && !begun
		return wouldDoBetter && (sharesQuota || v.Chosen.State.Nodes != nil)
	}
	isPrivate := func(s rollout.Shortfall) bool {
		isOfCluster := s.Source == rollout.SourceNodes || s.Source == rollout.SourceScheduler
		return !isOfCluster && (s.Source != rollout.SourceQuota || !sharesQuota)
	}
	roomWouldHelp := short.MinReady <= max(min(short.From, short.To), 1)
	return roomWouldHelp && !slices.ContainsFunc(short.Shortfalls, isPrivate)
}

// stake claims all that the run will use if it goes on, and else what it needs at least.
func (p *place) stake(v *view, begun bool, deadline time.Time) {
	paused := v.paused && !v.backward
	p.claims, p.deadline = nil, deadline
	if paused {
		p.deadline = time.Time{}
	}
	for _, o := range v.Orders {
		least, most := o.Room.Claims()
		switch {
		case !paused && !p.waiting:
			p.claims = append(p.claims, most)
		case !paused || begun:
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
		if other.waiting {
			other.wake.Send()
		}
	}
}
