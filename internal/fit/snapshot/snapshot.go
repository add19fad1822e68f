// Package snapshot holds the free room of a cluster: its nodes, numbered so that each domain is a range, and the pods on them.
// A [View] of it counts how many pods of one template each node takes.
package snapshot

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// Snapshot is the free room of a cluster at one moment. It is immutable, shares
// no memory with the objects that it was made from, and is safe to use from many goroutines.
type Snapshot struct {
	*topology
	*usage
	admission fit.Admission
	// avoided are the domains that take no pod. If allowed is not nil, only its domains take any.
	avoided, allowed []map[string]string
	claims           *claims
	// unclaimed is the usage before Beside charged the claims.
	unclaimed *usage
	implied   func(*corev1.Pod) *corev1.Affinity
	// Storage and Namespaces are what it has been told of those. They are replaced, and never changed.
	Storage    volume.Storage
	Namespaces fit.Namespaces
}

// usage is the pods, and the room that they leave.
type usage struct {
	census
	// base, with the patches, is the free room: a column for each of the topology's resources, with an entry for every node.
	base    [][]int64
	patches []patch
	// strays says that some pod may be on a node that is not there.
	strays bool
}

// New reads all nodes, and the pods of all namespaces, into the levels of the keys.
// implied, if given, returns the anti-affinity that a pod has in effect without showing it, or nil.
func New(nodes []corev1.Node, pods []corev1.Pod, keys []string, implied func(*corev1.Pod) *corev1.Affinity) (Snapshot, field.ErrorList) {
	empty := Snapshot{topology: &topology{keys: slices.Clone(keys)}, usage: new(usage), implied: implied}
	full := make([]podcost.Pod, len(pods))
	for i := range pods {
		full[i] = podcost.PodOf(&pods[i])
	}
	held := startReading(full)
	s, problems := empty.WithoutNodes(nil).WithNodes(pointers(nodes), field.NewPath("nodes"))
	s, more := s.withPodsOf(held, field.NewPath("pods"))
	return s, append(problems, more...)
}

func pointers[T any](items []T) []*T {
	all := make([]*T, len(items))
	for i := range items {
		all[i] = &items[i]
	}
	return all
}

// Keys returns the levels. The zero Snapshot has none.
func (s *Snapshot) Keys() []string {
	if s.topology == nil {
		return nil
	}
	return s.keys
}

// IsZero reports whether nothing at all has been put into the snapshot.
func (s *Snapshot) IsZero() bool {
	return s.topology == nil && s.avoided == nil && s.admission.ToleratesDevices == nil
}

// Scaler names what the nodes show to be adding nodes, or is empty.
func (s *Snapshot) Scaler() string {
	switch {
	case s.labels[karpenterLabels[0]] != nil || s.labels[karpenterLabels[1]] != nil:
		return "Karpenter"
	case len(s.scaled) > 0:
		return "the cluster autoscaler"
	}
	return ""
}

var karpenterLabels = [...]string{"karpenter.sh/nodepool", "karpenter.sh/provisioner-name"}

// MayScale reports whether a node with a count above zero may be one of a scaler's. Karpenter marks all of its own, and the cluster autoscaler only some.
func (s *Snapshot) MayScale(counts []int32) bool {
	for _, key := range karpenterLabels {
		if slices.ContainsFunc(s.labels.of(key), func(p posting) bool { return counts[p.owner] > 0 }) {
			return true
		}
	}
	return len(s.scaled) > 0
}

// Len returns the number of nodes.
func (s *Snapshot) Len() int { return len(s.names) }

// IsDown reports whether a node is known, and is not ready.
func (s *Snapshot) IsDown(node string) bool {
	number, known := s.numbers[node]
	return known && slices.Contains(s.unready, number)
}

// HasTaint reports whether a node keeps pods off by a taint with the key.
func (s *Snapshot) HasTaint(key string) bool {
	return slices.ContainsFunc(s.taintsOf, func(set int32) bool {
		return slices.ContainsFunc(s.taintSets[set], func(taint corev1.Taint) bool { return taint.Key == key })
	})
}

// copyFree returns the free room, in the memory of scratch.
func (u *usage) copyFree(scratch [][]int64) [][]int64 {
	scratch = slab.Sized(scratch, len(u.base))
	for column := range u.base {
		scratch[column] = append(scratch[column][:0], u.base[column]...)
	}
	for _, p := range u.patches {
		p.applyTo(scratch)
	}
	return scratch
}

func cloneColumns(columns [][]int64) [][]int64 { return (&usage{base: columns}).copyFree(nil) }

// Avoiding returns the snapshot without the nodes that have all these labels.
func (s Snapshot) Avoiding(labels map[string]string) Snapshot {
	if len(labels) > 0 {
		s.avoided = append(slices.Clip(s.avoided), labels)
	}
	return s
}

// Within returns the snapshot with only the nodes that have all the labels of one of the domains.
func (s Snapshot) Within(domains []map[string]string) Snapshot {
	s.allowed = domains
	return s
}

// WithFactsOf returns the snapshot's nodes and pods, with all else from another.
func (s Snapshot) WithFactsOf(other *Snapshot) Snapshot {
	s.admission, s.claims, s.Storage, s.Namespaces = other.admission, other.claims.renewed(), other.Storage, other.Namespaces
	return s
}

// Emptied returns the snapshot as it would be with no pod, and with every node in good health.
func (s Snapshot) Emptied() Snapshot {
	mended := *s.topology
	mended.unready, mended.taintSets = nil, slices.Clone(mended.taintSets)
	for set, taints := range mended.taintSets {
		mended.taintSets[set] = slices.DeleteFunc(slices.Clone(taints), isOfCondition)
	}
	s.topology, s.usage, s.claims = &mended, &usage{base: mended.capacity}, nil
	s.avoided, s.allowed = nil, nil
	return s
}

// isOfCondition reports whether Kubernetes itself sets a taint, for as long as a node is cordoned or unwell.
func isOfCondition(taint corev1.Taint) bool {
	return strings.HasPrefix(taint.Key, "node.kubernetes.io/")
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
	index := slices.IndexFunc(s.levels[level], func(d Span) bool { return number < d.End })
	return s.Domain(Place{int32(level), int32(index)}), s.levels[level][index].Labelled
}

// Admission returns what the snapshot was told. It must not be changed.
func (s *Snapshot) Admission() *fit.Admission { return &s.admission }

// WithRules returns the snapshot under other LimitRanges and classes.
func (s Snapshot) WithRules(rules admit.Rules) Snapshot {
	s.admission.Rules = rules
	return s
}

// WithNamespaces returns the snapshot with what some Namespaces say, or without that.
func (s Snapshot) WithNamespaces(docs []*object.Doc, removing bool) Snapshot {
	if len(docs) == 0 {
		return s
	}
	s.Namespaces, s.admission.NodeSelectors = maps.Clone(s.Namespaces), maps.Clone(s.admission.NodeSelectors)
	for _, doc := range docs {
		delete(s.Namespaces, doc.Name())
		delete(s.admission.NodeSelectors, doc.Name())
		if removing {
			continue
		}
		slab.Put(&s.Namespaces, doc.Name(), doc.Labels().Strings())
		if selector := admit.NodeSelectorOf(doc); len(selector) > 0 {
			slab.Put(&s.admission.NodeSelectors, doc.Name(), selector)
		}
	}
	return s
}

// WithoutNodeSelectors returns the snapshot of a cluster that ignores those of namespaces.
func (s Snapshot) WithoutNodeSelectors() Snapshot {
	s.admission.NodeSelectors = nil
	return s
}

// ToleratingDevices returns the snapshot with ExtendedResourceToleration on or off.
func (s Snapshot) ToleratingDevices(on bool) Snapshot {
	s.admission.ToleratesDevices = &on
	return s
}

// HasUnsettledPods reports whether a pod may be terminating, or nominated.
func (s *Snapshot) HasUnsettledPods() bool {
	return slices.ContainsFunc(s.layers, func(l *layer) bool { return len(l.unsettled) > 0 })
}

// RunsUnlisted reports whether a pod is bound with a device to a ready node that does not list it. Something else than the node then hands it out.
func (s *Snapshot) RunsUnlisted(device corev1.ResourceName) (found bool) {
	column := s.Column(device)
	if column >= 0 && !s.isOverdrawn(column) {
		return false
	}
	s.each(s.gone, nil, func(p placed) {
		if found || p.nominated || p.charged || podcost.Find(p.requests, device) == 0 {
			return
		}
		node, known := s.numbers[p.nodeName]
		found = known && !slices.Contains(s.unready, node) && !s.lists(node, column, device)
	})
	return found
}

// isOverdrawn reports whether a pod may have taken from a column on a node that has nothing in it.
func (s *Snapshot) isOverdrawn(column int) bool {
	for node, free := range s.base[column] {
		if free < 0 && s.capacity[column][node] == 0 {
			return true
		}
	}
	return slices.ContainsFunc(s.patches, func(p patch) bool { return int(p.column) == column && s.capacity[column][p.node] == 0 })
}

func (s *Snapshot) lists(node int32, column int, name corev1.ResourceName) bool {
	if column >= 0 {
		return s.capacity[column][node] > 0
	}
	return podcost.Find(s.rare[s.names[node]], name) > 0
}

// RequireListed zeroes the counts of the nodes that have none of a resource, even when they are empty.
func (s *Snapshot) RequireListed(counts []int32, name corev1.ResourceName) {
	column := s.Column(name)
	for node := range counts {
		if !s.lists(int32(node), column, name) {
			counts[node] = 0
		}
	}
}

// HasTaints reports whether any node may keep pods off.
func (s *Snapshot) HasTaints() bool { return len(s.taintSets) > 1 }

// WithoutExiting returns the snapshot once its terminating pods have gone, and whether it has any.
func (s Snapshot) WithoutExiting() (_ Snapshot, changed bool) {
	d := s.edit()
	d.eachUnsettled(d.gone, func(p placed) {
		if p.exiting {
			d.remove(p)
			changed = true
		}
	})
	return d.finish(), changed
}

// WithoutOutranked is WithoutExiting for the pods whose room a priority can take. Without preemption those are only nominated ones.
func (s Snapshot) WithoutOutranked(priority int32, preempts bool) (_ Snapshot, changed bool) {
	d := s.edit()
	d.eachBelow(priority, func(p placed) {
		if preempts || p.nominated {
			d.remove(p)
			changed = true
		}
	})
	return d.finish(), changed
}
