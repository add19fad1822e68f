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
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	jobset "sigs.k8s.io/jobset/api/jobset/v1alpha2"

	"github.com/berth/berth"
	"github.com/berth/berth/config"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/sidecar"
)

// Each control does what Berth did not, and shows the fault.

func (s *sandbox) byNodePrefix(pods []corev1.Pod) string {
	var prefixes []string
	for _, pod := range pods {
		prefixes = append(prefixes, cmp.Or(strings.TrimPrefix(pod.Spec.NodeName, s.pool+"-"), "-")[:1])
	}
	slices.Sort(prefixes)
	return strings.Join(prefixes, "")
}

func TestSpreadOutlivesAnEditByAnotherTool(t *testing.T) {
	t.Parallel()
	const pod = `affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchExpressions: [{key: liked, operator: Exists}]}}]}},
  containers: [{image: "example.com/model:1"}]`
	const onKnative = ksvcHead + `metadata: {name: m}
spec: {template: {metadata: {annotations: {autoscaling.knative.dev/min-scale: "4"}}, spec: {` + pod + "}}}"
	const onKServe = isvcHead + "metadata: {name: m, annotations: {%s}}\nspec: {predictor: {minReplicas: 4, maxReplicas: 4, " + pod + "}}"
	const ofTemplate, ofPredictor = `{"spec": {"template": {"metadata": {"labels": {"edit": "2"}}}}}`, `{"spec": {"predictor": {"labels": {"edit": "2"}}}}`
	for name, tc := range map[string]struct {
		manifest, patch string
		by              placement.SelectBy
		want            string
	}{
		"knative":    {onKnative, ofTemplate, "", "aabb"},
		"serverless": {fmt.Sprintf(onKServe, ""), ofPredictor, "", "aabb"},
		"raw":        {fmt.Sprintf(onKServe, rawMode), ofPredictor, "", "aabb"},
		"control":    {onKnative, ofTemplate, placement.ByApp, "aaaa"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.addNode("a", 1000, 0, "a", "a", func(node *corev1.Node) { node.Labels["liked"] = "" })
			s.addNode("b", 100, 0, "b", "b")
			obj := s.place(s.manifest("%s", tc.manifest), nil, must(placement.NewSpread().Require("zone", 1).SelectBy(tc.by).Build()))
			s.create(obj)
			assert.Equal(t, "aabb", s.byNodePrefix(s.awaitReady(4, nil)))
			require.NoError(t, kube.Patch(t.Context(), obj, client.RawPatch(types.MergePatchType, []byte(tc.patch))))
			assert.Equal(t, tc.want, s.byNodePrefix(s.awaitReady(4, map[string]string{"edit": "2"})))
		})
	}
}

const replicas = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: 3, selector: {matchLabels: {app: m}},
  template: {metadata: {labels: {app: m, name: %[1]s}}, spec: {containers: [{name: c, image: example.com/model}], %s}}}}`

// spreadOrInsist spreads the object's only template. As a control it then makes the constraint hard again.
func (s *sandbox) spreadOrInsist(obj *unstructured.Unstructured, constraint corev1.TopologySpreadConstraint, control bool) *unstructured.Unstructured {
	findings := must(placement.Apply(obj, must(placement.NewSpread().Add(constraint).Build()), berth.Options{}))
	assert.Equal(s, []berth.Code{placement.CodeSpreadOnlyPreferred}, testkit.Codes(findings))
	if !control {
		return obj
	}
	hard := `"whenUnsatisfiable":"DoNotSchedule"`
	if constraint.MinDomains != nil {
		hard += fmt.Sprintf(`,"minDomains":%d`, *constraint.MinDomains)
	}
	return s.manifest("%s", strings.ReplaceAll(string(must(obj.MarshalJSON())), `"whenUnsatisfiable":"ScheduleAnyway"`, hard))
}

func TestAHardSpreadGivesWayToWhatConfinesThePods(t *testing.T) {
	t.Parallel()
	zones := corev1.TopologySpreadConstraint{TopologyKey: "zone", MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule}
	for control, want := range map[bool]int{false: 3, true: 1} {
		t.Run(fmt.Sprint("minDomains, control ", control), func(t *testing.T) {
			s, three := newSandbox(t).addRacks(0, "a", "b", "c"), zones
			three.MinDomains = ptr.To[int32](3)
			s.create(s.spreadOrInsist(s.manifest(replicas, "m", "nodeSelector: {zone: "+s.pool+"-a}"), three, control))
			s.holds(func(c assert.TestingT) { assert.Equal(c, want, countReady(s.pods(nil))) })
		})
		t.Run(fmt.Sprint("a pin, control ", control), func(t *testing.T) {
			s := newSandbox(t)
			for i, zone := range []string{"a", "a", "a", "b"} {
				s.addNode(fmt.Sprint("n", i), 8, 3, fmt.Sprint("r", i), zone)
			}
			s.create(s.spreadOrInsist(s.pinned(s.set(set{version: 1, replicas: 4})), zones, control))
			s.holds(func(c assert.TestingT) {
				isHeldBack := func(pod corev1.Pod) bool {
					return strings.Contains(fmt.Sprint(pod.Status.Conditions), "topology spread constraints")
				}
				pods := s.pods(nil)
				assert.Equal(c, [2]bool{!control, control}, [2]bool{countReady(pods) == 12, slices.ContainsFunc(pods, isHeldBack)})
			})
		})
	}
}

func TestPodsOfWorkloadsThatShareASelectorCanBeEvicted(t *testing.T) {
	t.Parallel()
	for _, control := range []bool{false, true} {
		t.Run(fmt.Sprint("control ", control), func(t *testing.T) {
			s := newSandbox(t).addGPUs(0)
			both := []runtime.Object{s.manifest(replicas, "small", ""), s.manifest(replicas, "large", "")}
			options := berth.Options{Related: both}
			if control {
				options.Related = nil
			}
			for _, obj := range both {
				budgets, _, err := placement.Budgets(obj, must(placement.NewBudget().MaxUnavailable(intstr.FromInt32(1)).Build()), options)
				require.NoError(t, err)
				s.create(obj.(client.Object))
				s.create(budgets[0])
			}
			pod := s.awaitReady(6, nil)[0]
			s.eventually(func(c assert.TestingT) {
				err := kube.SubResource("eviction").Create(t.Context(), &pod, &policyv1.Eviction{})
				if control {
					assert.ErrorContains(c, err, "more than one PodDisruptionBudget")
				} else {
					assert.NoError(c, err)
				}
			})
		})
	}
}

func TestAPinThatWouldStrandHalfAJobIsRefused(t *testing.T) {
	t.Parallel()
	for _, control := range []bool{false, true} {
		t.Run(fmt.Sprint("control ", control), func(t *testing.T) {
			s := newSandbox(t)
			s.addNode("a", 1000, 5, "a", "z")
			// Left to chance, the scheduler would only often prefer the other.
			s.addNode("b", 4, 2, "b", "z", func(node *corev1.Node) {
				node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "spare", Effect: corev1.TaintEffectPreferNoSchedule})
			})
			jobSet := s.jobSet("train", job{"w", 3, 2, 1, 2, ""})
			_, _, err := gang.Pin(jobSet, s.snapshot(), byRacks, berth.Options{})
			require.ErrorContains(t, err, "AllowSplit")
			if control {
				s.colocate(jobSet, gang.Colocate("rack")) // The pin would have allowed just these racks.
				s.holds(func(c assert.TestingT) { assert.Equal(c, "-aaaaa", s.byNodePrefix(s.pods(nil))) })
				return
			}
			_, _, err = gang.Pin(jobSet, s.snapshot(), must(gang.Colocate("rack").AllowSplit().Build()), berth.Options{})
			require.NoError(t, err)
			s.create(jobSet)
			s.awaitReady(6, nil)
		})
	}
}

func TestJobsThatTheControllerSendsToTheirNodesGetNoPin(t *testing.T) {
	t.Parallel()
	for control, want := range map[bool]string{false: "bb", true: "--"} {
		t.Run(fmt.Sprint("control ", control), func(t *testing.T) {
			s := newSandbox(t)
			s.addNode("a", 8, 2, "a", "z")
			s.addNode("b", 8, 2, "b", "z", func(node *corev1.Node) {
				node.Labels[jobset.NamespacedJobKey] = s.namespace + "_train-w-0"
				node.Spec.Taints = []corev1.Taint{{Key: jobset.NoScheduleTaintKey, Value: "true", Effect: corev1.TaintEffectNoSchedule}}
			})
			jobSet, strategy := s.jobSet("train", job{"w", 1, 2, 1, 1, ""}), map[string]string{jobset.ExclusiveKey: "rack", jobset.NodeSelectorStrategyKey: "true"}
			if !control {
				jobSet.Annotations = strategy
			}
			_, _, err := gang.Pin(jobSet, s.snapshot(), must(gang.Colocate("rack").Exclusive().Build()), berth.Options{})
			require.NoError(t, err)
			jobSet.Annotations = strategy
			s.create(jobSet)
			s.holds(func(c assert.TestingT) { assert.Equal(c, want, s.byNodePrefix(s.pods(nil))) })
		})
	}
}

func TestExclusiveGroupsOfTwoNamespacesShareARack(t *testing.T) {
	s := newSandbox(t)
	s.addNode("n", 100, 6, "a", "z")
	for _, in := range []*sandbox{s, s.neighbour()} {
		in.create(in.pinned(in.set(set{version: 1, replicas: 1, exclusive: true})))
		in.awaitReady(3, nil)
	}
}

func TestAPinHeedsTheRuntimesNodeAffinity(t *testing.T) {
	t.Parallel()
	const liked = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: liked, operator: Exists}]}]}}}"
	const apart = "affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: rack, labelSelector: {matchLabels: {a: b}}}}]}}"
	for control, want := range map[bool]string{false: "bb", true: "--"} {
		t.Run(fmt.Sprint("control ", control), func(t *testing.T) {
			s := newSandbox(t)
			s.addNode("a", 16, 2, "a", "z")
			s.addNode("b", 16, 3, "b", "z", func(node *corev1.Node) { node.Labels["liked"] = "" })
			servingRuntime := func(affinity string) *unstructured.Unstructured {
				return s.manifest(`{apiVersion: serving.kserve.io/v1alpha1, kind: ServingRuntime, metadata: {name: multi}, spec: {supportedModelFormats: [{name: huggingface}],
  containers: [{name: kserve-container, image: example.com/head}], workerSpec: {containers: [{name: worker-container, image: example.com/worker}], %s}, %[1]s}}`, affinity)
			}
			obj := s.manifest(isvcHead+`metadata: {name: m, annotations: {%s, serving.kserve.io/autoscalerClass: none}}
spec: {predictor: {%s, model: {modelFormat: {name: huggingface}, runtime: multi, storageUri: "pvc://models/m"}, workerSpec: {%[2]s, pipelineParallelSize: 2, tensorParallelSize: 1}}}`, rawMode, apart)
			known := servingRuntime(liked)
			s.create(known)
			if control {
				known = servingRuntime("")
			}
			s.addModels()
			_, _, err := gang.Pin(obj, s.snapshot(), byRacks, berth.Options{Related: []runtime.Object{known}})
			require.NoError(t, err)
			s.create(obj)
			s.holds(func(c assert.TestingT) { assert.Equal(c, want, s.byNodePrefix(s.pods(nil))) })
		})
	}
}

// injectProxies stands in for Istio's injector, which is tested apart.
func injectProxies(obj *unstructured.Unstructured) {
	for _, role := range []string{"leaderTemplate", "workerTemplate"} {
		template, _, _ := unstructured.NestedFieldNoCopy(obj.Object, "spec", "leaderWorkerTemplate", role)
		if cpu := testkit.At(template, "metadata", "annotations", "sidecar.istio.io/proxyCPU"); cpu != nil {
			spec := template.(map[string]any)["spec"].(map[string]any)
			spec["containers"] = append(spec["containers"].([]any), *testkit.Parse[map[string]any]("{name: istio-proxy, image: example.com/proxy, resources: {requests: {cpu: %q}}}", cpu))
		}
	}
}

func randomSettings(random *rand.Rand) string {
	constraint := testkit.Pick(random, "topologyKey: zone", "topologyKey: rack", "topologyKey: kubernetes.io/hostname", "topologyKey: zone, minDomains: 3", "topologyKey: rack, nodeAffinityPolicy: Ignore")
	return fmt.Sprintf("{topologySpreadConstraints: [{%s, maxSkew: %d, whenUnsatisfiable: DoNotSchedule}], sidecar: {%s}}", constraint, 1+random.Intn(2),
		testkit.Pick(random, "", "istio: {resources: {requests: {cpu: 500m}}}", "istio: {resources: {requests: {cpu: 2}}}"))
}

func bearsOnRoom(f berth.Finding) bool {
	return f.Code != placement.CodeSpreadOnlyPreferred && f.Code != sidecar.CodeNoReadinessProbe
}

func TestWhatSpreadTuningAndAPinAcceptRunsWhole(t *testing.T) {
	t.Parallel()
	for seed := range draws(32) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s, random := newSandbox(t), rand.New(rand.NewSource(seed))
			s.addRandomCluster(random)
			s.addNode("spare", 9, 3, "r3", "z0")
			snapshot := s.snapshot()
			for range 500 {
				text := randomSettings(random)
				settings := must(config.Load([]byte(text)))
				shape := set{version: 1, replicas: 1 + random.Intn(3), oneTemplate: random.Intn(2) == 0}
				colocation := must(testkit.Pick(random, gang.Colocate("rack"), gang.Colocate("rack").Exclusive(), gang.Colocate("rack").Within("zone")).Build())
				obj := s.set(shape)
				steps := []func() (berth.Findings, error){
					func() (berth.Findings, error) { return sidecar.Apply(obj, settings.Tuning, berth.Options{}) },
					func() (berth.Findings, error) { return placement.Apply(obj, settings.Spread, berth.Options{}) },
					func() (berth.Findings, error) {
						_, findings, err := gang.Pin(obj, snapshot, colocation, berth.Options{})
						return findings, err
					},
				}
				order := random.Perm(len(steps))
				isDoubtful := func(step int) bool {
					findings, err := steps[step]()
					return err != nil || slices.ContainsFunc(findings, bearsOnRoom)
				}
				if slices.ContainsFunc(order, isDoubtful) {
					continue
				}
				t.Logf("%s, %+v, in the order %v", text, shape, order)
				injectProxies(obj)
				s.create(obj)
				s.awaitReady(3*shape.replicas, map[string]string{workload.SetNameLabel: "m"})
				return
			}
			t.Fatal("nothing was accepted on this cluster")
		})
	}
}
