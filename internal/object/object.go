// Package object is the one view through which adapters read and write
// Kubernetes objects, typed or unstructured. It works on their JSON form, so
// fields that the linked types do not know survive, and no adapter has to
// compile Knative, KServe or JobSet.
package object

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/tree"
)

// Kind identifies a kind of object in both its forms.
type Kind struct {
	APIVersion, Name string
	// GoPackage ends the import path of the typed form, whose TypeMeta is often empty.
	GoPackage string
}

// Has reports whether an object, which must not be nil, is of the kind.
func (k Kind) Has(obj runtime.Object) bool {
	if loose, ok := obj.(runtime.Unstructured); ok {
		content := loose.UnstructuredContent()
		return content["apiVersion"] == k.APIVersion && content["kind"] == k.Name
	}
	typ := reflect.TypeOf(obj)
	return typ.Kind() == reflect.Pointer && typ.Elem().Name() == k.Name && strings.HasSuffix(typ.Elem().PkgPath(), k.GoPackage)
}

// Resource returns the kind's place in the API.
func (k Kind) Resource() schema.GroupVersionResource {
	return schema.FromAPIVersionAndKind(k.APIVersion, k.Name).GroupVersion().WithResource(strings.ToLower(k.Name) + "s")
}

// Doc is a private copy of an object. It collects the problems met while reading.
type Doc struct {
	source   runtime.Object
	root     map[string]any
	base     *field.Path
	decoder  tree.Decoder
	written  []Node
	problems field.ErrorList
}

// IsNil reports whether obj is nil, or a nil pointer in an interface.
func IsNil(obj runtime.Object) bool {
	value := reflect.ValueOf(obj)
	return obj == nil || value.Kind() == reflect.Pointer && value.IsNil()
}

// Open copies obj, which must be of the kind. Paths in errors start at base,
// which is nil for the main object of a call.
func Open(obj runtime.Object, kind Kind, base *field.Path) (*Doc, error) {
	if IsNil(obj) {
		return nil, check.Error(field.Required(base.Child("kind"), "the "+kind.Name+" is nil"))
	}
	var content any = obj
	loose, isLoose := obj.(runtime.Unstructured)
	if isLoose {
		content = loose.UnstructuredContent()
	} else if !kind.Has(obj) {
		return nil, check.Error(field.Invalid(base.Child("kind"), fmt.Sprintf("%T", obj), "must be a "+kind.APIVersion+" "+kind.Name))
	}
	copied, err := tree.Copy(content)
	if err != nil {
		return nil, check.Error(tree.Problem(base.Child("object"), err))
	}
	doc := &Doc{source: obj, base: base}
	doc.root, _ = copied.(map[string]any)
	if isLoose {
		doc.expect("apiVersion", kind.APIVersion)
		doc.expect("kind", kind.Name)
	} else {
		doc.root["apiVersion"], doc.root["kind"] = kind.APIVersion, kind.Name
	}
	return doc, doc.Err()
}

// Of wraps a copy of an unstructured mapping of any kind.
func Of(content map[string]any, base *field.Path) *Doc {
	doc := &Doc{base: base, root: map[string]any{}}
	if copied, err := tree.Copy(content); err != nil {
		doc.Fail(tree.Problem(base.Child("object"), err))
	} else {
		doc.root, _ = copied.(map[string]any)
	}
	return doc
}

func (d *Doc) expect(key, want string) {
	if node := d.Field(key); node.Text() != want {
		d.Fail(field.NotSupported(node.Path(), node.Text(), []string{want}))
	}
}

// Field returns a node below the top level.
func (d *Doc) Field(keys ...string) Node { return Node{doc: d}.Field(keys...) }

// Name returns metadata.name.
func (d *Doc) Name() string { return d.Field("metadata", "name").Text() }

// Namespace returns metadata.namespace.
func (d *Doc) Namespace() string { return d.Field("metadata", "namespace").Text() }

// Stored reports whether the object was read from a cluster.
func (d *Doc) Stored() bool {
	return d.Field("metadata", "uid").Text() != "" || d.Field("metadata", "resourceVersion").Text() != ""
}

// Fail records problems.
func (d *Doc) Fail(problems ...*field.Error) { d.problems = append(d.problems, problems...) }

// Err returns the problems so far.
func (d *Doc) Err() error { return check.Error(d.problems...) }

// Changed reports whether any write so far altered a value.
func (d *Doc) Changed() bool { return len(d.written) > 0 }

// Fork returns an independent copy that cannot be committed.
func (d *Doc) Fork() *Doc { return Of(d.root, d.base) }

// Unstructured returns the document as it stands, sharing its memory.
func (d *Doc) Unstructured() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: d.root}
}

// Commit writes the changes to the object that was opened, unless there is any problem.
func (d *Doc) Commit() error {
	if len(d.problems) > 0 || !d.Changed() {
		return d.Err()
	}
	if loose, ok := d.source.(runtime.Unstructured); ok {
		loose.SetUnstructuredContent(d.root)
		return nil
	}
	target := reflect.ValueOf(d.source).Elem()
	fresh := reflect.New(target.Type())
	data, err := json.Marshal(d.root)
	if err == nil {
		err = json.Unmarshal(data, fresh.Interface())
	}
	var kept any
	if err == nil {
		kept, err = tree.Copy(fresh.Interface())
	}
	if err != nil {
		return check.Error(tree.Problem(d.base.Child("object"), err))
	}
	d.refuseDroppedFields(kept)
	if len(d.problems) == 0 {
		typeMeta := d.source.GetObjectKind().GroupVersionKind()
		target.Set(fresh.Elem())
		d.source.GetObjectKind().SetGroupVersionKind(typeMeta)
	}
	return d.Err()
}

func (d *Doc) refuseDroppedFields(kept any) {
	after := &Doc{}
	after.root, _ = kept.(map[string]any)
	for _, node := range d.written {
		if !IsEmpty(node.Raw()) && node.In(after).Raw() == nil {
			d.Fail(field.Forbidden(node.Path(), fmt.Sprintf("this release of %T has no such field; pass the object unstructured", d.source)))
		}
	}
}
