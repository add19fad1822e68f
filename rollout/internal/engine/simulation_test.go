package engine_test

import (
	"errors"
	"fmt"
	"math/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

// simulated is a revision, whose pods follow its bounds after random delays.
type simulated struct {
	engine.Revision
	ownMin, ownMax, gpus int
	// lost is the pods that a fault took and that are not back. The rules count them as ready.
	lost       int
	neverReady bool
	// askedPercent is in the route's spec, and grantedGPUs the capacity seen when it was last scaled.
	askedPercent, grantedGPUs, version int
}

// view is one read of the simulation.
type view struct {
	state        engine.State
	goal         engine.Goal
	versions     map[string]int
	routeVersion int
	gpus         int
}

type simulation struct {
	// evacuated says that a revision has lost all its ready pods, so that another has had to take more than its share.
	evacuated bool
	*rand.Rand
	revisions          []*simulated
	target             string
	next               simulated
	policy             rollout.PolicyBuilder
	gpus, minReady     int
	maxStep            int
	kserve, following  bool
	outageOK, inOutage bool
	routeVersion       int
	history            []view
	log                []string
}

func (s *simulation) named(name string) *simulated {
	return s.revisions[slices.IndexFunc(s.revisions, func(r *simulated) bool { return r.Name == name })]
}

func (s *simulation) usedGPUs() (used int) {
	for _, r := range s.revisions {
		used += (r.Ready + r.Starting + r.Terminating) * r.gpus
	}
	return used
}

func (s *simulation) read(tick int) view {
	v := view{versions: map[string]int{}, routeVersion: s.routeVersion, gpus: s.gpus}
	v.state = engine.State{RouteReady: true, ShiftsByCanary: s.kserve, FollowsLatest: s.following, Now: time.Unix(int64(tick), 0)}
	v.state.Quota.Allowed = gpuList(s.gpus)
	for _, r := range s.revisions {
		v.state.Revisions, v.versions[r.Name] = append(v.state.Revisions, r.Revision), r.version
		v.state.RouteReady = v.state.RouteReady && r.askedPercent == r.Percent
	}
	v.goal = engine.Goal{Revision: s.target, MinReplicas: s.next.ownMin, Cost: gpuList(s.next.gpus), Policy: Must(s.policy.Build())}
	return v
}

// apply makes a step's write, unless its guard finds that the read was stale.
func (s *simulation) apply(step rollout.Step, v view) error {
	if step.Action == rollout.ActionCreate || step.Action == rollout.ActionShift {
		if v.routeVersion != s.routeVersion || step.Action == rollout.ActionShift && s.named(step.Revision).version != v.versions[step.Revision] {
			return nil
		}
		s.routeVersion++
	} else if r := s.named(step.Revision); r.version != v.versions[r.Name] {
		return nil
	}
	switch step.Action {
	case rollout.ActionCreate:
		born := s.next
		born.MinReplicas, born.MaxReplicas, born.Routed, born.Staged, born.Cost, born.grantedGPUs = step.Pods, step.Pods, true, true, gpuList(born.gpus), v.gpus
		s.revisions, s.target, s.following = append(s.revisions, &born), born.Name, step.FromRevision == ""
	case rollout.ActionShift:
		dest := s.named(step.Revision)
		if s.kserve && step.Percent != dest.askedPercent && s.usedGPUs()+s.next.gpus > max(v.gpus, s.gpus) && !s.inOutage && dest.lost == 0 {
			return fmt.Errorf("%v, for which KServe has no room", step)
		}
		if source := slices.IndexFunc(v.state.Revisions, func(r engine.Revision) bool { return r.Name == step.FromRevision }); step.Percent-dest.askedPercent > s.maxStep && v.state.Revisions[source].Ready > 0 {
			return fmt.Errorf("%v, which is too large a step", step)
		}
		s.route(dest, step.Percent, step.FromRevision)
		dest.version++
	case rollout.ActionScale:
		r := s.named(step.Revision)
		if r.PeakReplicas == 0 && r.Percent > 0 {
			r.PeakReplicas, r.Autoscaled = max(r.MinReplicas, r.Ready+r.Starting), r.Ready+r.Starting > r.MinReplicas
			r.Unready = r.PeakReplicas - r.Ready
			if r.Name == "a" {
				s.minReady = min(s.minReady, r.Ready)
			}
		}
		if step.Pods > r.MinReplicas {
			r.grantedGPUs = v.gpus
		}
		r.MinReplicas, r.MaxReplicas, r.PeakReplicas, r.Staged, r.Leaving, r.Routed = step.Pods, step.Pods, max(r.PeakReplicas, step.Pods), true, false, true
		r.version++
	case rollout.ActionRemove:
		r := s.named(step.Revision)
		wasServing := slices.ContainsFunc(v.state.Revisions, func(seen engine.Revision) bool { return seen.Name == r.Name && seen.Ready > 0 })
		if step.Outage && !s.outageOK && wasServing {
			return fmt.Errorf("%v, which was not allowed", step)
		}
		r.PeakReplicas = max(r.PeakReplicas, r.MinReplicas)
		r.MinReplicas, r.MaxReplicas, r.Leaving, r.Routed, r.Staged, s.inOutage = 0, 1, true, r.Percent > 0, true, s.inOutage || step.Outage
		r.version++
	case rollout.ActionRelease:
		r := s.named(step.Revision)
		r.Staged, r.PeakReplicas, r.Autoscaled, r.grantedGPUs = false, 0, false, v.gpus
		if r.Routed {
			r.MinReplicas, r.MaxReplicas = r.ownMin, r.ownMax
		}
		r.version++
	}
	return nil
}

func (s *simulation) route(dest *simulated, percent int, from string) {
	for _, r := range s.revisions {
		r.askedPercent = 0
		if r.Name == from {
			r.askedPercent = 100 - percent
		}
	}
	dest.askedPercent, s.following = percent, false
}

// advance lets the controllers and kubelets each act, or not.
func (s *simulation) advance() error {
	for _, r := range s.revisions {
		live := r.Ready + r.Starting
		switch wanted := max(live, r.MinReplicas); {
		case s.Intn(2) == 0:
		case r.Leaving && live > 0, r.MaxReplicas > 0 && live > r.MaxReplicas:
			r.Terminating++
			if r.Starting > 0 {
				r.Starting--
			} else {
				r.Ready--
			}
		case live < wanted && s.usedGPUs()+r.gpus <= max(s.gpus, r.grantedGPUs):
			r.Starting++
		case live < wanted && r.lost == 0:
			return fmt.Errorf("rule 1: %s asks for a pod that has no room", r.Name)
		}
		if r.Starting > 0 && !r.neverReady && s.Intn(3) == 0 {
			r.Starting, r.Ready = r.Starting-1, r.Ready+1
		}
		if r.Terminating > 0 && s.Intn(4) == 0 {
			r.Terminating--
		}
		if r.Ready >= r.MinReplicas && (r.Percent-1)*s.minReady < 100*r.Ready && !r.Leaving {
			r.lost = 0
		}
		if s.following && r.Name == s.target && r.Ready >= max(r.MinReplicas, 1) {
			s.route(r, 100, "")
		}
	}
	if s.Intn(3) == 0 {
		for _, r := range s.revisions {
			// KServe drops the old revision from the route at 100%.
			r.Routed = r.Routed && (r.askedPercent > 0 || !r.Leaving && (!s.kserve || r.Name == s.target || s.target == "" || s.named(s.target).askedPercent < 100))
			r.Percent = r.askedPercent
		}
	}
	return s.checkServing()
}

func (s *simulation) checkServing() error {
	ready := 0
	for _, r := range s.revisions {
		ready += r.Ready + r.lost
		if (r.Percent-1)*s.minReady >= 100*(r.Ready+r.lost) && !s.evacuated && !s.inOutage && s.minReady > 0 && r.Percent > 0 {
			return fmt.Errorf("rule 3: %s has %d%% on %d pods", r.Name, r.Percent, r.Ready)
		}
	}
	if ready < s.minReady && !s.inOutage {
		return fmt.Errorf("rule 2: %d pods are ready", ready)
	}
	return nil
}

const (
	noFault = iota
	podsAreLost
	capacityShrinks
	neverReady
	aborted
	overtaken
	paused
	faultKinds
)

func newSimulation(seed int64) (*simulation, int) {
	s := &simulation{Rand: rand.New(rand.NewSource(seed)), maxStep: 100}
	fault := s.Intn(faultKinds)
	old := &simulated{gpus: 1 + s.Intn(4)/3, askedPercent: 100, ownMin: s.Intn(7)}
	old.Revision = engine.Revision{Name: "a", MinReplicas: old.ownMin, Ready: old.ownMin, Percent: 100, Routed: true, Cost: gpuList(old.gpus)}
	s.next = simulated{Revision: engine.Revision{Name: "b"}, gpus: 1 + s.Intn(4)/3, ownMin: 1 + s.Intn(6), neverReady: fault == neverReady}
	s.revisions, s.kserve = []*simulated{old}, s.Intn(3) == 0
	s.minReady = min(old.ownMin, s.next.ownMin)
	if s.Intn(5) == 0 && old.Ready > 0 {
		old.Ready += s.Intn(3) // Autoscaled.
	}
	s.gpus = max(old.Ready*old.gpus, s.next.ownMin*s.next.gpus) + s.Intn(5)
	s.policy = rollout.NewPolicy()
	if s.minReady > 0 && (s.Intn(2) == 0 || fault == overtaken) {
		s.minReady = 1 + s.Intn(s.minReady)
		s.policy = s.policy.MinReady(s.minReady)
	}
	if s.Intn(3) == 0 && s.minReady > 0 {
		s.maxStep = 10 + s.Intn(50)
		s.policy = s.policy.MaxStep(s.maxStep)
	}
	s.outageOK = s.Intn(4) == 0
	if s.outageOK {
		s.policy = s.policy.AllowDowntime()
		if _, given := Must(s.policy.Build()).MinReady(); !given {
			s.minReady = min(s.minReady, 1)
		}
	}
	return s, fault
}

// strike lets the fault happen, and reports whether the caller has changed its mind.
func (s *simulation) strike(fault int) bool {
	switch r := s.revisions[s.Intn(len(s.revisions))]; {
	case fault == podsAreLost && r.Ready > 0 && r.Ready <= r.MinReplicas:
		r.Ready, r.lost = r.Ready-1, r.lost+1
	case fault == capacityShrinks && s.gpus > 1:
		s.gpus--
	case fault == aborted && !s.following:
		s.policy = s.policy.Abort()
		return true
	case fault == overtaken && s.next.Name == "b" && !s.following && s.minReady > 0:
		s.next.Name, s.target = "c", ""
		s.routeVersion++
		return true
	}
	return false
}

// run returns the step that ends the rollout, and whether anything was written.
func (s *simulation) run(fault int) (end rollout.Step, wrote bool, err error) {
	const deadline = 1500
	base := s.policy.Deadline(time.Unix(deadline, 0))
	s.policy = base
	if fault == paused {
		s.policy = base.PauseAt(s.Intn(100))
	}
	for tick := 1; tick <= deadline+10; tick++ {
		if s.Intn(25) == 0 && s.strike(fault) {
			s.history = nil // A caller that changes course reads afresh.
		}
		s.history = append(s.history, s.read(tick))
		v := s.history[max(0, len(s.history)-1-s.Intn(2)*s.Intn(6))]
		step, err := engine.Next(v.goal, v.state)
		if line := step.String(); len(s.log) == 0 || !strings.HasPrefix(s.log[len(s.log)-1], line) {
			s.log = append(s.log, line+describe(v))
		}
		switch {
		case err != nil:
			return step, wrote, err
		case step.Action == rollout.ActionPaused:
			s.policy, s.history = base, nil
		case step.Ends() && v.state.Now.Unix() == int64(tick):
			return step, wrote, nil
		case step.Action != rollout.ActionWait && !step.Ends():
			s.evacuated = s.evacuated || step.Evacuates
			if wrote, err = true, s.apply(step, v); err != nil {
				return step, wrote, err
			}
		}
		if err := s.advance(); err != nil {
			return step, wrote, err
		}
		if s.next.neverReady && tick == 150 {
			tick = deadline
		}
	}
	return rollout.Step{}, wrote, errors.New("hangs, and is not reported as blocked")
}

func describe(v view) string {
	text := fmt.Sprintf("   [%d GPUs]", v.gpus)
	for _, r := range v.state.Revisions {
		text += fmt.Sprintf(" %s: %d+%d-%d of %d..%d @%d", r.Name, r.Ready, r.Starting, r.Terminating, r.MinReplicas, r.MaxReplicas, r.Percent)
	}
	return text
}

func TestSimulatedRolloutsKeepTheRulesAndEnd(t *testing.T) {
	t.Parallel()
	outcomes := map[string]int{}
	for seed := range int64(12_000) {
		s, fault := newSimulation(seed)
		end, wrote, err := s.run(fault)
		outcomes[fmt.Sprint(end.Action, " ", end.Reason)]++
		switch blocked := end.Action == rollout.ActionBlocked; {
		case err != nil:
		case s.evacuated && !s.inOutage && fault != podsAreLost && fault != paused: // A pause may end before the pod that it has woken is ready.
			err = errors.New("it took a revision for dead")
		case blocked && !wrote && end.Reason == rollout.ReasonNoRoom:
		case blocked && end.Reason == rollout.ReasonNoWayBack && fault == aborted:
		case blocked && end.Reason == rollout.ReasonNoRoom && (fault == capacityShrinks || fault == overtaken):
		case blocked && end.Reason == rollout.ReasonPodsStarting && (fault == neverReady || fault == capacityShrinks):
		case blocked:
			err = errors.New("blocked, although nothing stands in the way")
		case !slices.ContainsFunc(s.revisions, func(r *simulated) bool {
			return r.Percent == 100 && r.Ready >= r.ownMin && r.MinReplicas == r.ownMin && r.MaxReplicas == 0 && s.usedGPUs() == (r.Ready+r.Starting+r.Terminating)*r.gpus
		}):
			err = errors.New("done, but not with one revision at its true bounds")
		}
		if err != nil {
			require.NoError(t, err, "seed %d, fault %d, minReady %d, KServe %v, next %+v\n%s", seed, fault, s.minReady, s.kserve, s.next, strings.Join(s.log, "\n"))
		}
	}
	t.Log(outcomes)
	assert.Greater(t, outcomes["done "], 7000)
}

var gpuLists = func() (lists [64]corev1.ResourceList) {
	for gpus := range lists {
		lists[gpus] = Resources(gpu, fmt.Sprint(gpus))
	}
	return lists
}()

func gpuList(gpus int) corev1.ResourceList { return gpuLists[gpus] }
