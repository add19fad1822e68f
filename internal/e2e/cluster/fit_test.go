package cluster_test

import (
	"errors"
	"fmt"
	"math/rand"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	jobset "sigs.k8s.io/jobset/api/jobset/v1alpha2"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
)

func (s *sandbox) snapshot() gang.Snapshot {
	var nodes corev1.NodeList
	require.NoError(s, kube.List(s.Context(), &nodes, client.MatchingLabels{"pool": s.pool}))
	return must(gang.NewSnapshot(nodes.Items, s.pods(nil), "rack", "zone"))
}

// addTrap adds a rack that looks emptier and holds 2 pods, and one that holds 4.
func (s *sandbox) addTrap() *jobset.JobSet {
	s.addNode("xa-1", 512, 2, "xa", "x")
	for i := range 4 {
		s.addNode(fmt.Sprint("xb-", i), 8, 1, "xb", "x")
	}
	return s.jobSet("train", job{"w", 1, 4, 1, 2, ""})
}

func TestPinnedJobSetRunsWhole(t *testing.T) {
	s := newSandbox(t)
	jobSet, racks := s.addTrap(), must(gang.Colocate("rack").Build())
	_, findings, err := gang.Pin(jobSet, s.snapshot(), racks, berth.Options{})
	require.NoError(t, err)
	assert.Empty(t, findings)
	s.create(jobSet)
	pods := s.awaitReady(4, nil)
	assert.Equal(t, layout{"train-w-0": {"xb": 4}}, s.layout("0", byRack))

	// With a tighter rack on offer, the gang and a recreated pod stay where they are.
	s.addNode("xc-1", 512, 4, "xc", "x")
	require.NoError(t, kube.Delete(t.Context(), &pods[0]))
	s.eventually(func(c assert.TestingT) { assert.NotContains(c, fmt.Sprint(s.pods(nil)), string(pods[0].UID)) })
	s.eventually(func(c assert.TestingT) {
		assert.Contains(c, []layout{s.layout("0", byRack), s.layout("1", byRack)}, layout{"train-w-0": {"xb": 4}})
	})
	live := stored(s, jobSet)
	again := live.DeepCopy()
	_, _, err = gang.Pin(again, s.snapshot(), racks, berth.Options{})
	require.NoError(t, err)
	assert.Equal(t, live, again)
}

func (s *sandbox) addRandomCluster(random *rand.Rand) {
	for i := range 5 + random.Intn(5) {
		// Rack names repeat between the zones.
		node := s.addNode(fmt.Sprint("n", i), int64(4+random.Intn(12)), int64(random.Intn(5)), fmt.Sprint("r", random.Intn(3)), fmt.Sprint("z", random.Intn(2)), func(node *corev1.Node) {
			node.Labels["disk"] = []string{"ssd", "ssd", "hdd"}[random.Intn(3)]
			switch random.Intn(10) {
			case 0:
				node.Spec.Unschedulable = true
			case 1, 2:
				node.Spec.Taints = []corev1.Taint{{Key: "reserved", Effect: corev1.TaintEffectNoSchedule}}
			}
		})
		if random.Intn(3) == 0 {
			s.create(parse[corev1.Pod](s, "metadata: {name: p%d}\nspec: {nodeName: %s, containers: [{name: c, image: example.com/c, resources: {requests: {cpu: %d}}}]}", i, node.Name, 1+random.Intn(4)))
		}
	}
}

func randomGang(random *rand.Rand) (jobs []job, builder gang.ColocationBuilder) {
	specs := []string{"", "", "tolerations: [{key: reserved, operator: Exists}]", "nodeSelector: {disk: ssd}",
		"affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: NotIn, values: [hdd]}]}]}}}",
		"initContainers: [{name: i, image: example.com/i, resources: {requests: {cpu: 4}}}]"}
	for i := range 1 + random.Intn(2) {
		jobs = append(jobs, job{fmt.Sprint("j", i), 1 + random.Intn(3-i), 1 + random.Intn(4), random.Intn(2), 1 + random.Intn(3), specs[random.Intn(len(specs))]})
	}
	racks := gang.Colocate("rack")
	builders := []gang.ColocationBuilder{racks, racks, racks.Exclusive(), racks.Within("zone"), racks.Within("zone").Exclusive(), racks.BestEffort(), racks.WholeJobSet(), racks.OnePodPerNode()}
	return jobs, builders[random.Intn(len(builders))]
}

func TestEveryGangThatFitsIsBound(t *testing.T) {
	t.Parallel()
	for seed := range draws(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s, random := newSandbox(t), rand.New(rand.NewSource(seed))
			s.addRandomCluster(random)
			snapshot := s.snapshot()
			for range 200 {
				jobs, builder := randomGang(random)
				jobSet := s.jobSet("train", jobs...)
				_, _, err := gang.Pin(jobSet, snapshot, must(builder.AllowSplit().Build()), berth.Options{})
				pods := 0
				for _, j := range jobs {
					pods += j.replicas * j.size
				}
				if err != nil && !errors.As(err, new(*gang.NoFitError)) {
					require.ErrorContains(t, err, "sharing nodes")
				}
				if err != nil || pods < 4 {
					continue
				}
				t.Logf("%+v", jobs)
				s.create(jobSet)
				s.awaitReady(pods, map[string]string{jobSetLabel: "train"})
				return
			}
			t.Fatal("no gang of four pods fits this cluster")
		})
	}
}
