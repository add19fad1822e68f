package cli

import (
	"flag"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Kind is one of the kinds that Berth works on.
type Kind string

// The kinds, as group and name.
const (
	KnativeService      Kind = "serving.knative.dev/Service"
	InferenceService    Kind = "serving.kserve.io/InferenceService"
	JobSet              Kind = "jobset.x-k8s.io/JobSet"
	Deployment          Kind = "apps/Deployment"
	StatefulSet         Kind = "apps/StatefulSet"
	Job                 Kind = "batch/Job"
	LeaderWorkerSet     Kind = "leaderworkerset.x-k8s.io/LeaderWorkerSet"
	LLMInferenceService Kind = "serving.kserve.io/LLMInferenceService"
	MPIJob              Kind = "kubeflow.org/MPIJob"
	PyTorchJob          Kind = "kubeflow.org/PyTorchJob"
)

var known = []Kind{KnativeService, InferenceService, JobSet, Deployment, StatefulSet, Job, LeaderWorkerSet, LLMInferenceService, MPIJob, PyTorchJob}

// KindOf returns an object's kind. Its version is for the library to check.
func KindOf(obj *unstructured.Unstructured) Kind {
	return Kind(obj.GroupVersionKind().Group + "/" + obj.GetKind())
}

func (k Kind) name() string { return string(k[strings.IndexByte(string(k), '/')+1:]) }

// Serves reports whether an object can be spread and tuned.
func Serves(obj *unstructured.Unstructured) bool {
	return slices.Contains(known, KindOf(obj)) && !IsJob(obj)
}

// IsJob reports whether an object's pods run to completion.
func IsJob(obj *unstructured.Unstructured) bool {
	return slices.Contains([]Kind{JobSet, Job, MPIJob, PyTorchJob}, KindOf(obj))
}

// HasGroups reports whether an object has pods that work only together.
func HasGroups(obj *unstructured.Unstructured) bool {
	switch KindOf(obj) {
	case InferenceService:
		return has(obj, "predictor", "workerSpec")
	case LLMInferenceService:
		return has(obj, "worker") || has(obj, "prefill", "worker")
	case LeaderWorkerSet:
		return true
	}
	return IsJob(obj)
}

func has(obj *unstructured.Unstructured, path ...string) bool {
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, append([]string{"spec"}, path...)...)
	return value != nil
}

// Kinds is the value of -kinds. A file often bundles a database, which must not restart unasked.
type Kinds []Kind

// Declare adds the flag to a set.
func (k *Kinds) Declare(flags *flag.FlagSet) {
	var names []string
	for _, kind := range known {
		names = append(names, kind.name())
	}
	flags.Func("kinds", "further `kinds` to change, separated by commas, or all: "+strings.Join(names[1:], ", "), func(value string) error {
		for _, name := range List(value) {
			at := slices.IndexFunc(names, func(known string) bool { return strings.EqualFold(known, name) })
			switch {
			case strings.EqualFold(name, "all"):
				*k = append(*k, known...)
			case at >= 0:
				*k = append(*k, known[at])
			default:
				return fmt.Errorf("%q is not all, or one of %s", name, strings.Join(names, ", "))
			}
		}
		return nil
	})
}

// Takes reports whether to change an object, given the kinds that need no flag. If not, it says so.
func (k Kinds) Takes(obj *unstructured.Unstructured, streams Streams, always ...Kind) bool {
	kind := KindOf(obj)
	if slices.Contains(always, kind) || slices.Contains(k, kind) {
		return true
	}
	Say(streams.Err, "%s: left alone; to change it, add -kinds %s or -kinds all", Name(obj), kind.name())
	return false
}

// NoteUnknown names a workload of a kind that Berth does not know, and reports whether it has.
func (s Streams) NoteUnknown(obj *unstructured.Unstructured) bool {
	// These need not show a pod template, and these are only templates for others.
	byName := slices.Contains([]string{"TrainJob", "SparkApplication", "Workflow"}, obj.GetKind())
	template := strings.HasSuffix(obj.GetKind(), "Runtime") || strings.HasSuffix(obj.GetKind(), "Config") || obj.GetKind() == "CustomResourceDefinition"
	unknown := !slices.Contains(known, KindOf(obj)) && (byName || !template && holdsContainers(obj.Object["spec"]))
	if unknown {
		Say(s.Err, "%s: left alone; Berth does not know this kind of workload", Name(obj))
	}
	return unknown
}

func holdsContainers(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, holdsContainers)
	case map[string]any:
		for key, child := range value {
			if _, isList := child.([]any); isList && key == "containers" || holdsContainers(child) {
				return true
			}
		}
	}
	return false
}
