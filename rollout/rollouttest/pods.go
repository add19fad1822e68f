package rollouttest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/rollout"
)

func (c *Cluster) podsWith(beside metav1.Object, selector map[string]string) []*corev1.Pod {
	matches := labels.ValidatedSetSelector(selector).Matches
	return slices.DeleteFunc(all[*corev1.Pod](c, pods), func(pod *corev1.Pod) bool {
		return pod.Namespace != beside.GetNamespace() || !matches(labels.Set(pod.Labels))
	})
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func countReady(list []*corev1.Pod) int {
	return len(slices.DeleteFunc(slices.Clone(list), func(pod *corev1.Pod) bool { return !isReady(pod) }))
}

func (c *Cluster) scale(d *appsv1.Deployment, replicas int32) {
	if *d.Spec.Replicas != replicas {
		d.Spec.Replicas = &replicas
		d.Generation++
		c.touch(d)
	}
}

// runDeployment is the Deployment controller with its ReplicaSets. Like them it does not count terminating pods.
func (c *Cluster) runDeployment(d *appsv1.Deployment) {
	if d.Spec.Selector == nil || d.DeletionTimestamp != nil {
		return
	}
	fresh, old, exiting := c.sortPods(d)
	replicas := int(ptr.Deref(d.Spec.Replicas, 1))
	surge, unavailable := limitsOf(&d.Spec.Strategy, replicas)
	for ; len(fresh) > replicas; fresh = fresh[1:] {
		c.delete(pods, fresh[0])
	}
	// Old pods go as far as enough ready ones stay, the unready first.
	for spare := len(old) + countReady(fresh) - (replicas - unavailable); len(old) > 0 && spare > 0; old, spare, exiting = old[1:], spare-1, exiting+1 {
		c.delete(pods, old[0])
	}
	status := appsv1.DeploymentStatus{ObservedGeneration: d.Generation}
	for len(fresh) < replicas && len(fresh)+len(old) < replicas+surge && (d.Spec.Strategy.Type != appsv1.RecreateDeploymentStrategyType || exiting == 0) {
		template := d.Spec.Template.DeepCopy()
		spec := template.Spec.DeepCopy()
		if err := cmp.Or(c.admitPod(d.Namespace, spec), c.chargeQuota(d.Namespace, spec)); err != nil {
			status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: err.Error()}}
			break
		}
		pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: *spec, Status: corev1.PodStatus{Phase: corev1.PodPending}}
		noteDefaults(pod, &template.Spec)
		pod.Labels = labels.Merge(pod.Labels, labels.Set{appsv1.DefaultDeploymentUniqueLabelKey: record.Digest(template)})
		pod.Name, pod.Namespace = d.Name+"-"+strconv.Itoa(c.version), d.Namespace
		_ = c.create(pods, pod) // Pods have no webhook.
		fresh, c.templates[string(pod.UID)] = append(fresh, pod), template
	}
	status.Replicas, status.UpdatedReplicas, status.ReadyReplicas = int32(len(fresh)+len(old)), int32(len(fresh)), int32(countReady(fresh)+countReady(old))
	set(c, d, &d.Status, status)
}

// sortPods returns a Deployment's pods of its present template and of others, each with the unready first, and counts the others that exit.
func (c *Cluster) sortPods(d *appsv1.Deployment) (fresh, old []*corev1.Pod, exiting int) {
	own := c.podsWith(d, d.Spec.Selector.MatchLabels)
	c.random.Shuffle(len(own), func(i, j int) { own[i], own[j] = own[j], own[i] })
	rank := func(pod *corev1.Pod) int { return min(len(pod.Spec.NodeName), 1) + countReady([]*corev1.Pod{pod}) }
	slices.SortStableFunc(own, func(a, b *corev1.Pod) int { return rank(a) - rank(b) })
	for _, pod := range own {
		if c.templates[string(pod.UID)] == nil {
			c.templates[string(pod.UID)] = d.Spec.Template.DeepCopy() // It has come from outside.
		}
		template := c.templates[string(pod.UID)]
		switch current := reflect.DeepEqual(template, &d.Spec.Template) || equality.Semantic.DeepEqual(template, &d.Spec.Template); {
		case pod.DeletionTimestamp != nil && !current:
			exiting++
		case pod.DeletionTimestamp != nil:
		case current:
			fresh = append(fresh, pod)
		default:
			old = append(old, pod)
		}
	}
	return fresh, old, exiting
}

func limitsOf(strategy *appsv1.DeploymentStrategy, replicas int) (surge, unavailable int) {
	if strategy.Type == appsv1.RecreateDeploymentStrategyType {
		return 0, replicas
	}
	given, quarter := cmp.Or(strategy.RollingUpdate, &appsv1.RollingUpdateDeployment{}), ptr.To(intstr.FromString("25%"))
	surge, _ = intstr.GetScaledValueFromIntOrPercent(cmp.Or(given.MaxSurge, quarter), replicas, true)
	unavailable, _ = intstr.GetScaledValueFromIntOrPercent(cmp.Or(given.MaxUnavailable, quarter), replicas, false)
	return surge, max(unavailable, 1-surge)
}

// runPod is the scheduler and the kubelet.
func (c *Cluster) runPod(pod *corev1.Pod) {
	switch {
	case pod.DeletionTimestamp != nil:
		c.remove(pods, pod)
	case podcost.Finished(pod):
	case pod.Spec.NodeName == "":
		set(c, pod, &pod.Spec.NodeName, c.nodeFor(pod))
		if pod.Spec.NodeName == "" {
			set(c, pod, &pod.Status.Conditions, []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: "no node is available"}})
		}
	default:
		ready := corev1.ConditionTrue
		if c.options.Ready != nil && !c.options.Ready(pod) {
			ready = corev1.ConditionFalse
		}
		set(c, pod, &pod.Status, corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}})
	}
}

// values returns the objects of a kind in a namespace, or with none in all. It is never nil.
func values[T any](c *Cluster, k *kind, namespace string) []T {
	found := []T{}
	for _, obj := range c.objects[k] {
		if namespace == "" || obj.GetNamespace() == namespace {
			found = append(found, *any(obj).(*T))
		}
	}
	return found
}

// nodeFor returns any node that takes the pod, or "".
func (c *Cluster) nodeFor(pod *corev1.Pod) string {
	if len(c.objects[nodes]) == 0 {
		return "node"
	}
	room, _ := snapshot.New(values[corev1.Node](c, nodes, ""), values[corev1.Pod](c, pods, ""), nil, nil) // Names are unique here.
	if len(fit.CheckPod(podcost.SpecOf(&pod.Spec))) > 0 {
		return ""
	}
	candidates := turnover.NodesFor(&room, podcost.PodOf(pod))
	if len(candidates) == 0 {
		return ""
	}
	return candidates[c.random.Intn(len(candidates))]
}

func (c *Cluster) admitPod(namespace string, spec *corev1.PodSpec) error {
	rules := admit.Rules{
		Quotas: values[corev1.ResourceQuota](c, quotas, namespace), LimitRanges: values[corev1.LimitRange](c, limitRanges, namespace),
		PriorityClasses: values[schedulingv1.PriorityClass](c, priorityClasses, ""), RuntimeClasses: values[nodev1.RuntimeClass](c, runtimeClasses, ""),
	}
	if refusals := rules.Admit(podcost.SpecOf(spec)); len(refusals) > 0 {
		return errors.New(refusals[0].Why)
	}
	return nil
}

// noteDefaults lists in a pod's annotation the values that a LimitRange has given it.
func noteDefaults(pod *corev1.Pod, written *corev1.PodSpec) {
	var entries []string
	for i, container := range admit.Containers(&pod.Spec) {
		own := admit.Containers(written)[i].Resources
		for _, name := range sorted.Keys(container.Resources.Requests) {
			_, requested := own.Requests[name]
			_, limited := own.Limits[name]
			if !requested && !limited {
				entries = append(entries, fmt.Sprintf("%s request for container %s", name, container.Name))
			}
			if _, has := container.Resources.Limits[name]; has && !limited {
				entries = append(entries, fmt.Sprintf("%s limit for container %s", name, container.Name))
			}
		}
	}
	if len(entries) > 0 {
		pod.Annotations = labels.Merge(pod.Annotations, labels.Set{"kubernetes.io/limit-ranger": "LimitRanger plugin set: " + strings.Join(entries, "; ")})
	}
}

func (c *Cluster) usage(quota *corev1.ResourceQuota) map[corev1.ResourceName]int64 {
	used := map[corev1.ResourceName]int64{}
	for _, pod := range all[*corev1.Pod](c, pods) {
		if pod.Namespace == quota.Namespace && admit.InScope(quota, podcost.SpecOf(&pod.Spec)) && !podcost.Finished(pod) {
			for name, quantity := range rollout.PodCost(pod.Spec) {
				used[name] += podcost.ValueOf(name, quantity)
			}
		}
	}
	return used
}

// chargeQuota refuses a pod for which a quota has no room.
func (c *Cluster) chargeQuota(namespace string, spec *corev1.PodSpec) error {
	for _, quota := range all[*corev1.ResourceQuota](c, quotas) {
		if quota.Namespace != namespace || !admit.InScope(quota, podcost.SpecOf(spec)) {
			continue
		}
		used, cost := c.usage(quota), rollout.PodCost(*spec)
		for _, key := range sorted.Keys(quota.Spec.Hard) {
			name := podcost.PlainName(key)
			if need := podcost.ValueOf(name, cost[name]); need > 0 && used[name]+need > podcost.ValueOf(name, quota.Spec.Hard[key]) {
				return fmt.Errorf("exceeded quota: %s, requested: %s", quota.Name, key)
			}
		}
	}
	return nil
}

func (c *Cluster) runQuota(quota *corev1.ResourceQuota) {
	used := c.usage(quota)
	status := corev1.ResourceQuotaStatus{Hard: maps.Clone(quota.Spec.Hard), Used: corev1.ResourceList{}}
	for key := range quota.Spec.Hard {
		status.Used[key] = podcost.QuantityOf(key, used[podcost.PlainName(key)])
	}
	set(c, quota, &quota.Status, status)
}
