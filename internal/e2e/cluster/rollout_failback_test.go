package cluster_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

// A rollout that fails leaves the version that served before.

// failAt returns a rollout whose check fails once the named component has this percent.
func (s *sandbox) failAt(m shaped, component berth.Component, percent int) driver.Rollout {
	return s.logged(driver.Rollout{Desired: m.Unstructured, Check: func(_ context.Context, event driver.Event) error {
		if event.Component == component && event.NewPercent >= percent {
			return errors.New("too slow")
		}
		return nil
	}})
}

// dumpOf returns all objects of some resources in the sandbox, as JSON.
func (s *sandbox) dumpOf(resources string) string {
	output, err := s.kubectl("get", resources, "-n", s.namespace, "-o", "json")
	require.NoError(s, err, output)
	return output
}

func TestAVersionThatNeverStartsGoesBackAndAnyEditTakesEffect(t *testing.T) {
	onEach(t, shapes, func(t *testing.T, sh shape) {
		s, first := running(t, sh, 2, sh.podsOf(3), func(m shaped) shaped { return m.with("MAIN env", "[{name: TOKEN, value: old-token}]") })
		second := s.shaped(sh, 2, 2).crashing()
		for range 2 {
			var blocked *driver.BlockedError
			err := s.rollOut(second)
			require.ErrorAs(t, err, new(*driver.AbortedError))
			require.ErrorAs(t, err, &blocked, "each call tries it")
			assert.ErrorContains(t, err, "CrashLoopBackOff: exit code 7: bad password hunter2")
			s.awaitOnly(first, 1, 2)
		}
		leases := s.dumpOf("leases")
		assert.Contains(t, leases, "crash-loop: CrashLoopBackOff: exit code 7")
		assert.NotContains(t, leases, "hunter2")
		assert.NotContains(t, s.dumpOf("controllerrevisions,replicasets,leases"), record.Previous)
		if sh.isServerless() {
			assert.Equal(t, "2", testkit.At(stored(s, s.manifest("{apiVersion: serving.knative.dev/v1, kind: Revision, metadata: {name: %s}}", s.revisions()[0])).GetAnnotations(), workload.MinScale))
			assert.NotContains(t, s.dumpOf("revisions/"+s.revisions()[0]), workload.MaxScale, "it is free to scale")
		}

		s.addNode("more", 1000, int64(sh.podsOf(3)), "a", "z")
		s.patch(second, "META annotations "+plane.Crashes, "null")
		s.patch(second, "POD containers", string(must(json.Marshal(testkit.At(s.shaped(sh, 3, 2).Object, anyOf(second.path("POD containers"))...)))))
		s.awaitOnly(first, 3, 2)
	})
}

func anyOf(texts []string) (all []any) {
	for _, text := range texts {
		all = append(all, text)
	}
	return all
}

func TestAnEditServesAfterAnAbortOnKServe(t *testing.T) {
	s, first := running(t, asKServe, 2, 3)
	second := s.shaped(asKServe, 2, 2)
	require.NoError(t, s.roll(second.Unstructured, policy.PauseAt(50)))
	aborted := s.manifest("{apiVersion: serving.knative.dev/v1, kind: Revision, metadata: {name: m-predictor-00002}}")
	s.patch(shaped{asKnative, aborted}, "metadata annotations serving.knative.dev/no-gc", "'true'")
	uid := stored(s, aborted).GetUID()
	require.NoError(t, s.roll(second.Unstructured, policy.Abort()))
	s.holds(func(c assert.TestingT) { assert.Equal(c, 100, s.trafficOn("m-predictor-00001")) })
	assert.Equal(t, uid, stored(s, aborted).GetUID())
	assert.ErrorContains(t, s.rollOut(second), "aborted: by request")

	s.addNode("more", 1000, 2, "a", "z")
	s.patch(first, "metadata annotations note", "later")
	s.awaitOnly(first, 2, 2)
}

func TestAllComponentsGoBack(t *testing.T) {
	const transformer = "{annotations: {%s}, containers: [{name: kserve-container, image: 'example.com/model:%d', resources: {limits: {nvidia.com/gpu: 1}}}]}"
	t.Parallel()
	for _, sh := range []shape{asKServe, asRaw} {
		for _, hadOne := range []bool{true, false} {
			t.Run(fmt.Sprint(sh, ", with a transformer before ", hadOne), func(t *testing.T) {
				s, pods := newSandbox(t).addGPUs(4), 2
				first := s.shaped(sh, 1, 2)
				if hadOne {
					first, pods = first.with("spec transformer", fmt.Sprintf(transformer, "", 1)), 3
				}
				require.NoError(t, s.rollOut(first))
				judge := s.watchSafety(safety{capacity: 4, minReady: pods, boundOnly: true, anyShare: true})
				err := s.rollOut(s.shaped(sh, 2, 2).with("spec transformer", fmt.Sprintf(transformer, plane.Crashes+": x", 2)))
				require.ErrorAs(t, err, new(*driver.AbortedError))
				s.holds(func(c assert.TestingT) { assert.Equal(c, map[string]int{"1": pods}, s.versions()) })
				assert.Equal(t, hadOne, s.live(first, "spec transformer") != nil)
				if sh == asKServe {
					assert.Equal(t, 100, s.trafficOn("m-predictor-00001"))
				}
				judge()
			})
		}
	}
}

func TestAFailedCheckGoesBackFromTheEnd(t *testing.T) {
	onEach(t, []shape{asRaw, asDeployment}, func(t *testing.T, sh shape) {
		s, first := running(t, sh, 2, 3)
		spec, judge := s.live(first, "spec"), s.watchSafety(safety{capacity: 3, minReady: 2, boundOnly: true})
		component := map[shape]berth.Component{asRaw: berth.Predictor}[sh]
		require.ErrorAs(t, newDriver(s.host()).Run(t.Context(), s.failAt(s.shaped(sh, 2, 2), component, 100)), new(*driver.AbortedError))
		assert.Equal(t, map[string]int{"1": 2}, s.versions())
		assert.Equal(t, spec, s.live(first, "spec"))
		judge()
	})
}

func TestAnOutageGoesBackToo(t *testing.T) {
	onEach(t, []shape{asKnative, asKServe, asDeployment, asStatefulSet}, func(t *testing.T, sh shape) {
		s, first := running(t, sh, 1, 1)
		require.ErrorAs(t, s.roll(s.shaped(sh, 2, 1).crashing().Unstructured, policy.AllowDowntime()), new(*driver.AbortedError))
		s.awaitOnly(first, 1, 1)

		r := s.failAt(s.shaped(sh, 3, 1), map[shape]berth.Component{asKServe: berth.Predictor}[sh], 100)
		r.Policy = must(policy.AllowDowntime().Build())
		require.ErrorAs(t, newDriver(s.host()).Run(t.Context(), r), new(*driver.AbortedError))
		s.awaitOnly(first, 1, 1)
	})
}

func TestANamespaceGoesAfterAnOutageThatWasKilled(t *testing.T) {
	s, _ := running(t, asKnative, 1, 1)
	s.drive(drive{desired: s.shaped(asKnative, 2, 1).Unstructured, policy: policy.AllowDowntime(), options: trial.Options{Capacity: rollout.PodCapacity(1)},
		until: func(step rollout.Step) bool { return step.Action == rollout.ActionCreate }})
	namespace := s.manifest("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", s.namespace)
	require.NoError(t, kube.Delete(t.Context(), namespace))
	s.eventually(func(c assert.TestingT) {
		assert.True(c, apierrors.IsNotFound(kube.Get(t.Context(), client.ObjectKey{Name: s.namespace}, namespace)))
	})
}

func TestAPodThatHasRunOnItsVolumeGoesBackOnlyOnRequest(t *testing.T) {
	s := newSandbox(t).addGPUs(3)
	s.addVolumes(3)
	version := func(number int) shaped {
		return s.shaped(asStatefulSet, number, 3).with("spec volumeClaimTemplates", claims)
	}
	require.NoError(t, s.rollOut(version(1)))
	require.ErrorAs(t, s.rollOut(version(2).crashing()), new(*driver.AbortedError), "no pod has been ready on it")
	assert.Equal(t, map[string]int{"1": 3}, s.versions())

	// The top pod gets ready, and the next one never does.
	third := version(3).crashing().with("META annotations "+plane.CrashesOnly, "m-1")
	err := s.rollOut(third)
	assert.ErrorContains(t, err, "the new version stays on 1 pod, since it may have changed the data")
	assert.Equal(t, map[string]int{"1": 2, "3": 1}, s.versions())
	require.NoError(t, s.roll(third.Unstructured, policy.Abort()))
	assert.Equal(t, map[string]int{"1": 3}, s.versions())
	s.assertSettled(version(1).Unstructured)
}

func TestAFailureStaysWhereThereIsNothingToGoBackToOrOnRequest(t *testing.T) {
	onEach(t, []shape{asKnative, asDeployment}, func(t *testing.T, sh shape) {
		s := newSandbox(t).addGPUs(2)
		err := s.rollOut(s.shaped(sh, 1, 1).crashing())
		assert.ErrorContains(t, err, "CrashLoopBackOff")
		assert.NotErrorAs(t, err, new(*driver.AbortedError))
		assert.Equal(t, map[string]int{"1?": 1}, s.versions())

		s = s.neighbour()
		s.addNode("more", 1000, 1, "a", "z")
		require.NoError(t, s.rollOut(s.shaped(sh, 1, 1)))
		err = newDriver(s.host()).Run(t.Context(), s.logged(driver.Rollout{Desired: s.shaped(sh, 2, 1).crashing().Unstructured, KeepFailed: true}))
		assert.NotErrorAs(t, err, new(*driver.AbortedError))
		assert.Equal(t, map[string]int{"1": 1, "2?": 1}, s.versions())
	})
}

func TestTheProgressDeadlineEndsOnlyAStartThatNoProbeCovers(t *testing.T) {
	t.Parallel()
	deadline := map[shape][2]string{asDeployment: {"spec progressDeadlineSeconds", "3"}, asKnative: {"META annotations serving.knative.dev/progress-deadline", "3s"}}
	for sh, field := range deadline {
		t.Run(string(sh), func(t *testing.T) {
			s, first := running(t, sh, 1, 2)
			err := s.rollOut(s.shaped(sh, 2, 1).with(field[0], field[1]).with("META annotations "+plane.NeverReady, "x"))
			require.ErrorAs(t, err, new(*driver.AbortedError))
			assert.ErrorContains(t, err, "ProgressDeadlineExceeded")
			s.awaitOnly(first, 1, 1)
		})
	}
	t.Run("a startup probe", func(t *testing.T) {
		s, _ := running(t, asDeployment, 1, 2)
		slow := s.shaped(asDeployment, 2, 1).with("spec progressDeadlineSeconds", "3").with("META annotations "+plane.StartAfter, "10s")
		require.NoError(t, s.rollOut(slow.with("MAIN startupProbe", "{httpGet: {port: 8080}, failureThreshold: 90}")))
	})
}

func TestADeploymentThatIsPausedMidwaySaysSo(t *testing.T) {
	s, first := running(t, asDeployment, 2, 3)
	var causes []rollout.CauseKind
	err := newDriver(s.host()).Run(t.Context(), s.logged(driver.Rollout{Desired: s.shaped(asDeployment, 2, 2).with("META annotations "+plane.StartAfter, "2s").Unstructured, OnEvent: func(event driver.Event) {
		if cause := event.Step.Cause; cause != nil && cause.Kind == rollout.CausePaused {
			causes = append(causes, cause.Kind)
			s.patch(first, "spec paused", "null")
		} else if event.Step.Action == rollout.ActionWait && causes == nil {
			s.patch(first, "spec paused", "true")
		}
	}}))
	require.NoError(t, err)
	assert.NotEmpty(t, causes)
}

func TestKubectlApplyTakesOverFromACallThatWasKilled(t *testing.T) {
	t.Parallel()
	// On Knative the second write is the template's, and the third its placeholder's.
	for sh, killedAfter := range map[shape][]int32{asKnative: {2, 3, 5}, asKServe: {3}, asRaw: {1}, asDeployment: {1}, asStatefulSet: {2}, asLeaderWorkers: {1}} {
		for _, writes := range killedAfter {
			t.Run(fmt.Sprint(sh, " ", writes), func(t *testing.T) {
				s, first := running(t, sh, 3, sh.podsOf(4))
				ctx, kill := context.WithCancel(t.Context())
				var made atomic.Int32
				config := s.through(&proxy{afterWrite: func(string) {
					if made.Add(1) == writes {
						kill()
					}
				}})
				require.ErrorIs(t, newDriver(config).Run(ctx, s.logged(driver.Rollout{Desired: s.shaped(sh, 2, 3).Unstructured})), context.Canceled)
				// An edit that overtook the platform would get the name of the parked revision.
				if sh.isServerless() {
					s.eventually(func(c assert.TestingT) { assert.Len(c, s.revisions(), 2) })
				}
				s.addNode("more", 1000, int64(sh.podsOf(6)), "a", "z")
				// The very same manifest must get past a parked revision too.
				if sh.isServerless() && writes == 3 {
					s.apply(s.shaped(sh, 2, 3))
					s.awaitOnly(first, 2, 3)
				}
				s.apply(s.shaped(sh, 3, 3))
				s.awaitOnly(first, 3, 3)
			})
		}
	}
}
