package cluster_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

const surgeOfOne = "maxSurge: 1, maxUnavailable: 0"

// set is a LeaderWorkerSet of groups of three one-GPU pods.
type set struct {
	version, replicas int
	// exclusive is by its own annotation. workers has their annotations.
	exclusive, oneTemplate bool
	strategy, workers      string
}

func (s *sandbox) set(l set) *unstructured.Unstructured {
	pod := func(cpu, annotations string) string {
		return fmt.Sprintf(`{metadata: {annotations: {%s}}, spec: {containers: [{name: c, image: "example.com/model:%d", ports: [{containerPort: 80}], resources: {requests: {cpu: %s}, limits: {nvidia.com/gpu: 1}}}]}}`, annotations, l.version, cpu)
	}
	leader, strategy := "leaderTemplate: "+pod("2", "")+",", ""
	if l.oneTemplate {
		leader = ""
	}
	if l.strategy != "" {
		strategy = "rolloutStrategy: {type: RollingUpdate, rollingUpdateConfiguration: {" + l.strategy + "}},"
	}
	obj := s.manifest(`{apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, metadata: {name: m}, spec: {replicas: %d, %s leaderWorkerTemplate: {size: 3, %s workerTemplate: %s}}}`, l.replicas, strategy, leader, pod("1", l.workers))
	if l.exclusive {
		obj.SetAnnotations(map[string]string{workload.SetExclusiveAnnotation: "rack"})
	}
	return obj
}

// addGroupRacks adds racks of three one-GPU nodes, and if asked one that looks emptier and holds two pods.
func (s *sandbox) addGroupRacks(racks int, trap bool) *sandbox {
	for i := range 3 * racks {
		s.addNode(fmt.Sprintf("r%d-%d", i/3, i), 4, 1, fmt.Sprint("r", i/3), "z")
	}
	if trap {
		s.addNode("trap-0", 512, 2, "trap", "z")
	}
	return s
}

// groups returns each group's racks, as in "r0 r0 r0", with "-" for a pod that has no node.
func (s *sandbox) groups(key string) (groups []string) {
	racks := map[string][]string{}
	for _, pod := range s.pods(nil) {
		rack, _, _ := strings.Cut(strings.TrimPrefix(pod.Spec.NodeName, s.pool+"-"), "-")
		if value, has := pod.Labels[key]; has {
			racks[value] = append(racks[value], map[bool]string{false: rack, true: "-"}[rack == ""])
		}
	}
	for _, group := range racks {
		slices.Sort(group)
		groups = append(groups, strings.Join(group, " "))
	}
	slices.Sort(groups)
	return groups
}

func (s *sandbox) assertWholeGroups(count int) {
	s.Helper()
	groups := s.groups(workload.GroupKeyLabel)
	assert.Len(s, groups, count)
	for _, group := range groups {
		assert.Contains(s, []string{"r0 r0 r0", "r1 r1 r1", "r2 r2 r2"}, group)
	}
}

var byRacks = must(gang.Colocate("rack").Build())

func (s *sandbox) pinned(obj *unstructured.Unstructured) *unstructured.Unstructured {
	_, findings, err := gang.Pin(obj, s.snapshot(), byRacks, berth.Options{})
	require.NoError(s, err)
	assert.Empty(s, besideVolumes(findings))
	return obj
}

// besideVolumes drops the findings that a model's claim is not counted.
func besideVolumes(findings berth.Findings) berth.Findings {
	return slices.DeleteFunc(findings, func(f berth.Finding) bool {
		return f.Code == gang.CodeNotModelled && strings.HasSuffix(f.Field, ".volumes")
	})
}

func TestALeaderWorkerSetRunsWholeOnceFitted(t *testing.T) {
	t.Parallel()
	for _, l := range []set{{exclusive: true}, {}, {oneTemplate: true}} {
		for _, fitted := range []bool{false, true} {
			t.Run(fmt.Sprint(l, " fitted ", fitted), func(t *testing.T) {
				s := newSandbox(t).addGroupRacks(2, true)
				obj := s.set(set{1, 2, l.exclusive, l.oneTemplate, "", ""})
				if !fitted {
					assert.True(t, must(gang.Apply(obj, byRacks, berth.Options{})).Has(gang.CodeFirstPodChooses))
					s.create(obj)
					s.holds(func(c assert.TestingT) {
						assert.Regexp(c, `- (- |trap )trap`, s.groups(workload.GroupKeyLabel))
					})
					return
				}
				cluster := &corev1.NodeList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}}
				require.NoError(t, kube.List(t.Context(), cluster, client.MatchingLabels{"pool": s.pool}))
				cluster.APIVersion, cluster.Kind = "v1", "NodeList"
				output := must(exec.CommandContext(t.Context(), example("fit"), "-cluster", s.file(cluster), "-colocate", "rack", "-kinds", "all", "-o", "json", s.file(obj)).Output())
				require.NoError(t, json.Unmarshal(output, obj))
				s.create(obj)
				s.awaitReady(6, nil)
				s.assertWholeGroups(2)
			})
		}
	}
}

func TestAnExclusiveSetKeepsAnotherOut(t *testing.T) {
	s := newSandbox(t)
	s.addNode("r0-0", 64, 8, "r0", "z")
	s.create(s.pinned(s.set(set{version: 1, replicas: 1, exclusive: true})))
	s.awaitReady(3, nil)
	second := s.set(set{version: 1, replicas: 1})
	second.SetName("second")
	var noFit *gang.NoFitError
	_, _, err := gang.Pin(second, s.snapshot(), byRacks, berth.Options{})
	require.ErrorAs(t, err, &noFit)
	assert.True(t, noFit.Certain)
	s.create(second)
	s.holds(func(c assert.TestingT) {
		assert.Equal(c, []string{"- - -", "r0 r0 r0"}, s.groups(workload.GroupKeyLabel))
	})
}

func TestALeaderWorkerSetIsUpdatedInWholeGroups(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		set
		racks, minReady int
		policy          rollout.PolicyBuilder
	}{
		"its own surge":                 {set{exclusive: true, strategy: surgeOfOne}, 3, 2, policy},
		"its own surge, by affinity":    {set{strategy: surgeOfOne}, 3, 2, policy},
		"a surge that it does not name": {set{exclusive: true, oneTemplate: true}, 3, 2, policy.MinReady(2)},
		"the dip of its defaults":       {set{}, 2, 1, policy},
		"a dip that the policy allows":  {set{exclusive: true, strategy: surgeOfOne}, 2, 1, policy.MinReady(1)},
		"a dip of its own":              {set{strategy: "maxUnavailable: 1"}, 2, 1, policy},
		"refused":                       {set{exclusive: true, strategy: surgeOfOne}, 2, 0, policy},
		"refused, by affinity":          {set{}, 2, 0, policy.MinReady(2)},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t).addGroupRacks(tc.racks, tc.strategy != "" || !tc.exclusive)
			version := func(number int) *unstructured.Unstructured {
				obj := s.set(set{number, 2, tc.exclusive, tc.oneTemplate, tc.strategy, ""})
				if tc.strategy != "" || !tc.exclusive {
					_, findings, err := gang.Pin(obj, s.snapshot(), byRacks, berth.Options{})
					require.NoError(t, err)
					assert.Equal(t, tc.strategy == surgeOfOne && tc.racks == 2, findings.Has(gang.CodeNoRoomForSurge))
				}
				return obj
			}
			s.create(version(1))
			s.awaitReady(6, nil)
			s.assertSettled(version(1))
			next := version(2)
			if tc.minReady == 0 {
				var noFit *rollout.NoFitError
				require.ErrorAs(t, s.roll(next, tc.policy), &noFit)
				assert.Equal(t, 1, noFit.WorkingMinReady)
				assert.EqualValues(t, 1, stored(s, next).GetGeneration())
				if tc.strategy == surgeOfOne {
					s.overwrite(next)
					s.holds(func(c assert.TestingT) { assert.Equal(c, map[string]int{"1": 6, "2?": 1}, s.versions()) })
					require.NoError(t, s.roll(next, policy.MinReady(1)))
					assert.Equal(t, map[string]int{"2": 6}, s.versions())
				}
				return
			}
			judge := s.watchSafety(safety{capacity: 3 * tc.racks, minReady: 3 * tc.minReady, boundOnly: true})
			require.NoError(t, s.roll(next, tc.policy))
			assert.Equal(t, map[string]int{"2": 6}, s.versions())
			s.assertWholeGroups(2)
			s.assertSettled(next)
			judge()
		})
	}
}

func TestALeaderWorkerSetWithBrokenWorkersGoesBack(t *testing.T) {
	t.Parallel()
	for _, strategy := range []string{surgeOfOne, "maxUnavailable: 1"} {
		t.Run(strategy, func(t *testing.T) {
			s := newSandbox(t).addGPUs(9)
			old := s.set(set{version: 1, replicas: 2, strategy: strategy})
			s.create(old)
			before, kept := s.awaitReady(6, nil), map[bool]int{false: 3, true: 6}[strategy == surgeOfOne]
			judge := s.watchSafety(safety{capacity: 9, minReady: kept, boundOnly: true})
			err := newDriver(s.host()).Run(t.Context(), s.logged(driver.Rollout{Desired: s.set(set{version: 2, replicas: 2, strategy: strategy, workers: broken}), StepTimeout: 45 * time.Second}))
			require.ErrorAs(t, err, new(*driver.AbortedError))
			assert.Regexp(t, `pod m-\d-1 on node \S+: NotReady`, err.Error())
			assert.Equal(t, map[string]int{"1": 6}, s.versions())
			assert.Subset(t, uidsOf(s.pods(nil)), uidsOf(before[:kept]))
			s.assertSettled(old)
			judge()
		})
	}
}

func TestANewSetUnderAPartitionStartsItsSurge(t *testing.T) {
	t.Parallel()
	const strategy = "maxSurge: 1, maxUnavailable: 0, partition: 3"
	t.Run("plainly", func(t *testing.T) {
		s := newSandbox(t).addGroupRacks(2, false)
		obj := s.set(set{1, 2, true, false, strategy, broken})
		var noFit *gang.NoFitError
		_, _, err := gang.Pin(obj, s.snapshot(), byRacks, berth.Options{})
		require.ErrorAs(t, err, &noFit)
		assert.Equal(t, 3, noFit.Groups)
		s.create(obj)
		s.eventually(func(c assert.TestingT) { assert.Len(c, s.groups(workload.GroupKeyLabel), 3) })
	})
	t.Run("but not by a rollout", func(t *testing.T) {
		s := newSandbox(t).addGroupRacks(2, false)
		obj, judge := s.set(set{1, 2, true, false, strategy, ""}), s.watchSafety(safety{capacity: 6})
		require.NoError(t, s.roll(obj, policy))
		s.assertSettled(obj)
		judge()
	})
}

func TestGroupsAreSpreadAndEvictedWhole(t *testing.T) {
	t.Parallel()
	for _, oneTemplate := range []bool{false, true} {
		t.Run(fmt.Sprint("one template ", oneTemplate), func(t *testing.T) {
			s := newSandbox(t)
			for i, cpus := range []int64{1000, 16, 16} {
				s.addNode(fmt.Sprintf("r%d-0", i), cpus, 9, fmt.Sprint("r", i), "z")
			}
			obj := s.set(set{version: 1, replicas: 3, oneTemplate: oneTemplate})
			must(gang.Apply(obj, byRacks, berth.Options{}))
			assert.Empty(t, must(placement.Apply(obj, must(placement.NewSpread().Require("rack", 1).Build()), berth.Options{})))
			s.create(obj)
			s.awaitReady(9, nil)
			assert.Equal(t, []string{"r0 r0 r0", "r1 r1 r1", "r2 r2 r2"}, s.groups(workload.GroupKeyLabel))

			budgets, _, err := placement.Budgets(obj, must(placement.NewBudget().MinAvailable(intstr.FromInt32(2)).Build()), berth.Options{})
			require.NoError(t, err)
			require.Len(t, budgets, 1)
			s.create(budgets[0])
			s.eventually(func(c assert.TestingT) {
				status := stored(s, &policyv1.PodDisruptionBudget{ObjectMeta: budgets[0].ObjectMeta}).Status
				assert.Equal(c, [2]int32{9, 1}, [2]int32{status.ExpectedPods, status.DisruptionsAllowed})
			})
		})
	}
}

func TestAJobRunsWholeOnceFitted(t *testing.T) {
	t.Parallel()
	for want, fitted := range map[string]bool{"- trap trap": false, "r0 r0 r0": true} {
		t.Run(want, func(t *testing.T) {
			s := newSandbox(t).addGroupRacks(1, true)
			job := s.manifest(`{apiVersion: batch/v1, kind: Job, metadata: {generateName: train-}, spec: {parallelism: 3, completions: 3, template: {spec: {restartPolicy: Never,
  containers: [{name: c, image: "example.com/train:1", resources: {requests: {cpu: 2}, limits: {nvidia.com/gpu: 1}}}]}}}}`)
			must(gang.Apply(job, byRacks, berth.Options{}))
			if fitted {
				s.pinned(job)
			}
			s.create(job)
			s.holds(func(c assert.TestingT) { assert.Equal(c, []string{want}, s.groups("job-name")) })
		})
	}
}
