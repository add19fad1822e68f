package cluster_test

import (
	"fmt"
	"testing"

	kservellm "github.com/kserve/kserve/pkg/apis/serving/v1alpha2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	lws "sigs.k8s.io/lws/api/leaderworkerset/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/sidecar"
)

// asTyped returns the object as a Go program builds it, without apiVersion and kind.
func asTyped(loose *unstructured.Unstructured) runtime.Object {
	typed := map[string]runtime.Object{
		"Deployment": &appsv1.Deployment{}, "StatefulSet": &appsv1.StatefulSet{}, "LeaderWorkerSet": &lws.LeaderWorkerSet{}, "LLMInferenceService": &kservellm.LLMInferenceService{},
	}[loose.GetKind()]
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(loose.Object, typed); err != nil {
		panic(err)
	}
	typed.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	return typed
}

func TestATypedObjectIsChangedAsItsManifestIs(t *testing.T) {
	s := newSandbox(t).addGroupRacks(2, false)
	for loose, inGroups := range map[*unstructured.Unstructured]bool{
		ordered.make(s, 1, 2): false, deployed.make(s, 1, 2): false, grouped.make(s, 1, 2): true,
		s.llm("m", "parallelism: {data: 3, dataLocal: 1}, template: ENGINE, worker: ENGINE, prefill: {}"): true,
	} {
		typed := asTyped(loose)
		for _, obj := range []runtime.Object{loose, typed} {
			must(sidecar.Apply(obj, must(sidecar.NewTuning().IstioConcurrency(3).Build()), berth.Options{}))
			if inGroups {
				_, _, err := gang.Pin(obj, s.snapshot(), byRacks, berth.Options{})
				require.NoError(t, err)
			}
			must(placement.Apply(obj, must(placement.NewSpread().Prefer(corev1.LabelHostname, 1).Build()), berth.Options{}))
		}
		assert.Equal(t, asTyped(loose), typed)
	}
}

func TestATypedObjectRollsOut(t *testing.T) {
	t.Parallel()
	for _, kind := range []counted{ordered, {"LeaderWorkerSet", 3, func(s *sandbox, version, replicas int) *unstructured.Unstructured {
		return s.set(set{version: version, replicas: replicas})
	}}, deployed} {
		t.Run(kind.name, func(t *testing.T) {
			s := newSandbox(t).addGPUs(int64(3 * kind.pods))
			for version := 1; version <= 2; version++ {
				require.NoError(t, newDriver(s.host()).Run(t.Context(), s.logged(driver.Rollout{Desired: asTyped(kind.make(s, version, 2))})))
				assert.Equal(t, map[string]int{fmt.Sprint(version): 2 * kind.pods}, s.versions())

				pods := uidsOf(s.pods(nil))
				require.NoError(t, s.roll(kind.make(s, version, 2), policy))
				assert.Equal(t, pods, uidsOf(s.pods(nil)), "the same from a file restarts no pod")
				s.assertSettled(kind.make(s, version, 2))
			}
		})
	}
}
