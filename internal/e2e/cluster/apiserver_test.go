package cluster_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
)

const operatorSettings = `
topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule}]
sidecar:
  queue: {resources: {requests: {cpu: 250m}}}
  activator: onlyAtZero
  autoscaling: {minScale: 3, maxScale: 6, target: 10, scaleDownDelay: 10m}`

type answer struct {
	Service, JobSet *unstructured.Unstructured
	Steps           []rollout.Stage
}

// startServer returns a function that posts to the example server.
func (s *sandbox) startServer() func(path string, request map[string]any) answer {
	cmd := exec.CommandContext(context.WithoutCancel(s.Context()), example("apiserver"), "-addr", "127.0.0.1:0", "-config", s.file(testkit.Parse[map[string]any](operatorSettings)))
	cmd.Stderr = s.Output()
	out := bufio.NewReader(must(cmd.StdoutPipe()))
	require.NoError(s, cmd.Start())
	s.Cleanup(func() {
		assert.NoError(s, cmd.Process.Signal(syscall.SIGTERM))
		assert.NoError(s, cmd.Wait())
	})
	url := strings.TrimSpace(strings.TrimPrefix(must(out.ReadString('\n')), "listening on "))
	return func(path string, request map[string]any) (body answer) {
		response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(s.Context(), http.MethodPost, url+path, bytes.NewReader(must(json.Marshal(request))))))
		require.NoError(s, err)
		require.NoError(s, json.NewDecoder(response.Body).Decode(&body))
		require.NoError(s, response.Body.Close())
		require.Equal(s, http.StatusOK, response.StatusCode)
		return body
	}
}

func TestServersAnswersWorkOnTheCluster(t *testing.T) {
	s := newSandbox(t)
	for name, cpus := range map[string]int64{"big": 1000, "mid": 12, "small": 8} {
		s.addNode(name, cpus, 4, name, "z")
	}
	quota := parse[corev1.ResourceQuota](s, "metadata: {name: gpus}\nspec: {hard: {requests.nvidia.com/gpu: 5}}")
	s.create(quota)
	post := s.startServer()
	render := func(version int, live *unstructured.Unstructured) *unstructured.Unstructured {
		return post("/v1/models/render", map[string]any{"service": s.service(service{onKServe, "", version, 1, ""}), "live": live}).Service
	}
	assertSpreadAndTuned := func(revision string) {
		s.awaitApps(revision)
		pods := s.awaitReady(3, nil)
		assert.Equal(t, map[string]int{"big": 1, "mid": 1, "small": 1}, s.perNode(pods))
		assert.Equal(t, [2]string{revision, "250m"}, [2]string{pods[0].Labels["app"], pods[0].Spec.Containers[1].Resources.Requests.Cpu().String()})
		inForce := stored(s, s.manifest("{apiVersion: autoscaling.internal.knative.dev/v1alpha1, kind: PodAutoscaler, metadata: {name: %s}}", revision)).GetAnnotations()
		assert.Subset(t, inForce, map[string]string{
			"autoscaling.knative.dev/min-scale": "3", "autoscaling.knative.dev/max-scale": "6", "autoscaling.knative.dev/scale-down-delay": "10m", "autoscaling.knative.dev/target": "10",
		})
	}
	first := render(1, nil)
	s.create(first)
	assertSpreadAndTuned("m-predictor-00001")
	s.awaitServing(first)

	// The plan leaves one GPU of the five for KServe's writes. Between those, a pod that is exiting may hold it.
	assert.Len(t, post("/v1/rollouts/plan", map[string]any{"from": 3, "to": 3, "capacity": 4}).Steps, 9)
	judge := s.watchSafety(safety{capacity: 5, minReady: 3})
	s.drive(drive{desired: render(2, stored(s, first)), policy: policy.PauseAt(30)})
	// A server that has lost its memory renders again, midway and afterwards.
	s.finish(drive{desired: render(2, stored(s, first))})
	s.finish(drive{desired: render(2, stored(s, first))})
	judge()
	assertSpreadAndTuned("m-predictor-00002")
	assert.Len(t, s.revisions(), 2)

	var nodes corev1.NodeList
	require.NoError(t, kube.List(t.Context(), &nodes, client.MatchingLabels{"pool": s.pool}))
	trainer := s.neighbour()
	trainer.create(post("/v1/jobsets/place", map[string]any{
		"jobSet": trainer.jobSet("train", job{"w", 2, 3, 1, 3, ""}, job{"d", 1, 1, 1, 1, ""}), "colocate": []string{"rack"}, "nodes": nodes.Items, "pods": s.pods(nil),
	}).JobSet)
	trainer.awaitReady(7, nil)
}
