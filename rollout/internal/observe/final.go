package observe

import (
	"bytes"
	"slices"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/merge"
)

// findFinal works out what the service is to be when the rollout, or its abort, is over.
func (s *Service) findFinal() {
	s.Final = s.Desired.Doc
	switch {
	case s.Live == nil || s.BehindRouter || !s.Policy.Aborts():
	case s.putsBack():
		s.Final = s.putBack()
	case !s.Components[0].ByDeployment():
		s.Final = s.withFailedSpec()
	}
}

// putsBack reports whether an abort writes the earlier spec again. On Knative that would make a further revision, unless the failed one has made none.
func (s *Service) putsBack() bool {
	if !s.HasRecord() {
		return false
	}
	if s.Components[0].ByDeployment() {
		return len(s.Unwanted) > 0 || slices.ContainsFunc(s.Components, func(c *Component) bool { return c.State.WayBack || c.State.Back })
	}
	return !slices.ContainsFunc(s.Components, func(c *Component) bool {
		return c.Route.LatestCreated != s.Previous.Revisions[c.Role] || c.Goal.Revision == awaitedName
	})
}

// putBack returns the live service without what the manifest has changed. What others have changed since stays, but for the templates.
func (s *Service) putBack() *object.Doc {
	applied := s.applyTo(s.earlier, s.LastAppliedOf(s.earlier))
	if applied == nil {
		return s.unsteered
	}
	data, _ := merge.Undo(s.earlier.JSON(), applied.JSON(), s.unsteered.JSON()) // All are JSON objects.
	final := object.FromJSON(s.Desired.Report, s.Live.Kind, data)
	for _, place := range append(s.revised(), final.Annotations().Key(workload.LastApplied), final.Field("spec", "replicas")) {
		place.In(final).Take(s.earlier)
	}
	final.Annotations().Key(record.Previous).Delete()
	return final
}

// withFailedSpec returns the live service with its earlier set of components, and with nothing that steers the traffic.
func (s *Service) withFailedSpec() *object.Doc {
	final, applied := s.unsteered.Fork(), s.LastApplied.Fork()
	for _, place := range s.SteeringIn(final) {
		place.Take(s.Desired.Doc)
	}
	for _, place := range s.SteeringIn(applied) {
		place.Take(s.Manifest)
	}
	for _, entry := range final.Field("spec", "traffic").Items() {
		if kept := s.Components[0].kept(); kept != nil && entry.Field("revisionName").Exists() {
			entry.Field("revisionName").Set(kept.Name)
		}
	}
	for _, role := range roles {
		if spec := final.Field("spec", string(role)); s.HasRecord() && spec.Exists() != spec.In(s.earlier).Exists() {
			spec.Take(s.earlier)
			spec.In(applied).Take(s.LastAppliedOf(s.earlier))
		}
	}
	if AppliedIn(s.Live) != nil {
		NoteApplied(final, applied)
	}
	return final
}

// TakeFinal makes a draft of the live service the final one, but for the places that are not yet due.
func (s *Service) TakeFinal(draft *object.Doc, notDue []object.Node) {
	before := draft.Fork()
	for _, parent := range []object.Node{draft.Field(), draft.Field("metadata")} {
		for _, source := range []*object.Doc{before, s.Final} {
			for name := range object.Get[map[string]any](parent.In(source)) {
				if name != "metadata" && name != "status" && name != "managedFields" {
					parent.Field(name).Take(s.Final)
				}
			}
		}
	}
	for _, place := range notDue {
		place.In(draft).Take(before)
	}
}

// DeferApplied lets a draft's last-applied annotation keep what it said of some places, so that a later merge still removes what is to go there.
func (s *Service) DeferApplied(draft *object.Doc, places []object.Node) {
	if len(places) == 0 {
		return
	}
	applied := s.LastAppliedOf(draft)
	for _, place := range places {
		place.In(applied).Take(s.LastApplied)
	}
	NoteApplied(draft, applied)
}

// Settle makes a draft of the live service the final one. The templates that are written stay as the cluster has stored them.
func (s *Service) Settle(draft *object.Doc) {
	var written, unmended, free []object.Node
	for _, c := range s.Components {
		if c.Stored == nil || s.Final != s.Desired.Doc {
			continue
		}
		written, free = append(written, c.Revised()...), slices.Concat(free, c.Steering(), c.NotOnPods())
		// Taking out the name or the bounds that an earlier release left would make a revision. The next change does that.
		if _, adopted := c.Stored.Adopted(); adopted || c.keepsHeldBounds {
			unmended = append(unmended, c.Revised()...)
		}
	}
	s.TakeFinal(draft, append(written, s.Count()...))
	for _, place := range free {
		place.In(draft).Take(s.Final)
	}
	s.DeferApplied(draft, unmended)
}

// Count returns where a kind with one count of replicas has that. Only a step of its own changes it.
func (s *Service) Count() []object.Node {
	if !s.IsPlain() {
		return nil
	}
	return []object.Node{s.Desired.Field("spec", "replicas")}
}

// Settlement is the record by which a field that the cluster drops is told from one that someone has changed.
type Settlement struct {
	Spec       string `json:"spec"`
	Generation int    `json:"generation"`
}

// Unsettled reports whether the live service differs from the final one. If only because it lacks
// a value of a manifest that it has been given already, the write is to leave the returned record.
func (s *Service) Unsettled() (unsettled bool, _ *Settlement) {
	draft := s.Live.Plain()
	s.Settle(draft)
	if !sameApplied(s.Live, draft) {
		return true, nil
	}
	compared := []object.Node{draft.Field("spec"), draft.Field("metadata", "ownerReferences"), draft.Labels().Key(workload.VisibilityLabel)}
	// An InferenceService's labels and annotations are compared with its templates, whose pods they reach.
	if !s.OnKServe() {
		draft.Annotations().Key(workload.LastApplied).Delete()
		compared = append(compared, draft.Labels(), draft.Annotations())
	}
	differing := slices.DeleteFunc(compared, func(place object.Node) bool { return workload.Holds(place.In(s.Live), place) })
	if len(differing) == 0 {
		return false, nil
	}

	if slices.ContainsFunc(differing, s.differsFromAnswer) {
		// An InferenceService would pass the record on to its pods.
		if s.OnKServe() {
			return true, nil
		}
		if settlement, recorded := s.settlement(); !recorded {
			return true, &settlement
		}
	}
	s.Desired.Field("spec").Note(rollout.CodeTemplateAltered, "the cluster has not kept all of the strategy or of the other fields",
		"compare the live object with the manifest: a field needs a feature gate, or a webhook changes it")
	return false, nil
}

// differsFromAnswer reports whether the live service may lack, at some place, what the API server would make of the manifest.
func (s *Service) differsFromAnswer(place object.Node) bool {
	return s.answer == nil || s.Policy.Aborts() || !workload.Holds(place.In(s.Live), place.In(s.answer))
}

// settlement returns the record of a write of the manifest to the service as it is now, and whether that write has been made.
func (s *Service) settlement() (now Settlement, recorded bool) {
	last := record.At[Settlement](s.Live.Annotations().Key(record.Settled))
	// A Deployment's generation counts its annotations too, and so the record itself.
	if s.Desired.Kind == workload.Deployment {
		last.Generation++
	}
	now = Settlement{record.Digest(s.Manifest.Field("spec").Raw()), s.Generation()}
	return now, last == now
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
