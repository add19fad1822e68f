package fit

import (
	"cmp"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// Snapshot is the free room of a cluster at one moment. It is immutable, shares
// no memory with the objects that it was made from, and is safe to use from many goroutines.
type Snapshot struct {
	*topology
	// resources names the columns of free, each of which has an entry for every node.
	resources []corev1.ResourceName
	free      [][]int64
	// humblest is the lowest priority among each node's pods.
	humblest []int32
	// residents are the placed pods that have labels, and podLabels those labels.
	residents  []resident
	podLabels  labelIndex
	exclusions []exclusion
	exiting    []exitingPod
	avoided    []map[string]string
}

// slotsColumn holds the pods that a node still takes.
const slotsColumn = 0

type resident struct {
	node      int32
	exiting   bool
	namespace string
	// requests is nil for a pod that Charge added, which is nobody's own.
	requests []podcost.Amount
}

// exitingPod is one that is terminating. resident is -1 if it has no label.
type exitingPod struct {
	resident, node int32
	requests       []podcost.Amount
}

// exclusion is a placed pod's required anti-affinity, which keeps other pods out of its domain.
type exclusion struct {
	// resident is the pod, or -1.
	resident   int32
	domain     Label
	pods       []metav1.LabelSelectorRequirement
	namespaces []string
	// inSelected is whether it also covers the namespaces that meet selected.
	inSelected bool
	selected   []metav1.LabelSelectorRequirement
}

// NewSnapshot reads all nodes, and the pods of all namespaces, into the levels of the keys.
// implied, if given, returns the anti-affinity that a pod has in effect without showing it, or nil.
func NewSnapshot(nodes []corev1.Node, pods []corev1.Pod, keys []string, implied func(*corev1.Pod) *corev1.Affinity) (Snapshot, field.ErrorList) {
	s := Snapshot{topology: &topology{keys: slices.Clone(keys), labels: labelIndex{}}, podLabels: labelIndex{}}
	problems := s.readNodes(nodes)
	return s, append(problems, s.readPods(pods, implied)...)
}

// Keys returns the levels. The zero Snapshot has none.
func (s *Snapshot) Keys() []string {
	if s.topology == nil {
		return nil
	}
	return s.keys
}

func (s *Snapshot) readNodes(nodes []corev1.Node) field.ErrorList {
	var problems field.ErrorList
	s.names, s.taintsOf, s.taintSets = make([]string, len(nodes)), make([]int32, len(nodes)), [][]corev1.Taint{nil}
	s.addColumn(corev1.ResourcePods)
	numbers, taintSets := make(map[string]int32, len(nodes)), map[string]int32{"": 0}
	s.numbers, s.humblest = numbers, make([]int32, len(nodes))
	// Most nodes have the same keys. The limit keeps one odd node from costing much.
	if len(nodes) > 0 && len(nodes[0].Labels) <= 64 {
		s.labels.reserve(nodes[0].Labels, len(nodes))
	}
	var signature []byte
	for number, index := range s.arrange(nodes) {
		node := &nodes[index]
		if numbers[node.Name] = int32(number); len(numbers) <= number-len(problems) || node.Name == "" {
			problems = append(problems, field.Invalid(field.NewPath("nodes").Index(int(index)).Child("metadata", "name"), node.Name, "every node needs a name of its own"))
		}
		s.names[number], s.humblest[number] = node.Name, math.MaxInt32
		s.scaler = cmp.Or(s.scaler, scalerOf(node))
		s.labels.add(number, node.Labels)
		for name, quantity := range node.Status.Allocatable {
			s.free[s.addColumn(name)][number] = podcost.ValueOf(name, quantity)
		}
		if !isReady(node) {
			s.unready = append(s.unready, int32(number))
		}
		if len(node.Spec.Taints) > 0 || node.Spec.Unschedulable {
			s.taintsOf[number], signature = s.internTaints(node, taintSets, signature[:0])
		}
	}
	if s.labels["karpenter.sh/nodepool"] != nil || s.labels["karpenter.sh/provisioner-name"] != nil {
		s.scaler = "Karpenter"
	}
	return problems
}

// scalerOf finds the marks that the cluster autoscaler leaves on nodes.
func scalerOf(node *corev1.Node) string {
	marked := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return strings.HasSuffix(taint.Key, "ClusterAutoscaler") })
	for key := range node.Annotations {
		marked = marked || strings.HasPrefix(key, "cluster-autoscaler.kubernetes.io/")
	}
	if !marked {
		return ""
	}
	return "the cluster autoscaler"
}

// Scaler names what the nodes show to be adding nodes, or is empty.
func (s *Snapshot) Scaler() string { return s.scaler }

// Len returns the number of nodes.
func (s *Snapshot) Len() int { return len(s.names) }

// HasTaint reports whether a node keeps pods off by a taint with the key.
func (s *Snapshot) HasTaint(key string) bool {
	return slices.ContainsFunc(slices.Concat(s.taintSets...), func(taint corev1.Taint) bool { return taint.Key == key })
}

func isReady(node *corev1.Node) bool {
	for i := range node.Status.Conditions {
		if condition := &node.Status.Conditions[i]; condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

// internTaints returns the entry for the taints that keep pods off a node. A cordon counts as one.
func (s *Snapshot) internTaints(node *corev1.Node, known map[string]int32, signature []byte) (int32, []byte) {
	var room [8]corev1.Taint
	taints := room[:0]
	if node.Spec.Unschedulable {
		taints = append(taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	for _, taint := range node.Spec.Taints {
		if taint.Effect == corev1.TaintEffectNoSchedule || taint.Effect == corev1.TaintEffectNoExecute {
			taints = append(taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
		}
	}
	for _, taint := range taints {
		for _, part := range [...]string{taint.Key, taint.Value, string(taint.Effect)} {
			signature = append(append(signature, part...), 0)
		}
	}
	entry, ok := known[string(signature)]
	if !ok {
		entry = int32(len(s.taintSets))
		known[string(signature)], s.taintSets = entry, append(s.taintSets, slices.Clone(taints))
	}
	return entry, signature
}

func (s *Snapshot) addColumn(name corev1.ResourceName) int {
	column := slices.Index(s.resources, name)
	if column < 0 {
		column = len(s.resources)
		s.resources, s.free = append(s.resources, name), append(s.free, make([]int64, len(s.names)))
	}
	return column
}

func (s *Snapshot) readPods(pods []corev1.Pod, implied func(*corev1.Pod) *corev1.Affinity) field.ErrorList {
	var problems field.ErrorList
	var requests, kept []podcost.Amount
	for i := range pods {
		pod := &pods[i]
		// The scheduler keeps room for a pod that waits on a preemption.
		node, placed := s.numbers[cmp.Or(pod.Spec.NodeName, pod.Status.NominatedNodeName)]
		if !placed || podcost.Finished(pod) {
			continue
		}
		requests = append(podcost.Append(requests[:0], &pod.Spec, podcost.Requests), podcost.Amount{Name: corev1.ResourcePods, Value: 1})
		if slices.ContainsFunc(requests, func(a podcost.Amount) bool { return a.Value < 0 }) {
			problems = append(problems, field.Invalid(field.NewPath("pods").Index(i).Child("spec"), pod.Name, "requests a negative amount"))
		}
		s.take(s.free, node, requests, 1)
		s.humblest[node] = min(s.humblest[node], ptr.Deref(pod.Spec.Priority, 0))
		who := int32(-1)
		if len(pod.Labels) > 0 {
			if cap(kept)-len(kept) < len(requests) {
				kept = make([]podcost.Amount, 0, max(1024, len(requests)))
			}
			who = s.addResident(resident{node, pod.DeletionTimestamp != nil, pod.Namespace, slab.Add(&kept, requests...)}, pod.Labels)
		}
		if pod.DeletionTimestamp != nil {
			s.exiting = append(s.exiting, exitingPod{who, node, slices.Clone(requests)})
		}
		s.addExclusions(who, node, pod.Namespace, pod.Spec.Affinity)
		if implied != nil {
			s.addExclusions(who, node, pod.Namespace, implied(pod))
		}
	}
	return problems
}

// take subtracts so many pods' requests from a node's room in free.
func (s *Snapshot) take(free [][]int64, node int32, requests []podcost.Amount, pods int64) {
	for _, request := range requests {
		if column := slices.Index(s.resources, request.Name); column >= 0 {
			free[column][node] = max(free[column][node]-pods*request.Value, -podcost.Max)
		}
	}
}

func (s *Snapshot) addResident(r resident, labels map[string]string) int32 {
	s.podLabels.add(len(s.residents), labels)
	s.residents = append(s.residents, r)
	return int32(len(s.residents) - 1)
}

func (s *Snapshot) addExclusions(who, node int32, namespace string, affinity *corev1.Affinity) {
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return
	}
	for _, term := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		value, ok := s.labels.value(node, term.TopologyKey)
		if !ok || term.LabelSelector == nil {
			continue
		}
		h := exclusion{
			resident: who, domain: Label{term.TopologyKey, value}, pods: check.Expressions(term.LabelSelector.DeepCopy()),
			namespaces: slices.Clone(term.Namespaces), inSelected: term.NamespaceSelector != nil, selected: check.Expressions(term.NamespaceSelector.DeepCopy()),
		}
		if len(h.namespaces) == 0 && !h.inSelected {
			h.namespaces = []string{namespace}
		}
		s.exclusions = append(s.exclusions, h)
	}
}

// Requests sums those of the placed pods in a namespace that have all labels of any selector.
func (s *Snapshot) Requests(namespace string, selectors []map[string]string) corev1.ResourceList {
	sum := corev1.ResourceList{}
	for i, r := range s.residents {
		if r.namespace != namespace || !slices.ContainsFunc(selectors, func(selector map[string]string) bool { return s.hasLabels(int32(i), selector) }) {
			continue
		}
		for _, request := range r.requests {
			sum[request.Name] = podcost.QuantityOf(request.Name, min(podcost.ValueOf(request.Name, sum[request.Name])+request.Value, podcost.Max))
		}
	}
	return sum
}

func (s *Snapshot) hasLabels(resident int32, labels map[string]string) bool {
	for key, wanted := range labels {
		if value, _ := s.podLabels.value(resident, key); value != wanted {
			return false
		}
	}
	return true
}

// Avoiding returns the snapshot without the nodes that have all these labels.
func (s Snapshot) Avoiding(labels map[string]string) Snapshot {
	if len(labels) > 0 {
		s.avoided = append(slices.Clip(s.avoided), labels)
	}
	return s
}

// DomainOf returns the domain that a node is in, at the level of a key.
func (s *Snapshot) DomainOf(node, key string) (Domain, bool) {
	level := slices.Index(s.Keys(), key)
	if level < 0 {
		return Domain{}, false
	}
	number, known := s.numbers[node]
	if !known {
		return Domain{}, false
	}
	index := slices.IndexFunc(s.levels[level], func(d domain) bool { return number < d.end })
	return Domain{topology: s.topology, place: place{int32(level), int32(index)}}, s.levels[level][index].labelled
}
