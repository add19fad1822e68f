package snapshot

import (
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/check"
)

// posting is one node's or pod's value of a label.
type posting struct {
	owner int32
	value string
}

// labelIndex holds, for each key, who has it, in ascending order. It takes one
// entry for each label, however many different keys there are.
type labelIndex map[string]*[]posting

func (x labelIndex) add(owner int, labels map[string]string) {
	for key, value := range labels {
		list := x[key]
		if list == nil {
			list = new([]posting)
			x[key] = list
		}
		// Replicas come one after another, and can share their memory.
		if last := len(*list) - 1; last >= 0 && (*list)[last].value == value {
			value = (*list)[last].value
		}
		// Doubling copies a long list far less often than append does.
		if len(*list) == cap(*list) {
			*list = slices.Grow(*list, len(*list))
		}
		*list = append(*list, posting{int32(owner), value})
	}
}

// reserve makes room for so many owners under the keys that the first and the last of them share, as most others then do.
func (x labelIndex) reserve(first, last map[string]string, owners int) {
	// The limit keeps two odd owners from costing much.
	for key := range first {
		if _, shared := last[key]; shared && len(x) < 32 {
			x[key] = ptr.To(make([]posting, 0, owners))
		}
	}
}

// reserveFor makes room for all that some layers have, so that merging them copies each entry once.
func (x labelIndex) reserveFor(layers []*layer) {
	sizes := map[string]int{}
	for _, l := range layers {
		for key, list := range l.labels {
			sizes[key] += len(*list)
		}
	}
	for key, size := range sizes {
		x[key] = ptr.To(make([]posting, 0, size))
	}
}

// appendMoved is addMoved for owners that come after all that it has, under keys that have been reserved.
func (x labelIndex) appendMoved(other labelIndex, moved []int32) {
	for key, list := range other {
		own := x[key]
		for _, p := range *list {
			if moved[p.owner] >= 0 {
				*own = append(*own, posting{moved[p.owner], p.value})
			}
		}
	}
}

// addMoved adds another index's entries under their owners' new numbers, where those are not -1.
func (x labelIndex) addMoved(other labelIndex, moved []int32) {
	for key, list := range other {
		own := x.of(key)
		kept := make([]posting, 0, len(own)+len(*list))
		for _, p := range *list {
			for len(own) > 0 && own[0].owner < moved[p.owner] {
				kept, own = append(kept, own[0]), own[1:]
			}
			if moved[p.owner] >= 0 {
				kept = append(kept, posting{moved[p.owner], p.value})
			}
		}
		kept = append(kept, own...)
		if len(kept) > 0 {
			x[key] = &kept
		}
	}
}

// reordered returns the index under its owners' new numbers, which may be in any order.
func (x labelIndex) reordered(moved []int32) labelIndex {
	changed := make(labelIndex, len(x))
	for key, list := range x {
		own := slices.Clone(*list)
		for i := range own {
			own[i].owner = moved[own[i].owner]
		}
		slices.SortFunc(own, func(a, b posting) int { return int(a.owner - b.owner) })
		changed[key] = &own
	}
	return changed
}

// with returns the index with these as all the labels of an owner. It shares the lists that stay.
func (x labelIndex) with(owner int32, labels map[string]string) labelIndex {
	changed := maps.Clone(x)
	for key, list := range x {
		if _, stays := labels[key]; stays {
			continue
		} else if at, had := x.find(owner, key); had && len(*list) == 1 {
			delete(changed, key)
		} else if had {
			changed[key] = ptr.To(slices.Concat((*list)[:at], (*list)[at+1:]))
		}
	}
	for key, value := range labels {
		list := x.of(key)
		if at, had := x.find(owner, key); !had {
			changed[key] = ptr.To(slices.Concat(list[:at], []posting{{owner, value}}, list[at:]))
		} else if list[at].value != value {
			changed[key] = ptr.To(slices.Concat(list[:at], []posting{{owner, value}}, list[at+1:]))
		}
	}
	return changed
}

func (x labelIndex) of(key string) []posting {
	if list := x[key]; list != nil {
		return *list
	}
	return nil
}

func (x labelIndex) find(owner int32, key string) (int, bool) {
	return slices.BinarySearchFunc(x.of(key), owner, func(p posting, owner int32) int { return int(p.owner - owner) })
}

func (x labelIndex) value(owner int32, key string) (string, bool) {
	at, found := x.find(owner, key)
	if !found {
		return "", false
	}
	return x.of(key)[at].value, true
}

// require zeroes the entries of those who do not meet a requirement.
func (x labelIndex) require(counts []int32, key string, operator corev1.NodeSelectorOperator, values ...string) {
	if operator == corev1.NodeSelectorOpExists && len(x.of(key)) == len(counts) {
		return
	}
	absentPasses := operator == corev1.NodeSelectorOpNotIn || operator == corev1.NodeSelectorOpDoesNotExist
	next := int32(0)
	for _, p := range x.of(key) {
		if !absentPasses && p.owner > next {
			clear(counts[next:p.owner])
		}
		next = p.owner + 1
		if counts[p.owner] != 0 && !meets(p.value, operator, values) {
			counts[p.owner] = 0
		}
	}
	if !absentPasses {
		clear(counts[next:])
	}
}

func meets(value string, operator corev1.NodeSelectorOperator, values []string) bool {
	if operator != corev1.NodeSelectorOpGt && operator != corev1.NodeSelectorOpLt {
		return check.Satisfies(&metav1.LabelSelectorRequirement{Operator: metav1.LabelSelectorOperator(operator), Values: values}, value, true)
	}
	return len(values) == 1 && isBeyond(value, operator, values[0])
}

// isBeyond compares two whole numbers by Gt or Lt.
func isBeyond(value string, operator corev1.NodeSelectorOperator, bound string) bool {
	have, valueErr := strconv.ParseInt(value, 10, 64)
	limit, boundErr := strconv.ParseInt(bound, 10, 64)
	if valueErr != nil || boundErr != nil {
		return false
	}
	if operator == corev1.NodeSelectorOpGt {
		return have > limit
	}
	return have < limit
}
