package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/rollout"
)

// audit lists the workloads of the namespace that was named, or else of all.
func (c *command) audit(ctx context.Context) error {
	namespace := c.target.Namespace
	d, err := c.connect()
	if err != nil {
		return err
	}
	defer d.Close()
	all, err := d.Audit(ctx, namespace)
	if err != nil {
		return err
	}
	if !c.asJSON {
		return printAudit(c.Out, all)
	}
	for _, each := range all {
		if err := json.NewEncoder(c.Out).Encode(each); err != nil {
			return err
		}
	}
	return nil
}

func printAudit(out io.Writer, all []rollout.Assessment) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	cli.Say(table, "NAMESPACE\tKIND\tNAME\tVERDICT\tSTAY READY\tTO FIT")
	for _, a := range all {
		ready, advice := fmt.Sprintf("%d of %d", a.MinReady, a.Replicas), cmp.Or(a.Reason, "-")
		if a.Verdict == rollout.VerdictUnknown {
			ready = "-"
		}
		if a.Cure != "" {
			advice = "needs " + a.Cure
		}
		if a.Component != "" && a.Verdict != rollout.VerdictFits {
			advice = string(a.Component) + ": " + advice
		}
		cli.Say(table, "%s\t%s\t%s\t%s\t%s\t%s", a.Namespace, a.Kind, a.Name, a.Verdict, ready, cli.Printable(advice, cli.LongestMessage))
	}
	return table.Flush()
}
