package scenarios_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
)

var givenClusters = flag.Int("clusters", 0, "how many random clusters to roll out on, if not the usual number")

func clusters() int { return cmp.Or(*givenClusters, Draws(150, 450)) }

func gpuNode(name string, gpus int) *corev1.Node {
	return Parse[corev1.Node](`{metadata: {name: %s, labels: {kubernetes.io/hostname: %[1]s}},
  status: {allocatable: {cpu: 64, memory: 1Ti, pods: 110, nvidia.com/gpu: %d}, conditions: [{type: Ready, status: 'True'}]}}`, name, gpus)
}

func stranger(name, node string, gpus int) *corev1.Pod {
	return Parse[corev1.Pod]("{metadata: {name: %s, namespace: other}, spec: {nodeName: %s, containers: [{name: c, resources: {limits: {nvidia.com/gpu: %d}}}]}}", name, node, gpus)
}

func TestRandomClustersFinishOrAreRefusedAsTheSearchSays(t *testing.T) {
	const shards = 10
	for shard := range int64(shards) {
		t.Run(fmt.Sprint(shard), func(t *testing.T) {
			t.Parallel()
			feasible, tight := 0, 0
			for seed := shard; seed < int64(clusters()); seed += shards {
				finished, spare := rollOutOnRandomNodes(t, seed)
				if finished {
					feasible++
				}
				if spare <= 1 {
					tight++
				}
			}
			assert.Greater(t, feasible, clusters()/shards/3)
			assert.Greater(t, tight, clusters()/shards/4)
		})
	}
}

func rollOutOnRandomNodes(t *testing.T, seed int64) (feasible bool, spare int) {
	random := rand.New(rand.NewSource(seed))
	u, platform := trial.DrawUpdate(random), trial.Platforms[seed%3]
	s := &service{T: t, platform: platform, capacity: 1000, Cluster: rollouttest.New(rollouttest.Options{Seed: seed, Delay: random.Intn(2)})}
	for i, drawn := range u.Nodes {
		node := gpuNode(fmt.Sprint("n", i), drawn.GPUs)
		drawn.Dress(node)
		require.NoError(t, s.Apply(node, stranger(fmt.Sprint("s", i), node.Name, drawn.Strangers)))
	}
	require.NoError(t, s.Apply(u.Old.Manifest(platform, "ml", 1)))
	s.to(u.New.Manifest(platform, "ml", 2)).settle()
	old := make([]int, len(u.Nodes))
	for _, pod := range s.list("pods") {
		old[At(pod.Object, "spec", "nodeName").(string)[1]-'0']++
	}
	s.minReady, s.Options.SkipRoom = min(u.Old.Replicas, u.New.Replicas), false
	if random.Intn(3) == 0 {
		s.minReady = 1 + random.Intn(s.minReady)
		s.Policy = s.Policy.MinReady(s.minReady)
	} else if platform == trial.Raw {
		s.minReady -= s.minReady / 4 // The default strategy allows that dip.
	}
	feasible, about := u.Feasible(old, s.minReady), fmt.Sprintf("seed %d, %s, minReady %d, old pods %v, %+v", seed, platform, s.minReady, old, u)
	turns, err := s.Call.Run(s, 400, func(turn rollout.Turn) bool {
		// A Deployment does not wait for its terminating pods.
		return turn.Step.Cause != nil && platform != trial.Raw
	})
	about += "\n" + strings.Join(trial.Steps(turns), "\n")
	require.NoError(t, err, about)
	assert.NotContains(t, codes(turns), rollout.CodeRoomUncertain, about)
	if end := turns[len(turns)-1].Step; feasible {
		assert.Equal(t, "done", end.String(), about)
	} else if assert.Len(t, turns, 1, about) && assert.NotNil(t, end.NoFit, about) {
		assert.Equal(t, rollout.SourceNodes, end.NoFit.Shortfalls[0].Source, about)
	}
	return feasible, u.Spare(old)
}

func TestAClusterOnWhichOnlyOneOrderOfStepsFinishes(t *testing.T) {
	feasible, _ := rollOutOnRandomNodes(t, 1026)
	assert.True(t, feasible)
}
