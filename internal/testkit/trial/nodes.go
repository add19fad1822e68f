package trial

import (
	"fmt"
	"math/rand"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth/internal/testkit"
)

// Node is one of a drawn cluster, in GPUs.
type Node struct {
	Zone, Group       string
	GPUs, Strangers   int
	Tainted, Cordoned bool
}

// Shape is what a revision's pods ask of the nodes.
type Shape struct {
	Replicas, GPUs int
	// Group is empty for any.
	Group     string
	Tolerates bool
	Rules     []Rule
}

// Rule is a hard spread constraint, or with no Skew a required anti-affinity.
type Rule struct {
	ByZone, CountsOld bool
	Skew              int
}

// Update is a change from one shape to another on some nodes.
type Update struct {
	Nodes    []Node
	Old, New Shape
}

// DrawUpdate returns a small, tight cluster on which the old pods fit.
func DrawUpdate(random *rand.Rand) (u Update) {
	pick := func(values ...int) int { return values[random.Intn(len(values))] }
	chance := func(in int) bool { return random.Intn(in) == 0 }
	for u.Old.Replicas == 0 {
		u = Update{Old: Shape{GPUs: pick(1, 1, 2, 2, 4), Tolerates: chance(2)}}
		for range pick(2, 3, 4, 4, 5) {
			node := Node{Zone: fmt.Sprint("z", random.Intn(3)), Group: fmt.Sprint("g", pick(0, 0, 1)), GPUs: pick(1, 2, 4, 4, 8), Tainted: chance(7), Cordoned: chance(12)}
			node.Strangers = pick(0, 0, random.Intn(node.GPUs+1))
			u.Nodes = append(u.Nodes, node)
		}
		u.New = u.Old
		if chance(3) {
			u.New.GPUs, u.New.Tolerates = pick(1, 2, 4), chance(2)
		}
		if chance(4) {
			u.Old.Group, u.New.Group = "g0", fmt.Sprint("g", pick(0, 0, 1))
		}
		holds := 0
		for _, node := range u.Nodes {
			if u.Old.allows(node) {
				holds += (node.GPUs - node.Strangers) / u.Old.GPUs
			}
		}
		u.Old.Replicas = max(min(holds-pick(0, 1, 1, 1, 2), pick(2, 3, 4)), 0)
	}
	u.New.Replicas = max(1, u.Old.Replicas+pick(-1, 0, 0, 0, 1))
	for _, byZone := range []bool{false, true} {
		if chance(3) {
			u.New.Rules = append(u.New.Rules, Rule{ByZone: byZone, CountsOld: chance(2), Skew: pick(0, 1, 1, 1, 2)})
		}
	}
	return u
}

func (s Shape) selects(node Node) bool { return s.Group == "" || s.Group == node.Group }

func (s Shape) allows(node Node) bool {
	return s.selects(node) && !node.Cordoned && (s.Tolerates || !node.Tainted)
}

// Manifest returns the service m with pods of the shape. Nodes have their zone and group under labels of those names.
func (s Shape) Manifest(platform Platform, namespace string, version int) *unstructured.Unstructured {
	pod := fmt.Sprintf("containers: [{name: kserve-container, image: 'example.com/model:%d', resources: {limits: {%s: %d}}}]", version, GPU, s.GPUs)
	if s.Group != "" {
		pod += ", nodeSelector: {group: " + s.Group + "}"
	}
	if s.Tolerates {
		pod += ", tolerations: [{key: reserved, operator: Exists}]"
	}
	var spread, terms []string
	for _, rule := range s.Rules {
		text := "topologyKey: " + map[bool]string{false: corev1.LabelHostname, true: "zone"}[rule.ByZone] + ", labelSelector: {matchLabels: {model: m}}"
		if !rule.CountsOld {
			text += ", matchLabelKeys: [pod-template-hash]"
		}
		if rule.Skew == 0 {
			terms = append(terms, "{"+text+"}")
		} else {
			spread = append(spread, fmt.Sprintf("{%s, maxSkew: %d, whenUnsatisfiable: DoNotSchedule}", text, rule.Skew))
		}
	}
	if len(spread) > 0 {
		pod += ", topologySpreadConstraints: [" + strings.Join(spread, ", ") + "]"
	}
	if len(terms) > 0 {
		pod += ", affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [" + strings.Join(terms, ", ") + "]}}"
	}
	if platform == Knative {
		return testkit.Object(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: m, namespace: %s},
  spec: {template: {metadata: {labels: {model: m}, annotations: {autoscaling.knative.dev/min-scale: '%d'}}, spec: {%s}}}}`, namespace, s.Replicas, pod)
	}
	return testkit.Object(`{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, namespace: %s, annotations: {%s}},
  spec: {predictor: {labels: {model: m}, minReplicas: %d, %s}}}`, namespace, map[Platform]string{Raw: "serving.kserve.io/deploymentMode: RawDeployment"}[platform], s.Replicas, pod)
}

// Dress gives a ready node this one's labels, taint and cordon.
func (n Node) Dress(node *corev1.Node) {
	node.Labels["zone"], node.Labels["group"], node.Spec.Unschedulable = n.Zone, n.Group, n.Cordoned
	if n.Tainted {
		node.Spec.Taints = []corev1.Taint{{Key: "reserved", Effect: corev1.TaintEffectNoSchedule}}
	}
}

// Packed returns the old pods of each node, if each takes the first that it can.
func (u Update) Packed() []int {
	old, left := make([]int, len(u.Nodes)), u.Old.Replicas
	for i, node := range u.Nodes {
		if u.Old.allows(node) {
			old[i] = min(left, (node.GPUs-node.Strangers)/u.Old.GPUs)
			left -= old[i]
		}
	}
	return old
}

// Feasible searches for a way to finish with minReady pods at all times, whatever the scheduler chooses
// and whichever old pod stops. old has each node's old pods. It shares no code with the solver.
func (u Update) Feasible(old []int, minReady int) bool {
	old, fresh, known := slices.Clone(old), make([]int, len(old)), map[string]bool{}
	var wins func(oldPods, newPods int) bool
	// always reports whether there is a choice, and every one wins.
	always := func(counts []int, change int, possible func(node int) bool, oldPods, newPods int) (some bool) {
		for node := range counts {
			if !possible(node) {
				continue
			}
			counts[node] += change
			won := wins(oldPods, newPods)
			counts[node] -= change
			if !won {
				return false
			}
			some = true
		}
		return some
	}
	wins = func(oldPods, newPods int) bool {
		key := fmt.Sprint(old, fresh)
		if _, seen := known[key]; !seen {
			known[key] = newPods == u.New.Replicas ||
				always(fresh, 1, func(node int) bool { return u.takes(node, old, fresh) }, oldPods, newPods+1) ||
				oldPods+newPods > minReady && always(old, -1, func(node int) bool { return old[node] > 0 }, oldPods-1, newPods)
		}
		return known[key]
	}
	return wins(u.Old.Replicas, 0)
}

// Spare returns how many new pods fit beside all the old ones, if each takes the first node that it can.
func (u Update) Spare(old []int) (pods int) {
	fresh := make([]int, len(old))
	for node := 0; node < len(old); node++ {
		if u.takes(node, old, fresh) {
			fresh[node], pods, node = fresh[node]+1, pods+1, -1
		}
	}
	return pods
}

// takes is the scheduler's filter.
func (u Update) takes(at int, old, fresh []int) bool {
	node := u.Nodes[at]
	if !u.New.allows(node) || node.Strangers+old[at]*u.Old.GPUs+(fresh[at]+1)*u.New.GPUs > node.GPUs {
		return false
	}
	for _, rule := range u.New.Rules {
		domain := func(i int) string { return map[bool]string{false: fmt.Sprint(i), true: u.Nodes[i].Zone}[rule.ByZone] }
		counts := map[string]int{}
		for i := range u.Nodes {
			if rule.Skew > 0 && !u.New.selects(u.Nodes[i]) {
				continue
			}
			counts[domain(i)] += fresh[i]
			if rule.CountsOld {
				counts[domain(i)] += old[i]
			}
		}
		for _, other := range counts {
			if own := counts[domain(at)]; rule.Skew == 0 && own > 0 || rule.Skew > 0 && own+1-other > rule.Skew {
				return false
			}
		}
	}
	return true
}
