package apply

import (
	"bytes"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/merge"
)

// PutBack returns the live service without what the manifest has changed. What others have changed since stays, but for the templates.
func (m *Merge) PutBack() *object.Doc {
	applied := m.applyTo(m.Earlier, m.LastAppliedOf(m.Earlier))
	if applied == nil {
		return m.unsteered
	}
	data, _ := merge.Undo(m.Earlier.JSON(), applied.JSON(), m.unsteered.JSON()) // All are JSON objects.
	final := object.FromJSON(m.Desired.Report, m.Live.Kind, data)
	for _, place := range append(m.revised(), final.Annotations().Key(workload.LastApplied), final.Field("spec", "replicas")) {
		place.In(final).Take(m.Earlier)
	}
	final.Annotations().Key(record.Previous).Delete()
	return final
}

// WithFailedSpec returns the live service with its earlier set of components, and with nothing that steers the traffic.
// Traffic that names a revision goes to the kept one, if there is any.
func (m *Merge) WithFailedSpec(kept string) *object.Doc {
	final, applied := m.unsteered.Fork(), m.LastApplied.Fork()
	for _, place := range m.SteeringIn(final) {
		place.Take(m.Desired.Doc)
	}
	for _, place := range m.SteeringIn(applied) {
		place.Take(m.Manifest)
	}
	for _, entry := range final.Field("spec", "traffic").Items() {
		if kept != "" && entry.Field("revisionName").Exists() {
			entry.Field("revisionName").Set(kept)
		}
	}
	for _, role := range m.Desired.Kind.Components {
		if spec := final.Field("spec", string(role)); m.HasRecord() && spec.Exists() != spec.In(m.Earlier).Exists() {
			spec.Take(m.Earlier)
			spec.In(applied).Take(m.LastAppliedOf(m.Earlier))
		}
	}
	if AppliedIn(m.Live) != nil {
		NoteApplied(final, applied)
	}
	return final
}

// TakeFinal makes a draft of the live service the final one, but for the places that are not yet due.
func (m *Merge) TakeFinal(draft *object.Doc, notDue []object.Node) {
	before := draft.Fork()
	for _, parent := range []object.Node{draft.Field(), draft.Field("metadata")} {
		for _, source := range []*object.Doc{before, m.Final} {
			for name := range object.Get[map[string]any](parent.In(source)) {
				if name != "metadata" && name != "status" && name != "managedFields" {
					parent.Field(name).Take(m.Final)
				}
			}
		}
	}
	for _, place := range notDue {
		place.In(draft).Take(before)
	}
}

// Count returns where a kind with one count of replicas has that. Only a step of its own changes it.
func (m *Merge) Count() []object.Node {
	if m.Desired.Kind.Update == nil {
		return nil
	}
	return []object.Node{m.Desired.Field("spec", "replicas")}
}

// Generation returns that of the live service, or 0 if there is none.
func (m *Merge) Generation() int {
	if m.Live == nil {
		return 0
	}
	return m.Live.Field("metadata", "generation").Int(0)
}

// Unsteer returns the write that gives the live service the steering that it had before the rollout, or none if it has that.
func (m *Merge) Unsteer() []berth.Write {
	return m.Live.Patch(func(draft *object.Doc) {
		for _, place := range m.SteeringIn(draft) {
			place.Take(m.unsteered)
		}
		if applied := AppliedIn(m.Live); applied != nil && !bytes.Equal(applied.JSON(), m.LastApplied.JSON()) {
			NoteApplied(draft, m.LastApplied)
		}
	})
}
