package engine_test

import (
	"fmt"
	"math/rand"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

// groupSet plays LeaderWorkerSet v0.10 at its most eager: it replaces every group above the partition at once.
type groupSet struct {
	engine.Partition
	// versions has each group's, and template the one in force.
	versions              []int
	template, broken      int
	staged, wayBack, back bool
}

func (s *groupSet) tick(random *rand.Rand) {
	left := 0
	for i := range s.Replicas {
		if s.versions[i] != s.template || !s.Groups[i].Ready {
			left++
		}
	}
	want := s.Replicas + s.Surge
	if left <= s.Surge {
		want = s.Replicas + max(left-s.Unavailable, 0)
	}
	for len(s.Groups) < want {
		s.Groups, s.versions = append(s.Groups, engine.Group{Present: true}), append(s.versions, s.template)
	}
	s.Groups, s.versions = s.Groups[:want], s.versions[:want]
	for i := range s.Groups {
		if g := &s.Groups[i]; i >= s.At && s.versions[i] != s.template {
			s.versions[i], g.Ready = s.template, false
		} else if s.versions[i] != s.broken && random.Intn(2) == 0 {
			g.Ready = true
		}
		s.Groups[i].Current = s.versions[i] == s.template
	}
	s.Lags = false
}

func (s *groupSet) ready() (ready int) {
	for _, g := range s.Groups {
		if g.Ready {
			ready++
		}
	}
	return ready
}

// drive takes steps towards version 2 until one ends the rollout, or nothing moves any more.
func (s *groupSet) drive(t *testing.T, random *rand.Rand, policy rollout.PolicyBuilder, capacity, minReady int) (step rollout.Step) {
	for range 200 {
		goal := engine.Goal{MinReplicas: s.Replicas, MaxReplicas: s.Replicas, Policy: Must(policy.Build())}
		if s.template == 2 {
			goal.Revision = "m"
		}
		revision := engine.Revision{Name: "m", Percent: 100, Ready: s.ready(), Starting: len(s.Groups) - s.ready(), MinReplicas: s.Replicas, MaxReplicas: s.Replicas, Staged: s.staged}
		step = Must(engine.NextByPartition(goal, engine.State{Revisions: []engine.Revision{revision}, Partition: &s.Partition, CanGoBack: s.wayBack, WentBack: s.back, Capacity: rollout.PodCapacity(capacity)}))
		switch step.Action {
		case rollout.ActionCreate:
			bounds := step.DeploymentStrategy.RollingUpdate
			s.template, s.At, s.Surge, s.Unavailable = 3-s.template, *step.Partition, bounds.MaxSurge.IntValue(), bounds.MaxUnavailable.IntValue()
			s.staged, s.wayBack, s.back, s.Lags = true, s.template == 2, s.template == 1, true
		case rollout.ActionShift:
			s.At, s.Lags = *step.Partition, true
		case rollout.ActionRelease:
			s.staged, s.wayBack, s.back, s.At = false, false, false, 0
		case rollout.ActionDone, rollout.ActionPaused, rollout.ActionBlocked:
			return step
		}
		for range random.Intn(3) {
			s.tick(random)
			require.LessOrEqual(t, len(s.Groups), capacity)
			require.GreaterOrEqual(t, s.ready(), minReady)
		}
	}
	return step
}

func TestAPartitionKeepsTheRulesOnTheWayOutAndBack(t *testing.T) {
	ends := map[string]int{}
	for seed := range int64(3000) {
		random := rand.New(rand.NewSource(seed))
		replicas := 1 + random.Intn(6)
		capacity, minReady, pause := replicas+random.Intn(3), 1+random.Intn(replicas), random.Intn(100)
		s := &groupSet{Partition: engine.Partition{Replicas: replicas, CanSurge: random.Intn(2) == 0}, template: 1, broken: 2 * (random.Intn(4) / 3)}
		for range replicas {
			s.Groups, s.versions = append(s.Groups, engine.Group{Present: true, Current: true, Ready: true}), append(s.versions, 1)
		}
		policy := rollout.NewPolicy().MinReady(minReady).MaxStep(1 + random.Intn(100))
		step := s.drive(t, random, policy.PauseAt(pause), capacity, minReady)
		require.Equal(t, minReady == replicas && (capacity == replicas || !s.CanSurge), step.Action == rollout.ActionBlocked, "seed %d", seed)
		if step.Action == rollout.ActionBlocked {
			assert.Equal(t, replicas-1, step.NoFit.WorkingMinReady)
			assert.NotEmpty(t, step.NoFit.Shortfalls)
			continue
		} else if s.broken == 0 {
			require.Equal(t, rollout.ActionPaused, step.Action, "seed %d", seed)
			assert.True(t, step.Percent <= pause || replicas-s.At == 1, "seed %d", seed)
		}
		version := 2
		if s.broken > 0 || random.Intn(2) == 0 {
			policy, version = policy.Abort(), 1
		}
		require.Equal(t, rollout.ActionDone, s.drive(t, random, policy, capacity, minReady).Action, "seed %d: %+v", seed, s)
		for _, have := range s.versions {
			require.Equal(t, version, have, "seed %d", seed)
		}
		ends[fmt.Sprint(version, s.broken, s.CanSurge)]++
	}
	assert.Len(t, ends, 6)
}

func TestAPartitionNeedsItsState(t *testing.T) {
	_, err := engine.NextByPartition(engine.Goal{}, engine.State{})
	Invalid(t, err, "state.Partition")
	_, err = engine.NextByPartition(engine.Goal{}, engine.State{WentBack: true, Partition: &engine.Partition{At: -1}})
	Invalid(t, err, "state.Partition", "state.Revisions")
}

func TestAnAbortPassesACrashedPodBelowButKeepsTheLastReadyOne(t *testing.T) {
	next := func(ready int, policy rollout.PolicyBuilder) string {
		replicas, groups := ready+1, []engine.Group{{Present: true}}
		for range ready {
			groups = append(groups, engine.Group{Present: true, Ready: true})
		}
		partition := &engine.Partition{Replicas: replicas, At: replicas, Unavailable: 1, Groups: groups}
		revision := engine.Revision{Name: "m", Percent: 100, Ready: ready, Starting: 1, MinReplicas: replicas, MaxReplicas: replicas, Staged: true}
		goal := engine.Goal{MinReplicas: replicas, MaxReplicas: replicas, Policy: Must(policy.Abort().Build())}
		return Must(engine.NextByPartition(goal, engine.State{Revisions: []engine.Revision{revision}, Partition: partition, WentBack: true})).String()
	}
	assert.Equal(t, "set the partition of m to 2", next(2, rollout.NewPolicy()))
	assert.Equal(t, "wait for 1 pod of m to be ready", next(1, rollout.NewPolicy()))
	assert.Equal(t, "set the partition of m to 1", next(1, rollout.NewPolicy().AllowDowntime()))
}
