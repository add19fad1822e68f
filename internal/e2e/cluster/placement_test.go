package cluster_test

import (
	"strings"
	"testing"

	kserve "github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	knative "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/placement"
)

const (
	ksvcHead = "apiVersion: serving.knative.dev/v1\nkind: Service\n"
	isvcHead = "apiVersion: serving.kserve.io/v1beta1\nkind: InferenceService\n"
	rawMode  = "serving.kserve.io/deploymentMode: RawDeployment"
	server   = "containers: [{name: kserve-container, image: example.com/server}]"
)

var (
	byApp    = must(placement.NewSpread().SelectBy(placement.ByApp).Require(corev1.LabelHostname, 1).Build())
	byStable = must(placement.NewSpread().Require(corev1.LabelHostname, 1).SelectBy(placement.ByStableLabels).Build())
)

func (s *sandbox) place(obj, live *unstructured.Unstructured, spread placement.Spread) *unstructured.Unstructured {
	s.Helper()
	placed := obj.DeepCopy()
	_, err := placement.Apply(placed, spread, berth.Options{Live: live})
	require.NoError(s, err)
	return placed
}

// awaitApps waits for a pod with each app label, and checks that every pod's constraints select that pod.
func (s *sandbox) awaitApps(apps ...string) {
	s.Helper()
	for _, app := range apps {
		s.eventually(func(c assert.TestingT) {
			assert.NotEmpty(c, s.pods(map[string]string{"app": app}), "a pod with app=%s", app)
		})
	}
	for _, pod := range s.pods(nil) {
		require.Len(s, pod.Spec.TopologySpreadConstraints, 1, pod.Name)
		selector := must(metav1.LabelSelectorAsSelector(pod.Spec.TopologySpreadConstraints[0].LabelSelector))
		assert.True(s, !selector.Empty() && selector.Matches(labels.Set(pod.Labels)), "%s does not select %s", selector, pod.Name)
	}
}

func TestPredictedLabelIsOnThePods(t *testing.T) {
	t.Parallel()
	a := func(n int) string { return strings.Repeat("a", n) }
	const knativePod = "spec: {containers: [{image: example.com/server}]}"
	const all = "spec: {predictor: {" + server + "}, transformer: {" + server + "}, explainer: {" + server + "}}"
	for name, tc := range map[string]struct {
		manifest string
		apps     []string
	}{
		"knative":          {ksvcHead + "metadata: {name: hello, labels: {app: ignored}}\nspec: {template: {" + knativePod + "}}", []string{"hello-00001"}},
		"knative long":     {ksvcHead + "metadata: {name: " + a(58) + "}\nspec: {template: {" + knativePod + "}}", []string{a(25) + "dc2f2f2462a0d72358b2f99389458606-00001"}},
		"knative own name": {ksvcHead + "metadata: {name: r}\nspec: {template: {metadata: {name: r-0}, " + knativePod + "}}", []string{"r-0"}},
		"knative own app":  {ksvcHead + "metadata: {name: r}\nspec: {template: {metadata: {labels: {app: mine}}, " + knativePod + "}}", []string{"mine"}},
		"serverless":       {isvcHead + "metadata: {name: m}\n" + all, []string{"m-predictor-00001", "m-transformer-00001", "m-explainer-00001"}},
		"serverless long":  {isvcHead + "metadata: {name: " + a(48) + "}\nspec: {predictor: {" + server + "}}", []string{a(25) + "d86561556dd1957feb8ab50bb668ebc0-00001"}},
		"serverless own":   {isvcHead + "metadata: {name: m, labels: {app: mine}}\n" + all, []string{"mine"}},
		"raw own app":      {isvcHead + "metadata: {name: m, labels: {app: mine}, annotations: {" + rawMode + "}}\n" + all, []string{"isvc.m-predictor", "isvc.m-transformer", "isvc.m-explainer"}},
		"standard long": {isvcHead + "metadata: {name: " + a(44) + ", annotations: {serving.kserve.io/deploymentMode: Standard}}\nspec: {predictor: {" + server + "}}",
			[]string{"isvc." + a(44) + "-predictor"}},
		"multi-node": {isvcHead + "metadata: {name: m, annotations: {" + rawMode + ", serving.kserve.io/autoscalerClass: none}}\n" +
			"spec: {predictor: {model: {modelFormat: {name: huggingface}, runtime: kserve-huggingfaceserver-multinode, storageUri: 'pvc://models/m'}, workerSpec: {pipelineParallelSize: 2}}}",
			[]string{"isvc.m-predictor", "isvc.m-predictor-worker"}},
	} {
		for _, spread := range []placement.Spread{byApp, byStable} {
			t.Run(name+" by "+string(spread.SelectBy()), func(t *testing.T) {
				s := newSandbox(t).addGPUs(8)
				s.create(s.place(s.manifest("%s", tc.manifest), nil, spread))
				s.awaitApps(tc.apps...)
			})
		}
	}
}

func TestLabelFollowsAKnativeService(t *testing.T) {
	s := newSandbox(t).addGPUs(0)
	const manifest = ksvcHead + `metadata: {name: web}
spec: {template: {metadata: {annotations: {autoscaling.knative.dev/min-scale: "1", %s}}, spec: {containers: [{image: example.com/web:%d}]}}}`
	update := func(annotation string, version int) {
		replace(s, parse[knative.Service](s, manifest, annotation, version), func(live *knative.Service) *knative.Service {
			next := parse[knative.Service](s, manifest, annotation, version)
			findings, err := placement.Apply(next, byApp, berth.Options{Live: live})
			require.NoError(t, err)
			assert.Empty(t, findings)
			return next
		})
	}
	awaitCreated := func(name string) {
		s.awaitApps(name)
		s.eventually(func(c assert.TestingT) {
			live := stored(s, parse[knative.Service](s, manifest, "", 1))
			assert.Equal(c, [2]any{name, live.Generation}, [2]any{live.Status.LatestCreatedRevisionName, live.Status.ObservedGeneration})
		})
	}
	first := s.manifest(manifest, "", 1)
	s.create(s.place(first, nil, byApp))
	s.awaitServing(first)

	update("", 1)
	replace(s, first, func(live *unstructured.Unstructured) *unstructured.Unstructured { return s.place(live, nil, byApp) })
	s.holds(func(c assert.TestingT) {
		assert.Equal(c, []string{"web-00001"}, s.revisions(), "applying again makes no revision")
	})

	update(plane.NeverReady+": x", 2)
	awaitCreated("web-00002")
	update("", 3)
	awaitCreated("web-00003")
	replace(s, first, func(live *unstructured.Unstructured) *unstructured.Unstructured {
		require.NoError(t, unstructured.SetNestedField(live.Object, "edited", "spec", "template", "metadata", "labels", "in-place"))
		return s.place(live, nil, byApp)
	})
	awaitCreated("web-00004")
}

func TestLabelFollowsAnInferenceService(t *testing.T) {
	s := newSandbox(t).addGPUs(0)
	const manifest = isvcHead + "metadata: {name: m, labels: {team: %s}}\nspec: {predictor: {annotations: {%s}, sklearn: {storageUri: 's3://models/%d'}}, %s}"
	const transformer = "transformer: {" + server + "}"
	update := func(args ...any) {
		replace(s, parse[kserve.InferenceService](s, manifest, args...), func(live *kserve.InferenceService) *kserve.InferenceService {
			next := parse[kserve.InferenceService](s, manifest, args...)
			_, err := placement.Apply(next, byApp, berth.Options{Live: live})
			require.NoError(t, err)
			return next
		})
	}
	first := s.manifest(manifest, "a", "", 1, "")
	awaitCreated := func(component kserve.ComponentType, name string) {
		s.awaitApps(name)
		s.eventually(func(c assert.TestingT) {
			assert.Equal(c, name, stored(s, parse[kserve.InferenceService](s, manifest, "a", "", 1, "")).Status.Components[component].LatestCreatedRevision)
		})
	}
	s.create(s.place(first, nil, byApp))
	s.awaitServing(first)

	update("a", "", 1, "")
	replace(s, first, func(live *unstructured.Unstructured) *unstructured.Unstructured { return s.place(live, nil, byApp) })
	update("a", "", 1, transformer)
	awaitCreated(kserve.TransformerComponent, "m-transformer-00001")
	s.holds(func(c assert.TestingT) {
		assert.Equal(c, []string{"m-predictor-00001", "m-transformer-00001"}, s.revisions(), "the predictor is left alone")
	})

	update("a", plane.NeverReady+": x", 2, transformer)
	awaitCreated(kserve.PredictorComponent, "m-predictor-00002")
	update("b", "", 3, transformer)
	awaitCreated(kserve.PredictorComponent, "m-predictor-00003")
	awaitCreated(kserve.TransformerComponent, "m-transformer-00002")
}

func (s *sandbox) addUnequalNodes() *sandbox {
	s.addNode("big", 1000, 0, "a", "z")
	s.addNode("mid", 12, 0, "a", "z")
	s.addNode("small", 8, 0, "a", "z")
	return s
}

var even = map[string]int{"big": 2, "mid": 2, "small": 2}

func TestSixPodsOnThreeUnequalNodes(t *testing.T) {
	t.Parallel()
	// The empty affinity turns off Knative's own soft spreading.
	const manifest = ksvcHead + `metadata: {name: r}
spec: {template: {metadata: {name: r-0, labels: {app: router}, annotations: {autoscaling.knative.dev/min-scale: "6"}},
  spec: {affinity: {}, containers: [{image: example.com/router, resources: {requests: {cpu: 2}}}], topologySpreadConstraints: [%s]}}}`
	for _, spread := range []placement.Spread{byApp, byStable} {
		t.Run(string(spread.SelectBy()), func(t *testing.T) {
			s := newSandbox(t).addUnequalNodes()
			s.create(s.place(s.manifest(manifest, ""), nil, spread))
			assert.Equal(t, even, s.perNode(s.awaitReady(6, nil)))
		})
	}
	t.Run("control: a selector that ignores the template's app", func(t *testing.T) {
		s := newSandbox(t).addUnequalNodes()
		s.create(s.manifest(manifest, "{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: r-0}}}"))
		assert.Equal(t, map[string]int{"big": 6}, s.perNode(s.awaitReady(6, nil)))
	})
}

func TestRestartedRawPodsEndEvenly(t *testing.T) {
	s := newSandbox(t).addUnequalNodes()
	const manifest = isvcHead + "metadata: {name: m, annotations: {" + rawMode + ", serving.kserve.io/autoscalerClass: none}}\nspec: {predictor: {minReplicas: 5, labels: {run: %q}, " + server + "}}"
	s.create(s.place(s.manifest(manifest, "1"), nil, byStable))
	s.awaitReady(5, nil)
	next := s.manifest(manifest, "2")
	replace(s, next, func(live *unstructured.Unstructured) *unstructured.Unstructured { return s.place(next, live, byStable) })
	var counts []int
	for _, count := range s.perNode(s.awaitReady(5, map[string]string{"run": "2"})) {
		counts = append(counts, count)
	}
	assert.ElementsMatch(t, []int{2, 2, 1}, counts)
}

func TestBudgetFindingAgreesWithTheController(t *testing.T) {
	s := newSandbox(t).addGPUs(0)
	service := s.manifest(isvcHead + "metadata: {name: m}\nspec: {predictor: {minReplicas: 2, " + server + "}}")
	s.create(service)
	s.awaitReady(2, nil)
	pods := must(placement.Roles(service, berth.Options{}))[0].Pods
	for name, builder := range map[string]placement.BudgetBuilder{
		"min-80": placement.NewBudget().MinAvailable(intstr.FromString("80%")), "min-1": placement.NewBudget().MinAvailable(intstr.FromInt32(1)),
		"max-20": placement.NewBudget().MaxUnavailable(intstr.FromString("20%")), "max-0": placement.NewBudget().MaxUnavailable(intstr.FromInt32(0)),
	} {
		budget, findings, err := must(builder.Build()).For(pods, metav1.ObjectMeta{Name: name, Namespace: s.namespace}, 2)
		require.NoError(t, err)
		s.create(budget)
		s.eventually(func(c assert.TestingT) {
			status := stored(s, budget).Status
			assert.EqualValues(c, 2, status.CurrentHealthy, name)
			assert.Equal(c, findings.Has(placement.CodeBudgetBlocksEviction), status.DisruptionsAllowed == 0, name)
		})
	}
}
