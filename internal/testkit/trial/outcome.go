package trial

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// Lister is what a cluster in memory and a real one have in common.
type Lister interface {
	List(namespace string, reads ...rollout.Read) ([]runtime.Object, error)
}

// Objects returns all of a kind in a namespace.
func Objects(cluster Lister, namespace string, kind object.Kind) []unstructured.Unstructured {
	return testkit.Must(cluster.List(namespace, rollout.Read{Resource: kind.Resource()}))[0].(*unstructured.UnstructuredList).Items
}

// PodsIn returns all those of a namespace.
func PodsIn(cluster Lister, namespace string) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, item := range Objects(cluster, namespace, object.CoreKind("Pod")) {
		pod := new(corev1.Pod)
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, pod) // It was a pod before.
		pods = append(pods, pod)
	}
	return pods
}

// IsReady reports whether a pod is, and stays.
func IsReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Serving counts, by version, the ready pods of a namespace that requests reach. Lost is the percent that Knative sends to revisions without any.
func Serving(cluster Lister, namespace string) (byVersion map[int]int, lost int) {
	byVersion, traffic, served := map[int]int{}, map[string]int{}, map[string]bool{}
	for _, service := range Objects(cluster, namespace, workload.KnativeService.Kind) {
		for _, target := range items(&service, "status", "traffic") {
			traffic[target["revisionName"].(string)] += int(target["percent"].(int64))
		}
	}
	for _, pod := range PodsIn(cluster, namespace) {
		revision := pod.Labels[workload.RevisionLabel]
		if IsReady(pod) && (revision == "" || traffic[revision] > 0) {
			byVersion[VersionOf(pod)]++
			served[revision] = true
		}
	}
	for revision, percent := range traffic {
		if !served[revision] {
			lost += percent
		}
	}
	return byVersion, lost
}

// Held lists what a rollout has left in a namespace that keeps a Model from scaling, or from following its next edit.
func Held(cluster Lister, manifest *unstructured.Unstructured) (held []string) {
	namespace := manifest.GetNamespace()
	for _, revision := range Objects(cluster, namespace, workload.Revision) {
		isParked := slices.ContainsFunc(items(&revision, "status", "conditions"), func(c mapping) bool { return c["reason"] == "NotOwned" })
		if revision.GetAnnotations()[record.Unpinned] != "" && !isParked {
			held = append(held, "the bounds of "+revision.GetName())
		}
	}
	for _, lease := range Objects(cluster, namespace, workload.Lease) {
		if lease.GetAnnotations()[record.Previous] != "" || lease.GetLabels()[record.Unfinished] != "" {
			held = append(held, "the Lease "+lease.GetName())
		}
	}
	kind := object.Kind{APIVersion: manifest.GetAPIVersion(), Name: manifest.GetKind()}
	for _, live := range Objects(cluster, namespace, kind) {
		for path, unsteered := range unsteeredValues {
			value, found, _ := unstructured.NestedFieldNoCopy(live.Object, strings.Fields("spec "+path)...)
			if found && fmt.Sprint(value) != unsteered {
				held = append(held, fmt.Sprint(path, ": ", value))
			}
		}
	}
	slices.Sort(held)
	return held
}

// unsteeredValues has what the fields by which a rollout steers may be in a Model, if they are there.
var unsteeredValues = map[string]string{
	"traffic":                        "[map[latestRevision:true percent:100]]",
	"predictor canaryTrafficPercent": "", "predictor maxReplicas": "", "predictor deploymentStrategy": "",
	"strategy":                                   "map[rollingUpdate:map[maxSurge:25% maxUnavailable:25%] type:RollingUpdate]",
	"updateStrategy rollingUpdate partition":     "0",
	"rolloutStrategy rollingUpdateConfiguration": "map[maxSurge:0 maxUnavailable:1 partition:0]",
}
