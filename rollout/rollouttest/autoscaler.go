package rollouttest

import (
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// runAutoscaler is a HorizontalPodAutoscaler. It follows the Load of its target's name, and leaves a target at zero alone.
func (c *Cluster) runAutoscaler(hpa *autoscalingv2.HorizontalPodAutoscaler) {
	target := hpa.Spec.ScaleTargetRef
	var obj metav1.Object
	var replicas **int32
	for _, k := range []*kind{deployments, statefulSets, leaderWorkerSets} {
		if k.Name == target.Kind {
			obj = c.get(k, hpa.Namespace, target.Name)
		}
	}
	switch obj := obj.(type) {
	case *appsv1.Deployment:
		replicas = &obj.Spec.Replicas
	case *appsv1.StatefulSet:
		replicas = &obj.Spec.Replicas
	case *leaderWorkerSet:
		replicas = &obj.Spec.Replicas
	}
	if replicas == nil || **replicas == 0 {
		return
	}
	wanted := **replicas
	if c.options.Load != nil {
		wanted = int32(c.options.Load(target.Name))
	}
	wanted = min(max(wanted, ptr.Deref(hpa.Spec.MinReplicas, 1)), hpa.Spec.MaxReplicas)
	if wanted != **replicas {
		*replicas = &wanted
		obj.SetGeneration(obj.GetGeneration() + 1)
		c.touch(obj)
	}
}
