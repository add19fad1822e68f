package main

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/mitchellh/copystructure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/kmeta"

	"github.com/berth/berth/placement"

	"github.com/berth/berth/internal/testkit/stopwatch"
)

type constraints = []corev1.TopologySpreadConstraint

var configured = constraints{
	{MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.ScheduleAnyway},
	{MaxSkew: 2, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule,
		LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"team": "risk"}}},
	{MaxSkew: 3, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule,
		LabelSelector: &metav1.LabelSelector{
			MatchLabels:      map[string]string{"stream": "payments"},
			MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "tier", Operator: metav1.LabelSelectorOpIn, Values: []string{"1"}}},
		}},
}

// Results go here, so that the compiler cannot drop the work.
var (
	keptConstraints constraints
	keptBytes       []byte
	keptText        string
)

const inputs = 256

func withApp(list constraints, app string) constraints {
	for i := range list {
		if list[i].LabelSelector == nil {
			list[i].LabelSelector = &metav1.LabelSelector{}
		}
		if list[i].LabelSelector.MatchLabels == nil {
			list[i].LabelSelector.MatchLabels = map[string]string{}
		}
		list[i].LabelSelector.MatchLabels["app"] = app
	}
	return list
}

func byReflection(app string) constraints {
	return withApp(must(copystructure.Copy(configured)).(constraints), app)
}

func byDeepCopy(app string) constraints {
	list := make(constraints, len(configured))
	for i := range configured {
		configured[i].DeepCopyInto(&list[i])
	}
	return withApp(list, app)
}

// bare is the least that a fresh result can cost: this one answer, written out, in as
// few allocations as Go allows. It reads no settings and checks nothing.
func bare(name string) constraints {
	app := name + "-predictor-00001"
	block := &struct {
		list       [3]corev1.TopologySpreadConstraint
		selectors  [3]metav1.LabelSelector
		expression [1]metav1.LabelSelectorRequirement
		values     [1]string
	}{list: [3]corev1.TopologySpreadConstraint(configured), values: [1]string{"1"}}
	block.expression[0] = metav1.LabelSelectorRequirement{Key: "tier", Operator: metav1.LabelSelectorOpIn, Values: block.values[:]}
	block.selectors = [3]metav1.LabelSelector{
		{MatchLabels: map[string]string{"app": app}},
		{MatchLabels: map[string]string{"app": app, "team": "risk"}},
		{MatchLabels: map[string]string{"app": app, "stream": "payments"}, MatchExpressions: block.expression[:]},
	}
	for i := range block.list {
		block.list[i].LabelSelector = &block.selectors[i]
	}
	return block.list[:]
}

func firstRevision(name string) string { return fmt.Sprintf("%s-%s-%05d", name, "predictor", 1) }

func predictor(name string) placement.Pods {
	return must(placement.InferenceService(name).Predictor().Serverless().Build())
}

func mergeRows() []string {
	spread, buffer := must(placement.NewSpread().Add(configured...).Build()), new(placement.Buffer)
	var names, apps [inputs]string
	var pods [inputs]placement.Pods
	for i := range inputs {
		names[i] = fmt.Sprint("churn-model-", i)
		apps[i], pods[i] = firstRevision(names[i]), predictor(names[i])
		for _, other := range []constraints{must(spread.ConstraintsInto(buffer, pods[i])), must(spread.Constraints(pods[i])), byDeepCopy(apps[i]), bare(names[i])} {
			agree(reflect.DeepEqual(byReflection(apps[i]), other), "the constraints")
		}
	}
	fresh := func(turn int) { keptConstraints = must(spread.Constraints(predictor(names[turn%inputs]))) }
	rows := []string{
		stopwatch.Compare("merge-reuse",
			func(turn int) { keptConstraints = must(spread.ConstraintsInto(buffer, pods[turn%inputs])) },
			func(turn int) { keptConstraints = byReflection(apps[turn%inputs]) }),
		stopwatch.Compare("merge-fresh", fresh, func(turn int) { keptConstraints = byReflection(firstRevision(names[turn%inputs])) }),
	}
	stopwatch.Compare("merge-fresh, DeepCopy", fresh, func(turn int) { keptConstraints = byDeepCopy(firstRevision(names[turn%inputs])) })
	stopwatch.Compare("merge-fresh, bare", fresh, func(turn int) { keptConstraints = bare(names[turn%inputs]) })
	return rows
}

func labelRows() []string {
	var names [inputs]string
	ours := func(turn int) {
		keptBytes = placement.AppendRevisionName(keptBytes[:0], names[turn%inputs], int64(1+turn%99_999))
	}
	baseline := func(turn int) { keptText = kmeta.ChildName(names[turn%inputs], fmt.Sprintf("-%05d", 1+turn%99_999)) }
	for i := range inputs {
		names[i] = strings.Repeat(string(rune('a'+i%26)), 1+i%57)
	}
	for turn := range 100_000 {
		ours(turn)
		baseline(turn)
		agree(string(keptBytes) == keptText, "the label")
	}
	return []string{stopwatch.Compare("label", ours, baseline)}
}
