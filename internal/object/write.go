package object

import (
	"encoding/json"
	"net/http"
	"reflect"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
)

// JSON returns the document as it stands.
func (d *Doc) JSON() []byte {
	data, _ := json.Marshal(d.Plain().root.Interface()) // It is plain data.
	return data
}

func (d *Doc) request(method string, body []byte) berth.Write {
	d.Field("metadata", "namespace").Require("pass the object as it was read from the cluster")
	return berth.Write{Method: method, Resource: d.Kind.Resource(), Namespace: d.Namespace(), Name: d.Name(), Body: body}
}

func (d *Doc) guard(name string) string {
	node := d.Field("metadata", name)
	node.Require("it guards the write; pass the object as it was read from the cluster")
	return node.Text()
}

// Patch returns the write that makes edit's changes to the stored object, if that
// is still current, or nothing if there are none.
func (d *Doc) Patch(edit func(draft *Doc)) []berth.Write { return d.patchFrom(d.Plain(), edit) }

// PatchAnnotations is Patch for the object's own annotations, and reads nothing else of it.
func (d *Doc) PatchAnnotations(edit func(annotations Node)) []berth.Write {
	before := Of(map[string]any{})
	before.Annotations().SetStrings(Get[map[string]string](d.Annotations()))
	return d.patchFrom(before, func(draft *Doc) { edit(draft.Annotations()) })
}

func (d *Doc) patchFrom(before *Doc, edit func(draft *Doc)) []berth.Write {
	draft := before.Fork()
	draft.Report = d.Report
	if edit(draft); reflect.DeepEqual(before.root.Interface(), draft.root.Interface()) {
		return nil
	}
	// What only the draft has is in the patch, where the version makes it conditional.
	draft.Field("metadata", "resourceVersion").Set(d.guard("resourceVersion"))
	before.Field("metadata", "resourceVersion").Delete()
	patch, _ := jsonpatch.CreateMergePatch(before.JSON(), draft.JSON()) // Both are JSON objects.
	return []berth.Write{d.request(http.MethodPatch, patch)}
}

// Deletion returns the write that deletes the stored object, if it is still current.
func (d *Doc) Deletion(propagation metav1.DeletionPropagation) berth.Write {
	uid, version := types.UID(d.guard("uid")), d.guard("resourceVersion")
	body, _ := json.Marshal(metav1.DeleteOptions{
		TypeMeta:          metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"},
		Preconditions:     &metav1.Preconditions{UID: &uid, ResourceVersion: &version},
		PropagationPolicy: &propagation,
	})
	return d.request(http.MethodDelete, body)
}

// Creation returns the write that creates the object anew.
func (d *Doc) Creation() berth.Write { return d.request(http.MethodPost, d.Unstored().JSON()) }

// Unstored returns a plain fork without what the API server has added.
func (d *Doc) Unstored() *Doc {
	fresh := d.Plain()
	fresh.Field("status").Delete()
	for _, name := range []string{
		"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "finalizers",
	} {
		fresh.Field("metadata", name).Delete()
	}
	return fresh
}
