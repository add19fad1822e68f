// Quickstart shows the whole library on built-in input. It needs no cluster.
package main

import (
	"errors"
	"flag"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth"
	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/sidecar"
)

func main() { cli.Main("quickstart", run) }

func run(flags *flag.FlagSet, args []string, streams cli.Streams) error {
	if err := cli.Parse(flags, args, 0); err != nil {
		return err
	}
	out := streams.Out
	return errors.Join(spread(out), tune(out), roll(out), colocate(out))
}

func spread(out io.Writer) error {
	cli.Say(out, "== placement: the app label that the pods of the model churn-3 really get")
	predictor := placement.InferenceService("churn-3").Predictor()
	serverless, err1 := predictor.Serverless().Build()
	raw, err2 := predictor.RawDeployment().Build()
	zones, err3 := placement.NewSpread().Require(corev1.LabelTopologyZone, 1).Build()
	constraints, err4 := zones.Constraints(serverless)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	cli.Say(out, "Serverless:    %s\nRawDeployment: %s", serverless.AppLabel(), raw.AppLabel())
	return show(out, "topologySpreadConstraints", constraints)
}

const model = `{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: churn-3}, spec: {predictor: {model: {
  modelFormat: {name: sklearn}, storageUri: "s3://models/churn/3", resources: {requests: {cpu: 4}, limits: {cpu: 4}}}}}}`

func tune(out io.Writer) error {
	cli.Say(out, "\n== sidecar: a tuned service, and what the tuning will really do")
	service := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(model), service); err != nil {
		return err
	}
	tuning, err := sidecar.NewTuning().IstioConcurrencyFollowsLimit().QueuePercentage(50).Activator(sidecar.ActivatorOnlyAtZero).Target(10).MinScale(2).Build()
	if err != nil {
		return err
	}
	findings, err1 := sidecar.Apply(service, tuning, berth.Options{})
	prediction, err2 := sidecar.Predict(service, "predictor", berth.Options{})
	if err := errors.Join(err1, err2, show(out, "spec", service.Object["spec"])); err != nil {
		return err
	}
	cli.Say(out, "50 requests at once get %d pods. The pod is %s because of %s.", prediction.Replicas(50), prediction.QoS(), strings.Join(prediction.NotGuaranteed(), ", "))
	for _, finding := range findings {
		cli.Say(out, "finding: %s", finding)
	}
	return nil
}

func roll(out io.Writer) error {
	cli.Say(out, "\n== rollout: from 1 replica to 2, on two GPUs")
	update := rollout.NewPlan().From(1).To(2)
	plan, err := update.Capacity(2).Build()
	if err != nil {
		return err
	}
	_, refusal := update.Capacity(1).Build()
	cli.Say(out, "%sOn one GPU: %v", plan, refusal)
	return nil
}

func colocate(out io.Writer) error {
	cli.Say(out, "\n== gang: four pods in one rack, where rack a has 2 GPUs and rack b has 4")
	template := &corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: gpus("1")}}}}}
	racks, err1 := gang.Colocate("rack").Exclusive().Build()
	workers, err2 := gang.ReplicatedJob("train", "workers").Size(4).Build()
	snapshot, err3 := gang.NewSnapshot([]corev1.Node{node("a", "2"), node("b", "4")}, nil, "rack")
	fit, err4 := snapshot.Fit(racks, gang.Member{Pods: workers, Template: template})
	_, err5 := fit.Pin(template, 0)
	_, err6 := racks.Apply(template, workers)
	if err := errors.Join(err1, err2, err3, err4, err5, err6); err != nil {
		return err
	}
	cli.Say(out, "The whole gang fits in %s.", fit.Domain(0, 0))
	return errors.Join(show(out, "nodeSelector", template.Spec.NodeSelector), show(out, "affinity", template.Spec.Affinity))
}

func gpus(count string) corev1.ResourceList {
	return corev1.ResourceList{"nvidia.com/gpu": resource.MustParse(count)}
}

func node(rack, count string) corev1.Node {
	room := gpus(count)
	room[corev1.ResourcePods] = resource.MustParse("110")
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: rack + "1", Labels: map[string]string{"rack": rack}},
		Status:     corev1.NodeStatus{Allocatable: room, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
}

func show[T any](out io.Writer, name string, value T) error {
	text, err := yaml.Marshal(map[string]T{name: value})
	if err == nil {
		_, err = out.Write(text)
	}
	return err
}
