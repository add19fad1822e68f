package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	knative "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/sidecar"
)

const (
	// unscaled keeps the test's load from adding pods.
	unscaled     = "autoscaling.knative.dev/target: '5000', "
	activatorIn  = unscaled + "autoscaling.knative.dev/target-burst-capacity: '-1'"
	activatorOut = unscaled + "autoscaling.knative.dev/target-burst-capacity: '0'"
	steady       = 200 * time.Millisecond
)

// TestRealRequests is not parallel, since it needs both cores for a plane of its own.
func TestRealRequests(t *testing.T) {
	if output := runOnOwnPlane(t, "-requests"); output != "" {
		for line := range strings.Lines(output) {
			if _, counts, is := strings.Cut(line, "REQUESTS "); is {
				t.Log(strings.TrimSpace(counts))
			}
		}
		return
	}
	t.Run("the API server restarts", apiServerRestarts)
	t.Run("a busy service", aBusyServiceKeepsUp)
	t.Run("a request wakes the old revision", aRequestWakesTheOldRevision)
	t.Run("a transformer autoscales", aTransformerAutoscales)
	t.Run("three services", threeServicesBehindOneRoute)
	t.Run("an allowed outage", anOutageLosesRequests)
	t.Run("the new processes exit", theNewProcessesExit)
	t.Run("a drain", aDrainLetsLongRequestsEnd)
	for _, flaky := range []bool{false, true} {
		for _, p := range serverless {
			for _, course := range []course{
				{"3 to 3, activator in", 3, 3, activatorIn, "/", straight}, {"3 to 3, activator out", 3, 3, activatorOut, "/", straight},
				{"1 to 2, activator in", 1, 2, activatorIn, "/", straight}, {"1 to 2, activator out", 1, 2, activatorOut, "/", straight},
				{"requests of 20 s", 2, 2, unscaled, "/?work=20s", straight}, {"an abort", 3, 3, activatorOut, "/", aborted},
				{"a failed check", 2, 2, unscaled, "/", checkFails}, {"a killed driver", 2, 2, activatorOut, "/", killed},
				{"an abort on another replica", 2, 2, activatorIn, "/", abortedElsewhere},
			} {
				t.Run(fmt.Sprintf("%s, %s, flaky %v", p, course.name, flaky), func(t *testing.T) { course.run(t, p, flaky) })
			}
		}
	}
}

type course struct {
	name              string
	from, to          int
	annotations, path string
	// drive returns the number of the revision that is to serve in the end.
	drive func(*sandbox, *proxy, driver.Rollout) int
}

func (v service) host() string { return strings.TrimSuffix(v.revision(0), "-00000") }

func (c course) run(t *testing.T, p platform, flaky bool) {
	minReady := min(c.from, c.to)
	s, versions := newSandbox(t).addGPUs(int64(minReady+1)), []service{1: {p, "", 1, c.from, c.annotations}, 2: {p, "", 2, c.to, c.annotations}}
	s.deploy(versions[1])
	s.awaitAnswers(versions[1].host(), "/")
	// A placeholder that a failed call or a kill keeps from the cluster leaves pods Pending for a moment.
	rules := safety{capacity: minReady + 1, minReady: minReady, boundOnly: flaky || c.name == "a killed driver"}
	judge, load := s.watchSafety(rules), s.load(versions[1].host(), steady, c.path)
	serving := c.drive(s, &proxy{flaky: flaky, beforeWrite: load.nextStage}, driver.Rollout{Desired: s.service(versions[2])})
	load.assertNoneFailed(versions[1].revision(1), versions[2].revision(2))
	s.assertServes(versions[serving], versions[serving].revision(serving))
	judge()
}

func straight(s *sandbox, p *proxy, r driver.Rollout) int {
	require.NoError(s, newDriver(s.through(p)).Run(s.Context(), s.logged(r)))
	return 2
}

// stopAt cancels the returned context once a percent is in force.
func (s *sandbox) stopAt(percent int, r *driver.Rollout) context.Context {
	ctx, stop := context.WithCancel(s.Context())
	r.Hold, r.Check = 3*time.Second, func(_ context.Context, event driver.Event) error {
		if event.NewPercent >= percent {
			stop()
		}
		return nil
	}
	s.Cleanup(stop)
	return ctx
}

func aborted(s *sandbox, p *proxy, r driver.Rollout) int {
	config := s.through(p)
	ctx := s.stopAt(60, &r)
	require.ErrorIs(s, newDriver(config).Run(ctx, s.logged(r)), context.Canceled)
	require.NoError(s, newDriver(config).Abort(s.Context(), s.logged(r)))
	assert.ErrorAs(s, newDriver(config).Run(s.Context(), s.logged(r)), new(*driver.AbortedError))
	return 1
}

func checkFails(s *sandbox, p *proxy, r driver.Rollout) int {
	tooManyErrors := errors.New("too many errors")
	r.Hold, r.Check = 3*time.Second, func(_ context.Context, event driver.Event) error {
		if event.NewPercent >= 99 {
			return tooManyErrors
		}
		return nil
	}
	err := newDriver(s.through(p)).Run(s.Context(), s.logged(r))
	require.ErrorIs(s, err, tooManyErrors)
	assert.ErrorAs(s, err, new(*driver.AbortedError))
	return 1
}

// killed kills the program at each write, once that is made and before it is answered.
func killed(s *sandbox, p *proxy, r driver.Rollout) int {
	var running atomic.Pointer[exec.Cmd]
	p.afterWrite = func(string) { _ = running.Load().Process.Kill() }
	config, file := s.through(p), s.file(r.Desired)
	for runs := 1; ; runs++ {
		cmd := s.programAs(config, file)
		cmd.Stdout, cmd.Stderr = s.Output(), s.Output()
		require.NoError(s, cmd.Start())
		running.Store(cmd)
		if cmd.Wait() == nil {
			assert.Greater(s, runs, 5)
			return 2
		}
		require.Equal(s, syscall.SIGKILL, cmd.ProcessState.Sys().(syscall.WaitStatus).Signal())
		require.Less(s, runs, 50)
	}
}

func abortedElsewhere(s *sandbox, p *proxy, r driver.Rollout) int {
	config := s.through(p)
	halfway := s.stopAt(50, &r)
	first := background(func() error { return newDriver(config).Run(s.Context(), s.logged(r)) })
	<-halfway.Done()
	require.NoError(s, newDriver(config).Abort(s.Context(), s.logged(r)))
	assert.ErrorAs(s, first(), new(*driver.AbortedError))
	return 1
}

func anOutageLosesRequests(t *testing.T) {
	s, next := newSandbox(t).addGPUs(1), service{onKnative, "", 2, 1, activatorOut}
	s.deploy(service{onKnative, "", 1, 1, activatorOut})
	s.awaitAnswers("m", "/")
	load := s.load("m", steady, "/")
	straight(s, &proxy{beforeWrite: load.nextStage}, driver.Rollout{Desired: s.service(next), Policy: must(policy.AllowDowntime().Build())})
	assert.Greater(t, load.finish(), perStage)
	s.assertServes(next, next.revision(2))
}

func theNewProcessesExit(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		t.Run(string(p), func(t *testing.T) {
			s, old := newSandbox(t).addGPUs(4), service{p, "", 1, 3, activatorOut}
			s.deploy(old)
			s.awaitAnswers(old.host(), "/")
			before, exited := s.load(old.host(), steady, "/"), make(chan time.Time, 1)
			r := driver.Rollout{Desired: s.service(service{p, "", 2, 3, activatorOut}), Hold: 5 * time.Second}
			r.OnEvent = func(event driver.Event) {
				if event.Step.Reason == rollout.ReasonHolding && event.NewPercent == 67 && cap(exited) > len(exited) {
					realStage{s}.crash(func(pod *corev1.Pod) bool { return trial.VersionOf(pod) == 2 })
					exited <- time.Now()
				}
			}
			run := background(func() error { return newDriver(s.host()).Run(t.Context(), s.logged(r)) })
			require.Eventually(t, func() bool { return len(exited) > 0 }, patience, 20*time.Millisecond)
			require.Eventually(t, func() bool {
				return s.trafficOn(old.revision(1)) == 100 && stored(s, &knative.Route{ObjectMeta: s.serviceOf(old.revision(1))}).IsReady()
			}, patience, 20*time.Millisecond)
			movedAt := time.Now()
			before.stop()
			after := s.load(old.host(), steady, "/")
			assert.ErrorAs(t, run(), new(*driver.AbortedError))
			after.assertNoneFailed(old.revision(1))
			t.Logf("REQUESTS %s: the route moved %.1f s after the crash; %d of %d failed until then", t.Name(), movedAt.Sub(<-exited).Seconds(), len(before.end()), before.total())
			s.assertServes(old, old.revision(1))
		})
	}
}

func aDrainLetsLongRequestsEnd(t *testing.T) {
	t.Parallel()
	for name, tuning := range map[string]sidecar.TuningBuilder{"ours": sidecar.NewTuning().Drain(20 * time.Second), "control": sidecar.NewTuning()} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t).addGPUs(3)
			version := func(number int) shaped {
				m := s.shaped(asDeployment, number, 2)
				must(sidecar.Apply(m.Unstructured, must(tuning.Build()), berth.Options{}))
				return m
			}
			s.apply(version(1))
			s.create(parse[corev1.Service](s, "{metadata: {name: m}, spec: {selector: {app: m}, ports: [{name: http, port: 80, targetPort: 8080}]}}"))
			s.awaitOnly(version(1), 1, 2)
			s.awaitAnswers("m", "/")
			load := s.load("m", steady, "/?work=20s")
			straight(s, &proxy{beforeWrite: load.nextStage}, driver.Rollout{Desired: version(2).Unstructured})
			s.awaitOnly(version(2), 2, 2)
			assert.Equal(t, name == "control", load.finish() > 0)
		})
	}
}

// apiServerRestarts is not parallel, since the restart would break the others' watches.
func apiServerRestarts(t *testing.T) {
	s, next := (&sandbox{T: t}).neighbour().addGPUs(2), service{onKnative, "", 2, 2, ""}
	s.deploy(service{onKnative, "", 1, 1, ""})
	restarted, failed := false, false
	require.NoError(t, newDriver(s.host()).Run(t.Context(), s.logged(driver.Rollout{Desired: s.service(next), OnEvent: func(event driver.Event) {
		failed = failed || event.Step.Reason == rollout.ReasonCallFailing
		if event.Step.Action == rollout.ActionShift && !restarted {
			restarted = true
			require.NoError(t, syscall.Kill(os.Getppid(), syscall.SIGUSR1)) // The plane is the parent.
			require.Eventually(t, func() bool {
				return errors.Is(kube.List(t.Context(), &corev1.NodeList{}), syscall.ECONNREFUSED)
			}, patience, 50*time.Millisecond)
		}
	}})))
	assert.True(t, failed, "no call failed")
	s.assertServes(next, next.revision(2))
}
