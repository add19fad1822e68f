package gang

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// follower works out one turn of a job. It edits the view, and sends the difference from what was given.
type follower struct {
	*view
	submission Submission
	given      *object.Doc
	colocation Colocation
	snapshot   Snapshot
	state      standing
	pods       ownPods
	jobs       []workload.OwnedJob
	now        time.Time
	// written has the templates as the job has them, while the drafts are without pin and colocation.
	written map[*part]corev1.PodTemplateSpec
}

// ownPods are a job's. live are those that run, or are still to.
type ownPods struct{ live, exiting, succeeded []*corev1.Pod }

func follow(submission Submission, pods []corev1.Pod, snapshot Snapshot, now time.Time) (*follower, error) {
	kind, err := workload.KindOf(submission.Object, workload.Batched, "suspended and moved")
	if err != nil {
		return nil, err
	}
	doc := object.Open(new(check.Report), submission.Object, kind.Kind, nil)
	if err := doc.Err(); err != nil {
		return nil, err
	}
	given := doc.Plain()
	content, _ := given.Field().Raw().(map[string]any)
	v, colocation, err := openFor(&unstructured.Unstructured{Object: content}, submission.Colocation, submission.Options)
	if err != nil {
		return nil, err
	}
	if !colocation.built() {
		return nil, check.Unbuilt("colocation")
	}
	if snapshot.room().Keys() == nil {
		return nil, errNoSnapshot()
	}
	v.Field("metadata", "name").Require("a job is found again by its name, so generateName cannot be used")
	if !v.allChosen() {
		v.Forbid(field.NewPath("options", "Roles"), "a job is suspended as a whole, so all its roles are placed")
	}
	f := &follower{view: v, submission: submission, given: given.Reopen(v.Report), colocation: colocation, snapshot: snapshot, now: now}
	if v.Stored() {
		if !kind.Batch.StartsOver {
			v.leaveOutFinished()
		}
		f.state, f.jobs, f.pods = v.standing(), v.OwnedJobs(), v.ownPodsAmong(pods)
	}
	return f, v.Err()
}

func (v *view) ownPodsAmong(pods []corev1.Pod) (own ownPods) {
	namespace, group := v.Namespace(), v.teams[0].Group
	for i := range pods {
		switch pod := &pods[i]; {
		case pod.Namespace != namespace || pod.Labels[group.Key] != group.Value:
		case pod.Status.Phase == corev1.PodSucceeded:
			own.succeeded = append(own.succeeded, pod)
		case podcost.Finished(pod):
		case pod.DeletionTimestamp != nil:
			own.exiting = append(own.exiting, pod)
		default:
			own.live = append(own.live, pod)
		}
	}
	slices.SortFunc(own.live, byName)
	slices.SortFunc(own.exiting, byName)
	return own
}

func byName(a, b *corev1.Pod) int { return cmp.Compare(a.Name, b.Name) }

func (v *view) roleOf(pod *corev1.Pod) string { return pod.Labels[v.Kind.RoleLabel] }

func (v *view) countByRole(pods []*corev1.Pod) map[string]int {
	counts := map[string]int{}
	for _, pod := range pods {
		counts[v.roleOf(pod)]++
	}
	return counts
}

// hasClock is false for [Retry], whose host decides how long to wait.
func (f *follower) hasClock() bool { return f.submission.StuckAfter > 0 }

func (v *view) queueLabel() object.Node { return v.Labels().Key(kueue.QueueLabel) }

// schedulerField returns the field that gives the job to a queue or to another scheduler, if one does.
func (v *view) schedulerField() (object.Node, bool) {
	for _, node := range []object.Node{v.queueLabel(), v.Field("spec", "runPolicy", "schedulingPolicy", "queue")} {
		if node.Exists() {
			return node, true
		}
	}
	for _, p := range partsOf(v.teams) {
		if cmp.Or(p.draft.Spec.SchedulerName, corev1.DefaultSchedulerName) != corev1.DefaultSchedulerName {
			return p.Spec.Field("schedulerName"), true
		}
		if p.isInGang() {
			return p.Meta, true
		}
	}
	return object.Node{}, false
}

// whyLeftAlone returns why the job is neither pinned nor moved, or "".
func (f *follower) whyLeftAlone() (_ object.Node, why string) {
	if node, found := f.schedulerField(); found {
		return node, "a queue or another scheduler decides where the pods go"
	}
	parts := partsOf(f.active())
	for i, m := range f.asMade(parts) {
		if m.hasDevicesOnlyByClaim() {
			return parts[i].Spec.Field("resourceClaims"), claimedDevices
		}
	}
	return f.rulesOutPin()
}

// setAside keeps the templates as they are written, and leaves the drafts fit to be placed anywhere.
func (f *follower) setAside() error {
	f.written = map[*part]corev1.PodTemplateSpec{}
	for _, p := range partsOf(f.active()) {
		f.written[p] = p.draft
		f.checkColocationIsTheSame(p)
	}
	return f.unpin(f.colocation)
}

// checkColocationIsTheSame refuses to move a job by other rules than its terms, which cannot change.
func (f *follower) checkColocationIsTheSame(p *part) {
	key := pinOf(&p.draft).SoleKey
	digests := record.Peek[[]string](p.draft.Annotations, record.Colocation) // Reset reports a bad record.
	for _, term := range fit.AttractingTerms(&p.draft.Spec) {
		if slices.Contains(digests, termDigest("podAffinity", term)) {
			key = term.TopologyKey
		}
	}
	if key != "" && key != f.colocation.rules.RequiredKey() {
		f.Fail(field.Invalid(field.NewPath("topologyKeys"), f.colocation.rules.Keys, "the job was made to stay within one "+key+", which must be the level that the colocation requires"))
	}
}

// hold records that Berth has the job suspended. It comes after all edits to the spec.
func (f *follower) hold() {
	f.Suspend().Set(true)
	f.state.HeldAt = f.generation()
	if !f.Stored() || !reflect.DeepEqual(f.Field("spec").Raw(), f.given.Field("spec").Raw()) {
		f.state.HeldAt++
	}
	f.state.HeldAt = max(f.state.HeldAt, 1)
	f.state.Colocation = storedFormOf(&f.colocation.rules)
	f.labelAsGang()
}

// release records that it has not.
func (f *follower) release() { f.state.HeldAt, f.state.LacksQuota = 0, false }

func (f *follower) saveState() { f.Annotations().Key(record.Gang).Set(record.Encode(f.state)) }

// writes returns the write that makes the edits so far, or nothing if there are none.
func (f *follower) writes() []berth.Write {
	f.saveState()
	if !f.Stored() {
		return []berth.Write{f.Creation()}
	}
	return f.given.Patch(func(draft *object.Doc) {
		for _, node := range []object.Node{draft.Field("spec"), draft.Labels(), draft.Annotations()} {
			node.Take(f.Doc)
		}
	})
}
