package main

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const gpu = "nvidia.com/gpu"

var inferenceServiceKind = schema.GroupVersionKind{Group: "serving.kserve.io", Version: "v1beta1", Kind: "InferenceService"}

// workloadOf returns what the operator would apply. Berth takes it typed or unstructured.
func workloadOf(model *Model) client.Object {
	workload := deploymentOf(model)
	if model.Spec.KServe {
		workload = inferenceServiceOf(model)
	}
	workload.SetNamespace(model.Namespace)
	workload.SetName(model.Name)
	workload.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(model, groupVersion.WithKind("Model"))})
	return workload
}

func deploymentOf(model *Model) client.Object {
	labels := map[string]string{"app": model.Name}
	server := corev1.Container{
		Name:      "server",
		Image:     model.Spec.Image,
		Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{gpu: resource.MustParse("1")}},
	}
	return &appsv1.Deployment{Spec: appsv1.DeploymentSpec{
		Replicas: model.Spec.Replicas,
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: model.Spec.PodAnnotations},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{server}},
		},
	}}
}

func inferenceServiceOf(model *Model) client.Object {
	oneGPU := map[string]any{"limits": map[string]any{gpu: "1"}}
	server := map[string]any{"name": "kserve-container", "image": model.Spec.Image, "resources": oneGPU}
	predictor := map[string]any{"minReplicas": int64(ptr.Deref(model.Spec.Replicas, 1)), "containers": []any{server}}
	if len(model.Spec.PodAnnotations) > 0 {
		_ = unstructured.SetNestedStringMap(predictor, model.Spec.PodAnnotations, "annotations") // Nothing is in its way.
	}
	service := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"predictor": predictor}}}
	service.SetGroupVersionKind(inferenceServiceKind)
	return service
}
