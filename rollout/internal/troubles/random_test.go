//go:build go1.25

package troubles

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/rollouttest"
)

var (
	runs     = flag.Int("runs", 0, "how many rollouts to run, if not the usual number")
	firstRun = flag.Int("first", 0, "the seed of the first")
)

type trouble string

const (
	newCrashes   trouble = "the new version crashes"
	newFlaps     trouble = "the new version crashes for a while"
	oldCrashes   trouble = "the old version crashes"
	podCrashes   trouble = "one pod crashes"
	nodeIsLost   trouble = "a node is lost"
	appliedOnce  trouble = "kubectl applies the old manifest"
	appliedOften trouble = "kubectl keeps applying the old manifest"
	patchedOften trouble = "a GitOps loop keeps the old spec"
	deleted      trouble = "the service is deleted"
	callsFail    trouble = "calls fail"
	killed       trouble = "the driver is killed, and a sweep follows"
	restarted    trouble = "the driver is killed, and runs again"
	loadRises    trouble = "the load rises"
)

var allTroubles = []trouble{newCrashes, newFlaps, oldCrashes, podCrashes, nodeIsLost, appliedOnce, appliedOften, patchedOften, deleted, callsFail, killed, restarted, loadRises}

func (t trouble) isAnotherWriter() bool {
	return t == appliedOnce || t == appliedOften || t == patchedOften
}

// draw is one rollout, and what goes wrong in it.
type draw struct {
	seed     int64
	kind     trial.Platform
	trouble  trouble
	from, to int
	// spare is in replicas. byQuota has a quota limit them, and not the nodes.
	spare   int
	byQuota bool
	// minReady is 0 for the default.
	minReady int
	// The trouble begins at the tick after so many events, or with none before the call.
	events int
}

func drawOf(seed int64) draw {
	random := rand.New(rand.NewSource(seed))
	d := draw{seed: seed, kind: trial.Kinds[seed%int64(len(trial.Kinds))], trouble: Pick(random, allTroubles...)}
	d.from, d.spare, d.byQuota = Pick(random, 1, 2, 2, 3, 3), Pick(random, 0, 1, 1, 1, 2, 3), random.Intn(5) == 0
	d.to = max(d.from+Pick(random, -1, 0, 0, 0, 1), 1)
	if random.Intn(4) == 0 {
		d.minReady = 1 + random.Intn(min(d.from, d.to))
	}
	steps := 7
	if d.kind.OnKnative() {
		steps = 8 + 6*d.from
	}
	d.events = max(random.Intn(steps+2)-1, 0)
	if d.events == 0 && (d.trouble == killed || d.trouble == restarted) {
		d.events = 1
	}
	return d
}

func (d draw) nodes() []int {
	count := max(d.from, d.to) + d.spare
	if d.byQuota {
		count += 3
	}
	return slices.Repeat([]int{d.kind.PodsOf(1)}, count)
}

// kept restates what the policy keeps ready, in replicas.
func (d draw) kept() int {
	fewer := min(d.from, d.to)
	if d.kind.HasPartition() {
		fewer = max(fewer-1, 1)
	}
	return cmp.Or(d.minReady, fewer)
}

// trialRun is a draw as it is played.
type trialRun struct {
	*world
	draw
	random *rand.Rand
	kill   context.CancelFunc

	lock sync.Mutex
	// due says that the trouble is to begin, and ticks counts those since it has.
	due, begun, over bool
	ticks            int
	// ready has the groups, or pods, that were ready at the last tick, and floor how many no step may go below.
	ready map[string]types.UID
	floor int
	// serving is how many of them requests reached.
	serving int
	// servedAt is when the new version last served in full.
	servedAt time.Time
	// settled says that the way back had been given up, with the last write, when the trouble began. goingBack is of the last event.
	settled, goingBack bool
}

func (r *trialRun) play() {
	if r.byQuota {
		r.apply(trial.GPUQuota(r.draw.kind.PodsOf(max(r.from, r.to) + r.spare)))
	}
	r.deploy(r.model(1, r.from))
	if r.trouble == loadRises && r.draw.kind == trial.Deployment {
		r.to = r.from
		r.apply(autoscaler(r.from))
	}
	ctx, kill := context.WithCancel(r.Context())
	defer kill()
	r.kill = kill
	if r.draw.events == 0 {
		r.begin()
		r.settle()
	}
	r.ready, _ = r.readyGroups()
	r.floor = min(r.kept(), len(r.ready))
	r.eachTick(r.watch)
	r.onEvent = func(event driver.Event) {
		r.lock.Lock()
		defer r.lock.Unlock()
		r.goingBack = event.GoingBack
		r.settled = r.settled || !r.begun && r.draw.kind.OnKnative() && event.Step.String() == "give m its final settings"
		r.due = len(r.world.events) >= r.draw.events
	}
	request := r.request(r.model(2, r.to))
	if r.minReady > 0 {
		request.Policy = Must(rollout.NewPolicy().MinReady(r.minReady).Build())
	}
	err := r.runUntil(ctx, request)
	if errors.Is(err, context.Canceled) && r.trouble == restarted {
		err = r.run(request)
	} else if errors.Is(err, context.Canceled) {
		_, sweepErr := r.putBack()
		assert.NoError(r, sweepErr)
	}
	r.judge(err)
}

// watch runs after each tick.
func (r *trialRun) watch() {
	r.lock.Lock()
	defer r.lock.Unlock()
	if r.over {
		return
	}
	r.checkDip()
	if serving, lost := trial.Serving(r, "ml"); serving[2] >= r.draw.kind.PodsOf(r.to) && len(serving) == 1 && lost == 0 {
		r.servedAt = time.Now()
	}
	switch {
	case r.begun:
		r.ticks++
		r.goOn()
	case r.due:
		r.begin()
	}
}

func (r *trialRun) begin() {
	r.begun = true
	r.note("TROUBLE: %s", r.trouble)
	bound := slices.DeleteFunc(r.pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
	switch r.trouble {
	case newCrashes, newFlaps:
		r.crashVersion(2)
	case oldCrashes:
		r.crashVersion(1)
	case podCrashes:
		if len(bound) > 0 {
			r.crashPod(Pick(r.random, bound...).Name)
		}
	case nodeIsLost:
		if len(bound) > 0 {
			assert.NoError(r, r.LoseNode(Pick(r.random, bound...).Spec.NodeName))
		}
	case appliedOnce:
		assert.NoError(r, r.ApplyAs("kubectl", r.model(1, r.from)))
	case deleted:
		r.deleteService("m")
	case callsFail:
		r.failCalls(rand.New(rand.NewSource(r.seed)))
	case killed, restarted:
		r.kill()
	case loadRises:
		r.load.Store(int32(r.from + 1 + r.random.Intn(3)))
	}
}

func (r *trialRun) goOn() {
	switch {
	case r.trouble == newFlaps && r.ticks == 3:
		r.Crash(nil)
	case r.trouble == appliedOften && r.ticks%3 == 1:
		assert.NoError(r, r.ApplyAs("kubectl", r.model(1, r.from)))
	case r.trouble == patchedOften && r.ticks%3 == 1:
		r.patchAsGitOps(r.model(1, r.from))
	}
}

// failCalls fails one of the driver's in five, in any way that passes.
func (r *trialRun) failCalls(random *rand.Rand) {
	var lock sync.Mutex
	r.FailCalls(func(call rollouttest.Call) error {
		lock.Lock()
		defer lock.Unlock()
		if random.Intn(5) > 0 {
			return nil
		}
		failures := []error{apierrors.NewServiceUnavailable("restarting"), apierrors.NewTooManyRequests("busy", 1), apierrors.NewTimeoutError("slow", 0), apierrors.NewUnauthorized("expired")}
		if call.Verb == "create" && !call.DryRun {
			failures = append(failures, apierrors.NewConflict(schema.GroupResource{Resource: "resourcequotas"}, "gpus", errors.New("modified")))
		}
		return Pick(random, failures...)
	})
}

// readyGroups returns the uid of a pod of each group that is ready, by the group, and whether each pod stays, by uid.
func (r *trialRun) readyGroups() (ready map[string]types.UID, stays map[types.UID]bool) {
	ready, stays = map[string]types.UID{}, map[types.UID]bool{}
	members := map[string]int{}
	for _, pod := range r.pods() {
		stays[pod.UID] = pod.DeletionTimestamp == nil
		group := cmp.Or(pod.Labels[workload.GroupKeyLabel], pod.Name)
		if trial.IsReady(pod) {
			members[group]++
		}
		if trial.IsReady(pod) && cmp.Or(pod.Labels[workload.WorkerIndexLabel], "0") == "0" {
			ready[group] = pod.UID
		}
	}
	maps.DeleteFunc(ready, func(group string, _ types.UID) bool { return members[group] < r.draw.kind.PodsOf(1) })
	return ready, stays
}

// inFlight is how many ticks a step may take to act, so that it may have been decided before the trouble showed.
const inFlight = 12

// checkDip fails if a ready pod has been deleted, and too few are left. Pods that stop being ready are the trouble's doing.
func (r *trialRun) checkDip() {
	before := r.ready
	ready, stays := r.readyGroups()
	r.ready = ready
	tookReady := false
	for _, uid := range before {
		tookReady = tookReady || !stays[uid]
	}
	floor := r.floor
	if r.trouble == nodeIsLost && r.begun && r.draw.kind.OnKnative() {
		// A pod without traffic may have to make way for one that would serve.
		serving, _ := trial.Serving(r, "ml")
		tookReady = tookReady && serving[1]+serving[2] < r.serving
		r.serving = serving[1] + serving[2]
	}
	switch {
	case !r.begun:
	case r.trouble == deleted, r.draw.events > 0 && r.ticks < inFlight && slices.Contains([]trouble{newCrashes, newFlaps, oldCrashes, podCrashes, nodeIsLost}, r.trouble):
		return
	// The other writer's update is a plain one, under its own strategy.
	case r.trouble.isAnotherWriter() && r.draw.kind.HasPartition():
		floor = min(floor, r.from-1)
	case r.trouble.isAnotherWriter():
		floor = min(floor, 1)
	// Its turn alone can mend a pod of a parallel StatefulSet, and until then it holds no minReady.
	case r.trouble == podCrashes && r.draw.kind == trial.Parallel && r.minReady == 0:
		floor = min(floor, 1)
	// The earlier spec has no surge group to stand in for an old one that the trouble has taken.
	case r.goingBack && r.draw.kind == trial.Groups && (r.trouble == podCrashes || r.trouble == nodeIsLost):
		floor = min(floor, max(r.from-1, 1))
	}
	if tookReady && len(ready) < floor {
		assert.Failf(r, "a dip", "%d are ready, of at least %d", len(ready), floor)
		r.note("DIP to %d", len(ready))
	}
}

func (r *trialRun) judge(err error) {
	r.watch()
	r.lock.Lock()
	r.over = true
	begun, servedAt := r.begun, r.servedAt
	r.lock.Unlock()
	r.FailCalls(nil)
	if err == nil {
		assert.Less(r, time.Since(servedAt), 4*tick, "it is done, and the manifest's pods do not serve")
	}
	r.settle()
	r.assertNothingHeldBut(err)

	var undone *driver.UndoneError
	isStep := func(event driver.Event) bool { return event.Step.Action != rollout.ActionWait && !event.Step.Ends() }
	isRefusal := errors.As(err, new(*rollout.NoFitError)) && !slices.ContainsFunc(r.world.events, isStep)
	switch {
	case isRefusal:
	case !begun, slices.Contains([]trouble{callsFail, restarted, loadRises, oldCrashes}, r.trouble):
		assert.NoError(r, err)
	case err == nil:
	case r.trouble == newCrashes && r.settled:
		assert.ErrorContains(r, err, "CrashLoopBackOff")
	case r.trouble == newCrashes, r.trouble == killed:
		r.assertServesOneVersion()
	case r.trouble == deleted:
		assert.ErrorIs(r, err, driver.ErrDeleted)
		assert.Nil(r, r.live())
	case r.trouble.isAnotherWriter() && assert.ErrorAs(r, err, &undone):
		assert.Equal(r, map[bool]string{false: "kubectl", true: "gitops"}[r.trouble == patchedOften], undone.Manager)
	}
}

// assertNothingHeldBut lets the steering stay where a lost node has left no safe way forward or back, and taking it out would make too few pods serve.
func (r *trialRun) assertNothingHeldBut(err error) {
	serving, _ := trial.Serving(r, "ml")
	ready, _ := r.readyGroups()
	needsBoth := r.draw.kind.OnKnative() && len(serving) == 2 && max(serving[1], serving[2]) < r.kept()
	needsSurge := r.draw.kind == trial.Groups && len(ready) == 1 && serving[2] > 0
	// KServe moves no traffic while the lost pod fills the quota.
	lacksQuota := r.draw.kind == trial.KServe && r.byQuota && len(serving) == 2
	if r.trouble != nodeIsLost || err == nil || !needsBoth && !needsSurge && !lacksQuota {
		r.assertNothingHeld()
		return
	}
	assert.ErrorContains(r, err, "could not go back")
	assert.NotContains(r, fmt.Sprint(trial.Held(r, r.model(1, 1))), "bounds")
}

// assertServesOneVersion is for a rollout that has gone back. A killed one may have been all but done.
func (r *trialRun) assertServesOneVersion() {
	if serving, _ := trial.Serving(r, "ml"); r.trouble == killed && serving[1] == 0 {
		r.assertServes(2, r.to)
	} else {
		r.assertServes(1, r.from)
	}
}

func TestRandomTroubles(t *testing.T) {
	count := cmp.Or(*runs, Draws(140, 5000))
	for seed := int64(*firstRun); seed < int64(*firstRun+count); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			d := drawOf(seed)
			play(t, d.kind, seed/int64(len(trial.Kinds)), d.nodes(), func(w *world) {
				defer func() { w.note("%+v", d) }()
				(&trialRun{world: w, draw: d, random: rand.New(rand.NewSource(seed))}).play()
			})
		})
	}
}
