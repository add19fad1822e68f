package cluster_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/isvcrollout"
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
			assert.Equal(t, rollout.Blocked, turn.Step.Action)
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
			assert.Equal(t, []string{next.revision(2)}, s.revisions())
			judge()
		})
	}
}

func TestPlainUpdateHangsAndIsRescued(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		t.Run(string(p), func(t *testing.T) {
			t.Parallel()
			// Whether it hangs is a race inside Knative, so several run side by side, round after round.
			next := service{p, "", 2, 2, plane.StartAfter + ": 2s"}
			s := hungUpdate(t, next)
			judge := s.watchSafety(safety{capacity: 2, minReady: 1, fromFirstSafe: true})
			s.finish(drive{desired: s.service(next), options: isvcrollout.Options{Capacity: rollout.Pods(2)}})
			s.assertServes(next, next.revision(2))
			assert.Len(t, s.revisions(), 2)
			judge()
		})
	}
}

func hungUpdate(t *testing.T, next service) *sandbox {
	for range 4 {
		var round []*sandbox
		for range 3 {
			s := (&sandbox{T: t}).neighbour().addGPUs(2)
			s.create(s.service(service{next.platform, "", 1, 1, ""}))
			round = append(round, s)
		}
		for _, s := range round {
			s.awaitServing(s.service(next))
			replace(s, s.service(next), func(*unstructured.Unstructured) *unstructured.Unstructured { return s.service(next) })
		}
		time.Sleep(30 * time.Second)
		for _, s := range round {
			old, fresh := s.pods(map[string]string{"serving.knative.dev/revision": next.revision(1)}), s.pods(map[string]string{"serving.knative.dev/revision": next.revision(2)})
			if countReady(old) == 1 && len(fresh) == 2 && countReady(fresh) == 1 && s.trafficOn(next.revision(1)) == 100 {
				return s
			}
		}
	}
	t.Fatal("no plain update hung")
	return nil
}

func TestRescueOnOneGPU(t *testing.T) {
	s := newSandbox(t)
	// A pod that is ready at once can win Knative's race for the route, which leaves nothing to rescue.
	options, next := s.limitTo(1, false), service{onKnative, "", 2, 2, plane.StartAfter + ": 15s"}
	// As in the report: the old revision has the traffic and no pod, and the new one holds the GPU.
	s.create(s.service(service{onKnative, "", 1, 0, ""}))
	s.awaitServing(s.service(next))
	s.awaitReady(0, nil)
	replace(s, s.service(next), func(*unstructured.Unstructured) *unstructured.Unstructured { return s.service(next) })
	s.eventually(func(c assert.TestingT) { assert.Equal(c, map[string]int{"n": 1, "": 1}, s.perNode(s.pods(nil))) })
	require.Equal(t, 100, s.trafficOn(next.revision(1)))

	judge := s.watchSafety(safety{capacity: 1, minReady: 1, fromFirstSafe: true})
	step := s.drive(drive{desired: s.service(next), options: options})
	assert.Equal(t, rollout.Blocked, step.Action)
	assert.Contains(t, step.String(), "needs 2, has 1")
	s.awaitReady(1, nil)
	assert.Equal(t, 100, s.trafficOn(next.revision(2)))
	judge()
}

func TestTwoSpreadRolloutsInARow(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		t.Run(string(p), func(t *testing.T) {
			s := newSandbox(t)
			options, first := s.limitTo(4, true), s.service(service{p, "", 1, 2, ""})
			options.Capacity = rollout.Pods(3)
			s.create(s.place(first, nil, byApp))
			s.awaitReady(2, nil)
			s.awaitServing(first)
			judge := s.watchSafety(safety{capacity: 3, minReady: 2})
			// On Knative, writing the true bounds at the end uses up a generation.
			for version, number := range map[platform][]int{onKnative: {2, 4}, onKServe: {2, 3}}[p] {
				next := service{p, "", version + 2, 2, ""}
				s.finish(drive{desired: s.place(s.service(next), stored(s, first), byApp), options: options})
				s.assertServes(next, next.revision(number))
				s.awaitApps(next.revision(number))
				again := s.turn(&drive{desired: s.place(s.service(next), stored(s, first), byApp), options: options}, time.Time{})
				assert.Equal(t, rollout.Done, again.Step.Action, "placing and rolling out again does nothing")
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

func TestRawRollout(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		from, to, gpus, minReady int
		byQuota                  bool
	}{{4, 4, 4, 3, true}, {4, 4, 4, 3, false}, {1, 2, 2, 1, false}, {3, 2, 3, 2, true}} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			s := newSandbox(t)
			options, next := s.limitTo(tc.gpus, tc.byQuota), s.service(service{onRaw, "", 2, tc.to, ""})
			s.deploy(service{onRaw, "", 1, tc.from, ""})
			judge := s.watchSafety(safety{capacity: tc.gpus, minReady: tc.minReady, boundOnly: true})
			s.finish(drive{desired: next, policy: policy.MinReady(tc.minReady), options: options})
			for _, pod := range s.awaitReady(tc.to, nil) {
				assert.Equal(t, "example.com/model:2", pod.Spec.Containers[0].Image)
			}
			predictor, _, _ := unstructured.NestedMap(stored(s, next).Object, "spec", "predictor")
			assert.Equal(t, []any{int64(tc.to), nil, nil}, []any{predictor["minReplicas"], predictor["maxReplicas"], predictor["deploymentStrategy"]})
			judge()
		})
	}
}

func TestComponentsShareTheCapacity(t *testing.T) {
	t.Parallel()
	const manifest = isvcHead + `metadata: {name: m, labels: {team: %s}}
spec: {predictor: {minReplicas: 2, containers: [{name: kserve-container, image: 'example.com/predictor:%d'}]}, transformer: {containers: [{name: kserve-container, image: 'example.com/transformer:%[2]d'}]}}`
	// A changed label of the service gives both components a new revision at once.
	for team, capacity := range map[string]int{"a": 4, "b": 5} {
		t.Run("team "+team, func(t *testing.T) {
			s := newSandbox(t).addGPUs(0)
			s.create(s.manifest(manifest, "a", 1))
			s.awaitReady(3, nil)
			s.awaitServing(s.manifest(manifest, "a", 1))
			judge := s.watchSafety(safety{capacity: capacity, minReady: 1})
			s.finish(drive{desired: s.manifest(manifest, team, 2), options: isvcrollout.Options{Capacity: rollout.Pods(capacity)}})
			s.awaitReady(3, nil)
			assert.Equal(t, [3]int{100, 100, 4}, [3]int{s.trafficOn("m-predictor-00002"), s.trafficOn("m-transformer-00002"), len(s.revisions())})
			judge()
		})
	}
}

func TestTrueBoundsKeepsKServesSpecTrue(t *testing.T) {
	s := newSandbox(t)
	options, next := s.limitTo(4, false), service{onKServe, "", 2, 3, plane.StartAfter + ": 2s"}
	options.TrueBounds = true
	s.deploy(service{onKServe, "", 1, 3, ""})
	judge := s.watchSafety(safety{capacity: 4, minReady: 3, boundOnly: true})
	s.finish(drive{desired: s.service(next), options: options})
	s.assertServes(next, next.revision(2))
	fewest, _, _ := unstructured.NestedInt64(stored(s, s.service(next)).Object, "spec", "predictor", "minReplicas")
	assert.EqualValues(t, 3, fewest)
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
	judge, file := s.watchSafety(safety{capacity: 4, minReady: 3}), s.file(s.service(next))
	plan, err := exec.CommandContext(t.Context(), example("rollout"), "-capacity", "4", "-dry-run", file).CombinedOutput()
	require.NoError(t, err, "%s", plan)
	assert.Contains(t, string(plan), "shift 34%")
	assert.Len(t, s.revisions(), 1)

	// Each run is killed right after its second step.
	runs := 0
	for done := false; !done; runs++ {
		require.Less(t, runs, 30)
		cmd := exec.CommandContext(t.Context(), example("rollout"), "-capacity", "4", "-timeout", "3m", file)
		cmd.Stderr = t.Output()
		lines := bufio.NewScanner(must(cmd.StdoutPipe()))
		require.NoError(t, cmd.Start())
		for steps := 0; steps < 2 && !done; {
			require.True(t, lines.Scan(), "the driver ended before it was done")
			t.Log(lines.Text())
			if done = lines.Text() == "done"; !strings.HasPrefix(lines.Text(), "wait") {
				steps++
			}
		}
		_, _ = cmd.Process.Kill(), cmd.Wait()
	}
	assert.Greater(t, runs, 3)
	s.assertServes(next, next.revision(2))
	judge()
}

// TestRolloutOnOldKnative runs itself again, on a control plane of its own with Knative Serving v0.40.1.
func TestRolloutOnOldKnative(t *testing.T) {
	if os.Getenv("BERTH_E2E_OLD_KNATIVE") == "" {
		t.Parallel()
		cmd := exec.CommandContext(t.Context(), "unshare", "--net", filepath.Join(os.Getenv("BERTH_E2E_BIN"), "plane"), "-old-knative", "-state", t.TempDir(),
			must(os.Executable()), "-test.run", "^"+t.Name()+"$", "-test.v")
		cmd.Env = append(os.Environ(), "BERTH_E2E_OLD_KNATIVE=1")
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.Contains(t, string(output), "PATCH podautoscalers/m-00001")
		assert.NotContains(t, string(output), "PATCH revisions/")
		return
	}
	s := newSandbox(t)
	options, next := s.limitTo(3, true), service{onKnative, "", 2, 2, ""}
	s.deploy(service{onKnative, "", 1, 2, ""})
	judge := s.watchSafety(safety{capacity: 3, minReady: 2})
	s.finish(drive{desired: s.service(next), options: options})
	s.assertServes(next, next.revision(2))
	judge()
}
