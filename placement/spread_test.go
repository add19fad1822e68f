package placement_test

import (
	"fmt"
	"math/rand"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
)

const (
	hard  = "maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, "
	first = "topologySpreadConstraints[0]"
)

var (
	web   = Must(ksvc("web").Labels(map[string]string{"tier": "1"}).Build())
	zones = placement.NewSpread().Require("zone", 1)
)

func constraints(text string) []corev1.TopologySpreadConstraint {
	return *Parse[[]corev1.TopologySpreadConstraint]("[%s]", text)
}

func spreadOf(text string) placement.SpreadBuilder {
	return placement.NewSpread().Add(constraints(text)...)
}

func TestConstraintsKeepTheirOrderAndSelectors(t *testing.T) {
	spread := Must(spreadOf(`{`+hard+`minDomains: 2, nodeTaintsPolicy: Honor, labelSelector: {}},
  {maxSkew: 2, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, matchLabelKeys: [k], labelSelector: {matchLabels: {tier: "1"}, matchExpressions: [{key: app, operator: Exists}]}}`).
		Prefer("host", 3).Build())
	Is(t, `[{`+hard+`minDomains: 2, nodeTaintsPolicy: Honor, labelSelector: {matchLabels: {app: web-00001}}},
  {maxSkew: 2, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, matchLabelKeys: [k], labelSelector: {matchLabels: {tier: "1", app: web-00001}, matchExpressions: [{key: app, operator: Exists}]}},
  {maxSkew: 3, topologyKey: host, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: web-00001}}}]`, Must(spread.Constraints(web)))
	assert.Empty(t, spread.Review(web))
	assert.Nil(t, Must(placement.Spread{}.Constraints(web)))
}

func TestBuildChecksKubernetesRules(t *testing.T) {
	for text, field := range map[string]string{
		"{topologyKey: zone, whenUnsatisfiable: DoNotSchedule}":                             ".maxSkew",
		"{maxSkew: 1, whenUnsatisfiable: DoNotSchedule}":                                    ".topologyKey",
		"{maxSkew: 1, topologyKey: zone}":                                                   ".whenUnsatisfiable",
		"{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, minDomains: 2}": ".minDomains",
		"{" + hard + "nodeAffinityPolicy: honor}":                                           ".nodeAffinityPolicy",
		"{" + hard + "matchLabelKeys: [app]}":                                               ".matchLabelKeys[0]",
		"{" + hard + "matchLabelKeys: [k, k]}":                                              ".matchLabelKeys[1]",
		"{" + hard + "matchLabelKeys: [k], labelSelector: {matchLabels: {k: v}}}":           ".matchLabelKeys[0]",
		"{" + hard + "labelSelector: {matchLabels: {k: " + a(64) + "}}}":                    ".labelSelector.matchLabels[k]",
		"{" + hard + "labelSelector: {matchExpressions: [{key: k, operator: In}]}}":         ".labelSelector.matchExpressions[0].values",
	} {
		_, err := spreadOf(text).Build()
		Invalid(t, err, first+field)
	}
	_, err := zones.Prefer("zone", 1).Require("zone", 2).Build()
	Invalid(t, err, "topologySpreadConstraints[2]")
	assert.ErrorContains(t, err, first)
	_, err = Must(spreadOf("{" + hard + "minDomains: 2}").SelectBy(placement.ByStableLabels).Build()).On(OnKubernetes(26))
	Invalid(t, err, "selectBy", first+".minDomains")
}

func TestSelectorsThatCannotOrMayNotMatch(t *testing.T) {
	stable := placement.ByStableLabels
	for _, tc := range []struct {
		by            placement.SelectBy
		text, refused string
	}{
		{"", "labelSelector: {matchLabels: {app: other}}", ".labelSelector.matchLabels[app]"},
		{"", "labelSelector: {matchExpressions: [{key: app, operator: NotIn, values: [web-00001]}]}", ".labelSelector.matchExpressions[0]"},
		{stable, "matchLabelKeys: [serving.knative.dev/service]", ".matchLabelKeys[0]"},
		{stable, "labelSelector: {matchExpressions: [{key: serving.knative.dev/revision, operator: Exists}]}", ".labelSelector"},
		{"", "labelSelector: {matchLabels: {team: a}}", ""},
		{"", `labelSelector: {matchLabels: {tier: "2"}}`, ""},
		{"", "labelSelector: {matchLabels: {pod-template-hash: abc}}", ""},
		{stable, "labelSelector: {matchLabels: {app: other}}", ""},
	} {
		spread := Must(spreadOf("{" + hard + tc.text + "}").SelectBy(tc.by).Build())
		_, err := spread.Constraints(web)
		template := &corev1.PodTemplateSpec{}
		findings, applyErr := spread.Apply(template, web)
		assert.Equal(t, err, applyErr)
		if tc.refused != "" {
			Invalid(t, err, first+tc.refused)
			assert.Zero(t, *template)
		} else {
			assert.Equal(t, []berth.Code{placement.CodeSelectorMayMatchNothing}, Codes(findings), tc.text)
			assert.Equal(t, findings, spread.Review(web))
		}
	}
}

func TestApplyKeepsTheWorkloadsOwnAndUpdatesOurs(t *testing.T) {
	const own = `{maxSkew: 5, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {tier: "1"}}}`
	soft := func(key string, skew, generation int) string {
		return fmt.Sprintf("{maxSkew: %d, topologyKey: %s, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: web-%05d}}}", skew, key, generation)
	}
	template := &corev1.PodTemplateSpec{}
	template.Spec.TopologySpreadConstraints = constraints(own + ", {maxSkew: 7, topologyKey: bare, whenUnsatisfiable: ScheduleAnyway}")
	apply := func(b placement.SpreadBuilder, generation int64) []berth.Code {
		return Codes(Must(Must(b.Build()).Apply(template, Must(ksvc("web").Labels(map[string]string{"tier": "1"}).Generation(generation).Build()))))
	}

	assert.Equal(t, []berth.Code{placement.CodeConstraintOverridden}, apply(zones.Prefer("host", 1).Prefer("rack", 1), 1))
	assert.Equal(t, constraints(own+","+soft("bare", 7, 1)+","+soft("host", 1, 1)+","+soft("rack", 1, 1)), template.Spec.TopologySpreadConstraints)

	template.Spec.TopologySpreadConstraints[3].MaxSkew = 9
	assert.Empty(t, apply(placement.NewSpread().Prefer("host", 2), 2))
	assert.Equal(t, constraints(own+","+soft("bare", 7, 2)+","+soft("host", 2, 2)+","+soft("rack", 9, 2)), template.Spec.TopologySpreadConstraints, "an edit stays, and its label follows")

	template.Spec.TopologySpreadConstraints[3].LabelSelector.MatchLabels["app"] = "web-00007"
	assert.Equal(t, []berth.Code{placement.CodeSelectorMayMatchNothing}, apply(placement.NewSpread(), 3))
	assert.Equal(t, constraints(own+","+soft("bare", 7, 3)+","+soft("rack", 9, 7)), template.Spec.TopologySpreadConstraints)
}

func randomSpread(random *rand.Rand) placement.Spread {
	extras := []string{"", "labelSelector: {}", "minDomains: 2, nodeAffinityPolicy: Ignore, nodeTaintsPolicy: Honor", "matchLabelKeys: [k]", "labelSelector: {matchLabels: {x: p}}",
		"labelSelector: {matchLabels: {z: q}, matchExpressions: [{key: e, operator: In, values: [p, q]}]}"}
	b := placement.NewSpread().SelectBy([]placement.SelectBy{placement.ByApp, placement.ByStableLabels}[random.Intn(2)])
	for _, key := range random.Perm(5)[:random.Intn(5)] {
		b = b.Add(constraints(fmt.Sprintf("{maxSkew: %d, topologyKey: k%d, whenUnsatisfiable: DoNotSchedule, %s}", 1+random.Intn(2), key, extras[random.Intn(len(extras))]))...)
	}
	return Must(b.Build())
}

func randomPods(random *rand.Rand) placement.Pods {
	generation := 1 + random.Int63n(3)
	return Must([]builder{ksvc("s").Generation(generation), ksvc("s").Labels(app("mine")), isvc("m").RawDeployment(), isvc("m").Serverless().Labels(app("mine"))}[random.Intn(4)].Build())
}

func TestApplyDependsOnlyOnTheLastSettings(t *testing.T) {
	random, template := rand.New(rand.NewSource(1)), &corev1.PodTemplateSpec{}
	for range 500 {
		spread, pods, fresh := randomSpread(random), randomPods(random), &corev1.PodTemplateSpec{}
		Must(spread.Apply(fresh, pods))
		require.Equal(t, Must(spread.Constraints(pods)), fresh.Spec.TopologySpreadConstraints)
		for range 2 {
			Must(spread.Apply(template, pods))
			require.Equal(t, At(fresh), At(template))
		}
	}
}

func spoil(list []corev1.TopologySpreadConstraint, foreign map[string]string) {
	for i := range list {
		c := &list[i]
		c.LabelSelector.MatchLabels["spoilt"], c.MatchLabelKeys = "x", append(c.MatchLabelKeys, "spoilt")
		c.LabelSelector.MatchLabels = foreign
		for _, expression := range c.LabelSelector.MatchExpressions {
			expression.Values[0] = "spoilt"
		}
		if c.MinDomains != nil {
			*c.MinDomains, *c.NodeAffinityPolicy, *c.NodeTaintsPolicy = 0, "", ""
		}
	}
}

func TestNothingAliases(t *testing.T) {
	random, buffer, foreign := rand.New(rand.NewSource(2)), new(placement.Buffer), map[string]string{"mine": "alone"}
	for range 500 {
		spread, pods := randomSpread(random), randomPods(random)
		kept := Must(spread.Constraints(pods))
		want := At(kept)
		spoil(Must(spread.Constraints(pods)), foreign)
		for range 2 {
			reused := Must(spread.ConstraintsInto(buffer, pods))
			require.Equal(t, want, At(reused))
			spoil(reused, foreign)
		}
		require.Equal(t, want, At(kept))
	}
	assert.Equal(t, map[string]string{"mine": "alone"}, foreign)

	input, labels := constraints("{"+hard+"labelSelector: {matchLabels: {a: b}}}"), app("mine")
	base, named := placement.NewSpread().Add(input...).Prefer("a", 1).Prefer("b", 1), ksvc("s").Labels(labels)
	left, _ := base.Prefer("left", 1), base.Prefer("right", 1)
	spoil(input, nil)
	clear(labels)
	built := Must(Must(left.Build()).Constraints(Must(named.Build())))
	Is(t, "{a: b, app: mine, serving.knative.dev/service: s}", built[0].LabelSelector.MatchLabels)
	assert.Equal(t, "left", built[3].TopologyKey)
}

func hotConstraints() func() {
	spread := Must(spreadOf("{"+hard+"minDomains: 2, labelSelector: {matchLabels: {a: b}, matchExpressions: [{key: app, operator: Exists}]}}").Prefer("host", 1).Build())
	buffer, turn, pods := new(placement.Buffer), 0, []placement.Pods{web, Must(isvc("m").Serverless().Labels(app("mine")).Build())}
	return func() {
		turn++
		Must(spread.ConstraintsInto(buffer, pods[turn%2]))
	}
}

func TestConstraintsIntoBufferAllocateNothing(t *testing.T) { NoAllocations(t, hotConstraints()) }

func BenchmarkHotConstraints(b *testing.B) { Benchmark(b, hotConstraints()) }

func TestBudget(t *testing.T) {
	start, meta := placement.NewBudget(), metav1.ObjectMeta{Name: "web-pdb", Labels: map[string]string{"team": "a"}}
	for _, tc := range []struct {
		builder  placement.BudgetBuilder
		replicas int
		spec     string
		blocks   bool
	}{
		{start.MaxUnavailable(intstr.FromString("20%")), 2, "maxUnavailable: 20%", false},
		{start.MaxUnavailable(intstr.FromInt32(0)), 9, "maxUnavailable: 0", true},
		{start.MinAvailable(intstr.FromString("80%")), 4, "minAvailable: 80%", true},
		{start.MinAvailable(intstr.FromString("80%")), 5, "minAvailable: 80%", false},
		{start.MinAvailable(intstr.FromInt32(1)), 0, "minAvailable: 1", true},
	} {
		budget, findings, err := Must(tc.builder.Build()).For(web, meta, tc.replicas)
		require.NoError(t, err)
		Is(t, "{selector: {matchLabels: {serving.knative.dev/service: web}}, "+tc.spec+"}", budget.Spec)
		assert.Equal(t, meta, budget.ObjectMeta)
		assert.Equal(t, tc.blocks, findings.Has(placement.CodeBudgetBlocksEviction), tc.spec)
	}
	for _, bound := range []intstr.IntOrString{intstr.FromInt32(-1), intstr.FromString("101%"), intstr.FromString("2")} {
		_, err := start.MinAvailable(bound).Build()
		Invalid(t, err, "minAvailable")
	}
	_, _, err := Must(start.MinAvailable(intstr.FromInt32(1)).Build()).For(web, metav1.ObjectMeta{}, -1)
	Invalid(t, err, "metadata.name", "minReplicas")
}

func TestKnativeFlags(t *testing.T) {
	flags := func(pod string) []placement.KnativeFlag {
		return Must(placement.KnativeFlags(Object("{apiVersion: serving.knative.dev/v1, kind: Service, spec: {template: {spec: {%s}}}}", pod), berth.Options{}))
	}
	assert.Equal(t, []placement.KnativeFlag{"kubernetes.podspec-nodeselector", "kubernetes.podspec-persistent-volume-claim", placement.SpreadFlag},
		flags("nodeSelector: {a: b}, topologySpreadConstraints: [{}], volumes: [{persistentVolumeClaim: {readOnly: true}}, {emptyDir: {}}]"))
	assert.Empty(t, flags(""))
}
