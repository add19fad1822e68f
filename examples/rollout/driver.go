package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/berth/berth"
	"github.com/berth/berth/examples/internal/cli"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/isvcrollout"
	"github.com/berth/berth/rollout/ksvcrollout"
	"github.com/berth/berth/sidecar"
)

type driver struct {
	streams cli.Streams
	desired *unstructured.Unstructured
	policy  rollout.PolicyBuilder
	// options serves both kinds, as KServe's has all that Knative's has.
	options            isvcrollout.Options
	patience, interval time.Duration
	knative            berth.Version

	client *rest.RESTClient
	lister *dynamic.DynamicClient
	// observed is the last look at the cluster.
	observed []runtime.Object
}

func (d *driver) connect(ctx context.Context) error {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil)
	config, err := loader.ClientConfig()
	if err != nil {
		return err
	}
	config = dynamic.ConfigFor(config)
	config.QPS, config.Burst, config.Timeout, config.WarningHandler = 50, 100, 30*time.Second, rest.NoWarnings{}
	if d.client, err = rest.UnversionedRESTClientFor(config); err != nil {
		return err
	}
	d.lister = dynamic.New(d.client)
	if d.desired.GetNamespace() == "" {
		namespace, _, err := loader.Namespace()
		if err != nil {
			return err
		}
		d.desired.SetNamespace(namespace)
	}
	cluster := sidecar.NewCluster().KnativeAutoscaler(d.knativeConfig(ctx, "config-autoscaler")).KnativeNetwork(d.knativeConfig(ctx, "config-network")).
		KnativeDeployment(d.knativeConfig(ctx, "config-deployment")).KnativeFeatures(d.knativeConfig(ctx, "config-features")).KnativeDefaults(d.knativeConfig(ctx, "config-defaults"))
	d.options.Cluster, err = cluster.Knative(d.knative).Build()
	return err
}

// knativeConfig returns a ConfigMap's data. A user who may not read it gets Knative's defaults.
func (d *driver) knativeConfig(ctx context.Context, name string) map[string]string {
	configMaps := d.lister.Resource(schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}).Namespace("knative-serving")
	configMap, err := configMaps.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		if !apierrors.IsNotFound(err) {
			cli.Say(d.streams.Err, "going by Knative's defaults for %s: %s", name, err)
		}
		return nil
	}
	if version, err := berth.ParseVersion(configMap.GetLabels()["app.kubernetes.io/version"]); err == nil && d.knative == (berth.Version{}) {
		d.knative = version
	}
	data, _, _ := unstructured.NestedStringMap(configMap.Object, "data")
	return data
}

// drive is the whole loop that a host needs.
func (d *driver) drive(ctx context.Context) error {
	said := map[string]bool{}
	last, deadline := "", time.Now().Add(d.patience)
	for ; ; time.Sleep(d.interval) {
		turn, err := d.next(ctx, deadline)
		if err != nil {
			return err
		}
		for _, finding := range turn.Findings {
			if !said[finding.String()] {
				said[finding.String()] = true
				d.streams.Report(d.desired, berth.Findings{finding})
			}
		}
		line := turn.Step.String()
		if turn.Component != "" && turn.Step.Action != rollout.ActionDone {
			line = string(turn.Component) + ": " + line
		}
		// Those who took the room midway may give it back.
		waits := turn.Step.Action == rollout.ActionWait || turn.Step.NoFit != nil && turn.Step.NoFit.Midway && time.Now().Before(deadline)
		if turn.Step.Action == rollout.ActionBlocked && !waits {
			return errors.New(line)
		}
		if line != last {
			cli.Say(d.streams.Out, "%s", line)
			if last = line; !waits {
				deadline = time.Now().Add(d.patience)
			}
		}
		if err := d.send(ctx, turn.Writes); err != nil || turn.Step.Ends() && !waits {
			return err
		}
	}
}

func (d *driver) send(ctx context.Context, writes []berth.Write) error {
	for _, write := range writes {
		err := d.client.Verb(write.Method).AbsPath(write.Path()).SetHeader("Content-Type", write.ContentType()).Body(write.Body).Do(ctx).Error()
		if write.Stale(err) {
			return nil // The next look decides anew.
		} else if err != nil {
			return fmt.Errorf("%s: %w; run a corrected manifest to go on, or add -abort to undo the steps so far", write, err)
		}
	}
	return nil
}

func (d *driver) onKServe() bool { return cli.KindOf(d.desired) == cli.InferenceService }

func (d *driver) knativeOptions() ksvcrollout.Options {
	o := d.options
	return ksvcrollout.Options{Now: o.Now, Capacity: o.Capacity, Cluster: o.Cluster, TrueBounds: o.TrueBounds, ReadRoom: o.ReadRoom, NodesCanBeAdded: o.NodesCanBeAdded}
}

func (d *driver) observe(ctx context.Context) ([]runtime.Object, error) {
	reads, err := ksvcrollout.Reads(d.desired, d.knativeOptions())
	if d.onKServe() {
		reads, err = isvcrollout.Reads(d.desired, d.options)
	}
	if err != nil {
		return nil, err
	}
	var observed []runtime.Object
	for _, read := range reads {
		list, err := d.lister.Resource(read.Resource).Namespace(read.In(d.desired.GetNamespace())).List(ctx, read.Options)
		// A cluster that runs KServe in RawDeployment mode need not have Knative's types. A finding names what was forbidden.
		if err != nil && !apierrors.IsNotFound(err) && !read.Skips(err) {
			return nil, err
		}
		observed = append(observed, list)
	}
	d.options.Now = time.Now()
	return observed, nil
}

func (d *driver) next(ctx context.Context, deadline time.Time) (turn rollout.Turn, err error) {
	if d.observed, err = d.observe(ctx); err != nil {
		return turn, err
	}
	policy, _ := d.policy.Deadline(deadline).Build() // run has checked it.
	if d.onKServe() {
		return isvcrollout.Next(d.desired, d.observed, policy, d.options)
	}
	return ksvcrollout.Next(d.desired, d.observed, policy, d.knativeOptions())
}

func (d *driver) preview(ctx context.Context) error {
	turn, err := d.next(ctx, time.Time{})
	if err != nil {
		return err
	}
	policy, _ := d.policy.Build() // run has checked it.
	plans := map[berth.Component]rollout.Plan{}
	if d.onKServe() {
		plans, err = isvcrollout.Preview(d.desired, d.observed, policy, d.options)
	} else {
		plans[""], err = ksvcrollout.Preview(d.desired, d.observed, policy, d.knativeOptions())
	}
	// A refusal has its own numbers, and leaves standard output empty.
	if d.streams.Report(d.desired, turn.Findings); err != nil {
		return err
	}
	for _, room := range turn.Room {
		cli.Say(d.streams.Out, "%s", strings.TrimSpace(string(room.Component)+" room by the "+room.String()))
	}
	for _, component := range []berth.Component{"", berth.Predictor, berth.Transformer, berth.Explainer} {
		if plan, ok := plans[component]; ok && plan.Len() > 0 {
			cli.Say(d.streams.Out, "%s\n%s", strings.TrimSpace(cli.Name(d.desired)+" "+string(component)), plan)
		}
	}
	cli.Say(d.streams.Out, "next: %s", turn.Step)
	return nil
}
