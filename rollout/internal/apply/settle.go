package apply

import (
	"slices"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// Stored is a desired template that the live service has.
type Stored struct {
	workload.Template
	// Unmended says that it has a name or bounds from an earlier release. Taking those out would make a revision, so the next change does.
	Unmended bool
}

// Settle returns the write that makes the live service the final one, or none if it is. The stored templates stay as they are.
func (m *Merge) Settle(stored []Stored, aborts bool) []berth.Write {
	unsettled, note := m.isUnsettled(stored, aborts)
	if !unsettled {
		return nil
	}
	return m.Live.Patch(func(draft *object.Doc) {
		m.settle(draft, stored)
		if note != nil {
			draft.Annotations().Key(record.Settled).Set(record.Encode(note))
		}
	})
}

func (m *Merge) settle(draft *object.Doc, stored []Stored) {
	if m.Final != m.Desired.Doc {
		stored = nil
	}
	var written, unmended, free []object.Node
	for _, t := range stored {
		written = append(written, t.Revised()...)
		free = slices.Concat(free, t.Steering(), t.NotOnPods())
		if t.Unmended {
			unmended = append(unmended, t.Revised()...)
		}
	}
	m.TakeFinal(draft, append(written, m.Count()...))
	for _, place := range free {
		place.In(draft).Take(m.Final)
	}
	m.DeferApplied(draft, unmended)
}

// settlement is the record by which a field that the cluster drops is told from one that someone has changed.
type settlement struct {
	Spec       string `json:"spec"`
	Generation int    `json:"generation"`
}

// isUnsettled reports whether the live service differs from the final one. If only because it lacks
// a value of a manifest that it has been given already, the write is to leave the returned record.
func (m *Merge) isUnsettled(stored []Stored, aborts bool) (unsettled bool, _ *settlement) {
	draft := m.Live.Plain()
	m.settle(draft, stored)
	if !sameApplied(m.Live, draft) {
		return true, nil
	}
	compared := []object.Node{draft.Field("spec"), draft.Field("metadata", "ownerReferences"), draft.Labels().Key(workload.VisibilityLabel)}
	// Labels and annotations that reach the pods are compared with the templates.
	reachesPods := m.Desired.Kind.SharesMetadata
	if !reachesPods {
		draft.Annotations().Key(workload.LastApplied).Delete()
		compared = append(compared, draft.Labels(), draft.Annotations())
	}
	differing := slices.DeleteFunc(compared, func(place object.Node) bool { return workload.Holds(place.In(m.Live), place) })
	if len(differing) == 0 {
		return false, nil
	}
	mayBeMended := m.Answer == nil || aborts || slices.ContainsFunc(differing, func(place object.Node) bool {
		return !workload.Holds(place.In(m.Live), place.In(m.Answer))
	})
	if mayBeMended && reachesPods {
		return true, nil // A record would reach them too.
	}
	if note, recorded := m.nextSettlement(); mayBeMended && !recorded {
		return true, &note
	}
	m.Desired.Field("spec").Note(rollout.CodeTemplateAltered, "the cluster has not kept all of the strategy or of the other fields",
		"compare the live object with the manifest: a field needs a feature gate, or a webhook changes it")
	return false, nil
}

// nextSettlement returns the record of a write of the manifest to the service as it is now, and whether that write has been made.
func (m *Merge) nextSettlement() (now settlement, recorded bool) {
	last := record.At[settlement](m.Live.Annotations().Key(record.Settled))
	if update := m.Desired.Kind.Update; update != nil && update.CountsAnnotations {
		last.Generation++ // The record itself has raised it.
	}
	now = settlement{record.Digest(m.Manifest.Field("spec").Raw()), m.Generation()}
	return now, last == now
}
