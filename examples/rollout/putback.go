package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/rollout/driver"
)

// putBack takes back the rollouts that have lost their driver.
func (c *command) putBack(ctx context.Context) error {
	d, err := c.connect()
	if err != nil {
		return err
	}
	defer d.Close()
	sweep := c.sweep
	if !c.allNamespaces {
		sweep.Namespace = c.target.Namespace
	}
	sweep.OnEvent = func(_ driver.Abandoned, event driver.Event) { printProgress(c.Out, event) }
	found, err := d.PutBack(ctx, sweep)
	for _, each := range found {
		if each.Err == nil {
			line := fmt.Sprintf("put back %s in %s, which %s last drove at %s", strings.Join(each.Services, ", "), each.Namespace, each.Driver, each.LastDriven.Format(time.RFC3339))
			cli.Say(c.Out, "%s", cli.Printable(line, cli.LongestMessage))
		}
	}
	if len(found) == 0 && err == nil {
		cli.Say(c.Out, "no rollout has been without a driver for %s", sweep.Idle)
	}
	return err
}
