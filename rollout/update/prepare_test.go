package update_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
	"github.com/berth/berth/rollout/update"
)

func TestPrepareTakesATypedObjectAndTheListsOfACache(t *testing.T) {
	cluster := rollouttest.New(rollouttest.Options{})
	require.NoError(t, cluster.Apply(trial.GPUNode("a", 5), trial.Model(trial.Deployment, "m", 1, 3)))
	for range 20 {
		cluster.Tick()
	}
	desired := new(appsv1.Deployment)
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(trial.Model(trial.Deployment, "m", 2, 3).Object, desired))
	lists := Must(cluster.List("ml", Must(update.Reads([]update.Service{{Desired: desired}}, update.Options{}))...))
	for _, list := range lists {
		list.(metav1.ListInterface).SetContinue("continue-not-supported")
	}
	before := desired.DeepCopy()

	_, err := update.Prepare(desired, lists, Must(rollout.NewPolicy().PauseAt(50).Build()), update.Options{})
	require.ErrorContains(t, err, "policy: Forbidden")
	assert.Equal(t, before, desired)

	_, err = update.Prepare(desired, lists, rollout.Policy{}, update.Options{})
	require.NoError(t, err)
	assert.Equal(t, 2, desired.Spec.Strategy.RollingUpdate.MaxSurge.IntValue())
	assert.Equal(t, before.Spec.Template, desired.Spec.Template)
}
