package snapshot

import (
	"maps"
	"math"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// census is the placed pods. A change adds a layer, and marks what it replaces as gone, so
// that snapshots share nearly all of it. Each layer is under half the size of the one before.
type census struct {
	layers []*layer
	gone   slab.Bits
}

// layer is some pods with their indexes. It never changes once a snapshot has it.
type layer struct {
	// first is the number of its first resident in the census.
	first      int
	residents  []resident
	named      map[types.NamespacedName]int32
	labels     labelIndex
	exclusions []exclusion
	// unsettled are the residents that are exiting or nominated, and lowest is the lowest priority of all.
	unsettled []int32
	lowest    int32
	// byValue is a cache for ownersByValue.
	byValue sync.Map
}

// resident is a pod as the scheduler counts it. One that Charge added has no name, and is nobody's own.
type resident struct {
	types.NamespacedName
	nodeName                    string
	priority                    int32
	exiting, nominated, charged bool
	// requests has its slot too.
	requests []podcost.Amount
}

// exclusion is a resident's required anti-affinity, which keeps other pods out of its domain.
type exclusion struct {
	resident int32
	key      string
	pods     []metav1.LabelSelectorRequirement
	scope    fit.Scope
}

func (c *census) newLayer(room int) *layer {
	l := &layer{residents: make([]resident, 0, room), named: make(map[types.NamespacedName]int32, room), labels: labelIndex{}, lowest: math.MaxInt32}
	if len(c.layers) > 0 {
		last := c.layers[len(c.layers)-1]
		l.first = last.first + len(last.residents)
	}
	return l
}

func (l *layer) add(r resident) int32 {
	index := int32(len(l.residents))
	l.residents, l.lowest = append(l.residents, r), min(l.lowest, r.priority)
	if r.Name != "" {
		l.named[r.NamespacedName] = index
	}
	if r.exiting || r.nominated {
		l.unsettled = append(l.unsettled, index)
	}
	return index
}

func (l *layer) addExclusions(who int32, affinity *corev1.Affinity) {
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return
	}
	for _, term := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		if term.LabelSelector == nil {
			continue
		}
		l.exclusions = append(l.exclusions, exclusion{
			resident: who, key: term.TopologyKey, pods: check.Expressions(term.LabelSelector.DeepCopy()), scope: fit.ScopeOf(l.residents[who].Namespace, &term),
		})
	}
}

// claimKey is the label under which the index has a claim's users. No real label has a space.
func claimKey(claim string) string { return "claim " + claim }

func (l *layer) addClaims(who int, volumes []corev1.Volume) {
	for i := range volumes {
		if source := volumes[i].PersistentVolumeClaim; source != nil {
			l.labels.add(who, map[string]string{claimKey(source.ClaimName): ""})
		}
	}
}

// mergeFrom returns where the layers start that are too large for their place, or the last one's index.
func (c *census) mergeFrom() int {
	from := len(c.layers) - 1
	for size := len(c.layers[from].residents); from > 0 && len(c.layers[from-1].residents) <= 2*size; from-- {
		size += len(c.layers[from-1].residents)
	}
	return from
}

// merge makes one of the layers from an index on, without the pods that are gone. The census must be the caller's own.
func (c *census) merge(from int) {
	parts, size := c.layers[from:], c.newLayer(0).first-c.layers[from].first
	c.layers = c.layers[:from]
	merged, moved := c.newLayer(size), make([]int32, len(parts[0].residents))
	merged.labels.reserveFor(parts)
	for _, part := range parts {
		moved = slab.Sized(moved, len(part.residents))
		for i := range part.residents {
			moved[i] = -1
			if !c.gone.Has(part.first + i) {
				moved[i] = merged.add(part.residents[i])
			}
			c.gone.Put(part.first+i, false)
		}
		merged.labels.appendMoved(part.labels, moved)
		for _, h := range part.exclusions {
			h.resident = moved[h.resident]
			if h.resident >= 0 {
				merged.exclusions = append(merged.exclusions, h)
			}
		}
	}
	maps.DeleteFunc(merged.labels, func(_ string, list *[]posting) bool { return len(*list) == 0 })
	c.layers = append(c.layers, merged)
}

// placed is a resident in its layer.
type placed struct {
	*resident
	layer *layer
	index int32
}

func (l *layer) at(index int32) placed { return placed{&l.residents[index], l, index} }

func (p placed) number() int { return p.layer.first + int(p.index) }

func (p placed) label(key string) (string, bool) { return p.layer.labels.value(p.index, key) }

func (c *census) find(name types.NamespacedName) (placed, bool) {
	for i := len(c.layers) - 1; i >= 0; i-- {
		if index, ok := c.layers[i].named[name]; ok {
			return c.layers[i].at(index), !c.gone.Has(c.layers[i].first + int(index))
		}
	}
	return placed{}, false
}

// each visits the pods that meet all the expressions, and are not absent.
func (c *census) each(absent slab.Bits, expressions []metav1.LabelSelectorRequirement, visit func(placed)) {
	for _, l := range c.layers {
		// Only the pods that have a label which the selector demands need a look.
		lead := -1
		for i := range expressions {
			if e := &expressions[i]; !check.Satisfies(e, "", false) && (lead < 0 || len(l.labels.of(e.Key)) < len(l.labels.of(expressions[lead].Key))) {
				lead = i
			}
		}
		consider := func(index int32) {
			meets := !absent.Has(l.first + int(index))
			for i := 0; meets && i < len(expressions); i++ {
				if i != lead {
					value, present := l.labels.value(index, expressions[i].Key)
					meets = check.Satisfies(&expressions[i], value, present)
				}
			}
			if meets {
				visit(l.at(index))
			}
		}
		if lead < 0 {
			for index := range int32(len(l.residents)) {
				consider(index)
			}
			continue
		}
		values, anyValue := expressions[lead].Values, expressions[lead].Operator == metav1.LabelSelectorOpExists
		for _, p := range l.labels.of(expressions[lead].Key) {
			if anyValue || slices.Contains(values, p.value) {
				consider(p.owner)
			}
		}
	}
}

// eachUnsettled visits the pods that are exiting or nominated, and not absent.
func (c *census) eachUnsettled(absent slab.Bits, visit func(placed)) {
	for _, l := range c.layers {
		for _, index := range l.unsettled {
			if !absent.Has(l.first + int(index)) {
				visit(l.at(index))
			}
		}
	}
}

// eachBelow visits the pods that a priority outranks.
func (c *census) eachBelow(priority int32, visit func(placed)) {
	if slices.ContainsFunc(c.layers, func(l *layer) bool { return l.lowest < priority }) {
		c.each(c.gone, nil, func(p placed) {
			if p.priority < priority {
				visit(p)
			}
		})
	}
}
