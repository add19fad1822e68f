package snapshot

import (
	"slices"

	"github.com/berth/berth/internal/podcost"
)

// Requests sums those of the placed pods in a namespace that have all labels of any selector. An empty selector selects none.
func (s *Snapshot) Requests(namespace string, selectors []map[string]string) (sum []podcost.Amount) {
	for _, l := range s.layers {
		for i, selector := range selectors {
			for _, index := range l.candidatesFor(selector) {
				p := l.at(index)
				_, isPlaced := s.numbers[p.nodeName]
				isCounted := isPlaced && !p.charged && p.Namespace == namespace && !s.gone.Has(p.number())
				if isCounted && slices.IndexFunc(selectors, p.hasLabels) == i {
					sum = podcost.AddAll(sum, p.requests)
				}
			}
		}
	}
	return sum
}

func (p placed) hasLabels(selector map[string]string) bool {
	for key, wanted := range selector {
		if value, present := p.label(key); !present || value != wanted {
			return false
		}
	}
	return len(selector) > 0
}

// candidatesFor returns the residents that have the rarest of a selector's labels.
func (l *layer) candidatesFor(selector map[string]string) (fewest []int32) {
	for key, value := range selector {
		owners := l.ownersByValue(key)[value]
		if len(owners) == 0 {
			return nil
		}
		if fewest == nil || len(owners) < len(fewest) {
			fewest = owners
		}
	}
	return fewest
}

// ownersByValue is worked out at its first use. Each of many rollouts asks about all the others, at each step.
func (l *layer) ownersByValue(key string) map[string][]int32 {
	if known, found := l.byValue.Load(key); found {
		return known.(map[string][]int32)
	}
	owners := map[string][]int32{}
	for _, p := range l.labels.of(key) {
		owners[p.value] = append(owners[p.value], p.owner)
	}
	l.byValue.Store(key, owners)
	return owners
}
