package platform

import (
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/apply"
	"github.com/berth/berth/rollout/internal/cause"
	"github.com/berth/berth/rollout/internal/listed"
	"github.com/berth/berth/rollout/internal/newpod"
)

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
	byName := func(name string) metav1.ListOptions {
		return metav1.ListOptions{FieldSelector: "metadata.name=" + name}
	}
	for _, name := range namesOf(w, options.Replaces) {
		reads = append(reads, rollout.Read{Resource: w.Kind.Resource(), Options: byName(name)})
	}
	if !behindRouter {
		reads = append(reads, rollout.Read{Resource: workload.Lease.Resource(), Options: byName(apply.PreviousName(w)), Optional: true})
	}
	// Specs come before the pods that follow from them, so that no pod is older than its spec.
	for _, made := range w.Kind.Makes {
		isNeeded := made == workload.Deployment.Kind || !w.Templates[0].IsRaw()
		// The service to replace may be Serverless, if the cluster has Knative at all.
		if isNeeded || options.Replaces != "" {
			own := metav1.ListOptions{LabelSelector: OwnSelector(w, options.Replaces)}
			reads = append(reads, rollout.Read{Resource: made.Resource(), Options: own, Optional: !isNeeded})
		}
	}
	if hasCount := w.Kind.Update != nil; hasCount {
		reads = append(reads, rollout.Read{Resource: listed.Autoscaler.Resource(), Optional: true})
	}
	reads = append(reads, rollout.Read{Resource: listed.Pod.Resource()}, rollout.Read{Resource: listed.Quota.Resource()})
	if options.SkipRoom {
		return reads
	}

	reads = append(reads, kserveEvents(w)...)
	checkNamespace(w) // It goes into a selector.
	selectors := map[object.Kind]string{
		listed.Namespace: "metadata.name=" + w.Namespace(),
		listed.Pod:       "status.phase!=Succeeded,status.phase!=Failed",
		listed.Event:     cause.EventSelector,
	}
	if slices.ContainsFunc(w.Templates, selectsNamespaces) {
		delete(selectors, listed.Namespace)
	}
	for _, kind := range roomKinds(w, options) {
		reads = append(reads, rollout.Read{
			Resource:    kind.Resource(),
			Options:     metav1.ListOptions{FieldSelector: selectors[kind]},
			ClusterWide: kind == listed.Pod || listed.IsClusterScoped(kind),
			Optional:    true,
		})
	}
	return reads
}

func namesOf(w *workload.Workload, replaces string) []string {
	return slices.DeleteFunc(slices.Compact([]string{w.Name(), replaces}), func(name string) bool { return name == "" })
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
	kinds := []object.Kind{listed.LimitRange, listed.Namespace, admit.PriorityClass, listed.DeviceClass, listed.Event}
	for _, need := range []struct {
		by    func(workload.Template) bool
		kinds []object.Kind
	}{
		{func(t workload.Template) bool { return t.Spec.Field("runtimeClassName").Text() != "" }, []object.Kind{admit.RuntimeClass}},
		{workload.Template.NeedsRuntime, []object.Kind{workload.ServingRuntime, workload.ClusterServingRuntime}},
		{func(t workload.Template) bool { return len(newpod.ClaimTemplates(t.Spec)) > 0 }, []object.Kind{admit.ResourceClaimTemplate, admit.ResourceClaim}},
		{hasVolumeClaims, volume.Kinds},
		{func(workload.Template) bool { return options.hostsSnapshot() == nil }, []object.Kind{listed.Node, listed.Pod}},
	} {
		if slices.ContainsFunc(w.Templates, need.by) {
			kinds = append(kinds, need.kinds...)
		}
	}
	return kinds
}

func hasVolumeClaims(t workload.Template) bool {
	spec := object.PodSpec(t.Spec)
	return volume.HasClaims(&spec) || len(t.AddedVolumes())+len(t.ClaimTemplates()) > 0
}

func selectsNamespaces(t workload.Template) bool {
	spec := object.PodSpec(t.Spec)
	return fit.SelectsNamespaces(&spec)
}

func checkNamespace(w *workload.Workload) {
	w.Field("metadata", "namespace").Require("")
	if w.Namespace() != "" {
		w.Fail(check.Each(w.PathOf("metadata", "namespace"), w.Namespace(), validation.IsDNS1123Label(w.Namespace()))...)
	}
}
