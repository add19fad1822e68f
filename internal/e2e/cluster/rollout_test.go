package cluster_test

import (
	"bufio"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	knative "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
)

var (
	serverless = []platform{onKnative, onKServe}
	policy     = rollout.NewPolicy()
	slowExit   = plane.ExitAfter + ": 5s"
)

func TestRolloutFinishes(t *testing.T) {
	t.Parallel()
	type scenario struct {
		platform
		from, to, gpus, minReady int
		byQuota                  bool
		annotations              string
	}
	scenarios := []scenario{
		{onKnative, 4, 4, 5, 4, true, slowExit}, {onKnative, 4, 4, 4, 3, false, ""},
		{onKServe, 4, 4, 5, 4, false, slowExit}, {onKServe, 4, 4, 4, 3, false, ""},
		{onKServe, 4, 4, 6, 4, true, ""}, {onKServe, 4, 4, 5, 3, true, slowExit},
	}
	for _, p := range serverless {
		scenarios = append(scenarios, scenario{p, 1, 2, 2, 1, false, ""}, scenario{p, 1, 2, 2, 1, true, ""})
	}
	for _, tc := range scenarios {
		t.Run(fmt.Sprintf("%s %d to %d on %d, minReady %d, quota %v", tc.platform, tc.from, tc.to, tc.gpus, tc.minReady, tc.byQuota), func(t *testing.T) {
			s := newSandbox(t)
			options := s.limitTo(tc.gpus, tc.byQuota)
			next := service{tc.platform, "", 2, tc.to, tc.annotations}
			s.deploy(service{tc.platform, "", 1, tc.from, tc.annotations})
			judge := s.watchSafety(safety{capacity: tc.gpus, minReady: tc.minReady})
			s.finish(drive{desired: s.service(next), policy: policy.MinReady(tc.minReady), options: options})
			s.assertServes(next, next.revision(2))
			if full := s.turn(&drive{desired: s.service(next), options: options}, time.Time{}).Findings.Has(rollout.CodeQuotaFull); !full {
				s.awaitServing(s.service(next))
			} else {
				assert.Equal(t, scenario{onKServe, 1, 2, 2, 1, true, ""}, tc)
			}
			assert.Equal(t, []string{next.revision(1), next.revision(2)}, s.revisions())
			judge()
		})
	}
}

func TestRolloutIsRefusedWithNothingWritten(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		platform
		from, to, gpus int
		byQuota        bool
		missing        string
	}{
		{onKnative, 1, 2, 1, false, "needs 2, has 1"}, {onKServe, 1, 2, 1, true, "needs 2, has 1"},
		{onKServe, 4, 4, 5, true, "needs 6, has 5"}, {onRaw, 2, 2, 2, false, "needs 3, has 2"},
	} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			s := newSandbox(t)
			options := s.limitTo(tc.gpus, tc.byQuota)
			if tc.gpus == 1 && tc.byQuota {
				// KServe cannot report a service as ready under a full quota.
				s.create(s.service(service{tc.platform, "", 1, tc.from, ""}))
				s.awaitReady(1, nil)
			} else {
				s.deploy(service{tc.platform, "", 1, tc.from, ""})
			}
			turn := s.turn(&drive{desired: s.service(service{tc.platform, "", 2, tc.to, ""}), options: options}, time.Time{})
			assert.Equal(t, rollout.ActionBlocked, turn.Step.Action)
			assert.Contains(t, turn.Step.String(), tc.missing)
			assert.Empty(t, turn.Writes)
		})
	}
}

func TestRolloutWithAnOutage(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		platform
		byQuota bool
	}{{onKnative, false}, {onKnative, true}, {onKServe, false}} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			s := newSandbox(t)
			options, next := s.limitTo(1, tc.byQuota), service{tc.platform, "", 2, 1, ""}
			s.deploy(service{tc.platform, "", 1, 1, slowExit})
			judge := s.watchSafety(safety{capacity: 1})
			s.finish(drive{desired: s.service(next), policy: policy.AllowDowntime(), options: options})
			s.assertServes(next, next.revision(2))
			assert.Equal(t, []string{next.revision(1), next.revision(2)}, s.revisions(), "an outage deletes nothing")
			judge()
		})
	}
}

func TestTwoSpreadRolloutsInARow(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		t.Run(string(p), func(t *testing.T) {
			s := newSandbox(t)
			options, first := s.limitTo(4, true), s.service(service{p, "", 1, 2, ""})
			options.Capacity = rollout.PodCapacity(3)
			s.create(s.place(first, nil, byApp))
			s.awaitReady(2, nil)
			s.awaitServing(first)
			judge := s.watchSafety(safety{capacity: 3, minReady: 2})
			for version, number := range []int{2, 3} {
				next := service{p, "", version + 2, 2, ""}
				s.finish(drive{desired: s.place(s.service(next), stored(s, first), byApp), options: options})
				s.assertServes(next, next.revision(number))
				s.awaitApps(next.revision(number))
				again := s.turn(&drive{desired: s.place(s.service(next), stored(s, first), byApp), options: options}, time.Time{})
				assert.Equal(t, rollout.ActionDone, again.Step.Action, "placing and rolling out again does nothing")
			}
			assert.Len(t, s.revisions(), 3)
			judge()
		})
	}
}

func TestTwoSeparateServices(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		t.Run(string(p), func(t *testing.T) {
			s := newSandbox(t)
			options, old, next := s.limitTo(5, p == onKnative), service{p, "m-1", 1, 4, ""}, service{p, "m-2", 2, 4, ""}
			s.deploy(old)
			router := parse[corev1.ConfigMap](s, "metadata: {name: router}\ndata: {%s: '100'}", old.revision(1))
			s.create(router)
			judge := s.watchSafety(safety{capacity: 5, minReady: 4, hostRouted: true})
			options.Replaces = old.name
			s.finish(drive{desired: s.service(next), options: options, route: func(percent int) {
				replace(s, router, func(live *corev1.ConfigMap) *corev1.ConfigMap {
					live.Data = map[string]string{old.revision(1): strconv.Itoa(100 - percent), next.revision(1): strconv.Itoa(percent)}
					return live
				})
			}})
			s.assertServes(next, next.revision(1))
			assert.Equal(t, "100", stored(s, router).Data[next.revision(1)])
			assert.Equal(t, []string{next.revision(1)}, s.revisions())
			judge()
		})
	}
}

func TestComponentsShareTheCapacity(t *testing.T) {
	t.Parallel()
	const manifest = isvcHead + `metadata: {name: m, labels: {team: %s}}
spec: {predictor: {minReplicas: 2, containers: [{name: kserve-container, image: 'example.com/predictor:%d'}]}, transformer: {containers: [{name: kserve-container, image: 'example.com/transformer:%[2]d'}]}}`
	// A changed label of the service gives both components a new revision at once.
	for team, capacity := range map[string]int{"a": 4, "b": 4} {
		t.Run("team "+team, func(t *testing.T) {
			s := newSandbox(t).addGPUs(0)
			s.create(s.manifest(manifest, "a", 1))
			s.awaitReady(3, nil)
			s.awaitServing(s.manifest(manifest, "a", 1))
			judge := s.watchSafety(safety{capacity: capacity, minReady: 1})
			s.finish(drive{desired: s.manifest(manifest, team, 2), options: trial.Options{Capacity: rollout.PodCapacity(capacity)}})
			s.awaitReady(3, nil)
			assert.Equal(t, [3]int{100, 100, 4}, [3]int{s.trafficOn("m-predictor-00002"), s.trafficOn("m-transformer-00002"), len(s.revisions())})
			judge()
		})
	}
}

func TestAPauseHoldsBackTheComponentThatHasNoRoom(t *testing.T) {
	const manifest = isvcHead + `metadata: {name: m}
spec: {predictor: {containers: [{name: kserve-container, image: 'example.com/predictor:%d'}]}, transformer: {containers: [{name: kserve-container, image: 'example.com/transformer:%[1]d'}]}}`
	s := newSandbox(t).addGPUs(0)
	s.create(s.manifest(manifest, 1))
	s.awaitReady(2, nil)
	s.awaitServing(s.manifest(manifest, 1))
	judge, d := s.watchSafety(safety{capacity: 3, minReady: 1}), drive{desired: s.manifest(manifest, 2), options: trial.Options{Capacity: rollout.PodCapacity(3)}}
	assert.Equal(t, "paused with 50% of the traffic on m-predictor-00002", s.drive(drive{desired: d.desired, policy: policy.PauseAt(50), options: d.options}).String())
	s.finish(d)
	assert.Equal(t, 100, s.trafficOn("m-transformer-00002"))
	judge()
}

func TestKServeKeepsTheServicesOwnScalingAnnotations(t *testing.T) {
	s := newSandbox(t)
	annotated := func(version int) *unstructured.Unstructured {
		obj := s.service(service{onKServe, "", version, 2, ""})
		obj.SetAnnotations(map[string]string{"autoscaling.knative.dev/activation-scale": "2", "autoscaling.knative.dev/initial-scale": "2"})
		return obj
	}
	options := s.limitTo(3, false)
	s.finish(drive{desired: annotated(1), options: options})
	judge := s.watchSafety(safety{capacity: 3, minReady: 2})
	s.finish(drive{desired: annotated(2), options: options})
	s.assertServes(service{onKServe, "", 2, 2, ""}, "m-predictor-00002")
	judge()
}

func TestBoundsUnderARevisionNameOfOnesOwn(t *testing.T) {
	s := newSandbox(t)
	options, next := s.limitTo(4, false), s.service(service{onKnative, "", 2, 3, plane.StartAfter + ": 2s"})
	require.NoError(t, unstructured.SetNestedField(next.Object, "m-green", "spec", "template", "metadata", "name"))
	s.deploy(service{onKnative, "", 1, 3, ""})
	judge := s.watchSafety(safety{capacity: 4, minReady: 3})
	// A host that has crashed places the service again, over what the rollout has written.
	placed := func() *unstructured.Unstructured { return s.place(next.DeepCopy(), stored(s, next), byApp) }
	s.drive(drive{desired: placed(), options: options, until: func(step rollout.Step) bool { return step.Action == rollout.ActionShift }})
	s.finish(drive{desired: placed(), options: options})
	s.holds(func(c assert.TestingT) {
		assert.Equal(c, [2]int{3, 3}, [2]int{len(s.pods(nil)), countReady(s.pods(map[string]string{"app": "m-green"}))})
	})
	assert.Equal(t, []string{"m-00001", "m-green"}, s.revisions())
	assert.Equal(t, "3", stored(s, &knative.Service{ObjectMeta: s.serviceOf("m-green")}).Spec.Template.Annotations["autoscaling.knative.dev/min-scale"])
	judge()
}

func TestRolloutFromZeroPods(t *testing.T) {
	s := newSandbox(t)
	options, next := s.limitTo(2, true), service{onKnative, "", 2, 2, ""}
	s.finish(drive{desired: s.service(service{onKnative, "", 1, 0, ""}), options: options})
	s.awaitReady(0, nil)
	judge := s.watchSafety(safety{capacity: 2})
	s.finish(drive{desired: s.service(next), options: options})
	s.assertServes(next, next.revision(2))
	judge()
}

func TestKilledDriverGoesOn(t *testing.T) {
	s := newSandbox(t).addGPUs(4)
	next := service{onKnative, "", 2, 3, ""}
	s.deploy(service{onKnative, "", 1, 3, ""})
	judge, file := s.watchSafety(safety{capacity: 4, minReady: 3, boundOnly: true}), s.file(s.service(next))
	plan, err := s.program("-capacity", "4", "-dry-run", file).CombinedOutput()
	require.NoError(t, err, "%s", plan)
	assert.Contains(t, string(plan), "shift 34%")
	assert.Len(t, s.revisions(), 1)

	// Each run is killed right after its second step.
	runs := 0
	for done := false; !done; runs++ {
		require.Less(t, runs, 30)
		cmd := s.program("-capacity", "4", file)
		cmd.Stderr = t.Output()
		lines := bufio.NewScanner(must(cmd.StdoutPipe()))
		require.NoError(t, cmd.Start())
		for steps := 0; steps < 2 && !done; {
			require.True(t, lines.Scan(), "the driver ended before it was done")
			t.Log(lines.Text())
			done = lines.Text() == "done"
			if !strings.HasPrefix(lines.Text(), "wait") {
				steps++
			}
		}
		_, _ = cmd.Process.Kill(), cmd.Wait()
	}
	assert.Greater(t, runs, 3)
	s.assertServes(next, next.revision(2))
	judge()
}
