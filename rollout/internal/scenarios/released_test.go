package scenarios_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/sorted"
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
			template := Must(kind.Open(obj, berth.Options{})).Templates[0]
			exact, looser := template.Digests()
			assert.Equal(t, want, [2]string{exact, looser}, "line %d as %T", i+1, obj)
		}
	}
}

func TestARolloutThatTheReleaseLeftMidwayIsFinished(t *testing.T) {
	for platform, tc := range map[trial.Platform]struct {
		gpus, minReady, replicas int
		serves                   string
	}{trial.Knative: {5, 4, 4, "m-00003"}, trial.KServe: {5, 4, 4, "m-predictor-00003"}, trial.Raw: {2, 1, 2, "example.com/model:2"}} {
		t.Run(string(platform), func(t *testing.T) {
			// The first line is the manifest, and the others are what the real controllers had.
			lines, cluster := linesOf("testdata/paused/"+string(platform)+".jsonl"), rollouttest.New(rollouttest.Options{Delay: 1})
			for _, line := range lines[1:] {
				require.NoError(t, cluster.Apply(Object("%s", line)))
			}
			s := &service{T: t, Cluster: cluster, platform: platform, capacity: tc.gpus, minReady: tc.minReady}
			s.Desired, s.Options.Capacity, s.Options.SkipRoom = Object("%s", lines[0]), rollout.PodCapacity(tc.gpus), true
			pod := s.list("pods")[0].GetName()
			// The release left the first step's bounds in a Serverless template, which takes one more revision to mend.
			assert.Equal(t, map[bool]int{false: 1}[platform == trial.Raw], creations(s.finish()))
			assert.Equal(t, map[string]int{tc.serves: tc.replicas}, s.census().Ready)
			if platform == trial.Raw {
				assert.Equal(t, pod, s.list("pods")[0].GetName())
			}
		})
	}
}

func TestEachStateThatTheReleaseCanLeaveIsTakenToItsEnd(t *testing.T) {
	// The cluster in memory plays neither an old Knative nor these refusals, and would not know the recorded pods of a raw Deployment.
	// Two rescues have too few GPUs to end.
	cannotBePlayed := regexp.MustCompile(`/raw-|old-knative|refuses|rescue-o[nf]`).MatchString
	for _, file := range slices.DeleteFunc(Must(filepath.Glob(filepath.Join(*turnsDir, "*.jsonl"))), cannotBePlayed) {
		t.Run(filepath.Base(file), func(t *testing.T) {
			t.Parallel()
			input, lines := []byte("{}"), linesOf(file)
			for i, line := range lines {
				input = Must(jsonpatch.MergePatch(input, Parse[look]("%s", line).Changes))
				var call recordedCall
				require.NoError(t, json.Unmarshal(input, &call))
				turn, err := call.next()
				canBePlayed := err == nil && turn.Step.Action != rollout.ActionBlocked && len(call.Options.Autoscaler) == 0 && call.Policy.PauseAt == nil
				// The cluster in memory cannot tell how far the real controllers had got with a write.
				atRest := turn.Step.Reason != rollout.ReasonStepPending && (i == 0 || !bytes.Contains(lines[i-1], []byte(`"action":"create"`)))
				if canBePlayed && atRest && (InFull() || i == len(lines)/2) {
					takeToItsEnd(t, &call, i+1)
				}
			}
		})
	}
}

func takeToItsEnd(t *testing.T, recorded *recordedCall, line int) {
	cluster := rollouttest.New(rollouttest.Options{})
	for _, name := range sorted.Keys(recorded.Objects) {
		require.NoError(t, cluster.Apply(completed(recorded.Objects[name], recorded.Objects)))
	}
	cluster.Tick() // Its controllers take up where the real ones left off.
	o := recorded.Options
	call := trial.Call{Desired: recorded.Desired, Policy: recorded.policy().Builder().Deadline(time.Time{})}
	call.Options = trial.Options{Capacity: o.Capacity, Replaces: o.Replaces, NewPercent: o.NewPercent, SkipRoom: true}
	turns, err := call.Run(cluster, 400, nil)
	// A rescue that was killed in its last step has left a route that cannot be told from one pinned by hand.
	if errors.As(err, new(*berth.InvalidError)) {
		Invalid(t, err, "spec.traffic[0].revisionName")
		return
	}
	require.NoError(t, err, "line %d", line)
	last := turns[len(turns)-1]
	require.Equal(t, "done", last.Step.String(), "line %d: %v", line, trial.Steps(turns))
	for _, list := range call.Observe(cluster) {
		for _, obj := range list.(*unstructured.UnstructuredList).Items {
			assert.NotContains(t, obj.GetFinalizers(), record.Outage, "line %d", line)
			isLive := obj.GetKind() == recorded.Desired.GetKind() && obj.GetName() == recorded.Desired.GetName()
			if isLive && !recorded.Policy.Abort && o.Replaces == "" && !last.Findings.Has(rollout.CodeTemplateAltered) {
				for _, path := range [][]any{{"predictor", "minReplicas"}, {"template", "metadata", "annotations", workload.MinScale}} {
					assert.Equal(t, At(recorded.Desired.Object["spec"], path...), At(obj.Object["spec"], path...), "line %d", line)
				}
			}
		}
	}
}

// completed gives a recorded Deployment the selector and the containers that were left out of the files.
func completed(obj *unstructured.Unstructured, all map[string]*unstructured.Unstructured) *unstructured.Unstructured {
	if obj.GetKind() != "Deployment" {
		return obj
	}
	name := obj.GetLabels()[workload.RevisionLabel]
	spec := map[string]any{"selector": map[string]any{"matchLabels": map[string]string{workload.RevisionLabel: name}}}
	for _, revision := range all {
		if revision.GetKind() == "Revision" && revision.GetName() == name {
			meta := map[string]any{"labels": labels.Merge(revision.GetLabels(), obj.GetLabels())}
			spec["template"] = map[string]any{"metadata": meta, "spec": map[string]any{"containers": At(revision.Object, "spec", "containers")}}
		}
	}
	return Patched(obj, Must(json.Marshal(map[string]any{"spec": spec})))
}
