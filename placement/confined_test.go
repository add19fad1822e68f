package placement_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
)

func TestAHardSpreadThatCannotBeMetIsOnlyPreferred(t *testing.T) {
	inZones := func(zones string) string {
		return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [" + zones + "]}]}]}}}"
	}
	near := func(key, app string) string {
		return "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: " + key + ", labelSelector: {matchLabels: {app: " + app + "}}}]}}"
	}
	for _, tc := range []struct {
		constraint, pod string
		softened        bool
	}{
		{"minDomains: 3", inZones("a"), true},
		{"minDomains: 3", inZones("a, b"), true},
		{"minDomains: 3", inZones("a, b, c"), false},
		{"minDomains: 2", "nodeSelector: {zone: a}", true},
		{"minDomains: 2", "nodeSelector: {disk: ssd}", false},
		{"nodeAffinityPolicy: Ignore", inZones("a, b"), true},
		{"", inZones("a"), false},
		{"", near("zone", "m"), true},
		{"", near("zone", "cache"), false},
		{"", near("zone, namespaces: [cache]", "m"), false},
		{"", near("zone, namespaceSelector: {}", "m"), true},
		{"", near("zone, namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ml}}", "m"), true},
		{"minDomains: 3", inZones("a, b, c]}, {key: zone, operator: NotIn, values: [c"), true},
		{"minDomains: 2", "nodeSelector: {kubernetes.io/hostname: a1}", true},
	} {
		obj := Object(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: m, namespace: ml}, spec: {replicas: 4, selector: {matchLabels: {app: m}},
  template: {metadata: {labels: {app: m}}, spec: {containers: [{name: c}], %s}}}}`, tc.pod)
		spread := Must(placement.NewSpread().Add(*Parse[corev1.TopologySpreadConstraint]("{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, %s}", tc.constraint)).Build())
		findings := Must(placement.Apply(obj, spread, berth.Options{}))
		assert.Equal(t, tc.softened, findings.Has(placement.CodeSpreadOnlyPreferred), tc)
		assert.Equal(t, tc.softened, At(obj, "spec", "template", "spec", "topologySpreadConstraints", 0, "whenUnsatisfiable") == "ScheduleAnyway", tc)
		again := obj.DeepCopy()
		Must(placement.Apply(again, spread, berth.Options{}))
		assert.Equal(t, obj, again)
	}
}

func TestARuntimeConfinesItsPodsToo(t *testing.T) {
	obj := Object(onnxService, "", "", "")
	options := berth.Options{Related: []runtime.Object{Object(`{apiVersion: serving.kserve.io/v1alpha1, kind: ClusterServingRuntime, metadata: {name: r},
  spec: {nodeSelector: {zone: a}, supportedModelFormats: [{name: onnx, autoSelect: true}]}}`)}}
	hard := corev1.TopologySpreadConstraint{TopologyKey: "zone", MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule, MinDomains: ptr.To[int32](2)}
	findings := Must(placement.Apply(obj, Must(placement.NewSpread().Add(hard).Prefer("zone", 2).Build()), options))
	assert.Equal(t, []berth.Code{placement.CodeSpreadOnlyPreferred}, Codes(findings))
	assert.Len(t, At(obj, "spec", "predictor", "topologySpreadConstraints"), 1, "a pod may have one preference on a key")
	assert.Contains(t, Must(placement.KnativeFlags(obj, options)), placement.KnativeFlag("kubernetes.podspec-nodeselector"))
}

func TestFlagsForStorageAndProbes(t *testing.T) {
	for predictor, want := range map[string][]placement.KnativeFlag{
		`storageUris: [{uri: "s3://a", mountPath: /a}],`:                  {"kubernetes.podspec-init-containers"},
		`storageUris: [{uri: "pvc://a", mountPath: /a}],`:                 {"kubernetes.podspec-persistent-volume-claim", "kubernetes.podspec-persistent-volume-write"},
		"volumes: [{name: v, ephemeral: {}}],":                            {"kubernetes.podspec-volumes-ephemeral"},
		"containers: [{name: log, startupProbe: {exec: {command: []}}}],": {"multi-container-probing"},
	} {
		assert.Equal(t, want, Must(placement.KnativeFlags(Object(onnxService, "", "", predictor), berth.Options{})), predictor)
	}
}
