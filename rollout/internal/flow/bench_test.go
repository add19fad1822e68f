package flow_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/ksvcplacement"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/ksvcrollout"
	"github.com/berth/berth/sidecar"
	"github.com/berth/berth/sidecar/ksvcsidecar"
)

func BenchmarkTypedTemplating(b *testing.B) {
	service := Parse[servingv1.Service](`{metadata: {name: m, namespace: ml}, spec: {template: {metadata: {labels: {a: b, c: d, e: f, g: h, i: j, k: l}}, spec: {
  tolerations: [{key: gpu, operator: Exists}], containers: [{image: model, env: [%s], readinessProbe: {httpGet: {path: /}},
  resources: {requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 2, memory: 2Gi}}}]}}}}`, strings.Repeat("{name: A, value: b},", 8))
	tuning := Must(sidecar.NewTuning().MinScale(2).Target(10).QueueResources(corev1.ResourceRequirements{Requests: Resources("cpu", "100m")}).Build())
	spread := Must(placement.NewSpread().Require("zone", 1).Prefer("host", 1).Build())
	b.Run("DeepCopy", func(b *testing.B) { Benchmark(b, func() { service.DeepCopy() }) })
	b.Run("tune and spread", func(b *testing.B) {
		Benchmark(b, func() {
			copied := service.DeepCopy()
			Must(ksvcsidecar.Apply(copied, tuning, ksvcsidecar.Options{}))
			Must(ksvcplacement.Apply(copied, spread, ksvcplacement.Options{}))
		})
	})
}

func BenchmarkTypedNext(b *testing.B) {
	lines := linesOf("testdata/paused/knative.jsonl")
	for _, size := range []int{40, 400} {
		var observed []runtime.Object
		for _, line := range lines[1:] {
			kind, copies := Object("%s", line).GetKind(), 1
			if kind != "Service" && strings.Contains(string(line), "m-00001") && kind != "PodAutoscaler" && kind != "Deployment" {
				copies = size
			}
			for i := range copies {
				typed := map[string]runtime.Object{"Service": &servingv1.Service{}, "Revision": &servingv1.Revision{}, "Pod": &corev1.Pod{}}[kind]
				text := string(line)
				// The copies are idle revisions, and strangers' pods.
				if i > 0 && kind == "Pod" {
					text = strings.NewReplacer("m-00001", fmt.Sprint("other-", i), `service":"m"`, `service":"other"`).Replace(text)
				} else if i > 0 {
					text = strings.NewReplacer("m-00001", fmt.Sprint("m-idle-", i), "active", "reserve").Replace(text)
				}
				if typed != nil {
					observed = append(observed, Must(typed, json.Unmarshal([]byte(text), typed)))
				}
			}
		}
		desired := Parse[servingv1.Service]("%s", lines[0])
		b.Run(fmt.Sprint("DeepCopy/", size), func(b *testing.B) {
			Benchmark(b, func() {
				for _, obj := range observed {
					obj.DeepCopyObject()
				}
			})
		})
		b.Run(fmt.Sprint("Next/", size), func(b *testing.B) {
			Benchmark(b, func() { Must(ksvcrollout.Next(desired, observed, rollout.Policy{}, ksvcrollout.Options{})) })
		})
	}
}
