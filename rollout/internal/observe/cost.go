package observe

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/tune"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/sidecar"
)

// measure sets the goal's bounds and cost. A pod that runs already shows what a
// ServingRuntime, a LimitRange or an injector adds, so the new pod is taken to
// differ from it as the two specs differ.
func (c *Component) measure() {
	wanted, err := c.predict(c.Template)
	c.Record(nil, err)
	c.Goal.MinReplicas, c.Goal.MaxReplicas = wanted.Bounds()
	if c.Goal.Cost = c.Costs[c.Component()]; c.Goal.Cost != nil {
		return
	}
	c.Goal.Cost = wanted.Cost()
	for _, doc := range []*object.Doc{c.Live, c.Service.Replaced} {
		if t, ok := c.Within(doc); ok {
			stored, err := c.predict(t)
			if running := c.costOf(t, stored); err == nil && running != nil {
				// What the spec asks for in so many words holds, however stale the rest.
				c.Goal.Cost = atLeast(podcost.Plus(podcost.Plus(running, wanted.Cost(), 1), stored.Cost(), -1), rollout.PodCost(c.pod))
				c.reviewRuntime(t)
				return
			}
		}
	}
}

// costOf returns what a pod of a stored template takes, or nil if nothing shows it.
func (c *Component) costOf(t workload.Template, predicted sidecar.Prediction) corev1.ResourceList {
	route, pods := c.routeOf(t.Doc().Name()), c.seen.podsWith(c.Selector(t.Doc().Name()))
	if route.service == nil && len(pods) == 0 {
		return nil
	}
	if stamp := t.Annotation(record.Goal).Text(); route.service == nil {
		return rollout.PodCost(preferred(pods, func(pod *corev1.Pod) bool { return pod.Annotations[record.Goal] == stamp }).Spec)
	}
	// The Knative Service has what a ServingRuntime adds. Any pod has the rest on top of its revision's.
	template := rollout.PodCost(object.PodSpec(workload.TemplateOf(route.service).Spec))
	if len(pods) == 0 {
		return atLeast(predicted.Cost(), template)
	}
	pod := preferred(pods, func(pod *corev1.Pod) bool { return pod.Labels[workload.RevisionLabel] == route.LatestCreated })
	if revision := c.seen.docs[workload.Revision][pod.Labels[workload.RevisionLabel]]; revision != nil && revision.Field("spec").Exists() {
		return atLeast(podcost.Plus(podcost.Plus(rollout.PodCost(pod.Spec), template, 1), rollout.PodCost(object.PodSpec(revision.Field("spec"))), -1), nil)
	}
	return rollout.PodCost(pod.Spec)
}

func preferred(pods []*corev1.Pod, matches func(*corev1.Pod) bool) *corev1.Pod {
	return pods[max(slices.IndexFunc(pods, matches), 0)]
}

func (c *Component) predict(t workload.Template) (sidecar.Prediction, error) {
	read := tune.Read(t)
	if pods := c.ownPods(); len(pods) > 0 && !slices.ContainsFunc(pods, hasIstio) {
		read.Template.Labels["sidecar.istio.io/inject"] = "false"
	}
	return c.Cluster.Predict(read)
}

func hasIstio(pod *corev1.Pod) bool {
	isProxy := func(c corev1.Container) bool { return c.Name == "istio-proxy" }
	return slices.ContainsFunc(pod.Spec.Containers, isProxy) || slices.ContainsFunc(pod.Spec.InitContainers, isProxy)
}

func (s *Service) owns(pod *corev1.Pod) bool {
	name := pod.Labels[s.Desired.Kind.OwnerLabel]
	return name != "" && (name == s.Replaces || name == s.Desired.Name())
}

func (s *Service) ownPods() []*corev1.Pod {
	return slices.DeleteFunc(s.seen.podsWith(nil), func(pod *corev1.Pod) bool { return !s.owns(pod) })
}

// observeRoom sets the capacity and the quota for this component: the service's, less what its other components
// have or will need. A SharedChange starts the later ones at once, and if whole the earlier ones count too.
func (c *Component) observeRoom(whole bool) {
	others := slices.DeleteFunc(slices.Clone(c.seen.pods), func(pod corev1.Pod) bool { return c.owns(&pod) && !podcost.Finished(&pod) })
	spec := c.pod
	// It is the scopes that matter here, and for those queue-proxy's request counts.
	spec.Overhead = c.Goal.Cost
	if pods := c.pods(); len(pods) > 0 && spec.PriorityClassName == "" {
		spec.PriorityClassName = pods[0].Spec.PriorityClassName
	}
	c.State.Capacity, c.State.Quota = c.Capacity, rollout.QuotaFor(c.seen.quotas, spec, others)
	for _, pod := range c.ownPods() {
		if label := c.Kind.RoleLabel; label != "" && pod.Labels[label] != c.Role {
			c.Reserve(rollout.PodCost(pod.Spec), 1)
		}
	}
	for i, other := range c.Components {
		more := max(0, other.Goal.MinReplicas-len(other.pods()))
		if c.SharedChange && !other.Written && (whole || i > slices.Index(c.Components, c)) {
			more = max(more, other.SharedPods)
		}
		if other != c {
			c.Reserve(other.Goal.Cost, more)
		}
	}
}

// Reserve takes the room of so many pods from the component.
func (c *Component) Reserve(cost corev1.ResourceList, pods int) {
	for _, room := range []*corev1.ResourceList{&c.State.Capacity, &c.State.Quota.Allowed} {
		*room = maps.Clone(*room)
		for name, quantity := range *room {
			if taken := podcost.Times(pods, podcost.ValueOf(name, cost[podcost.PlainName(name)])); taken > 0 && quantity.Sign() > 0 {
				(*room)[name] = podcost.QuantityOf(name, max(0, podcost.ValueOf(name, quantity)-taken))
			}
		}
	}
}

// atLeast returns the larger amount of each resource, and nothing below zero.
func atLeast(list, floor corev1.ResourceList) corev1.ResourceList {
	larger := podcost.Plus(floor, nil, 1)
	for name, quantity := range list {
		if quantity.Cmp(larger[name]) > 0 {
			larger[name] = quantity
		}
	}
	return larger
}
