package driver

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
)

func (r *route) SetPercent(ctx context.Context, from, to int) error {
	doc, err := r.get(ctx)
	if err != nil {
		return err
	}
	doc.Fail(check.Range("percent", to, 0, 100)...)
	if r.percentIn(doc) != from || doc.Err() != nil {
		return doc.Err()
	}
	return r.move(ctx, doc, to, false)
}

// move only adds the new backends, if any is missing, so that none gets traffic before the controller has found it.
// Where the old services are gone, the route cannot be resolved, and no traffic can be lost.
func (r *route) move(ctx context.Context, doc *object.Doc, to int, oldIsGone bool) error {
	writes := doc.Patch(r.addNew)
	if accepted, unresolved := r.status(doc); writes == nil && r.percentIn(doc) == 0 && (!accepted || unresolved != "" && !oldIsGone) {
		return fmt.Errorf("the %s is not accepted with all its backends: %s", r.Kind.Name, strconv.Quote(unresolved))
	} else if writes == nil {
		writes = doc.Patch(func(draft *object.Doc) { r.weigh(draft, to) })
	}
	return send(ctx, r.driver.client, writes)
}

func (r *route) addNew(draft *object.Doc) {
	for _, s := range r.splits(draft) {
		if s.old < 0 || s.fresh >= 0 {
			continue
		}
		r.setWeights(s.list, r.weights(s.list))
		entries := object.Get[[]map[string]any](s.list)
		s.list.Set(append(slices.Clip(entries), entries[s.old]))
		added := s.list.Items()[len(entries)]
		copied := r.mentionIn(added, s.Backend)
		copied.name.Set(r.spellNew(s.Backend, copied))
		added.Field("weight").Set(0)
	}
}

func (r *route) weigh(draft *object.Doc, percent int) {
	for _, s := range r.splits(draft) {
		if s.old < 0 {
			continue
		}
		weights := r.weights(s.list)
		total := weights[s.old] + weights[s.fresh]
		if total > 0 && len(weights) == 2 {
			total = 100
		} else if total%100 != 0 {
			total = makeDivisible(weights, total)
		}
		weights[s.old], weights[s.fresh] = total/100*(100-percent), total/100*percent
		r.setWeights(s.list, weights)
	}
}

// maxWeight is the most that an HTTPRoute takes.
const maxWeight = 1_000_000

// makeDivisible scales a rule's weights up, and returns what the two sides' total then is: a multiple of 100.
// Where the weights are too large for that to be exact, the total is rounded.
func makeDivisible(weights []int, total int) int {
	factor := min(max(maxWeight/max(slices.Max(weights), total), 1), 100)
	for i := range weights {
		weights[i] *= factor
	}
	return min(max((total*factor+50)/100*100, 100), maxWeight)
}

func (r *route) setWeights(list object.Node, weights []int) {
	for i, entry := range list.Items() {
		entry.Field("weight").Set(weights[i])
	}
}

// tidy takes out the side without traffic, whose service is gone. Left in, it would keep the route from ever being resolved.
func (r *route) tidy(ctx context.Context) error {
	doc, err := r.get(ctx)
	if err != nil {
		return err
	}
	percent := r.percentIn(doc)
	return send(ctx, r.driver.client, doc.Patch(func(draft *object.Doc) {
		for i := range r.splits(draft) {
			s := r.splits(draft)[i]
			if s.old < 0 || s.fresh < 0 {
				continue
			}
			// What the user had to add is needed for another attempt.
			if _, byHand := r.particularIn(s); percent == 100 || percent == 0 && !byHand {
				gone := map[int]int{0: s.fresh, 100: s.old}[percent]
				s.list.Set(slices.Delete(slices.Clone(object.Get[[]map[string]any](s.list)), gone, gone+1))
			}
		}
	}))
}
