package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/manifest"
)

// printDiff prints each object that has changed, or is not among those before. It prints all of them or none.
func printDiff(to io.Writer, before map[*unstructured.Unstructured]*unstructured.Unstructured, objects []*unstructured.Unstructured, mode berth.Mode, asJSON bool) error {
	var out bytes.Buffer
	for _, obj := range objects {
		old := before[obj]
		if reflect.DeepEqual(old, obj) {
			continue
		}
		difference, err := diff(old, obj, mode)
		if err != nil {
			return fmt.Errorf("%s: %w", cli.Name(obj), err)
		} else if asJSON {
			cli.Say(&out, "%s", compact(map[string]any{"object": cli.Name(obj), "created": old == nil, "changes": difference.Changes, "restarts": difference.Restarts}))
			continue
		}
		cli.Say(&out, "%s: %s", cli.Name(obj), verdict(old, difference.Restarts))
		for _, change := range difference.Changes {
			if change.Old != nil {
				cli.Say(&out, "  - %s: %s", change.Field, compact(change.Old))
			}
			if change.New != nil {
				cli.Say(&out, "  + %s: %s", change.Field, compact(change.New))
			}
		}
	}
	_, err := out.WriteTo(to)
	return err
}

func diff(old, obj *unstructured.Unstructured, mode berth.Mode) (manifest.Difference, error) {
	if old != nil && (cli.Serves(obj) || cli.HasGroups(obj)) {
		return manifest.Diff(old, obj, mode)
	}
	// It is a PodGroup or a budget.
	change := manifest.Change{Field: "spec", New: obj.Object["spec"]}
	if old != nil {
		change.Old = old.Object["spec"]
	}
	return manifest.Difference{Changes: []manifest.Change{change}, Restarts: []string{}}, nil
}

func verdict(old *unstructured.Unstructured, restarts []string) string {
	switch {
	case old == nil:
		return "is new, and restarts no pod"
	case len(restarts) == 0:
		return "restarts no pod"
	case cli.KindOf(old) == cli.JobSet || cli.KindOf(old) == cli.Job:
		return "restarts pods (" + strings.Join(restarts, ", ") + "), since one that exists must be created anew"
	}
	return "restarts pods (" + strings.Join(restarts, ", ") + ")"
}

func compact(value any) []byte {
	text, _ := json.Marshal(value) // It is plain data.
	return text
}
