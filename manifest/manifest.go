// Package manifest reads files of Kubernetes objects, as people write them and as kubectl prints them, into the unstructured form
// that every package takes, and tells what a change to one would do.
package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/internal/yamlfile"
)

// MaxBytes is how much of a user's file is safe to parse. The caller sets the limit when it reads.
const MaxBytes = 16 << 20

// MaxValues is the most values that Parse takes in one file. Two bytes of YAML can take hundreds in memory.
const MaxValues = 500_000

// ErrEmpty is the error for a file that has only blank lines and comments. The program before this one in a pipe may have failed.
var ErrEmpty error = badFile{errors.New("has no manifest")}

// badFile is a fault that no field has, such as one of syntax. A server answers it as it does any other bad input.
type badFile struct{ error }

func (e badFile) Unwrap() error { return e.error }

// Status is what apierrors.IsInvalid goes by.
func (e badFile) Status() metav1.Status {
	status := apierrors.NewInvalid(schema.GroupKind{}, "", nil).ErrStatus
	status.Message = e.Error()
	return status
}

// Parse reads YAML or JSON: one object, many, an array of them, or a List. It refuses what Kubernetes would read
// otherwise than it looks, such as a key that is set twice, and a list that is only one page of several.
// apierrors.IsInvalid recognises each of its errors.
func Parse(data []byte) ([]*unstructured.Unstructured, error) {
	objects, err := parse(data)
	if err != nil && !apierrors.IsInvalid(err) {
		return nil, badFile{err}
	}
	return objects, err
}

func parse(data []byte) ([]*unstructured.Unstructured, error) {
	if count := mostValuesIn(data); count > MaxValues {
		return nil, fmt.Errorf("may have %d values, and the limit is %d; split the file", count, MaxValues)
	}
	documents, err := yamlfile.ParsePlain(data)
	if err != nil {
		return nil, err
	}
	if len(documents) == 0 {
		return nil, ErrEmpty
	}
	var objects []*unstructured.Unstructured
	for i, document := range documents {
		if objects, err = appendObjects(objects, document, nil); err != nil {
			return nil, fmt.Errorf("document %d: %w", i+1, err)
		}
	}
	return objects, nil
}

// mostValuesIn counts, without parsing, the marks of which one comes before each entry of a list or a mapping.
func mostValuesIn(data []byte) (count int) {
	for _, mark := range []string{",", ":", "[", "{", "- ", "-\t", "-\n", "-\r", "-\x00", "?"} {
		count += bytes.Count(data, []byte(mark))
	}
	return count
}

func appendObjects(objects []*unstructured.Unstructured, value any, path *field.Path) ([]*unstructured.Unstructured, error) {
	if array, isArray := value.([]any); isArray && path == nil {
		value = map[string]any{"apiVersion": "v1", "kind": "List", "items": array}
	}
	mapping, ok := value.(map[string]any)
	if !ok {
		return nil, decode.WrongType(path.Child("object"), value, "a Kubernetes object")
	}
	var head struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
	}
	var list struct {
		Items []any `json:"items"`
	}
	problems := decode.Manifest(mapping, &head, path)
	if len(problems) == 0 {
		problems = checkKind(head.APIVersion, head.Kind, path)
	}
	// A list has no name, unlike an object whose kind merely ends so.
	metadata, _ := mapping["metadata"].(map[string]any)
	named := metadata["name"] != nil || metadata["generateName"] != nil
	_, hasItems := mapping["items"]
	isList := head.Kind == "List" || strings.HasSuffix(head.Kind, "List") && !named && hasItems
	if isList {
		problems = append(problems, decode.Manifest(mapping, &list, path)...)
	}
	if len(problems) > 0 {
		return nil, &berth.InvalidError{Problems: problems}
	}
	if next, _ := metadata["continue"].(string); next != "" && !named {
		return nil, errors.New("the list is incomplete: it is one page of several; list it without a limit")
	}
	if !isList {
		return append(objects, &unstructured.Unstructured{Object: mapping}), nil
	}
	for i, item := range list.Items {
		// The API server leaves the kind off the items of a typed list.
		if entry, ok := item.(map[string]any); ok && entry["kind"] == nil && head.Kind != "List" {
			entry["apiVersion"], entry["kind"] = head.APIVersion, strings.TrimSuffix(head.Kind, "List")
		}
		var err error
		if objects, err = appendObjects(objects, item, path.Child("items").Index(i)); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

// checkKind refuses a malformed kind, or a known one in another letter case, which would otherwise pass through untouched.
func checkKind(apiVersion, kind string, path *field.Path) field.ErrorList {
	if apiVersion == "" || kind == "" {
		return field.ErrorList{field.Required(path.Child("kind"), "every manifest needs an apiVersion and a kind")}
	}
	if strings.ContainsFunc(kind, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		return field.ErrorList{field.Invalid(path.Child("kind"), kind, "must be ASCII letters and digits")}
	}
	group, _, _ := strings.Cut(apiVersion, "/")
	written := group + "/" + kind
	if right, known := knownKinds()[spelling.Fold(written)]; known && written != right {
		return field.ErrorList{field.NotSupported(path.Child("kind"), written, []string{right})}
	}
	return nil
}

var knownKinds = sync.OnceValue(func() map[string]string {
	all := []object.Kind{object.CoreKind("Node"), object.CoreKind("Pod"), object.CoreKind("List"), object.CoreKind("LimitRange"), admit.RuntimeClass, admit.PriorityClass}
	for _, kind := range slices.Concat(workload.Serving, workload.Grouped) {
		all = append(all, kind.Kind)
	}
	byFolded := map[string]string{}
	for _, kind := range all {
		group, _, _ := strings.Cut(kind.APIVersion, "/")
		byFolded[spelling.Fold(group+"/"+kind.Name)] = group + "/" + kind.Name
	}
	return byFolded
})

// Related returns a file's objects for Options.Related, in a form that is decoded only once for any number of calls.
// The objects must not change meanwhile, other than by those calls.
func Related(objects []*unstructured.Unstructured) []runtime.Object {
	all := make([]runtime.Object, len(objects))
	for i, obj := range objects {
		all[i] = obj
	}
	return []runtime.Object{workload.CatalogOf(all)}
}
