package turnover

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// Shape is what another template's pods take, and where they may go at most.
type Shape struct {
	requests []podcost.Amount
	nodes    *corev1.PodTemplateSpec
	// key is the same for equal shapes.
	key string
}

// ShapeOf leaves out what ties a pod to its namespace, and so may allow it more nodes than it has.
func ShapeOf(spec podcost.Spec) Shape {
	nodes := corev1.PodSpec{NodeSelector: spec.NodeSelector, Tolerations: spec.Tolerations}
	if spec.Affinity != nil {
		nodes.Affinity = &corev1.Affinity{NodeAffinity: spec.Affinity.NodeAffinity}
	}
	requests := requestsOf(spec)
	key, _ := json.Marshal([]any{requests, nodes}) // It is plain data.
	return Shape{requests, &corev1.PodTemplateSpec{Spec: nodes}, string(key)}
}

// Rival is some pods of another template.
type Rival struct {
	Shape
	Pods int
}

// merged makes one of the rivals of each shape, since a shape costs a pass over the nodes.
func merged(rivals []Rival) (all []Rival) {
	at := map[string]int{}
	for _, rival := range rivals {
		if i, known := at[rival.key]; known {
			all[i].Pods += rival.Pods
		} else {
			at[rival.key], all = len(all), append(all, rival)
		}
	}
	return all
}

// lostToRivals returns how many new pods the rivals could cost, if each shape landed where it costs most.
func (t *turnover) lostToRivals() (lost int) {
	var fitting []int32
	for _, rival := range merged(t.Rivals) {
		// A port has a column only if the new pod needs it too.
		requests := slices.DeleteFunc(slices.Clone(rival.requests), func(a podcost.Amount) bool { return fit.IsHostPort(a.Name) && t.view.Column(a.Name) < 0 })
		fitting = slab.Sized(fitting, len(t.takes))
		t.view.Count(fitting, &t.rules, &fit.Member{Pods: t.member.Pods, Template: rival.nodes}, requests, nil)
		lost += t.lostTo(requests, rival.Pods, fitting)
	}
	return lost
}

// lostTo takes so many pods with these requests, of which each node takes as many as fitting says.
func (t *turnover) lostTo(requests []podcost.Amount, pods int, fitting []int32) (most int) {
	worstCase := pods * max(t.displacedBy(requests), 1)
	for node := int32(0); int(node) < len(fitting) && most < worstCase; node++ {
		if t.takes[node] == 0 || fitting[node] == 0 {
			continue
		}
		room := t.roomOn(node, nil, 0)
		for count := int32(1); count <= min(fitting[node], int32(pods)); count++ {
			most = max(most, int(room-t.roomOn(node, requests, count))*pods/int(count))
		}
	}
	return most
}

// displacedBy returns the most new pods that the resources of one other pod can hold.
func (t *turnover) displacedBy(other []podcost.Amount) (most int) {
	for _, request := range t.requests {
		most = max(most, int(min((podcost.Find(other, request.Name)+request.Value-1)/request.Value, plenty)))
	}
	return most
}
