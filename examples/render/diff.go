package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/manifest"
)

// printDiff prints each object that has changed, or is not among those before. It prints all of them or none.
func printDiff(streams cli.Streams, before map[*unstructured.Unstructured]*unstructured.Unstructured, objects []*unstructured.Unstructured, mode berth.Mode, asJSON bool) error {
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
		cli.Say(&out, "%s: %s", cli.Name(obj), verdict(old, obj, difference.Restarts))
		for _, change := range difference.Changes {
			if change.Old != nil {
				cli.Say(&out, "  - %s: %s", cli.Printable(change.Field, cli.LongestMessage), compact(change.Old))
			}
			if change.New != nil {
				cli.Say(&out, "  + %s: %s", cli.Printable(change.Field, cli.LongestMessage), compact(change.New))
			}
		}
	}
	if out.Len() == 0 {
		cli.Say(streams.Err, "nothing would change")
	}
	_, err := out.WriteTo(streams.Out)
	return err
}

func diff(old, obj *unstructured.Unstructured, mode berth.Mode) (manifest.Difference, error) {
	if old == nil {
		return manifest.Difference{Changes: []manifest.Change{{Field: "spec", New: obj.Object["spec"]}}, Restarts: []string{}}, nil
	}
	return manifest.Diff(old, obj, mode)
}

func verdict(old, obj *unstructured.Unstructured, restarts []string) string {
	const queue = "kueue.x-k8s.io/queue-name"
	switch {
	case old == nil:
		return "is new, and restarts no pod"
	case len(restarts) == 0:
		return "restarts no pod"
	case cli.KindOf(old) == cli.JobSet || cli.KindOf(old) == cli.Job || old.GetLabels()[queue] != obj.GetLabels()[queue]:
		return "restarts pods (" + strings.Join(restarts, ", ") + "), since one that exists must be created anew"
	}
	return "restarts pods (" + strings.Join(restarts, ", ") + ")"
}

func compact(value any) []byte {
	text, _ := json.Marshal(value) // It is plain data.
	return text
}
