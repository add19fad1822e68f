package cluster_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	knative "knative.dev/serving/pkg/apis/serving/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// safety is the rules to hold a rollout to.
type safety struct {
	capacity, minReady int
	// fromFirstSafe starts judging at the first state that keeps all rules.
	fromFirstSafe bool
	// boundOnly leaves Pending pods out, for a Deployment, which does not wait for room.
	boundOnly bool
	// hostRouted takes the traffic from the ConfigMap "router" in place of the Routes.
	hostRouted bool
	// anyShare leaves rule 3 out, for several services at once.
	anyShare bool
}

// watchSafety records every event on pods and Routes from now on. The returned
// function replays them in etcd's own order, and checks the rules after each.
func (s *sandbox) watchSafety(rules safety) (judge func()) {
	var lock sync.Mutex
	var events []watch.Event
	var watchers []watch.Interface
	var initial int
	for _, list := range []client.ObjectList{&corev1.PodList{}, &knative.RouteList{}, &corev1.ConfigMapList{}} {
		require.NoError(s, kube.List(s.Context(), list, client.InNamespace(s.namespace)))
		require.NoError(s, meta.EachListItem(list, func(obj runtime.Object) error {
			lock.Lock()
			defer lock.Unlock()
			events, initial = append(events, watch.Event{Type: watch.Added, Object: obj}), max(initial, versionOf(obj))
			return nil
		}))
		watcher := must(kube.Watch(s.Context(), list, client.InNamespace(s.namespace), &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.GetResourceVersion()}}))
		watchers = append(watchers, watcher)
		go func() {
			for event := range watcher.ResultChan() {
				lock.Lock()
				events = append(events, event)
				lock.Unlock()
			}
		}()
	}
	return func() {
		s.Helper()
		time.Sleep(time.Second)
		lock.Lock()
		seen := slices.Clone(events)
		lock.Unlock()
		for _, watcher := range watchers {
			watcher.Stop()
		}
		require.False(s, slices.ContainsFunc(seen, func(e watch.Event) bool { return e.Type == watch.Error }), "a watch broke off")
		slices.SortStableFunc(seen, func(a, b watch.Event) int { return cmp.Compare(versionOf(a.Object), versionOf(b.Object)) })
		w, judged := world{safety: rules, pods: map[string]*corev1.Pod{}, traffic: map[string]map[string]int{}}, 0
		for _, event := range seen {
			w.apply(event)
			if faults := w.faults(); versionOf(event.Object) >= initial && (judged > 0 || !rules.fromFirstSafe || len(faults) == 0) {
				judged++
				require.Empty(s, faults, "after event %d, on %s", judged, event.Object.(client.Object).GetName())
			}
		}
		assert.Positive(s, judged, "no state was safe")
	}
}

func versionOf(obj runtime.Object) int {
	return must(strconv.Atoi(obj.(client.Object).GetResourceVersion()))
}

type world struct {
	safety
	pods map[string]*corev1.Pod
	// traffic has each Route's split as last reported, and as last confirmed by the ingress.
	traffic map[string]map[string]int
}

func (w *world) apply(event watch.Event) {
	switch obj := event.Object.(type) {
	case *corev1.Pod:
		w.pods[obj.Name] = obj
		if event.Type == watch.Deleted {
			delete(w.pods, obj.Name)
		}
	case *knative.Route:
		split := map[string]int{}
		for _, target := range obj.Status.Traffic {
			split[target.RevisionName] += int(*target.Percent)
		}
		if w.hostRouted {
			return
		}
		w.traffic[obj.Name] = split
		if obj.IsReady() {
			w.traffic[obj.Name+" confirmed"] = split
		}
	case *corev1.ConfigMap:
		if obj.Name == "router" {
			w.traffic["router"] = map[string]int{}
			for revision, percent := range obj.Data {
				w.traffic["router"][revision] = must(strconv.Atoi(percent))
			}
		}
	}
}

func (w *world) faults() (faults []string) {
	ready, total, readyTotal := map[string]int{}, 0, 0
	for _, pod := range w.pods {
		if !w.boundOnly || pod.Spec.NodeName != "" {
			total++
		}
		if isReady(pod) {
			ready[pod.Labels["serving.knative.dev/revision"]]++
			readyTotal++
		}
	}
	if total > w.capacity {
		faults = append(faults, fmt.Sprintf("rule 1: %v exceed the capacity of %d", slices.Sorted(maps.Keys(w.pods)), w.capacity))
	}
	if readyTotal < w.minReady {
		faults = append(faults, fmt.Sprintf("rule 2: %d ready, of at least %d", readyTotal, w.minReady))
	}
	for _, split := range w.traffic {
		for revision, percent := range split {
			if !w.anyShare && w.minReady > 0 && percent > (100*ready[revision]+w.minReady-1)/w.minReady {
				faults = append(faults, fmt.Sprintf("rule 3: %s has %d%% on %d ready pods", revision, percent, ready[revision]))
			}
		}
	}
	return faults
}
