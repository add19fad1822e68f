package rollouttest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// admit runs the webhooks on an object. old is nil at its creation.
func (c *Cluster) admit(obj, old metav1.Object) error {
	switch obj := obj.(type) {
	case *service:
		before, _ := old.(*service)
		defaultService(obj, before == nil)
		return validateService(obj, before)
	case *revision:
		if old == nil {
			obj.Spec.EnableServiceLinks = cmp.Or(obj.Spec.EnableServiceLinks, new(bool))
		}
		return validateBounds(obj.Annotations)
	case *inferenceService:
		return defaultInferenceService(obj)
	case *appsv1.Deployment:
		return defaultDeployment(&obj.Spec)
	case *appsv1.StatefulSet:
		defaultStatefulSet(&obj.Spec)
	case *leaderWorkerSet:
		defaultLeaderWorkerSet(obj)
	}
	return nil
}

func defaultDeployment(spec *appsv1.DeploymentSpec) error {
	strategy := &spec.Strategy
	spec.Replicas, strategy.Type = cmp.Or(spec.Replicas, ptr.To[int32](1)), cmp.Or(strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
	if strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
		quarter, given := intstr.FromString("25%"), ptr.Deref(strategy.RollingUpdate, appsv1.RollingUpdateDeployment{})
		strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: cmp.Or(given.MaxSurge, &quarter), MaxUnavailable: cmp.Or(given.MaxUnavailable, &quarter)}
	} else if strategy.RollingUpdate != nil {
		return denied("spec.strategy.rollingUpdate may not be specified when the strategy's type is Recreate")
	}
	return nil
}

func defaultStatefulSet(spec *appsv1.StatefulSetSpec) {
	spec.Replicas, spec.PodManagementPolicy = cmp.Or(spec.Replicas, ptr.To[int32](1)), cmp.Or(spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
	strategy := &spec.UpdateStrategy
	if strategy.Type == "" {
		strategy.Type, strategy.RollingUpdate = appsv1.RollingUpdateStatefulSetStrategyType, cmp.Or(strategy.RollingUpdate, new(appsv1.RollingUpdateStatefulSetStrategy))
	}
	if strategy.RollingUpdate != nil {
		strategy.RollingUpdate.Partition = cmp.Or(strategy.RollingUpdate.Partition, new(int32))
	}
}

func denied(format string, args ...any) error {
	return apierrors.NewBadRequest("admission webhook denied the request: " + fmt.Sprintf(format, args...))
}

func defaultService(s *service, creating bool) {
	if len(s.Spec.Traffic) == 0 {
		s.Spec.Traffic = []target{{Percent: 100}}
	}
	for i := range s.Spec.Traffic {
		s.Spec.Traffic[i].LatestRevision = s.Spec.Traffic[i].RevisionName == ""
	}
	spec := &s.Spec.Template.Spec
	spec.Timeout, spec.ContainerConcurrency = ptr.To(cmp.Or(ptr.Deref(spec.Timeout, 0), 300)), cmp.Or(spec.ContainerConcurrency, new(int64))
	if creating {
		spec.EnableServiceLinks = cmp.Or(spec.EnableServiceLinks, new(bool))
	}
	nameContainers(spec.Containers, "user-container")
	nameContainers(spec.InitContainers, "init-container")
	for i := range spec.Containers {
		container := &spec.Containers[i]
		defaultProbe(container, len(spec.Containers) == 1 || len(container.Ports) > 0)
		defaultPorts(container)
		for j, mount := range container.VolumeMounts {
			container.VolumeMounts[j].ReadOnly = mount.ReadOnly || !slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
				return v.Name == mount.Name && (v.EmptyDir != nil || v.PersistentVolumeClaim != nil)
			})
		}
	}
}

func nameContainers(containers []corev1.Container, stem string) {
	unnamed := 0
	for i := range containers {
		if containers[i].Name != "" {
			continue
		}
		containers[i].Name = stem
		if len(containers) > 1 {
			containers[i].Name += "-" + strconv.Itoa(unnamed)
		}
		unnamed++
	}
}

func defaultProbe(container *corev1.Container, serves bool) {
	if serves {
		container.ReadinessProbe = cmp.Or(container.ReadinessProbe, &corev1.Probe{})
	}
	probe := container.ReadinessProbe
	if probe == nil {
		return
	}
	if serves && probe.ProbeHandler == (corev1.ProbeHandler{}) {
		probe.TCPSocket = &corev1.TCPSocketAction{}
	}
	probe.SuccessThreshold = cmp.Or(probe.SuccessThreshold, 1)
	if probe.PeriodSeconds != 0 {
		probe.FailureThreshold, probe.TimeoutSeconds = cmp.Or(probe.FailureThreshold, 3), cmp.Or(probe.TimeoutSeconds, 1)
	}
}

func defaultPorts(container *corev1.Container) {
	for i := range container.Ports {
		container.Ports[i].Protocol = cmp.Or(container.Ports[i].Protocol, corev1.ProtocolTCP)
	}
}

func validateService(s, old *service) error {
	total, template := 0, &s.Spec.Template
	for _, t := range s.Spec.Traffic {
		total += t.Percent
	}
	switch {
	case total != 100:
		return denied("traffic targets sum to %d, want 100", total)
	case len(template.Spec.Containers) == 0:
		return denied("missing field(s): spec.template.spec.containers")
	case old != nil && template.Name != "" && template.Name == old.Spec.Template.Name && !equality.Semantic.DeepEqual(template, &old.Spec.Template):
		return denied("saw changes to the template without a name change: spec.template.metadata.name")
	}
	return validateBounds(template.Annotations)
}

func validateBounds(annotations map[string]string) error {
	fewest, most := workload.Bound(annotations, nil, workload.MinScale), workload.Bound(annotations, nil, workload.MaxScale)
	if activation := workload.Bound(annotations, nil, workload.ActivationScale); most > 0 && max(fewest, activation) > most || activation > 0 && activation < fewest {
		return denied("min-scale=%d, activation-scale=%d and max-scale=%d are out of order", fewest, activation, most)
	}
	return nil
}

func defaultInferenceService(s *inferenceService) error {
	if s.Annotations[workload.ModeAnnotation] == "RawDeployment" {
		s.Annotations[workload.ModeAnnotation] = "Standard"
	}
	if s.Spec["predictor"] == nil {
		return denied("spec.predictor is required")
	}
	for role, spec := range s.Spec {
		if spec == nil {
			delete(s.Spec, role)
			continue
		}
		spec.AutomountServiceAccountToken = cmp.Or(spec.AutomountServiceAccountToken, new(bool))
		defaultModel(&spec.frameworks)
		switch {
		case spec.Model != nil:
			s.Annotations = record.Put(s.Annotations, "modelFormat", cmp.Or(s.Annotations["modelFormat"], spec.Model.Format["name"]))
		case len(spec.Containers) == 0:
			return denied("spec.%s has neither a model nor a container", role)
		default:
			defaultFirstContainer(&spec.Containers[0])
		}
		for i := range spec.Containers {
			defaultPorts(&spec.Containers[i])
		}
	}
	return nil
}

func defaultModel(f *frameworks) {
	for name, framework := range map[string]*model{
		"sklearn": f.SKLearn, "xgboost": f.XGBoost, "tensorflow": f.Tensorflow, "pytorch": f.PyTorch, "triton": f.Triton,
		"onnx": f.ONNX, "huggingface": f.HuggingFace, "pmml": f.PMML, "lightgbm": f.LightGBM, "paddle": f.Paddle,
	} {
		if framework == nil {
			continue
		}
		framework.Format, *f = map[string]string{"name": name}, frameworks{Model: framework}
		if name == "onnx" || name == "huggingface" {
			framework.Protocol = cmp.Or(framework.Protocol, "v2")
		}
	}
	if f.Model != nil && f.Model.Format["name"] == "triton" {
		f.Model.Protocol = cmp.Or(f.Model.Protocol, "v2")
	}
}

func defaultFirstContainer(container *corev1.Container) {
	container.Name = "kserve-container"
	for _, list := range []*corev1.ResourceList{&container.Resources.Requests, &container.Resources.Limits} {
		defaults := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("2Gi")}
		maps.Copy(defaults, *list)
		*list = defaults
	}
}
