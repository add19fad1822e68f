package rollouttest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

const routingState = workload.RoutingStateLabel

// configuration is the template that Knative last made a revision of.
type configuration struct {
	template   revisionTemplate
	generation int
	nameTaken  bool
}

func (c *Cluster) revisionsOf(s *service) []*revision {
	return slices.DeleteFunc(all[*revision](c, revisions), func(r *revision) bool {
		return r.Namespace != s.Namespace || r.Labels[workload.ServiceLabel] != s.Name
	})
}

func (r *revision) generation() int {
	number, _ := strconv.Atoi(r.Labels[workload.GenerationLabel])
	return number
}

func (r *revision) ready() bool { return r != nil && r.Status.Conditions.hold("Ready") }

func (c *Cluster) runConfiguration(s *service) {
	config, known := c.configurations[string(s.UID)]
	if !known && s.Status.LatestCreated != "" {
		config.template = s.Spec.Template
		for _, r := range c.revisionsOf(s) {
			config.generation = max(config.generation, r.generation())
		}
	} else if !reflect.DeepEqual(config.template, s.Spec.Template) && !equality.Semantic.DeepEqual(config.template, s.Spec.Template) {
		config.generation++
	}
	config.template = s.Spec.Template
	c.configurations[string(s.UID)] = config

	name := cmp.Or(config.template.Name, fmt.Sprintf("%s-%05d", s.Name, config.generation))
	if c.get(revisions, s.Namespace, name) == nil && s.DeletionTimestamp == nil {
		template := clone(config.template)
		r := &revision{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: s.Namespace, Annotations: template.Annotations}, Spec: template.Spec}
		r.Labels = labels.Merge(template.Labels, labels.Set{workload.ServiceLabel: s.Name, workload.GenerationLabel: strconv.Itoa(config.generation), routingState: "pending"})
		_ = c.create(revisions, r) // The service's webhook has checked the same.
		return
	}
	// A template can take an earlier revision's name only if it has the same spec.
	named := find[*revision](c, revisions, s, name)
	config.nameTaken = named != nil && named.generation() != config.generation && config.template.Name != "" && !equality.Semantic.DeepEqual(named.Spec, config.template.Spec)
	c.configurations[string(s.UID)] = config
	set(c, s, &s.Status.LatestCreated, name)
	latest := find[*revision](c, revisions, s, s.Status.LatestReady)
	for _, r := range c.revisionsOf(s) {
		if r.ready() && (latest == nil || r.generation() > latest.generation()) {
			latest = r
		}
	}
	if created := find[*revision](c, revisions, s, name); created.ready() {
		latest = created
	}
	if latest != nil {
		set(c, s, &s.Status.LatestReady, latest.Name)
	}
}

// runRoute writes the traffic into the status at one look, and calls it ready at the next, when the ingress has it.
func (c *Cluster) runRoute(s *service) {
	// The route takes longer than the configuration, so it sees the revision of a new template.
	config := c.configurations[string(s.UID)]
	configured := !config.nameTaken && reflect.DeepEqual(config.template, s.Spec.Template) && s.Status.LatestCreated == cmp.Or(config.template.Name, fmt.Sprintf("%s-%05d", s.Name, config.generation))
	traffic, frozen, reached := slices.Clone(s.Spec.Traffic), !configured, map[string]bool{}
	for i := range traffic {
		t := &traffic[i]
		if t.LatestRevision {
			t.RevisionName, reached[s.Status.LatestCreated] = s.Status.LatestReady, true
		}
		reached[t.RevisionName], frozen = true, frozen || !find[*revision](c, revisions, s, t.RevisionName).ready()
	}
	inForce := !frozen && slices.Equal(traffic, s.Status.Traffic)
	if !frozen {
		set(c, s, &s.Status.Traffic, traffic)
	}
	made := conditionOf("ConfigurationsReady", configured && s.Status.LatestReady == s.Status.LatestCreated, "Unknown", map[bool]string{false: "OutOfDate"}[configured])
	set(c, s, &s.Status.ObservedGeneration, s.Generation)
	set(c, s, &s.Status.URL, addressOf(s))
	set(c, s, &s.Status.Conditions, conditions{made, conditionOf("Ready", inForce && made.Status == "True", "Unknown", ""), conditionOf("RoutesReady", inForce, "Unknown", "")})

	for _, t := range s.Status.Traffic {
		reached[t.RevisionName] = true
	}
	for _, r := range c.revisionsOf(s) {
		switch state := r.Labels[routingState]; {
		case reached[r.Name]:
			set[map[string]string](c, r, &r.Labels, labels.Merge(r.Labels, labels.Set{routingState: "active"}))
		// Knative takes its mark only off the revisions that it has marked.
		case state == "pending" && r.ready():
		case r.Name != s.Status.LatestCreated && inForce, state == "active" && (inForce || frozen):
			set[map[string]string](c, r, &r.Labels, labels.Merge(r.Labels, labels.Set{routingState: "reserve"}))
		}
	}
}

func addressOf(service metav1.Object) string {
	return "http://" + service.GetName() + "." + service.GetNamespace() + ".example.com"
}

// runRevision is the revision's controller and its autoscaler.
func (c *Cluster) runRevision(r *revision) {
	if r.DeletionTimestamp != nil {
		return
	}
	fewest, most := workload.Bound(r.Annotations, nil, workload.MinScale), workload.Bound(r.Annotations, nil, workload.MaxScale)
	initial := workload.InitialPods(r.Annotations, nil)
	startsWithNoPod := initial == 0
	if r.Labels[routingState] == "reserve" {
		fewest, initial = 0, 0
	}
	// A revision that has been ready once has had its first pods, and says nothing of their number after that.
	born := r.ready() || r.Status.Initialised && c.get(autoscalers, r.Namespace, r.Name) != nil
	// An initial scale of one only starts the Deployment.
	deployment := find[*appsv1.Deployment](c, deployments, r, workload.DeploymentOf(r.Name))
	if deployment != nil && deployment.Labels[record.Parked] != "" {
		set(c, r, &r.Status.Conditions, conditions{conditionOf("Ready", false, "False", "NotOwned")})
		return
	}
	if !born && (initial > 1 || deployment == nil) {
		fewest = max(fewest, initial)
	}
	if s := find[*service](c, services, r, r.Labels[workload.ServiceLabel]); s != nil && c.options.Load != nil {
		for _, t := range s.Status.Traffic {
			if t.RevisionName == r.Name {
				fewest = max(fewest, (c.options.Load(s.Name)*t.Percent+99)/100)
			}
		}
	}
	if most > 0 {
		fewest = min(fewest, most)
	}
	if deployment == nil {
		c.deploy(r, fewest)
		if !r.ready() {
			r.Status.Initialised, r.Status.Crashed = false, false
			set(c, r, &r.Status.Conditions, nil)
		}
		return
	}
	c.passToAutoscaler(r)
	// No autoscaler acts on a class of another's.
	if class := r.Annotations[workload.AutoscalerClass]; class != "" && !strings.HasSuffix(class, ".knative.dev") {
		set(c, r, &r.Status.Conditions, conditions{r.Status.Conditions.get("Active"), c.readinessOf(r, deployment, born)})
		return
	}
	ready := int(deployment.Status.ReadyReplicas)
	// The last pod of a revision that is still starting stays.
	if !born && fewest == 0 && ready == 0 {
		fewest = min(int(*deployment.Spec.Replicas), 1)
	}
	c.scale(deployment, int32(fewest))
	born = born || ready >= fewest && (ready > 0 || startsWithNoPod)
	r.Status.Initialised = born

	active := conditionOf("Active", born, "Unknown", "Queued")
	if born && fewest == 0 {
		active = conditionOf("Active", false, "False", "NoTraffic")
	}
	set(c, r, &r.Status.Conditions, conditions{active, c.readinessOf(r, deployment, born)})
}

// readinessOf returns a revision's Ready condition. While no pod is available, Knative judges by the first one.
func (c *Cluster) readinessOf(r *revision, deployment *appsv1.Deployment, born bool) condition {
	var first *corev1.Pod
	if own := c.podsWith(r, deployment.Spec.Selector.MatchLabels); len(own) > 0 && *deployment.Spec.Replicas > 0 && deployment.Status.AvailableReplicas == 0 {
		first = own[0]
	}
	r.Status.Crashed = (r.Status.Crashed || first != nil && hasCrashed(first)) && deployment.Status.ReadyReplicas == 0
	switch {
	case len(deployment.Status.Conditions) > 0 && deployment.Status.Conditions[0].Type == appsv1.DeploymentReplicaFailure:
		return conditionOf("Ready", false, "False", "FailedCreate")
	case r.Status.Crashed:
		return conditionOf("Ready", false, "False", "ExitCode1")
	case first != nil && isUnschedulable(first):
		return conditionOf("Ready", false, "False", corev1.PodReasonUnschedulable)
	}
	return conditionOf("Ready", born, "Unknown", "Deploying")
}

func (c *Cluster) passToAutoscaler(r *revision) {
	if c.get(autoscalers, r.Namespace, r.Name) == nil {
		meta := metav1.ObjectMeta{Name: r.Name, Namespace: r.Namespace, Labels: labels.Merge(r.Labels, labels.Set{workload.RevisionLabel: r.Name})}
		_ = c.create(autoscalers, &metav1.PartialObjectMetadata{ObjectMeta: meta}) // The kind has no webhook.
	}
	autoscaler := find[*metav1.PartialObjectMetadata](c, autoscalers, r, r.Name)
	set(c, autoscaler, &autoscaler.Annotations, maps.Clone(r.Annotations))
}

// rewind takes a patch of a Configuration's status, for which the service's own stands here.
func (c *Cluster) rewind(write berth.Write) error {
	s, _ := c.get(services, write.Namespace, write.Name).(*service)
	if s == nil {
		return apierrors.NewNotFound(write.Resource.GroupResource(), write.Name)
	}
	var patch service
	if err := json.Unmarshal(write.Body, &patch); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	set(c, s, &s.Status.LatestReady, cmp.Or(patch.Status.LatestReady, s.Status.LatestReady))
	return nil
}

func (c *Cluster) deploy(r *revision, replicas int) {
	own := labels.Set{workload.RevisionLabel: r.Name}
	meta := metav1.ObjectMeta{Name: r.Name, Namespace: r.Namespace, Labels: labels.Merge(labels.Merge(labels.Set{"app": r.Name}, r.Labels), own)}
	delete(meta.Labels, routingState)
	pod := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels, Annotations: maps.Clone(r.Annotations)}, Spec: *r.Spec.DeepCopy()}
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, workload.AutoscalingPrefix) })
	pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{
		Name: "queue-proxy", Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("25m")}},
	})
	c.passToAutoscaler(r)
	meta.Name = workload.DeploymentOf(r.Name)
	// The kind has no webhook.
	_ = c.create(deployments, &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: ptr.To(int32(replicas)), Selector: &metav1.LabelSelector{MatchLabels: own}, Template: pod}})
}
