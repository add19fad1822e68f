package cluster_test

import (
	"cmp"
	"fmt"
	"math/rand"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/placement"
)

// chooser mostly picks a good value, and now and then a bad one.
type chooser struct{ *rand.Rand }

func (c chooser) pick(good []string, bad ...string) string {
	if len(bad) > 0 && c.Intn(12) == 0 {
		return bad[c.Intn(len(bad))]
	}
	return good[c.Intn(len(good))]
}

func (c chooser) constraint() string {
	return "{" + strings.Join(slices.DeleteFunc([]string{
		"maxSkew: " + c.pick([]string{"1", "7"}, "0", "-1"),
		"topologyKey: " + c.pick([]string{"rack", "zone", "pool", "kubernetes.io/hostname"}, "''", "not a key"),
		"whenUnsatisfiable: " + c.pick([]string{"DoNotSchedule", "ScheduleAnyway"}, "''", "Never"),
		c.pick([]string{"", "", "", "minDomains: 1"}, "minDomains: 0"),
		c.pick([]string{"", "nodeTaintsPolicy: Honor", "nodeAffinityPolicy: Ignore"}, "nodeTaintsPolicy: honor"),
		c.pick([]string{"", "", "matchLabelKeys: [tier]", "matchLabelKeys: [pod-template-hash]"}, "matchLabelKeys: [tier, tier]", "matchLabelKeys: [app]", "matchLabelKeys: ['a b']"),
		c.pick([]string{"", "labelSelector: {}", "labelSelector: {matchLabels: {tier: a}}", "labelSelector: {matchExpressions: [{key: team, operator: DoesNotExist}]}"},
			"labelSelector: {matchExpressions: [{key: team, operator: In}]}", "labelSelector: {matchLabels: {team: 'a b'}}", "labelSelector: {matchExpressions: [{key: team, operator: Gt, values: ['1']}]}"),
	}, func(part string) bool { return part == "" }), ", ") + "}"
}

func TestSpreadValidationAgreesWithTheAPIServer(t *testing.T) {
	s, c := newSandbox(t).addGPUs(0), chooser{rand.New(rand.NewSource(1))}
	labels := map[string]string{"app": "mine", "tier": "a", "pod-template-hash": "h"}
	accepted, refused := 0, 0
	for range 400 {
		text := c.constraint() + c.pick([]string{"", ", " + c.constraint()})
		pod := parse[corev1.Pod](s, "metadata: {name: p}\nspec: {"+server+", topologySpreadConstraints: [%s]}", text)
		pod.Labels = labels
		spread, err := placement.NewSpread().Add(pod.Spec.TopologySpreadConstraints...).Build()
		if err == nil {
			pod.Spec.TopologySpreadConstraints = must(spread.Constraints(must(placement.KnativeService("s").Build())))
			require.NoError(t, kube.Create(t.Context(), pod, client.DryRunAll), text)
			accepted++
			if accepted%25 == 0 {
				service := s.manifest(ksvcHead+"metadata: {name: s%d}\nspec: {template: {metadata: {labels: {tier: a}}, spec: {"+server+"}}}", accepted)
				s.create(s.place(service, nil, spread))
				s.awaitReady(1, map[string]string{"serving.knative.dev/service": service.GetName()})
			}
			continue
		}
		refused++
		for i := range pod.Spec.TopologySpreadConstraints {
			constraint := &pod.Spec.TopologySpreadConstraints[i]
			constraint.LabelSelector = metav1.CloneSelectorAndAddLabel(cmp.Or(constraint.LabelSelector, &metav1.LabelSelector{}), "app", "mine")
		}
		if kube.Create(t.Context(), pod, client.DryRunAll) == nil {
			// The one way in which we are stricter: no node can carry such a key.
			assert.Contains(t, text, "not a key", "%v", err)
		}
	}
	assert.Greater(t, min(accepted, refused), 100)
}

func TestNameValidationAgreesWithKnative(t *testing.T) {
	s, c := newSandbox(t), chooser{rand.New(rand.NewSource(2))}
	verdicts := map[bool]int{}
	for range 120 {
		name := c.pick([]string{"a", "a-1"}, "1", "A", "a.b", "-") + strings.Repeat("b", []int{1, 55, 60, 61, 62}[c.Intn(5)]) + c.pick([]string{"", "0"}, "-")
		revision := c.pick([]string{"", name + "-0", name + "-blue"}, "other-0", name, name+"-")
		service := s.manifest(ksvcHead+"metadata: {name: %q}\nspec: {template: {metadata: {name: %q}, spec: {"+server+"}}}", name, revision)
		_, ours := placement.Apply(service, byApp, berth.Options{})
		theirs := kube.Create(t.Context(), service, client.DryRunAll)
		assert.Equal(t, theirs == nil, ours == nil, "%s %s: %v; %v", name, revision, theirs, ours)
		verdicts[ours == nil]++
	}
	assert.Greater(t, min(verdicts[true], verdicts[false]), 20)
}

func TestKServeAcceptsANameThatWeRefuseAndStartsNoPod(t *testing.T) {
	s := newSandbox(t).addGPUs(0)
	service := s.manifest(isvcHead+"metadata: {name: %s, annotations: {"+rawMode+"}}\nspec: {predictor: {"+server+"}}", strings.Repeat("a", 49))
	_, err := placement.InferenceService(service.GetName()).RawDeployment().Build()
	require.Error(t, err)
	s.create(service)
	s.holds(func(c assert.TestingT) {
		var events corev1.EventList
		assert.NoError(c, kube.List(t.Context(), &events, client.InNamespace(s.namespace)))
		assert.Contains(c, fmt.Sprint(events.Items), "63")
		assert.Empty(c, s.pods(nil))
	})
}

func TestColocationValidationAgreesWithJobSet(t *testing.T) {
	s, c := newSandbox(t).addRacks(0, "xa"), chooser{rand.New(rand.NewSource(3))}
	racks, selector := gang.Colocate("rack"), metav1.LabelSelector{MatchLabels: map[string]string{"kind": "noisy"}}
	builders := []gang.ColocationBuilder{
		racks, racks.Exclusive(), racks.Exclusive().BestEffort(), racks.Within("zone").ExclusiveAt("zone"), racks.WholeJobSet().Exclusive(),
		racks.ExclusiveAgainst(selector, &selector), racks.OnePodPerNode(), racks.WholeJobSet().BestEffort().OnePodPerNode(),
	}
	accepted, refused := 0, 0
	for i := range 120 {
		name := fmt.Sprintf("%s%03d%s", c.pick([]string{"j"}, "1", "a.b"), i, strings.Repeat("a", []int{0, 39, 40, 41, 42}[c.Intn(5)]))
		jobSet := s.jobSet(name, job{c.pick([]string{"workers"}, "Workers", "w_1"), []int{1, 2, 11}[c.Intn(3)], []int{1, 2, 11}[c.Intn(3)], 0, 0, ""})
		jobSet.Namespace = c.pick([]string{"", s.namespace})
		_, ours := gang.Apply(jobSet, must(builders[i%len(builders)].Build()), berth.Options{})
		jobSet.Namespace = s.namespace
		theirs := kube.Create(t.Context(), jobSet.DeepCopy(), client.DryRunAll)
		require.Equal(t, theirs == nil, ours == nil, "%s: %v; %v", name, theirs, ours)
		if ours != nil {
			refused++
			continue
		}
		// Only a pod shows whether matchLabelKeys clashes with the selector.
		if spec := jobSet.Spec.ReplicatedJobs[0]; spec.Replicas**spec.Template.Spec.Parallelism <= 4 {
			accepted++
			s.create(jobSet)
			s.eventually(func(c assert.TestingT) {
				assert.Len(c, s.pods(map[string]string{jobSetLabel: name}), int(spec.Replicas**spec.Template.Spec.Parallelism))
			})
		}
	}
	assert.Greater(t, min(accepted, refused), 20)
}

func TestJobSetAcceptsAJobThatWeRefuseAndCreatesNoPod(t *testing.T) {
	s := newSandbox(t).addRacks(0, "xa")
	jobSet := s.jobSet("train", job{"w", 1, 2, 0, 0, ""})
	jobSet.Spec.ReplicatedJobs[0].Template.Spec.Completions = nil
	_, err := gang.Apply(jobSet, must(gang.Colocate("rack").Build()), berth.Options{})
	require.ErrorContains(t, err, "completions")
	s.create(jobSet)
	s.holds(func(c assert.TestingT) { assert.Empty(c, s.pods(nil)) })
}
