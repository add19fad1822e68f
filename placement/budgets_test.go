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
		{Object(leaderWorkerSet), "app=m,!leaderworkerset.sigs.k8s.io/name"},
	} {
		budgets, _ := budgetsOf(t, Object(deployment, "small", "pool: a"), 0, tc.other)
		assert.Equal(t, tc.want, metav1.FormatLabelSelector(budgets[0].Spec.Selector))
	}
	budgets, codes := budgetsOf(t, Object(deployment, "small", "pool: a"), 0, Object(deployment, "twin", "pool: a"))
	assert.Empty(t, budgets)
	assert.Equal(t, []berth.Code{placement.CodeBudgetLeftOut}, codes)
}

const usersBudget = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: %s}, spec: {minAvailable: 1, selector: {matchLabels: {%s}}}}"

const leaderWorkerSet = `{apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, metadata: {name: big}, spec: {replicas: 2, leaderWorkerTemplate: {size: 2,
  leaderTemplate: {metadata: {labels: {app: m, pool: a}}, spec: {containers: [{name: c}]}}, workerTemplate: {metadata: {labels: {role: worker}}, spec: {containers: [{name: c}]}}}}}`

func TestAUsersBudgetMaySelectOnAControllersLabels(t *testing.T) {
	const set = "leaderworkerset.sigs.k8s.io/"
	for _, tc := range []struct {
		obj      runtime.Object
		selector string
		leftOut  bool
	}{
		{Object(knativeService, ""), "serving.knative.dev/configuration: web", true},
		{Object(knativeService, ""), "serving.knative.dev/revision: web-00001", true},
		{Object(knativeService, ""), "serving.knative.dev/configuration: other", false},
		{Object(leaderWorkerSet), set + `name: big, ` + set + `worker-index: "0"`, true},
		{Object(leaderWorkerSet), set + `name: other, ` + set + `worker-index: "0"`, false},
		{Object(leaderWorkerSet), "role: worker", true},
		{Object(deployment, "m", ""), "statefulset.kubernetes.io/pod-name: db-0", false},
		{Object(deployment, "m", ""), "app: m, statefulset.kubernetes.io/pod-name: db-0", false},
	} {
		budgets, _ := budgetsOf(t, tc.obj, 0, Object(usersBudget, "own", tc.selector))
		assert.Equal(t, tc.leftOut, len(budgets) == 0, tc.selector)
	}
}

func TestAnEarlierBudgetIsMendedOrNamed(t *testing.T) {
	small, large := Object(deployment, "small", "pool: a"), Object(deployment, "large", "pool: b")
	unlabelled := []runtime.Object{Object(usersBudget, "small", "app: m"), Object(usersBudget, "large", "app: m")}
	budgets, _ := budgetsOf(t, small, 1, append(unlabelled, large)...)
	require.Len(t, budgets, 1)
	assert.Equal(t, "app=m,pool notin (b)", metav1.FormatLabelSelector(budgets[0].Spec.Selector))

	options := berth.Options{Related: []runtime.Object{budgets[0], Object(usersBudget, "mine", "pool: a")}}
	budgets, findings, err := placement.Budgets(small, Must(placement.NewBudget().MinAvailable(intstr.FromInt(0)).Build()), options)
	require.NoError(t, err)
	assert.Empty(t, budgets)
	assert.Equal(t, "delete the PodDisruptionBudget small", findings[0].Cure)

	budgets, _ = budgetsOf(t, small, 1)
	budgets, codes := budgetsOf(t, small, 1, budgets[0], Object(usersBudget, "alike", "app: m"))
	assert.Empty(t, budgets)
	assert.Equal(t, []berth.Code{placement.CodeBudgetLeftOut}, codes)
}

func TestWorkloadsOfOneNameGetABudgetEach(t *testing.T) {
	service, plain := Object(knativeService, ""), Object(deployment, "web", "")
	ofService, _ := budgetsOf(t, service, 0, service, plain)
	ofPlain, _ := budgetsOf(t, plain, 0, service, plain)
	assert.Equal(t, []string{"web-service", "web-deployment"}, []string{ofService[0].Name, ofPlain[0].Name})

	later, _ := budgetsOf(t, plain, 0, ofPlain[0])
	assert.Equal(t, "web-deployment", later[0].Name, "the name outlasts its cause")
	first, _ := budgetsOf(t, plain, 0)
	later, _ = budgetsOf(t, plain, 0, first[0], service)
	assert.Equal(t, "web", later[0].Name, "a budget that is there keeps its name")
	set := Object(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: web, namespace: ml}, spec: {selector: {matchLabels: {app: m, role: db}},
  template: {metadata: {labels: {app: m, role: db}}, spec: {containers: [{name: c}]}}}}`)
	later, _ = budgetsOf(t, set, 0, first[0], plain)
	assert.Equal(t, "web-statefulset", later[0].Name, "though the other's selects its pods")
}

func TestAFaultyObjectFailsOnlyItsOwnWorkload(t *testing.T) {
	const autoscaler = `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: h}, spec: {scaleTargetRef: {kind: Deployment, name: %s}, minReplicas: "${MIN}"}}`
	budgets, _ := budgetsOf(t, Object(deployment, "m", ""), 0, Object(autoscaler, "other"), Object(usersBudget, "bad", "app: [m]"))
	assert.Len(t, budgets, 1)
	_, err := placement.Roles(Object(deployment, "m", ""), berth.Options{Related: []runtime.Object{Object(autoscaler, "m")}})
	Invalid(t, err, "options.Related[HorizontalPodAutoscaler].spec.minReplicas")
}
