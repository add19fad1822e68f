package rollouttest

import (
	"encoding/json"
	"reflect"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/rollout/internal/owned"
)

// Here a list is always owned whole, and an apply always forces its conflicts.

// writer is a field manager, with the fields that it has sent if it applies them.
type writer struct {
	name    string
	applied owned.Fields
}

func (w writer) operation() metav1.ManagedFieldsOperationType {
	if w.applied != nil {
		return metav1.ManagedFieldsOperationApply
	}
	return metav1.ManagedFieldsOperationUpdate
}

func (w writer) is(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == w.name && entry.Operation == w.operation()
}

// noteManager gives a writer the fields that its write changes, and takes them from all others.
// As on a real cluster that is before admission, so a webhook's changes are nobody's.
func (c *Cluster) noteManager(w writer, k *kind, old, next metav1.Object) {
	var before map[string]any
	entries := next.GetManagedFields()
	if old != nil {
		before = ownable(c.content(k, old))
	}
	if old != nil && entries == nil {
		entries = old.GetManagedFields()
	}
	after := ownable(c.content(k, next))
	delete(c.plain, next)
	changed, own := changedFields(before, after), owned.By(entries, w.is)
	next.SetManagedFields(entries)
	if len(changed) == 0 && (w.applied == nil || reflect.DeepEqual(own, w.applied)) {
		return
	}
	own.Add(changed)
	own = own.In(after)
	if w.applied != nil {
		own = w.applied
	}
	var kept []metav1.ManagedFieldsEntry
	for _, entry := range entries {
		if fields := owned.Of(entry); !w.is(entry) && fields.Remove(changed) {
			entry.FieldsV1 = fields.Encoded()
			kept = append(kept, entry)
		}
	}
	next.SetManagedFields(append(kept, metav1.ManagedFieldsEntry{
		Manager: w.name, Operation: w.operation(), APIVersion: k.APIVersion, Time: c.timestamp(), FieldsType: "FieldsV1", FieldsV1: own.Encoded(),
	}))
}

// ownable returns the parts of an object that have managers.
func ownable(content map[string]any) map[string]any {
	metadata, _ := content["metadata"].(map[string]any)
	return map[string]any{
		"spec":     content["spec"],
		"metadata": map[string]any{"labels": metadata["labels"], "annotations": metadata["annotations"], "ownerReferences": metadata["ownerReferences"]},
	}
}

func changedFields(before, after map[string]any) owned.Fields {
	changed := owned.Fields{}
	for _, side := range []map[string]any{before, after} {
		for key := range side {
			if reflect.DeepEqual(before[key], after[key]) {
				continue
			}
			was, _ := before[key].(map[string]any)
			is, _ := after[key].(map[string]any)
			changed["f:"+key] = changedFields(was, is)
		}
	}
	return changed
}

// applyServerSide merges a manifest into an object, and takes out what only this manager had set and no longer names.
func (c *Cluster) applyServerSide(manager string, write berth.Write) error {
	if err := c.failureOf(Call{Verb: "patch", Resource: write.Resource, Namespace: write.Namespace, Name: write.Name}); err != nil {
		return err
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	k, err := kindAt(write.Resource)
	if err != nil {
		return err
	}
	var manifest map[string]any
	if err := json.Unmarshal(write.Body, &manifest); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	w, old := writer{manager, changedFields(nil, ownable(manifest))}, c.get(k, write.Namespace, write.Name)
	data := write.Body
	if old != nil {
		dropped := owned.By(old.GetManagedFields(), w.is)
		dropped.Remove(w.applied)
		dropped.Remove(owned.By(old.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return !w.is(entry) }))
		live, _ := json.Marshal(c.content(k, old)) // All three are plain data.
		removal, _ := json.Marshal(removalOf(dropped))
		live, _ = jsonpatch.MergePatch(live, removal)
		data, _ = jsonpatch.MergePatch(live, write.Body)
	}
	next, err := k.decode(data)
	if err != nil {
		return err
	}
	next.SetNamespace(write.Namespace)
	return c.save(w, k, old, next)
}

// removalOf returns the merge patch that removes some fields.
func removalOf(fields owned.Fields) map[string]any {
	patch := map[string]any{}
	for key, below := range fields {
		name := strings.TrimPrefix(key, "f:")
		patch[name] = nil
		if len(below) > 0 {
			patch[name] = removalOf(below)
		}
	}
	return patch
}
