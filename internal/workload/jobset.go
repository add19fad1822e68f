package workload

import (
	"crypto/sha1"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
)

// JobSet has a template for each replicated job, whose groups are its Jobs.
var JobSet = &Kind{
	Kind:       object.Kind{APIVersion: "jobset.x-k8s.io/v1alpha2", Name: "JobSet", GoPackage: "api/jobset/v1alpha2"},
	hasGroups:  true,
	OwnerLabel: JobSetNameLabel, RoleLabel: ReplicatedJobLabel,
	templates: jobSetTemplates, place: jobSetPlace, shape: revisionShape, Frozen: "replicatedJobs", addedClaims: jobSetClaims,
	besidePods: besideJobSetPods,
	// Its pods have a Job's name, which is all that a budget needs to leave them out.
	lastingLabels: func(t Template) map[string]string {
		return labels.Merge(t.Labels(), labels.Set{batchv1.JobNameLabel: t.Doc().Name()})
	},
	Controller: &Controller{
		Name: "JobSet", Adds: func(key string) bool { return strings.HasPrefix(key, JobSetPrefix) }, GroupKey: JobKeyLabel, IndexKey: JobIndexLabel,
	},
	Batch: &Batch{Suspend: []string{"suspend"}, Succeeded: "Completed", Unfinished: jobSetUnfinished, JobsLabel: JobSetNameLabel, PlaceOfJob: placeInJobSet, JobPerGroup: true},
}

// The labels on every JobSet pod, and JobSet's own annotations for exclusive placement.
const (
	JobSetPrefix        = "jobset.sigs.k8s.io/"
	JobSetNameLabel     = JobSetPrefix + "jobset-name"
	JobSetUIDLabel      = JobSetPrefix + "jobset-uid"
	ReplicatedJobLabel  = JobSetPrefix + "replicatedjob-name"
	JobIndexLabel       = JobSetPrefix + "job-index"
	JobKeyLabel         = JobSetPrefix + "job-key"
	RestartAttemptLabel = JobSetPrefix + "restart-attempt"

	ExclusiveAnnotation    = "alpha.jobset.sigs.k8s.io/exclusive-topology"
	NodeSelectorAnnotation = "alpha.jobset.sigs.k8s.io/node-selector"
)

// MaxReplicatedJobs is more than fit into the 3 MiB that the API server takes, once Berth has written to them.
const MaxReplicatedJobs = 10_000

// JobKey returns the value of JobKeyLabel.
func JobKey(namespace, job string) string {
	sum := sha1.Sum([]byte(namespace + "/" + job))
	return hex.EncodeToString(sum[:])
}

func jobSetTemplates(w *Workload, _ berth.Options) (templates []Template) {
	if w.Field("metadata", "generateName").Text() == "" {
		w.Field("metadata", "name").Require("")
	}
	list, listed := w.Field("spec", "replicatedJobs"), map[string]bool{}
	inOrder := w.Field("spec", "startupPolicy", "startupPolicyOrder").Text() == "InOrder"
	entries := list.Items()
	if len(entries) > MaxReplicatedJobs {
		w.Fail(field.TooMany(list.Path(), len(entries), MaxReplicatedJobs))
		return nil
	}
	for i, entry := range entries {
		t := replicatedJob(entry, listed)
		if listed[t.Role] {
			w.Fail(field.Duplicate(entry.Field("name").Path(), t.Role))
		}
		if inOrder && i > 0 {
			t.Job.After = append(t.Job.After, templates[i-1].Role)
		}
		templates, listed[t.Role] = append(templates, t), true
	}
	if len(templates) == 0 {
		w.Fail(field.Required(list.Path(), ""))
	}
	return templates
}

func replicatedJob(entry object.Node, earlier map[string]bool) Template {
	spec := entry.Field("template", "spec")
	t := jobTemplate(spec, spec.Field("completionMode").Text() != "NonIndexed")
	t.Role, t.Entry, t.Groups = entry.Field("name").Text(), entry, entry.Field("replicas").Int(1)
	metadata := entry.Field("template", "metadata")
	t.Group = &Group{
		Name: t.Role, Key: JobSetNameLabel, Value: entry.Doc().Name(), RoleKey: ReplicatedJobLabel, Role: t.Role, GroupKey: JobKeyLabel,
		Size: t.Size, ExclusiveAnnotation: ExclusiveAnnotation, OwnMetadata: &metadata,
	}
	job := t.Job
	job.InJobs = true
	if job.Indexed && spec.Field("parallelism").Exists() {
		spec.Field("completions").Require("JobSet makes its Jobs Indexed, and cannot create one that has parallelism but no completions")
	}
	for _, dependency := range entry.Field("dependsOn").Items() {
		name := dependency.Field("name")
		job.After = append(job.After, name.Text())
		if !earlier[name.Text()] {
			name.Reject("must name a replicated job that is listed before this one")
		}
		if dependency.Field("status").Text() == "Complete" {
			job.AfterDone = append(job.AfterDone, name.Text())
		}
	}
	return t
}

func jobSetUnfinished(w *Workload) map[string]int {
	succeeded, unfinished := map[string]int{}, map[string]int{}
	for _, status := range w.Field("status", "replicatedJobsStatus").Items() {
		succeeded[status.Field("name").Text()] = status.Field("succeeded").Int(0)
	}
	for _, t := range w.Templates {
		unfinished[t.Role] = max(t.Groups-succeeded[t.Role], 0) * t.Size
	}
	return unfinished
}

// WholeRoles returns those of a running JobSet each of whose pods is ready or has succeeded.
func (w *Workload) WholeRoles() map[string]bool {
	statuses := w.Field("status", "replicatedJobsStatus").Items()
	if len(statuses) == 0 || w.IsSuspended() {
		return nil
	}
	landed, whole := map[string]int{}, map[string]bool{}
	for _, status := range statuses {
		landed[status.Field("name").Text()] = status.Field("ready").Int(0) + status.Field("succeeded").Int(0)
	}
	for _, t := range w.Templates {
		whole[t.Role] = landed[t.Role] >= t.Groups
	}
	return whole
}

func placeInJobSet(job *object.Doc) (role string, index int) {
	index, _ = strconv.Atoi(job.Labels().Key(JobIndexLabel).Text()) // Its controller sets it.
	return job.Labels().Key(ReplicatedJobLabel).Text(), index
}

func jobSetPlace(t Template, input check.Input) (object.Node, bool) {
	switch input {
	case check.InputJobSet:
		return t.Doc().Field("metadata", "name"), true
	case check.InputNamespace:
		return t.Doc().Field("metadata", "namespace"), true
	case check.InputSize:
		return t.Entry.Field("template", "spec", "parallelism"), true
	case check.InputName, check.InputReplicas, check.InputDependsOn:
		return t.Entry.Field(string(input)), true
	}
	return object.Node{}, false
}

// jobSetClaims returns one without a name if a container mounts any of the JobSet's claims, for which the controller then adds a volume.
func jobSetClaims(t Template) []string {
	claims := sets.New[string]()
	for _, policy := range t.Doc().Field("spec", "volumeClaimPolicies").Items() {
		for _, claim := range policy.Field("templates").Items() {
			claims.Insert(claim.Field("metadata", "name").Text())
		}
	}
	if claims.Len() == 0 {
		return nil
	}
	pod := t.Pod()
	mountsAny := slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(mount corev1.VolumeMount) bool { return claims.Has(mount.Name) })
	})
	if mountsAny {
		return []string{""}
	}
	return nil
}

func besideJobSetPods(t Template) []object.Node {
	annotations, job := t.Doc().Annotations(), t.Entry.Field("template")
	return []object.Node{
		t.queueLabel(), annotations.Key(ExclusiveAnnotation), annotations.Key(NodeSelectorAnnotation),
		t.Entry.Field("replicas"), job.Field("metadata"), job.Field("spec", "parallelism"), job.Field("spec", "completions"),
	}
}
