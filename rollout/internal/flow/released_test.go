package flow_test

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
)

// The files of these tests were written by the release of format 1, and are never updated.

func linesOf(file string) [][]byte {
	return bytes.Split(bytes.TrimSpace(Must(os.ReadFile(file))), []byte("\n"))
}

func TestStoredDigestsKeepMatching(t *testing.T) {
	lines := linesOf("testdata/digests.jsonl")
	require.Len(t, lines, 60)
	for i, line := range lines {
		var stored struct {
			Manifest                    json.RawMessage
			Unstructured, Floats, Typed [2]string
		}
		require.NoError(t, json.Unmarshal(line, &stored))
		loose, floats := Object("%s", stored.Manifest), &unstructured.Unstructured{}
		require.NoError(t, json.Unmarshal(stored.Manifest, &floats.Object))
		kind := map[string]*workload.Kind{"Service": workload.KnativeService, "InferenceService": workload.InferenceService}[loose.GetKind()]
		for obj, want := range map[runtime.Object][2]string{loose: stored.Unstructured, floats: stored.Floats, asTyped(loose): stored.Typed} {
			template := Must(kind.Open(obj, workload.Options{})).Templates[0]
			exact, looser := template.Digests()
			assert.Equal(t, want, [2]string{exact, looser}, "line %d as %T", i+1, obj)
		}
	}
}

func TestARolloutThatTheReleaseLeftMidwayIsFinished(t *testing.T) {
	for platform, tc := range map[trial.Platform]struct {
		gpus, minReady, replicas int
		serves                   string
	}{trial.Knative: {5, 4, 4, "m-00002"}, trial.KServe: {5, 4, 4, "m-predictor-00002"}, trial.Raw: {2, 1, 2, "example.com/model:2"}} {
		t.Run(string(platform), func(t *testing.T) {
			// The first line is the manifest, and the others are what the real controllers had.
			lines, cluster := linesOf("testdata/paused/"+string(platform)+".jsonl"), rollouttest.New(rollouttest.Options{Delay: 1})
			for _, line := range lines[1:] {
				require.NoError(t, cluster.Apply(Object("%s", line)))
			}
			s := &service{T: t, Cluster: cluster, platform: platform, capacity: tc.gpus, minReady: tc.minReady}
			s.Desired, s.Options.Capacity = Object("%s", lines[0]), rollout.PodCapacity(tc.gpus)
			before, pod := s.census(), s.list("pods")[0].GetName()
			assert.NotContains(t, actions(s.finish()), rollout.ActionCreate)
			assert.Equal(t, before.Revisions, s.census().Revisions)
			assert.Equal(t, map[string]int{tc.serves: tc.replicas}, s.census().Ready)
			if platform == trial.Raw {
				assert.Equal(t, pod, s.list("pods")[0].GetName())
			}
		})
	}
}
