package cluster_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/update"
)

// What the cluster would refuse is refused before any write.

func TestWhatTheClusterWouldRefuseIsNotWritten(t *testing.T) {
	t.Parallel()
	const aliases = "[{ip: 192.0.2.1, hostnames: [db]}]"
	type refusal struct{ path, value, says string }
	for sh, refusals := range map[shape][]refusal{
		asKnative: {{"POD hostAliases", aliases, "hostAliases"}, {"META annotations autoscaling.knative.dev/window", "1s", "window"}},
		asKServe: {
			{"POD hostAliases", aliases, "hostAliases"}, {"MAIN ports", "[{containerPort: 8012}]", "8012"}, {"META annotations autoscaling.knative.dev/window", "1s", "window"},
		},
		asRaw: {{"MAIN volumeMounts", "[{name: absent, mountPath: /v}]", "absent"}},
		asDeployment: {
			{"MAIN resources", "{limit: {nvidia.com/gpu: 1}}", "resources.limit"}, {"spec minReadySecond", "1", "minReadySecond"},
			{"spec selector matchExpressions", "[{key: app, operator: Exists}]", "spec.selector"}, {"POD preemptionPolicy", "Never", "preemptionPolicy"}, {"spec paused", "true", "spec.paused"},
		},
		asStatefulSet: {{"spec ordinals start", "5", "spec.ordinals.start"}, {"spec serviceName", "other", "updates to statefulset spec"}},
		asLeaderWorkers: {
			{"spec leaderWorkerTemplate volumeClaimTemplates", claims, "volumeClaimTemplates"}, {"spec leaderWorkerTemplate subGroupPolicy subGroupSize", "1", "subGroupSize"},
		},
	} {
		t.Run(string(sh), func(t *testing.T) {
			// The quota is full, and an outage is allowed, so that the first write would stop the only pods.
			s, _ := running(t, sh, 1, 9)
			s.addQuota("gpus", "hard: {requests.%s: %d}", plane.GPU, sh.podsOf(1))
			for _, bad := range refusals {
				desired := s.shaped(sh, 2, 1).with("MAIN env", "[{name: TOKEN, value: hunter2}]").with(bad.path, bad.value)
				err := s.assertWritesNothing(desired.Unstructured, policy.AllowDowntime())
				require.ErrorContains(t, err, bad.says)
				assert.True(t, apierrors.IsInvalid(err), err)
				assert.NotContains(t, err.Error(), "hunter2")
			}
			require.NoError(t, s.roll(s.shaped(sh, 2, 1).Unstructured, policy.AllowDowntime()), "a full quota is no fault of the template")
		})
	}
}

func TestAModelsOwnFieldsPassTheDryRun(t *testing.T) {
	onEach(t, []shape{asKServe, asRaw}, func(t *testing.T, sh shape) {
		s := newSandbox(t).addGPUs(2)
		m := s.shaped(sh, 1, 1).with("spec predictor", `{minReplicas: 0, volumes: [{name: cache, emptyDir: {}}],
  sklearn: {storageUri: 's3://models/m', env: [{name: A, value: b}], volumeMounts: [{name: cache, mountPath: /cache}], readinessProbe: {httpGet: {port: 8080}}}}`)
		require.NoError(t, s.rollOut(m))
		require.NoError(t, s.rollOut(m.with("POD sklearn", "{storageUri: 's3://models/n', volumeMounts: [{name: cache, mountPath: /cache}]}")))
		assert.Nil(t, s.live(m, "POD model env"))
	})
}

func TestAnInitialScaleOfZeroIsKServesToDrop(t *testing.T) {
	s := newSandbox(t).addGPUs(1)
	m := s.shaped(asKServe, 1, 0).with("metadata annotations "+workload.InitialScale, "'0'")
	// Without the right to read Knative's settings, the driver takes them to forbid it.
	require.NoError(t, newDriver(s.userWith("blind", driver.NamespaceRights(), nil)).Run(t.Context(), s.logged(driver.Rollout{Desired: m.Unstructured})))
}

func TestTheServersWarningsAreFindings(t *testing.T) {
	s := newSandbox(t).addGPUs(1)
	m := s.shaped(asDeployment, 1, 1).with("MAIN env", "[{name: A, value: a}, {name: A, value: b}]")
	preview := must(newDriver(s.host()).Preview(t.Context(), driver.Rollout{Desired: m.Unstructured}))
	assert.Equal(t, []berth.Code{rollout.CodeServerWarning}, testkit.Codes(preview.Next.Findings))
	assert.Contains(t, fmt.Sprint(preview.Next.Findings), "hides previous definition")
}

func TestAHostsOwnLoopCanAsk(t *testing.T) {
	s, _ := running(t, asKServe, 1, 2)
	ask := func(m shaped) (refusals []error) {
		services, options := []update.Service{{Desired: m.Unstructured}}, update.Options{SkipRoom: true}
		observed := must(realCluster{s}.List("", must(update.Reads(services, options))...))
		for _, dryRun := range must(update.DryRuns(services, observed, options)) {
			err := restClient(s.host()).Verb(dryRun.Method).RequestURI(dryRun.URI()).SetHeader("Content-Type", dryRun.ContentType()).Body(dryRun.Body).Do(t.Context()).Error()
			refusals = append(refusals, dryRun.Refusal(err))
		}
		return refusals
	}
	assert.Equal(t, []error{nil, nil}, ask(s.shaped(asKServe, 2, 1)))
	assert.ErrorContains(t, errors.Join(ask(s.shaped(asKServe, 2, 1).with("POD hostNetwork", "true"))...), "hostNetwork")
	assert.EqualValues(t, 1, s.live(s.shaped(asKServe, 2, 1), "metadata generation"))
}

func TestAFirstDeploymentThatKServeGivesUpOnEndsWithItsCause(t *testing.T) {
	t.Parallel()
	for cause, edit := range map[string]func(*sandbox) shaped{
		"must be no more than 63": func(s *sandbox) shaped { return s.shaped(asRaw, 1, 1).with("metadata name", strings.Repeat("m", 52)) },
		"KServe v0.19 jams": func(s *sandbox) shaped {
			return s.shaped(asKServe, 1, 1).with("metadata annotations "+workload.ModeAnnotation, "Serverless")
		},
	} {
		t.Run(cause, func(t *testing.T) {
			s := newSandbox(t).addGPUs(1)
			m := edit(s)
			var blocked *driver.BlockedError
			require.ErrorAs(t, s.rollOut(m), &blocked)
			assert.Equal(t, rollout.ReasonFailed, blocked.Event.Step.Reason, "it does not wait out its time")
			assert.ErrorContains(t, blocked, cause)
			var leases coordinationv1.LeaseList
			require.NoError(t, kube.List(t.Context(), &leases, client.InNamespace(s.namespace)))
			for _, lease := range leases.Items {
				assert.NotEmpty(t, lease.OwnerReferences)
			}
		})
	}
}
