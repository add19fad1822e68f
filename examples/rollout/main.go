// Rollout takes live workloads to their manifests, in stages that fit the nodes and the quotas. It is flags around package driver,
// and goes on where it left off if it is started again. It also prepares manifests for another tool, and audits a cluster.
package main

import (
	"context"
	"flag"
	"os"
	"os/signal"
	"syscall"

	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/examples/cli/kubeconfig"
	"github.com/berth/berth/rollout/driver"
)

const usage = `rollout [-capacity N] [-min-ready N] [-max-step PERCENT] [-allow-downtime] [-field-manager NAME] [-dry-run] FILE
       rollout -prepare [-namespace NAME] [-context NAME] [-min-ready N] [-allow-downtime] [-o json] FILE
       rollout -audit [-namespace NAME] [-o json]
       rollout -put-back DURATION [-all-namespaces]`

func main() { cli.Main(usage, run) }

func run(flags *flag.FlagSet, args []string, streams cli.Streams) error {
	c := &command{Streams: streams}
	if err := c.parse(flags, args); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	switch c.mode {
	case preparing:
		return c.prepare(ctx)
	case auditing:
		return c.audit(ctx)
	case puttingBack:
		return c.putBack(ctx)
	}
	return withAdvice(c.rollOut(ctx))
}

// connect reads the kubeconfig, which fills in the command's target.
func (c *command) connect() (*driver.Driver, error) {
	config, target, err := kubeconfig.Load(c.target)
	if err != nil {
		return nil, err
	}
	c.target = target
	return driver.New(config, c.options)
}
