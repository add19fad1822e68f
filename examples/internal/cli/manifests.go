package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/tree"
)

// MaxManifestBytes is the size of the largest file of manifests.
const MaxManifestBytes = 16 << 20

// Name returns an object's kind and name, for messages.
func Name(obj *unstructured.Unstructured) string {
	return obj.GetKind() + "/" + obj.GetName() + obj.GetGenerateName()
}

// Settings reads an operator's settings. An empty name means none.
func (s Streams) Settings(name string) (berth.Settings, error) {
	if name == "" {
		return nil, nil
	}
	return Load(s, name, berth.MaxSettingsBytes, berth.ParseSettings)
}

// Manifests reads a file of manifests.
func (s Streams) Manifests(name string) ([]*unstructured.Unstructured, error) {
	return Load(s, name, MaxManifestBytes, ParseManifests)
}

// ParseManifests reads YAML or JSON: one object, many, an array of them, or a List.
func ParseManifests(data []byte) ([]*unstructured.Unstructured, error) {
	documents, err := tree.Parse(data)
	if err != nil {
		return nil, err
	}
	// Most likely the program before this one in a pipe has failed.
	if len(documents) == 0 {
		return nil, errors.New("has no manifest")
	}
	var objects []*unstructured.Unstructured
	for i, document := range documents {
		if document, err = tree.Copy(document); err == nil {
			objects, err = appendObjects(objects, document, nil)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", i+1, err)
		}
	}
	return objects, nil
}

func appendObjects(objects []*unstructured.Unstructured, value any, path *field.Path) ([]*unstructured.Unstructured, error) {
	if array, isArray := value.([]any); isArray && path == nil {
		value = map[string]any{"apiVersion": "v1", "kind": "List", "items": array}
	}
	mapping, ok := value.(map[string]any)
	if !ok {
		return nil, tree.WrongType(path.Child("object"), value, "a Kubernetes object")
	}
	var head struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
	}
	var list struct {
		Items []any `json:"items"`
	}
	problems := tree.Decode(mapping, &head, path)
	if len(problems) == 0 {
		problems = checkKind(head.APIVersion, head.Kind, path)
	}
	// A list has no name, unlike an object whose kind merely ends so.
	metadata, _ := mapping["metadata"].(map[string]any)
	named := metadata["name"] != nil || metadata["generateName"] != nil
	if head.Kind == "List" || strings.HasSuffix(head.Kind, "List") && !named {
		problems = append(problems, tree.Decode(mapping, &list, path)...)
	}
	if len(problems) > 0 {
		return nil, &berth.InvalidError{Problems: problems}
	}
	if next, _ := metadata["continue"].(string); next != "" && !named {
		return nil, errors.New("the list is incomplete: it is one page of several; list it without a limit")
	}
	if head.Kind != "List" && list.Items == nil {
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
	for _, known := range append([]Kind{"v1/Node", "v1/Pod", "v1/List"}, known...) {
		if written := group + "/" + kind; written != string(known) && tree.Fold(written) == tree.Fold(string(known)) {
			return field.ErrorList{field.NotSupported(path.Child("kind"), written, []string{string(known)})}
		}
	}
	return nil
}

// Write prints the objects as YAML documents, or as one line of JSON each. It
// prints all of them or none.
func (s Streams) Write(objects []*unstructured.Unstructured, asJSON bool) error {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	for i, obj := range objects {
		var err error
		if asJSON {
			err = encoder.Encode(obj.Object)
		} else {
			var text []byte
			text, err = yaml.Marshal(obj.Object)
			if i > 0 {
				out.WriteString("---\n")
			}
			out.Write(text)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", Name(obj), err)
		}
	}
	_, err := out.WriteTo(s.Out)
	return err
}

// Report prints findings about an object.
func (s Streams) Report(obj *unstructured.Unstructured, findings berth.Findings) {
	for _, finding := range findings {
		Say(s.Err, "%s: %s", Name(obj), finding)
	}
}
