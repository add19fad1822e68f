package snapshot_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/fit/snapshot"
)

func TestTheScalerFollowsTheNodes(t *testing.T) {
	plain, marked, pooled, first := node("m", "y"), node("m", "y"), node("m", "y"), node("a", "x")
	marked.Annotations, pooled.Labels["karpenter.sh/nodepool"] = map[string]string{"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}, "gpu"
	s, _ := snapshot.New([]corev1.Node{plain}, nil, []string{"zone"}, nil)
	for i, step := range []struct {
		node *corev1.Node
		want string
	}{{&marked, "the cluster autoscaler"}, {&plain, ""}, {&pooled, "Karpenter"}, {&marked, "the cluster autoscaler"}, {&first, "the cluster autoscaler"}} {
		changed, problems := s.WithNodes([]*corev1.Node{step.node}, nil)
		require.Empty(t, problems)
		s = changed
		assert.Equal(t, step.want, s.Scaler(), "step %d", i)
	}
	withoutFirst, withoutMarked := s.WithoutNodes(map[string]bool{"a": true}), s.WithoutNodes(map[string]bool{"m": true})
	assert.Equal(t, [2]string{"the cluster autoscaler", ""}, [2]string{withoutFirst.Scaler(), withoutMarked.Scaler()})
}

func node(name, zone string) corev1.Node {
	return corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"zone": zone}}}
}
