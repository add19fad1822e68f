package cluster_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/sidecar"
)

// onOwnPlane runs the test again, on a control plane of its own, and returns its output.
// In that second run it returns "".
func onOwnPlane(t *testing.T, flags ...string) string {
	const marker = "BERTH_E2E_OWN_PLANE"
	if os.Getenv(marker) != "" {
		return ""
	}
	t.Parallel()
	args := append([]string{"--net", filepath.Join(os.Getenv("BERTH_E2E_BIN"), "plane"), "-state", t.TempDir()}, flags...)
	cmd := exec.CommandContext(t.Context(), "unshare", append(args, must(os.Executable()), "-test.run", "^"+t.Name()+"$", "-test.v", "-test.parallel", "8")...)
	cmd.Env = append(os.Environ(), marker+"=1")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return string(output)
}

func TestRolloutOnOldKnative(t *testing.T) {
	if output := onOwnPlane(t, "-old-knative"); output != "" {
		assert.Contains(t, output, "PATCH podautoscalers/m-00001")
		assert.NotContains(t, output, "PATCH revisions/")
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

func TestRolloutWithoutScaleToZero(t *testing.T) {
	if onOwnPlane(t) != "" {
		return
	}
	config := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "knative-serving", Name: "config-autoscaler"}}
	require.NoError(t, kube.Patch(t.Context(), config, client.RawPatch(types.MergePatchType, []byte(`{"data":{"enable-scale-to-zero":"false"}}`))))
	for _, p := range serverless {
		for _, abort := range []bool{false, true} {
			t.Run(fmt.Sprint(p, ", abort first: ", abort), func(t *testing.T) {
				s := newSandbox(t)
				old, next := service{p, "", 1, 2, ""}, service{p, "", 2, 2, ""}
				d := drive{desired: s.service(next), options: s.limitTo(3, false)}
				d.options.Cluster = must(sidecar.NewCluster().KnativeAutoscaler(config.Data).Build())
				s.deploy(old)
				assert.True(t, s.turn(&d, time.Time{}).Findings.Has(rollout.CodeOldRevisionDeleted))
				judge, number := s.watchSafety(safety{capacity: 3, minReady: 2}), 2
				if abort {
					require.Equal(t, rollout.ActionPaused, s.drive(drive{desired: d.desired, policy: policy.PauseAt(50), options: d.options}).Action)
					s.finish(drive{desired: d.desired, policy: policy.Abort(), options: d.options})
					s.assertServes(old, old.revision(1))
					number = map[platform]int{onKnative: 4, onKServe: 2}[p]
				}
				s.finish(d)
				s.assertServes(next, next.revision(number))
				assert.Equal(t, []string{next.revision(number)}, s.revisions())
				judge()
			})
		}
	}
}
