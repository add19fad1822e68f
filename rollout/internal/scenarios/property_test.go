package scenarios_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand"
	"strings"
	"testing"

	"github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
)

var givenRuns = flag.Int("runs", 0, "how many random rollouts to run, if not the usual number")

func runs() int { return cmp.Or(*givenRuns, Draws(300, 2100)) }

// randomRollout is one update of a drawn manifest to another.
type randomRollout struct {
	*rand.Rand
	trial.Call
	cluster                           *rollouttest.Cluster
	platform                          trial.Platform
	from, to, gpus, minReady, maxStep int
	byQuota, allowDowntime, typed     bool
	log                               []string
}

func asTyped(obj *unstructured.Unstructured) runtime.Object {
	typed := map[string]runtime.Object{"Service": &servingv1.Service{}, "InferenceService": &v1beta1.InferenceService{}}[obj.GetKind()]
	Must(typed, json.Unmarshal(Must(json.Marshal(obj)), typed))
	return typed
}

func drawRollout(seed int64) *randomRollout {
	r := &randomRollout{Rand: rand.New(rand.NewSource(seed)), platform: trial.Platforms[seed%3], maxStep: 100}
	r.Options.SkipRoom = true
	r.cluster = rollouttest.New(rollouttest.Options{Seed: seed, Delay: r.Intn(2)})
	r.from, r.to, r.byQuota, r.allowDowntime, r.typed = 1+r.Intn(3), 1+r.Intn(3), r.Intn(2) == 0, r.Intn(5) == 0, r.Intn(2) == 0
	r.gpus, r.minReady = max(r.from, r.to-1)+r.Intn(4), min(r.from, r.to)
	if r.Intn(3) == 0 {
		r.minReady = 1 + r.Intn(r.minReady)
		r.Policy = r.Policy.MinReady(r.minReady)
	}
	if r.Intn(4) == 0 && r.platform != trial.Raw {
		r.maxStep = 34 + r.Intn(30)
		r.Policy = r.Policy.MaxStep(r.maxStep)
	}
	if r.allowDowntime {
		r.Policy = r.Policy.AllowDowntime()
	}
	return r
}

func (r *randomRollout) manifest(version, replicas int) runtime.Object {
	obj := trial.Manifest(r.Rand, r.platform, version, replicas)
	obj.Object["metadata"].(map[string]any)["namespace"] = "ml"
	if r.typed {
		return asTyped(obj)
	}
	return obj
}

// hasRoom restates when a plan exists. Each write through KServe needs quota for one more pod, unless one pod takes all traffic at once.
func (r *randomRollout) hasRoom(minReady int) bool {
	need := minReady + 1
	if r.platform == trial.KServe && r.byQuota && (minReady > 1 || r.maxStep < 100) {
		need++
	}
	return r.gpus >= max(r.from, r.to, need)
}

func (r *randomRollout) run() (done bool, err error) {
	r.Desired = r.manifest(1, r.from)
	if r.Intn(2) == 0 {
		err = r.cluster.Apply(r.Desired)
	} else {
		_, err = r.Run(r.cluster, 200, nil)
	}
	if err != nil {
		return false, err
	}
	for range 40 {
		r.cluster.Tick()
	}
	if r.byQuota {
		err = r.cluster.Apply(Object("{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: ml}, spec: {hard: {requests.%s: %d}}}", trial.GPU, r.gpus))
	} else {
		r.Options.Capacity = Resources(trial.GPU, fmt.Sprint(r.gpus))
	}
	if turn := Must(r.Next(r.Observe(r.cluster))); err != nil || turn.Step.Action != rollout.ActionDone && turn.Step.String() != "give m its final settings" {
		return false, errors.Join(err, fmt.Errorf("the first manifest runs, and yet the step is: %v", turn.Step))
	}

	r.Desired = r.manifest(2, r.to)
	// An allowed outage allows the smallest dip too.
	if _, given := Must(r.Policy.Build()).MinReady(); r.allowDowntime && !given {
		for r.minReady > 1 && !r.hasRoom(r.minReady) {
			r.minReady--
		}
	}
	outage := r.allowDowntime && !r.hasRoom(1) && r.gpus >= r.to
	end, wrote, err := r.stumble(map[bool]int{false: r.minReady}[outage])
	switch census := trial.Count(r.Observe(r.cluster)); {
	case err != nil:
		return false, err
	case !r.hasRoom(r.minReady) && !outage:
		if wrote || end.NoFit == nil || len(end.NoFit.Shortfalls) == 0 {
			return false, fmt.Errorf("there is no room, but it ended with %q, and wrote: %v", end, wrote)
		}
		return false, nil
	case end.Action != rollout.ActionDone:
		return false, fmt.Errorf("there is room, but it ended with %q", end)
	case len(census.Ready) != 1 || census.Ready[end.Revision]+census.Ready["example.com/model:2"] < r.to || len(census.Revisions) > 2:
		return false, fmt.Errorf("it is done, with %+v", census)
	}
	for range 8 {
		r.cluster.Tick()
	}
	if again, err := r.Next(r.Observe(r.cluster)); err != nil || again.Step.Action != rollout.ActionDone || len(again.Writes) > 0 || again.Findings.Has(rollout.CodeTemplateAltered) {
		return false, errors.Join(err, fmt.Errorf("a second run says: %v %v %v", again.Step, again.Writes, again.Findings))
	}
	return true, nil
}

// stumble is a host that crashes between writes, and decides from reads that are old, or were made while the cluster moved.
func (r *randomRollout) stumble(minReady int) (end rollout.Step, wrote bool, _ error) {
	var history [][]runtime.Object
	reads, gpus := r.Reads(), r.gpus
	for range 600 {
		r.cluster.Tick()
		observed := Must(r.cluster.List("ml", reads...))
		if err := trial.Count(observed).Check(r.platform, gpus, minReady); err != nil {
			return end, wrote, err
		}
		fresh := r.Intn(5) > 0
		history = append(history, observed)
		if !fresh && r.Intn(2) == 0 {
			observed = history[max(0, len(history)-2-r.Intn(6))]
		} else if split := r.Intn(len(reads)); !fresh {
			observed = append(history[max(0, len(history)-2)][:split:split], observed[split:]...)
		}
		turn, err := r.Next(observed)
		if line := fmt.Sprint(turn.Step, turn.Writes, " fresh: ", fresh); len(r.log) == 0 || r.log[len(r.log)-1] != line {
			r.log = append(r.log, line)
		}
		switch {
		case err != nil || turn.Step.Ends() && fresh:
			return turn.Step, wrote, err
		case len(turn.Writes) == 0 && turn.Step.Action != rollout.ActionWait && turn.Step.Action != rollout.ActionRemove && !turn.Step.Ends():
			return end, wrote, fmt.Errorf("%q has no write", turn.Step)
		case r.Intn(6) == 0:
			sent := r.Intn(len(turn.Writes) + 1)
			// Without its placeholder a revision asks for its minimum, until the next step cuts it.
			if sent < len(turn.Writes) && turn.Writes[sent].Optional {
				gpus = r.gpus + r.to
			}
			turn.Writes = turn.Writes[:sent]
		}
		wrote = wrote || len(turn.Writes) > 0
		if len(turn.Writes) > 0 {
			if err := trial.Send(r.cluster, turn.Writes); err != nil {
				return end, wrote, err
			}
		}
	}
	return end, wrote, errors.New("it does not end")
}

func TestRandomManifestsRollOutSafelyAndOnce(t *testing.T) {
	const shards = 10
	for shard := range int64(shards) {
		t.Run(fmt.Sprint(shard), func(t *testing.T) {
			t.Parallel()
			finished := 0
			for seed := shard; seed < int64(runs()); seed += shards {
				r := drawRollout(seed)
				done, err := r.run()
				if err != nil {
					require.NoError(t, err, "seed %d: %s, %d to %d on %d, minReady %d, maxStep %d, quota %v, downtime %v, typed %v\n%s\n%s", seed, r.platform, r.from, r.to, r.gpus,
						r.minReady, r.maxStep, r.byQuota, r.allowDowntime, r.typed, strings.Join(r.log[:min(len(r.log), 60)], "\n"), Must(json.Marshal(r.Desired)))
				}
				if done {
					finished++
				}
			}
			assert.Greater(t, finished, runs()/shards/2)
		})
	}
}
