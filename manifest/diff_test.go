package manifest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/manifest"
)

func TestDiffTellsWhatRestartsPods(t *testing.T) {
	const knative = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: m, labels: {team: a}},
  spec: {template: {metadata: {annotations: {autoscaling.knative.dev/target: "1.00"}}, spec: {containers: [{image: i, resources: {limits: {cpu: 1000m}}}]}}}}`
	const kserve = `{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, labels: {team: a}},
  spec: {predictor: {minReplicas: 1, containers: [{name: c, image: p}]}, transformer: {containers: [{name: c, image: t}]}}}`
	const deployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: m}, spec: {replicas: 1, selector: {matchLabels: {app: m}},
  template: {metadata: {labels: {app: m}}, spec: {containers: [{name: c, image: i}]}}}}`
	const llm = `{apiVersion: serving.kserve.io/v1alpha2, kind: LLMInferenceService, metadata: {name: m},
  spec: {replicas: 1, model: {uri: "hf://a"}, parallelism: {tensor: 2}, template: {containers: [{name: main}]}}}`
	const jobSet = `{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: m, labels: {team: a}, annotations: {note: a}},
  spec: {replicatedJobs: [{name: w, replicas: 1, template: {spec: {template: {spec: {containers: [{name: c, image: i}]}}}}}]}}`
	const budget = `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: m, labels: {team: a}}, spec: {minAvailable: 1}}`
	for _, tc := range []struct {
		text, old, changed string
		mode               berth.Mode
		field              string
		restarts           []string
	}{
		{knative, `"1.00"`, `"1"`, "", "spec.template.metadata.annotations[autoscaling.knative.dev/target]", []string{"m"}},
		{knative, "1000m", `"1"`, "", "spec.template.spec.containers[0].resources.limits.cpu", nil},
		{knative, "team: a", "team: b", "", "metadata.labels.team", nil},
		{kserve, "image: t", "image: u", "", "spec.transformer.containers[0].image", []string{"transformer"}},
		{kserve, "team: a", "team: b", "", "metadata.labels.team", []string{"predictor", "transformer"}},
		{kserve, "minReplicas: 1", "minReplicas: 2", berth.Serverless, "spec.predictor.minReplicas", []string{"predictor"}},
		{kserve, "minReplicas: 1", "minReplicas: 2", berth.RawDeployment, "spec.predictor.minReplicas", nil},
		{kserve, "minReplicas: 1", "minReplicas: 1, batcher: {}", "", "spec.predictor.batcher", []string{"predictor"}},
		{kserve, "name: m,", "name: m, annotations: {serving.kserve.io/deploymentMode: RawDeployment},", "", "metadata.annotations[serving.kserve.io/deploymentMode]", []string{"predictor", "transformer"}},
		{knative, "spec: {containers", "spec: {timeoutSeconds: 300, containers", "", "spec.template.spec.timeoutSeconds", nil},
		{deployment, "image: i", "image: i, terminationMessagePolicy: File", "", "spec.template.spec.containers[0].terminationMessagePolicy", nil},
		{llm, "hf://a", "hf://b", "", "spec.model.uri", []string{"main"}},
		{llm, "tensor: 2", "tensor: 4", "", "spec.parallelism.tensor", []string{"main"}},
		{llm, "replicas: 1", "replicas: 2", "", "spec.replicas", nil},
		{jobSet, "note: a", "note: b", "", "metadata.annotations.note", nil},
		{jobSet, "replicas: 1", "replicas: 2", "", "spec.replicatedJobs[0].replicas", []string{"w"}},
		{jobSet, "note: a", "note: a, alpha.jobset.sigs.k8s.io/exclusive-topology: rack", "", "metadata.annotations[alpha.jobset.sigs.k8s.io/exclusive-topology]", []string{"w"}},
		{jobSet, "team: a", "team: a, kueue.x-k8s.io/queue-name: q", "", "metadata.labels[kueue.x-k8s.io/queue-name]", []string{"w"}},
		{budget, "team: a", "team: b", "", "metadata.labels.team", nil},
		{deployment, "replicas: 1", "replicas: 2", "", "spec.replicas", nil},
		{deployment, "image: i}", "image: i}, {name: d, image: j}", "", "spec.template.spec.containers[1]", []string{"m"}},
	} {
		before, after := Object("%s", tc.text), Object("%s", strings.Replace(tc.text, tc.old, tc.changed, 1))
		for _, difference := range []manifest.Difference{Must(manifest.Diff(before, after, tc.mode)), Must(manifest.Diff(after, before, tc.mode))} {
			if assert.Len(t, difference.Changes, 1, tc.changed) {
				assert.Equal(t, tc.field, difference.Changes[0].Field)
			}
			assert.ElementsMatch(t, tc.restarts, difference.Restarts, tc.changed)
		}
		Is(t, "{changes: [], restarts: []}", Must(manifest.Diff(after, after.DeepCopy(), tc.mode)))
	}
	_, err := manifest.Diff(Object(deployment), Object(knative), "")
	Invalid(t, err, "apiVersion", "kind")
}
