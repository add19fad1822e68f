package observe

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/hidden"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

var (
	knativeKind, podKind, quotaKind = workload.KnativeService.Kind, object.CoreKind("Pod"), object.CoreKind("ResourceQuota")

	// ownKinds has specs before the pods that follow from them, so that no pod is older than its spec.
	ownKinds = []object.Kind{workload.InferenceService.Kind, knativeKind, workload.Revision, workload.PodAutoscaler, workload.Deployment, podKind, quotaKind}

	nodeKind, namespaceKind, limitRangeKind = object.CoreKind("Node"), object.CoreKind("Namespace"), object.CoreKind("LimitRange")
	volumeClaimKind, eventKind              = object.CoreKind("PersistentVolumeClaim"), object.CoreKind("Event")

	clusterKinds = []object.Kind{nodeKind, namespaceKind, admit.PriorityClass, admit.RuntimeClass, workload.ClusterServingRuntime}
	readKinds    = slices.Concat(ownKinds, clusterKinds, []object.Kind{limitRangeKind, workload.ServingRuntime, admit.ResourceClaimTemplate, admit.ResourceClaim, volumeClaimKind, eventKind})
)

// Reads lists what to observe for the desired service, and for the one that it replaces.
func Reads(kind *workload.Kind, desired runtime.Object, options Options) ([]rollout.Read, error) {
	w, err := open(kind, desired, options)
	if err != nil {
		return nil, err
	}
	var reads []rollout.Read
	names := slices.DeleteFunc([]string{w.Name(), options.Replaces}, func(name string) bool { return name == "" })
	for _, name := range names {
		reads = append(reads, rollout.Read{Resource: kind.Resource(), Options: metav1.ListOptions{FieldSelector: "metadata.name=" + name}})
	}
	for _, read := range ownKinds[slices.Index(ownKinds, kind.Kind)+1:] {
		if read == podKind || read == quotaKind {
			reads = append(reads, rollout.Read{Resource: read.Resource()})
		} else if read == workload.Deployment || !w.Templates[0].IsRaw() {
			reads = append(reads, rollout.Read{Resource: read.Resource(), Options: metav1.ListOptions{LabelSelector: kind.OwnerLabel + " in (" + strings.Join(names, ",") + ")"}})
		}
	}
	if !options.ReadRoom {
		return reads, nil
	}
	// The namespace goes into a selector.
	if checkNamespace(w); w.Err() != nil {
		return nil, w.Err()
	}
	selectors := map[object.Kind]string{
		namespaceKind: "metadata.name=" + w.Namespace(), podKind: "status.phase!=Succeeded,status.phase!=Failed", eventKind: "reason=" + claimFailure,
	}
	for _, read := range roomKinds(w, options) {
		reads = append(reads, rollout.Read{
			Resource: read.Resource(), Options: metav1.ListOptions{FieldSelector: selectors[read]}, ClusterWide: read == podKind || slices.Contains(clusterKinds, read), Optional: true,
		})
	}
	return reads, w.Err()
}

// roomKinds returns what decides whether the service's pods are admitted, and find nodes.
func roomKinds(w *workload.Workload, options Options) []object.Kind {
	kinds := []object.Kind{limitRangeKind, namespaceKind, admit.PriorityClass}
	for _, need := range []struct {
		by    func(workload.Template) bool
		kinds []object.Kind
	}{
		{func(t workload.Template) bool { return t.Spec.Field("runtimeClassName").Text() != "" }, []object.Kind{admit.RuntimeClass}},
		{workload.Template.NeedsRuntime, []object.Kind{workload.ServingRuntime, workload.ClusterServingRuntime}},
		{func(t workload.Template) bool { return len(claimTemplates(t.Spec)) > 0 }, []object.Kind{admit.ResourceClaimTemplate, admit.ResourceClaim, eventKind}},
		{func(t workload.Template) bool { return len(volumeCost(object.PodSpec(t.Spec))) > 0 }, []object.Kind{volumeClaimKind}},
		{func(workload.Template) bool { return hidden.Of(options.Snapshot) == nil }, []object.Kind{nodeKind, podKind}},
	} {
		if slices.ContainsFunc(w.Templates, need.by) {
			kinds = append(kinds, need.kinds...)
		}
	}
	return kinds
}
