package sidecar_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

var workers = sidecar.NewTuning().IstioConcurrency(3)

func TestEachRoleGetsIstiosSettingsAndNoneOfKnatives(t *testing.T) {
	for name, roles := range map[string][]string{
		"deployment": {""}, "statefulset": {""}, "leaderworkerset": {"leader", "worker"}, "llmisvc": {"main-leader", "prefill"}, "multinode": {"predictor"},
	} {
		obj := Sample(name)
		assert.Contains(t, Codes(Must(sidecar.Apply(obj, Must(workers.Activator(sidecar.ActivatorOnlyAtZero).Build()), berth.Options{}))), sidecar.CodeIdleInRawMode, name)
		for _, role := range roles {
			assert.Equal(t, 3, workersOf(obj, role), name)
		}
		assert.NotContains(t, fmt.Sprint(obj), "target-burst-capacity", name)
		again := obj.DeepCopy()
		Must(sidecar.Apply(again, Must(workers.Build()), berth.Options{}))
		assert.Equal(t, obj, again, name)
	}
}

func TestRolesNarrowTheTuning(t *testing.T) {
	obj, tuning := Sample("leaderworkerset"), Must(workers.Build())
	Must(sidecar.Apply(obj, tuning, berth.Options{Roles: []string{"leader"}}))
	assert.Equal(t, [2]int{3, 2}, [2]int{workersOf(obj, "leader"), workersOf(obj, "worker")})

	_, err := sidecar.Apply(obj, tuning, berth.Options{Roles: []string{"head"}})
	Invalid(t, err, "options.Roles[0]")
	_, err = sidecar.Apply(Object("{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob}"), tuning, berth.Options{})
	assert.ErrorContains(t, err, `"trainer.kubeflow.org/v1alpha1 TrainJob": only these can be tuned`)
}

func workersOf(obj runtime.Object, role string) int {
	return Must(sidecar.Predict(obj, role, berth.Options{})).EnvoyWorkers(64)
}
