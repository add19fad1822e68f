package object

import (
	"encoding/json"
	"net/http"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
)

func (d *Doc) request(method string, body any) berth.Write {
	kind := Kind{APIVersion: d.Field("apiVersion").Text(), Name: d.Field("kind").Text()}
	if d.Namespace() == "" {
		d.Fail(field.Required(d.Field("metadata", "namespace").Path(), "pass the object as it was read from the cluster"))
	}
	data, _ := json.Marshal(body) // It is plain JSON data.
	return berth.Write{
		Method:    method,
		Resource:  kind.Resource(),
		Namespace: d.Namespace(),
		Name:      d.Name(),
		Body:      data,
	}
}

func (d *Doc) required(name string) string {
	node := d.Field("metadata", name)
	if node.Text() == "" {
		d.Fail(field.Required(node.Path(), "it guards the write; pass the object as it was read from the cluster"))
	}
	return node.Text()
}

// Patch returns the write that makes edit's changes to the stored object, if that
// is still current, or nothing if there are none.
func (d *Doc) Patch(edit func(draft *Doc)) []berth.Write {
	draft := d.Fork()
	edit(draft)
	d.Fail(draft.problems...)
	patch := Of(difference(d.root, draft.root), nil)
	if len(patch.root) == 0 {
		return nil
	}
	patch.Field("metadata", "resourceVersion").Set(d.required("resourceVersion"))
	return []berth.Write{d.request(http.MethodPatch, patch.root)}
}

// difference returns a JSON merge patch.
func difference(before, after map[string]any) map[string]any {
	patch := map[string]any{}
	for key := range before {
		if _, kept := after[key]; !kept {
			patch[key] = nil
		}
	}
	for key, value := range after {
		old, wasMapping := before[key].(map[string]any)
		if mapping, ok := value.(map[string]any); ok && wasMapping {
			if inner := difference(old, mapping); len(inner) > 0 {
				patch[key] = inner
			}
		} else if !reflect.DeepEqual(before[key], value) {
			patch[key] = value
		}
	}
	return patch
}

// Deletion returns the write that deletes the stored object, if it is still current.
func (d *Doc) Deletion(propagation metav1.DeletionPropagation) berth.Write {
	uid, version := types.UID(d.required("uid")), d.required("resourceVersion")
	return d.request(http.MethodDelete, metav1.DeleteOptions{
		TypeMeta:          metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"},
		Preconditions:     &metav1.Preconditions{UID: &uid, ResourceVersion: &version},
		PropagationPolicy: &propagation,
	})
}

// Creation returns the write that creates the object.
func (d *Doc) Creation() berth.Write { return d.request(http.MethodPost, d.root) }

// Unstore removes what the API server added, so that the object can be created anew.
func (d *Doc) Unstore() {
	d.Field("status").Delete()
	for _, name := range []string{
		"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "finalizers",
	} {
		d.Field("metadata", name).Delete()
	}
}
