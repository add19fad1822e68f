package cluster_test

import (
	"context"
	"fmt"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

func (s *sandbox) awaitGone() {
	s.eventually(func(c assert.TestingT) {
		var list corev1.PodList
		assert.NoError(c, kube.List(s.Context(), &list, client.InNamespace(s.namespace)))
		assert.Empty(c, list.Items)
	})
}

// goroutinesOf returns the stacks of those that were started under the test's label, but for the shared HTTP connections.
func goroutinesOf(t *testing.T) (stacks []string) {
	var profile strings.Builder
	require.NoError(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	for stack := range strings.SplitSeq(profile.String(), "\n\n") {
		if strings.Contains(stack, `"test":"`+t.Name()+`"`) && !strings.Contains(stack, "readLoop") && !strings.Contains(stack, "writeLoop") {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

func TestTwentyRolloutsTakeTurns(t *testing.T) {
	t.Parallel()
	for _, byQuota := range []bool{false, true} {
		t.Run(fmt.Sprint("by quota ", byQuota), func(t *testing.T) {
			const rollouts, spare = 20, 3
			s, versions, pods := newSandbox(t), make([]service, rollouts), 0
			for i := range versions {
				versions[i] = service{[]platform{onKnative, onKServe, onKnative, onRaw}[i%4], fmt.Sprint("m", i), 1, 1 + i%5/4, ""}
				pods += versions[i].replicas
			}
			s.limitTo(pods+spare, byQuota)
			for _, v := range versions {
				s.create(s.service(v))
			}
			s.awaitReady(pods, nil)
			judge, unschedulable, d := s.watchSafety(safety{capacity: pods + spare, anyShare: true, boundOnly: true, minReady: pods}), s.watchScheduler(), newDriver(s.host())
			var calls []func() error
			var waited atomic.Int32
			for _, v := range versions {
				s.awaitServing(s.service(v))
			}
			pprof.Do(t.Context(), pprof.Labels("test", t.Name()), func(ctx context.Context) {
				for _, v := range versions {
					v.version = 2
					r := s.logged(driver.Rollout{Desired: s.service(v), OnEvent: func(event driver.Event) {
						if event.Step.Reason == rollout.ReasonTurnPending {
							waited.Add(1)
						}
					}})
					calls = append(calls, background(func() error { return d.Run(ctx, r) }))
				}
			})
			assert.NotEmpty(t, goroutinesOf(t))
			for i, call := range calls {
				assert.NoError(t, call(), versions[i].name)
			}
			s.eventually(func(c assert.TestingT) { assert.Empty(c, goroutinesOf(t)) })
			for _, pod := range s.awaitReady(pods, nil) {
				assert.Equal(t, "example.com/model:2", pod.Spec.Containers[0].Image)
			}
			assert.GreaterOrEqual(t, int(waited.Load()), rollouts/2)
			// A Deployment does not wait for its terminating pods.
			for _, pod := range unschedulable() {
				assert.NotContains(t, pod, "-deployment-")
			}
			judge()
		})
	}
}

func TestAWaitingRolloutOnlyWatchesAndSignsItsLease(t *testing.T) {
	s, p := newSandbox(t).addGPUs(3), &proxy{}
	s.deploy(service{onKServe, "", 1, 2, ""})
	d := newDriver(s.through(p))
	r := s.logged(driver.Rollout{Desired: s.service(service{onKServe, "", 2, 2, plane.NeverReady + ": x"}), StepTimeout: 90 * time.Second})
	run := background(func() error { return d.Run(t.Context(), r) })
	s.eventually(func(c assert.TestingT) { assert.Len(c, s.pods(nil), 3) })
	s.eventually(func(c assert.TestingT) {
		before := p.calls.Load()
		s.addNode(fmt.Sprint("other-", before), 1, 0, "a", "z") // Nor does a change elsewhere.
		time.Sleep(15 * time.Second)
		assert.Equal(c, before, p.calls.Load())
	})
	assert.Len(t, s.pods(nil), 3, "it was waiting all the while")

	var blocked *driver.BlockedError
	require.ErrorAs(t, run(), &blocked)
	assert.Equal(t, rollout.ReasonPodsStarting, blocked.Event.Step.Reason)
	s.assertServes(service{onKServe, "", 1, 2, ""}, "m-predictor-00001")
}

func TestPauseAndAbortRestartNoPod(t *testing.T) {
	s, old, next := newSandbox(t).addGPUs(3), service{onKServe, "", 1, 2, ""}, service{onKServe, "", 2, 2, ""}
	s.deploy(old)
	first, other, paused := s.pods(nil), newDriver(s.host()), make(chan struct{}, 100)
	r := driver.Rollout{Desired: s.service(next)}
	r.Check = func(ctx context.Context, _ driver.Event) error {
		return other.Pause(ctx, driver.Rollout{Desired: r.Desired})
	}
	r.OnEvent = func(event driver.Event) {
		if event.Step.Action == rollout.ActionPaused {
			paused <- struct{}{}
		}
	}
	run := background(func() error { return newDriver(s.host()).Run(t.Context(), s.logged(r)) })
	<-paused
	s.holds(func(c assert.TestingT) { assert.Equal(c, 50, s.trafficOn(next.revision(2))) })
	require.NoError(t, other.Abort(t.Context(), driver.Rollout{Desired: r.Desired}))
	require.ErrorAs(t, run(), new(*driver.AbortedError))
	s.assertServes(old, old.revision(1))
	assert.ElementsMatch(t, []string{first[0].Name, first[1].Name}, []string{s.pods(nil)[0].Name, s.pods(nil)[1].Name})

	file := s.file(r.Desired)
	output, err := s.program(file).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(output), "aborted: by request; add -resume")
	output, err = s.program("-resume", file).CombinedOutput()
	require.NoError(t, err, "%s", output)
	s.assertServes(next, next.revision(2))

	// The Lease goes with its service.
	lease := s.manifest("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: berth.inferenceservice.m}}")
	assert.Len(t, stored(s, lease).GetOwnerReferences(), 1)
	require.NoError(t, kube.Delete(t.Context(), s.service(next)))
	s.eventually(func(c assert.TestingT) {
		assert.Error(c, kube.Get(t.Context(), client.ObjectKeyFromObject(lease), lease))
	})
}

func TestAnAbsentWebhookIsWaitedFor(t *testing.T) {
	s, next := newSandbox(t).addGPUs(2), service{onKnative, "", 2, 2, ""}
	s.deploy(service{onKnative, "", 1, 1, ""})
	webhook := s.manifest(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: %s}, webhooks: [{name: absent.example.com,
  clientConfig: {url: 'https://127.0.0.1:1'}, sideEffects: None, admissionReviewVersions: [v1], namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}},
  rules: [{apiGroups: [serving.knative.dev], apiVersions: [v1], operations: [UPDATE], resources: [services]}]}]}`, s.namespace)
	s.create(webhook)
	time.Sleep(settle)
	var failures []string
	require.NoError(t, newDriver(s.host()).Run(t.Context(), s.logged(driver.Rollout{Desired: s.service(next), OnEvent: func(event driver.Event) {
		if event.Failure != "" {
			failures = append(failures, event.Failure)
			if len(failures) == 1 {
				require.NoError(t, kube.Delete(t.Context(), webhook))
			}
		}
	}})))
	assert.Contains(t, failures[0], "failed calling webhook")
	s.assertServes(next, next.revision(2))
}

func TestAUserWithTheRightsOfAPlainLoopIsToldAndGoesOn(t *testing.T) {
	s, next := newSandbox(t), service{onKnative, "", 2, 2, ""}
	s.limitTo(3, true)
	s.deploy(service{onKnative, "", 1, 2, ""})
	user := s.userWith("lister", []rbacv1.PolicyRule{
		{Verbs: []string{"list"}, APIGroups: []string{"", "apps", "autoscaling.internal.knative.dev"}, Resources: []string{"pods", "resourcequotas", "deployments", "podautoscalers"}},
		{Verbs: []string{"list", "patch"}, APIGroups: []string{"serving.knative.dev"}, Resources: []string{"services", "revisions"}},
	}, nil)
	judge := s.watchSafety(safety{capacity: 3, minReady: 2})
	output, err := s.programAs(user, s.file(s.service(next))).CombinedOutput()
	require.NoError(t, err, "%s", output)
	for _, finding := range []string{"the nodes were not read", "config-autoscaler", "may not be watched", "not-recorded"} {
		assert.Contains(t, string(output), finding)
	}
	s.assertServes(next, next.revision(2))
	judge()
}

func TestAMissingNamespaceIsNotTakenForAMissingRight(t *testing.T) {
	s := newSandbox(t)
	desired := s.service(service{onKnative, "", 1, 1, ""})
	desired.SetNamespace(s.namespace + "-absent")
	s.addGPUs(1)
	err := newDriver(admin).Run(t.Context(), s.logged(driver.Rollout{Desired: desired, OnEvent: func(event driver.Event) {
		assert.False(t, event.Findings.Has(rollout.CodeNotRecorded))
	}}))
	assert.ErrorContains(t, err, `-absent" not found`)
}
