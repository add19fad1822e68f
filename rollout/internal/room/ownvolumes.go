package room

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/doubt"
	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/podcost"
)

// This file is for pods that each have volume claims of their own, as a StatefulSet's do. Each must go where its volumes are.

// PodVolumes is those of the pod of a name.
type PodVolumes struct {
	Pod     string
	Volumes []corev1.Volume
}

func (r *Room) isOwnVolume(v corev1.Volume) bool {
	return len(r.OwnVolumes) > 0 && slices.ContainsFunc(r.OwnVolumes[0].Volumes, func(own corev1.Volume) bool { return own.Name == v.Name })
}

func (r *Room) mountsOf(own PodVolumes) []volume.Mount {
	return r.Snapshot.Storage.MountsOf(r.Seen.Namespace, &corev1.PodSpec{Volumes: own.Volumes})
}

// countOwnVolumes lowers a count of pods that are alike by those whose volumes leave them no node.
func (r *Room) countOwnVolumes(frontier *turnover.Frontier, question turnover.Question) {
	stranded, limited := 0, 0
	for _, own := range r.OwnVolumes {
		isNamed := func(pod podcost.Pod) bool { return pod.Name == own.Pod }
		isPlaced := slices.ContainsFunc(question.New, func(pod podcost.Pod) bool { return isNamed(pod) && pod.Spec.NodeName != "" })
		if isPlaced || len(r.mountsOf(own)) == 0 {
			continue
		}
		limited++
		pod := *question.Pod.Pod
		pod.Spec.Volumes = slices.Concat(pod.Spec.Volumes, own.Volumes)
		// One pod takes the place of its namesake, at first with all others where they are.
		single := turnover.Question{Pod: podcost.Pod{Pod: &pod, PodLevel: question.Pod.PodLevel}, Own: question.Own, Want: 1, Recreates: true}
		single.Stuck = slices.Concat(question.Stuck, question.New, slices.DeleteFunc(slices.Clone(question.Old), isNamed))
		if at := slices.IndexFunc(question.Old, isNamed); at >= 0 {
			single.Old = question.Old[at : at+1]
		}
		answer := turnover.OfPods(r.Snapshot, single)
		if answer.Pods[0] > 0 {
			frontier.Doubts.Add(answer.Doubts[:min(len(answer.Doubts), mostOwnDoubts-min(limited, mostOwnDoubts))]...)
			continue
		}
		single.Stuck = question.Stuck
		if turnover.OfPods(r.Snapshot, single).Pods[0] > 0 {
			frontier.Doubts.Add(crowdedVolumes)
			continue
		}
		stranded++
		frontier.Limit, frontier.Confined = "for the pod "+own.Pod+", "+answer.Limit, frontier.Confined || answer.Confined
	}
	if limited > 1 && r.Parts[0].ChangesShape() {
		frontier.Doubts.Add(crowdedVolumes)
	}
	for k := 0; stranded > 0 && k < len(frontier.Pods); k++ {
		frontier.Pods[k], frontier.Suffices = min(frontier.Pods[k], len(r.OwnVolumes)-stranded), false
	}
}

// mostOwnDoubts keeps a doubt that holds for every pod's claim from being said for each.
const mostOwnDoubts = 3

var crowdedVolumes = doubt.Doubt{
	Direction: doubt.Smaller, Field: "volumes", Cause: "each pod must go where its own volume is, and another may take that room first",
	Cure: "free room on the nodes that have the volumes",
}

// doubtsOfOwnVolumes is countOwnVolumes for groups, in which they are not counted.
func (r *Room) doubtsOfOwnVolumes() doubt.List {
	for _, own := range r.OwnVolumes {
		for _, mount := range r.mountsOf(own) {
			if len(mount.Nodes) > 0 || mount.Never != "" || len(mount.Doubts(1)) > 0 {
				return doubt.List{crowdedVolumes}
			}
		}
	}
	return nil
}
