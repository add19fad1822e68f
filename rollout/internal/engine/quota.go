package engine

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// Quota is what a namespace's ResourceQuotas leave for all revisions of a service.
// A resource that a list does not name is unlimited in it.
type Quota struct {
	// Allowed is their limits, less what others use.
	Allowed corev1.ResourceList
	// Free is what they would admit right now. Their count can lag behind the pods.
	Free corev1.ResourceList
}

// ScopedQuota is a quota whose scope takes in the pods of some revisions, and not of others.
type ScopedQuota struct {
	Quota
	// Goal says that it counts the goal's pods. Revisions names the others that it counts.
	Goal      bool
	Revisions []string
}

// QuotaFor returns what a namespace's quotas leave for pods like
// this one. others must be all the namespace's pods that are not the service's own.
func QuotaFor(quotas []corev1.ResourceQuota, pod podcost.Spec, others []podcost.Pod) Quota {
	var left Quota
	for i := range quotas {
		quota := &quotas[i]
		if !admit.InScope(quota, pod) {
			continue
		}
		used := usage(quota, others)
		for key, hard := range quota.Spec.Hard {
			if !admit.CountsPods(key) {
				continue
			}
			name := podcost.PlainName(key)
			allowed := podcost.ValueOf(name, hard)
			if enforced, ok := quota.Status.Hard[key]; ok {
				lower(&left.Free, name, podcost.ValueOf(name, enforced)-podcost.ValueOf(name, quota.Status.Used[key]))
			}
			if key == "count/pods" {
				lower(&left.Allowed, name, allowed-used[key])
			} else {
				lower(&left.Allowed, name, allowed-used[name])
			}
		}
	}
	return left
}

func lower(list *corev1.ResourceList, name corev1.ResourceName, value int64) {
	if old, ok := (*list)[name]; !ok || value < podcost.ValueOf(name, old) {
		slab.Put(list, name, podcost.QuantityOf(name, max(value, 0)))
	}
}

func usage(quota *corev1.ResourceQuota, pods []podcost.Pod) map[corev1.ResourceName]int64 {
	used := map[corev1.ResourceName]int64{}
	for i := range pods {
		if !admit.InScope(quota, pods[i].FullSpec()) {
			continue
		}
		used["count/pods"]++
		if podcost.Finished(pods[i].Pod) {
			continue
		}
		for name, quantity := range pods[i].FullSpec().Cost() {
			used[name] = min(used[name]+podcost.ValueOf(name, quantity), podcost.Max)
		}
	}
	return used
}
