package turnover

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/podcost"
)

// readVolumes counts how the pods share their claims. Where those can be used at all, the view has counted.
func (t *turnover) readVolumes() {
	for _, mount := range t.view.Storage.MountsOf(t.Pod.Namespace, &t.Pod.Spec) {
		uses := func(pod podcost.Pod) bool { return volume.Uses(&pod.Spec, mount.Claim) }
		runsWith := func(pod podcost.Pod) bool { return uses(pod) && pod.Status.Phase == corev1.PodRunning }
		proven := t.nodesOf(slices.Concat(t.Old, t.New), runsWith)
		if !mount.Unread || !t.isProven(&mount, proven) {
			t.answer.Doubts.Add(mount.Doubts(t.Want)...)
		}
		switch {
		case mount.Never != "":
			t.neverFits = true
		case mount.Sharing == volume.OnePod:
			t.soleClaims = append(t.soleClaims, soleClaim{mount.Name(), slices.ContainsFunc(t.Old, uses), slices.ContainsFunc(t.New, uses)})
		// Pods that run on two nodes show that it attaches to more than one, whatever it says.
		case mount.Sharing == volume.OneNode && !areSeveral(proven):
			t.tighten(t.tieOf(&mount, uses))
		}
	}
}

func areSeveral(nodes []int32) bool {
	return slices.ContainsFunc(nodes, func(node int32) bool { return node != nodes[0] })
}

// isProven reports whether the nodes of the running pods settle where a claim works, although it could not be read.
func (t *turnover) isProven(mount *volume.Mount, proven []int32) bool {
	there, sum := t.near(t.takes, []string{""}, proven), 0
	if sharesWithNone := t.Recreates && t.Want == 1; sharesWithNone {
		return slices.ContainsFunc(there, func(takes int32) bool { return takes > 0 })
	}
	for node, takes := range there {
		if takes > 0 {
			sum += int(t.roomOn(int32(node), nil, 0))
		}
	}
	isShared := mount.Unshown == volume.Shared || areSeveral(proven)
	takesSecondPod := mount.Unshown != volume.OnePod || len(proven) > 1
	return takesSecondPod && slices.Equal(there, t.takes) || isShared && sum >= t.Want
}

func (t *turnover) tieOf(mount *volume.Mount, uses func(podcost.Pod) bool) tie {
	attached := tie{
		name: mount.Name() + " is attached to another node", keys: []string{""}, anchorsItself: true, unenforced: true, unlucky: mount.MayBeSplit(),
		lasting: t.view.NodesUsing(t.Pod.Namespace, mount.Claim), leaving: t.nodesOf(t.Old, uses),
	}
	// A new pod that has been bound elsewhere is still waiting for the volume.
	if attached.isLoose() {
		attached.lasting = t.nodesOf(t.New, uses)
	}
	return attached
}

// soleClaim is one that a single pod can use.
type soleClaim struct {
	name               string
	ofOldPod, ofNewPod bool
}

// most returns how many more new pods it allows beside so many old ones.
func (c *soleClaim) most(oldPods int) int {
	if c.ofNewPod || c.ofOldPod && oldPods > 0 {
		return 0
	}
	return 1
}
