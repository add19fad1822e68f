package main

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/manifest"
	"github.com/berth/berth/rollout/driver"
)

// prepare is a filter: it prints the file with a strategy that fits in each workload, or nothing.
func (c *command) prepare(ctx context.Context) error {
	objects, err := c.Manifests(c.file)
	if err != nil {
		return c.PassNothing(err, c.asJSON)
	}
	d, err := c.connect()
	if err != nil {
		return err
	}
	defer d.Close()
	// Helm tells a post-renderer neither, so a wrong guess must show.
	cli.Say(c.Err, "using the context %q, and the namespace %q for manifests that name none", c.target.Context, c.target.Namespace)

	var all []runtime.Object
	var unplaced []*unstructured.Unstructured
	for _, obj := range objects {
		all = append(all, obj)
		if obj.GetNamespace() == "" {
			obj.SetNamespace(c.target.Namespace)
			unplaced = append(unplaced, obj)
		}
	}
	given := make([]runtime.Object, len(all))
	for i := range all {
		given[i] = all[i].DeepCopyObject()
	}
	findings, err := d.Prepare(ctx, c.rollout.Policy, all...)
	for i := range findings {
		c.Report(objects[i], findings[i])
	}
	if joined, isJoined := err.(interface{ Unwrap() []error }); isJoined { //nolint:errorlint // Only the outermost has one error for each workload.
		return cli.Errors(joined.Unwrap())
	} else if err != nil {
		return err
	}
	for i, obj := range objects {
		c.tellStrategy(given[i], obj)
	}
	for _, obj := range unplaced {
		obj.SetNamespace("")
	}
	return c.Write(objects, c.asJSON)
}

func (c *command) tellStrategy(given runtime.Object, prepared *unstructured.Unstructured) {
	if !driver.RollsOut(prepared) {
		return
	}
	difference, _ := manifest.Diff(given, prepared, c.options.Cluster.KServe.DefaultMode) // Prepare has read both.
	if len(difference.Changes) == 0 {
		cli.Say(c.Err, "%s: keeps its strategy; it needs no other, or is new to the namespace %q", cli.Name(prepared), prepared.GetNamespace())
	}
	for _, change := range difference.Changes {
		value, _ := json.Marshal(change.New) // It is plain data.
		cli.Say(c.Err, "%s: sets %s to %s", cli.Name(prepared), change.Field, value)
	}
}
