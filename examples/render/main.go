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
	"github.com/berth/berth/examples/internal/cli"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/group"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/place"
	"github.com/berth/berth/sidecar"
	"github.com/berth/berth/sidecar/tune"
)

const usage = "render [-config FILE] [-default-mode MODE] [-colocate KEY,...] [-exclusive] [-best-effort] [-gang ack|coscheduling|volcano|kueue] [-queue NAME] [-kinds all|KIND,...] [-o json] FILE"

func main() { cli.Main(usage, run) }

type renderer struct {
	// configured is false without -config, and services then pass through.
	configured bool
	spread     placement.Spread
	tuning     sidecar.Tuning
	mode       berth.Mode
	colocation *gang.Colocation
	markers    *gang.Markers
	split      bool
	kinds      cli.Kinds
	related    []runtime.Object
}

func run(flags *flag.FlagSet, args []string, streams cli.Streams) error {
	config := flags.String("config", "", "`file` of the operator's settings")
	mode := flags.String("default-mode", string(berth.Serverless), "KServe's `mode` for a service that names none")
	scheduler := flags.String("gang", "", "gang `scheduler` to mark groups of pods for")
	queue := flags.String("queue", "", "Kueue's or Volcano's queue")
	asJSON := cli.JSONFlag(flags, "yaml")
	var where cli.ColocationFlags
	where.Declare(flags)
	var kinds cli.Kinds
	kinds.Declare(flags)
	if err := cli.Parse(flags, args, 1); err != nil {
		return err
	}
	if *queue != "" && *scheduler == "" {
		return cli.Usage("-queue needs -gang")
	}
	if *config == "-" && flags.Arg(0) == "-" {
		return cli.Usage("only one file can be standard input")
	}

	r := renderer{configured: *config != "", split: where.Split, kinds: kinds}
	var err error
	if r.colocation, err = where.Build(); err != nil {
		return err
	}
	if r.mode, err = berth.ParseMode(*mode); err != nil {
		return fmt.Errorf("-default-mode: %w", err)
	}
	if err := r.setMarkers(gang.Scheduler(*scheduler), *queue); err != nil {
		return err
	}
	settings, err := streams.Settings(*config)
	if err != nil {
		return err
	}
	var spreadErr, tuningErr error
	r.spread, spreadErr = placement.FromSettings(settings).Kubernetes(where.Kubernetes()).Build()
	r.tuning, tuningErr = sidecar.FromSettings(settings).Build()
	if err := errors.Join(spreadErr, tuningErr); err != nil {
		return fmt.Errorf("%s: %w", *config, err)
	}
	objects, err := streams.Manifests(flags.Arg(0))
	if err != nil {
		return err
	}
	if objects, err = r.renderAll(objects, streams); err != nil {
		return err
	}
	return streams.Write(objects, *asJSON)
}

func (r *renderer) setMarkers(scheduler gang.Scheduler, queue string) error {
	if scheduler == "" {
		return nil
	}
	builder := gang.NewMarkers(scheduler).Queue(queue)
	if r.colocation != nil {
		builder = builder.Colocate(*r.colocation)
	}
	markers, err := builder.Build()
	r.markers = &markers
	return err
}

func (r *renderer) renderAll(objects []*unstructured.Unstructured, streams cli.Streams) ([]*unstructured.Unstructured, error) {
	var out []*unstructured.Unstructured
	var errs []error
	r.related = cli.Related(objects)
	// Input that was rendered before has its PodGroups already.
	given := map[identity]*unstructured.Unstructured{}
	for _, obj := range objects {
		given[identify(obj)] = obj
	}
	for _, obj := range objects {
		podGroups, findings, err := r.render(obj, streams)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", cli.Name(obj), err))
		}
		streams.Report(obj, findings)
		for _, podGroup := range podGroups {
			if earlier := given[identify(podGroup)]; earlier != nil {
				earlier.Object["spec"] = podGroup.Object["spec"]
				earlier.SetLabels(labels.Merge(earlier.GetLabels(), podGroup.GetLabels()))
			} else {
				out = append(out, podGroup)
			}
		}
		out = append(out, obj)
	}
	if rest := len(errs) - shownErrors; rest > 0 {
		errs = append(errs[:shownErrors], fmt.Errorf("and %d more objects are refused", rest))
	}
	return out, errors.Join(errs...)
}

const shownErrors = 5

type identity struct {
	kind            cli.Kind
	namespace, name string
}

func identify(obj *unstructured.Unstructured) identity {
	return identity{cli.KindOf(obj), obj.GetNamespace(), obj.GetName()}
}

// render changes one object, and returns those that must be created before it.
func (r *renderer) render(obj *unstructured.Unstructured, streams cli.Streams) (podGroups []*unstructured.Unstructured, findings berth.Findings, err error) {
	serves, groups := r.configured && cli.Serves(obj), (r.markers != nil || r.colocation != nil) && cli.HasGroups(obj)
	streams.NoteUnknown(obj)
	if groups && !r.kinds.Takes(obj, streams, cli.JobSet) {
		groups, serves = false, serves && cli.KindOf(obj) == cli.InferenceService
	}
	serves = serves && r.kinds.Takes(obj, streams, cli.KnativeService, cli.InferenceService)
	var grouped, placed berth.Findings
	if serves {
		findings, err = tune.Apply(obj, r.tuning, tune.Options{DefaultMode: r.mode, Related: r.related})
	}
	switch options := (group.Options{Split: r.split, DefaultMode: r.mode, Related: r.related}); {
	case !groups || err != nil:
	case r.markers != nil:
		podGroups, grouped, err = group.Mark(obj, *r.markers, options)
	default:
		grouped, err = group.Apply(obj, *r.colocation, options)
	}
	// Placement goes last, because it predicts the revision that all changes together will make.
	if serves && err == nil {
		placed, err = place.Apply(obj, r.spread, place.Options{DefaultMode: r.mode, Related: r.related})
	}
	return podGroups, slices.Concat(findings, grouped, placed), err
}
