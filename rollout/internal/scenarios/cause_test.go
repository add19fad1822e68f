package scenarios_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/flow"
	"github.com/berth/berth/rollout/internal/platform"
)

func TestAWaitCarriesTheClustersReason(t *testing.T) {
	const backOff = "state: {waiting: {reason: CrashLoopBackOff, message: back-off 10s restarting failed container}}"
	const initDone = "initContainerStatuses: [{name: fetch, state: {terminated: {exitCode: 0, reason: Completed}}}], "
	onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
		s := deployed(t, platform, plainly(platform, 1, 1, "", "")).to(plainly(platform, 2, 1, "", ""))
		s.broken = "model:2"
		s.runUntil(func(turn rollout.Turn) bool {
			return turn.Step.Reason == rollout.ReasonPodsStarting && len(s.list("pods")) == 2
		})
		s.settle()
		for status, want := range map[string]struct {
			kind rollout.CauseKind
			text string
		}{
			initDone + "containerStatuses: [{name: c, state: {waiting: {reason: ContainerCreating}}}]":                                   {},
			"containerStatuses: [{name: c, state: {running: {}}, lastState: {terminated: {exitCode: 1}}}]":                               {},
			initDone + `containerStatuses: [{name: c, state: {waiting: {reason: ImagePullBackOff, message: 'Back-off pulling image'}}}]`: {rollout.CauseImagePull, "c: ImagePullBackOff: Back-off pulling image"},
			`containerStatuses: [{name: c, state: {waiting: {reason: CreateContainerConfigError, message: 'secret "s" not found'}}}]`:    {rollout.CauseContainerConfig, `c: CreateContainerConfigError: secret "s" not found`},
			"containerStatuses: [{name: c, " + backOff + ", lastState: {terminated: {exitCode: 2, reason: Error}}}]":                     {rollout.CauseCrashLoop, "c: CrashLoopBackOff: exit code 2"},
			"containerStatuses: [{name: c, " + backOff + ", lastState: {terminated: {exitCode: 137, reason: OOMKilled}}}]":               {rollout.CauseOutOfMemory, "c: OOMKilled: exit code 137"},
			"containerStatuses: [{name: c, state: {terminated: {exitCode: 137, reason: OOMKilled}}}]":                                    {rollout.CauseOutOfMemory, "c: OOMKilled: exit code 137"},
			"initContainerStatuses: [{name: fetch, state: {terminated: {exitCode: 1, reason: Error, message: no such bucket}}}]":         {rollout.CauseInitFailed, "fetch: Error: exit code 1: no such bucket"},
			"initContainerStatuses: [{name: fetch, " + backOff + ", lastState: {terminated: {exitCode: 1, reason: Error}}}]":             {rollout.CauseInitFailed, "fetch: CrashLoopBackOff: exit code 1"},
		} {
			observed := s.Observe(s)
			pod := &observed[len(observed)-2].(*unstructured.UnstructuredList).Items[1]
			pod.Object["status"] = *Parse[any]("{phase: Pending, %s}", status)
			step := Must(s.Next(observed)).Step
			require.Equal(t, rollout.ActionWait, step.Action)
			if want.kind == "" {
				assert.Nil(t, step.Cause, status)
			} else if assert.NotNil(t, step.Cause, status) {
				assert.Equal(t, [2]any{want.kind, pod.GetName()}, [2]any{step.Cause.Kind, step.Cause.Pod})
				assert.Contains(t, step.String(), "(pod "+pod.GetName()+" on node node, container "+want.text+")")
			}
		}
	})
}

func TestARefusedCreateIsACause(t *testing.T) {
	onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
		s := deployed(t, platform, plainly(platform, 1, 1, "", "")).to(plainly(platform, 2, 1, "", "priorityClassName: none"))
		turns := s.runUntil(func(turn rollout.Turn) bool { return turn.Step.Cause != nil })
		Is(t, "{kind: create-refused, reason: FailedCreate, message: there is no PriorityClass none}", turns[len(turns)-1].Step.Cause)
	})
}

func TestAStepsTimeCoversASlowStart(t *testing.T) {
	const probed = "initContainers: [{name: load, image: a, restartPolicy: Always, startupProbe: {tcpSocket: {port: 1}, periodSeconds: 60, failureThreshold: 30}}]"
	const deadline = `{"spec":{"template":{"metadata":{"annotations":{"serving.knative.dev/progress-deadline":"1h"}}}}}`
	for _, tc := range []struct {
		desired *unstructured.Unstructured
		want    time.Duration
	}{
		{plainly(trial.Knative, 1, 1, "", ""), 11 * time.Minute},
		{plainly(trial.Raw, 1, 1, "", probed), 40 * time.Minute},
		{Patched(plainly(trial.Knative, 1, 1, "", ""), []byte(deadline)), 61 * time.Minute},
	} {
		call := platform.Call{Members: []platform.Member{{Desired: tc.desired, Options: platform.Options{SkipRoom: true}}}}
		assert.Equal(t, tc.want, Must(flow.Decide(call, nil)).Orders[0].StepTime())
	}
}

func TestOnlyAKillAtTheStartupProbesTimeIsFinal(t *testing.T) {
	const probe = "name: c, startupProbe: {tcpSocket: {port: 8080}, periodSeconds: 10, failureThreshold: 60}"
	s := deployed(t, trial.Knative, plainly(trial.Knative, 1, 1, "", "")).to(plainly(trial.Knative, 2, 1, probe, ""))
	s.broken = "model:2"
	s.runUntil(func(turn rollout.Turn) bool {
		return turn.Step.Reason == rollout.ReasonPodsStarting && len(s.list("pods")) == 2
	})
	s.settle()

	for ranUntil, want := range map[string]rollout.Action{"00:01": rollout.ActionWait, "00:10": rollout.ActionBlocked, "00:30": rollout.ActionWait} {
		observed := s.Observe(s)
		pod := &observed[len(observed)-2].(*unstructured.UnstructuredList).Items[1]
		pod.Object["status"] = *Parse[any](`{phase: Running, containerStatuses: [{name: c, restartCount: 1, state: {running: {}},
  lastState: {terminated: {exitCode: 137, startedAt: "2026-01-01T00:00:00Z", finishedAt: "2026-01-01T%s:00Z"}}}]}`, ranUntil)
		assert.Equal(t, want, Must(s.Next(observed)).Step.Action, ranUntil)
	}
}
