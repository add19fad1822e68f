package main

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/mitchellh/copystructure"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/config"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/stopwatch"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/sidecar"
)

var keptTemplate corev1.PodTemplateSpec

// coreRows tune and spread a template that a host has just built, as the hosts do and through the core packages.
func coreRows() []string {
	settings := must(config.Load([]byte(testkit.RealisticSettings)))
	tuning, spread := settings.Tuning, settings.Spread
	operators := testkit.Parse[struct{ TopologySpreadConstraints constraints }]("%s", testkit.RealisticSettings).TopologySpreadConstraints
	quantities := map[string]resource.Quantity{}
	for key, text := range map[string]string{
		"sidecar.istio.io/proxyCPU": "200m", "sidecar.istio.io/proxyCPULimit": "1", "sidecar.istio.io/proxyMemory": "128Mi", "sidecar.istio.io/proxyMemoryLimit": "512Mi",
		"queue.sidecar.serving.knative.dev/cpu-resource-request": "100m",
	} {
		quantities[key] = resource.MustParse(text)
	}
	keys := slices.Collect(maps.Keys(quantities))
	var rows []string
	for _, variables := range []int{8, 80} {
		built := *testkit.Parse[corev1.PodTemplateSpec]("{metadata: {labels: %s}, spec: {%s}}", testkit.RealisticLabels, testkit.RealisticPod(variables))
		hosts := func(turn int) {
			keptTemplate = built
			keptTemplate.Annotations = map[string]string{
				"autoscaling.knative.dev/class": "kpa.autoscaling.knative.dev", "autoscaling.knative.dev/metric": "concurrency", "autoscaling.knative.dev/target": fmt.Sprintf("%.0f", 10.0),
				"autoscaling.knative.dev/min-scale": fmt.Sprintf("%d", 2), "autoscaling.knative.dev/max-scale": fmt.Sprintf("%d", 8),
			}
			for _, key := range keys {
				quantity := quantities[key]
				keptTemplate.Annotations[key] = fmt.Sprintf("%v", &quantity)
			}
			keptTemplate.Spec.TopologySpreadConstraints = withApp(must(copystructure.Copy(operators)).(constraints), fmt.Sprintf("%s-%05d", "churn", turn+1))
		}
		ours := func(turn int) {
			w := sidecar.Workload{Template: built}
			must(tuning.Apply(&w))
			must(spread.Apply(&w.Template, must(placement.KnativeService("churn").Labels(built.Labels).Generation(int64(turn+1)).Build())))
			keptTemplate = w.Template
		}
		ours(0)
		want := keptTemplate
		delete(want.Annotations, "berth.berth.github.io/spread")
		hosts(0)
		agree(reflect.DeepEqual(want, keptTemplate), "the template")
		rows = append(rows, stopwatch.Compare(map[int]string{8: "core", 80: "core, ten times the input"}[variables], ours, hosts))
	}
	return rows[:1]
}
