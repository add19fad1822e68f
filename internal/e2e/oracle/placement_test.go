// Package oracle_test holds each rule that Berth restates against the upstream function that owns it. It needs no cluster.
package oracle_test

import (
	"fmt"
	"math/rand"
	"testing"
	"time"

	"github.com/kserve/kserve/pkg/constants"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/kmeta"
	"knative.dev/serving/pkg/apis/serving"
	knative "knative.dev/serving/pkg/apis/serving/v1"
	"knative.dev/serving/pkg/reconciler/configuration/resources"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
)

type dice struct{ *rand.Rand }

func newDice() dice { return dice{rand.New(rand.NewSource(1))} }

func (d dice) name(length int) string {
	name := make([]byte, length)
	for i := range name {
		name[i] = "abcxyz019-"[d.Intn(10)]
	}
	name[length-1], name[0] = '1', 'a'
	return string(name)
}

func TestRevisionNames(t *testing.T) {
	d := newDice()
	for range 20_000 {
		name, generation := d.name(1+d.Intn(63)), 1+d.Int63n(Pick[int64](d, 10, 100_010, 1<<52))
		want := kmeta.ChildName(name, fmt.Sprintf("-%05d", generation))
		require.Equal(t, want, string(placement.AppendRevisionName(nil, name, generation)))
		require.Equal(t, generation+1, Must(placement.KnativeService(name).After(want).Build()).Generation())
	}
}

func TestKnativePodLabels(t *testing.T) {
	d := newDice()
	for range 1000 {
		name, generation := d.name(1+d.Intn(60)), 1+d.Int63n(200_000)
		template := metav1.ObjectMeta{Name: Pick(d, "", name+"-0"), Labels: Pick(d, nil, map[string]string{"app": "mine"}, map[string]string{"app": ""}, map[string]string{"tier": "a"})}
		pods := Must(placement.KnativeService(name).Generation(generation).RevisionName(template.Name).Labels(template.Labels).Build())

		configuration := &knative.Configuration{ObjectMeta: metav1.ObjectMeta{Name: name, Generation: generation, Labels: map[string]string{serving.ServiceLabelKey: name}}}
		configuration.Spec.Template.ObjectMeta, configuration.Spec.Template.Spec.Containers = template, []corev1.Container{{Image: "image"}}
		labels := deploymentOf(t, resources.MakeRevision(t.Context(), configuration, time.Time{}), nil, nil).Spec.Template.Labels
		require.Equal(t, labels["app"], pods.AppLabel())
		for _, by := range []placement.SelectBy{placement.ByApp, placement.ByStableLabels} {
			selector, keys, err := pods.Selector(by)
			require.NoError(t, err)
			require.Subset(t, labels, selector.MatchLabels)
			for _, key := range keys {
				require.Equal(t, pods.Revision(), labels[key])
			}
		}
	}
}

func TestKServeNames(t *testing.T) {
	d := newDice()
	for range 5000 {
		name := d.name(1 + d.Intn(55))
		for component, service := range map[berth.Component]string{
			berth.Predictor: constants.PredictorServiceName(name), berth.Transformer: constants.TransformerServiceName(name),
			berth.Explainer: constants.ExplainerServiceName(name), berth.Worker: constants.PredictorWorkerServiceName(name),
		} {
			builder, want := placement.InferenceService(name).Component(component), constants.GetRawServiceLabel(service)
			raw, err := builder.Mode(berth.Mode(constants.Standard)).Build()
			require.Equal(t, len(want) <= 63, err == nil)
			if err == nil {
				require.Equal(t, want, raw.AppLabel())
				require.Equal(t, name, raw.StableLabels()[constants.InferenceServicePodLabelKey])
				require.Contains(t, raw.StableLabels(), constants.KServiceComponentLabel)
			}
			serverless, err := builder.Mode(berth.Mode(constants.Knative)).Build()
			require.Equal(t, len(service) <= 63 && component != berth.Worker, err == nil)
			if err == nil {
				require.Equal(t, kmeta.ChildName(service, "-00001"), serverless.AppLabel())
			}
		}
	}
}
