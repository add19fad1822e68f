// Package apply knows what kubectl apply would make of a service, and what the service was before: the merge, last-applied, the way back and the final form.
package apply

import (
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/merge"
)

// Input is a manifest, and what the cluster has of it.
type Input struct {
	// Manifest collects the problems and findings.
	Manifest *workload.Workload
	// Mode is the one in force.
	Mode berth.Mode
	// Live, the Lease with its way back, and the API server's Answer to a dry run may each be nil.
	Live, Lease, Answer *object.Doc
	// Applier is empty for kubectl's apply on the client's side.
	Applier Applier
	// InPlace says that the live service is updated, and so can have a way back.
	InPlace bool
	// SteeredByRelease reports whether the steering in a service without last-applied is a rollout's.
	SteeredByRelease func() bool
}

// Merge is the forms of one service: as it is given, as it is, as it was, and as it is to be.
type Merge struct {
	// Manifest is the caller's object, and Templates are its own.
	Manifest  *object.Doc
	Templates []workload.Template
	// Desired is what kubectl apply of it would make of the live one. It collects the problems and findings.
	Desired *workload.Workload
	// Live and Answer may be nil.
	Live, Answer *object.Doc
	// Final is what the service is to be at the end: Desired, until the caller sets what an abort goes back to.
	Final *object.Doc
	// LastApplied is what the manifest removes from the live service by not naming it.
	LastApplied *object.Doc

	// Previous is the way back, and Earlier the service in it. They are zero without one. Lease may have one that is out of date.
	Previous       Previous
	Earlier, Lease *object.Doc
	// Digests has those of the desired templates. The caller sets it.
	Digests string

	// unsteered is Live without a rollout's steering.
	unsteered *object.Doc
	applier   Applier
}

// New works out what kubectl apply of the manifest would make of the live service.
func New(in Input) *Merge {
	own := in.Manifest
	for i := range own.Templates {
		own.Templates[i].Mode = in.Mode
		own.Templates[i].Disown()
	}
	m := &Merge{Manifest: ManifestOf(own), Templates: own.Templates, Desired: own, Final: own.Doc, Live: in.Live, Answer: in.Answer, applier: in.Applier}
	if m.Live == nil || own.Err() != nil {
		return m
	}
	if in.InPlace {
		m.Lease = in.Lease
		m.readPrevious()
	}
	m.unsteer(in.SteeredByRelease)
	merged := m.applyTo(m.unsteered, m.LastApplied)
	if merged == nil {
		return m
	}
	merged.Annotations().Key(record.Previous).Delete()
	merged.Annotations().Key(record.Settled).Delete()
	m.Desired, m.Final = &workload.Workload{Doc: merged, Kind: own.Kind}, merged
	m.Desired.Read(berth.Options{Cluster: berth.Cluster{KServe: berth.KServe{DefaultMode: in.Mode}}})
	for _, t := range m.Desired.Templates {
		t.Disown()
		if stored, has := t.Within(m.Live); has {
			t.KeepServiceLinks(stored)
		}
	}
	return m
}

// ManifestOf returns an object as its author would have it in a file.
func ManifestOf(w *workload.Workload) *object.Doc {
	manifest := w.Plain()
	if w.IsTyped() || w.Stored() {
		manifest = w.Unstored()
		manifest.DropNulls()
	}
	for key := range manifest.Annotations().Strings() {
		if keptByOthers(key) {
			manifest.Annotations().Key(key).Delete()
		}
	}
	for _, name := range ptr.Deref(w.Kind.Update, workload.Update{}).EmptyIfUnset {
		if unset := manifest.Field("spec", name); unset.Raw() == "" {
			unset.Delete()
		}
	}
	return manifest
}

// keptByOthers reports whether an annotation is one that a tool or a controller keeps on a stored object.
func keptByOthers(key string) bool {
	own := []string{workload.LastApplied, record.Previous, record.Settled, record.Unpinned, "serving.knative.dev/creator", "serving.knative.dev/lastModifier"}
	return slices.Contains(own, key) || strings.HasPrefix(key, "deployment.kubernetes.io/")
}

// revised returns the places of all templates that the service has, or could have.
func (m *Merge) revised() (places []object.Node) {
	for _, component := range m.Desired.Kind.Components {
		places = append(places, m.Desired.Field("spec", string(component)))
	}
	if places == nil {
		return m.Templates[0].Revised()
	}
	return places
}

// SteeringIn returns the places that a rollout changes while it runs, in the templates that an object has.
func (m *Merge) SteeringIn(doc *object.Doc) (places []object.Node) {
	for _, t := range m.Templates {
		if m.Desired.Kind.Components == nil || t.In(doc).Spec.Exists() {
			places = append(places, t.In(doc).Steering()...)
		}
	}
	return places
}

// unsteer works out the live service as it would be had no rollout steered it, so that the merge does not take our values for others'.
func (m *Merge) unsteer(steeredByRelease func() bool) {
	m.unsteered, m.LastApplied = m.Live.Plain(), m.LastAppliedOf(m.Live)
	m.unstamp(m.LastApplied)
	m.unsteered.Field("status").Delete()
	m.unsteered.Field("metadata", "managedFields").Delete()
	switch {
	case m.Earlier != nil:
		appliedEarlier := m.LastAppliedOf(m.Earlier)
		for _, place := range m.SteeringIn(m.unsteered) {
			place.Take(m.Earlier)
		}
		for _, place := range m.SteeringIn(m.LastApplied) {
			place.Take(appliedEarlier)
		}
	case AppliedIn(m.Live) == nil && steeredByRelease():
		for _, place := range m.SteeringIn(m.unsteered) {
			place.Delete()
		}
	}
}

// applyTo returns what kubectl apply of the manifest makes of an object, or nil after a problem.
func (m *Merge) applyTo(doc, lastApplied *object.Doc) *object.Doc {
	// KServe stores a framework such as sklearn as a model, which so is the manifest's and nobody else's.
	if predictor := m.Templates[0]; predictor.In(m.Manifest).HasFramework() || predictor.In(lastApplied).HasFramework() {
		doc = doc.Fork()
		predictor.In(doc).Spec.Field("model").Delete()
	}
	modified := m.Manifest.Fork()
	NoteApplied(modified, m.Manifest)
	data, err := merge.ThreeWay(lastApplied.JSON(), modified.JSON(), doc.JSON(), m.Desired.Kind.GoType)
	if err != nil {
		for _, t := range m.Templates {
			t.Pod() // This names the field, if one has the wrong type.
		}
		if m.Desired.Err() == nil {
			m.Desired.Fail(decode.Problem(m.Desired.PathOf("spec"), err))
		}
		return nil
	}
	merged := object.FromJSON(m.Desired.Report, doc.Kind, data)
	if m.applier != "" && merged != nil {
		return m.applier.keepOthers(merged, doc, m.Live)
	}
	return merged
}
