package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	jobset "sigs.k8s.io/jobset/api/jobset/v1alpha2"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
)

const (
	jobSetLabel  = "jobset.sigs.k8s.io/jobset-name"
	attemptLabel = "jobset.sigs.k8s.io/restart-attempt"
)

// job is one replicated job.
type job struct {
	name                       string
	replicas, size, gpus, cpus int
	spec                       string
}

func (s *sandbox) jobSet(name string, jobs ...job) *jobset.JobSet {
	var list []string
	for _, j := range jobs {
		list = append(list, fmt.Sprintf(`{name: %s, replicas: %d, template: {spec: {parallelism: %d, completions: %[3]d, backoffLimit: 0, template: {spec: {restartPolicy: Never,
  containers: [{name: c, image: example.com/train, resources: {requests: {cpu: %d}, limits: {nvidia.com/gpu: %d}}}], %s}}}}}`, j.name, j.replicas, j.size, j.cpus, j.gpus, j.spec))
	}
	return parse[jobset.JobSet](s, "apiVersion: jobset.x-k8s.io/v1alpha2\nkind: JobSet\nmetadata: {name: %s}\nspec: {failurePolicy: {maxRestarts: 3}, replicatedJobs: [%s]}", name, strings.Join(list, ", "))
}

func (s *sandbox) colocate(jobSet *jobset.JobSet, builder gang.ColocationBuilder) {
	s.Helper()
	// Applied without a namespace, the terms cannot be literal.
	namespace := jobSet.Namespace
	if strings.HasSuffix(jobSet.Name, "-anywhere") {
		jobSet.Namespace = ""
	}
	_, err := gang.Apply(jobSet, must(builder.Build()), berth.Options{})
	require.NoError(s, err)
	jobSet.Namespace = namespace
	s.create(jobSet)
}

// addRacks adds two nodes of so many GPUs to each rack. A rack's first letter is its zone.
func (s *sandbox) addRacks(gpus int64, racks ...string) *sandbox {
	for _, rack := range racks {
		s.addNode(rack+"-1", 64, gpus, rack, rack[:1])
		s.addNode(rack+"-2", 64, gpus, rack, rack[:1])
	}
	return s
}

// layout returns, for each Job, where its pods are: a prefix of each node's short name, or "" if Pending.
type layout map[string]map[string]int

func (s *sandbox) layout(attempt string, prefix int) layout {
	found := layout{}
	for _, pod := range s.pods(map[string]string{attemptLabel: attempt}) {
		name, node := pod.Labels["batch.kubernetes.io/job-name"], strings.TrimPrefix(pod.Spec.NodeName, s.pool+"-")
		if found[name] == nil {
			found[name] = map[string]int{}
		}
		found[name][node[:min(prefix, len(node))]]++
	}
	return found
}

const byZone, byRack, byNode = 1, 2, 99

// summary returns the Jobs that are whole in one domain, those that wait whole, and how many domains are in use.
func (l layout) summary(size int) (whole, waiting, domains int) {
	used := map[string]bool{}
	for _, where := range l {
		for domain, pods := range where {
			switch {
			case domain == "" && pods == size:
				waiting++
			case pods == size:
				whole++
			}
			used[domain] = true
		}
	}
	delete(used, "")
	return whole, waiting, len(used)
}

func (s *sandbox) restart() {
	for _, pod := range s.pods(nil) {
		if isReady(&pod) {
			require.NoError(s, kube.Status().Patch(s.Context(), &pod, client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Failed"}}`))))
			return
		}
	}
	s.Fatal("no pod is ready to fail")
}

func TestColocationModes(t *testing.T) {
	t.Parallel()
	workers := job{name: "w", replicas: 3, size: 2, gpus: 1}
	summary := func(prefix, whole, waiting int, domains ...int) func(*sandbox, assert.TestingT, string) {
		return func(s *sandbox, c assert.TestingT, attempt string) {
			found := s.layout(attempt, prefix)
			haveWhole, haveWaiting, haveDomains := found.summary(2)
			assert.Equal(c, [2]int{whole, waiting}, [2]int{haveWhole, haveWaiting}, "%v", found)
			assert.Contains(c, domains, haveDomains, "%v", found)
		}
	}
	for name, tc := range map[string]struct {
		builder gang.ColocationBuilder
		racks   []string
		jobs    []job
		check   func(s *sandbox, c assert.TestingT, attempt string)
	}{
		"shared":                {gang.Colocate("rack"), []string{"xa", "xb"}, []job{workers}, summary(byRack, 3, 0, 1, 2)},
		"exclusive":             {gang.Colocate("rack").Exclusive(), []string{"xa", "xb"}, []job{workers}, summary(byRack, 2, 1, 2)},
		"exclusive, literal":    {gang.Colocate("rack").Exclusive(), []string{"xa", "xb"}, []job{{"a", 1, 2, 1, 0, ""}, {"b", 1, 2, 1, 0, ""}, {"c", 1, 2, 1, 0, ""}}, summary(byRack, 2, 1, 2)},
		"exclusive, annotation": {gang.Colocate("rack").ExclusiveByAnnotation(), []string{"xa", "xb", "xc"}, []job{workers}, summary(byRack, 3, 0, 3)},
		"best effort":           {gang.Colocate("rack").Exclusive().BestEffort(), []string{"xa", "xb"}, []job{workers}, summary(byZone, 3, 0, 1)},
		"hierarchy":             {gang.Colocate("rack").Within("zone"), []string{"xa", "xb", "ya", "yb"}, []job{workers}, summary(byRack, 3, 0, 1, 2, 3)},
		"whole JobSet":          {gang.Colocate("rack").WholeJobSet(), []string{"xa", "xb", "xc"}, []job{{"w", 2, 2, 1, 0, ""}, {"d", 1, 2, 0, 1, ""}}, summary(byRack, 3, 0, 1)},
		"hierarchy, wider than a rack": {gang.Colocate("rack").Within("zone"), []string{"xa", "xb", "ya", "yb"}, []job{{"w", 1, 4, 4, 0, ""}},
			func(s *sandbox, c assert.TestingT, attempt string) {
				whole, _, _ := s.layout(attempt, byZone).summary(4)
				_, _, racks := s.layout(attempt, byRack).summary(4)
				assert.Equal(c, [2]int{1, 2}, [2]int{whole, racks})
			}},
		"one pod a node": {gang.Colocate("rack").OnePodPerNode(), []string{"xa"}, []job{{"w", 1, 3, 0, 0, ""}},
			func(s *sandbox, c assert.TestingT, attempt string) {
				assert.Equal(c, layout{"train-w-0": {"xa-1": 1, "xa-2": 1, "": 1}}, s.layout(attempt, byNode))
			}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t).addRacks(4, tc.racks...)
			s.colocate(s.jobSet("train", tc.jobs...), tc.builder)
			s.holds(func(c assert.TestingT) { tc.check(s, c, "0") })
			s.restart()
			s.holds(func(c assert.TestingT) { tc.check(s, c, "1") })
		})
	}
}

func TestExclusiveAcrossNamespaces(t *testing.T) {
	t.Parallel()
	for scope, builder := range map[string]gang.ColocationBuilder{"job": gang.Colocate("rack").Exclusive(), "whole": gang.Colocate("rack").Exclusive().WholeJobSet()} {
		for _, name := range []string{"train", "train-anywhere"} {
			t.Run(scope+" "+name, func(t *testing.T) {
				first := newSandbox(t).addRacks(4, "xa")
				second := first.neighbour()
				first.colocate(first.jobSet(name, job{"w", 1, 2, 1, 0, ""}), builder)
				first.awaitReady(2, nil)
				// A namesake that asks for nothing is kept out too, until there is another rack.
				second.create(second.jobSet(name, job{"w", 1, 2, 1, 0, ""}))
				second.holds(func(c assert.TestingT) { assert.Equal(c, map[string]int{"": 2}, second.perNode(second.pods(nil))) })
				first.addNode("xb-1", 64, 4, "xb", "x")
				assert.Equal(t, map[string]int{"xb-1": 2}, second.perNode(second.awaitReady(2, nil)))
				first.restart()
				first.eventually(func(c assert.TestingT) { assert.Equal(c, layout{name + "-w-0": {"xa": 2}}, first.layout("1", byRack)) })
			})
		}
	}
}

func TestExclusiveAgainstASelector(t *testing.T) {
	s := newSandbox(t).addRacks(4, "xa")
	s.addNode("xb-1", 4, 4, "xb", "x")
	other := s.neighbour()
	for name, node := range map[string]string{"noisy": "xa-1", "quiet": "xb-1"} {
		other.create(parse[corev1.Pod](other, "metadata: {name: %s, labels: {kind: %[1]s}}\nspec: {nodeName: %s, containers: [{name: c, image: example.com/c}]}", name, s.pool+"-"+node))
	}
	other.awaitReady(2, nil)
	s.colocate(s.jobSet("train", job{"w", 2, 2, 1, 1, ""}),
		gang.Colocate("rack").ExclusiveAgainst(metav1.LabelSelector{MatchLabels: map[string]string{"kind": "noisy"}}, &metav1.LabelSelector{}))
	want := layout{"train-w-0": {"xb": 2}, "train-w-1": {"xb": 2}}
	s.eventually(func(c assert.TestingT) { assert.Equal(c, want, s.layout("0", byRack)) })
	s.awaitReady(4, nil)
	s.restart()
	s.eventually(func(c assert.TestingT) { assert.Equal(c, want, s.layout("1", byRack)) })
}
