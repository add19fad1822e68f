package room

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
	"github.com/berth/berth/rollout/internal/newpod"
)

// readQuotas works out what the quotas leave for the component's pods.
func (r *Room) readQuotas() {
	quotas, newPod := r.Seen.Rules.Quotas, r.Parts[0].FullSpec()
	if len(quotas) == 0 {
		return
	}
	// A stuck pod stops counting once its grace period has long run out. Until then the quota's Free shows it.
	var others []podcost.Pod
	for _, pod := range r.Seen.Pods() {
		if !r.Runs(pod) || podcost.Finished(pod) {
			others = append(others, r.Seen.Full(pod))
		}
	}
	var common []corev1.ResourceQuota
	for _, quota := range quotas {
		scoped := engine.ScopedQuota{Goal: admit.InScope(&quota, newPod)}
		member, coversAll := newPod, scoped.Goal
		for _, name := range sorted.Keys(r.PodsOf) {
			switch spec := r.Seen.Full(r.PodsOf[name][0]).FullSpec(); {
			case name == r.goal.Revision:
			case admit.InScope(&quota, spec):
				scoped.Revisions, member = append(scoped.Revisions, name), spec
			default:
				coversAll = false
			}
		}
		if coversAll {
			common = append(common, quota)
		} else if scoped.Goal || scoped.Revisions != nil {
			scoped.Quota = engine.QuotaFor([]corev1.ResourceQuota{quota}, member, others)
			r.state.Scoped = append(r.state.Scoped, scoped)
		}
	}
	r.state.Quota = engine.QuotaFor(common, newPod, others)
	r.readObjectQuotas()
}

// readObjectQuotas adds the limits on claims and on other objects, which only a quota without scopes has.
func (r *Room) readObjectQuotas() {
	// A claim whose pod has gone is about to go too.
	stays := map[string]bool{"": true}
	for _, pod := range r.Seen.PodsWith(nil) {
		stays[pod.Name] = !r.Runs(pod)
	}
	ofOthers := r.claimsOf(func(owner string) bool { return stays[owner] })
	claimsWereRead := r.Seen.Has(admit.ResourceClaim) || r.Seen.Has(listed.VolumeClaim)
	for _, quota := range r.Seen.Rules.Quotas {
		if quota.Spec.ScopeSelector != nil || len(quota.Spec.Scopes) > 0 {
			continue
		}
		for key, amount := range quota.Status.Hard {
			name := podcost.PlainName(key)
			hard := podcost.ValueOf(name, amount)
			_, isMade := r.goal.Objects[name]
			_, isUsed := r.goal.Cost[name]
			isOfClaims := podcost.IsOfClaims(name) && claimsWereRead
			if isMade || isOfClaims {
				lower(&r.state.Quota.Free, name, hard-podcost.ValueOf(name, quota.Status.Used[key]))
			}
			if isOfClaims && isUsed {
				lower(&r.state.Quota.Allowed, name, hard-podcost.ValueOf(name, ofOthers[name]))
			}
		}
	}
}

func lower(limits *corev1.ResourceList, name corev1.ResourceName, value int64) {
	if old, limited := (*limits)[name]; !limited || value < podcost.ValueOf(name, old) {
		slab.Put(limits, name, podcost.QuantityOf(name, max(value, 0)))
	}
}

// claimsOf sums the claims of the chosen pods. The name is empty for a claim that no pod owns.
func (r *Room) claimsOf(isChosen func(pod string) bool) (cost corev1.ResourceList) {
	for _, claim := range slices.Concat(r.Seen.Labelled(admit.ResourceClaim, nil), r.Seen.Labelled(listed.VolumeClaim, nil)) {
		owner := ""
		for _, reference := range object.Get[[]metav1.OwnerReference](claim.Field("metadata", "ownerReferences")) {
			if reference.Kind == listed.Pod.Name {
				owner = reference.Name
			}
		}
		switch {
		case !isChosen(owner):
		case claim.Kind == admit.ResourceClaim:
			cost = podcost.Plus(cost, newpod.DeviceCost(claim.Field("spec")), 1)
		default:
			volume := object.Get[corev1.PersistentVolumeClaimSpec](claim.Field("spec"))
			cost = podcost.Plus(cost, admit.VolumeCost(&volume), 1)
		}
	}
	return cost
}

// ChargeClaims adds to each revision's cost the claims of one of its pods.
func (r *Room) ChargeClaims() {
	for i := range r.state.Revisions {
		revision := &r.state.Revisions[i]
		pods := r.PodsOf[revision.Name]
		if revision.Cost == nil || len(pods) == 0 {
			continue
		}
		group := r.GroupsOf(pods)[0]
		claims := r.claimsOf(func(owner string) bool {
			return slices.ContainsFunc(group, func(pod *corev1.Pod) bool { return pod.Name == owner })
		})
		if revision.Name == r.goal.Revision {
			claims = maps.Clone(r.goal.Cost)
			maps.DeleteFunc(claims, func(name corev1.ResourceName, _ resource.Quantity) bool { return !podcost.IsOfClaims(name) })
		}
		revision.Cost = podcost.Plus(revision.Cost, claims, 1)
	}
}
