package owner

import (
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

// mostPodSets is how many templates Kueue v0.17 takes in one workload.
const mostPodSets = 8

// CheckKueue refuses what Kueue would. The templates are all that it admits at once, and sets their pods as marked.
func CheckKueue(markers gang.Markers, templates []workload.Template, sets []kueue.PodSet) {
	if markers.Scheduler() != gang.Kueue {
		return
	}
	byVersion := func(node object.Node, message, cure string) {
		if markers.Kueue().Before(0, 18) {
			node.Forbid(message + "; " + cure)
		} else {
			node.Note(gang.CodeMarkerCaveat, message, cure)
		}
	}
	groups := map[string][]kueue.PodSet{}
	for _, set := range sets {
		if name, named := set.Annotations[kueue.GroupName]; named {
			groups[name] = append(groups[name], set)
		}
	}
	for i, t := range templates {
		problems := sets[i].Check()
		if t.Kind != workload.Job { // Kueue lets a Job be a group of one.
			problems = append(problems, sets[i].CheckGroup(groups[sets[i].Annotations[kueue.GroupName]])...)
		}
		t.Record(nil, check.Error(problems...))
		if sets[i].First(kueue.Layers) != "" {
			byVersion(t.Annotation(kueue.Layers), "Kueue v0.17 refuses it, unless its feature gate TASMultiLayerTopology is on", "ask for one level of slices, or use a Kueue that takes more")
		}
	}
	doc := templates[0].Doc()
	if len(sets) > mostPodSets {
		byVersion(doc.Field("spec", "replicatedJobs"), fmt.Sprintf("Kueue v0.17 admits no workload of more than %d replicated jobs", mostPodSets), "use fewer, or a Kueue that takes more")
	}
	if job := templates[0].Job; job != nil {
		checkJob(doc, templates[0].Kind == workload.Job, job)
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
