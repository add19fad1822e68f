package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/update"
)

const broken = plane.NeverReady + ": x"

// plain is a Deployment or a StatefulSet of one-GPU pods. Its spec has further fields, each with a comma after it.
type plain struct {
	kind, name        string
	version, replicas int
	spec, annotations string
}

func (s *sandbox) plain(p plain) *unstructured.Unstructured {
	if p.kind == "StatefulSet" {
		p.spec += " serviceName: m,"
	}
	if p.replicas >= 0 {
		p.spec += fmt.Sprintf(" replicas: %d,", p.replicas)
	}
	return s.manifest(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {%s selector: {matchLabels: {app: %[2]s}}, template: {
  metadata: {labels: {app: %[2]s}, annotations: {%[5]s}},
  spec: {volumes: [{name: c, configMap: {name: c}}], containers: [{name: server, image: "example.com/model:%[4]d", ports: [{containerPort: 8080}], readinessProbe: {httpGet: {port: 8080}},
    env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}], resources: {requests: {cpu: 0.1}, limits: {nvidia.com/gpu: 1}}}]}}}}`, p.kind, p.name, p.spec, p.version, p.annotations)
}

func (s *sandbox) roll(desired *unstructured.Unstructured, policy rollout.PolicyBuilder) error {
	return newDriver(s.host()).Run(s.Context(), s.logged(driver.Rollout{Desired: desired, Policy: must(policy.Build())}))
}

func (s *sandbox) overwrite(desired *unstructured.Unstructured) {
	replace(s, desired, func(*unstructured.Unstructured) *unstructured.Unstructured { return desired.DeepCopy() })
}

// versions counts the pods by their image's tag, with a question mark if they are not ready.
func (s *sandbox) versions() map[string]int {
	counts := map[string]int{}
	for _, pod := range s.pods(nil) {
		_, version, _ := strings.Cut(pod.Spec.Containers[0].Image, ":")
		counts[version+map[bool]string{false: "?"}[isReady(&pod)]]++
	}
	return counts
}

func (s *sandbox) awaitVersions(want map[string]int) {
	s.Helper()
	s.eventually(func(c assert.TestingT) { assert.Equal(c, want, s.versions()) })
}

func uidsOf(pods []corev1.Pod) (uids []string) {
	for _, pod := range pods {
		uids = append(uids, string(pod.UID))
	}
	return uids
}

// assertSettled checks that a rollout has left no way back behind, and that another would write nothing.
func (s *sandbox) assertSettled(desired *unstructured.Unstructured) {
	s.Helper()
	preview, err := newDriver(s.host()).Preview(s.Context(), driver.Rollout{Desired: desired})
	require.NoError(s, err)
	if _, applied := stored(s, desired).GetAnnotations()[corev1.LastAppliedConfigAnnotation]; applied {
		assert.Equal(s, "done", preview.Next.Step.String())
	} else {
		assert.Equal(s, "give "+desired.GetName()+" its final settings", preview.Next.Step.String(), "it has only to be noted as the last applied")
	}
	s.assertNoWayBackIsKept()
}

func (s *sandbox) assertNoWayBackIsKept() {
	s.Helper()
	var leases coordinationv1.LeaseList
	require.NoError(s, kube.List(s.Context(), &leases, client.InNamespace(s.namespace)))
	for _, lease := range leases.Items {
		assert.NotContains(s, lease.Annotations, record.Previous)
	}
}

func TestPlainPodsEndEven(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		kind    string
		gpus    int64
		control bool
	}{{"Deployment", 8, false}, {"StatefulSet", 8, false}, {"StatefulSet", 2, false}, {"Deployment", 8, true}, {"StatefulSet", 8, true}} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			s := newSandbox(t)
			// The scheduler prefers the emptiest node.
			for i, cpus := range []int64{1000, 1, 1} {
				s.addNode(fmt.Sprint("n", i), cpus, tc.gpus, "a", "z")
			}
			spread := must(placement.NewSpread().Require(corev1.LabelHostname, 1).Build())
			version := func(number int) *unstructured.Unstructured {
				obj := s.plain(plain{kind: tc.kind, name: "m", version: number, replicas: 6})
				assert.Empty(t, must(placement.Apply(obj, spread, berth.Options{})))
				if tc.control {
					// The label that a KServe pod would have.
					return s.manifest("%s", strings.Replace(string(must(obj.MarshalJSON())), `"labelSelector":{"matchLabels":{"app":"m"}}`, `"labelSelector":{"matchLabels":{"app":"isvc.m"}}`, 1))
				}
				return obj
			}
			even := map[string]int{"n0": 2, "n1": 2, "n2": 2}
			s.create(version(1))
			if tc.control {
				assert.NotEqual(t, even, s.perNode(s.awaitReady(6, nil)))
				return
			}
			assert.Equal(t, even, s.perNode(s.awaitReady(6, nil)))
			s.assertSettled(version(1))
			s.overwrite(version(2))
			s.awaitVersions(map[string]int{"2": 6})
			assert.Equal(t, even, s.perNode(s.pods(nil)))
			require.NoError(t, s.roll(version(3), policy))
			assert.Equal(t, map[string]int{"3": 6}, s.versions())
			assert.Equal(t, even, s.perNode(s.pods(nil)))
		})
	}
}

func TestADeploymentOnFullGPUs(t *testing.T) {
	t.Parallel()
	for _, hung := range []bool{false, true} {
		t.Run(fmt.Sprint("after a plain update ", hung), func(t *testing.T) {
			s := newSandbox(t).addGPUs(2)
			next := s.plain(plain{"Deployment", "m", 2, 2, "", slowExit})
			s.create(s.plain(plain{"Deployment", "m", 1, 2, "", slowExit}))
			s.awaitReady(2, nil)
			if hung {
				s.overwrite(next)
				s.holds(func(c assert.TestingT) { assert.Equal(c, map[string]int{"1": 2, "2?": 1}, s.versions()) })
			}
			generation, file := stored(s, next).GetGeneration(), s.file(next)
			output, err := s.program(file).CombinedOutput()
			require.Error(t, err)
			assert.Contains(t, string(output), "lower minReady to 1")
			assert.Equal(t, generation, stored(s, next).GetGeneration())

			judge := s.watchSafety(safety{capacity: 2, minReady: 1, boundOnly: true})
			output, err = s.program("-min-ready", "1", file).CombinedOutput()
			require.NoError(t, err, "%s", output)
			assert.Equal(t, map[string]int{"2": 2}, s.versions())
			strategy := stored(s, parse[appsv1.Deployment](s, "metadata: {name: m}")).Spec.Strategy.RollingUpdate
			assert.Equal(t, []string{"25%", "25%"}, []string{strategy.MaxSurge.String(), strategy.MaxUnavailable.String()})
			s.assertSettled(next)
			judge()
		})
	}
}

func TestOnePodUnderAQuotaOfOne(t *testing.T) {
	s := newSandbox(t).addGPUs(8)
	s.addQuota("pods", "hard: {pods: 1}")
	require.NoError(t, s.roll(s.plain(plain{"Deployment", "m", 1, 1, "", slowExit}), policy))
	var noFit *rollout.NoFitError
	require.ErrorAs(t, s.roll(s.plain(plain{"Deployment", "m", 2, 1, "", ""}), policy), &noFit)
	assert.Equal(t, "no safe rollout from 1 to 1 replicas: pods: needs 2, has 1 in the quota; raise the quota, or allow downtime", noFit.Error())

	// The old pod holds the quota until it has gone.
	own := s.plain(plain{"Deployment", "m", 2, 1, "strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}},", ""})
	require.ErrorAs(t, s.roll(own, policy), &noFit, "such a strategy is no consent to an outage")
	judge := s.watchSafety(safety{capacity: 1})
	require.NoError(t, s.roll(own, policy.AllowDowntime()))
	assert.Equal(t, map[string]int{"2": 1}, s.versions())
	judge()
}

func TestAFirstDeployWithoutRoomIsRefused(t *testing.T) {
	s := newSandbox(t).addGPUs(4)
	s.addQuota("pods", "hard: {pods: 2}")
	for _, kind := range []string{"Deployment", "StatefulSet"} {
		output, err := s.program(s.file(s.plain(plain{kind, "m", 1, 3, "", ""}))).CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(output), "pods: needs 3, has 2 in the quota")
	}
	require.NoError(t, s.roll(s.plain(plain{"StatefulSet", "other", 1, 1, "", ""}), policy.Abort()))
	s.holds(func(c assert.TestingT) { assert.Empty(c, s.versions()) })
}

func TestPlainCountsChange(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Deployment", "StatefulSet"} {
		t.Run(kind, func(t *testing.T) {
			s := newSandbox(t).addGPUs(5)
			// Its selector matches these too.
			s.create(s.manifest(`{apiVersion: v1, kind: Pod, metadata: {name: canary, labels: {app: m}, ownerReferences: [{apiVersion: v1, kind: Namespace, name: %s, uid: %s, controller: true}]},
  spec: {containers: [{name: c, image: "example.com/model:canary", resources: {limits: {nvidia.com/gpu: 1}}}]}}`, s.namespace, stored(s, s.manifest("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", s.namespace)).GetUID()))
			s.awaitReady(1, nil)
			for _, step := range [][2]int{{1, 2}, {2, 4}, {3, 2}, {3, 3}, {4, 0}, {5, 2}} {
				desired := s.plain(plain{kind, "m", step[0], step[1], "", ""})
				require.NoError(t, s.roll(desired, policy))
				want := map[string]int{"canary": 1}
				if step[1] > 0 {
					want[fmt.Sprint(step[0])] = step[1]
				}
				assert.Equal(t, want, s.versions())
				s.assertSettled(desired)
			}
			require.ErrorAs(t, s.roll(s.plain(plain{kind, "m", 6, 5, "", ""}), policy), new(*rollout.NoFitError))

			// A count that the manifest drops is 1, as after kubectl apply. One that no manifest has named stays, and so does an autoscaler's.
			require.NoError(t, s.roll(s.plain(plain{kind, "m", 5, -1, "", ""}), policy))
			s.awaitVersions(map[string]int{"canary": 1, "5": 1})
			s.merge(s.plain(plain{kind: kind, name: "m"}), `{"spec":{"replicas":2}}`)
			s.awaitVersions(map[string]int{"canary": 1, "5": 2})
			require.NoError(t, s.roll(s.plain(plain{kind, "m", 6, -1, "", ""}), policy))
			s.create(s.manifest("{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: m}, spec: {minReplicas: 2, maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: %s, name: m}}}", kind))
			require.NoError(t, s.roll(s.plain(plain{kind, "m", 7, 1, "", ""}), policy))
			assert.Equal(t, map[string]int{"canary": 1, "7": 2}, s.versions())
		})
	}
}

func TestABrokenStatefulSetStopsAtOnePodAndGoesBack(t *testing.T) {
	t.Parallel()
	for _, spec := range []string{"", "podManagementPolicy: Parallel, updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 3}},"} {
		t.Run(spec, func(t *testing.T) {
			s := newSandbox(t).addGPUs(3)
			old, next := s.plain(plain{"StatefulSet", "m", 1, 3, spec, ""}), s.plain(plain{"StatefulSet", "m", 2, 3, spec, broken})
			old.SetLabels(map[string]string{"version": "1"})
			next.SetLabels(map[string]string{"version": "2"})
			s.create(old)
			before, judge := s.awaitReady(3, nil), s.watchSafety(safety{capacity: 3, minReady: 2})
			output, err := s.program("-timeout", "20s", "-keep-failed", s.file(next)).CombinedOutput()
			require.Error(t, err)
			assert.Regexp(t, `the deadline passed while waiting for 1 pod of m to be ready \(pod m-2 on node \S+: NotReady\)`, string(output))
			assert.Equal(t, map[string]int{"1": 2, "2?": 1}, s.versions())

			output, err = s.program("-abort", s.file(next)).CombinedOutput()
			require.NoError(t, err, "%s", output)
			assert.Equal(t, map[string]int{"1": 3}, s.versions())
			assert.Equal(t, uidsOf(before[:2]), uidsOf(s.pods(nil)[:2]))
			assert.Equal(t, old.GetLabels(), stored(s, old).GetLabels())
			s.assertSettled(old)

			var noFit *rollout.NoFitError
			good := s.plain(plain{"StatefulSet", "m", 3, 3, spec, ""})
			require.ErrorAs(t, s.roll(good, policy.MinReady(3)), &noFit)
			assert.Equal(t, 2, noFit.WorkingMinReady)
			require.NoError(t, s.roll(good, policy))
			assert.Equal(t, map[string]int{"3": 3}, s.versions())
			s.assertSettled(good)
			judge()
		})
	}
}

func TestAStatefulSetPausesAndFailsACheck(t *testing.T) {
	s := newSandbox(t).addGPUs(4)
	next := s.plain(plain{"StatefulSet", "m", 2, 4, "", ""})
	s.create(s.plain(plain{"StatefulSet", "m", 1, 4, "", ""}))
	s.awaitReady(4, nil)
	judge := s.watchSafety(safety{capacity: 4, minReady: 3})
	require.NoError(t, s.roll(next, policy.PauseAt(50)))
	s.holds(func(c assert.TestingT) { assert.Equal(c, map[string]int{"1": 2, "2": 2}, s.versions()) })

	var checked []int
	err := newDriver(s.host()).Run(t.Context(), s.logged(driver.Rollout{Desired: next, Check: func(_ context.Context, event driver.Event) error {
		checked = append(checked, event.NewPercent)
		if event.NewPercent == 100 {
			return errors.New("too slow")
		}
		return nil
	}}))
	require.ErrorAs(t, err, new(*driver.AbortedError))
	assert.Equal(t, []int{50, 75, 100}, checked)
	assert.Equal(t, map[string]int{"1": 4}, s.versions())
	judge()
}

func TestAStatefulSetRevertedByHandIsStuckUntilItsPodIsDeleted(t *testing.T) {
	s := newSandbox(t).addGPUs(3)
	old := s.plain(plain{"StatefulSet", "m", 1, 3, "", ""})
	s.create(old)
	before, stuck := s.awaitReady(3, nil), map[string]int{"1": 2, "2?": 1}
	s.overwrite(s.plain(plain{"StatefulSet", "m", 2, 3, "", broken}))
	s.awaitVersions(stuck)
	time.Sleep(time.Second)
	s.overwrite(old)
	s.holds(func(c assert.TestingT) { assert.Equal(c, stuck, s.versions()) })
	output, err := s.program(s.file(old)).CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Contains(t, string(output), "delete the unready pod m-2")
	assert.Equal(t, uidsOf(before[:2]), uidsOf(s.awaitReady(3, nil)[:2]))
}

func TestTwoDeploymentsBehindARoute(t *testing.T) {
	t.Parallel()
	for _, abort := range []bool{false, true} {
		t.Run(fmt.Sprint("abort ", abort), func(t *testing.T) {
			s := newSandbox(t).addGPUs(4)
			s.create(s.plain(plain{"Deployment", "m-1", 1, 3, "", ""}))
			d, route := newDriver(s.host()), driver.Route{Namespace: s.namespace, Name: "front", Backends: []driver.Backend{{Old: "m-1", New: "m-2"}}, Settle: time.Second}
			front := s.manifest("{apiVersion: networking.istio.io/v1beta1, kind: VirtualService, metadata: {name: front}, spec: {hosts: [front], http: [{route: [{destination: {host: m-1}}]}]}}")
			router, end := d.VirtualService(route), "route:[map[destination:map[host:m-1] weight:100]]"
			if !abort {
				s.create(s.plain(plain{"Deployment", "m-2", 2, 0, "", ""}))
				for _, name := range []string{"m-1", "m-2"} {
					s.create(s.manifest("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {app: %[1]s}, ports: [{port: 80}]}}", name))
				}
				front = s.manifest(`{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: front}, spec: {parentRefs: [{name: gateway}],
  rules: [{backendRefs: [{name: m-1, port: 80, weight: 100}, {name: m-2, port: 80, weight: 0}]}]}}`)
				router, end = d.HTTPRoute(route), "name:m-2 port:80 weight:100"
			}
			s.create(front)
			s.awaitReady(3, nil)
			judge := s.watchSafety(safety{capacity: 4, minReady: 3})
			var percents []int
			err := d.Run(t.Context(), s.logged(driver.Rollout{
				Services: []update.Service{{Desired: s.plain(plain{"Deployment", "m-2", 2, 3, "", ""}), Replaces: "m-1"}}, Router: router,
				Check: func(_ context.Context, event driver.Event) error {
					assert.LessOrEqual(t, event.NewPercent, (100*s.versions()["2"]+2)/3)
					assert.LessOrEqual(t, 100-event.NewPercent, (100*s.versions()["1"]+2)/3)
					percents = append(percents, event.NewPercent)
					if abort && len(percents) == 2 {
						return errors.New("too slow")
					}
					return nil
				},
			}))
			survivor := "2"
			if abort {
				survivor = "1"
				require.ErrorAs(t, err, new(*driver.AbortedError))
			} else {
				require.NoError(t, err)
				assert.Equal(t, []int{34, 67, 100}, percents)
			}
			assert.Equal(t, map[string]int{survivor: 3}, s.versions())
			assert.Contains(t, fmt.Sprint(stored(s, front).Object["spec"]), end)
			assert.NotContains(t, stored(s, s.plain(plain{kind: "Deployment", name: "m-" + survivor})).GetAnnotations(), record.Unpinned)
			judge()
		})
	}
}
