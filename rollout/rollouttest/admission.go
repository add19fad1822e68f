package rollouttest

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/rollout"
)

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
