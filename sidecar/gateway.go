package sidecar

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/workload"
)

// GatewayBuilder describes how an Istio ingress gateway is to run. Each method replaces its earlier value.
type GatewayBuilder struct {
	g        Gateway
	targeted bool
}

// NewGateway starts with no settings.
func NewGateway() GatewayBuilder { return GatewayBuilder{} }

// Resources sets those of the gateway's container, which ignores the sidecar
// annotations. An amount that is zero or not given stays as it is.
func (b GatewayBuilder) Resources(resources corev1.ResourceRequirements) GatewayBuilder {
	b.g.resources = *resources.DeepCopy()
	return b
}

// Replicas sets the bounds of the gateway's autoscaler.
func (b GatewayBuilder) Replicas(fewest, most int) GatewayBuilder {
	b.g.autoscaled, b.g.fewest, b.g.most = true, fewest, most
	return b
}

// CPUTarget sets the percent of the CPU request at which that adds a replica. The default is 80.
func (b GatewayBuilder) CPUTarget(percent int) GatewayBuilder {
	b.g.cpuPercent, b.targeted = percent, true
	return b
}

// PreferOnePodPerNode puts replicas on different nodes where it can. It replaces RequireOnePodPerNode.
func (b GatewayBuilder) PreferOnePodPerNode() GatewayBuilder {
	b.g.apart, b.g.hard = true, false
	return b
}

// RequireOnePodPerNode never lets two replicas share a node. The number of nodes
// that can take one decides the strategy that the gateway needs. It replaces PreferOnePodPerNode.
func (b GatewayBuilder) RequireOnePodPerNode(nodes int) GatewayBuilder {
	b.g.apart, b.g.hard, b.g.nodes = true, true, nodes
	return b
}

// Build checks the settings.
func (b GatewayBuilder) Build() (Gateway, error) {
	g := b.g
	problems := check.Resources(field.NewPath("resources"), &g.resources)
	if !b.targeted {
		g.cpuPercent = 80
	} else if !g.autoscaled {
		problems = append(problems, field.Required(field.NewPath("replicas"), "a CPU target needs bounds to scale within"))
	}
	if g.autoscaled {
		problems = slices.Concat(problems,
			check.Range("replicas.fewest", g.fewest, 1, check.MaxReplicas),
			check.Range("replicas.most", g.most, max(g.fewest, 1), check.MaxReplicas),
			check.Range("cpuTarget", g.cpuPercent, 1, 10_000))
	}
	if g.hard {
		problems = append(problems, check.Range("nodes", g.nodes, 1, 200_000)...)
	}
	return check.Built(g, problems)
}

// Gateway is checked settings for a gateway's Deployment. It is immutable.
type Gateway struct {
	resources                       corev1.ResourceRequirements
	autoscaled, apart, hard         bool
	fewest, most, cpuPercent, nodes int
}

// Apply writes the resources and the anti-affinity into the gateway's Deployment.
// Its other anti-affinity terms stay. Where one pod a node would stop its next update, it also raises maxUnavailable.
func (g Gateway) Apply(deployment *appsv1.Deployment) (berth.Findings, error) {
	index, err := checkGateway(deployment)
	if err != nil {
		return nil, err
	}
	draft := deployment.DeepCopy()
	resources := &draft.Spec.Template.Spec.Containers[index].Resources
	g.putResources(resources)
	path := field.NewPath("spec", "template", "spec", "containers").Index(index).Child("resources")
	if problems := check.Resources(path, resources); len(problems) > 0 {
		return nil, check.Error(problems...)
	}
	var r report
	if request := predict.RequestOf(resources, corev1.ResourceCPU); g.autoscaled && request.IsZero() {
		r.add(CodeAutoscalerWithoutRequest, path, "give it a CPU request", "the HPA cannot work out utilisation, and never scales")
	}
	if g.apart {
		g.separate(draft)
	}
	if g.hard {
		g.fitRollout(draft, &r)
	}
	if err := r.Err(); err != nil {
		return nil, err
	}
	*deployment = *draft
	return r.Findings, nil
}

func (g *Gateway) putResources(resources *corev1.ResourceRequirements) {
	for name, request := range g.resources.Requests {
		putQuantity(&resources.Requests, name, request.DeepCopy())
	}
	for name, limit := range g.resources.Limits {
		putQuantity(&resources.Limits, name, limit.DeepCopy())
	}
}

// Patch returns what Apply would change as a strategic merge patch, which fails
// if the Deployment has changed since it was read. It leaves the replicas alone.
func (g Gateway) Patch(deployment *appsv1.Deployment) ([]byte, berth.Findings, error) {
	draft := deployment.DeepCopy()
	findings, err := g.Apply(draft)
	if err != nil {
		return nil, nil, err
	}
	type fields = map[string]any
	var resources corev1.ResourceRequirements
	g.putResources(&resources)
	pod := fields{"containers": []fields{{"name": predict.ProxyContainer, "resources": resources}}}
	if g.apart {
		// Both lists are replaced whole, and null empties one.
		terms := draft.Spec.Template.Spec.Affinity.PodAntiAffinity
		pod["affinity"] = fields{"podAntiAffinity": fields{
			"requiredDuringSchedulingIgnoredDuringExecution":  terms.RequiredDuringSchedulingIgnoredDuringExecution,
			"preferredDuringSchedulingIgnoredDuringExecution": terms.PreferredDuringSchedulingIgnoredDuringExecution,
		}}
	}
	spec := fields{"template": fields{"spec": pod}}
	if !equality.Semantic.DeepEqual(draft.Spec.Strategy, deployment.Spec.Strategy) {
		spec["strategy"] = draft.Spec.Strategy
	}
	patch := fields{"spec": spec}
	if draft.ResourceVersion != "" {
		patch["metadata"] = fields{"resourceVersion": draft.ResourceVersion}
	}
	data, err := json.Marshal(patch)
	return data, findings, err
}

// Autoscaler returns the HorizontalPodAutoscaler for the Deployment, under its
// name. Istio's charts can make one too, and two on one target stop each other.
func (g Gateway) Autoscaler(deployment *appsv1.Deployment) (*autoscalingv2.HorizontalPodAutoscaler, error) {
	if !g.autoscaled {
		return nil, check.Error(field.Required(field.NewPath("replicas"), "the gateway has no bounds"))
	}
	if _, err := checkGateway(deployment); err != nil {
		return nil, err
	}
	fewest, percent := int32(g.fewest), int32(g.cpuPercent)
	return &autoscalingv2.HorizontalPodAutoscaler{
		TypeMeta:   metav1.TypeMeta{APIVersion: "autoscaling/v2", Kind: "HorizontalPodAutoscaler"},
		ObjectMeta: metav1.ObjectMeta{Name: deployment.Name, Namespace: deployment.Namespace},
		Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: deployment.Name},
			MinReplicas:    &fewest,
			MaxReplicas:    int32(g.most),
			Metrics: []autoscalingv2.MetricSpec{{
				Type: autoscalingv2.ResourceMetricSourceType,
				Resource: &autoscalingv2.ResourceMetricSource{
					Name:   corev1.ResourceCPU,
					Target: autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: &percent},
				},
			}},
		},
	}, nil
}

// checkGateway returns the index of the gateway's container.
func checkGateway(deployment *appsv1.Deployment) (int, error) {
	if deployment == nil {
		return 0, check.Error(field.Required(field.NewPath("deployment"), ""))
	}
	problems := check.ObjectMeta(&metav1.ObjectMeta{Name: deployment.Name, Namespace: deployment.Namespace})
	if len(check.Expressions(deployment.Spec.Selector)) == 0 {
		problems = append(problems, field.Required(field.NewPath("spec", "selector"), ""))
	}
	for i, owner := range deployment.OwnerReferences {
		if owner.Kind == "Gateway" {
			problems = append(problems, field.Forbidden(field.NewPath("metadata", "ownerReferences").Index(i),
				"istiod makes this Deployment of a Gateway, and would undo the change; put it into the ConfigMap that the Gateway's spec.infrastructure.parametersRef names"))
		}
	}
	index := slices.IndexFunc(deployment.Spec.Template.Spec.Containers, func(c corev1.Container) bool { return c.Name == predict.ProxyContainer })
	if index < 0 {
		problems = append(problems, field.Required(field.NewPath("spec", "template", "spec", "containers"), "a gateway has one named "+predict.ProxyContainer))
	}
	return index, check.Error(problems...)
}

func (g *Gateway) separate(deployment *appsv1.Deployment) {
	spec := &deployment.Spec.Template.Spec
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	if spec.Affinity.PodAntiAffinity == nil {
		spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{}
	}
	required := &spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	preferred := &spec.Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	ours := corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: deployment.Spec.Selector.DeepCopy()}
	isOurs := func(term corev1.PodAffinityTerm) bool { return equality.Semantic.DeepEqual(term, ours) }
	*required = keepOne(*required, isOurs, ours, g.hard)
	*preferred = keepOne(*preferred, func(term corev1.WeightedPodAffinityTerm) bool { return isOurs(term.PodAffinityTerm) },
		corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: ours}, !g.hard)
}

// keepOne makes sure that the list has a matching term if one is wanted, and none otherwise.
func keepOne[T any](terms []T, matches func(T) bool, term T, wanted bool) []T {
	if wanted && !slices.ContainsFunc(terms, matches) {
		return append(terms, term)
	}
	if !wanted {
		terms = slices.DeleteFunc(terms, matches)
	}
	if len(terms) == 0 {
		return nil
	}
	return terms
}

// fitRollout keeps the gateway able to roll. A new pod needs an empty node, and an old one may leave only within maxUnavailable.
func (g *Gateway) fitRollout(deployment *appsv1.Deployment, r *report) {
	replicas := int(ptr.Deref(deployment.Spec.Replicas, 1))
	if g.autoscaled {
		replicas = g.most
	}
	if replicas > g.nodes {
		r.add(CodeGatewayPending, field.NewPath("spec", "template", "spec", "affinity", "podAntiAffinity"), "lower the replicas, or only prefer one a node",
			"%d replicas do not fit on %d nodes, and the rest stay Pending", replicas, g.nodes)
	}
	strategy := &deployment.Spec.Strategy
	_, unavailable, _ := workload.Fenceposts(strategy, replicas) // The API server has checked it.
	needed := replicas - g.nodes + 1
	switch {
	case unavailable >= needed:
	case g.nodes == 1:
		r.Forbid(field.NewPath("nodes"), "on one node the old pod must go before the new can start, which is an outage at each update; only prefer one pod a node, or give the Deployment the strategy Recreate")
	default:
		// A percent is rounded down, so a gateway that has scaled in loses no pod. One of 3 replicas is 34%.
		percent := intstr.FromString(fmt.Sprintf("%d%%", (100*needed+replicas-1)/replicas))
		strategy.Type, strategy.RollingUpdate = appsv1.RollingUpdateDeploymentStrategyType, cmp.Or(strategy.RollingUpdate, &appsv1.RollingUpdateDeployment{})
		strategy.RollingUpdate.MaxUnavailable = &percent
	}
}

func putQuantity(list *corev1.ResourceList, name corev1.ResourceName, quantity resource.Quantity) {
	if !quantity.IsZero() {
		slab.Put(list, name, quantity)
	}
}
