// Package object is the one view through which Berth reads and writes
// Kubernetes objects, typed or unstructured. It goes by JSON names, so no package
// has to compile Knative, KServe or JobSet. An object is read where it
// lies, and a write copies only what is on the way to it.
package object

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/plain"
)

// Kind identifies a kind of object in both its forms.
type Kind struct {
	APIVersion, Name string
	// GoPackage ends the import path of the typed form, whose TypeMeta is often empty.
	GoPackage string
}

// CoreKind returns a kind of the core group, such as Pod.
func CoreKind(name string) Kind { return Kind{APIVersion: "v1", Name: name, GoPackage: "api/core/v1"} }

// Has reports whether an object, which must not be nil, is of the kind.
func (k Kind) Has(obj runtime.Object) bool {
	if loose, ok := obj.(runtime.Unstructured); ok {
		content := loose.UnstructuredContent()
		return content["apiVersion"] == k.APIVersion && content["kind"] == k.Name
	}
	typ := reflect.TypeOf(obj)
	return typ.Kind() == reflect.Pointer && typ.Elem().Name() == k.Name && strings.HasSuffix(typ.Elem().PkgPath(), k.GoPackage)
}

// List returns the kind of its lists.
func (k Kind) List() Kind { return Kind{k.APIVersion, k.Name + "List", k.GoPackage} }

// Resource returns the kind's place in the API.
func (k Kind) Resource() schema.GroupVersionResource {
	plural, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(k.APIVersion, k.Name)) // It is right for all kinds here.
	return plural
}

// Doc is a draft of an object. The problems and findings met on the way go to its Report.
type Doc struct {
	Kind   Kind
	source runtime.Object
	// root is a pointer to a typed object, or a plain mapping. Others may read all of it but what is owned, by its address.
	root    reflect.Value
	owned   map[uintptr]reflect.Value
	changed bool
	// draft takes the commits, unless it is nil.
	draft *Draft
	// version counts the writes. top is the root's place, and spare is memory for others.
	version int
	top     place
	spare   []place
	base    *field.Path
	*check.Report
}

// IsNil reports whether obj is nil, or a nil pointer in an interface.
func IsNil(obj runtime.Object) bool {
	value := reflect.ValueOf(obj)
	return obj == nil || value.Kind() == reflect.Pointer && value.IsNil()
}

// HasNextPage reports whether a list goes on. The cache of controller-runtime gives each whole list a token that says it has no pages.
func HasNextPage(list metav1.ListInterface) bool {
	token := list.GetContinue()
	return token != "" && token != "continue-not-supported"
}

// KindName names an object's kind as it is written, or else its type.
func KindName(obj runtime.Object) string {
	if !IsNil(obj) {
		if version, kind := obj.GetObjectKind().GroupVersionKind().ToAPIVersionAndKind(); kind != "" {
			return version + " " + kind
		}
	}
	return fmt.Sprintf("%T", obj)
}

// Open starts a draft of obj, which is empty if that is not of the kind. Paths in errors
// start at base. That is nil for the main object of a call, which is at the report's root.
func Open(report *check.Report, obj runtime.Object, kind Kind, base *field.Path) *Doc {
	if draft, isDraft := obj.(*Draft); isDraft {
		return draft.open(report, kind)
	}
	base = cmp.Or(base, report.Root)
	doc := &Doc{Report: report, Kind: kind, source: obj, base: base}
	switch loose, isLoose := obj.(runtime.Unstructured); {
	case IsNil(obj):
		report.Fail(field.Required(base.Child("kind"), "the "+kind.Name+" is nil"))
	case isLoose:
		if content := loose.UnstructuredContent(); plain.Is(content, 0) {
			doc.root = reflect.ValueOf(content)
		} else {
			doc.makePlain(content)
		}
		if doc.root.IsValid() && (doc.Field("apiVersion").Text() != kind.APIVersion || doc.Field("kind").Text() != kind.Name) {
			doc.Fail(check.OneOf(base.Child("apiVersion").String(), doc.Field("apiVersion").Text(), kind.APIVersion)...)
			doc.Fail(check.OneOf(base.Child("kind").String(), doc.Field("kind").Text(), kind.Name)...)
		}
	case kind.Has(obj):
		// There are many pods and nodes, whose amounts are checked as they are counted.
		if kind.Name != "Pod" && kind.Name != "Node" {
			if problems := check.Quantities(base, obj); len(problems) > 0 {
				report.Fail(problems...)
				break
			}
		}
		doc.root = reflect.ValueOf(obj)
	default:
		report.Fail(field.Invalid(base.Child("kind"), fmt.Sprintf("%T", obj), "must be a "+kind.APIVersion+" "+kind.Name))
	}
	return doc
}

// Of returns a draft of a plain mapping of any kind.
func Of(content map[string]any) *Doc {
	return &Doc{Report: new(check.Report), root: reflect.ValueOf(content)}
}

// makePlain turns whatever Go values the content has into those of JSON.
func (d *Doc) makePlain(content any) {
	copied, err := plain.Copy(content)
	if err != nil {
		d.Fail(decode.Problem(d.base.Child("object"), err))
	}
	d.root, d.version = reflect.ValueOf(copied), d.version+1
}

// IsTyped reports whether the object has a Go type of its own.
func (d *Doc) IsTyped() bool { return d.root.Kind() == reflect.Pointer }

// Field returns a node below the top level.
func (d *Doc) Field(keys ...string) Node { return Node{doc: d, at: &d.top}.Field(keys...) }

// Name returns metadata.name.
func (d *Doc) Name() string { return d.Field("metadata", "name").Text() }

// Namespace returns metadata.namespace.
func (d *Doc) Namespace() string { return d.Field("metadata", "namespace").Text() }

// Labels returns where the object's own labels are.
func (d *Doc) Labels() Node { return d.Field("metadata", "labels") }

// Annotations returns where the object's own annotations are.
func (d *Doc) Annotations() Node { return d.Field("metadata", "annotations") }

// Stored reports whether the object was read from a cluster.
func (d *Doc) Stored() bool {
	return d.Field("metadata", "uid").Text() != "" || d.Field("metadata", "resourceVersion").Text() != ""
}

// Note records a finding about the node.
func (n Node) Note(code berth.Code, message, cure string) {
	n.doc.Note(code, n.Path().String(), message, cure)
}

// Forbid records that the node may not be as it is.
func (n Node) Forbid(why string) { n.doc.Forbid(n.Path(), why) }

// Reject records that the node's value is wrong.
func (n Node) Reject(why string) { n.doc.Fail(field.Invalid(n.Path(), n.Raw(), why)) }

// Require records a problem if the node is absent or an empty text.
func (n Node) Require(why string) {
	if value := n.Value(); !value.IsValid() || value.Kind() == reflect.String && value.Len() == 0 {
		n.doc.Fail(field.Required(n.Path(), why))
	}
}

// Changed reports whether any write so far altered a value.
func (d *Doc) Changed() bool { return d.changed }

// Fork returns an independent draft, with a Report of its own. It cannot be committed, and is valid until this one is.
func (d *Doc) Fork() *Doc {
	clear(d.owned)
	fork := &Doc{Report: &check.Report{Root: d.Root}, Kind: d.Kind, base: d.base}
	if d.root.IsValid() {
		fork.source, fork.root = d.source, reflect.ValueOf(d.root.Interface())
	}
	return fork
}

// Plain returns a fork in the unstructured form, which has room for any field.
func (d *Doc) Plain() *Doc {
	fork := d.Fork()
	if d.IsTyped() {
		fork.makePlain(d.root.Interface())
		fork.Field("apiVersion").Set(d.Kind.APIVersion)
		fork.Field("kind").Set(d.Kind.Name)
	}
	return fork
}

// Commit writes the changes to the object that was opened and returns the findings, unless there is any problem.
func (d *Doc) Commit() (berth.Findings, error) {
	switch {
	case len(d.Problems) > 0:
		return nil, d.Err()
	case d.changed && d.draft != nil:
		d.draft.changed = true
	case d.changed:
		d.writeBack()
	}
	return d.Findings, nil
}

func (d *Doc) writeBack() {
	clear(d.owned)
	if d.IsTyped() {
		reflect.ValueOf(d.source).Elem().Set(d.root.Elem())
	} else {
		d.source.(runtime.Unstructured).SetUnstructuredContent(d.root.Interface().(map[string]any))
	}
}

// Reopen returns another view of the same content, with another Report. It only reads this one, so goroutines may share that.
func (d *Doc) Reopen(report *check.Report) *Doc {
	return &Doc{Report: report, Kind: d.Kind, source: d.source, root: d.root, base: d.base}
}
