package cluster_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/rollout"
)

// TestOtherPlanes is not parallel, since two cores cannot start planes beside all other tests.
func TestOtherPlanes(t *testing.T) {
	t.Run("OldKnative", rolloutOnOldKnative)
	t.Run("NoScaleToZero", rolloutsWithoutScaleToZero)
	t.Run("Batch", onTheBatchPlane)
}

func onTheBatchPlane(t *testing.T) {
	if onOwnPlane(t, "-batch") != "" {
		return
	}
	t.Run("KueueAdmitsWhole", kueueAdmitsWhole)
	t.Run("KueueRefusesNothingOfOurs", kueueRefusesNothingOfOurs)
	t.Run("KueuesRefusalComesBeforeAnyWrite", kueuesRefusalComesBeforeAnyWrite)
	t.Run("PodGroupsStartWhole", podGroupsStartWhole)
	t.Run("VolcanoRunsStages", volcanoRunsStages)
	t.Run("AFullQueueIsNamed", aFullQueueIsNamed)
	t.Run("AVolcanoGangKeepsItsSurge", aVolcanoGangKeepsItsSurge)
	t.Run("KubeflowJobsLandAndMove", kubeflowJobsLandAndMove)
	t.Run("AQueueOrASchedulerGetsMarkersAndNoPin", aQueueOrASchedulerGetsMarkersAndNoPin)
	t.Run("NoCertainAnswerIsWrong", noCertainAnswerIsWrong)
}

const marker = "BERTH_E2E_OWN_PLANE"

func onOwnPlane(t *testing.T, flags ...string) string {
	if os.Getenv(marker) == "" {
		t.Parallel()
	}
	return runOnOwnPlane(t, flags...)
}

// runOnOwnPlane runs the test again, on a control plane of its own, and returns its output.
// In that second run it returns "".
func runOnOwnPlane(t *testing.T, flags ...string) string {
	if os.Getenv(marker) != "" {
		return ""
	}
	selected := t.Name()
	if pattern := flag.Lookup("test.run").Value.String(); strings.HasPrefix(pattern, selected+"/") {
		selected = pattern
	}
	// Beside the first plane's, its logs are kept after a failure.
	state := must(os.MkdirTemp(filepath.Dir(os.Getenv("KUBECONFIG")), path.Base(t.Name())))
	args := append([]string{"--net", "--mount", filepath.Join(os.Getenv("BERTH_E2E_BIN"), "plane"), "-state", state}, flags...)
	cmd := exec.CommandContext(t.Context(), "unshare", append(args, must(os.Executable()), "-test.run", selected, "-test.v", "-test.parallel", "16")...)
	cmd.Env = append(os.Environ(), marker+"=1")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return string(output)
}

func rolloutOnOldKnative(t *testing.T) {
	if output := onOwnPlane(t, "-old-knative"); output != "" {
		assert.Contains(t, output, "PATCH podautoscalers/m-00001")
		assert.NotContains(t, output, "PATCH revisions/m-00001", "that would restart its pods")
		return
	}
	s := newSandbox(t)
	options, next := s.limitTo(3, true), service{onKnative, "", 2, 2, ""}
	s.deploy(service{onKnative, "", 1, 2, ""})
	judge := s.watchSafety(safety{capacity: 3, minReady: 2})
	require.Equal(t, rollout.ActionPaused, s.drive(drive{desired: s.service(next), policy: policy.PauseAt(50), options: options}).Action)
	s.finish(drive{desired: s.service(next), policy: policy.Abort(), options: options})
	s.assertServes(service{onKnative, "", 1, 2, ""}, next.revision(1))
	s.finish(drive{desired: s.service(next), options: options})
	s.assertServes(next, next.revision(2))
	judge()
}

func rolloutsWithoutScaleToZero(t *testing.T) {
	if onOwnPlane(t) != "" {
		return
	}
	config := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "knative-serving", Name: "config-autoscaler"}}
	require.NoError(t, kube.Patch(t.Context(), config, client.RawPatch(types.MergePatchType, []byte(`{"data":{"enable-scale-to-zero":"false"}}`))))
	for _, p := range serverless {
		for _, course := range []string{"straight", "abort and retry", "abort and a third", "a third midway", "never ready"} {
			t.Run(fmt.Sprint(p, ", ", course), func(t *testing.T) {
				s := newSandbox(t)
				old, next := service{p, "", 1, 2, ""}, service{p, "", 2, 2, ""}
				options := s.limitTo(3, false)
				options.Cluster = berth.Cluster{Knative: berth.Knative{Autoscaler: config.Data}}
				towards := func(v service, policy rollout.PolicyBuilder) drive {
					return drive{desired: s.service(v), policy: policy, options: options}
				}
				s.deploy(old)
				first := towards(next, policy)
				assert.True(t, s.turn(&first, time.Time{}).Findings.Has(rollout.CodeOldRevisionStopped))
				judge := s.watchSafety(safety{capacity: 3, minReady: 2})

				if course == "never ready" {
					next.annotations = plane.NeverReady + ": x"
					stuck := towards(next, policy)
					stuck.until = func(step rollout.Step) bool {
						return step.Reason == rollout.ReasonPodsStarting && len(s.pods(nil)) == 3
					}
					s.drive(stuck)
				} else if course != "straight" {
					require.Equal(t, rollout.ActionPaused, s.drive(towards(next, policy.PauseAt(50))).Action)
				}
				if abort := towards(next, policy.Abort()); course != "straight" && course != "a third midway" {
					s.finish(abort)
					s.awaitReady(2, nil)
					assert.Equal(t, 100, s.trafficOn(old.revision(1)))
				}
				if course != "straight" && course != "abort and retry" {
					next = service{p, "", 3, 2, ""}
				}
				s.finish(towards(next, policy))
				assert.Len(t, s.revisions(), next.version, "none is deleted")
				s.assertServes(next, next.revision(next.version))
				assert.Equal(t, fmt.Sprint("example.com/model:", next.version), s.pods(nil)[0].Spec.Containers[0].Image)
				judge()
			})
		}
	}
}
