package rollouttest

import (
	"encoding/json"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// fieldSet is the form of managedFields: a key for each field, with those below it. Lists are owned whole.
type fieldSet map[string]fieldSet

// noteManager gives a writer the fields of the spec that its write changes, and takes them from all others.
// As on a real cluster that is before admission, so a webhook's changes are nobody's.
func (c *Cluster) noteManager(manager string, k *kind, old, next metav1.Object) {
	var before any
	var entries []metav1.ManagedFieldsEntry
	if old != nil {
		before, entries = c.content(k, old)["spec"], old.GetManagedFields()
	}
	after := c.content(k, next)["spec"]
	delete(c.plain, next)
	changed := changedFields(map[string]any{"spec": before}, map[string]any{"spec": after})
	next.SetManagedFields(entries)
	if len(changed) == 0 {
		return
	}
	own := fieldSet{}
	var kept []metav1.ManagedFieldsEntry
	for _, entry := range entries {
		fields := fieldSet{}
		if entry.FieldsV1 != nil {
			_ = json.Unmarshal(entry.FieldsV1.Raw, &fields) // What cannot be read is nobody's.
		}
		if entry.Manager == manager {
			own = fields
		} else if fields.remove(changed) {
			entry.FieldsV1 = fields.encoded()
			kept = append(kept, entry)
		}
	}
	own.add(changed)
	next.SetManagedFields(append(kept, metav1.ManagedFieldsEntry{
		Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: k.APIVersion, Time: c.timestamp(), FieldsType: "FieldsV1", FieldsV1: own.encoded(),
	}))
}

func changedFields(before, after map[string]any) fieldSet {
	changed := fieldSet{}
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

func (s fieldSet) add(more fieldSet) {
	for key, below := range more {
		if s[key] == nil {
			s[key] = fieldSet{}
		}
		s[key].add(below)
	}
}

// remove reports whether any field is left.
func (s fieldSet) remove(taken fieldSet) bool {
	for key, below := range taken {
		if len(below) == 0 || !s[key].remove(below) {
			delete(s, key)
		}
	}
	return len(s) > 0
}

func (s fieldSet) encoded() *metav1.FieldsV1 {
	raw, _ := json.Marshal(s) // It is plain data.
	return &metav1.FieldsV1{Raw: raw}
}
