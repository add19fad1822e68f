package workload

import (
	"cmp"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/slab"
)

var gpuNames = []corev1.ResourceName{"nvidia.com/gpu", "amd.com/gpu", "intel.com/gpu", "habana.ai/gaudi"}

// joinWorkers makes a predictor and its workerSpec one group. Each change to the service's spec starts another.
func joinWorkers(w *Workload, head, worker *Template) {
	infix := ""
	if name := head.Meta.Field("name").Text(); name != "" {
		infix = name + "-"
	}
	group := &Group{
		Name: head.Role, Key: InferenceServiceLabel, Value: w.Name(), RoleKey: ComponentLabel, Role: head.Role, GroupKey: "isvc.generation",
		LeaderKey: "app", LeaderValue: "isvc." + w.Name() + "-" + infix + head.Role,
	}
	head.Group, head.Groups, head.Size, head.Leads = group, 1, max(head.Groups, 1), true
	worker.Group, worker.Groups, worker.Follows, worker.SharesMeta = group, 1, true, true
	head.Identity, worker.Identity = labels.Set{"app": group.LeaderValue}, labels.Set{"app": group.LeaderValue + "-worker"}
	runtime := head.relatedRuntime(w)
	SizeWorkers(head, worker, runtime)
	if runtime == nil {
		w.Unseen = append(w.Unseen, head.Spec.Field(cmp.Or(head.Model(), "workerSpec")))
	}
}

// SizeWorkers works out the workers of a multi-node predictor, and the GPUs that KServe gives both kinds of pod. The runtime may be nil.
func SizeWorkers(head, worker *Template, runtime *object.Doc) {
	known := runtime != nil
	runtime = cmp.Or(runtime, object.Of(nil))
	forHead, given := runtime.Field("spec"), runtime.Field("spec", "workerSpec")
	head.runtime, worker.runtime = &forHead, &given
	head.made, worker.made = withRuntime(*head, forHead), withRuntime(*worker, given)
	size := func(name string) int {
		node := worker.Spec.Field(name)
		value := node.Int(given.Field(name).Int(1))
		node.Doc().Fail(check.RangeAt(node.Path, value, 1, check.MaxReplicas)...)
		return min(max(value, 1), check.MaxReplicas)
	}
	tensor, pipeline := size("tensorParallelSize"), size("pipelineParallelSize")
	total, ofHead, ofWorker, nodes := min(tensor*pipeline, check.MaxReplicas), requestedGPUs(head.made), requestedGPUs(worker.made), 1
	switch {
	case runtime.Annotations().Key("multinode/executor-backend").Text() == "mp":
		nodes, ofHead, ofWorker = pipeline, tensor, tensor
	case ofWorker > 0 && max(ofHead, ofWorker) >= total:
		ofHead = total
	case ofWorker > 0:
		nodes = (total + ofWorker - 1) / ofWorker
		ofHead = cmp.Or(ofHead, total-ofWorker*(nodes-1))
		if known && ofHead+ofWorker*(nodes-1) < total {
			worker.Spec.Forbid("the head and the workers ask for fewer GPUs than tensorParallelSize times pipelineParallelSize, so KServe would start no pod")
		}
	case ofHead > 0:
		nodes, ofWorker = max(total-ofHead, 0)+1, 1
	default:
		nodes, ofHead, ofWorker = total, 1, 1
	}
	var ownNames []corev1.ResourceName
	_ = json.Unmarshal([]byte(head.Annotations()["serving.kserve.io/gpu-resource-types"]), &ownNames) // KServe's webhook refuses a bad list.
	names := slices.Concat(gpuNames, ownNames)
	setGPUs(head.made, names, ofHead)
	setGPUs(worker.made, names, ofWorker)
	worker.Size, head.Group.Size = nodes-1, head.Size+nodes-1
}

// requestedGPUs leaves out a limit without a request, as KServe does.
func requestedGPUs(spec *corev1.PodSpec) int {
	for _, name := range gpuNames {
		if quantity, has := spec.Containers[0].Resources.Requests[name]; has {
			return int(min(max(quantity.AsApproximateFloat64(), 0), check.MaxReplicas))
		}
	}
	return 0
}

// setGPUs gives the count to the first of the names that the model asks for, or else to the first of all.
func setGPUs(spec *corev1.PodSpec, names []corev1.ResourceName, count int) {
	resources := &spec.Containers[0].Resources
	name := names[max(slices.IndexFunc(names, func(name corev1.ResourceName) bool {
		return !resources.Limits.Name(name, resource.DecimalSI).IsZero() || !resources.Requests.Name(name, resource.DecimalSI).IsZero()
	}), 0)]
	slab.Put(&resources.Requests, name, *resource.NewQuantity(int64(count), resource.DecimalSI))
	slab.Put(&resources.Limits, name, resources.Requests[name])
}

// IsMultiNode reports whether it is of a predictor with a workerSpec, all of whose pods any write to the service replaces.
func (t Template) IsMultiNode() bool { return t.Kind == InferenceService && t.Group != nil }
