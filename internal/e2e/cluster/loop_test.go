package cluster_test

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	kserve "github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	knative "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
)

type platform string

const onKnative, onKServe, onRaw platform = "knative", "kserve", "raw"

// service is a model on one GPU a pod.
type service struct {
	platform
	name              string
	version, replicas int
	annotations       string
}

func (s *sandbox) service(v service) *unstructured.Unstructured {
	pod := fmt.Sprintf("containers: [{name: kserve-container, image: 'example.com/model:%d', resources: {limits: {nvidia.com/gpu: 1}}}]", v.version)
	if v.name == "" {
		v.name = "m"
	}
	switch v.platform {
	case onKnative:
		return s.manifest(ksvcHead+"metadata: {name: %s}\nspec: {template: {metadata: {annotations: {autoscaling.knative.dev/min-scale: '%d', %s}}, spec: {%s}}}", v.name, v.replicas, v.annotations, pod)
	case onKServe:
		return s.manifest(isvcHead+"metadata: {name: %s}\nspec: {predictor: {minReplicas: %d, annotations: {%s}, %s}}", v.name, v.replicas, v.annotations, pod)
	}
	return s.manifest(isvcHead+"metadata: {name: %s, annotations: {"+rawMode+"}}\nspec: {predictor: {minReplicas: %d, annotations: {%s}, %s}}", v.name, v.replicas, v.annotations, pod)
}

func (v service) revision(number int) string {
	if v.name == "" {
		v.name = "m"
	}
	if v.platform == onKServe {
		v.name += "-predictor"
	}
	return fmt.Sprintf("%s-%05d", v.name, number)
}

// limitTo gives the sandbox so many GPUs, by its nodes or by a quota, and returns what a caller would pass.
func (s *sandbox) limitTo(gpus int, byQuota bool) trial.Options {
	if !byQuota {
		s.addGPUs(int64(gpus))
		return trial.Options{SkipRoom: true, Capacity: corev1.ResourceList{plane.GPU: rollout.PodCapacity(gpus)[corev1.ResourcePods]}}
	}
	s.addGPUs(100)
	quota := parse[corev1.ResourceQuota](s, "metadata: {name: gpus}\nspec: {hard: {requests.nvidia.com/gpu: %d}}", gpus)
	s.create(quota)
	s.eventually(func(c assert.TestingT) { assert.NotEmpty(c, stored(s, quota).Status.Used) })
	return trial.Options{SkipRoom: true}
}

// deploy starts the first revision in the plain way.
func (s *sandbox) deploy(v service) {
	s.Helper()
	s.create(s.service(v))
	s.awaitReady(v.replicas, nil)
	s.awaitServing(s.service(v))
}

// drive is the loop of a host. It returns the step that ends it, or the first for which until holds.
type drive struct {
	desired *unstructured.Unstructured
	policy  rollout.PolicyBuilder
	options trial.Options
	until   func(rollout.Step) bool
	route   func(newPercent int)
}

func (s *sandbox) turn(d *drive, deadline time.Time) rollout.Turn {
	s.Helper()
	o, policy := d.options, must(d.policy.Deadline(deadline).Build())
	o.Now, o.SkipRoom = time.Now(), true
	reads, err := trial.Reads(d.desired, o)
	require.NoError(s, err)
	var observed []runtime.Object
	for _, read := range reads {
		observed = append(observed, s.list(read))
	}
	turn, err := trial.Next(d.desired, observed, policy, o)
	require.NoError(s, err)
	return turn
}

func (s *sandbox) drive(d drive) rollout.Step {
	s.Helper()
	began := time.Now()
	for last := ""; ; time.Sleep(2 * tick) {
		turn := s.turn(&d, began.Add(patience+2*time.Minute))
		if line := fmt.Sprint(turn.Step, " ", turn.Writes); line != last {
			s.Logf("%3.0fs %s", time.Since(began).Seconds(), line)
			last = line
		}
		if turn.Step.Ends() || d.until != nil && d.until(turn.Step) {
			return turn.Step
		}
		if turn.NewPercent != d.options.NewPercent {
			d.route(turn.NewPercent)
			d.options.NewPercent = turn.NewPercent
		}
		for _, write := range turn.Writes {
			if err := s.send(write); write.Stale(err) {
				break
			} else {
				require.NoError(s, err, "%s %s", write, write.Body)
			}
		}
	}
}

func (s *sandbox) finish(d drive) {
	s.Helper()
	step := s.drive(d)
	require.Equal(s, rollout.ActionDone, step.Action, step.String())
}

// assertServes checks that one revision has all pods and all traffic, with its true bounds in force.
func (s *sandbox) assertServes(v service, revision string) {
	s.Helper()
	s.holds(func(c assert.TestingT) {
		assert.Len(c, s.pods(nil), v.replicas)
		assert.Equal(c, v.replicas, countReady(s.pods(map[string]string{"serving.knative.dev/revision": revision})))
	})
	assert.Equal(s, 100, s.trafficOn(revision))
	autoscaler := s.manifest("{apiVersion: autoscaling.internal.knative.dev/v1alpha1, kind: PodAutoscaler, metadata: {name: %s}}", revision)
	bounds := stored(s, autoscaler).GetAnnotations()
	assert.Equal(s, [2]string{strconv.Itoa(v.replicas), ""}, [2]string{bounds["autoscaling.knative.dev/min-scale"], bounds["autoscaling.knative.dev/max-scale"]})
	if v.platform == onKnative {
		spec := stored(s, &knative.Service{ObjectMeta: s.serviceOf(revision)}).Spec
		assert.Equal(s, strconv.Itoa(v.replicas), spec.Template.Annotations["autoscaling.knative.dev/min-scale"])
		assert.NotContains(s, spec.Template.Annotations, "autoscaling.knative.dev/max-scale")
		assert.True(s, *spec.Traffic[0].LatestRevision, "a plain update moves traffic again")
		assert.Empty(s, spec.Template.Name)
	} else {
		spec := stored(s, &kserve.InferenceService{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: cmp.Or(v.name, "m")}}).Spec.Predictor
		assert.EqualValues(s, v.replicas, *spec.MinReplicas)
		assert.Nil(s, spec.CanaryTrafficPercent)
	}
}

func (s *sandbox) serviceOf(revision string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.namespace, Name: revision[:len(revision)-len("-00000")]}
}

func (s *sandbox) trafficOn(revision string) (percent int) {
	for _, target := range stored(s, &knative.Route{ObjectMeta: s.serviceOf(revision)}).Status.Traffic {
		if target.RevisionName == revision {
			percent += int(*target.Percent)
		}
	}
	return percent
}
