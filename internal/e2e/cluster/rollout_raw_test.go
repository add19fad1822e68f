package cluster_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/rollout"
)

func TestRawRollout(t *testing.T) {
	t.Parallel()
	util := policy.Strategy(rollout.StrategyResourceUtil)
	for name, tc := range map[string]struct {
		from, to, gpus, minReady int
		policy                   rollout.PolicyBuilder
		byQuota                  bool
		autoscaler               string
	}{
		"no spare quota":               {4, 4, 4, 3, policy.MinReady(3), true, "hpa"},
		"no spare node":                {4, 4, 4, 3, policy.MinReady(3), false, "hpa"},
		"growing":                      {1, 2, 2, 1, policy, false, "hpa"},
		"shrinking":                    {3, 2, 3, 2, policy, true, "hpa"},
		"shrinking under resourceUtil": {3, 2, 3, 2, util, false, "hpa"},
		"shrinking with no autoscaler": {3, 2, 3, 2, util, true, "none"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			scaled := func(version, replicas int) *unstructured.Unstructured {
				obj := s.service(service{onRaw, "", version, replicas, ""})
				require.NoError(t, unstructured.SetNestedField(obj.Object, tc.autoscaler, "metadata", "annotations", "serving.kserve.io/autoscalerClass"))
				return obj
			}
			options, next := s.limitTo(tc.gpus, tc.byQuota), scaled(2, tc.to)
			s.create(scaled(1, tc.from))
			s.awaitReady(tc.from, nil)
			s.awaitServing(next)
			judge := s.watchSafety(safety{capacity: tc.gpus, minReady: tc.minReady, boundOnly: true})
			s.finish(drive{desired: next, policy: tc.policy, options: options})
			for _, pod := range s.awaitReady(tc.to, nil) {
				assert.Equal(t, "example.com/model:2", pod.Spec.Containers[0].Image)
			}
			predictor, _, _ := unstructured.NestedMap(stored(s, next).Object, "spec", "predictor")
			assert.Equal(t, []any{int64(tc.to), nil, nil}, []any{predictor["minReplicas"], predictor["maxReplicas"], predictor["deploymentStrategy"]})
			assert.NotContains(t, stored(s, s.manifest("{apiVersion: apps/v1, kind: Deployment, metadata: {name: m-predictor}}")).GetAnnotations(), record.Cut)
			judge()
		})
	}
}
