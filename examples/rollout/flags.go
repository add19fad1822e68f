package main

import (
	"cmp"
	"flag"
	"slices"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/examples/cli/kubeconfig"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

// mode is the program's job. Each but the first has the name of its flag.
type mode string

const (
	rollingOut  mode = ""
	preparing   mode = "prepare"
	auditing    mode = "audit"
	puttingBack mode = "put-back"
)

// flagsOf has the flags that each mode takes, beside the common ones.
var flagsOf = map[mode][]string{
	rollingOut: {
		"capacity", "min-ready", "max-step", "strategy", "pause-at", "allow-downtime", "patience",
		"abort", "resume", "keep-failed", "hold", "dry-run", "field-manager",
	},
	preparing:   {"prepare", "min-ready", "strategy", "allow-downtime", "o"},
	auditing:    {"audit", "o"},
	puttingBack: {"put-back", "all-namespaces"},
}

// command is what the command line asks for.
type command struct {
	cli.Streams
	mode    mode
	file    string
	target  kubeconfig.Target
	options driver.Options
	// rollout lacks only its workload.
	rollout driver.Rollout
	sweep   driver.Sweep

	abort, resume, dryRun, allNamespaces, asJSON bool
}

func (c *command) parse(flags *flag.FlagSet, args []string) error {
	flags.StringVar(&c.target.Context, "context", "", "`name` of the kubeconfig's context (default: the current one)")
	flags.StringVar(&c.target.Namespace, "namespace", "",
		"`name` of the namespace for a manifest that has none (default: the context's), or the one to audit (default: all)")
	settingsFile := flags.String("config", "",
		"`file` of the operator's settings, for its policy and the cluster's facts; flags win over it")
	prepares := flags.Bool("prepare", false,
		"print FILE with a strategy that fits in each workload, for another tool to apply, and write nothing")
	audits := flags.Bool("audit", false, "list the workloads and whether each could be updated now, and write nothing; it takes no FILE")
	asJSON := cli.JSONFlag(flags, "yaml")
	capacity := flags.Int("capacity", 0, "most pods that the service may have at once (default: what the nodes and the quotas have room for)")
	withFlags := declarePolicy(flags)
	flags.BoolVar(&c.abort, "abort", false, "go back to the old revision, and refuse this manifest until -resume")
	flags.BoolVar(&c.resume, "resume", false, "roll the manifest out even if it has been aborted or paused")
	flags.BoolVar(&c.rollout.KeepFailed, "keep-failed", false, "leave a rollout that fails as it is, and do not go back")
	flags.DurationVar(&c.rollout.Hold, "hold", 0, "how long to stay at each percent")
	flags.StringVar(&c.rollout.FieldManager, "field-manager", "", "end as a server-side apply by the manager of this `name` would (default: as kubectl apply would)")
	flags.BoolVar(&c.dryRun, "dry-run", false, "print the room and the plan, and write nothing")
	readRoom := flags.Bool("read-room", true, "read the nodes, all pods, and what admission goes by")
	stated := declareCluster(flags)
	flags.DurationVar(&c.rollout.StepTimeout, "timeout", 0, "how long one step may take (default: 10 minutes, or what the startup probe and the progress deadline allow)")
	flags.DurationVar(&c.options.Poll, "interval", 500*time.Millisecond, "time between two looks at what may not be watched")
	flags.DurationVar(&c.sweep.Idle, "put-back", 0, "take back the rollouts that nobody has driven for this long, and that are neither paused nor kept; it takes no FILE")
	flags.BoolVar(&c.allNamespaces, "all-namespaces", false, "with -put-back, look in all namespaces, and not only in one")
	if err := cli.ParseFlags(flags, args); err != nil {
		return err
	}
	switch {
	case *prepares:
		c.mode = preparing
	case *audits:
		c.mode = auditing
	case cli.Given(flags, "put-back"):
		c.mode = puttingBack
	}
	c.file, c.asJSON, c.options.SkipRoom = flags.Arg(0), *asJSON, !*readRoom
	if err := cmp.Or(c.checkMode(flags), c.checkValues(flags)); err != nil {
		return err
	}

	settings, err := c.Config(*settingsFile)
	if err != nil {
		return err
	}
	cluster := &c.options.Cluster
	*cluster = settings.Cluster
	cluster.NodesCanBeAdded = stated.NodesCanBeAdded || cluster.NodesCanBeAdded
	cluster.KServe.DefaultMode = cmp.Or(stated.KServe.DefaultMode, cluster.KServe.DefaultMode)
	cluster.Knative.Version = cmp.Or(stated.Knative.Version, cluster.Knative.Version)
	if cli.Given(flags, "capacity") {
		c.rollout.Capacity = rollout.PodCapacity(*capacity)
	}
	policy := withFlags(settings.Policy.Builder())
	if c.abort && cli.Given(flags, "pause-at") {
		policy = policy.Abort() // Build refuses the two together.
	}
	c.rollout.Policy, err = policy.Build()
	if c.abort {
		c.rollout.Policy = c.rollout.Policy.Reversed()
	}
	return err
}

// checkMode refuses the flags of another mode, and the wrong number of files.
func (c *command) checkMode(flags *flag.FlagSet) error {
	for _, other := range []mode{rollingOut, preparing, auditing, puttingBack} {
		for _, name := range flagsOf[other] {
			switch isForeign := cli.Given(flags, name) && !slices.Contains(flagsOf[c.mode], name); {
			case isForeign && c.mode == rollingOut:
				return cli.Usage("-%s is only for -%s", name, other)
			case isForeign:
				return cli.Usage("-%s cannot go with -%s", c.mode, name)
			}
		}
	}
	switch takesFile := c.mode == rollingOut || c.mode == preparing; {
	case takesFile && flags.NArg() != 1:
		return cli.Usage("expected one file after the flags, got %d", flags.NArg())
	case !takesFile && flags.NArg() > 0:
		return cli.Usage("-%s cannot go with a FILE", c.mode)
	}
	return nil
}

func (c *command) checkValues(flags *flag.FlagSet) error {
	switch {
	case c.mode == puttingBack && c.sweep.Idle <= 0:
		return cli.Usage("-put-back needs a positive duration")
	case cli.Given(flags, "timeout") && c.rollout.StepTimeout <= 0, c.options.Poll <= 0:
		return cli.Usage("-timeout and -interval must be positive")
	case c.dryRun && c.abort:
		return cli.Usage("-dry-run shows only the way forward, so it cannot go with -abort")
	case c.resume && (c.dryRun || c.abort):
		return cli.Usage("-resume cannot go with -dry-run or -abort")
	}
	return nil
}

// declarePolicy returns a function that adds the flags which were given to a policy.
func declarePolicy(flags *flag.FlagSet) func(rollout.PolicyBuilder) rollout.PolicyBuilder {
	minReady := flags.Int("min-ready", 0, "fewest ready pods to serve with (default: the smaller replica count, less the dip of the workload's strategy)")
	maxStep := flags.Int("max-step", 100, "largest shift of traffic, in percentage points")
	strategy := flags.String("strategy", string(rollout.StrategyAvailability), "availability or resourceUtil")
	pauseAt := flags.Int("pause-at", 0, "stop with this `percent` of the traffic on the new revision")
	allowDowntime := flags.Bool("allow-downtime", false, "accept an outage if nothing else works")
	patience := flags.Duration("patience", 0, "how long a new pod may find no place before the rollout dips or goes back (default: 2m, or half of -timeout if that is less)")
	return func(policy rollout.PolicyBuilder) rollout.PolicyBuilder {
		if cli.Given(flags, "max-step") {
			policy = policy.MaxStep(*maxStep)
		}
		if cli.Given(flags, "strategy") {
			policy = policy.Strategy(rollout.Strategy(*strategy))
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
		return policy
	}
}

func declareCluster(flags *flag.FlagSet) *berth.Cluster {
	stated := new(berth.Cluster)
	flags.BoolVar(&stated.NodesCanBeAdded, "can-add-nodes", false, "the cluster grows for a Pending pod, so full nodes refuse nothing")
	flags.Func("default-mode", "KServe's `mode` for a service that names none (default: read from the cluster)", func(value string) (err error) {
		stated.KServe.DefaultMode, err = berth.ParseMode(value)
		return err
	})
	flags.Func("knative", "Knative's `version`, such as 1.13 (default: read from the cluster)", func(value string) (err error) {
		stated.Knative.Version, err = berth.ParseVersion(value)
		return err
	})
	return stated
}
