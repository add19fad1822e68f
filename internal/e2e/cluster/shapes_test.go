package cluster_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

// shape is one of the forms in which a model is rolled out.
type shape string

const (
	asKnative, asKServe, asRaw                   shape = "knative", "kserve", "raw"
	asDeployment, asStatefulSet, asLeaderWorkers shape = "Deployment", "StatefulSet", "LeaderWorkerSet"
)

var shapes = []shape{asKnative, asKServe, asRaw, asDeployment, asStatefulSet, asLeaderWorkers}

func (sh shape) onKServe() bool     { return sh == asKServe || sh == asRaw }
func (sh shape) isServerless() bool { return sh == asKnative || sh == asKServe }

// podsOf returns how many pods so many replicas are.
func (sh shape) podsOf(replicas int) int {
	if sh == asLeaderWorkers {
		return 3 * replicas
	}
	return replicas
}

// shaped is a manifest that a test can change by its parts, whatever its shape.
type shaped struct {
	shape
	*unstructured.Unstructured
}

func (s *sandbox) shaped(sh shape, version, replicas int) shaped {
	switch sh {
	case asDeployment, asStatefulSet:
		return shaped{sh, s.plain(plain{string(sh), "m", version, replicas, "", ""})}
	case asLeaderWorkers:
		return shaped{sh, s.set(set{version: version, replicas: replicas, oneTemplate: true})}
	}
	return shaped{sh, s.service(service{platform(sh), "", version, replicas, ""})}
}

// In a path, POD stands for the pod's spec, META for its labels' and annotations' place, and MAIN for its first container.
func (m shaped) path(text string) []string {
	pod, meta := "spec template spec", "spec template metadata"
	if m.onKServe() {
		pod, meta = "spec predictor", "spec predictor"
	} else if m.shape == asLeaderWorkers {
		pod, meta = "spec leaderWorkerTemplate workerTemplate spec", "spec leaderWorkerTemplate workerTemplate metadata"
	}
	return strings.Fields(strings.NewReplacer("POD", pod, "META", meta, "MAIN", pod+" containers 0").Replace(text))
}

// with sets the field at a path to a value in YAML.
func (m shaped) with(path, value string) shaped {
	var parsed any
	must(0, utiljson.Unmarshal(must(yaml.YAMLToJSON([]byte(value))), &parsed))
	steps, at := m.path(path), any(m.Object)
	for _, step := range steps[:len(steps)-1] {
		if list, isList := at.([]any); isList {
			at = list[0]
			continue
		}
		parent := at.(map[string]any)
		if parent[step] == nil {
			parent[step] = map[string]any{}
		}
		at = parent[step]
	}
	at.(map[string]any)[steps[len(steps)-1]] = parsed
	return m
}

func (m shaped) copy() shaped { return shaped{m.shape, m.DeepCopy()} }

// crashing is the same manifest with pods that never start.
func (m shaped) crashing() shaped {
	m = m.copy()
	// By default a group is made anew at its first crash, so that no kubelet ever gives up.
	if m.shape == asLeaderWorkers {
		m.with("spec leaderWorkerTemplate restartPolicy", "None")
	}
	return m.with("META annotations "+plane.Crashes, "bad password hunter2")
}

// live returns what the cluster has at a path of the manifest's object.
func (s *sandbox) live(m shaped, path string) any {
	var steps []any
	for _, step := range m.path(path) {
		if step == "0" {
			steps = append(steps, 0)
		} else {
			steps = append(steps, step)
		}
	}
	return testkit.At(stored(s, m.Unstructured).Object, steps...)
}

func (s *sandbox) apply(m shaped) {
	s.Helper()
	s.eventually(func(c assert.TestingT) {
		output, err := s.kubectl("apply", "-f", s.file(m.Unstructured))
		assert.NoError(c, err, output)
	})
}

// patch sets one field of the live object, as a tool other than kubectl apply would.
func (s *sandbox) patch(m shaped, path, value string) {
	s.Helper()
	change := shaped{m.shape, &unstructured.Unstructured{Object: map[string]any{}}}.with(path, value)
	s.eventually(func(c assert.TestingT) {
		assert.NoError(c, kube.Patch(s.Context(), m.DeepCopy(), client.RawPatch(types.MergePatchType, must(json.Marshal(change.Object)))))
	})
}

// awaitOnly waits until a version has all pods but those of other components, and on Knative all traffic.
func (s *sandbox) awaitOnly(m shaped, version, replicas int) {
	s.Helper()
	s.eventually(func(c assert.TestingT) {
		var list corev1.PodList
		assert.NoError(c, kube.List(s.Context(), &list, client.InNamespace(s.namespace)))
		pods, revisions := map[string]int{}, map[string]bool{}
		for _, pod := range list.Items {
			if image := pod.Spec.Containers[0].Image; strings.HasPrefix(image, "example.com/model:") {
				pods[fmt.Sprint(image, " ", isReady(&pod))]++
				revisions[cmp.Or(pod.Labels[workload.RevisionLabel], pod.Labels[workload.HashLabel])] = true
			}
		}
		if assert.Equal(c, map[string]int{fmt.Sprint("example.com/model:", version, " true"): m.podsOf(replicas)}, pods) && assert.Len(c, revisions, 1) && m.isServerless() {
			assert.Equal(c, 100, s.trafficOn(slices.Collect(maps.Keys(revisions))[0]))
		}
	})
}

// running returns a sandbox with so many GPUs, in which kubectl has applied version 1.
func running(t *testing.T, sh shape, replicas, gpus int, edits ...func(shaped) shaped) (*sandbox, shaped) {
	s := newSandbox(t).addGPUs(int64(gpus))
	first := s.shaped(sh, 1, replicas)
	for _, edit := range edits {
		first = edit(first)
	}
	s.apply(first)
	s.awaitOnly(first, 1, replicas)
	return s, first
}

func (s *sandbox) rollOut(m shaped) error { return s.roll(m.Unstructured, policy) }

// assertWritesNothing checks that a call leaves every object of a rollout as it was, and returns its error.
func (s *sandbox) assertWritesNothing(desired *unstructured.Unstructured, policy rollout.PolicyBuilder) error {
	s.Helper()
	var writes []string
	config := s.through(&proxy{beforeWrite: func(write string) { writes = append(writes, write) }})
	r := s.logged(driver.Rollout{Desired: desired, Policy: must(policy.Build())})
	_, previewErr := newDriver(config).Preview(s.Context(), r)
	err := newDriver(config).Run(s.Context(), r)
	assert.Error(s, previewErr)
	assert.Empty(s, writes)
	s.assertNoWayBackIsKept()
	return err
}

func onEach(t *testing.T, shapes []shape, test func(*testing.T, shape)) {
	t.Parallel()
	for _, sh := range shapes {
		t.Run(string(sh), func(t *testing.T) { test(t, sh) })
	}
}
