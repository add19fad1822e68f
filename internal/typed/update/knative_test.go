package update_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	"knative.dev/serving/pkg/reconciler/revision/resources/names"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout"
)

// Whole rollouts are tested on the real controllers, in internal/e2e. These tests fix the writes.
const (
	service = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: m, namespace: ml, %s},
  spec: {template: {metadata: {annotations: {autoscaling.knative.dev/min-scale: "%d"}}, spec: {containers: [{image: %s, resources: {limits: {nvidia.com/gpu: %d}}}]}}, %s}, %s}`
	serving = `status: {observedGeneration: 1, latestCreatedRevisionName: m-00001, latestReadyRevisionName: m-00001,
  traffic: [{revisionName: m-00001, percent: 100}], conditions: [{type: RoutesReady, status: "True"}]}`
	labels   = "namespace: ml, labels: {serving.knative.dev/service: m, serving.knative.dev/revision: m-00001, serving.knative.dev/configurationGeneration: '1'}"
	holder   = `{apiVersion: %s, kind: %s, metadata: {name: m-00001, uid: u, resourceVersion: "%d", ` + labels + `, annotations: {%s}}, spec: {containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]}}`
	pod      = `{apiVersion: v1, kind: Pod, metadata: {` + labels + `}, spec: {containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]}, status: {conditions: [{type: Ready, status: "True"}]}}`
	unpinned = `autoscaling.knative.dev/minScale: "1"`
	pinned   = `autoscaling.knative.dev/min-scale: "1", autoscaling.knative.dev/max-scale: "1"`
)

func desired(replicas, gpus int) *servingv1.Service {
	return Parse[servingv1.Service](service, "", replicas, "v2", gpus, "", "")
}

// knativeCluster returns a service that runs one pod, as typed and as unstructured objects.
func knativeCluster(bounds string) (typed, loose []runtime.Object) {
	texts := []string{
		fmt.Sprintf(service, `generation: 1, resourceVersion: "5"`, 1, "v1", 1, "", serving),
		fmt.Sprintf(holder, "serving.knative.dev/v1", "Revision", 6, bounds),
		fmt.Sprintf(holder, "autoscaling.internal.knative.dev/v1alpha1", "PodAutoscaler", 7, bounds), pod,
	}
	for _, text := range texts {
		loose = append(loose, Object("%s", text))
	}
	return []runtime.Object{
		Parse[servingv1.Service]("%s", texts[0]), Parse[servingv1.RevisionList]("items: [%s]", texts[1]),
		Parse[autoscalingv1alpha1.PodAutoscaler]("%s", texts[2]), Parse[corev1.PodList]("items: [%s]", pod),
	}, loose
}

var twoPods = trial.Options{SkipRoom: true, Capacity: rollout.PodCapacity(2)}

func TestTheOldRevisionIsHeldWhereKnativeReadsIt(t *testing.T) {
	for version, want := range map[berth.Version]string{
		{}:                    "/apis/serving.knative.dev/v1/namespaces/ml/revisions/m-00001",
		{Major: 1, Minor: 20}: "/apis/autoscaling.internal.knative.dev/v1alpha1/namespaces/ml/podautoscalers/m-00001",
	} {
		typed, loose := knativeCluster(unpinned)
		options := trial.Options{SkipRoom: true, Capacity: rollout.PodCapacity(2), Cluster: berth.Cluster{Knative: berth.Knative{Version: version}}}
		turn := Must(trial.Next(desired(2, 1), typed, rollout.Policy{}, options))
		assert.Equal(t, turn, Must(trial.Next(Object(service, "", 2, "v2", 1, "", ""), loose, rollout.Policy{}, options)))
		require.Len(t, turn.Writes, 1)
		assert.Equal(t, want, turn.Writes[0].Path())
		assert.NotEmpty(t, At(Parse[any]("%s", turn.Writes[0].Body), "metadata", "resourceVersion"))
		Is(t, `{autoscaling.knative.dev/minScale: null, `+pinned+`, autoscaling.knative.dev/initial-scale: "1",
  autoscaling.knative.dev/berth-unpinned: '{"v":1,"data":{"replicas":1,"annotations":{"autoscaling.knative.dev/minScale":"1"}}}'}`,
			At(Parse[any]("%s", turn.Writes[0].Body), "metadata", "annotations"))
	}
}

func TestTheNewRevisionIsBornParkedAndWithoutTraffic(t *testing.T) {
	typed, _ := knativeCluster(pinned)
	given := desired(2, 1)
	turn := Must(trial.Next(given, typed, rollout.Policy{}, twoPods))
	assert.Equal(t, desired(2, 1), given)
	patch := Parse[any]("%s", turn.Writes[0].Body)
	assert.Equal(t, "5", At(patch, "metadata", "resourceVersion"))
	assert.Equal(t, "90518e94e8b5", At(patch, "spec", "template", "metadata", "annotations", "berth.berth.github.io/goal"), "another digest would roll every service out again")
	assert.Equal(t, "2", At(patch, "spec", "template", "metadata", "annotations", "autoscaling.knative.dev/min-scale"), "the spec is true from the start")
	require.Equal(t, "[PATCH services/m POST deployments/m-00002-deployment]", fmt.Sprint(turn.Writes), "a placeholder that came first could park another's revision")
	assert.True(t, turn.Writes[1].Optional)
	Is(t, "0", At(Parse[any]("%s", turn.Writes[1].Body), "spec", "replicas"))
	Is(t, "[{revisionName: m-00001, latestRevision: false, percent: 100}, {latestRevision: true, percent: 0}]", At(patch, "spec", "traffic"))
	assert.Equal(t, "[1/1@0 1/1@100 0/1@100 0/2@100]", fmt.Sprint(Must(trial.Preview(given, typed, rollout.Policy{}, twoPods)).Stages()))
}

func TestQuotaLessWhatOthersUse(t *testing.T) {
	typed, _ := knativeCluster(pinned)
	observed := append(slices.Clone(typed), Parse[corev1.ResourceQuota]("{metadata: {namespace: ml}, spec: {hard: {requests.nvidia.com/gpu: 3}}}"),
		Parse[corev1.Pod]("%s", strings.NewReplacer("service: m", "service: other", "m-00001", "other-00001").Replace(pod)), Parse[corev1.Pod]("%s", strings.Replace(pod, "ml", "elsewhere", 1)))
	turn := Must(trial.Next(desired(1, 2), observed, rollout.Policy{}, trial.Options{}))
	assert.Contains(t, turn.Step.String(), "nvidia.com/gpu: needs 3, has 2 in the quota")
	assert.Empty(t, turn.Writes)
}

func TestWhatWouldFightTheRolloutIsReportedFirst(t *testing.T) {
	typed, _ := knativeCluster(unpinned)
	turn := Must(trial.Next(desired(1, 1), typed, rollout.Policy{}, trial.Options{Cluster: berth.Cluster{Knative: berth.Knative{Autoscaler: map[string]string{"enable-scale-to-zero": "false"}}}}))
	assert.True(t, turn.Findings.Has(rollout.CodeOldRevisionStopped))

	const duration = "serving.knative.dev/rollout-duration"
	for field, tc := range map[string]struct {
		metadata, spec string
		options        trial.Options
		extra          runtime.Object
	}{
		"metadata.annotations[" + duration + "]": {metadata: "annotations: {" + duration + ": 60s}"},
		"config-network[rollout-duration]":       {options: trial.Options{Cluster: berth.Cluster{Knative: berth.Knative{Network: map[string]string{"rollout-duration": "30"}}}}},
		"spec.traffic[0].revisionName":           {spec: "traffic: [{revisionName: m-00001, percent: 100}]"},
		"options.Capacity":                       {options: trial.Options{SkipRoom: true, Capacity: rollout.PodCapacity(-1)}},
		"options.Replaces":                       {options: trial.Options{Replaces: "m"}},
		"observed[4].kind":                       {extra: Parse[corev1.Secret]("metadata: {namespace: ml}")},
	} {
		_, err := trial.Next(Object(service, tc.metadata, 1, "v2", 1, tc.spec, ""), append(slices.Clone(typed), tc.extra), rollout.Policy{}, tc.options)
		Invalid(t, err, field)
	}
}

func TestTagsKeepAnAddress(t *testing.T) {
	typed, _ := knativeCluster(pinned)
	wanted := Object(service, "", 1, "v2", 1, "traffic: [{latestRevision: true, percent: 100, tag: prod}, {latestRevision: true, percent: 0, tag: beta}]", "")
	Is(t, `[{revisionName: m-00001, latestRevision: false, percent: 100}, {latestRevision: true, percent: 0},
  {revisionName: m-00001, latestRevision: false, percent: 0, tag: prod}, {revisionName: m-00001, latestRevision: false, percent: 0, tag: beta}]`,
		At(Parse[any]("%s", Must(trial.Next(wanted, typed, rollout.Policy{}, twoPods)).Writes[0].Body), "spec", "traffic"))
}

func TestATakenRevisionNameIsRefused(t *testing.T) {
	typed, _ := knativeCluster(unpinned)
	wanted := desired(1, 1)
	wanted.Spec.Template.Name = "m-00001"
	_, err := trial.Next(wanted, typed, rollout.Policy{}, twoPods)
	Invalid(t, err, "spec.template.metadata.name")
}

func TestAPauseOnAServiceAtZeroNeedsRoomForAnOldPod(t *testing.T) {
	typed, _ := knativeCluster("")
	pause := Must(rollout.NewPolicy().PauseAt(10).AllowDowntime().Build())
	assert.Equal(t, "[1/1@0 1/1@10 1/1@100 0/1@100]", fmt.Sprint(Must(trial.Preview(desired(1, 1), typed[:3], pause, twoPods)).Stages()))
	turn := Must(trial.Next(desired(1, 1), typed[:3], pause, trial.Options{Capacity: rollout.PodCapacity(1)}))
	assert.Equal(t, "blocked: no safe rollout from 1 to 1 replicas: pods: needs 2, has 1", turn.Step.String())
}

func TestAReplacedServiceOutlivesItsFailedRevision(t *testing.T) {
	_, loose := knativeCluster(pinned)
	loose[0] = Object(service, `generation: 1, resourceVersion: "5"`, 1, "v1", 1, "", strings.Replace(serving, "m-00001", "m-00002", 1))
	loose = append(loose, Object(strings.ReplaceAll(holder, "m-00001", "m-00002"), "serving.knative.dev/v1", "Revision", 8, unpinned))
	wanted := desired(1, 1)
	wanted.Name = "n"
	turn := Must(trial.Next(wanted, loose, rollout.Policy{}, trial.Options{SkipRoom: true, Capacity: rollout.PodCapacity(2), Replaces: "m"}))
	assert.Equal(t, "[PATCH revisions/m-00002]", fmt.Sprint(turn.Writes))
}

func TestAPlaceholderHasTheNameOfTheRevisionsDeployment(t *testing.T) {
	typed, _ := knativeCluster(pinned)
	for _, name := range []string{"m-blue", "m-" + strings.Repeat("b", 50), "m-" + strings.Repeat("b", 51), "m-" + strings.Repeat("b", 61)} {
		wanted := desired(2, 1)
		wanted.Spec.Template.Name = name
		turn := Must(trial.Next(wanted, typed, rollout.Policy{}, twoPods))
		require.Len(t, turn.Writes, 2)
		assert.Equal(t, names.Deployment(&servingv1.Revision{ObjectMeta: metav1.ObjectMeta{Name: name}}), turn.Writes[1].Name)
	}
	assert.Len(t, Must(trial.Next(desired(1, 1), typed, rollout.Policy{}, twoPods)).Writes, 1, "one pod fits from the start")
}

func TestAServiceThatSplitsItsTrafficIsNotReplaced(t *testing.T) {
	_, loose := knativeCluster(pinned)
	loose[0] = Object(service, "", 1, "v1", 1, "", strings.Replace(serving, "percent: 100}", "percent: 60}, {revisionName: m-00002, percent: 40}", 1))
	wanted := desired(1, 1)
	wanted.Name = "n"
	_, err := trial.Next(wanted, loose, rollout.Policy{}, trial.Options{Replaces: "m"})
	Invalid(t, err, "options.Replaces")
}

func TestAnAbortIsNotDoneUntilKnativeHasTakenTheOldRevisionBack(t *testing.T) {
	for latest, want := range map[string]rollout.Action{"m-00002": rollout.ActionWait, "m-00001": rollout.ActionDone} {
		_, loose := knativeCluster(unpinned)
		live := Parse[servingv1.Service](service, `generation: 1, resourceVersion: "5"`, 1, "v1", 1, "", serving)
		live.Status.LatestCreatedRevisionName, live.Spec.Template.Name = latest, "m-00001"
		live.Spec.Template.Annotations["berth.berth.github.io/adoption"] = `{"v":1,"data":{"revision":"m-00001","generation":3}}`
		live.Spec.Traffic = Parse[servingv1.RouteSpec]("traffic: [{latestRevision: true, percent: 100}]").Traffic
		loose[0] = live
		assert.Equal(t, want, Must(trial.Next(desired(1, 1), loose, Must(rollout.NewPolicy().Abort().Build()), twoPods)).Step.Action, latest)
	}
}

func TestErrorsNameWhatTheCallerPassed(t *testing.T) {
	typed, _ := knativeCluster(pinned)
	inverted := desired(4, 1)
	inverted.Spec.Template.Annotations["autoscaling.knative.dev/max-scale"] = "2"
	const annotations = "spec.template.metadata.annotations"
	for field, tc := range map[string]struct {
		wanted  *servingv1.Service
		policy  rollout.PolicyBuilder
		options trial.Options
	}{
		annotations + "[autoscaling.knative.dev/max-scale]": {wanted: inverted},
		annotations + "[autoscaling.knative.dev/min-scale]": {wanted: desired(200_000, 1)},
		"options.Now":      {wanted: desired(1, 1), policy: rollout.NewPolicy().Deadline(time.Unix(1, 0))},
		"options.Replaces": {wanted: desired(1, 1), options: trial.Options{NewPercent: 5}},
	} {
		_, err := trial.Next(tc.wanted, typed, Must(tc.policy.Build()), tc.options)
		Invalid(t, err, field)
		_, err = trial.Preview(tc.wanted, typed, Must(tc.policy.Build()), tc.options)
		Invalid(t, err, field)
	}
	_, err := trial.Preview(desired(1, 1), typed, Must(rollout.NewPolicy().Abort().Build()), twoPods)
	Invalid(t, err, "policy")
}

func TestACapacityThatLimitsNothingIsReported(t *testing.T) {
	typed, _ := knativeCluster(pinned)
	for name, want := range map[string][]berth.Code{"gpu": {rollout.CodeCapacityUnused}, "limits.nvidia.com/gpu": nil, "pods": nil} {
		turn := Must(trial.Next(desired(1, 1), typed, rollout.Policy{}, trial.Options{SkipRoom: true, Capacity: Resources(name, "1")}))
		assert.Equal(t, append([]berth.Code{rollout.CodeNotRecorded}, want...), Codes(turn.Findings), name)
		assert.Equal(t, want == nil, turn.Step.Action == rollout.ActionBlocked, name)
	}
}

func TestAPodInTwoListsCountsOnce(t *testing.T) {
	typed, _ := knativeCluster(pinned)
	typed[3].(*corev1.PodList).Items[0].Name = "m-00001-a"
	assert.Equal(t, rollout.ActionCreate, Must(trial.Next(desired(1, 1), append(typed, typed...), rollout.Policy{}, twoPods)).Step.Action)
}

func TestSpreadPlacedWithoutTheLiveServiceIsRefused(t *testing.T) {
	typed, _ := knativeCluster(pinned)
	next := func(live runtime.Object) error {
		wanted := desired(1, 1)
		Must(placement.Apply(wanted, Must(placement.NewSpread().SelectBy(placement.ByApp).Require("zone", 1).Build()), berth.Options{Live: live}))
		_, err := trial.Next(wanted, typed, rollout.Policy{}, twoPods)
		return err
	}
	Invalid(t, next(nil), "spec.template.spec.topologySpreadConstraints")
	assert.NoError(t, next(typed[0]))
}
