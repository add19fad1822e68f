// Rollout takes a live workload to a manifest, in stages that fit the nodes and the quotas. It is flags
// around package driver, and goes on where it left off if it is started again.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/examples/cli/kubeconfig"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

const usage = "rollout [-capacity N] [-min-ready N] [-max-step PERCENT] [-allow-downtime] [-dry-run] FILE\n       rollout -put-back DURATION [-all-namespaces]"

func main() { cli.Main(usage, run) }

func run(flags *flag.FlagSet, args []string, streams cli.Streams) error {
	var options driver.Options
	var r driver.Rollout
	var stated berth.Cluster
	file := flags.String("config", "", "`file` of the operator's settings, for its policy and the cluster's facts; flags win over it")
	capacity := flags.Int("capacity", 0, "most pods that the service may have at once (default: what the nodes and the quotas hold)")
	minReady := flags.Int("min-ready", 0, "fewest ready pods to serve with (default: the smaller replica count, less the dip of the workload's strategy)")
	maxStep := flags.Int("max-step", 100, "largest shift of traffic, in percentage points")
	strategy := flags.String("strategy", string(rollout.StrategyAvailability), "availability or resourceUtil")
	pauseAt := flags.Int("pause-at", 0, "stop with this `percent` of the traffic on the new revision")
	allowDowntime := flags.Bool("allow-downtime", false, "accept an outage if nothing else works")
	patience := flags.Duration("patience", 0, "how long a new pod may find no place before the rollout dips or goes back (default: 2m, or half of -timeout if that is less)")
	abort := flags.Bool("abort", false, "go back to the old revision, and refuse this manifest until -resume")
	resume := flags.Bool("resume", false, "roll the manifest out even if it has been aborted or paused")
	flags.BoolVar(&r.KeepFailed, "keep-failed", false, "leave a rollout that fails as it is, and do not go back")
	flags.DurationVar(&r.Hold, "hold", 0, "how long to stay at each percent")
	dryRun := flags.Bool("dry-run", false, "print the room and the plan, and write nothing")
	readRoom := flags.Bool("read-room", true, "read the nodes, all pods, and what admission goes by")
	flags.BoolVar(&stated.NodesCanBeAdded, "can-add-nodes", false, "the cluster grows for a Pending pod, so full nodes refuse nothing")
	flags.Func("default-mode", "KServe's `mode` for a service that names none (default: read from the cluster)", func(value string) (err error) {
		stated.KServe.DefaultMode, err = berth.ParseMode(value)
		return err
	})
	flags.DurationVar(&r.StepTimeout, "timeout", 0, "how long one step may take (default: 10 minutes, or what the startup probe and the progress deadline allow)")
	flags.DurationVar(&options.Poll, "interval", 500*time.Millisecond, "time between two looks at what may not be watched")
	flags.Func("knative", "Knative's `version`, such as 1.13 (default: read from the cluster)", func(value string) (err error) {
		stated.Knative.Version, err = berth.ParseVersion(value)
		return err
	})
	var sweep driver.Sweep
	flags.DurationVar(&sweep.Idle, "put-back", 0, "take back the rollouts that nobody has driven for this long, and that are neither paused nor kept; it takes no FILE")
	allNamespaces := flags.Bool("all-namespaces", false, "with -put-back, look in all namespaces, and not only in the kubeconfig's")
	if err := cli.ParseFlags(flags, args); err != nil {
		return err
	}
	putsBack := cli.Given(flags, "put-back")
	if putsBack && (flags.NArg() > 0 || *dryRun || *abort || *resume || sweep.Idle <= 0) {
		return cli.Usage("-put-back needs a positive duration, and cannot go with a FILE, -dry-run, -abort or -resume")
	}
	if !putsBack && *allNamespaces {
		return cli.Usage("-all-namespaces is only for -put-back")
	}
	if !putsBack && flags.NArg() != 1 {
		return cli.Usage("expected 1 file(s) after the flags, got %d", flags.NArg())
	}
	if cli.Given(flags, "timeout") && r.StepTimeout <= 0 || options.Poll <= 0 {
		return cli.Usage("-timeout and -interval must be positive")
	}
	if *dryRun && *abort {
		return cli.Usage("-dry-run shows only the way forward, so it cannot go with -abort")
	}
	if *resume && (*dryRun || *abort) {
		return cli.Usage("-resume cannot go with -dry-run or -abort")
	}

	settings, err := streams.Config(*file)
	if err != nil {
		return err
	}
	options.Cluster = settings.Cluster
	options.Cluster.NodesCanBeAdded = stated.NodesCanBeAdded || settings.Cluster.NodesCanBeAdded
	options.Cluster.KServe.DefaultMode = cmp.Or(stated.KServe.DefaultMode, settings.Cluster.KServe.DefaultMode)
	options.Cluster.Knative.Version = cmp.Or(stated.Knative.Version, settings.Cluster.Knative.Version)
	options.SkipRoom = !*readRoom
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if putsBack {
		return putBack(ctx, streams, options, sweep, *allNamespaces)
	}
	policy := settings.Policy.Builder()
	if cli.Given(flags, "max-step") {
		policy = policy.MaxStep(*maxStep)
	}
	if cli.Given(flags, "strategy") {
		policy = policy.Strategy(rollout.Strategy(*strategy))
	}
	if cli.Given(flags, "capacity") {
		r.Capacity = rollout.PodCapacity(*capacity)
	}
	if cli.Given(flags, "min-ready") {
		policy = policy.MinReady(*minReady)
	}
	if cli.Given(flags, "pause-at") {
		policy = policy.PauseAt(*pauseAt)
	}
	if cli.Given(flags, "patience") {
		policy = policy.Patience(*patience)
	}
	if *allowDowntime {
		policy = policy.AllowDowntime()
	}
	if *abort && cli.Given(flags, "pause-at") {
		policy = policy.Abort() // Build refuses the two together.
	}
	if r.Policy, err = policy.Build(); err != nil {
		return err
	} else if *abort {
		r.Policy = r.Policy.Reversed()
	}
	desired, err := readService(streams, flags.Arg(0))
	if err != nil {
		return err
	}
	d, namespace, err := connect(options)
	if err != nil {
		return err
	}
	defer d.Close()
	desired.SetNamespace(cmp.Or(desired.GetNamespace(), namespace))
	r.Desired = desired

	if *dryRun {
		preview, err := d.Preview(ctx, r)
		// A refusal has its own numbers, and leaves standard output empty.
		streams.Report(desired, preview.Next.Findings)
		if err == nil {
			printPreview(streams.Out, cli.Name(desired), preview)
		}
		return withAdvice(err)
	}
	if *resume {
		if err := d.Resume(ctx, r); err != nil {
			return err
		}
	}
	r.OnEvent = func(event driver.Event) {
		streams.Report(desired, event.Findings)
		printProgress(streams.Out, event)
	}
	return withAdvice(d.Run(ctx, r))
}

// connect reads the kubeconfig, whose namespace is that of a manifest without one.
func connect(options driver.Options) (_ *driver.Driver, namespace string, _ error) {
	config, namespace, err := kubeconfig.Load()
	if err != nil {
		return nil, "", err
	}
	d, err := driver.New(config, options)
	return d, namespace, err
}

func readService(streams cli.Streams, name string) (*unstructured.Unstructured, error) {
	objects, err := streams.Manifests(name)
	if err != nil {
		return nil, err
	}
	// A workload's Service is often in its file, and has no pods to replace.
	isService := func(obj *unstructured.Unstructured) bool { return cli.KindOf(obj) == "/Service" }
	workloads := slices.DeleteFunc(slices.Clone(objects), isService)
	if len(workloads) != 1 {
		return nil, fmt.Errorf("%s: must hold one workload, and nothing else but Services", name)
	}
	for _, obj := range objects {
		if isService(obj) {
			cli.Say(streams.Err, "%s: left alone; only the workload is rolled out", cli.Name(obj))
		}
	}
	return workloads[0], nil
}
