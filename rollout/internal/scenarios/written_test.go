package scenarios_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

func creations(turns []rollout.Turn) int {
	return len(slices.DeleteFunc(actions(turns), func(action rollout.Action) bool { return action != rollout.ActionCreate }))
}

func TestWhatTheClusterDropsDefaultsOrRespellsIsNoDifference(t *testing.T) {
	for name, fields := range map[string][2]string{
		"a zero in a probe":    {"readinessProbe: {tcpSocket: {port: 8080}, initialDelaySeconds: 0, periodSeconds: 0}", ""},
		"an uncanonical size":  {"volumeMounts: [{name: v, mountPath: /v, readOnly: false}]", "volumes: [{name: v, emptyDir: {sizeLimit: 2048Mi}}]"},
		"a mount made sealed":  {"volumeMounts: [{name: v, mountPath: /v, readOnly: false}]", "volumes: [{name: v, secret: {secretName: s}}]"},
		"a port":               {"ports: [{containerPort: 8080}]", ""},
		"a container's name":   {"name: server", ""},
		"an absent divisor":    {"env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]", ""},
		"a divisor, respelled": {"env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1024Ki}}}]", ""},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
				// As encoding/json gives it, each number is a float64.
				floats := func(version int) *unstructured.Unstructured {
					obj := &unstructured.Unstructured{}
					require.NoError(t, json.Unmarshal(Must(plainly(platform, version, 2, fields[0], fields[1]).MarshalJSON()), &obj.Object))
					return obj
				}
				s := deployed(t, platform, floats(1)).within(3, 2)
				s.assertUnchanged("without a stamp")
				for version, desired := range []*unstructured.Unstructured{floats(2), plainly(platform, 3, 2, fields[0], fields[1])} {
					turns := s.to(desired).finish()
					assert.Equal(t, 1, creations(turns))
					assert.NotContains(t, codes(turns), rollout.CodeTemplateAltered)
					assert.Equal(t, fmt.Sprint("model:", version+2), At(s.list("pods")[0].Object, "spec", "containers", 0, "image"))
				}
			})
		})
	}
}

func TestWhatKServeFillsInForARuntimeIsNoDifference(t *testing.T) {
	const filled = "protocolVersion: v2, env: [{name: A, value: b}, {name: MLSERVER_MODEL_NAME, value: m}, {name: MLSERVER_MODEL_URI, value: /mnt/models}]"
	for given, stored := range map[string][2]string{
		"onnx: {storageUri: 's3://m'}":        {"", "onnx: {storageUri: 's3://m'}"},
		"huggingface: {storageUri: 's3://m'}": {"", "huggingface: {storageUri: 's3://m'}"},
		"model: {modelFormat: {name: sklearn}, runtime: kserve-mlserver, env: [{name: A, value: b}]}": {
			"modelClass: mlserver_sklearn.SKLearnModel", "model: {modelFormat: {name: sklearn}, runtime: kserve-mlserver, " + filled + "}"},
	} {
		onEach(t, trial.Platforms[1:], func(t *testing.T, platform trial.Platform) {
			s := deployed(t, platform, inference(platform, stored[0], "predictor: {"+stored[1]+"}")).to(inference(platform, "", "predictor: {"+given+"}"))
			s.assertUnchanged(given)
		})
	}
}

func TestAChangeThatLooksLikeADefaultIsRolledOut(t *testing.T) {
	const model = "predictor: {%s model: {modelFormat: {name: sklearn}, runtime: kserve-mlserver, %s}}"
	for _, tc := range [][4]string{
		{"", "env: [{name: MLSERVER_MODEL_NAME, value: a}]", "", "env: [{name: MLSERVER_MODEL_NAME, value: b}]"},
		{"", "", "", "securityContext: {runAsUser: 0}"},
		{"", "securityContext: {allowPrivilegeEscalation: false}", "", ""},
		{"", "", "batcher: {},", ""},
		{"logger: {},", "", "", ""},
	} {
		s := deployed(t, trial.KServe, plainly(trial.KServe, 1, 1, "", ""))
		s.to(inference(trial.KServe, "", model, tc[0], tc[1])).finish()
		assert.Equal(t, 1, creations(s.to(inference(trial.KServe, "", model, tc[2], tc[3])).finish()), "%q", tc)
	}
}

func TestAnEditUnderOurStampIsRolledOut(t *testing.T) {
	const variable = `{"name":"A","value":"b"}`
	for name, edit := range map[string][2]string{
		"another image": {"model:2", "model:9"}, "another value": {`"value":"b"`, `"value":"c"`}, "a zero raised": {`"tcpSocket"`, `"initialDelaySeconds":30,"tcpSocket"`},
		"a variable added": {variable, variable + `,{"name":"B"}`}, "the variables removed": {`"env":[` + variable + `],`, ""}, "arguments added": {`"image"`, `"args":["-v"],"image"`},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
				s := deployed(t, platform, plainly(platform, 1, 2, "", ""))
				s.to(plainly(platform, 2, 2, "env: [{name: A, value: b}], livenessProbe: {tcpSocket: {port: 80}, initialDelaySeconds: 0}", "")).finish()
				want := At(s.list("pods")[0].Object, "spec", "containers")
				s.edit(edit[0], edit[1])
				assert.NotEqual(t, "done", s.turn().Step.String(), "before any controller has seen it")
				s.settle()
				require.NotEqual(t, want, At(s.list("pods")[0].Object, "spec", "containers"))
				assert.Equal(t, 1, creations(s.within(3, 2).finish()))
				assert.Equal(t, want, At(s.list("pods")[0].Object, "spec", "containers"))
			})
		})
	}
}

func TestAFieldThatOthersAddToTheTemplateStays(t *testing.T) {
	onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
		s := deployed(t, platform, plainly(platform, 1, 2, "", "")).within(3, 2).to(plainly(platform, 2, 2, "", ""))
		s.finish()
		s.capacity = 9
		s.edit(`"containers":`, `"nodeSelector":{"zone":"b"},"containers":`)
		s.settle()
		s.assertUnchanged("kubectl keeps it too")
		s.within(3, 2).to(plainly(platform, 3, 2, "", "nodeSelector: {pool: a}")).finish()
		Is(t, "{pool: a, zone: b}", At(s.list("pods")[0].Object, "spec", "nodeSelector"))
	})
}

// webhook changes the text of each template that is written.
type webhook struct {
	*service
	old, replacement string
}

func (w webhook) Write(write berth.Write) error {
	if spec := bytes.Index(write.Body, []byte(`"spec":`)); spec >= 0 {
		write.Body = slices.Concat(write.Body[:spec], bytes.Replace(write.Body[spec:], []byte(w.old), []byte(w.replacement), 1))
	}
	return w.service.Write(write)
}

func TestARolloutNeverRemovesItsOwnRevision(t *testing.T) {
	for name, tc := range map[string]struct{ container, old, replacement, field string }{
		"a field that the cluster does not know": {"gpuShare: half", "", "", "gpuShare"},
		"an image that a webhook rewrites":       {"", "model:2", "mirror/model:2", "image"},
		"a variable that a webhook adds":         {"env: [{name: A}]", `{"name":"A"}`, `{"name":"A"},{"name":"PROXY"}`, "env"},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
				s := deployed(t, platform, plainly(platform, 1, 2, "", "")).within(3, 2).to(plainly(platform, 2, 2, tc.container, ""))
				if platform == trial.Raw {
					s.capacity++ // It is written twice, and the pod of the first try may not have gone.
				}
				turns := Must(s.Call.Run(webhook{s, tc.old, tc.replacement}, 1000, nil))
				assert.Contains(t, codes(turns), rollout.CodeTemplateAltered)
				assert.Contains(t, fmt.Sprint(turns[len(turns)-1].Findings), "has not stored containers[0]."+tc.field+" as")
				s.settle()
				assert.Equal(t, "done", s.turn().Step.String())
				assert.Len(t, s.census().Revisions, map[bool]int{false: 2}[platform == trial.Raw])
			})
		})
	}
}

// kubectlApply merges a manifest as kubectl does for a custom resource.
func (s *service) kubectlApply(manifest *unstructured.Unstructured) error {
	sent := manifest.DeepCopy()
	require.NoError(s, unstructured.SetNestedField(sent.Object, string(Must(manifest.MarshalJSON())), "metadata", "annotations", workload.LastApplied))
	live := Must(s.live().MarshalJSON())
	patch := Must(jsonmergepatch.CreateThreeWayJSONMergePatch([]byte(s.live().GetAnnotations()[workload.LastApplied]), Must(sent.MarshalJSON()), live))
	return s.Apply(Patched(s.live(), patch))
}

func TestKubectlApplyWorksAfterARollout(t *testing.T) {
	for _, abort := range []bool{false, true} {
		onEach(t, serverless, func(t *testing.T, platform trial.Platform) {
			s := deployed(t, platform, plainly(platform, 1, 2, "", ""))
			require.NoError(t, s.kubectlApply(plainly(platform, 1, 2, "", "")))
			s.within(3, 2).to(plainly(platform, 2, 2, "", "serviceAccountName: second"))
			if abort {
				s.Policy = s.Policy.PauseAt(50)
				s.runUntil(nil)
				s.Policy = rollout.NewPolicy().Abort()
			}
			s.finish()
			require.NoError(t, s.kubectlApply(plainly(platform, 3, 3, "", "")))
			s.settle()
			pods := s.list("pods")
			require.Len(t, pods, 3)
			assert.Equal(t, [2]any{"model:3", nil}, [2]any{At(pods[0].Object, "spec", "containers", 0, "image"), At(pods[0].Object, "spec", "serviceAccountName")})
			assert.Equal(t, map[string]int{pods[0].GetLabels()[workload.RevisionLabel]: 100}, s.census().Traffic)
		})
	}
}

func TestServerSideApplyIsReported(t *testing.T) {
	for operation, want := range map[string]bool{"Apply": true, "Update": false} {
		first := plainly(trial.Knative, 1, 1, "", "")
		first.Object["metadata"].(map[string]any)["managedFields"] = *Parse[any]("[{manager: kubectl, operation: %s}]", operation)
		assert.Equal(t, want, deployed(t, trial.Knative, first).to(plainly(trial.Knative, 2, 1, "", "")).turn().Findings.Has(rollout.CodeServerSideApply))
	}
}

func TestAFieldThatOnlyTheRevisionGetsByDefault(t *testing.T) {
	s := deployed(t, trial.Knative, plainly(trial.Knative, 1, 2, "", "enableServiceLinks: true"))
	s.within(3, 2).to(plainly(trial.Knative, 2, 2, "", "")).finish()
	assert.Len(t, s.list("revisions"), 2)
}
