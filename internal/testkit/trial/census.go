package trial

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// Census is what listed objects show of a service.
type Census struct {
	// Pods counts all, and Live those that are not terminating.
	Pods, Live int
	// Ready has the ready pods and Traffic the percents, by revision. A Deployment's pods are under their image.
	Ready, Traffic map[string]int
	Revisions      []string
}

// Count takes the census of unstructured lists.
func Count(lists []runtime.Object) Census {
	census := Census{Ready: map[string]int{}, Traffic: map[string]int{}}
	for _, list := range lists {
		for _, item := range list.(*unstructured.UnstructuredList).Items {
			switch item.GetKind() {
			case "Pod":
				census.addPod(&item)
			case "Revision":
				census.Revisions = append(census.Revisions, item.GetName())
			case "Service":
				for _, target := range items(&item, "status", "traffic") {
					if percent := int(target["percent"].(int64)); percent > 0 {
						census.Traffic[target["revisionName"].(string)] += percent
					}
				}
			}
		}
	}
	slices.Sort(census.Revisions)
	return census
}

func (c *Census) addPod(pod *unstructured.Unstructured) {
	c.Pods++
	if pod.GetDeletionTimestamp() != nil {
		return
	}
	c.Live++
	owner, _, _ := unstructured.NestedString(pod.Object, "metadata", "labels", "serving.knative.dev/revision")
	if owner == "" {
		owner = items(pod, "spec", "containers")[0]["image"].(string)
	}
	if slices.ContainsFunc(items(pod, "status", "conditions"), func(condition mapping) bool { return condition["type"] == "Ready" && condition["status"] == "True" }) {
		c.Ready[owner]++
	}
}

func items(obj *unstructured.Unstructured, path ...string) (all []mapping) {
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, path...)
	list, _ := value.([]any)
	for _, item := range list {
		all = append(all, item.(mapping))
	}
	return all
}

// TotalReady returns the ready pods of all revisions.
func (c Census) TotalReady() (total int) {
	for _, pods := range c.Ready {
		total += pods
	}
	return total
}

// Check holds the census against the three safety rules. A Deployment does not wait for terminating pods, so there they are left out.
func (c Census) Check(platform Platform, capacity, minReady int) error {
	if c.Live > capacity || platform != Raw && c.Pods > capacity {
		return fmt.Errorf("rule 1: %d pods on a capacity of %d", c.Pods, capacity)
	}
	if c.TotalReady() < minReady {
		return fmt.Errorf("rule 2: %v are ready, of at least %d", c.Ready, minReady)
	}
	for revision, percent := range c.Traffic {
		if minReady > 0 && percent > (100*c.Ready[revision]+minReady-1)/minReady {
			return fmt.Errorf("rule 3: %s has %d%% on %d ready pods, with a minReady of %d", revision, percent, c.Ready[revision], minReady)
		}
	}
	return nil
}
