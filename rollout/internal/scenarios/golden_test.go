package scenarios_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
)

var (
	update   = flag.Bool("update", false, "rewrite the turns in the golden files")
	turnsDir = flag.String("turns", "testdata/turns", "folder of the golden files")
)

// look is one line of a golden file: what has changed in the call since the line before, as
// a JSON merge patch, and the answer. The calls were made on the real controllers, with the
// release of format 1, so they have every state in which that can leave a rollout.
type look struct {
	Changes json.RawMessage `json:"changes"`
	Turn    json.RawMessage `json:"turn"`
}

type recordedCall struct {
	Desired *unstructured.Unstructured
	Objects map[string]*unstructured.Unstructured
	Policy  struct {
		MinReady, MaxStep, PauseAt    *int
		Strategy                      rollout.Strategy
		Abort, AllowDowntime, Expired bool
	}
	Options struct {
		Capacity   corev1.ResourceList
		Replaces   string
		NewPercent int
		Autoscaler map[string]string
	}
}

func (c *recordedCall) policy() rollout.Policy {
	p, policy := c.Policy, rollout.NewPolicy().Strategy(c.Policy.Strategy)
	if p.MinReady != nil {
		policy = policy.MinReady(*p.MinReady)
	}
	if p.MaxStep != nil {
		policy = policy.MaxStep(*p.MaxStep)
	}
	if p.PauseAt != nil {
		policy = policy.PauseAt(*p.PauseAt)
	}
	if p.Abort {
		policy = policy.Abort()
	}
	if p.AllowDowntime {
		policy = policy.AllowDowntime()
	}
	if p.Expired {
		policy = policy.Deadline(time.Unix(1, 0))
	}
	return Must(policy.Build())
}

func (c *recordedCall) next() (rollout.Turn, error) {
	var observed []runtime.Object
	for _, obj := range c.Objects {
		observed = append(observed, obj)
	}
	o, now := c.Options, time.Unix(2, 0)
	cluster := berth.Cluster{Knative: berth.Knative{Autoscaler: o.Autoscaler}}
	return trial.Next(c.Desired, observed, c.policy(), trial.Options{
		Now: now, Capacity: o.Capacity, Cluster: cluster, Replaces: o.Replaces, NewPercent: o.NewPercent, SkipRoom: true,
	})
}

// pastCeilings first writes the ceilings of held revisions, which move no pod and which the recorded clusters lack.
func (c *recordedCall) pastCeilings() (rollout.Turn, error) {
	for range 4 {
		turn, err := c.next()
		if err != nil || turn.Step.MaxPods == 0 {
			return turn, err
		}
		for _, obj := range c.Objects {
			if write := turn.Writes[0]; obj.GetKind() == "Revision" && obj.GetName() == write.Name {
				Must(obj, obj.UnmarshalJSON(Must(jsonpatch.MergePatch(Must(obj.MarshalJSON()), write.Body))))
			}
		}
	}
	return c.next()
}

// readable returns a turn with its bodies as JSON, not in base64.
func readable(turn rollout.Turn) []byte {
	type write struct {
		Body   json.RawMessage `json:"body"`
		Method string          `json:"method"`
		Object string          `json:"object"`
	}
	var writes []write
	for _, w := range turn.Writes {
		writes = append(writes, write{w.Body, w.Method, w.Resource.Resource + "/" + w.Name})
	}
	return Must(json.Marshal(struct {
		Component  berth.Component `json:"component,omitempty"`
		Findings   []berth.Finding `json:"findings,omitempty"`
		NewPercent int             `json:"newPercent,omitempty"`
		Step       rollout.Step    `json:"step"`
		Writes     []write         `json:"writes,omitempty"`
	}{turn.Component, turn.Findings, turn.NewPercent, turn.Step, writes}))
}

func TestTurnsOnRecordedClusters(t *testing.T) {
	files := Must(filepath.Glob(filepath.Join(*turnsDir, "*.jsonl")))
	require.Greater(t, len(files), 60)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			t.Parallel()
			input, lines := []byte("{}"), linesOf(file)
			for i, line := range lines {
				var l look
				var call recordedCall
				require.NoError(t, json.Unmarshal(line, &l))
				input = Must(jsonpatch.MergePatch(input, l.Changes))
				require.NoError(t, json.Unmarshal(input, &call))
				turn, err := call.pastCeilings()
				if err != nil {
					// These clusters have a route that was pinned by hand.
					Invalid(t, err, "spec.traffic[0].revisionName")
					continue
				}
				// The files show a nudge as a wait with writes.
				assert.Equal(t, turn.Step.Action == rollout.ActionWait && len(turn.Writes) > 0, turn.Step.Nudge, "line %d", i+1)
				turn.Step.Nudge = false
				// They leave out the findings that every call without a capacity, or without Leases, gets.
				assert.Equal(t, len(call.Options.Capacity) == 0, turn.Findings.Has(rollout.CodeNotRead), "line %d", i+1)
				turn.Findings = slices.DeleteFunc(turn.Findings, func(f berth.Finding) bool { return f.Code == rollout.CodeNotRead || f.Code == rollout.CodeNotRecorded })
				if have := readable(turn); !*update {
					assert.JSONEq(t, withoutNullTimes(l.Turn), withoutNullTimes(have), "line %d", i+1)
				} else if !jsonpatch.Equal(l.Turn, have) {
					lines[i] = Must(json.Marshal(look{l.Changes, have}))
				}
			}
			if *update {
				require.NoError(t, os.WriteFile(file, append(bytes.Join(lines, []byte("\n")), '\n'), 0o600))
			}
		})
	}
}

// withoutNullTimes drops what only the types of older Kubernetes libraries write.
func withoutNullTimes(turn []byte) string {
	return strings.ReplaceAll(string(turn), `"creationTimestamp":null,`, "")
}
