package cluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/update"
)

func TestUpdateTakesTheListsOfAnOperatorsCache(t *testing.T) {
	s, _ := running(t, asDeployment, 2, 3)
	cached := must(cache.New(admin, cache.Options{Scheme: kube.Scheme(), Mapper: kube.RESTMapper(), DefaultNamespaces: map[string]cache.Config{s.namespace: {}}}))
	go func() { _ = cached.Start(t.Context()) }()
	require.True(t, cached.WaitForCacheSync(t.Context()))
	list := func(read rollout.Read) (runtime.Object, error) {
		kind, err := kube.RESTMapper().KindFor(read.Resource)
		if err != nil {
			return nil, err
		}
		objects := &unstructured.UnstructuredList{}
		objects.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		selector := client.MatchingLabelsSelector{Selector: must(labels.Parse(read.Options.LabelSelector))}
		return objects, cached.List(t.Context(), objects, client.InNamespace(read.In(s.namespace)), selector)
	}
	absent := rollout.Read{Resource: schema.GroupVersionResource{Group: "absent.example.com", Version: "v1", Resource: "things"}, Optional: true}
	_, err := list(absent)
	assert.True(t, absent.Skips(err), err)

	next := s.shaped(asDeployment, 2, 2)
	services := []update.Service{{Desired: next.Unstructured}}
	var turn rollout.Turn
	for began := time.Now(); !turn.Step.Ends(); time.Sleep(tick) {
		require.Less(t, time.Since(began), patience)
		var observed []runtime.Object
		for _, read := range must(update.Reads(services, update.Options{})) {
			observed = append(observed, must(list(read)))
		}
		turn = must(update.Next(services, observed, rollout.Policy{}, update.Options{Now: time.Now()}))
		for _, write := range turn.Writes {
			err := s.send(write)
			if write.Stale(err) {
				break
			}
			require.NoError(t, err)
		}
	}
	require.NoError(t, turn.Step.Err())
	s.awaitOnly(next, 2, 2)
}
