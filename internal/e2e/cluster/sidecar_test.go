package cluster_test

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/sidecar"
)

var meshless = berth.Cluster{Istio: berth.Istio{Inject: ptr.To(false)}}

func TestTunedPodsAreAsPredicted(t *testing.T) {
	t.Parallel()
	const resources = "resources: {requests: {cpu: 4, memory: 2Gi}, limits: {cpu: 4, memory: 2Gi}}"
	const container, download = "containers: [{name: kserve-container, image: example.com/server, " + resources + "}]", "sklearn: {storageUri: 's3://models/m'}"
	base := sidecar.NewTuning().MinScale(2).MaxScale(5).IstioConcurrency(3)
	guaranteed := base.Guaranteed(testkit.Resources("cpu", "1", "memory", "1Gi"), testkit.Resources("cpu", "2", "memory", "256Mi")).Activator(sidecar.ActivatorOnlyAtZero).Target(2.5).HardConcurrency(20)
	onKServe := func(metadata, predictor string) string {
		return isvcHead + "metadata: {name: m, annotations: {" + metadata + "}}\nspec: {predictor: {" + predictor + "}}"
	}
	knativeService := ksvcHead + "metadata: {name: m}\nspec: {template: {spec: {" + container + "}}}"
	for name, tc := range map[string]struct {
		manifest string
		builder  sidecar.TuningBuilder
		qos      corev1.PodQOSClass
	}{
		"knative, guaranteed":    {knativeService, guaranteed, corev1.PodQOSGuaranteed},
		"knative, percentage":    {knativeService, base.QueuePercentage(50).OldSpellings(), corev1.PodQOSBurstable},
		"serverless, guaranteed": {onKServe("autoscaling.knative.dev/min-scale: '4'", container), guaranteed, corev1.PodQOSGuaranteed},
		"serverless, download":   {onKServe("", download), guaranteed, corev1.PodQOSBurstable},
		"serverless, logger":     {onKServe("", download+", logger: {mode: all}"), base.QueuePercentage(7.5).ScaleDownDelay(time.Minute), corev1.PodQOSBurstable},
		"raw":                    {onKServe(rawMode, container), guaranteed.Metric(sidecar.MetricCPU).Target(60), corev1.PodQOSGuaranteed},
		"raw, download":          {onKServe(rawMode, download), guaranteed.MemoryTargetPercent(75), corev1.PodQOSBurstable},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t).addGPUs(0)
			service, tuning := s.manifest("%s", tc.manifest), must(tc.builder.Build())
			options := berth.Options{Cluster: meshless}
			must(sidecar.Apply(service, tuning, options))
			template := must(workload.Open(service, workload.Serving, "tuned", options)).Templates[0]
			tuned, prediction := predict.Read(template), must(sidecar.Predict(service, template.Role, options))
			s.create(service)
			pod := s.awaitReady(prediction.Replicas(0), nil)[0]

			assert.Equal(t, [2]corev1.PodQOSClass{tc.qos, tc.qos}, [2]corev1.PodQOSClass{prediction.QoS(), pod.Status.QOSClass})
			assert.Equal(t, testkit.At(rollout.PodCost(pod.Spec)), testkit.At(prediction.Cost()))
			queue, predicted := prediction.QueueProxy()
			at := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == "queue-proxy" })
			require.Equal(t, predicted, at >= 0)
			if predicted {
				assert.True(t, equality.Semantic.DeepEqual(queue.Requirements(), pod.Spec.Containers[at].Resources), "%v", pod.Spec.Containers[at].Resources)
			}
			for key, value := range tuned.Template.Annotations {
				if strings.Contains(key, "istio.io/") || strings.HasPrefix(key, "queue.") {
					assert.Equal(t, value, pod.Annotations[key], key)
				}
			}
			s.assertScaling(tuned, prediction, pod.Labels["serving.knative.dev/revision"])
		})
	}
}

func (s *sandbox) assertScaling(tuned *predict.Workload, prediction sidecar.Prediction, revision string) {
	fewest, most := prediction.Bounds()
	assert.Equal(s, [2]int{2, 5}, [2]int{fewest, most})
	if revision == "" {
		spec := stored(s, parse[autoscalingv2.HorizontalPodAutoscaler](s, "metadata: {name: m-predictor}")).Spec
		metric := spec.Metrics[0].Resource
		assert.Equal(s, fmt.Sprint(fewest, most, tuned.KServe.ScaleMetric, tuned.KServe.ScaleTarget),
			fmt.Sprint(*spec.MinReplicas, spec.MaxReplicas, metric.Name, *metric.Target.AverageUtilization))
		return
	}
	inForce := stored(s, s.manifest("{apiVersion: autoscaling.internal.knative.dev/v1alpha1, kind: PodAutoscaler, metadata: {name: %s}}", revision)).GetAnnotations()
	bound := func(dashed, old string) string {
		return cmp.Or(inForce["autoscaling.knative.dev/"+dashed], inForce["autoscaling.knative.dev/"+old])
	}
	assert.Equal(s, [2]string{strconv.Itoa(fewest), strconv.Itoa(most)}, [2]string{bound("min-scale", "minScale"), bound("max-scale", "maxScale")})
	for key, value := range tuned.Template.Annotations {
		if strings.HasPrefix(key, "autoscaling.") {
			assert.Equal(s, value, inForce[key], key)
		}
	}
	endpointSlices := func(service string) []discoveryv1.EndpointSlice {
		var list discoveryv1.EndpointSliceList
		assert.NoError(s, kube.List(s.Context(), &list, client.InNamespace(s.namespace), client.MatchingLabels{discoveryv1.LabelServiceName: service}))
		return list.Items
	}
	s.holds(func(c assert.TestingT) {
		now, err := sidecar.ActivatorInPathBySlices(endpointSlices(revision), endpointSlices(revision+"-private"))
		assert.NoError(c, err)
		assert.Equal(c, prediction.ActivatorInPath(fewest, 0), now, "by slices")
	})
}

func TestAGatewayCanStillRoll(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		replicas, nodes int
		strategy        string
		// A control drops the strategy from the patch.
		hard, control bool
	}{
		{3, 3, "", true, true}, {3, 3, "", true, false}, {2, 2, "", true, false}, {3, 3, "", false, false}, {2, 3, "", true, false},
		{4, 4, "", true, false}, {3, 3, "rollingUpdate: {maxUnavailable: 1}", true, false},
	} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			s := newSandbox(t)
			for i := range tc.nodes {
				s.addNode(fmt.Sprint("n", i), 8, 0, "a", "z")
			}
			builder := sidecar.NewGateway().PreferOnePodPerNode().Replicas(tc.replicas, tc.replicas).CPUTarget(90).Resources(corev1.ResourceRequirements{Requests: testkit.Resources("cpu", "1")})
			if tc.hard {
				builder = builder.RequireOnePodPerNode(tc.nodes)
			}
			deployment := parse[appsv1.Deployment](s, `{metadata: {name: gw}, spec: {replicas: %d, strategy: {%s}, selector: {matchLabels: {app: gw}},
  template: {metadata: {labels: {app: gw}}, spec: {containers: [{name: istio-proxy, image: example.com/proxy}]}}}}`, tc.replicas, tc.strategy)
			gateway := must(builder.Build())
			own := deployment.Spec.Strategy.DeepCopy()
			must(gateway.Apply(deployment))
			deployment.Spec.Strategy = *own
			s.create(deployment)
			s.create(must(gateway.Autoscaler(deployment)))
			s.awaitReady(tc.replicas, nil)

			larger := must(builder.Resources(corev1.ResourceRequirements{Requests: testkit.Resources("cpu", "2")}).Build())
			s.eventually(func(c assert.TestingT) {
				live := stored(s, deployment)
				patch, findings, err := larger.Patch(live)
				assert.NoError(c, err)
				assert.Empty(c, findings)
				if tc.control {
					patch = must(jsonpatch.MergePatch(patch, []byte(`{"spec": {"strategy": null}}`)))
				}
				assert.NoError(c, kube.Patch(t.Context(), live, client.RawPatch(types.StrategicMergePatchType, patch)))
			})
			s.holds(func(c assert.TestingT) {
				updated := slices.DeleteFunc(s.pods(nil), func(pod corev1.Pod) bool { return pod.Spec.Containers[0].Resources.Requests.Cpu().Value() != 2 })
				want := [2]int{tc.replicas, tc.replicas}
				if tc.control {
					want = [2]int{1, 0}
				}
				assert.Equal(c, want, [2]int{len(updated), countReady(updated)})
			})
		})
	}
}
