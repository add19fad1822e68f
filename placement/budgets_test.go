package placement_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
)

const deployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s, namespace: ml}, spec: {selector: {matchLabels: {app: m}},
  template: {metadata: {labels: {app: m, %s}}, spec: {containers: [{name: c}]}}}}`

func budgetsOf(t *testing.T, obj runtime.Object, minAvailable int, related ...runtime.Object) ([]*policyv1.PodDisruptionBudget, []berth.Code) {
	budgets, findings, err := placement.Budgets(obj, Must(placement.NewBudget().MinAvailable(intstr.FromInt(minAvailable)).Build()), berth.Options{Related: related})
	require.NoError(t, err)
	return budgets, Codes(findings)
}

func TestPodsWithABudgetOfTheUsersGetNoOther(t *testing.T) {
	for users, leftOut := range map[string]bool{
		"metadata: {name: own, namespace: ml}, spec: {selector: {matchLabels: {team: a}}}":                               true,
		"metadata: {name: own}, spec: {selector: {matchExpressions: [{key: app, operator: Exists}]}}":                    true,
		"metadata: {name: own, namespace: ml}, spec: {selector: {}}":                                                     true,
		"metadata: {name: m, namespace: ml}, spec: {selector: {matchLabels: {app: other}}}":                              true,
		"metadata: {name: own, namespace: ml}, spec: {selector: {matchLabels: {team: a, app: other}}}":                   false,
		"metadata: {name: own, namespace: ml}, spec: {}":                                                                 false,
		"metadata: {name: m, namespace: web}, spec: {selector: {}}":                                                      false,
		"metadata: {name: m, labels: {berth.berth.github.io/budget-of: m}}, spec: {selector: {matchLabels: {}}}": false,
	} {
		listed := &policyv1.PodDisruptionBudgetList{Items: []policyv1.PodDisruptionBudget{*Parse[policyv1.PodDisruptionBudget]("{%s}", users)}}
		budgets, codes := budgetsOf(t, Object(deployment, "m", "team: a"), 0, listed)
		assert.Equal(t, leftOut, len(budgets) == 0, users)
		assert.Equal(t, leftOut, slices.Contains(codes, placement.CodeBudgetLeftOut), users)
	}
}

func TestABudgetGoesWithItsWorkload(t *testing.T) {
	live := Patched(Object(knativeService, ""), []byte(`{"metadata": {"uid": "u"}, "status": {"latestCreatedRevisionName": "web-blue"}}`))
	budgets, _, err := placement.Budgets(Object(knativeService, "new: label"), Must(placement.NewBudget().MaxUnavailable(intstr.FromInt(1)).Build()), berth.Options{Live: live})
	require.NoError(t, err)
	assert.Equal(t, []metav1.OwnerReference{{APIVersion: "serving.knative.dev/v1", Kind: "Service", Name: "web", UID: "u"}}, budgets[0].OwnerReferences)
	assert.Equal(t, map[string]string{"berth.berth.github.io/budget-of": "web"}, budgets[0].Labels)
}

func TestABudgetCountsFromTheAutoscalersMinimum(t *testing.T) {
	autoscaler := func(target string) runtime.Object {
		return Object("{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: h}, spec: {scaleTargetRef: {kind: Deployment, name: %s}, minReplicas: 3, maxReplicas: 9}}", target)
	}
	_, codes := budgetsOf(t, Object(deployment, "m", ""), 2, autoscaler("m"))
	assert.Empty(t, codes)
	_, codes = budgetsOf(t, Object(deployment, "m", ""), 2, autoscaler("other"))
	assert.Equal(t, []berth.Code{placement.CodeBudgetBlocksEviction}, codes)

	budgets, codes := budgetsOf(t, Object(`{apiVersion: serving.kserve.io/v1alpha2, kind: LLMInferenceService, metadata: {name: m},
  spec: {scaling: {minReplicas: 5, maxReplicas: 6}, parallelism: {data: 2}, worker: {}}}`), 2)
	assert.Empty(t, codes)
	assert.Equal(t, 3, budgets[0].Spec.MaxUnavailable.IntValue())
}

func TestABudgetSelectsNoOtherWorkloadsPods(t *testing.T) {
	job := Object("{apiVersion: batch/v1, kind: CronJob, metadata: {name: j}, spec: {jobTemplate: {spec: {template: {metadata: {labels: {app: m, pool: a}}}}}}}")
	for _, tc := range []struct {
		other runtime.Object
		want  string
	}{
		{Object(deployment, "big", "pool: b"), "app=m,pool notin (b)"},
		{Object(deployment, "big", ""), "app=m,pool"},
		{Object(deployment, "big", "pool: a, gpu: x"), "app=m,!gpu"},
		{job, "app=m,!batch.kubernetes.io/job-name"},
		{Object(deployment, "small", "pool: b"), "app=m"},
	} {
		budgets, _ := budgetsOf(t, Object(deployment, "small", "pool: a"), 0, tc.other)
		assert.Equal(t, tc.want, metav1.FormatLabelSelector(budgets[0].Spec.Selector))
	}
	budgets, codes := budgetsOf(t, Object(deployment, "small", "pool: a"), 0, Object(deployment, "twin", "pool: a"))
	assert.Empty(t, budgets)
	assert.Equal(t, []berth.Code{placement.CodeBudgetLeftOut}, codes)
}
