package scenarios_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
)

// service is a service named m on a cluster in memory, which is held to the safety rules at each tick.
type service struct {
	*testing.T
	*rollouttest.Cluster
	trial.Call
	platform           trial.Platform
	capacity, minReady int
	// broken is an image whose pods are not ready.
	broken string
	// load is the pods that requests ask for, by service.
	load map[string]int
}

func newService(t *testing.T, platform trial.Platform) *service {
	s := &service{T: t, platform: platform, capacity: 1000}
	s.Options.SkipRoom = true
	s.Cluster = rollouttest.New(rollouttest.Options{
		Delay: 1, Ready: func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image != s.broken }, Load: func(name string) int { return s.load[name] },
	})
	return s
}

var resources = map[string]schema.GroupVersionResource{
	"pods": {Version: "v1", Resource: "pods"}, "nodes": {Version: "v1", Resource: "nodes"}, "deployments": {Group: "apps", Version: "v1", Resource: "deployments"},
	"revisions": {Group: "serving.knative.dev", Version: "v1", Resource: "revisions"}, "services": {Group: "serving.knative.dev", Version: "v1", Resource: "services"},
	"inferenceservices": {Group: "serving.kserve.io", Version: "v1beta1", Resource: "inferenceservices"},
}

// deployed returns a service whose first manifest was applied in the plain way, and runs.
func deployed(t *testing.T, platform trial.Platform, first *unstructured.Unstructured) *service {
	s := newService(t, platform)
	s.Desired = first
	require.NoError(t, s.Apply(first))
	s.settle()
	return s
}

// plainly returns a service of one container, with more fields for it and for its pod.
func plainly(platform trial.Platform, version, replicas int, container, pod string) *unstructured.Unstructured {
	const spec = "containers: [{image: 'model:%d', resources: {limits: {nvidia.com/gpu: 1}}, %s}], %s"
	if platform == trial.Knative {
		return Object(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: m, namespace: ml},
  spec: {template: {metadata: {annotations: {autoscaling.knative.dev/min-scale: '%d'}}, spec: {`+spec+`}}}}`, replicas, version, container, pod)
	}
	return inference(platform, "", "predictor: {minReplicas: %d, "+spec+"}", replicas, version, container, pod)
}

func inference(platform trial.Platform, labels, spec string, args ...any) *unstructured.Unstructured {
	mode := map[trial.Platform]string{trial.Raw: "serving.kserve.io/deploymentMode: RawDeployment"}[platform]
	return Object("{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, namespace: ml, labels: {"+labels+"}, annotations: {"+mode+"}}, spec: {"+spec+"}}", args...)
}

func (s *service) within(capacity, minReady int) *service {
	s.capacity, s.minReady, s.Options.Capacity = capacity, minReady, rollout.PodCapacity(capacity)
	return s
}

func (s *service) to(desired *unstructured.Unstructured) *service {
	s.Desired = desired
	return s
}

func (s *service) Tick() {
	s.Helper()
	s.Cluster.Tick()
	require.NoError(s, s.census().Check(s.platform, s.capacity, s.minReady))
}

func (s *service) settle() {
	for range 80 {
		s.Cluster.Tick()
	}
}

func (s *service) census() trial.Census {
	own := s.Call
	own.Options.SkipRoom = true
	return trial.Count(own.Observe(s.Cluster))
}

func (s *service) turn() rollout.Turn { return Must(s.Next(s.Observe(s))) }

func (s *service) runUntil(until func(rollout.Turn) bool) []rollout.Turn {
	s.Helper()
	turns, err := s.Call.Run(s, 1000, until)
	require.NoError(s, err)
	return turns
}

// finish runs the rollout to its end, and checks that a second run has nothing to do.
func (s *service) finish() []rollout.Turn {
	s.Helper()
	turns := s.runUntil(nil)
	require.Equal(s, rollout.ActionDone, turns[len(turns)-1].Step.Action, "%v", trial.Steps(turns))
	s.settle()
	if s.Options.Replaces == "" {
		assert.Equal(s, "done", s.turn().Step.String())
	}
	return turns
}

// assertUnchanged checks that the manifest changes no template. It may have yet to be noted as the last applied one.
func (s *service) assertUnchanged(why string) {
	s.Helper()
	before := s.live().GetGeneration()
	assert.Zero(s, creations(s.finish()), why)
	assert.Equal(s, before, s.live().GetGeneration(), why)
}

func (s *service) list(resource string) []unstructured.Unstructured {
	return Must(s.List(Must(meta.Accessor(s.Desired)).GetNamespace(), rollout.Read{Resource: resources[resource]}))[0].(*unstructured.UnstructuredList).Items
}

func (s *service) resource() string {
	return map[bool]string{true: "services", false: "inferenceservices"}[s.platform == trial.Knative]
}

func (s *service) live() *unstructured.Unstructured { return &s.list(s.resource())[0] }

// edit changes the live spec as a person would, by replacing text in it.
func (s *service) edit(old, replacement string) {
	s.Helper()
	live := s.live()
	text := string(Must(json.Marshal(live.Object["spec"])))
	require.Contains(s, text, old)
	live.Object["spec"] = *Parse[any]("%s", strings.Replace(text, old, replacement, 1))
	require.NoError(s, s.Apply(live))
}

func (s *service) delete(resource, name string) {
	require.NoError(s, s.Write(berth.Write{Method: http.MethodDelete, Resource: resources[resource], Namespace: "ml", Name: name}))
}

func actions(turns []rollout.Turn) (all []rollout.Action) {
	for _, turn := range turns {
		all = append(all, turn.Step.Action)
	}
	return all
}

func codes(turns []rollout.Turn) []berth.Code {
	var all berth.Findings
	for _, turn := range turns {
		all = append(all, turn.Findings...)
	}
	return Codes(all)
}

func onEach(t *testing.T, platforms []trial.Platform, test func(t *testing.T, platform trial.Platform)) {
	for _, platform := range platforms {
		t.Run(string(platform), func(t *testing.T) { test(t, platform) })
	}
}

var serverless = trial.Platforms[:2]
