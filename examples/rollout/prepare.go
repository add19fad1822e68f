package main

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/examples/cli"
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
	findings, err := d.Prepare(ctx, c.rollout.Policy, all...)
	for i := range findings {
		c.Report(objects[i], findings[i])
	}
	if joined, isJoined := err.(interface{ Unwrap() []error }); isJoined { //nolint:errorlint // Only the outermost has one error for each workload.
		return cli.Errors(joined.Unwrap())
	} else if err != nil {
		return err
	}
	for _, obj := range unplaced {
		obj.SetNamespace("")
	}
	return c.Write(objects, c.asJSON)
}
