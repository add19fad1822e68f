package platform

import (
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/apply"
	"github.com/berth/berth/rollout/internal/listed"
)

// DryRuns returns what to ask the API server before the first write.
func DryRuns(services []*Service) (all []rollout.DryRun) {
	for _, s := range services {
		if s.Policy.Aborts() || s.Live != nil && listed.IsGone(s.Live) {
			continue
		}
		all = append(all, dryRunOf(s.plainApply(), ""))
		for _, c := range s.Components {
			if c.Written {
				continue
			}
			if made := c.maker.dryRun(); made != nil {
				all = append(all, dryRunOf(made.Creation(), c.Spec.PathInObject().String()))
			}
		}
	}
	return all
}

func dryRunOf(write berth.Write, field string) rollout.DryRun {
	return rollout.DryRun{Method: write.Method, Resource: write.Resource, Namespace: write.Namespace, Name: write.Name, Body: write.Body, Field: field}
}

// plainApply returns the one write with which kubectl would apply the manifest.
func (s *Service) plainApply() berth.Write {
	if s.Live == nil {
		draft := s.Manifest.Fork()
		apply.NoteApplied(draft, s.Manifest)
		return draft.Creation()
	}
	return s.Live.UnguardedPatch(func(draft *object.Doc) {
		s.TakeFinal(draft, nil)
		for _, c := range s.Components {
			switch {
			case c.Stored == nil:
			case c.Written && c.isNamed():
				c.Entry.In(draft).Take(s.Live) // Knative refuses any change under a name.
			default:
				// The stamp tells later which live template the answer is about.
				c.In(draft).Annotation(record.Goal).SetText(c.Stored.Stamp())
			}
		}
	})
}

// answerFor returns what the API server would store of the service, if the caller has asked it.
func answerFor(w *workload.Workload, answers []runtime.Object) *object.Doc {
	for _, answer := range answers {
		if !object.IsNil(answer) && w.Kind.Has(answer) {
			if doc := object.Open(new(check.Report), answer, w.Kind.Kind, nil); doc.Name() == w.Name() {
				return doc
			}
		}
	}
	return nil
}
