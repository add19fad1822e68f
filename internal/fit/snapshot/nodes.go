package snapshot

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
)

// WithNodes returns the snapshot with these nodes in place of any of their names. path is that of the list.
//
// Where each stays in its domain, nearly all memory is shared. A new node or kind of resource numbers the nodes anew.
func (s Snapshot) WithNodes(nodes []*corev1.Node, path *field.Path) (Snapshot, field.ErrorList) {
	var problems field.ErrorList
	given, inPlace := make(map[string]bool, len(nodes)), len(nodes) <= mostPatches && len(s.taintSets) <= len(s.names)+mostPatches
	for i, node := range nodes {
		if given[node.Name] || node.Name == "" {
			problems = append(problems, field.Invalid(path.Index(i).Child("metadata", "name"), node.Name, "every node needs a name of its own"))
		}
		given[node.Name], inPlace = true, inPlace && s.hasPlaceFor(node)
	}
	d := s.edit()
	if inPlace {
		own := *s.topology
		d.topology, own.unready, own.scaled, own.capacity = &own, slices.Clone(own.unready), slices.Clone(own.scaled), slices.Clone(own.capacity)
		for _, node := range nodes {
			d.update(node)
		}
	} else {
		d.renumber(given, nodes)
	}
	for i := 0; d.huge && i < len(nodes); i++ {
		problems = append(problems, check.Quantities(path.Index(i).Child("status", "allocatable"), nodes[i].Status.Allocatable)...)
	}
	return d.finish(), problems
}

// WithoutNodes returns the snapshot without the nodes of these names.
func (s Snapshot) WithoutNodes(names map[string]bool) Snapshot {
	d := s.edit()
	d.renumber(names, nil)
	return d.finish()
}

func (t *topology) hasPlaceFor(node *corev1.Node) bool {
	number, known := t.numbers[node.Name]
	known = known && t.rare[node.Name] == nil
	for name := range node.Status.Allocatable {
		known = known && slices.Contains(t.resources, name)
	}
	for _, key := range t.keys {
		old, had := t.labels.value(number, key)
		value, has := node.Labels[key]
		known = known && has == had && value == old
	}
	return known
}

func (d *draft) update(node *corev1.Node) {
	number := d.numbers[node.Name]
	d.labels, d.unready, d.scaled = d.labels.with(number, node.Labels), listedIf(d.unready, number, !isReady(node)), listedIf(d.scaled, number, isScaled(node))
	if taints := blockingTaints(nil, node); !slices.Equal(taints, d.taintSets[d.taintsOf[number]]) {
		set := slices.IndexFunc(d.taintSets, func(known []corev1.Taint) bool { return slices.Equal(known, taints) })
		if set < 0 {
			set, d.taintSets = len(d.taintSets), append(slices.Clip(d.taintSets), taints)
		}
		d.taintsOf = slices.Clone(d.taintsOf)
		d.taintsOf[number] = int32(set)
	}
	for column, name := range d.resources {
		amount := d.noting(podcost.ValueOf(name, node.Status.Allocatable[name]))
		if more := amount - d.capacity[column][number]; more != 0 {
			d.capacity[column] = slices.Clone(d.capacity[column])
			d.capacity[column][number] = amount
			d.apply(patch{int32(column), number, more})
		}
	}
}

func listedIf(numbers []int32, number int32, listed bool) []int32 {
	numbers = slices.DeleteFunc(numbers, func(other int32) bool { return other == number })
	if listed {
		return append(numbers, number)
	}
	return numbers
}

const scalerPrefix = "cluster-autoscaler.kubernetes.io/"

// isScaled finds the marks that the cluster autoscaler leaves on nodes.
func isScaled(node *corev1.Node) bool {
	marked := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return strings.HasSuffix(taint.Key, "ClusterAutoscaler") })
	for key := range node.Annotations {
		marked = marked || strings.HasPrefix(key, scalerPrefix)
	}
	return marked
}

func isReady(node *corev1.Node) bool {
	for i := range node.Status.Conditions {
		if condition := &node.Status.Conditions[i]; condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

// blockingTaints appends those that keep pods off a node. A cordon counts as one.
func blockingTaints(taints []corev1.Taint, node *corev1.Node) []corev1.Taint {
	if node.Spec.Unschedulable {
		taints = append(taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	for _, taint := range node.Spec.Taints {
		if taint.Effect == corev1.TaintEffectNoSchedule || taint.Effect == corev1.TaintEffectNoExecute {
			taints = append(taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
		}
	}
	return taints
}
