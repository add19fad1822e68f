package main

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/podcost"
)

// turnover returns the work of one rollout step on the nodes: the room for 16 new pods, while 16 old
// ones go in any order. If spread, the pods are kept even over the blocks, and to one a node.
func (c *cluster) turnover(spread bool) work {
	const replicas, service = 16, "serving.knative.dev/service"
	var questions []turnover.Question
	withOld := *c
	for i := 0; len(withOld.pods) < len(c.pods)+replicas; i += 37 {
		if node := &c.nodes[i]; !node.Status.Allocatable.Name(gpu, "").IsZero() {
			withOld.pods = append(withOld.pods, corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("old-", i), Namespace: "ml", Labels: map[string]string{service: "m", "app": "m-00001"}},
				Spec:       corev1.PodSpec{NodeName: node.Name, Containers: []corev1.Container{{Resources: withOneGPU(8, 16)}}},
			})
		}
	}
	for _, member := range c.requests() {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Labels: map[string]string{service: "m", "app": "m-00002"}}, Spec: member.Template.Spec}
		if own := (&metav1.LabelSelector{MatchLabels: map[string]string{"app": "m-00002"}}); spread {
			pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: "block", MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: own}}
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: own}},
			}}
		}
		question := turnover.Question{Pod: podcost.PodOf(pod), Own: []fit.Pods{{Key: service, Value: "m", Namespace: "ml"}}, Keep: replicas, Want: replicas}
		for i := range replicas {
			question.Old = append(question.Old, podcost.PodOf(&withOld.pods[len(c.pods)+i]))
		}
		questions = append(questions, question)
	}
	room := snapshot.Snapshot(withOld.snapshot())
	answer := turnover.OfPods(&room, questions[0])
	agree(len(answer.Pods) == replicas+1 && answer.Pods[replicas] >= replicas && !answer.Inexact, "whether there is room")
	return func(turn int) { keptSum += int64(turnover.OfPods(&room, questions[turn%len(questions)]).Pods[0]) }
}
