package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

// rollOut takes the file's workloads in order, or back in the opposite order.
func (c *command) rollOut(ctx context.Context) error {
	workloads, err := c.readWorkloads()
	if err != nil {
		return err
	}
	d, err := c.connect()
	if err != nil {
		return err
	}
	defer d.Close()
	for _, desired := range workloads {
		desired.SetNamespace(cmp.Or(desired.GetNamespace(), c.target.Namespace))
	}
	if c.abort {
		slices.Reverse(workloads)
	}
	if c.resume {
		if err := c.each(workloads, func(r driver.Rollout, _ *unstructured.Unstructured) error { return d.Resume(ctx, r) }); err != nil {
			return err
		}
	}
	// A workload that would be refused keeps those before it from beginning.
	if c.dryRun || len(workloads) > 1 && !c.abort {
		if err := c.preview(ctx, d, workloads); err != nil || c.dryRun {
			return err
		}
	}
	return c.each(workloads, func(r driver.Rollout, desired *unstructured.Unstructured) error {
		if len(workloads) > 1 {
			cli.Say(c.Out, "%s", cli.Name(desired))
		}
		r.OnEvent = func(event driver.Event) {
			c.Report(desired, event.Findings)
			printProgress(c.Out, event)
		}
		return d.Run(ctx, r)
	})
}

// each stops at the first error, which names its workload if there are several.
func (c *command) each(workloads []*unstructured.Unstructured, do func(driver.Rollout, *unstructured.Unstructured) error) error {
	for _, desired := range workloads {
		r := c.rollout
		r.Desired = desired
		err := do(r, desired)
		if err != nil && len(workloads) > 1 {
			return fmt.Errorf("%s: %w", cli.Name(desired), err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// preview prints the plans for a dry run, unless a workload is refused. After one that shrinks, only its turn tells whether another has room.
func (c *command) preview(ctx context.Context, d *driver.Driver, workloads []*unstructured.Unstructured) error {
	var plans bytes.Buffer
	roomIsFreed := false
	err := c.each(workloads, func(r driver.Rollout, desired *unstructured.Unstructured) error {
		preview, err := d.Preview(ctx, r)
		if roomIsFreed && !c.dryRun && errors.As(err, new(*rollout.NoFitError)) {
			return nil
		}
		roomIsFreed = roomIsFreed || slices.ContainsFunc(preview.Plans, shrinks)
		if c.dryRun || err != nil {
			c.Report(desired, preview.Next.Findings)
		}
		printPreview(&plans, cli.Name(desired), preview)
		return err
	})
	if err == nil && c.dryRun {
		_, err = plans.WriteTo(c.Out)
	}
	return err
}

func shrinks(p rollout.ComponentPlan) bool {
	return p.Plan.Stage(p.Plan.Len()).New < p.Plan.Stage(0).Old
}

// readWorkloads names the file's other objects as left alone.
func (c *command) readWorkloads() (workloads []*unstructured.Unstructured, _ error) {
	objects, err := c.Manifests(c.file)
	if err != nil {
		return nil, err
	}
	for _, obj := range objects {
		if driver.RollsOut(obj) {
			workloads = append(workloads, obj)
		} else {
			cli.Say(c.Err, "%s: left alone; only workloads are rolled out", cli.Name(obj))
		}
	}
	if workloads == nil {
		return nil, fmt.Errorf("%s: has no Knative Service, InferenceService, Deployment, StatefulSet or LeaderWorkerSet to roll out", c.file)
	}
	return workloads, nil
}
