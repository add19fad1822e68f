package observe

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/merge"
)

// roles are the components that an InferenceService can have.
var roles = []berth.Component{berth.Predictor, berth.Transformer, berth.Explainer}

// keptByOthers reports whether an annotation is one that a tool or a controller keeps on a stored object.
func keptByOthers(key string) bool {
	own := []string{workload.LastApplied, record.Previous, record.Settled, record.Unpinned, "serving.knative.dev/creator", "serving.knative.dev/lastModifier"}
	return slices.Contains(own, key) || strings.HasPrefix(key, "deployment.kubernetes.io/")
}

// merge makes Desired what kubectl apply of the manifest would make of the live service.
func (s *Service) merge() {
	s.mode = s.modeInForce()
	for i := range s.Desired.Templates {
		s.Desired.Templates[i].Mode = s.mode
		s.Desired.Templates[i].Disown()
	}
	s.templates, s.Manifest = s.Desired.Templates, manifestOf(s.Desired.Doc)
	if s.Live == nil || s.Desired.Err() != nil {
		return
	}
	s.readPrevious()
	s.unsteer()
	merged := s.applyTo(s.unsteered, s.LastApplied)
	if merged == nil {
		return
	}
	merged.Annotations().Key(record.Previous).Delete()
	merged.Annotations().Key(record.Settled).Delete()
	s.Desired = &workload.Workload{Doc: merged, Kind: s.Desired.Kind}
	s.Desired.Read(berth.Options{Cluster: berth.Cluster{KServe: berth.KServe{DefaultMode: s.mode}}})
	for _, t := range s.Desired.Templates {
		t.Disown()
		if stored, has := t.Within(s.Live); has {
			t.KeepServiceLinks(stored)
		}
	}
}

// manifestOf returns an object as its author would have it in a file.
func manifestOf(doc *object.Doc) *object.Doc {
	manifest := doc.Plain()
	if doc.IsTyped() || doc.Stored() {
		manifest = doc.Unstored()
		manifest.DropNulls()
	}
	for key := range manifest.Annotations().Strings() {
		if keptByOthers(key) {
			manifest.Annotations().Key(key).Delete()
		}
	}
	// LeaderWorkerSet's Go type writes one that is not set as "", which its schema refuses.
	if startup := manifest.Field("spec", "startupPolicy"); startup.Raw() == "" {
		startup.Delete()
	}
	return manifest
}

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
func (s *Service) LastAppliedOf(doc *object.Doc) *object.Doc {
	if applied := AppliedIn(doc); applied != nil {
		return applied
	}
	if note := doc.Annotations().Key(workload.LastApplied); note.Text() != "" {
		s.Desired.Forbid(field.NewPath("live", "metadata", "annotations").Key(workload.LastApplied), "is not a JSON object; remove it")
	}
	applied := object.Of(map[string]any{})
	for _, place := range s.revised() {
		place.In(applied).Take(doc)
	}
	s.unstamp(applied)
	return applied
}

func (s *Service) unstamp(doc *object.Doc) {
	for _, t := range s.templates {
		t.In(doc).Annotation(record.Goal).Delete()
	}
}

// revised returns the places of all templates that the service has, or could have.
func (s *Service) revised() (places []object.Node) {
	if !s.OnKServe() {
		return s.templates[0].Revised()
	}
	for _, role := range roles {
		places = append(places, s.Desired.Field("spec", string(role)))
	}
	return places
}

// SteeringIn returns the places that a rollout changes while it runs, in the templates that an object has.
func (s *Service) SteeringIn(doc *object.Doc) (places []object.Node) {
	for _, t := range s.templates {
		if !s.OnKServe() || t.In(doc).Spec.Exists() {
			places = append(places, t.In(doc).Steering()...)
		}
	}
	return places
}

// unsteer works out the live service as it would be had no rollout steered it, so that the merge does not take our values for others'.
func (s *Service) unsteer() {
	s.unsteered, s.LastApplied = s.Live.Plain(), s.LastAppliedOf(s.Live)
	s.unstamp(s.LastApplied)
	s.unsteered.Field("status").Delete()
	s.unsteered.Field("metadata", "managedFields").Delete()
	switch {
	case s.earlier != nil:
		appliedEarlier := s.LastAppliedOf(s.earlier)
		for _, place := range s.SteeringIn(s.unsteered) {
			place.Take(s.earlier)
		}
		for _, place := range s.SteeringIn(s.LastApplied) {
			place.Take(appliedEarlier)
		}
	case AppliedIn(s.Live) == nil && s.wasSteeredByRelease():
		for _, place := range s.SteeringIn(s.unsteered) {
			place.Delete()
		}
	}
}

// wasSteeredByRelease reports whether a Knative Service's traffic is that of an earlier release's rollout, which wrote no last-applied.
func (s *Service) wasSteeredByRelease() bool {
	if s.Desired.Kind != workload.KnativeService {
		return false
	}
	own := map[string]string{s.Desired.Kind.OwnerLabel: s.Desired.Name()}
	scalers := slices.Concat(s.seen.labelled(workload.Revision, own), s.seen.labelled(workload.PodAutoscaler, own))
	held := slices.ContainsFunc(scalers, func(doc *object.Doc) bool { return doc.Annotations().Key(record.Unpinned).Exists() })
	return held || workload.TemplateOf(s.Live).Stamp() != ""
}

// applyTo returns what kubectl apply of the manifest makes of an object, or nil after a problem.
func (s *Service) applyTo(doc, lastApplied *object.Doc) *object.Doc {
	// KServe stores a framework such as sklearn as a model, which so is the manifest's and nobody else's.
	if predictor := s.templates[0]; predictor.In(s.Manifest).HasFramework() || predictor.In(lastApplied).HasFramework() {
		doc = doc.Fork()
		predictor.In(doc).Spec.Field("model").Delete()
	}
	modified := s.Manifest.Fork()
	NoteApplied(modified, s.Manifest)
	data, err := merge.ThreeWay(lastApplied.JSON(), modified.JSON(), doc.JSON(), s.Desired.Kind.GoType)
	if err != nil {
		for _, t := range s.templates {
			t.Pod() // This names the field, if one has the wrong type.
		}
		if s.Desired.Err() == nil {
			s.Desired.Fail(decode.Problem(field.NewPath("spec"), err))
		}
		return nil
	}
	return object.FromJSON(s.Desired.Report, doc.Kind, data)
}
