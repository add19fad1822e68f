package gang_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	. "github.com/berth/berth/internal/testkit"
)

var (
	oneJob   = gang.ReplicatedJob("js", "w").Namespace("default").Size(2)
	manyJobs = oneJob.Replicas(3)
	old      = berth.Version{Major: 1, Minor: 30}
)

// lines writes each term as: list, weight, key, selector, matched and mismatched keys, namespaces.
func lines(affinity *corev1.Affinity) (all []string) {
	for i, lists := range []*corev1.PodAffinity{affinity.PodAffinity, (*corev1.PodAffinity)(affinity.PodAntiAffinity)} {
		if lists == nil {
			continue
		}
		var terms []corev1.WeightedPodAffinityTerm
		for _, term := range lists.RequiredDuringSchedulingIgnoredDuringExecution {
			terms = append(terms, corev1.WeightedPodAffinityTerm{PodAffinityTerm: term})
		}
		for _, weighted := range append(terms, lists.PreferredDuringSchedulingIgnoredDuringExecution...) {
			term := weighted.PodAffinityTerm
			line := fmt.Sprintf("%s %d %s {%s} %v %v", []string{"near", "away"}[i], weighted.Weight, term.TopologyKey,
				Must(metav1.LabelSelectorAsSelector(term.LabelSelector)), term.MatchLabelKeys, term.MismatchLabelKeys)
			if term.NamespaceSelector != nil {
				line += fmt.Sprintf(" in {%s}", Must(metav1.LabelSelectorAsSelector(term.NamespaceSelector)))
			}
			all = append(all, strings.ReplaceAll(line, "jobset.sigs.k8s.io/", ""))
		}
	}
	return all
}

func TestAffinity(t *testing.T) {
	const job, set = "{jobset-name in (js),replicatedjob-name in (w)}", "{jobset-name in (js)}"
	noisy := metav1.LabelSelector{MatchLabels: map[string]string{"kind": "noisy"}}
	for name, tc := range map[string]struct {
		builder gang.ColocationBuilder
		pods    gang.PodsBuilder
		want    []string
	}{
		"one Job is literal before 1.31": {racks, oneJob, []string{"near 0 rack " + job + " [] []"}},
		"several Jobs":                   {racks, manyJobs, []string{"near 0 rack " + job + " [job-key] []"}},
		"generated name":                 {racks, gang.ReplicatedJob("", "w"), []string{"near 0 rack {replicatedjob-name in (w)} [jobset-name] []"}},
		"exclusive, literal before 1.31": {racks.Exclusive(), oneJob,
			[]string{"near 0 rack " + job + " [] []", "away 0 rack {job-key,job-key notin (4ff81fd931645b5111ec7c7532e38adf82a24c26)} [] [] in {}"}},
		"exclusive, best effort": {racks.Exclusive().BestEffort(), manyJobs, []string{"near 100 rack " + job + " [job-key] []", "away 100 rack {job-key} [] [job-key] in {}"}},
		"against a selector":     {racks.ExclusiveAgainst(noisy, nil), manyJobs, []string{"near 0 rack " + job + " [job-key] []", "away 0 rack {kind in (noisy)} [] [job-key]"}},
		"hierarchy": {racks.Within("block", "zone"), oneJob,
			[]string{"near 0 zone " + job + " [] []", "near 100 rack " + job + " [] []", "near 50 block " + job + " [] []"}},
		"hierarchy, best effort": {racks.Within("zone").BestEffort(), oneJob, []string{"near 100 rack " + job + " [] []", "near 50 zone " + job + " [] []"}},
		"whole":                  {racks.WholeJobSet(), manyJobs, []string{"near 0 rack " + set + " [restart-attempt] []"}},
		"whole, exclusive before 1.31": {racks.WholeJobSet().Exclusive(), manyJobs, []string{"near 0 rack " + set + " [] []",
			"away 0 rack {jobset-name,jobset-name notin (js)} [] [] in {}", "away 0 rack {jobset-name} [] [] in {kubernetes.io/metadata.name notin (default),kubernetes.io/metadata.name}"}},
		"one pod a node":            {gang.OnePodPerNode(), manyJobs, []string{"away 0 kubernetes.io/hostname " + set + " [] []"}},
		"by annotation before 1.31": {racks.ExclusiveByAnnotation(), manyJobs, nil},
		"any template":              {racks.Exclusive(), gang.Labelled("gang", "a"), []string{"near 0 rack {gang in (a)} [] []", "away 0 rack {gang,gang notin (a)} [] [] in {}"}},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.want, lines(Must(built(name, tc.builder).Affinity(Must(tc.pods.Build())))))
		})
	}
}

// built returns a case's colocation, on the release that its name says.
func built(name string, builder gang.ColocationBuilder) gang.Colocation {
	colocation := Must(builder.Build())
	if strings.HasSuffix(name, "before 1.31") {
		return Must(colocation.On(berth.Cluster{Kubernetes: old}))
	}
	return colocation
}

func TestAGoModulesVersionIsNoRelease(t *testing.T) {
	_, err := Must(racks.Build()).On(berth.Cluster{Kubernetes: berth.Version{Minor: 29}})
	Invalid(t, err, "cluster.kubernetes")
}

func TestBuildRefuses(t *testing.T) {
	everything := &metav1.LabelSelector{}
	for field, builder := range map[string]gang.ColocationBuilder{
		"topologyKeys[0]":                        gang.Colocate("not a key"),
		"topologyKeys[1]":                        racks.Within(corev1.LabelHostname),
		"topologyKeys[2]":                        racks.Within("zone", "rack"),
		"topologyKeys":                           racks.Within(make([]string, gang.MaxLevels)...),
		"exclusiveAt":                            racks.ExclusiveAt("zone"),
		"exclusiveByAnnotation":                  racks.ExclusiveByAnnotation().BestEffort(),
		"exclusiveAgainst.pods":                  racks.ExclusiveAgainst(*everything, everything),
		"exclusiveAgainst.pods.matchLabels[a b]": racks.ExclusiveAgainst(metav1.LabelSelector{MatchLabels: map[string]string{"a b": ""}}, nil),
	} {
		_, err := builder.Build()
		Invalid(t, err, field)
	}
	for field, builder := range map[string]gang.PodsBuilder{
		"name": gang.ReplicatedJob("js", "W"), "size": oneJob.Size(-1), "replicas": oneJob.Replicas(50_001), "namespace": oneJob.Namespace("A"),
		"jobSet": gang.ReplicatedJob("1st", "w"), "key": gang.Labelled("", "a"),
	} {
		_, err := builder.Build()
		Invalid(t, err, field)
	}
}

func TestJobSetNameLength(t *testing.T) {
	_, err := gang.ReplicatedJob(strings.Repeat("a", 44), "workers").Replicas(2).Completions(11).Build()
	require.NoError(t, err)
	_, err = gang.ReplicatedJob(strings.Repeat("a", 45), "workers").Replicas(2).Completions(11).Build()
	Invalid(t, err, "jobSet")
}

func TestTrapsAreErrorsOrFindings(t *testing.T) {
	term := func(list, term string) string {
		return "spec: {affinity: {" + list + ": {requiredDuringSchedulingIgnoredDuringExecution: [" + term + "]}}}"
	}
	const ownSet = "labelSelector: {matchLabels: {jobset.sigs.k8s.io/jobset-name: js}}"
	const attracting, repelling = "spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution[0]", "spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution[0]"
	for name, tc := range map[string]struct {
		builder  gang.ColocationBuilder
		pods     gang.PodsBuilder
		template string
		refused  string
		code     berth.Code
	}{
		"affinity to another pod":       {racks, oneJob, term("podAffinity", "{topologyKey: zone, labelSelector: {matchLabels: {app: cache}}}"), attracting, ""},
		"a wider term is narrowed":      {racks, manyJobs, term("podAffinity", "{topologyKey: zone, "+ownSet+"}"), attracting, ""},
		"our term is narrowed":          {racks.WholeJobSet(), manyJobs, term("podAffinity", "{topologyKey: host, labelSelector: {}, matchLabelKeys: [jobset.sigs.k8s.io/job-key]}"), attracting, ""},
		"the same pods, wider key":      {racks, oneJob, term("podAffinity", "{topologyKey: zone, "+ownSet+"}"), "", gang.CodeFirstPodChooses},
		"apart on the same key":         {racks, oneJob, term("podAntiAffinity", "{topologyKey: rack, "+ownSet+"}"), repelling, ""},
		"keys dropped before 1.31":      {racks, manyJobs, "", "cluster.kubernetes", ""},
		"no namespace before 1.31":      {racks.Exclusive(), oneJob.Namespace(""), "", "cluster.kubernetes", ""},
		"one node, one pod a node":      {gang.Colocate(corev1.LabelHostname).OnePodPerNode(), oneJob, "", "onePodPerNode", ""},
		"exclusive in a fixed rack":     {racks.Exclusive(), manyJobs, "spec: {nodeSelector: {rack: a}}", "spec.nodeSelector[rack]", ""},
		"under Kueue's topology":        {racks, oneJob, "metadata: {annotations: {kueue.x-k8s.io/podset-required-topology: rack}}", "metadata.annotations[kueue.x-k8s.io/podset-required-topology]", ""},
		"an edited record":              {racks, oneJob, "metadata: {annotations: {berth.berth.github.io/colocation: x}}", "metadata.annotations[berth.berth.github.io/colocation]", ""},
		"best effort":                   {racks.BestEffort(), oneJob, "", "", gang.CodeBestEffortIsWeak},
		"priorities":                    {racks.Exclusive(), oneJob, "spec: {priorityClassName: high}", "", gang.CodeBlocksPreemption},
		"many pods":                     {racks, oneJob.Replicas(500), "", "", gang.CodeSlowScheduling},
		"a hard spread":                 {racks, oneJob, "spec: {topologySpreadConstraints: [{maxSkew: 1, topologyKey: rack, whenUnsatisfiable: DoNotSchedule, " + ownSet + "}]}", "spec.topologySpreadConstraints[0]", ""},
		"a hard spread within one rack": {racks, oneJob, "spec: {nodeSelector: {kubernetes.io/hostname: a}, topologySpreadConstraints: [{maxSkew: 1, topologyKey: rack, whenUnsatisfiable: DoNotSchedule, " + ownSet + "}]}", "", gang.CodeFirstPodChooses},
		"a hard spread on another key":  {racks, oneJob, "spec: {topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, " + ownSet + "}]}", "", gang.CodeSpreadFightsColocation},
		"NotIn matches the unlabelled":  {racks.ExclusiveAgainst(*Parse[metav1.LabelSelector]("matchExpressions: [{key: team, operator: NotIn, values: [a]}]"), nil), oneJob, "", "", gang.CodeWideExclusion},
	} {
		t.Run(name, func(t *testing.T) {
			template := Parse[corev1.PodTemplateSpec]("%s", tc.template)
			findings, err := built(name, tc.builder).Apply(template, Must(tc.pods.Build()))
			if tc.refused == "" {
				require.NoError(t, err)
				assert.Contains(t, Codes(findings), tc.code)
				return
			}
			Invalid(t, err, tc.refused)
			assert.Equal(t, Parse[corev1.PodTemplateSpec]("%s", tc.template), template)
		})
	}
}

func TestApplyKeepsOwnTermsAndReplacesOurs(t *testing.T) {
	const own = "spec: {affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 7, podAffinityTerm: {topologyKey: host, labelSelector: {}}}]}}}"
	pods, template, direct := Must(manyJobs.Build()), Parse[corev1.PodTemplateSpec](own), Parse[corev1.PodTemplateSpec](own)
	for _, builder := range []gang.ColocationBuilder{racks.Within("zone").Exclusive().BestEffort(), racks, racks} {
		Must(Must(builder.Build()).Apply(template, pods))
	}
	Must(Must(racks.Build()).Apply(direct, pods))
	assert.Equal(t, direct, template)
	assert.Equal(t, "away 7 host {} [] []", lines(template.Spec.Affinity)[1])
}

func TestColocationsDoNotAlias(t *testing.T) {
	base := racks.Within("a", "b").Within("c")
	left, right := base.Within("left"), base.Within("right")
	assert.Equal(t, [2][]string{{"rack", "a", "b", "c", "left"}, {"rack", "a", "b", "c", "right"}}, [2][]string{Must(left.Build()).TopologyKeys(), Must(right.Build()).TopologyKeys()})

	selector := Parse[metav1.LabelSelector]("matchExpressions: [{key: kind, operator: In, values: [noisy]}]")
	colocation, pods, buffer := Must(racks.ExclusiveAgainst(*selector, selector).Build()), Must(manyJobs.Build()), new(gang.Buffer)
	want := lines(Must(colocation.Affinity(pods)))
	selector.MatchExpressions[0].Values[0] = "changed"
	spoilt := Must(colocation.AffinityInto(buffer, pods))
	spoilt.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector.MatchExpressions[0].Values[0] = "changed"
	spoilt.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution = append(spoilt.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, corev1.PodAffinityTerm{})
	assert.Equal(t, "rack", spoilt.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].TopologyKey)
	assert.Equal(t, want, lines(Must(colocation.AffinityInto(buffer, pods))))
}

func hotAffinity() func() {
	colocation, pods, buffer := Must(racks.Within("block", "zone").Exclusive().OnePodPerNode().Build()), Must(manyJobs.Build()), new(gang.Buffer)
	return func() { Must(colocation.AffinityInto(buffer, pods)) }
}

func TestAffinityIntoBufferAllocatesNothing(t *testing.T) { NoAllocations(t, hotAffinity()) }

func BenchmarkHotAffinity(b *testing.B) { Benchmark(b, hotAffinity()) }
