// Submit creates a training job so that it runs whole or waits with no pod. It is flags around package submit,
// and goes on where it left off if it is started again.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/examples/cli/kubeconfig"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/submit"
)

const usage = "submit -colocate KEY,... [-all-within KEY] [-exclusive] [-best-effort] [-timeout D] [-follow] [-stuck-after D] FILE"

func main() { cli.Main(usage, run) }

func run(flags *flag.FlagSet, args []string, streams cli.Streams) error {
	var where cli.ColocationFlags
	var options submit.Options
	var job submit.Job
	where.Declare(flags)
	timeout := flags.Duration("timeout", 0, "how long to go on (default: without end)")
	follow := flags.Bool("follow", false, "go on until the job ends, and move it whenever it is stuck")
	flags.DurationVar(&job.StuckAfter, "stuck-after", gang.DefaultStuckAfter, "how long a pod may find no node before the job is moved")
	flags.BoolVar(&where.Remake, "remake", false, "delete and make anew a stuck JobSet whose pin cannot change")
	settingsFile := flags.String("config", "", "`file` of the operator's settings, for what they state of the cluster")
	canAddNodes := flags.Bool("can-add-nodes", false, "the cluster grows for a Pending pod")
	flags.BoolVar(&options.ExtendedResourceToleration, "extended-resource-toleration", false, "the API server runs that admission plugin")
	if err := cli.Parse(flags, args, 1, "colocate"); err != nil {
		return err
	}
	if cli.Given(flags, "timeout") && *timeout <= 0 || job.StuckAfter <= 0 {
		return cli.Usage("-timeout and -stuck-after must be positive")
	}
	if *settingsFile == "-" && flags.Arg(0) == "-" {
		return cli.Usage("only one file can be standard input")
	}
	colocation, err := where.Build()
	if err != nil {
		return err
	}
	settings, err := streams.Config(*settingsFile)
	if err != nil {
		return err
	}
	options.Cluster = settings.Cluster
	options.Cluster.Kubernetes = cmp.Or(where.Kubernetes(), settings.Cluster.Kubernetes)
	options.Cluster.NodesCanBeAdded = *canAddNodes || settings.Cluster.NodesCanBeAdded
	manifest, err := readJob(streams, flags.Arg(0))
	if err != nil {
		return err
	}
	config, target, err := kubeconfig.Load(kubeconfig.Target{})
	if err != nil {
		return err
	}
	manifest.SetNamespace(cmp.Or(manifest.GetNamespace(), target.Namespace))
	submitter, err := submit.New(config, options)
	if err != nil {
		return err
	}
	defer submitter.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if *timeout > 0 {
		ctx, stop = context.WithTimeout(ctx, *timeout)
		defer stop()
	}
	var last submit.Event
	job.Object, job.Colocation = manifest, *colocation
	job.OnEvent = func(event submit.Event) {
		last = event
		streams.Report(manifest, event.Findings)
		cli.Say(streams.Err, "%s: %s", cli.Name(manifest), cli.Printable(event.String(), cli.LongestMessage))
	}
	call := submitter.Submit
	if *follow {
		call = submitter.Follow
	}
	if err := call(ctx, job); err != nil {
		return withAdvice(fmt.Errorf("%s: %w", cli.Name(manifest), err), last)
	}
	cli.Say(streams.Out, "%s: %s", cli.Name(manifest), last.State)
	return nil
}

func withAdvice(err error, last submit.Event) error {
	wasInterrupted := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
	if wasInterrupted && (last.State == gang.StateWaiting || last.State == gang.StateMoving) {
		return cli.Errors{err, errors.New("it stays suspended; run this command again to start it, or delete it")}
	}
	return err
}

// readJob returns the file's one job. Like kubectl create, it makes up a name for one that has only a generateName.
func readJob(streams cli.Streams, name string) (*unstructured.Unstructured, error) {
	objects, err := streams.Manifests(name)
	if err != nil {
		return nil, err
	}
	jobs := slices.DeleteFunc(slices.Clone(objects), func(obj *unstructured.Unstructured) bool { return !cli.IsJob(obj) })
	if len(jobs) != 1 {
		return nil, fmt.Errorf("%s: must hold one JobSet, Job, MPIJob or PyTorchJob, and has %d", name, len(jobs))
	}
	for _, obj := range objects {
		if !cli.IsJob(obj) {
			cli.Say(streams.Err, "%s: left alone; only the job is submitted", cli.Name(obj))
		}
	}
	job := jobs[0]
	// A file that was saved from a cluster is a manifest like any other.
	job.SetUID("")
	job.SetResourceVersion("")
	if job.GetName() == "" && job.GetGenerateName() != "" {
		job.SetName(job.GetGenerateName() + rand.String(5))
	}
	job.SetGenerateName("")
	return job, nil
}
