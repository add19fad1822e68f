package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	yaml "sigs.k8s.io/yaml/goyaml.v2"

	"github.com/berth/berth"
	"github.com/berth/berth/config"
	"github.com/berth/berth/manifest"
)

// Name returns an object's kind and name, for messages.
func Name(obj *unstructured.Unstructured) string {
	return Printable(obj.GetKind()+"/"+obj.GetName()+obj.GetGenerateName(), LongestName)
}

// Config reads an operator's settings. An empty name means none.
func (s Streams) Config(name string) (config.Config, error) {
	if name == "" {
		return config.Config{}, nil
	}
	return Load(s, name, config.MaxBytes, config.Load)
}

// Manifests reads a file of manifests.
func (s Streams) Manifests(name string) ([]*unstructured.Unstructured, error) {
	return Load(s, name, manifest.MaxBytes, manifest.Parse)
}

// PassNothing is a filter's answer to an error of Manifests.
// A chart may render nothing, and Helm refuses blank output from a post-renderer.
func (s Streams) PassNothing(err error, asJSON bool) error {
	if !errors.Is(err, manifest.ErrEmpty) {
		return err
	}
	Say(s.Err, "%v", err)
	if !asJSON {
		Say(s.Out, "# The input has no manifest.")
	}
	return nil
}

// Write prints objects as YAML documents, or one line of JSON each. It holds none in memory: indentation can make YAML hundreds of times larger.
func (s Streams) Write(objects []*unstructured.Unstructured, asJSON bool) error {
	out := bufio.NewWriter(s.Out)
	jsonEncoder := json.NewEncoder(out)
	jsonEncoder.SetEscapeHTML(false)
	encode := jsonEncoder.Encode
	if !asJSON {
		encode = yaml.NewEncoder(out).Encode
	}
	for _, obj := range objects {
		if err := encode(obj.Object); err != nil {
			return fmt.Errorf("%s: %w", Name(obj), err)
		}
	}
	return out.Flush()
}

// Report prints findings about an object.
func (s Streams) Report(obj *unstructured.Unstructured, findings berth.Findings) {
	for _, finding := range findings {
		Say(s.Err, "%s: %s", Name(obj), finding)
	}
}
