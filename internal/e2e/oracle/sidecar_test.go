package oracle_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric/noop"
	"go.uber.org/zap"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	netconfig "knative.dev/networking/pkg/config"
	"knative.dev/pkg/logging"
	"knative.dev/serving/pkg/apis/autoscaling"
	apisconfig "knative.dev/serving/pkg/apis/config"
	knative "knative.dev/serving/pkg/apis/serving/v1"
	autoscalerconfig "knative.dev/serving/pkg/autoscaler/config"
	"knative.dev/serving/pkg/autoscaler/scaling"
	"knative.dev/serving/pkg/deployment"
	"knative.dev/serving/pkg/observability"
	kpa "knative.dev/serving/pkg/reconciler/autoscaling/kpa/resources"
	revisionconfig "knative.dev/serving/pkg/reconciler/revision/config"
	revision "knative.dev/serving/pkg/reconciler/revision/resources"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

func deploymentOf(t *testing.T, rev *knative.Revision, deploymentData, features map[string]string) *appsv1.Deployment {
	t.Setenv("SYSTEM_NAMESPACE", "knative-serving")
	data := map[string]string{"queue-sidecar-image": "queue"}
	maps.Copy(data, deploymentData)
	rev.SetDefaults(t.Context())
	return Must(revision.MakeDeployment(rev, &revisionconfig.Config{
		Config: &apisconfig.Config{
			Features: Must(apisconfig.NewFeaturesConfigFromMap(features)), Defaults: Must(apisconfig.NewDefaultsConfigFromMap(nil)), Autoscaler: Must(autoscalerconfig.NewConfigFromMap(nil)),
		},
		Deployment: Must(deployment.NewConfigFromMap(data)), Logging: &logging.Config{}, Network: &netconfig.Config{}, Observability: &observability.Config{},
	}))
}

// some returns each key, with one of its values, a third of the time.
func (d dice) some(prefix string, choices map[string][]string) map[string]string {
	chosen := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(choices)) {
		if d.Intn(3) == 0 {
			chosen[prefix+key] = Pick(d, choices[key]...)
		}
	}
	return chosen
}

func (d dice) resources() corev1.ResourceRequirements {
	var resources corev1.ResourceRequirements
	cpu, memory := fmt.Sprint(1+d.Intn(3000), "m"), fmt.Sprint(1+d.Intn(3000), "Mi")
	resources.Requests = Pick(d, nil, Resources("cpu", cpu), Resources("cpu", cpu, "memory", memory))
	resources.Limits = Pick(d, nil, Resources("cpu", cpu, "memory", memory), Resources("cpu", "4", "nvidia.com/gpu", "1"), Resources("memory", "3.5Gi"))
	return resources
}

func TestQueueProxyResources(t *testing.T) {
	d, agreed := newDice(), 0
	cpus, memories := []string{"10m", "0.3", "2"}, []string{"64Mi", "1Gi", "500M"}
	for range 3000 {
		annotations := d.some("queue.sidecar.serving.knative.dev/", map[string][]string{
			"resource-percentage": {"0.1", "29", "100"}, "resourcePercentage": {"7.5", "50"}, "cpu-resource-request": cpus, "cpu-resource-limit": cpus,
			"memory-resource-request": memories, "memory-resource-limit": memories, "ephemeral-storage-resource-limit": memories,
		})
		data := d.some("", map[string][]string{"queue-sidecar-cpu-request": cpus, "queueSidecarCPURequest": cpus, "queueSidecarMemoryLimit": memories, "queue-sidecar-ephemeral-storage-request": memories})
		features := d.some("", map[string][]string{"queueproxy.resource-defaults": {"enabled", "disabled"}})
		containers := []corev1.Container{{Name: "model", Image: "image", Resources: d.resources(), Ports: []corev1.ContainerPort{{ContainerPort: 80}}}}
		if d.Intn(2) == 0 {
			containers = slices.Insert(containers, 0, corev1.Container{Name: "helper", Image: "image", Resources: d.resources()})
		}
		w := &sidecar.Workload{}
		w.Template.Annotations, w.Template.Spec.Containers = annotations, containers
		prediction, err := w.Predict(berth.Cluster{Knative: berth.Knative{Deployment: data, Features: features}})

		rev := &knative.Revision{ObjectMeta: *w.Template.ObjectMeta.DeepCopy(), Spec: knative.RevisionSpec{PodSpec: *w.Template.Spec.DeepCopy()}}
		want := deploymentOf(t, rev, data, features).Spec.Template.Spec.Containers[len(containers)].Resources
		creatable := true
		for name, limit := range want.Limits {
			if request, ok := want.Requests[name]; ok {
				creatable = creatable && request.Cmp(limit) <= 0
			} else {
				want.Requests[name] = limit
			}
		}
		require.Equal(t, creatable, err == nil, "%v: %v", want, err)
		if queue, _ := prediction.QueueProxy(); creatable {
			require.True(t, equality.Semantic.DeepEqual(want, queue.Requirements()), "%v %v\n%v\n%v", annotations, data, want, queue.Requirements())
			agreed++
		}
	}
	require.Greater(t, agreed, 1000)
}

func TestAnnotationLimits(t *testing.T) {
	d, verdicts := newDice(), map[bool]int{}
	edges := map[string][]string{
		"class": {autoscaling.KPA, autoscaling.HPA, "x.knative.dev", "example.com"}, "metric": {"rps", "concurrency", "cpu", "latency"},
		"target": {"0.009", "0.01", "1e3", "x"}, "target-utilization-percentage": {"0.9", "1", "100", "101"}, "targetBurstCapacity": {"-1", "-0.5", "0", "2.5"},
		"min-scale": {"-1", "0", "3", "1.5"}, "minScale": {"2", "x"}, "max-scale": {"0", "2", "9", "2147483648"}, "initial-scale": {"0", "1", "-1"},
		"activation-scale": {"1", "2", "5"}, "window": {"5s", "6s", "1h", "61m", "6.5s", "60"}, "panic-window-percentage": {"0", "1", "100", "101"},
		"panicThresholdPercentage": {"109", "110", "1000", "1001"}, "scale-down-delay": {"0s", "1.5s", "1h", "-1s"}, "scale-to-zero-pod-retention-period": {"1.5s", "2h"},
	}
	for range 20_000 {
		annotations := d.some("autoscaling.knative.dev/", edges)
		maps.DeleteFunc(annotations, func(key, _ string) bool { return (len(key)+verdicts[true]+verdicts[false])%3 == 0 })
		data := d.some("", map[string][]string{"allow-zero-initial-scale": {"true"}, "pod-autoscaler-class": {autoscaling.HPA}})
		if d.Intn(4) == 0 {
			data["max-scale-limit"], data["max-scale"] = "5", "5"
		}
		theirs := autoscaling.ValidateAnnotations(t.Context(), Must(autoscalerconfig.NewConfigFromMap(data)), annotations)
		ours := Must(sidecar.Tuning{}.On(berth.Cluster{Knative: berth.Knative{Autoscaler: data}})).Annotate(annotations)
		if ours != nil && strings.Contains(ours.Error(), "Knative drops the fraction") {
			continue // Knative takes such a target, and then writes an autoscaler without it.
		}
		require.Equal(t, theirs == nil, ours == nil, "%v on %v: %v; %v", annotations, data, theirs, ours)
		verdicts[ours == nil]++
	}
	require.Greater(t, min(verdicts[true], verdicts[false]), 2000)
}

// steady is a revision under a constant load.
type steady struct {
	load  float64
	ready int
}

func (s steady) StableAndPanicConcurrency(types.NamespacedName, time.Time) (float64, float64, error) {
	return s.load, s.load, nil
}

func (s steady) StableAndPanicRPS(types.NamespacedName, time.Time) (float64, float64, error) {
	return s.load, s.load, nil
}

func (s steady) ReadyCount() (int, error) { return s.ready, nil }

func (s steady) NotReadyCount() (int, error) { return 0, nil }

func TestAutoscalerTargetsAndActivator(t *testing.T) {
	d := newDice()
	for range 10_000 {
		annotations := d.some("autoscaling.knative.dev/", map[string][]string{
			"metric": {"rps", "concurrency"}, "target": {"0.01", "1", "7.5", "300"}, "targetUtilizationPercentage": {"1", "35", "100"},
			"target-burst-capacity": {"-1", "0", "10", "200"}, "min-scale": {"0", "2"}, "max-scale": {"0", "9"}, "activation-scale": {"3"},
		})
		data := d.some("", map[string][]string{
			"container-concurrency-target-default": {"20"}, "container-concurrency-target-percentage": {"0.5", "1", "90"}, "requests-per-second-target-default": {"50"}, "target-burst-capacity": {"0", "50"},
		})
		hard, state := Pick(d, 0, 0, 1, 40), steady{float64(d.Intn(Pick(d, 3, 900))) / Pick(d, 1.0, 4), 1 + d.Intn(6)}
		w := &sidecar.Workload{HardConcurrency: &hard}
		w.Template.Annotations = annotations
		prediction := Must(w.Predict(berth.Cluster{Knative: berth.Knative{Autoscaler: data}}))

		limit, settings := int64(hard), Must(autoscalerconfig.NewConfigFromMap(data))
		pa := revision.MakePA(&knative.Revision{ObjectMeta: w.Template.ObjectMeta, Spec: knative.RevisionSpec{ContainerConcurrency: &limit}}, nil)
		spec := kpa.MakeDecider(pa, settings).Spec
		// Rate limits and panic only delay the count that a steady load settles at.
		spec.MaxScaleUpRate, spec.MaxScaleDownRate, spec.PanicThreshold = 1e9, 1e9, 1e9
		spec.InitialScale = 0
		result := scaling.New(attribute.NewSet(), noop.NewMeterProvider(), "ns", "rev", state, fresh{&state, new(bool)}, &spec).Scale(zap.NewNop().Sugar(), time.Now())
		fewest, most := pa.ScaleBounds(settings)
		pods := max(result.DesiredPodCount, fewest)
		if most > 0 {
			pods = min(pods, most)
		}
		require.EqualValues(t, pods, prediction.Replicas(state.load), "%v %v %d %v", annotations, data, hard, state)
		require.Equal(t, pods == 0 || result.ExcessBurstCapacity < 0, prediction.ActivatorInPath(state.ready, state.load), "%v %v %d %v", annotations, data, hard, state)
	}
}

// fresh has no pods when the autoscaler is made, which would otherwise start in panic.
type fresh struct {
	*steady
	asked *bool
}

func (f fresh) ReadyCount() (int, error) {
	if !*f.asked {
		*f.asked = true
		return 0, nil
	}
	return f.steady.ReadyCount()
}
