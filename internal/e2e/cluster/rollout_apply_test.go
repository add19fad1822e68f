package cluster_test

import (
	"fmt"
	"testing"

	kserve "github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/update"
)

// A rollout ends as kubectl apply would.

const claims = "[{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]"

// addVolumes binds a StatefulSet's claims beforehand, since no volume controller runs here.
func (s *sandbox) addVolumes(count int) {
	for i := range count {
		s.addClaim(fmt.Sprint("data-m-", i), disk{mode: corev1.ReadWriteOnce, onNFS: true})
	}
}

func TestAClaimThatTheManifestRetainsOutlivesItsPod(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		version int
		policy  string
	}{{1, "Retain"}, {2, "Retain"}, {1, "Delete"}} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			s := newSandbox(t).addGPUs(2)
			s.addVolumes(2)
			version := func(number, replicas int, whenScaled string) shaped {
				return s.shaped(asStatefulSet, number, replicas).with("spec volumeClaimTemplates", claims).with("spec persistentVolumeClaimRetentionPolicy whenScaled", whenScaled)
			}
			s.apply(version(1, 2, "Delete"))
			s.awaitReady(2, nil)
			require.NoError(t, s.roll(version(tc.version, 1, tc.policy).Unstructured, policy.AllowDowntime()))
			s.holds(func(c assert.TestingT) {
				claim := parse[corev1.PersistentVolumeClaim](s, "metadata: {name: data-m-1}")
				err := kube.Get(t.Context(), client.ObjectKeyFromObject(claim), claim)
				assert.Equal(c, tc.policy == "Retain", err == nil && claim.DeletionTimestamp == nil)
			})
		})
	}
}

func TestAPrivateModelStaysPrivateAndAsLargeAsItWas(t *testing.T) {
	s, first := running(t, asKServe, 3, 4)
	s.patch(first, "metadata labels "+workload.VisibilityLabel, "cluster-local")
	s.awaitServing(first.Unstructured)
	judge := s.watchSafety(safety{capacity: 4, minReady: 3})
	require.NoError(t, s.rollOut(s.shaped(asKServe, 2, 3)))
	judge()
	assert.Equal(t, "cluster-local", s.live(first, "metadata labels "+workload.VisibilityLabel))

	s.addNode("more", 1000, 3, "a", "z")
	s.patch(first, "metadata annotations note", "later")
	s.eventually(func(c assert.TestingT) { assert.Equal(c, 100, s.trafficOn("m-predictor-00003")) })
	s.awaitOnly(first, 2, 3)
}

func TestAnyToolCanEditAKnativeServiceAfterwards(t *testing.T) {
	t.Parallel()
	for _, abort := range []bool{false, true} {
		t.Run(fmt.Sprint("abort ", abort), func(t *testing.T) {
			s, _ := running(t, asKnative, 2, 3)
			second := s.shaped(asKnative, 2, 2)
			if abort {
				require.NoError(t, s.roll(second.Unstructured, policy.PauseAt(50)))
				require.NoError(t, s.roll(second.Unstructured, policy.Abort()))
			} else {
				require.NoError(t, s.rollOut(second))
			}
			s.addNode("more", 1000, 3, "a", "z")
			output, err := s.kubectl("apply", "--server-side", "--force-conflicts", "-f", s.file(s.shaped(asKnative, 3, 2).Unstructured))
			require.NoError(t, err, output)
			s.awaitOnly(second, 3, 2)
		})
	}
}

func TestAnObjectThatATypedCreateMadeLosesWhatItsManifestDrops(t *testing.T) {
	onEach(t, []shape{asKnative, asKServe, asRaw, asDeployment}, func(t *testing.T, sh shape) {
		s := newSandbox(t).addGPUs(3)
		first := s.shaped(sh, 1, 1).with("MAIN env", "[{name: DEBUG, value: '1'}]")
		if sh.onKServe() {
			first.with("spec transformer", "{"+fmt.Sprintf(gpuContainer, 1)+"}")
		}
		typed := func(m shaped) client.Object {
			obj := must(scheme.Scheme.New(m.GroupVersionKind())).(client.Object)
			require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(m.Object, obj))
			return obj
		}
		s.create(typed(first))
		s.patch(first, "metadata labels owner", "stranger")
		s.holds(func(c assert.TestingT) {
			assert.Equal(c, map[string]int{"1": map[bool]int{false: 1, true: 2}[sh.onKServe()]}, s.versions())
		})

		second := s.shaped(sh, 2, 1).with("MAIN resources", "{}").with("MAIN env", "[]")
		require.NoError(t, newDriver(s.host()).Run(t.Context(), s.logged(driver.Rollout{Desired: typed(second)})))
		pods := s.pods(nil)
		require.Len(t, pods, 1, "the transformer has gone")
		assert.NotContains(t, fmt.Sprint(pods[0].Spec.Containers[0].Env), "DEBUG")
		assert.NotContains(t, pods[0].Spec.Containers[0].Resources.Limits, plane.GPU)
		assert.Nil(t, s.live(first, "spec transformer"))
		assert.Equal(t, "stranger", s.live(first, "metadata labels owner"))
	})
}

func TestATagOnAnOlderRevisionIsRefusedByName(t *testing.T) {
	s, first := running(t, asKnative, 1, 3)
	s.patch(first, "spec traffic", "[{latestRevision: true, percent: 100}, {revisionName: m-00001, percent: 0, tag: old}]")
	assert.ErrorContains(t, s.assertWritesNothing(s.shaped(asKnative, 2, 1).Unstructured, policy), "spec.traffic[1].revisionName")
}

func TestANewServiceIsReadyWhenItIsDone(t *testing.T) {
	onEach(t, []shape{asKServe, asRaw}, func(t *testing.T, sh shape) {
		s := newSandbox(t).addGPUs(2)
		m := s.shaped(sh, 1, 2)
		require.NoError(t, s.rollOut(m))
		assert.True(t, stored(s, parse[kserve.InferenceService](s, "metadata: {name: m}")).Status.IsReady())
		assert.NotEmpty(t, s.live(m, "status url"))
	})
}

func TestWhatKubectlWouldNotRestartIsNotRestarted(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		shape
		first, second [2]string
	}{
		"a default that only the webhook knows": {asKnative, [2]string{"MAIN livenessProbe", "{httpGet: {port: 8080}}"}, [2]string{"MAIN livenessProbe", "{httpGet: {port: 8080}}"}},
		"an old name of a policy":               {asLeaderWorkers, [2]string{"spec leaderWorkerTemplate restartPolicy", "Default"}, [2]string{"spec leaderWorkerTemplate restartPolicy", "Default"}},
		"an autoscaler's target":                {asRaw, [2]string{"POD scaleTarget", "60"}, [2]string{"POD scaleTarget", "70"}},
		"the visibility":                        {asKServe, [2]string{"metadata labels team", "a"}, [2]string{"metadata labels", "{team: a, " + workload.VisibilityLabel + ": cluster-local}"}},
	} {
		t.Run(name, func(t *testing.T) {
			s, first := running(t, tc.shape, 1, 9, func(m shaped) shaped { return m.with(tc.first[0], tc.first[1]) })
			pods, second := uidsOf(s.pods(nil)), first.copy().with(tc.second[0], tc.second[1])
			require.NoError(t, s.rollOut(second))
			s.holds(func(c assert.TestingT) { assert.Equal(c, pods, uidsOf(s.pods(nil))) })
			output, err := s.kubectl("diff", "-f", s.file(second.Unstructured))
			assert.NoError(t, err, output)
		})
	}
}

func TestASubgroupsTopologyIsRolledOutAsATemplateIs(t *testing.T) {
	s := newSandbox(t).addGroupRacks(3, false)
	version := func() shaped {
		return s.shaped(asLeaderWorkers, 1, 2).with("spec leaderWorkerTemplate subGroupPolicy subGroupSize", "3")
	}
	s.apply(version())
	s.awaitReady(6, nil)
	second := version().with("metadata annotations "+workload.SetPrefix+"subgroup-exclusive-topology", "rack")
	preview := must(newDriver(s.host()).Preview(t.Context(), driver.Rollout{Desired: second.Unstructured, Policy: must(policy.MinReady(2).Build())}))
	assert.Equal(t, "write the template, under a partition of 2", preview.Next.Step.String())
	_, err := newDriver(s.host()).Preview(t.Context(), driver.Rollout{Desired: second.Unstructured, Policy: must(policy.MinReady(2).Build()), Capacity: rollout.PodCapacity(6)})
	assert.ErrorAs(t, err, new(*rollout.NoFitError))
}

func TestAStatefulSetLosesOnePodAtATimeWhateverItsMaxUnavailable(t *testing.T) {
	s, _ := running(t, asStatefulSet, 3, 3)
	second := s.shaped(asStatefulSet, 2, 3).with("spec updateStrategy rollingUpdate maxUnavailable", "3")
	reads := must(update.Reads([]update.Service{{Desired: second.Unstructured}}, update.Options{SkipRoom: true}))
	observed := must(realCluster{s}.List("", reads...))
	// This API server drops the field, and a later one keeps it.
	shaped{asStatefulSet, &observed[0].(*unstructured.UnstructuredList).Items[0]}.with("spec updateStrategy rollingUpdate maxUnavailable", "3")
	turn := must(update.Next([]update.Service{{Desired: second.Unstructured}}, observed, rollout.Policy{}, update.Options{SkipRoom: true}))
	assert.Contains(t, string(turn.Writes[len(turn.Writes)-1].Body), `"rollingUpdate":{"maxUnavailable":1,"partition":3}`)
}

func TestADipThatTheStrategyAllowsIsTaken(t *testing.T) {
	t.Parallel()
	for replicas, strategy := range map[int]string{4: "{maxSurge: 25%, maxUnavailable: 25%}", 2: "{maxSurge: 1, maxUnavailable: 1}"} {
		t.Run(fmt.Sprint(replicas, " pods"), func(t *testing.T) {
			s, _ := running(t, asDeployment, replicas, replicas)
			judge := s.watchSafety(safety{capacity: replicas, minReady: replicas - 1, boundOnly: true})
			require.NoError(t, s.roll(s.shaped(asDeployment, 2, replicas).with("spec strategy rollingUpdate", strategy).Unstructured, policy.MaxStep(50)))
			assert.Equal(t, map[string]int{"2": replicas}, s.versions())
			judge()
		})
	}
}

func TestAnOutageNeedsConsent(t *testing.T) {
	t.Parallel()
	t.Run("a StatefulSet of one", func(t *testing.T) {
		s, _ := running(t, asStatefulSet, 1, 4)
		second := s.shaped(asStatefulSet, 2, 1).Unstructured
		assert.ErrorContains(t, s.assertWritesNothing(second, policy), "allow downtime")
		require.NoError(t, s.roll(second, policy.AllowDowntime()))
	})
	t.Run("a Deployment of one", func(t *testing.T) {
		s, _ := running(t, asDeployment, 1, 2)
		judge := s.watchSafety(safety{capacity: 2, minReady: 1})
		require.NoError(t, s.rollOut(s.shaped(asDeployment, 2, 1).with("spec strategy rollingUpdate", "{maxSurge: 1, maxUnavailable: 1}")))
		judge()
		s.occupy("stranger", "n", 1)
		require.NoError(t, s.rollOut(s.shaped(asDeployment, 3, 1).with("spec strategy", "{type: Recreate}")))
	})
}

func TestAPauseOnAServiceAtZeroGivesTheCanaryItsPercent(t *testing.T) {
	onEach(t, []shape{asKnative, asKServe}, func(t *testing.T, sh shape) {
		s, next := newSandbox(t).addGPUs(2), service{platform(sh), "", 2, 0, ""}
		require.NoError(t, s.rollOut(s.shaped(sh, 1, 0)))
		s.awaitGone()
		require.NoError(t, s.roll(s.service(next), policy.PauseAt(10)))
		assert.Equal(t, 10, s.trafficOn(next.revision(2)))
		require.NoError(t, s.roll(s.service(next), policy))
		assert.Equal(t, 100, s.trafficOn(next.revision(2)))
	})
}

func TestALoopThatMayNotReadTheNodesGoesOnePodAtATime(t *testing.T) {
	s, _ := running(t, asKnative, 2, 3)
	judge := s.watchSafety(safety{capacity: 3, minReady: 2})
	output, err := s.programAs(s.userWith("blind", driver.NamespaceRights(), nil), s.file(s.shaped(asKnative, 2, 2).Unstructured)).CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Contains(t, string(output), "the nodes were not read")
	judge()
}
