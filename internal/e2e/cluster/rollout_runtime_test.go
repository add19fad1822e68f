package cluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

// addRuntime adds a ServingRuntime that alone knows how many GPUs a model of its format takes.
func (s *sandbox) addRuntime(format string, gpus int) {
	s.create(s.manifest(`{apiVersion: serving.kserve.io/v1alpha1, kind: ServingRuntime, metadata: {name: %s}, spec: {supportedModelFormats: [{name: %[1]s, autoSelect: true}],
  containers: [{name: kserve-container, image: example.com/server, resources: {limits: {nvidia.com/gpu: %d}}}]}}`, format, gpus))
}

func (s *sandbox) model(format string, version, replicas int) *unstructured.Unstructured {
	return s.manifest(isvcHead+"metadata: {name: m}\nspec: {predictor: {minReplicas: %d, model: {modelFormat: {name: %s}, storageUri: 'gs://b/%d'}}}", replicas, format, version)
}

func TestARuntimesCostCountsWhileTheLatestRevisionHasNoPod(t *testing.T) {
	s := newSandbox(t)
	s.limitTo(4, true)
	s.addRuntime("small", 1)
	s.finish(drive{desired: s.model("small", 1, 2)})
	judge := s.watchSafety(safety{capacity: 4, minReady: 2})
	require.Equal(t, rollout.ActionPaused, s.drive(drive{desired: s.model("small", 2, 2), policy: policy.PauseAt(50)}).Action)
	s.finish(drive{desired: s.model("small", 2, 2), policy: policy.Abort()})
	assert.Contains(t, s.turn(&drive{desired: s.model("small", 3, 5)}, time.Time{}).Step.String(), "needs 5, has 4 in the quota")
	judge()
}

func TestARuntimesCostCountsAtZeroPods(t *testing.T) {
	s := newSandbox(t)
	s.limitTo(2, true)
	s.addRuntime("small", 1)
	s.finish(drive{desired: s.model("small", 1, 0)})
	s.awaitReady(0, nil)
	s.eventually(func(c assert.TestingT) {
		assert.Contains(c, s.turn(&drive{desired: s.model("small", 2, 3)}, time.Time{}).Step.String(), "needs 3, has 2 in the quota")
	})
}

func TestHandoversUnderAFullQuotaLeaveNothingBehind(t *testing.T) {
	s := newSandbox(t)
	s.limitTo(2, true)
	s.addRuntime("small", 1)
	s.finish(drive{desired: s.model("small", 1, 1)})
	judge := s.watchSafety(safety{capacity: 2, minReady: 1})
	for version := 2; version <= 4; version++ {
		s.finish(drive{desired: s.model("small", version, 1)})
		assert.NotContains(t, stored(s, s.model("small", 1, 1)).Object["spec"].(map[string]any)["predictor"], "canaryTrafficPercent")
	}
	judge()
}

func TestARuntimeThatTheQuotaRefuses(t *testing.T) {
	s := newSandbox(t)
	s.limitTo(3, true)
	s.addRuntime("small", 1)
	s.addRuntime("big", 3)
	s.finish(drive{desired: s.model("small", 1, 1)})
	judge, big := s.watchSafety(safety{capacity: 2, minReady: 1}), drive{desired: s.model("big", 2, 1)}
	assert.True(t, s.turn(&big, time.Time{}).Findings.Has(rollout.CodeCostAssumed))
	big.until = func(rollout.Step) bool { return s.turn(&big, time.Time{}).Step.Cause != nil }
	require.Equal(t, rollout.ActionWait, s.drive(big).Action)
	s.finish(drive{desired: big.desired, policy: policy.Abort()})
	s.finish(drive{desired: s.model("small", 1, 1)})
	s.awaitServing(big.desired)
	judge()
}

// KServe's webhook takes this manifest. Its controller then refuses it, and says so only in an event.
func TestAStorageURIThatKServeDoesNotSupport(t *testing.T) {
	t.Parallel()
	for _, mode := range []shape{asKServe, asRaw} {
		for _, way := range []string{"goes back", "is kept", "is kept unseen", "is applied"} {
			t.Run(string(mode)+" "+way, func(t *testing.T) {
				s := newSandbox(t).addGPUs(3)
				s.addRuntime("small", 1)
				model := func(version int) shaped {
					m := shaped{mode, s.model("small", version, 2)}
					if mode == asRaw {
						m.with("metadata annotations serving.kserve.io/deploymentMode", "Standard")
					}
					return m
				}
				require.NoError(t, s.rollOut(model(1)))
				judge, bad := s.watchSafety(safety{capacity: 3, minReady: 2, boundOnly: true}), model(2).with("POD model storageUri", "foo://b/2")
				d := must(driver.New(s.host(), driver.Options{KeepCaches: -1, SkipRoom: way == "is kept unseen"}))
				switch r := s.logged(driver.Rollout{Desired: bad.Unstructured, KeepFailed: way != "goes back"}); way {
				case "is applied":
					s.apply(bad)
				case "is kept unseen":
					r.StepTimeout = 5 * time.Second
					require.ErrorAs(t, d.Run(t.Context(), r), new(*driver.BlockedError))
				default:
					require.ErrorContains(t, d.Run(t.Context(), r), "StorageURI not supported")
				}
				if way == "goes back" {
					assert.Equal(t, "gs://b/1", s.live(bad, "POD model storageUri"))
				}

				require.NoError(t, d.Run(t.Context(), s.logged(driver.Rollout{Desired: model(3).Unstructured})))
				s.eventually(func(c assert.TestingT) {
					for _, pod := range s.pods(nil) {
						assert.Equal(c, "gs://b/3", pod.Annotations["internal.serving.kserve.io/storage-initializer-sourceuri"])
					}
				})
				s.awaitReady(2, nil)
				judge()
			})
		}
	}
}
