package apply

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/owned"
)

// A rollout for a field manager runs like any other, by a last-applied annotation. That is borrowed: it is worked out from the fields
// that the manager owns, and at the end it goes, and the manager gets the fields that the rollout has written.

// Applier is the name of a field manager that applies on the server's side.
type Applier string

func (a Applier) isOwn(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == string(a) && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == ""
}

func isRollouts(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == record.FieldManager && entry.Operation == metav1.ManagedFieldsOperationUpdate && entry.Subresource == ""
}

// WriterOf returns the manager that has most of an object's fields, and so is the tool that keeps it. It is empty if that is kubectl, or unknown.
func WriterOf(live *object.Doc) Applier {
	if live == nil || AppliedIn(live) != nil {
		return ""
	}
	var writer Applier
	most := 0
	for _, entry := range entriesOf(live) {
		if entry.Subresource == "" && entry.FieldsV1 != nil && len(entry.FieldsV1.Raw) > most {
			writer, most = Applier(entry.Manager), len(entry.FieldsV1.Raw)
		}
	}
	return writer
}

func entriesOf(live *object.Doc) []metav1.ManagedFieldsEntry {
	return object.Get[[]metav1.ManagedFieldsEntry](live.Field("metadata", "managedFields"))
}

var lastAppliedField = "f:" + workload.LastApplied

func withoutRecords(fields owned.Fields) owned.Fields {
	fields.Split(lastAppliedField, "f:"+record.Goal, "f:"+record.Settled)
	return fields
}

// Note is another tool's last-applied annotation, which has to make way during a rollout.
type Note struct {
	Manager string `json:"manager"`
	Text    string `json:"text"`
}

// NoteIn returns the one that an object has, or else the zero Note.
func NoteIn(live metav1.Object) Note {
	for _, entry := range live.GetManagedFields() {
		if !isRollouts(entry) && len(owned.Of(entry).Split(lastAppliedField)) > 0 {
			return Note{entry.Manager, live.GetAnnotations()[workload.LastApplied]}
		}
	}
	return Note{}
}

// HasBorrowed reports whether an object's last-applied annotation is a rollout's.
func HasBorrowed(live metav1.Object) bool {
	return live.GetAnnotations()[workload.LastApplied] != "" && NoteIn(live).Manager == ""
}

// Borrow returns a copy of a live object with a last-applied annotation that names what the applier owns. If the
// manifest names all of that, it stands in, so that one which has been applied needs no write.
func (a Applier) Borrow(live *unstructured.Unstructured, manifest *object.Doc) *unstructured.Unstructured {
	isOurs := func(entry metav1.ManagedFieldsEntry) bool { return a.isOwn(entry) || isRollouts(entry) }
	fields := withoutRecords(owned.By(live.GetManagedFields(), isOurs))
	applied := manifest
	if !fields.AllIn(manifest.Field().Raw()) {
		content, _ := fields.Restore(map[string]any{}, live.Object).(map[string]any)
		applied = object.Of(content)
	}
	noted := object.Of(map[string]any{})
	NoteApplied(noted, applied)
	borrowing := live.DeepCopy()
	_ = unstructured.SetNestedField(borrowing.Object, noted.Annotations().Key(workload.LastApplied).Text(), "metadata", "annotations", workload.LastApplied)
	return borrowing
}

// keepOthers returns a merged object with what the merge has removed and another manager owns, as a server-side apply leaves that.
func (a Applier) keepOthers(merged, before, live *object.Doc) *object.Doc {
	others := owned.By(entriesOf(live), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager != string(a) && !isRollouts(entry) })
	content, _ := others.Restore(merged.Field().Raw(), before.Field().Raw()).(map[string]any)
	return object.FromJSON(merged.Report, merged.Kind, object.Of(content).JSON())
}

// HandBack returns an object's managedFields without the rollout's, and reports whether that changes anything. The applier gets those
// that the borrowed annotation names, unless it has just applied its manifest. The records become nobody's, since an owned one would
// keep a later apply from removing the component that it is in.
func (a Applier) HandBack(live *unstructured.Unstructured, hasApplied bool) (entries []metav1.ManagedFieldsEntry, changed bool) {
	entries = live.GetManagedFields()
	at := slices.IndexFunc(entries, isRollouts)
	if at < 0 {
		return entries, HasBorrowed(live)
	}
	rollouts := entries[at]
	entries = slices.Delete(entries, at, at+1)
	if hasApplied {
		return entries, true
	}
	written := withoutRecords(owned.Of(rollouts))
	if applied := AppliedIn(object.Of(live.Object)); applied != nil && HasBorrowed(live) {
		written = written.In(applied.Field().Raw())
	}
	at = slices.IndexFunc(entries, a.isOwn)
	if at < 0 {
		rollouts.Manager, rollouts.Operation, rollouts.FieldsV1 = string(a), metav1.ManagedFieldsOperationApply, nil
		at, entries = len(entries), append(entries, rollouts)
	}
	written.Add(owned.Of(entries[at]))
	entries[at].FieldsV1 = written.Encoded()
	return entries, true
}
