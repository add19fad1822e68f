package tune_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
	"github.com/berth/berth/sidecar/tune"
)

var workers = sidecar.NewTuning().IstioConcurrency(3)

func TestEachRoleGetsIstiosSettingsAndNoneOfKnatives(t *testing.T) {
	for name, roles := range map[string][]string{
		"deployment": {""}, "statefulset": {""}, "leaderworkerset": {"leader", "worker"}, "llmisvc": {"main-leader", "prefill"}, "multinode": {"predictor"},
	} {
		obj := Sample(name)
		assert.Contains(t, Codes(Must(tune.Apply(obj, Must(workers.Activator(sidecar.ActivatorOnlyAtZero).Build()), tune.Options{}))), sidecar.CodeIdleInRawMode, name)
		for _, role := range roles {
			annotations := Must(tune.Read(obj, role, tune.Options{})).Template.Annotations
			assert.Contains(t, annotations["proxy.istio.io/config"], "3", name)
			assert.NotContains(t, annotations, "autoscaling.knative.dev/target-burst-capacity", name)
		}
		again := obj.DeepCopy()
		Must(tune.Apply(again, Must(workers.Build()), tune.Options{}))
		assert.Equal(t, obj, again, name)
	}
}

func TestRolesNarrowTheTuning(t *testing.T) {
	obj, tuning := Sample("leaderworkerset"), Must(workers.Build())
	Must(tune.Apply(obj, tuning, tune.Options{Roles: []string{"leader"}}))
	assert.NotEmpty(t, Must(tune.Read(obj, "leader", tune.Options{})).Template.Annotations)
	assert.Empty(t, Must(tune.Read(obj, "worker", tune.Options{})).Template.Annotations)

	_, err := tune.Apply(obj, tuning, tune.Options{Roles: []string{"head"}})
	Invalid(t, err, "options.Roles[0]")
	_, err = tune.Apply(Object("{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob}"), tuning, tune.Options{})
	assert.ErrorContains(t, err, `"trainer.kubeflow.org/v1alpha1 TrainJob": only these can be tuned`)
}
