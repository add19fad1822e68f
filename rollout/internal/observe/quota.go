package observe

import (
	"cmp"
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
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/sidecar"
)

// observeQuotas works out what the quotas leave for the component's pods.
func (c *Component) observeQuotas() {
	if c.State.Quota, c.State.Scoped = (engine.Quota{}), nil; len(c.seen.rules.Quotas) == 0 {
		return
	}
	others, overdue := make([]corev1.Pod, 0, len(c.seen.pods)), []*corev1.Pod(nil)
	for _, pod := range c.seen.pods {
		own := c.runs(pod) && !podcost.Finished(pod)
		if admit.Overdue(pod, c.Now) {
			others = append(others, *pod)
			if others[len(others)-1].Status.Phase = corev1.PodFailed; own {
				overdue = append(overdue, pod)
			}
		} else if !own {
			others = append(others, *pod)
		}
	}
	var common []corev1.ResourceQuota
	for _, quota := range c.seen.rules.Quotas {
		scoped, member, all := engine.ScopedQuota{Goal: admit.InScope(&quota, &c.pod.PodSpec)}, &c.pod.PodSpec, true
		for _, name := range sorted.Keys(c.podsOf) {
			if spec := &c.podsOf[name][0].Spec; name != c.Goal.Revision && admit.InScope(&quota, spec) {
				scoped.Revisions, member = append(scoped.Revisions, name), spec
			} else if name != c.Goal.Revision {
				all = false
			}
		}
		if scoped.Goal && all {
			common = append(common, quota)
		} else if scoped.Goal || scoped.Revisions != nil {
			scoped.Quota = engine.QuotaFor([]corev1.ResourceQuota{quota}, *member, others)
			c.State.Scoped = append(c.State.Scoped, scoped)
		}
	}
	c.State.Quota = engine.QuotaFor(common, c.pod.PodSpec, others)
	// The state counts such a pod as terminating, and the quota no longer does.
	for _, pod := range overdue {
		reserve(&c.State.Quota.Allowed, rollout.PodCost(pod.Spec), -1)
	}
	c.observeObjectQuotas()
}

// observeObjectQuotas adds the limits on claims and on other objects, which only a quota without scopes has.
func (c *Component) observeObjectQuotas() {
	lower := func(list *corev1.ResourceList, name corev1.ResourceName, value int64) {
		if old, limited := (*list)[name]; !limited || value < podcost.ValueOf(name, old) {
			slab.Put(list, name, podcost.QuantityOf(name, max(value, 0)))
		}
	}
	// A claim whose pod has gone is about to go too.
	stays := map[string]bool{"": true}
	for _, pod := range c.seen.podsWith(nil) {
		stays[pod.Name] = !c.runs(pod)
	}
	others := c.seen.claimsOf(func(owner string) bool { return stays[owner] })
	for _, quota := range c.seen.rules.Quotas {
		for key, hard := range quota.Status.Hard {
			name := podcost.PlainName(key)
			_, isMade := c.Goal.Objects[name]
			ofClaims := podcost.IsOfClaims(name) && (c.seen.listed[admit.ResourceClaim] || c.seen.listed[volumeClaimKind])
			if quota.Spec.ScopeSelector != nil || len(quota.Spec.Scopes) > 0 || !isMade && !ofClaims {
				continue
			}
			if lower(&c.State.Quota.Free, name, podcost.ValueOf(name, hard)-podcost.ValueOf(name, quota.Status.Used[key])); ofClaims && hasKey(c.Goal.Cost, name) {
				lower(&c.State.Quota.Allowed, name, podcost.ValueOf(name, hard)-podcost.ValueOf(name, others[name]))
			}
		}
	}
}

func hasKey(list corev1.ResourceList, name corev1.ResourceName) bool {
	_, has := list[name]
	return has
}

// reserve takes the room of so many pods from a list of limits.
func reserve(room *corev1.ResourceList, cost corev1.ResourceList, pods int) {
	*room = maps.Clone(*room)
	for name, quantity := range *room {
		if taken := podcost.Times(pods, podcost.ValueOf(name, cost[podcost.PlainName(name)])); taken != 0 && quantity.Sign() >= 0 {
			(*room)[name] = podcost.QuantityOf(name, max(0, podcost.ValueOf(name, quantity)-taken))
		}
	}
}

// claimTemplates returns those from which each pod gets a claim of its own.
func claimTemplates(spec object.Node) (names []string) {
	for _, claim := range spec.Field("resourceClaims").Items() {
		for _, name := range []object.Node{claim.Field("resourceClaimTemplateName"), claim.Field("source", "resourceClaimTemplateName")} {
			if name.Text() != "" {
				names = append(names, name.Text())
			}
		}
	}
	return names
}

func deviceCost(claim object.Node) corev1.ResourceList {
	return admit.DeviceCost(object.Get[[]admit.DeviceRequest](claim.Field("devices", "requests")))
}

func volumeCost(spec corev1.PodSpec) (cost corev1.ResourceList) {
	for _, volume := range spec.Volumes {
		if volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil {
			cost = podcost.Plus(cost, admit.VolumeCost(&volume.Ephemeral.VolumeClaimTemplate.Spec), 1)
		}
	}
	return cost
}

// claimsOfTemplate returns what the claims of one new pod take of a quota.
func (c *Component) claimsOfTemplate() (cost corev1.ResourceList) {
	if c.seen.listed[volumeClaimKind] {
		cost = volumeCost(c.pod.PodSpec)
	}
	for _, name := range claimTemplates(c.Spec) {
		if template := c.seen.docs[admit.ResourceClaimTemplate][name]; template != nil && c.seen.listed[admit.ResourceClaim] {
			cost = podcost.Plus(cost, deviceCost(template.Field("spec", "spec")), 1)
		} else if template == nil && c.seen.listed[admit.ResourceClaimTemplate] {
			c.pod.refusals = append(c.pod.refusals, admit.Refusal{Field: "resourceClaims", Why: "there is no ResourceClaimTemplate " + name})
		}
	}
	return cost
}

// claimsOf sums the claims of the chosen pods. The name is empty for a claim that no pod owns.
func (o *objects) claimsOf(chosen func(pod string) bool) (cost corev1.ResourceList) {
	for _, claim := range slices.Concat(o.labelled(admit.ResourceClaim, nil), o.labelled(volumeClaimKind, nil)) {
		owner := ""
		for _, reference := range object.Get[[]metav1.OwnerReference](claim.Field("metadata", "ownerReferences")) {
			if reference.Kind == podKind.Name {
				owner = reference.Name
			}
		}
		if spec := claim.Field("spec"); chosen(owner) && claim.Kind == admit.ResourceClaim {
			cost = podcost.Plus(cost, deviceCost(spec), 1)
		} else if chosen(owner) {
			volume := object.Get[corev1.PersistentVolumeClaimSpec](spec)
			cost = podcost.Plus(cost, admit.VolumeCost(&volume), 1)
		}
	}
	return cost
}

// chargeClaims adds to each revision's cost the claims of one of its pods.
func (c *Component) chargeClaims() {
	for i := range c.State.Revisions {
		r := &c.State.Revisions[i]
		pods := c.podsOf[r.Name]
		if r.Cost == nil || len(pods) == 0 {
			continue
		}
		group := c.groupsOf(pods)[0]
		claims := c.seen.claimsOf(func(owner string) bool {
			return slices.ContainsFunc(group, func(pod *corev1.Pod) bool { return pod.Name == owner })
		})
		if r.Name == c.Goal.Revision {
			claims = maps.Clone(c.Goal.Cost)
			maps.DeleteFunc(claims, func(name corev1.ResourceName, _ resource.Quantity) bool { return !podcost.IsOfClaims(name) })
		}
		r.Cost = podcost.Plus(r.Cost, claims, 1)
	}
}

// objectsToMake returns what writing the templates that are still to be written makes, besides pods.
func (s *Service) objectsToMake() (made corev1.ResourceList) {
	add := func(count int, resources ...string) {
		for _, resource := range resources {
			made = podcost.Plus(made, admit.Count(corev1.ResourceName("count/"+resource), int64(count)), 1)
		}
	}
	if s.Live == nil && s.OnKServe() {
		add(1, "inferenceservices.serving.kserve.io")
	}
	for _, c := range s.Components {
		switch {
		case c.Written:
			continue
		case s.IsPlain():
			if resource := c.Kind.Resource(); s.Live == nil {
				add(1, resource.GroupResource().String())
			}
			if !s.ByPartition() {
				add(1, "replicasets.apps")
			}
			continue
		case c.IsRaw() && (c.Stored == nil || c.isRenamed()):
			add(1, "deployments.apps", "services", "endpoints")
		case !c.IsRaw():
			add(1, "revisions.serving.knative.dev", "deployments.apps", "podautoscalers.autoscaling.internal.knative.dev", "serverlessservices.networking.internal.knative.dev")
			add(2, "services", "endpoints")
			if c.Stored == nil {
				add(1, "services.serving.knative.dev", "configurations.serving.knative.dev", "routes.serving.knative.dev", "ingresses.networking.internal.knative.dev", "services")
			}
		}
		add(1, "replicasets.apps")
		if class := c.Annotations()[workload.AutoscalingPrefix+"class"]; !c.IsRaw() && class == string(sidecar.ClassHPA) {
			add(1, "horizontalpodautoscalers.autoscaling")
		} else if !c.IsRaw() {
			add(1, "metrics.autoscaling.internal.knative.dev")
		} else if c.Stored == nil && cmp.Or(c.Annotations()[workload.AutoscalerAnnotation], "hpa") == "hpa" {
			add(1, "horizontalpodautoscalers.autoscaling")
		}
	}
	if services, has := made["count/services"]; has {
		made[corev1.ResourceServices] = services
	}
	return made
}
