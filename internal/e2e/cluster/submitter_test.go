package cluster_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/submit"
	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/workload"
)

// This file has what the tests of gangs that move share.

const stuckAfter = 3 * time.Second

// training is a JobSet of one replicated job. A pod that fails restarts all of it, unless it has retries.
type training struct {
	name                          string
	replicas, size, gpus, retries int
	// pod adds to the pod's spec.
	pod string
}

// gpuPod keeps to the sandbox's nodes by itself, since a submitter sees those of all tests.
func (s *sandbox) gpuPod(container string, gpus int, own string) string {
	return fmt.Sprintf("{nodeSelector: {pool: %s}, containers: [{name: %s, image: example.com/train, resources: {limits: {nvidia.com/gpu: %d}}}], %s}", s.pool, container, gpus, own)
}

func (s *sandbox) jobSpec(t training) string {
	return fmt.Sprintf("{parallelism: %d, completions: %[1]d, backoffLimit: %d, template: {spec: %s}}", t.size, t.retries, s.gpuPod("c", cmp.Or(t.gpus, 1), "restartPolicy: Never, "+t.pod))
}

func (s *sandbox) training(t training) *unstructured.Unstructured {
	return s.manifest(`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: %s},
  spec: {failurePolicy: {maxRestarts: 100}, replicatedJobs: [{name: w, replicas: %d, template: {spec: %s}}]}}`, cmp.Or(t.name, "train"), cmp.Or(t.replicas, 1), s.jobSpec(t))
}

// submitterRights returns the config of a user with the rights that package submit says it needs.
func (s *sandbox) submitterRights() *rest.Config {
	if s.submitterConfig == nil {
		s.submitterConfig = s.userWith("submitter", submit.NamespaceRights(), submit.ClusterRights())
	}
	return s.submitterConfig
}

func (s *sandbox) submitter(options submit.Options) *submit.Submitter {
	submitter := must(submit.New(s.submitterRights(), options))
	s.Cleanup(submitter.Close)
	return submitter
}

// follower is a call of Follow in the background.
type follower struct {
	// wait returns the call's error once it has ended.
	wait func() error
	lock sync.Mutex
	last submit.Event
}

func (f *follower) event() submit.Event {
	f.lock.Lock()
	defer f.lock.Unlock()
	return f.last
}

func (s *sandbox) follow(obj *unstructured.Unstructured, colocation gang.ColocationBuilder) *follower {
	return s.followWith(s.submitter(submit.Options{}), obj, colocation)
}

func (s *sandbox) followWith(submitter *submit.Submitter, obj *unstructured.Unstructured, colocation gang.ColocationBuilder) *follower {
	ctx, cancel := context.WithTimeout(s.Context(), 3*patience)
	f, ended := new(follower), make(chan error, 1)
	job := submit.Job{Object: obj, Colocation: must(colocation.Build()), StuckAfter: stuckAfter, OnEvent: func(event submit.Event) {
		s.Logf("%s %s: %s %v", time.Now().Format("04:05.0"), obj.GetName(), event, event.Findings)
		f.lock.Lock()
		defer f.lock.Unlock()
		f.last = event
	}}
	go func() {
		err := submitter.Follow(ctx, job)
		if ctx.Err() == nil {
			s.Logf("%s has ended: %v", obj.GetName(), err)
		}
		ended <- err
	}()
	f.wait = sync.OnceValue(func() error { return <-ended })
	s.Cleanup(func() {
		cancel()
		_ = f.wait()
	})
	return f
}

func (s *sandbox) awaitState(f *follower, state gang.State, message string) submit.Event {
	s.Helper()
	var event submit.Event
	s.eventually(func(c assert.TestingT) {
		event = f.event()
		assert.Equal(c, state, event.State)
		assert.Contains(c, event.Message, message)
	})
	return event
}

// colocated creates the control: a job with colocation alone.
func (s *sandbox) colocated(obj *unstructured.Unstructured, colocation gang.ColocationBuilder) {
	must(gang.Apply(obj, must(colocation.Build()), berth.Options{}))
	s.create(obj)
}

// racksOf returns, for each Job or Kubeflow job with the prefix, the racks of its pods that have not ended, with "-" for one that has no node. The list is sorted.
func (s *sandbox) racksOf(prefix string) (all []string) {
	groups := map[string][]string{}
	for _, pod := range s.pods(nil) {
		name := cmp.Or(pod.Labels[jobNameLabel], pod.Labels[workload.KubeflowJobLabel])
		if name == "" || !strings.HasPrefix(name, prefix) || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded {
			continue
		}
		rack, _, _ := strings.Cut(strings.TrimPrefix(pod.Spec.NodeName, s.pool+"-"), "-")
		groups[name] = append(groups[name], cmp.Or(rack, "-"))
	}
	for _, racks := range groups {
		slices.Sort(racks)
		all = append(all, strings.Join(racks, " "))
	}
	slices.Sort(all)
	return all
}

func (s *sandbox) awaitRacks(prefix string, want ...string) {
	s.Helper()
	s.eventually(func(c assert.TestingT) { assert.Equal(c, want, s.racksOf(prefix)) })
}

func (s *sandbox) holdsRacks(prefix string, want ...string) {
	s.Helper()
	s.holds(func(c assert.TestingT) { assert.Equal(c, want, s.racksOf(prefix)) })
}

func (s *sandbox) podsOn(node string) []corev1.Pod {
	return slices.DeleteFunc(s.pods(nil), func(pod corev1.Pod) bool { return pod.Spec.NodeName != s.pool+"-"+node })
}

func (s *sandbox) nodeNamed(name string) *corev1.Node { return plane.Node(s.pool+"-"+name, 0, 0, nil) }

func (s *sandbox) endPod(pod *corev1.Pod, phase corev1.PodPhase) {
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status":{"phase":%q}}`, phase))
	require.NoError(s, client.IgnoreNotFound(kube.Status().Patch(s.Context(), pod, patch)))
}

// loseNodes deletes them, and then their pods, as the collector of pods does.
func (s *sandbox) loseNodes(names ...string) {
	for _, name := range names {
		require.NoError(s, kube.Delete(s.Context(), s.nodeNamed(name)))
	}
	s.collectPodsOn(names...)
}

func (s *sandbox) collectPodsOn(nodes ...string) {
	var list corev1.PodList
	require.NoError(s, kube.List(s.Context(), &list, client.InNamespace(s.namespace)))
	for _, pod := range list.Items {
		if slices.Contains(nodes, strings.TrimPrefix(pod.Spec.NodeName, s.pool+"-")) {
			s.endPod(&pod, corev1.PodFailed)
			require.NoError(s, client.IgnoreNotFound(kube.Delete(s.Context(), &pod, client.GracePeriodSeconds(0))))
		}
	}
}

// silenceNode makes one unreachable. Its pods are evicted, and stay Terminating.
func (s *sandbox) silenceNode(name string) {
	merge := func(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }
	require.NoError(s, kube.Status().Patch(s.Context(), s.nodeNamed(name), merge(`{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`)))
	require.NoError(s, kube.Patch(s.Context(), s.nodeNamed(name), merge(`{"spec":{"taints":[{"key":"node.kubernetes.io/unreachable","effect":"NoSchedule"}]}}`)))
	for _, pod := range s.podsOn(name) {
		require.NoError(s, kube.Patch(s.Context(), &pod, merge(`{"metadata":{"annotations":{"`+plane.ExitAfter+`":"1h"}}}`)))
		require.NoError(s, kube.Delete(s.Context(), &pod))
	}
}

// complete lets the pods of a job succeed.
func (s *sandbox) complete(prefix string) {
	for _, pod := range s.pods(nil) {
		if strings.HasPrefix(pod.Name, prefix) {
			s.eventually(func(c assert.TestingT) { assert.True(c, isReady(stored(s, &pod))) })
			s.endPod(&pod, corev1.PodSucceeded)
		}
	}
}

func (s *sandbox) isAbsent(obj *unstructured.Unstructured) bool {
	err := kube.Get(s.Context(), client.ObjectKeyFromObject(obj), obj.DeepCopy())
	require.NoError(s, client.IgnoreNotFound(err))
	return err != nil
}
