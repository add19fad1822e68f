package driver

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/apply"
)

// This file has what a rollout for a field manager does before its first write, and after its last. Package apply says why.

// liveService is one of a run's services as the cluster has it.
type liveService struct {
	desired *workload.Workload
	stored  *unstructured.Unstructured
	// borrowing is the stored one with the annotation that it has yet to be given, or nil.
	borrowing *unstructured.Unstructured
}

// findLive returns the services that exist. For a field manager, the lists get each as it is with the borrowed annotation.
func (r *run) findLive(lists []runtime.Object) (all []liveService) {
	for _, w := range r.desired {
		stored, at := liveIn(lists, w)
		if stored == nil {
			continue
		}
		live := liveService{desired: w, stored: stored}
		if r.request.FieldManager != "" && !apply.HasBorrowed(live.stored) {
			live.borrowing = apply.Applier(r.request.FieldManager).Borrow(live.stored, apply.ManifestOf(w))
			lists[at] = live.borrowing
		}
		all = append(all, live)
	}
	return all
}

func (s liveService) open(obj *unstructured.Unstructured) *object.Doc {
	return object.Open(new(check.Report), obj, s.desired.Kind.Kind, nil)
}

func (s liveService) key() string { return s.desired.Kind.Name + "/" + s.desired.Name() }

// loans returns the writes that give the services their borrowed annotations, after the one that keeps what other tools had there.
func (r *run) loans(v *view) (writes []berth.Write) {
	notes, hasNew := v.record.lentNotes(), false
	for _, s := range v.live {
		if s.borrowing == nil {
			continue
		}
		if note := apply.NoteIn(s.stored); note.Manager != "" {
			notes[s.key()], hasNew = note, true
		}
		writes = append(writes, s.open(s.stored).PatchAnnotations(func(annotations object.Node) {
			annotations.Key(workload.LastApplied).Take(s.open(s.borrowing))
		})...)
	}
	if hasNew && r.recorder.mayWrite(v) {
		return append([]berth.Write{r.recorder.annotating(record.Lent, record.Encode(notes))}, writes...)
	}
	return writes
}

func (r *run) hasBorrowed(v *view) bool {
	return r.request.FieldManager != "" && slices.ContainsFunc(v.live, func(s liveService) bool { return s.borrowing == nil })
}

func (l ledger) lentNotes() map[string]apply.Note {
	notes := map[string]apply.Note{}
	if l.lease != nil {
		maps.Copy(notes, record.At[map[string]apply.Note](l.lease.Annotations().Key(record.Lent)))
	}
	return notes
}

// handBack leaves the services to their field manager. After a rollout that has reached its end, that applies the manifest.
func (r *run) handBack(ctx context.Context, services []liveService, stored ledger, applies bool) error {
	applier := apply.Applier(r.request.FieldManager)
	if applier == "" {
		return nil
	}
	for _, s := range services {
		live, err := s.stored, error(nil)
		if applies {
			if live, err = r.patchAs(ctx, string(applier), types.ApplyPatchType, s.application()); err != nil {
				return err
			}
		}
		entries, changed := applier.HandBack(live, applies)
		if !changed {
			continue
		}
		note := stored.lentNotes()[s.key()]
		writes := s.open(live).Patch(func(draft *object.Doc) {
			draft.Field("metadata", "managedFields").Set(entries)
			if apply.HasBorrowed(live) {
				draft.Annotations().Key(workload.LastApplied).SetText(note.Text)
			}
		})
		for _, write := range writes {
			if _, err := r.patchAs(ctx, cmp.Or(note.Manager, record.FieldManager), types.MergePatchType, write); err != nil {
				return err
			}
		}
	}
	return nil
}

// application returns the server-side apply of the manifest, onto the very object that was read. The count stays, since an autoscaler may have it.
func (s liveService) application() berth.Write {
	manifest := apply.ManifestOf(s.desired)
	manifest.Field("metadata", "resourceVersion").Set(s.stored.GetResourceVersion())
	if count := manifest.Field("spec", "replicas"); count.Exists() {
		count.Take(s.open(s.stored))
	}
	for _, t := range s.desired.Templates {
		t.In(manifest).Annotation(record.Goal).Delete()
	}
	return applying(manifest)
}

func applying(manifest *object.Doc) berth.Write {
	write := manifest.Creation()
	write.Method, write.Body = http.MethodPatch, manifest.JSON()
	return write
}

func (r *run) patchAs(ctx context.Context, manager string, patchType types.PatchType, write berth.Write) (*unstructured.Unstructured, error) {
	stored, err := r.driver.client.PatchAs(ctx, manager, patchType, write)
	if err != nil && !errors.Is(err, kube.ErrStale) {
		return nil, afterLastStep{&WriteError{write, err}}
	}
	return stored, err
}
