package rollouttest

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
)

func (c *Cluster) runKServe(s *inferenceService) {
	if s.DeletionTimestamp != nil {
		return
	}
	set(c, s, &s.Status.DeploymentMode, cmp.Or(s.Status.DeploymentMode, s.Annotations[workload.ModeAnnotation], "Knative"))
	ready := conditionOf("Ready", true, "", "")
	for _, role := range sorted.Keys(s.Spec) {
		run := c.runServerless
		if s.Status.DeploymentMode == "Standard" {
			run = c.runRaw
		}
		if serves, err := run(s, role, podOf(s, role)); err != nil {
			ready = condition{Type: "Ready", Status: "False", Reason: "ReconcileFailed", Message: err.Error()}
			break
		} else if !serves {
			ready.Status = "Unknown"
		}
	}
	set(c, s, &s.Status.Conditions, conditions{ready})
	if ready.Status == "True" {
		set(c, s, &s.Status.URL, addressOf(s))
	}
}

func podOf(s *inferenceService, role string) corev1.PodTemplateSpec {
	spec := s.Spec[role]
	pod := corev1.PodTemplateSpec{Spec: *spec.DeepCopy()}
	pod.Labels = labels.Merge(labels.Merge(s.Labels, spec.Labels), labels.Set{workload.InferenceServiceLabel: s.Name, workload.ComponentLabel: role})
	pod.Annotations = labels.Merge(s.Annotations, spec.Annotations)
	for _, key := range []string{workload.LastApplied, "modelFormat", workload.MinScale, workload.MaxScale} {
		delete(pod.Annotations, key)
	}
	for name, config := range map[string][]byte{"logger": spec.Logger, "batcher": spec.Batcher} {
		record.Put(pod.Annotations, "internal.serving.kserve.io/"+name, string(config))
	}
	if spec.Model != nil {
		server := *spec.Model.DeepCopy()
		server.Image = cmp.Or(server.Image, spec.Model.Format["name"]+"server:"+cmp.Or(spec.Model.RuntimeVersion, "latest"))
		defaultFirstContainer(&server)
		pod.Spec.Containers = slices.Insert(pod.Spec.Containers, 0, server)
		record.Put(pod.Annotations, "internal.serving.kserve.io/storage-initializer-sourceuri", spec.Model.StorageURI)
	}
	return pod
}

func (c *Cluster) runServerless(s *inferenceService, role string, pod corev1.PodTemplateSpec) (serves bool, _ error) {
	spec, status := s.Spec[role], s.Status.Components[role]
	pod.Annotations[workload.MinScale] = strconv.Itoa(int(ptr.Deref(spec.MinReplicas, 1)))
	if spec.MaxReplicas > 0 {
		pod.Annotations[workload.MaxScale] = strconv.Itoa(int(spec.MaxReplicas))
	}
	pod.Annotations[workload.AutoscalingPrefix+"class"] = cmp.Or(pod.Annotations[workload.AutoscalingPrefix+"class"], "kpa.autoscaling.knative.dev")
	wanted := &service{ObjectMeta: metav1.ObjectMeta{Name: s.Name + "-" + role, Namespace: s.Namespace, Labels: pod.Labels}}
	pod.Labels = maps.Clone(pod.Labels)
	delete(pod.Labels, workload.VisibilityLabel)
	wanted.Spec.Template = revisionTemplate{pod.ObjectMeta, revisionSpec{PodSpec: pod.Spec, ContainerConcurrency: spec.ContainerConcurrency, Timeout: spec.Timeout}}
	if spec.Canary != nil && *spec.Canary < 100 && status.RolledOut != "" {
		wanted.Spec.Traffic = []target{{Percent: *spec.Canary}, {Tag: "prev", RevisionName: status.RolledOut, Percent: 100 - *spec.Canary}}
	}
	existing := find[*service](c, services, s, wanted.Name)
	// KServe dry-runs each write, and Knative's webhook then a pod.
	if err := c.chargeQuota(s.Namespace, &pod.Spec); err != nil {
		return false, denied("dry run failed: %v", err)
	} else if existing == nil {
		return false, c.create(services, wanted)
	}
	wanted.Spec.Template.Spec.EnableServiceLinks = cmp.Or(pod.Spec.EnableServiceLinks, existing.Spec.Template.Spec.EnableServiceLinks)
	if err := c.update(services, existing, wanted); err != nil {
		return false, err
	}

	status.LatestCreated, status.LatestReady = existing.Status.LatestCreated, existing.Status.LatestReady
	share := 0
	for _, t := range existing.Status.Traffic {
		if t.RevisionName == status.LatestReady {
			share += t.Percent
		}
	}
	for _, t := range existing.Status.Traffic {
		switch {
		case !t.LatestRevision || t.RevisionName != status.LatestReady:
		case status.RolledOut != status.LatestReady && t.Percent == 100:
			status.Previous, status.RolledOut = status.RolledOut, status.LatestReady
		// A canary without a new revision is taken for a rollback.
		case status.RolledOut == status.LatestReady && status.LatestReady == status.LatestCreated && t.Percent < 100 && share == 100:
			status.RolledOut = cmp.Or(status.Previous, status.RolledOut)
		}
	}
	components := map[string]componentStatus{}
	maps.Copy(components, s.Status.Components)
	components[role] = status
	set(c, s, &s.Status.Components, components)
	return existing.Status.Conditions.hold("Ready"), nil
}

// runRaw is KServe, and the autoscaler that it makes.
func (c *Cluster) runRaw(s *inferenceService, role string, pod corev1.PodTemplateSpec) (serves bool, _ error) {
	spec, name := s.Spec[role], s.Name+"-"+role
	own, replicas := labels.Set{"app": "isvc." + name}, ptr.Deref(spec.MinReplicas, 1)
	if pod.Annotations[workload.AutoscalerAnnotation] != "keda" {
		replicas = max(replicas, 1)
	}
	if c.options.Load != nil {
		replicas = max(replicas, min(int32(c.options.Load(name)), spec.MaxReplicas))
	}
	pod.Labels = labels.Merge(pod.Labels, own)
	wanted := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: s.Namespace, Labels: pod.Labels},
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: own}, Template: pod, Strategy: ptr.Deref(spec.Strategy, appsv1.DeploymentStrategy{})},
	}
	existing := find[*appsv1.Deployment](c, deployments, s, name)
	if existing == nil {
		return false, c.create(deployments, wanted)
	}
	if equality.Semantic.DeepEqual(existing.Spec.Template, pod) {
		wanted.Annotations = existing.Annotations
	}
	return existing.Status.ReadyReplicas >= min(replicas, 1), c.update(deployments, existing, wanted)
}
