package apply

import (
	"bytes"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// NoteApplied sets an object's last-applied annotation to a manifest, spelt as kubectl spells it.
func NoteApplied(doc, manifest *object.Doc) {
	text := manifest.Fork()
	if !text.Annotations().Exists() {
		text.Annotations().Set(map[string]any{})
	}
	doc.Annotations().Key(workload.LastApplied).Set(string(text.JSON()) + "\n")
}

// AppliedIn returns the manifest in an object's last-applied annotation, or nil.
func AppliedIn(doc *object.Doc) *object.Doc {
	return object.FromJSON(new(check.Report), doc.Kind, []byte(doc.Annotations().Key(workload.LastApplied).Text()))
}

// LastAppliedOf returns what a manifest removes from an object by not naming it. An object that was
// never applied has no such record. Its templates and its set of components are then replaced whole.
func (m *Merge) LastAppliedOf(doc *object.Doc) *object.Doc {
	if applied := AppliedIn(doc); applied != nil {
		return applied
	}
	if note := doc.Annotations().Key(workload.LastApplied); note.Text() != "" {
		m.Desired.Forbid(m.Desired.PathOf("live", "metadata", "annotations").Key(workload.LastApplied), "is not a JSON object; remove it")
	}
	applied := object.Of(map[string]any{})
	for _, place := range m.revised() {
		place.In(applied).Take(doc)
	}
	m.unstamp(applied)
	return applied
}

func (m *Merge) unstamp(doc *object.Doc) {
	for _, t := range m.Templates {
		t.In(doc).Annotation(record.Goal).Delete()
	}
}

// appliedDigest returns a fingerprint of an object's last-applied annotation, whatever steering that lists.
func (m *Merge) appliedDigest(doc *object.Doc) string {
	applied := AppliedIn(doc)
	if applied == nil {
		return ""
	}
	for _, place := range m.SteeringIn(applied) {
		place.Delete()
	}
	m.unstamp(applied)
	return record.DigestOfJSON(applied.JSON())
}

// DeferApplied lets a draft's last-applied annotation keep what it said of some places, so that a later merge still removes what is to go there.
func (m *Merge) DeferApplied(draft *object.Doc, places []object.Node) {
	if len(places) == 0 {
		return
	}
	applied := m.LastAppliedOf(draft)
	for _, place := range places {
		place.In(applied).Take(m.LastApplied)
	}
	NoteApplied(draft, applied)
}

func sameApplied(a, b *object.Doc) bool {
	content := func(doc *object.Doc) []byte {
		if applied := AppliedIn(doc); applied != nil {
			return applied.JSON()
		}
		return nil
	}
	return bytes.Equal(content(a), content(b))
}
