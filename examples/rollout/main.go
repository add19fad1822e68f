// Rollout takes a live service to a manifest, in stages that fit the nodes and the quotas. It
// keeps no state, so it goes on where it left off if it is started again.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	"github.com/berth/berth/examples/internal/cli"
	"github.com/berth/berth/rollout"
)

const usage = "rollout [-capacity N] [-min-ready N] [-max-step PERCENT] [-allow-downtime] [-dry-run] FILE"

func main() { cli.Main(usage, run) }

func run(flags *flag.FlagSet, args []string, streams cli.Streams) error {
	d := driver{streams: streams}
	capacity := flags.Int("capacity", 0, "most pods that the service may have at once (default: what the nodes and the quotas hold)")
	minReady := flags.Int("min-ready", 0, "fewest ready pods to serve with (default: the smaller replica count)")
	maxStep := flags.Int("max-step", 100, "largest shift of traffic, in percentage points")
	strategy := flags.String("strategy", string(rollout.StrategyAvailability), "availability or resourceUtil")
	pauseAt := flags.Int("pause-at", 0, "stop with this `percent` of the traffic on the new revision")
	allowDowntime := flags.Bool("allow-downtime", false, "accept an outage if nothing else works")
	abort := flags.Bool("abort", false, "go back to the old revision")
	dryRun := flags.Bool("dry-run", false, "print the room and the plan, and write nothing")
	flags.BoolVar(&d.options.TrueBounds, "true-bounds", false, "on KServe, or under a revision name of your own, prefer a truthful spec to strict capacity")
	flags.BoolVar(&d.options.ReadRoom, "read-room", true, "read the nodes, all pods, and what admission goes by")
	flags.BoolVar(&d.options.NodesCanBeAdded, "can-add-nodes", false, "the cluster grows for a Pending pod, so full nodes refuse nothing")
	flags.Func("default-mode", "KServe's `mode` for a service that names none (default Serverless)", func(value string) (err error) {
		d.options.DefaultMode, err = berth.ParseMode(value)
		return err
	})
	flags.DurationVar(&d.patience, "timeout", 10*time.Minute, "how long one step may take")
	flags.DurationVar(&d.interval, "interval", 500*time.Millisecond, "time between two looks at the cluster")
	flags.Func("knative", "Knative's `version`, such as 1.13 (default: read from the cluster)", func(value string) (err error) {
		d.knative, err = berth.ParseVersion(value)
		return err
	})
	if err := cli.Parse(flags, args, 1); err != nil {
		return err
	}
	if d.patience <= 0 || d.interval <= 0 {
		return cli.Usage("-timeout and -interval must be positive")
	}
	if *dryRun && *abort {
		return cli.Usage("-dry-run shows only the way forward, so it cannot go with -abort")
	}

	d.policy = rollout.NewPolicy().MaxStep(*maxStep).Strategy(rollout.Strategy(*strategy))
	if cli.Given(flags, "capacity") {
		d.options.Capacity = rollout.PodCapacity(*capacity)
	}
	if cli.Given(flags, "min-ready") {
		d.policy = d.policy.MinReady(*minReady)
	}
	if cli.Given(flags, "pause-at") {
		d.policy = d.policy.PauseAt(*pauseAt)
	}
	if *allowDowntime {
		d.policy = d.policy.AllowDowntime()
	}
	if *abort {
		d.policy = d.policy.Abort()
	}
	_, err := d.policy.Build()
	if err != nil {
		return err
	}
	if d.desired, err = readService(streams, flags.Arg(0)); err != nil {
		return err
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := d.connect(ctx); err != nil {
		return err
	}
	if *dryRun {
		return d.preview(ctx)
	}
	if err = d.drive(ctx); errors.Is(err, context.Canceled) {
		return errors.New("interrupted; run the same command to go on, or add -abort to go back")
	}
	return err
}

func readService(streams cli.Streams, name string) (*unstructured.Unstructured, error) {
	objects, err := streams.Manifests(name)
	if err != nil {
		return nil, err
	}
	if len(objects) != 1 || cli.KindOf(objects[0]) != cli.KnativeService && cli.KindOf(objects[0]) != cli.InferenceService {
		return nil, fmt.Errorf("%s: must hold one Knative Service or InferenceService, and nothing else", name)
	}
	return objects[0], nil
}
