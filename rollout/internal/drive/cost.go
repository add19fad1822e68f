package drive

import (
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/serving"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/sidecar"
	"github.com/berth/berth/sidecar/isvcsidecar"
	"github.com/berth/berth/sidecar/ksvcsidecar"
)

// measure sets the goal's bounds and cost. A pod that runs already shows what a
// ServingRuntime, a LimitRange or an injector adds, so the new pod is taken to
// differ from it as the two specs differ.
func (p *part) measure() {
	wanted, err := p.predict(p.desired)
	if err != nil {
		p.desired.Fail(check.Problems(err)...)
		return
	}
	p.goal.MinReplicas, p.goal.MaxReplicas = wanted.Bounds()
	if p.goal.Cost = p.Costs[p.Component]; p.goal.Cost != nil {
		return
	}
	p.goal.Cost = wanted.Cost()
	for _, doc := range []*object.Doc{p.live, p.replaced} {
		if doc == nil {
			continue
		}
		stored, err := p.predict(doc)
		if running := p.costOf(doc); err == nil && running != nil {
			// What the spec asks for in so many words holds, however stale the rest.
			p.goal.Cost = atLeast(plus(plus(running, wanted.Cost(), 1), stored.Cost(), -1), rollout.PodCost(p.PodSpec()))
			p.reviewRuntime(p.In(doc))
			return
		}
	}
}

// costOf returns what a pod of the service's present spec takes, or nil if nothing shows it.
func (p *part) costOf(doc *object.Doc) corev1.ResourceList {
	service, pods := p.knativeService(doc.Name()), p.seen.podsWith(p.labels(doc.Name()))
	if service == nil {
		// Of a Deployment's pods, prefer one of its present template.
		goal := p.In(doc).Annotation(record.Goal).Text()
		if at := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Annotations[record.Goal] == goal }); len(pods) > 0 {
			return rollout.PodCost(pods[max(at, 0)].Spec)
		}
		return nil
	}
	// The Knative Service has what a ServingRuntime adds. Any pod has the rest on top of its revision's.
	template := rollout.PodCost(object.PodSpec(service.Field("spec", "template", "spec")))
	latest := service.Field("status", "latestCreatedRevisionName").Text()
	at := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Labels[serving.RevisionLabel] == latest })
	if len(pods) > 0 {
		pod := pods[max(at, 0)]
		if revision := p.seen.named(serving.Revision, pod.Labels[serving.RevisionLabel]); revision != nil && revision.Field("spec").Exists() {
			return plus(plus(rollout.PodCost(pod.Spec), template, 1), rollout.PodCost(object.PodSpec(revision.Field("spec"))), -1)
		}
		return rollout.PodCost(pod.Spec)
	}
	if stored, err := p.predict(doc); err == nil {
		return atLeast(stored.Cost(), template)
	}
	return nil
}

// reviewRuntime reports that a cost taken from the running pods is that of another model server.
func (p *part) reviewRuntime(stored serving.Workload) {
	server := func(w serving.Workload) [2]any {
		spec, _ := w.LooseShape()["spec"].(map[string]any)
		model, _ := spec["model"].(map[string]any)
		return [2]any{model["modelFormat"], model["runtime"]}
	}
	if _, runs := p.Model(); runs && !reflect.DeepEqual(server(p.Workload), server(stored)) {
		p.note(rollout.CodeCostAssumed, p.Spec, "its ServingRuntime may change, and the new one's resources are taken to be the old one's", "give the component's cost in the options")
	}
}

func (p *part) predict(doc *object.Doc) (sidecar.Prediction, error) {
	var workload *sidecar.Workload
	var err error
	if p.Component == "" {
		workload, err = ksvcsidecar.Read(doc.Unstructured(), ksvcsidecar.Options{})
	} else {
		workload, err = isvcsidecar.Read(doc.Unstructured(), p.Component, isvcsidecar.Options{DefaultMode: p.Mode})
	}
	if err != nil {
		return sidecar.Prediction{}, err
	}
	if pods := p.ownPods(); len(pods) > 0 && !slices.ContainsFunc(pods, hasIstio) {
		workload.Template.Labels = record.Put(workload.Template.Labels, "sidecar.istio.io/inject", "false")
	}
	return p.Cluster.Predict(workload)
}

func hasIstio(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers), func(c corev1.Container) bool { return c.Name == "istio-proxy" })
}

func (r *Rollout) owns(pod *corev1.Pod) bool {
	label := serving.ServiceLabel
	if r.kind == serving.InferenceService {
		label = serving.InferenceServiceLabel
	}
	name := pod.Labels[label]
	return name != "" && (name == r.desired.Name() || name == r.Replaces)
}

func (r *Rollout) ownPods() []*corev1.Pod {
	return slices.DeleteFunc(r.seen.podsWith(nil), func(pod *corev1.Pod) bool { return !r.owns(pod) })
}

// room returns the capacity and the quota for this part: the service's, less what its other components have or will need.
func (p *part) room() (corev1.ResourceList, rollout.Quota) {
	others := slices.DeleteFunc(slices.Clone(p.seen.pods), func(pod corev1.Pod) bool { return p.owns(&pod) && !podcost.Finished(&pod) })
	spec := p.PodSpec()
	// It is the scopes that matter here, and for those queue-proxy's request counts.
	spec.Overhead = plus(nil, p.goal.Cost, 1)
	if pods := p.pods(); len(pods) > 0 && spec.PriorityClassName == "" {
		spec.PriorityClassName = pods[0].Spec.PriorityClassName
	}
	quota := rollout.QuotaFor(p.seen.quotas, spec, others)
	if p.Component == "" {
		return p.Capacity, quota
	}

	reserved := corev1.ResourceList{}
	for _, pod := range p.ownPods() {
		if pod.Labels[serving.ComponentLabel] != string(p.Component) {
			reserved = plus(reserved, rollout.PodCost(pod.Spec), 1)
		}
	}
	later := false
	for _, other := range p.parts {
		if other == p {
			later = true
			continue
		}
		more := max(0, other.goal.MinReplicas-len(other.pods()))
		if later && !other.written && p.sharesChange() {
			more = max(more, 1)
		}
		reserved = plus(reserved, other.goal.Cost, more)
	}
	quota.Allowed = less(quota.Allowed, reserved)
	return less(p.Capacity, reserved), quota
}

// plus returns base with so many times the list added, and nothing below zero.
func plus(base, list corev1.ResourceList, times int) corev1.ResourceList {
	sum := corev1.ResourceList{}
	maps.Copy(sum, base)
	for name, quantity := range list {
		sum[name] = podcost.QuantityOf(name, max(0, podcost.ValueOf(name, sum[name])+int64(times)*podcost.ValueOf(name, quantity)))
	}
	return sum
}

// atLeast returns the larger amount of each resource.
func atLeast(list, floor corev1.ResourceList) corev1.ResourceList {
	return plus(list, plus(floor, list, -1), 1)
}

// less subtracts from the resources that capacity names.
func less(capacity, used corev1.ResourceList) corev1.ResourceList {
	left := maps.Clone(capacity)
	for name, quantity := range capacity {
		if taken := podcost.ValueOf(name, used[podcost.PlainName(name)]); taken > 0 {
			left[name] = podcost.QuantityOf(name, max(0, podcost.ValueOf(name, quantity)-taken))
		}
	}
	return left
}
