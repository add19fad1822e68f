package gang

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

// podSetLimits has how many templates Kueue takes in one workload, and from which minor release.
var podSetLimits = [...]struct{ since, most int }{{0, 8}, {18, 10}, {19, 18}}

// checkKueueTakes refuses a team that Kueue cannot start together, or put into this queue.
func (v *view) checkKueueTakes(t *team, markers *Markers) {
	switch {
	case !t.MakesPodGroups && t.job() == nil:
		v.Forbid(field.NewPath("scheduler"), "Kueue admits the pods of Deployments one by one, so it cannot start a head and its workers together")
	case markers.colocation.built() && v.hasUsersAnnotation(t) && v.leaderGoesFirst(t):
		v.exclusiveAnnotation(t).Forbid("Kueue pins pods without looking at the affinity that this adds, so they can be stranded; use one or the other")
	case t.Surge > 0:
		v.Note(CodeMarkerCaveat, t.first().pathOf(check.InputReplicas), "Kueue up to v0.16.0-rc.0 never admits the groups that an update adds, so it hangs", "use a later Kueue, or set maxSurge to 0")
	}
	label := v.Labels().Key(kueue.QueueLabel)
	inSelector := slices.ContainsFunc(v.Templates, func(t workload.Template) bool { return t.Child.SelectsAllLabels })
	exists := v.Live != nil || v.Stored()
	switch {
	case inSelector && label.Text() != markers.queue:
		label.Forbid("KServe would put it into a Deployment's immutable selector, so the queue could never change; if that will do, write the label yourself before creating the service")
	case t.MakesPodGroups && exists && label.In(cmp.Or(v.Live, v.Doc)).Text() != markers.queue:
		label.Forbid("Kueue lets no " + t.first().pods.controller().Name + " join or change a queue once it exists; create a new one")
	}
}

// checkKueue refuses what Kueue would of the marked object.
func (v *view) checkKueue(markers *Markers) {
	colocated := markers.colocation.built()
	for _, t := range v.active() {
		if colocated {
			v.annotate(t, &markers.colocation.rules)
		}
		if !v.runsToCompletion() {
			v.checkPodSets(t.parts)
		}
	}
	if !v.runsToCompletion() {
		return
	}
	for _, t := range v.teams {
		v.checkSlices(t, colocated)
	}
	v.checkPodSets(partsOf(v.teams))
	checkJob(v.Doc, v.Kind.Batch.IsOwnJob, v.teams[0].job())
}

// slicesMix reports whether Kueue cannot tell which Job a pod is of, and so deals pods to slices in any order.
func (t *team) slicesMix() bool {
	return t.job() != nil && !t.job().Indexed && t.groups() > 1 && t.Size > 1
}

func (v *view) checkSlices(t *team, colocated bool) {
	const mixed = "without a completion index Kueue deals pods to domains whatever their Job"
	p := t.first()
	if _, sliced := p.draft.Annotations[kueue.Slice]; !sliced {
		return
	}
	switch mode := p.Entry.Field("template", "spec", "completionMode"); {
	case t.slicesMix() && colocated && t.chosen:
		mode.Reject(mixed + "; make it Indexed, or split the replicated job")
	case t.slicesMix():
		mode.Note(CodeMarkerCaveat, mixed, "make it Indexed")
	case t.job().Completions > t.Size && t.groups() > 1:
		v.Note(CodeMarkerCaveat, p.pathOf(check.InputSize), "the Job has more completions than run at once, and Kueue may put its later pods into another Job's domain", "make parallelism and completions equal")
	}
}

// checkPodSets takes all the templates that Kueue admits at once.
func (v *view) checkPodSets(parts []*part) {
	podSets, groups := make([]kueue.PodSet, len(parts)), map[string][]kueue.PodSet{}
	for i, p := range parts {
		podSets[i] = podSetOf(&p.draft, &p.pods)
		if name, named := p.draft.Annotations[kueue.GroupName]; named {
			groups[name] = append(groups[name], podSets[i])
		}
	}
	for i, p := range parts {
		problems := podSets[i].Check()
		if isJob := v.runsToCompletion() && v.Kind.Batch.IsOwnJob; !isJob { // Kueue lets a Job be a group of one.
			problems = append(problems, podSets[i].CheckGroup(groups[p.draft.Annotations[kueue.GroupName]])...)
		}
		v.Fail(problems...)
		if podSets[i].First(kueue.Layers) != "" {
			v.needKueue(19, p.Annotation(kueue.Layers), "ask for one level of slices")
		}
		if podSets[i].First(kueue.GroupName) != "" && podSets[i].First(kueue.Slice, kueue.SliceSize, kueue.Layers) != "" {
			v.needKueue(20, p.Annotation(kueue.GroupName), "ask for a group or for slices, not both")
		}
	}
	v.checkPodSetCount(len(parts))
}

func (v *view) checkPodSetCount(count int) {
	list := v.Field("spec", "replicatedJobs")
	for i, limit := range podSetLimits {
		if count <= limit.most {
			if i > 0 {
				v.needKueue(limit.since, list, fmt.Sprintf("use no more than %d replicated jobs", podSetLimits[i-1].most))
			}
			return
		}
	}
	list.Forbid(fmt.Sprintf("Kueue admits no workload of more than %d replicated jobs", podSetLimits[len(podSetLimits)-1].most))
}

// needKueue refuses what the stated release does not take. If none is stated, it is a finding.
func (v *view) needKueue(minor int, node object.Node, cure string) {
	message := fmt.Sprintf("Kueue refuses it before v0.%d", minor)
	switch version := v.options.Cluster.Kueue; {
	case version.Before(0, minor):
		node.Forbid(message + "; " + cure)
	case version == berth.Version{}:
		node.Note(CodeMarkerCaveat, message, cure+", or give the cluster's version of Kueue")
	}
}

func checkJob(doc *object.Doc, plain bool, job *workload.Completion) {
	if label := doc.Labels().Key(kueue.Prefix + "max-exec-time-seconds"); label.Exists() {
		if seconds, _ := strconv.Atoi(label.Text()); seconds < 1 {
			label.Reject("must be a number above 0")
		}
	}
	if label := doc.Labels().Key(kueue.Prefix + "prebuilt-workload-name"); label.Exists() {
		doc.Fail(check.Each(label.Path(), label.Text(), validation.IsDNS1123Subdomain(label.Text()))...)
	}
	if partial := doc.Annotations().Key(kueue.Prefix + "job-min-parallelism"); plain && partial.Exists() {
		partial.Forbid("it lets Kueue start a part of the gang")
	}
	if equal := doc.Annotations().Key(kueue.Prefix + "job-completions-equal-parallelism"); plain && equal.Exists() {
		if on, err := strconv.ParseBool(equal.Text()); err != nil || on && (!job.Indexed || job.Completions != doc.Field("spec", "parallelism").Int(1)) {
			equal.Reject("must be false, or true on an Indexed Job with as many completions as parallelism")
		}
	}
}
