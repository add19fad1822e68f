package observe

import (
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

var (
	knativeKind, podKind, quotaKind = workload.KnativeService.Kind, object.CoreKind("Pod"), object.CoreKind("ResourceQuota")

	// ownKinds has specs before the pods that follow from them, so that no pod is older than its spec.
	ownKinds = []object.Kind{workload.InferenceService.Kind, knativeKind, workload.Revision, workload.PodAutoscaler, workload.Deployment.Kind, podKind, quotaKind}

	nodeKind, namespaceKind, limitRangeKind = object.CoreKind("Node"), object.CoreKind("Namespace"), object.CoreKind("LimitRange")
	volumeClaimKind, eventKind              = object.CoreKind("PersistentVolumeClaim"), object.CoreKind("Event")

	clusterKinds = []object.Kind{nodeKind, namespaceKind, admit.PriorityClass, admit.RuntimeClass, workload.ClusterServingRuntime}
	plainKinds   = []object.Kind{workload.StatefulSet.Kind, workload.LeaderWorkerSet.Kind, autoscalerKind}
	readKinds    = slices.Concat(ownKinds, plainKinds, clusterKinds, []object.Kind{workload.Lease, limitRangeKind, workload.ServingRuntime, admit.ResourceClaimTemplate, admit.ResourceClaim, volumeClaimKind, eventKind})
)

// Kinds returns all that may be read, in a service's namespace and in the whole cluster.
func Kinds() (namespaced, clusterWide []object.Kind) {
	return slices.DeleteFunc(slices.Clone(readKinds), func(kind object.Kind) bool { return slices.Contains(clusterKinds, kind) }), append(slices.Clone(clusterKinds), podKind)
}

// Reads lists what to observe for the desired services, and for those that they replace.
func Reads(call Call) (reads []rollout.Read, _ error) {
	desired, err := call.Open()
	if err != nil {
		return nil, err
	}
	for i, w := range desired {
		// What several need is read last, so that pods come after all specs.
		for _, read := range readsOf(w, call.Members[i].Options, call.BehindRouter) {
			reads = append(slices.DeleteFunc(reads, func(earlier rollout.Read) bool { return reflect.DeepEqual(earlier, read) }), read)
		}
		if w.Err() != nil {
			return nil, w.Err()
		}
	}
	return reads, nil
}

func readsOf(w *workload.Workload, options Options, behindRouter bool) (reads []rollout.Read) {
	kind := w.Kind
	for _, name := range namesOf(w, options.Replaces) {
		reads = append(reads, rollout.Read{Resource: kind.Resource(), Options: metav1.ListOptions{FieldSelector: "metadata.name=" + name}})
	}
	if !behindRouter {
		reads = append(reads, rollout.Read{Resource: workload.Lease.Resource(), Options: metav1.ListOptions{FieldSelector: "metadata.name=" + PreviousName(w)}, Optional: true})
	}
	made := ownKinds[slices.Index(ownKinds, kind.Kind)+1:]
	if kind.Update != nil {
		made = []object.Kind{autoscalerKind, podKind, quotaKind}
	}
	for _, read := range made {
		if read == podKind || read == quotaKind || read == autoscalerKind {
			reads = append(reads, rollout.Read{Resource: read.Resource(), Optional: read == autoscalerKind})
		} else if needed := read == workload.Deployment.Kind || !w.Templates[0].IsRaw(); needed || options.Replaces != "" {
			// The service to replace may be Serverless, if the cluster has Knative at all.
			reads = append(reads, rollout.Read{Resource: read.Resource(), Options: metav1.ListOptions{LabelSelector: OwnSelector(w, options.Replaces)}, Optional: !needed})
		}
	}
	if options.SkipRoom {
		return reads
	}
	checkNamespace(w) // It goes into a selector.
	selectors := map[object.Kind]string{
		namespaceKind: "metadata.name=" + w.Namespace(), podKind: "status.phase!=Succeeded,status.phase!=Failed", eventKind: "reason=" + claimFailure,
	}
	for _, read := range roomKinds(w, options) {
		reads = append(reads, rollout.Read{
			Resource: read.Resource(), Options: metav1.ListOptions{FieldSelector: selectors[read]}, ClusterWide: read == podKind || slices.Contains(clusterKinds, read), Optional: true,
		})
	}
	return reads
}

func namesOf(w *workload.Workload, replaces string) []string {
	return slices.DeleteFunc([]string{w.Name(), replaces}, func(name string) bool { return name == "" })
}

// OwnSelector selects what the controllers make for a service, and for the one that it replaces.
// Where no label names the owner, it selects more.
func OwnSelector(w *workload.Workload, replaces string) string {
	if w.Kind.OwnerLabel == "" {
		selector := object.Get[*metav1.LabelSelector](w.Field("spec", "selector"))
		if parsed, err := metav1.LabelSelectorAsSelector(selector); err == nil && replaces == "" {
			return parsed.String()
		}
		return ""
	}
	return w.Kind.OwnerLabel + " in (" + strings.Join(namesOf(w, replaces), ",") + ")"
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
		{func(workload.Template) bool { return options.hostsSnapshot() == nil }, []object.Kind{nodeKind, podKind}},
	} {
		if slices.ContainsFunc(w.Templates, need.by) {
			kinds = append(kinds, need.kinds...)
		}
	}
	return kinds
}
