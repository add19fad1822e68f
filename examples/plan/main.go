// Plan prints the stages of a safe rollout, or what is missing for one.
package main

import (
	"encoding/json"
	"flag"
	"io"

	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/rollout"
)

const usage = "plan -from N -to N -capacity N [-min-ready N] [-max-step PERCENT] [-strategy availability|resourceUtil] [-allow-downtime] [-o json]"

func main() { cli.Main(usage, run) }

func run(flags *flag.FlagSet, args []string, streams cli.Streams) error {
	from := flags.Int("from", 0, "replicas of the old revision")
	to := flags.Int("to", 0, "replicas of the new revision")
	capacity := flags.Int("capacity", 0, "pods that can run at once")
	minReady := flags.Int("min-ready", 0, "fewest ready pods to serve with (default: the smaller replica count)")
	maxStep := flags.Int("max-step", 100, "largest shift of traffic, in percentage points")
	strategy := flags.String("strategy", string(rollout.StrategyAvailability), "availability or resourceUtil")
	allowDowntime := flags.Bool("allow-downtime", false, "accept an outage if nothing else works")
	asJSON := cli.JSONFlag(flags, "table")
	if err := cli.Parse(flags, args, 0, "from", "to", "capacity"); err != nil {
		return err
	}

	builder := rollout.NewPlan().From(*from).To(*to).Capacity(*capacity).MaxStep(*maxStep).Strategy(rollout.Strategy(*strategy))
	if cli.Given(flags, "min-ready") {
		builder = builder.MinReady(*minReady)
	}
	if *allowDowntime {
		builder = builder.AllowDowntime()
	}
	plan, err := builder.Build()
	if err != nil {
		return err
	}
	if plan.Outage() {
		cli.Say(streams.Err, "plan: no pod serves between the first step and the last")
	}
	if *asJSON {
		return json.NewEncoder(streams.Out).Encode(map[string][]rollout.Stage{"steps": plan.Stages()})
	}
	_, err = io.WriteString(streams.Out, plan.String())
	return err
}
