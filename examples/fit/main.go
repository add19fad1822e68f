// Fit pins each workload with groups in a file to domains that hold it.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/manifest"
)

const usage = "fit -cluster FILE -colocate KEY,... [-all-within KEY] [-config FILE] [-exclusive] [-kinds all|KIND,...] [-o json] FILE"

// shownDomains keeps the table for a large cluster readable.
const shownDomains = 40

func main() { cli.Main(usage, run) }

func run(flags *flag.FlagSet, args []string, streams cli.Streams) error {
	clusterFile := flags.String("cluster", "", "`file` with the output of: "+listing)
	settingsFile := flags.String("config", "", "`file` of the operator's settings, for what they state of the cluster")
	const pluginFlag = "extended-resource-toleration"
	plugin := flags.Bool(pluginFlag, false, "the API server runs that admission plugin, or with =false it does not")
	noLimits := flags.Bool("no-limit-ranges", false, "the cluster has no LimitRange but those in its file")
	asJSON := cli.JSONFlag(flags, "yaml")
	var where cli.ColocationFlags
	where.Declare(flags)
	where.DeclareSplit(flags)
	var kinds cli.Kinds
	kinds.Declare(flags)
	if err := cli.Parse(flags, args, 1, "cluster", "colocate"); err != nil {
		return err
	}
	files := []string{*clusterFile, *settingsFile, flags.Arg(0)}
	if first := slices.Index(files, "-"); first >= 0 && slices.Contains(files[first+1:], "-") {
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
	if cli.Given(flags, "kubernetes") {
		settings.Cluster.Kubernetes = where.Kubernetes()
	}
	snapshot, err := readSnapshot(streams, *clusterFile, colocation.TopologyKeys(), *noLimits)
	if err != nil {
		return err
	}
	if cli.Given(flags, pluginFlag) {
		snapshot = snapshot.ExtendedResourceToleration(*plugin)
	}
	objects, err := streams.Manifests(flags.Arg(0))
	if err != nil {
		return err
	}
	chosen := slices.DeleteFunc(slices.Clone(objects), func(obj *unstructured.Unstructured) bool {
		streams.NoteUnknown(obj)
		if cli.Serves(obj) && !cli.HasGroups(obj) {
			cli.Say(streams.Err, "%s: left alone; its pods do not work in groups", cli.Name(obj))
		}
		return !cli.HasGroups(obj) || !kinds.Takes(obj, streams, cli.JobSet, cli.MPIJob, cli.PyTorchJob)
	})
	if len(chosen) == 0 {
		return errors.New(flags.Arg(0) + ": has no JobSet, and no other workload with groups that -kinds names")
	}

	options := berth.Options{Cluster: settings.Cluster, Related: manifest.Related(objects)}
	for _, obj := range chosen {
		pinning, findings, err := gang.Pin(obj, snapshot, *colocation, options)
		if !*asJSON {
			demands, _ := gang.Demands(obj, snapshot, *colocation, options) // Pin has met the same errors.
			show(streams.Err, obj, demands, pinning)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", cli.Name(obj), err)
		}
		streams.Report(obj, findings)
		snapshot = pinning.Remaining
	}
	return streams.Write(objects, *asJSON)
}

func readSnapshot(streams cli.Streams, name string, keys []string, noLimits bool) (gang.Snapshot, error) {
	empty, err := gang.NewSnapshot(nil, nil, keys...)
	if err == nil && noLimits {
		empty, err = empty.With(&corev1.LimitRangeList{})
	}
	c := cluster{snapshot: empty}
	if err == nil {
		err = streams.Read(name, c.read)
	}
	return c.snapshot, err
}

// show prints each domain's room and the choice.
func show(to io.Writer, obj *unstructured.Unstructured, demands []gang.Demand, pinning gang.Pinning) {
	unit := "group"
	if cli.KindOf(obj) == cli.JobSet {
		unit = "Job"
	}
	for _, demand := range demands {
		chosen := map[string]int{}
		for _, job := range pinning.Groups {
			if job.Role == demand.Role {
				chosen[job.Domain.String()]++
			}
		}
		rooms := demand.Rooms
		if len(rooms) > shownDomains {
			slices.SortStableFunc(rooms, func(a, b gang.Room) int {
				return cmp.Or(chosen[b.Domain.String()]-chosen[a.Domain.String()], b.Pods-a.Pods)
			})
		}
		role := cli.Printable(demand.Role, cli.LongestName)
		groups, pods := count(demand.Groups, unit), count(demand.Size, "pod")
		cli.Say(to, "%s: %s has %s of %s", cli.Name(obj), role, groups, pods)
		table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
		cli.Say(table, "  DOMAIN\tROOM\tCHOSEN")
		for _, room := range rooms[:min(len(rooms), shownDomains)] {
			choice := "-"
			if jobs := chosen[room.Domain.String()]; jobs > 0 {
				choice = "for " + count(jobs, unit)
			}
			cli.Say(table, "  %s\t%d\t%s", cli.Printable(room.Domain.String(), cli.LongestMessage), room.Pods, choice)
		}
		_ = table.Flush()
		if hidden := len(rooms) - shownDomains; hidden > 0 {
			cli.Say(to, "  and %d more, with no more room", hidden)
		}
		if jobs := chosen[gang.Domain{}.String()]; jobs > 0 {
			cli.Say(to, "  pinned to no one domain: %s", count(jobs, unit))
		}
	}
	for _, doubt := range pinning.Doubts {
		cli.Say(to, "%s: the fit is not certain: %s; add them to the cluster file, or give -no-limit-ranges", cli.Name(obj), doubt)
	}
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
