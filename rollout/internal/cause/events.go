package cause

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/rollout/internal/listed"
)

// The reasons of the events that tell what a pod's status does not.
const (
	claimFailure  = "FailedResourceClaimCreation"
	attachFailure = "FailedAttachVolume"
	attached      = "SuccessfulAttachVolume"
	// These are the cluster autoscaler's, and Karpenter's.
	scaleUp, noScaleUp, failedScaleUp = "TriggeredScaleUp", "NotTriggerScaleUp", "FailedScaleUp"
	nominated                         = "Nominated"
)

// EventSelector leaves out the events that every pod has. A selector cannot list the wanted reasons.
const EventSelector = "involvedObject.kind=Pod,reason!=Scheduled,reason!=FailedScheduling,reason!=Pulling,reason!=Pulled," +
	"reason!=Created,reason!=Started,reason!=Unhealthy,reason!=BackOff,reason!=Killing"

// Events has those of each object's name, the oldest first.
type Events map[string][]corev1.Event

// EventsIn reads the listed ones.
func EventsIn(seen *listed.Objects) Events {
	events := Events{}
	for _, doc := range seen.Labelled(listed.Event, nil) {
		event := object.Get[corev1.Event](doc.Field())
		events[event.InvolvedObject.Name] = append(events[event.InvolvedObject.Name], event)
	}
	for _, list := range events {
		slices.SortStableFunc(list, func(a, b corev1.Event) int { return timeOf(&a).Compare(timeOf(&b)) })
	}
	return events
}

func timeOf(event *corev1.Event) time.Time {
	if event.LastTimestamp.IsZero() {
		return event.EventTime.Time
	}
	return event.LastTimestamp.Time
}

// last returns a pod's latest event with any of the reasons. A StatefulSet's earlier pod of that name is another.
func (e Events) last(pod *corev1.Pod, reasons ...string) (last corev1.Event, found bool) {
	for _, event := range e[pod.Name] {
		uid := event.InvolvedObject.UID
		if slices.Contains(reasons, event.Reason) && (uid == "" || uid == pod.UID) {
			last, found = event, true
		}
	}
	return last, found
}

// Since returns the messages of an object's events that came after a time, the oldest first.
func (e Events) Since(obj *object.Doc, since time.Time) (messages []string) {
	for _, event := range e[obj.Name()] {
		if string(event.InvolvedObject.UID) == obj.Field("metadata", "uid").Text() && timeOf(&event).After(since) {
			messages = append(messages, event.Message)
		}
	}
	return messages
}

// PlaceIsComing reports whether a node is being added for a pod, or others are being preempted.
func (e Events) PlaceIsComing(pod *corev1.Pod) bool {
	event, _ := e.last(pod, scaleUp, noScaleUp, failedScaleUp, nominated)
	return pod.Spec.NodeName == "" && (pod.Status.NominatedNodeName != "" || event.Reason == scaleUp || event.Reason == nominated)
}
