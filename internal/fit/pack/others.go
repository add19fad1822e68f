package pack

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/doubt"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/fit/volume"
)

// This file counts what holds a member's pods to other pods: required affinity, and claims that they share.

// VolumeDoubts returns why a member's volumes may leave it fewer nodes than were counted.
func (f *Solver) VolumeDoubts(member int) doubt.List { return f.members[member].doubts }

// CountsAffinity reports whether a member's required affinity was counted.
func (f *Solver) CountsAffinity(member int) bool { return f.members[member].nearOthers }

// requireNearOthers counts an affinity to pods that run, and are not the gang's.
func (f *Solver) requireNearOthers(counts []int32, members []fit.Member, m *fit.Member, why *snapshot.Tally) {
	terms := fit.AttractingTerms(&m.Template.Spec)
	if len(terms) == 0 || anyMeetsAll(members, terms) {
		return
	}
	selector := f.view.SelectorOf(&metav1.ObjectMeta{Namespace: m.Pods.NamespaceOrDefault(), Labels: m.Template.Labels}, terms...)
	var anchors []int32
	f.view.EachMatch(selector, func(p snapshot.Pod) { anchors = append(anchors, p.Node) })
	// They may be yet to come, as those of an earlier stage are.
	if len(anchors) == 0 {
		return
	}
	for i := range terms {
		f.view.RequireNear(counts, terms[i].TopologyKey, anchors)
	}
	why.Note(counts, "outside the required pod affinity")
	f.nearOthers = !selector.Guessed
}

func anyMeetsAll(members []fit.Member, terms []corev1.PodAffinityTerm) bool {
	for i := range members {
		meetsAll := true
		for j := range terms {
			meetsAll = meetsAll && terms[j].LabelSelector != nil && mayMatch(&terms[j], &members[i])
		}
		if meetsAll {
			return true
		}
	}
	return false
}

// requireSharedVolumes leaves only the nodes on which all pods that mount a claim can have it.
func (f *Solver) requireSharedVolumes(counts []int32, members []fit.Member, m *fit.Member, why *snapshot.Tally) {
	namespace, volumes := m.Pods.NamespaceOrDefault(), m.Template.Spec.Volumes
	for i := range volumes {
		mount := f.view.Storage.MountOf(namespace, &volumes[i])
		if !mount.Limits() {
			continue
		}
		users := usersOf(members, mount.Claim)
		f.doubts.Add(mount.Doubts(users)...)
		switch {
		case mount.Sharing == volume.OnePod && users > 1:
			clear(counts)
			why.Note(counts, mount.Name()+" is ReadWriteOncePod, and several pods mount it")
		case mount.Sharing == volume.OneNode:
			f.requireOneNode(counts, m, &mount, users, why)
		}
	}
}

func usersOf(members []fit.Member, claim string) (pods int) {
	for i := range members {
		if m := &members[i]; volume.Uses(&m.Template.Spec, claim) {
			pods += m.Pods.Groups * m.Pods.Size
		}
	}
	return pods
}

func (f *Solver) requireOneNode(counts []int32, m *fit.Member, mount *volume.Mount, users int, why *snapshot.Tally) {
	holders := f.view.NodesUsing(m.Pods.NamespaceOrDefault(), mount.Claim)
	if users == 1 && len(holders) == 0 {
		return
	}
	first := slices.IndexFunc(counts, func(count int32) bool { return count > 0 })
	if hasChoice := slices.ContainsFunc(counts[first+1:], func(count int32) bool { return count > 0 }); hasChoice {
		f.doubts.Add(mount.MayBeSplit())
	}
	if len(holders) > 0 {
		f.view.RequireNear(counts, "", holders)
	}
	for node, count := range counts {
		if int(count) < m.Pods.Groups*m.Pods.Size {
			counts[node] = 0
		}
	}
	why.Note(counts, mount.Name()+" attaches to one node, which must hold all its pods")
}
