package drive

import (
	"maps"
	"strings"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/serving"
)

// writeTemplate puts the desired template and metadata into a draft of the Knative Service.
func (p *part) writeTemplate(draft *object.Doc) {
	draft.Field("spec", "template").Set(p.desired.Field("spec", "template").Raw())
	p.In(draft).KeepServiceLinks(p.In(p.live))
	p.writeOwnMetadata(draft)
}

func (p *part) writeOwnMetadata(draft *object.Doc) {
	for _, name := range []string{"labels", "annotations"} {
		for key, value := range p.desired.Field("metadata", name).Strings() {
			if !strings.HasPrefix(key, "serving.knative.dev/") || !draft.Field("metadata", name).Key(key).Exists() {
				draft.Field("metadata", name).Key(key).Set(value)
			}
		}
	}
}

// writeOwnTraffic puts in the desired traffic, with the defaults that the webhook would add.
// After an abort, kept names the revision that stands in for the desired one.
func (p *part) writeOwnTraffic(draft *object.Doc, kept string) {
	list := []target{newTarget("", 100, "")}
	if own := object.Get[[]target](p.desired.Field("spec", "traffic")); len(own) > 0 {
		list = nil
		for _, t := range own {
			if t.RevisionName != "" && kept != "" {
				t.RevisionName = kept
			}
			list = append(list, newTarget(t.RevisionName, t.percent(), t.Tag))
		}
	}
	draft.Field("spec", "traffic").Set(list)
}

// settleSpec makes a Knative Service's spec say what runs, without another
// revision: a template that names an existing revision with the same pod adopts it,
// whatever its annotations.
func (p *part) settleSpec(r *revision, target bool) []berth.Write {
	return p.live.Patch(func(draft *object.Doc) {
		w := p.In(draft)
		switch annotations := w.Meta.Field("annotations"); {
		case target:
			p.writeOwnMetadata(draft)
			before := annotations.Strings()
			// Knative refuses any change under a name that is there already.
			if w.Meta.Field("name").Text() == "" {
				setChanged(annotations, p.trueBounds())
			}
			if !maps.Equal(before, annotations.Strings()) {
				p.adopt(w, r)
			}
		case p.route.latestCreated != r.Name && w.Meta.Field("name").Text() != r.Name:
			p.restoreTemplate(w, r)
			p.adopt(w, r)
		}
		if p.route.latestReady == r.Name && p.route.latestCreated == r.Name && caughtUp(p.live) {
			p.writeOwnTraffic(draft, r.Name)
		}
	})
}

func (p *part) adopt(w serving.Workload, r *revision) {
	w.Meta.Field("name").Set(r.Name)
	w.Annotation(record.Adoption).Set(record.Encode(serving.Adoption{Revision: r.Name, Generation: p.lastGeneration(p.revisions) + 1}))
}

// lastGeneration returns the highest that the service has used up, by one of these revisions or by an adoption.
func (p *part) lastGeneration(revisions []*revision) int64 {
	last := int64(0)
	if stored, ok := p.stored(); ok {
		adoption, _ := stored.Adopted()
		last = adoption.Generation
	}
	for _, r := range revisions {
		if !r.replaced {
			last = max(last, int64(r.generation))
		}
	}
	return last
}

// restoreTemplate writes the template that an old revision was made from, with its true bounds.
func (p *part) restoreTemplate(w serving.Workload, r *revision) {
	for _, name := range []string{"labels", "annotations"} {
		entries := r.doc.Field("metadata", name).Strings()
		maps.DeleteFunc(entries, func(key, _ string) bool {
			return key == record.Unpinned || strings.HasPrefix(key, "serving.knative.dev/") && key != "serving.knative.dev/progress-deadline"
		})
		w.Meta.Field(name).SetStrings(entries)
	}
	own := r.unpinned.Annotations
	if !r.recorded {
		own = r.holder.Field("metadata", "annotations").Strings()
	}
	setChanged(w.Meta.Field("annotations"), own)
	w.Spec.Set(r.doc.Field("spec").Raw())
}
