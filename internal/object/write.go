package object

import (
	"encoding/json"
	"net/http"
	"reflect"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/plain"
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
	edit(draft)
	if reflect.DeepEqual(before.root.Interface(), draft.root.Interface()) {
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
	return d.deletion(metav1.DeleteOptions{PropagationPolicy: &propagation})
}

// DeletionWithin is Deletion for a pod, with a grace period that may cut an earlier one short.
func (d *Doc) DeletionWithin(seconds int64) berth.Write {
	return d.deletion(metav1.DeleteOptions{GracePeriodSeconds: &seconds})
}

func (d *Doc) deletion(options metav1.DeleteOptions) berth.Write {
	uid, version := types.UID(d.guard("uid")), d.guard("resourceVersion")
	options.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"}
	options.Preconditions = &metav1.Preconditions{UID: &uid, ResourceVersion: &version}
	body, _ := json.Marshal(options) // It is plain data.
	return d.request(http.MethodDelete, body)
}

// Creation returns the write that creates the object anew.
func (d *Doc) Creation() berth.Write { return d.request(http.MethodPost, d.Unstored().JSON()) }

// UnguardedPatch returns the write that makes edit's changes to whatever is stored by then, even if there are none.
func (d *Doc) UnguardedPatch(edit func(draft *Doc)) berth.Write {
	before := d.Plain()
	draft := before.Fork()
	edit(draft)
	patch, _ := jsonpatch.CreateMergePatch(before.JSON(), draft.JSON()) // Both are JSON objects.
	return d.request(http.MethodPatch, patch)
}

// Unstored returns a plain fork without what the API server and the controllers have added.
func (d *Doc) Unstored() *Doc {
	fresh := d.Plain()
	fresh.Field("status").Delete()
	if d.Stored() {
		fresh.Field("metadata", "finalizers").Delete()
	}
	for _, name := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields"} {
		fresh.Field("metadata", name).Delete()
	}
	return fresh
}

// FromJSON returns a draft of the kind, whose problems go to the report, or nil if the data is no JSON object.
func FromJSON(report *check.Report, kind Kind, data []byte) *Doc {
	// This decoder keeps whole numbers whole, as an unstructured object has them.
	var content map[string]any
	if utiljson.Unmarshal(data, &content) != nil || content == nil {
		return nil
	}
	return &Doc{Report: report, Kind: kind, root: reflect.ValueOf(content), base: report.Root}
}

// Take gives the node the value that it has in another document, or removes it if it has none there.
func (n Node) Take(source *Doc) { n.Set(n.In(source).Raw()) }

// New returns a draft of an object that has only a name.
func New(kind Kind, namespace, name string) *Doc {
	doc := Of(map[string]any{"apiVersion": kind.APIVersion, "kind": kind.Name, "metadata": map[string]any{"namespace": namespace, "name": name}})
	doc.Kind = kind
	return doc
}

// AsOwner returns a reference to the stored object, with which another is deleted along with it. It is nil without a uid.
func (d *Doc) AsOwner() []metav1.OwnerReference {
	uid := types.UID(d.Field("metadata", "uid").Text())
	if uid == "" {
		return nil
	}
	return []metav1.OwnerReference{{APIVersion: d.Kind.APIVersion, Kind: d.Kind.Name, Name: d.Name(), UID: uid}}
}

// DropNulls takes out of a plain draft the nulls that Go types write for what is not set.
func (d *Doc) DropNulls() {
	d.root, d.version = reflect.ValueOf(plain.WithoutNulls(d.Field().Raw())), d.version+1
}
