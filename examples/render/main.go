// Render applies an operator's settings to serving workloads, and colocation
// and gang markers to those whose pods work in groups.
package main

import (
	"errors"
	"flag"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/config"
	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/manifest"
	"github.com/berth/berth/placement"
)

const usage = "render [-config FILE] [-default-mode MODE] [-colocate KEY,...] [-all-within KEY] [-exclusive] [-best-effort] [-gang ack|coscheduling|volcano|kueue] [-queue NAME] [-kinds all|KIND,...] [-diff] [-o json] FILE"

func main() { cli.Main(usage, run) }

type renderer struct {
	// configured is false without -config, and services then pass through.
	configured  bool
	config      config.Config
	colocation  *gang.Colocation
	markers     *gang.Markers
	kueuePlaces bool
	kinds       cli.Kinds
	related     []runtime.Object
	// taken and leftAlone count the workloads.
	taken, leftAlone int
}

func run(flags *flag.FlagSet, args []string, streams cli.Streams) error {
	diff := flags.Bool("diff", false, "print only what would change, and whether that restarts pods")
	file := flags.String("config", "", "`file` of the operator's settings")
	mode := flags.String("default-mode", string(berth.Serverless), "KServe's `mode` for a service that names none")
	scheduler := flags.String("gang", "", "gang `scheduler` to mark groups of pods for")
	queue := flags.String("queue", "", "Kueue's or Volcano's queue")
	asJSON := cli.JSONFlag(flags, "yaml")
	var where cli.ColocationFlags
	where.Declare(flags)
	where.DeclareSplit(flags)
	var kinds cli.Kinds
	kinds.Declare(flags)
	if err := cli.Parse(flags, args, 1); err != nil {
		return err
	}
	if *queue != "" && *scheduler == "" {
		return cli.Usage("-queue needs -gang")
	}
	if *diff && *file == "" && *scheduler == "" && len(where.Keys) == 0 {
		return cli.Usage("-diff needs -config, -colocate or -gang")
	}
	if *file == "-" && flags.Arg(0) == "-" {
		return cli.Usage("only one file can be standard input")
	}

	r := renderer{configured: *file != "", kinds: kinds}
	var err error
	if r.colocation, err = where.Build(); err != nil {
		return err
	}
	if err := r.setMarkers(gang.Scheduler(*scheduler), *queue); err != nil {
		return err
	}
	if r.config, err = streams.Config(*file); err != nil {
		return err
	}
	if r.config.Gateway != nil || r.config.AuthCache != nil {
		cli.Say(streams.Err, "%s: gateway and authCache are checked, but render applies neither", *file)
	}
	if cli.Given(flags, "default-mode") {
		if r.config.Cluster.KServe.DefaultMode, err = berth.ParseMode(*mode); err != nil {
			return fmt.Errorf("-default-mode: %w", err)
		}
	}
	if cli.Given(flags, "kubernetes") {
		r.config.Cluster.Kubernetes = where.Kubernetes()
		if r.config.Spread, err = r.config.Spread.On(r.config.Cluster); err != nil {
			return fmt.Errorf("%s: %w", *file, err)
		}
	}
	objects, err := streams.Manifests(flags.Arg(0))
	if err != nil {
		return streams.PassNothing(err, *asJSON)
	}
	before := map[*unstructured.Unstructured]*unstructured.Unstructured{}
	for i := 0; *diff && i < len(objects); i++ {
		before[objects[i]] = objects[i].DeepCopy()
	}
	if objects, err = r.renderAll(objects, streams); err != nil {
		return err
	} else if *diff {
		return printDiff(streams, before, objects, r.config.Cluster.KServe.DefaultMode, *asJSON)
	}
	return streams.Write(objects, *asJSON)
}

func (r *renderer) setMarkers(scheduler gang.Scheduler, queue string) error {
	if scheduler == "" {
		return nil
	}
	builder := gang.NewMarkers(scheduler).Queue(queue)
	if r.colocation != nil {
		builder, r.kueuePlaces = builder.Colocate(*r.colocation), scheduler == gang.Kueue
	}
	markers, err := builder.Build()
	r.markers = &markers
	return err
}

func (r *renderer) renderAll(objects []*unstructured.Unstructured, streams cli.Streams) ([]*unstructured.Unstructured, error) {
	var out []*unstructured.Unstructured
	var errs cli.Errors
	r.related = manifest.Related(objects)
	// Input that was rendered before has its PodGroups and budgets already.
	given := map[identity]*unstructured.Unstructured{}
	for _, obj := range objects {
		given[identify(obj)] = obj
	}
	for _, obj := range objects {
		companions, findings, err := r.render(obj, streams)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", cli.Name(obj), err))
		}
		streams.Report(obj, findings)
		for _, companion := range companions {
			if earlier := given[identify(companion)]; earlier != nil {
				earlier.Object["spec"] = companion.Object["spec"]
				if own := companion.GetLabels(); len(own) > 0 {
					earlier.SetLabels(labels.Merge(earlier.GetLabels(), own))
				}
			} else {
				out = append(out, companion)
			}
		}
		out = append(out, obj)
	}
	if rest := len(errs) - shownErrors; rest > 0 {
		errs = append(errs[:shownErrors], fmt.Errorf("and %d more objects are refused", rest))
	}
	if len(errs) > 0 {
		return nil, errs
	}
	wantsGroups := r.markers != nil || r.colocation != nil
	if r.taken == 0 && (wantsGroups || r.configured && r.leftAlone > 0) {
		return nil, errors.New("all was left alone: the file has no workload that these flags change")
	}
	return out, nil
}

const shownErrors = 5

type identity struct {
	kind            cli.Kind
	namespace, name string
}

func identify(obj *unstructured.Unstructured) identity {
	return identity{cli.KindOf(obj), obj.GetNamespace(), obj.GetName()}
}

// choose reports whether an object gets the settings, and the colocation or markers. It names a workload that is left alone.
func (r *renderer) choose(obj *unstructured.Unstructured, streams cli.Streams) (serves, groups bool) {
	serves, groups = r.configured && cli.Serves(obj), (r.markers != nil || r.colocation != nil) && cli.HasGroups(obj)
	isWorkload := streams.NoteUnknown(obj) || serves || groups
	if groups && !r.kinds.Takes(obj, streams, cli.JobSet, cli.MPIJob, cli.PyTorchJob) {
		groups, serves = false, serves && cli.KindOf(obj) == cli.InferenceService
	}
	serves = serves && r.kinds.Takes(obj, streams, cli.KnativeService, cli.InferenceService)
	switch {
	case serves || groups:
		r.taken++
	case isWorkload:
		r.leftAlone++
	}
	return serves, groups
}

// render changes one object, and returns those that must be created before it.
func (r *renderer) render(obj *unstructured.Unstructured, streams cli.Streams) (companions []*unstructured.Unstructured, findings berth.Findings, err error) {
	serves, groups := r.choose(obj, streams)
	options := berth.Options{Cluster: r.config.Cluster, Related: r.related}
	if serves && groups && r.kueuePlaces {
		// Kueue takes no hard spread. The settings put theirs back as a preference.
		if _, err := placement.Apply(obj, placement.Spread{}, options); err != nil {
			return nil, nil, err
		}
	}
	switch {
	case groups && r.markers != nil:
		companions, findings, err = gang.Mark(obj, *r.markers, options)
	case groups:
		findings, err = gang.Apply(obj, *r.colocation, options)
	}
	if err != nil || !serves {
		return companions, findings, err
	}
	// The settings go last, because their spread predicts the revision that all changes together will make.
	applied, err := r.config.Apply(obj, config.Options{Related: r.related})
	if err != nil {
		return nil, findings, err
	}
	budgets, noted, err := r.config.Budgets(obj, config.Options{Related: r.related})
	for _, budget := range budgets {
		content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(budget) // It is a type of Kubernetes' own.
		delete(content, "status")
		unstructured.RemoveNestedField(content, "metadata", "creationTimestamp")
		companions = append(companions, &unstructured.Unstructured{Object: content})
	}
	return companions, slices.Concat(findings, applied, noted), err
}
