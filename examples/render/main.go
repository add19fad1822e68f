// Render applies an operator's settings to Knative Services and
// InferenceServices, and colocation and gang markers to JobSets.
package main

import (
	"errors"
	"flag"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	"github.com/berth/berth/examples/internal/cli"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/jobsetgang"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/isvcplacement"
	"github.com/berth/berth/placement/ksvcplacement"
	"github.com/berth/berth/sidecar"
	"github.com/berth/berth/sidecar/isvcsidecar"
	"github.com/berth/berth/sidecar/ksvcsidecar"
)

const usage = "render [-config FILE] [-default-mode MODE] [-colocate KEY,...] [-exclusive] [-best-effort] [-gang ack|coscheduling|volcano|kueue] [-queue NAME] [-o json] FILE"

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
}

func run(flags *flag.FlagSet, args []string, streams cli.Streams) error {
	config := flags.String("config", "", "`file` of the operator's settings")
	mode := flags.String("default-mode", string(berth.Serverless), "KServe's `mode` for a service that names none")
	scheduler := flags.String("gang", "", "gang `scheduler` to mark JobSets for")
	queue := flags.String("queue", "", "Kueue's or Volcano's queue")
	asJSON := cli.JSONFlag(flags, "yaml")
	var where cli.ColocationFlags
	where.Declare(flags)
	if err := cli.Parse(flags, args, 1); err != nil {
		return err
	}
	if *queue != "" && *scheduler == "" {
		return cli.Usage("-queue needs -gang")
	}
	if *config == "-" && flags.Arg(0) == "-" {
		return cli.Usage("only one file can be standard input")
	}

	r := renderer{configured: *config != "", split: where.Split}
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
	for _, obj := range objects {
		podGroups, findings, err := r.render(obj)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", cli.Name(obj), err))
		}
		streams.Report(obj, findings)
		for _, podGroup := range podGroups {
			// Input that was rendered before has the PodGroup already.
			if at := slices.IndexFunc(objects, func(other *unstructured.Unstructured) bool { return sameObject(other, podGroup) }); at >= 0 {
				objects[at].Object["spec"] = podGroup.Object["spec"]
			} else {
				out = append(out, podGroup)
			}
		}
		out = append(out, obj)
	}
	return out, errors.Join(errs...)
}

func sameObject(a, b *unstructured.Unstructured) bool {
	return cli.KindOf(a) == cli.KindOf(b) && a.GetNamespace() == b.GetNamespace() && a.GetName() == b.GetName()
}

// render changes one object, and returns those that must be created before it.
func (r *renderer) render(obj *unstructured.Unstructured) (podGroups []*unstructured.Unstructured, findings berth.Findings, err error) {
	var placed berth.Findings
	// Placement goes last, because it predicts the revision that all changes together will make.
	switch kind := cli.KindOf(obj); {
	case kind == cli.KnativeService && r.configured:
		if findings, err = ksvcsidecar.Apply(obj, r.tuning, ksvcsidecar.Options{}); err == nil {
			placed, err = ksvcplacement.Apply(obj, r.spread, ksvcplacement.Options{})
		}
	case kind == cli.InferenceService && r.configured:
		if findings, err = isvcsidecar.Apply(obj, r.tuning, isvcsidecar.Options{DefaultMode: r.mode}); err == nil {
			placed, err = isvcplacement.Apply(obj, r.spread, isvcplacement.Options{DefaultMode: r.mode})
		}
	case kind == cli.JobSet && r.markers != nil:
		podGroups, findings, err = jobsetgang.Mark(obj, *r.markers, jobsetgang.Options{Split: r.split})
	case kind == cli.JobSet && r.colocation != nil:
		findings, err = jobsetgang.Apply(obj, *r.colocation, jobsetgang.Options{})
	}
	return podGroups, append(findings, placed...), err
}
