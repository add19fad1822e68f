package jobsetgang

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/jobset"
	"github.com/berth/berth/internal/object"
)

var kind = object.Kind{APIVersion: "jobset.x-k8s.io/v1alpha2", Name: "JobSet", GoPackage: "api/jobset/v1alpha2"}

// view is a JobSet being edited.
type view struct {
	*object.Doc
	jobs     []*replicatedJob
	findings berth.Findings
}

// replicatedJob is one entry of spec.replicatedJobs.
type replicatedJob struct {
	node object.Node
	name string
	pods gang.Pods
	// template is the working copy, which save writes back.
	template corev1.PodTemplateSpec
	// waves means that the Job runs more pods in all than at once.
	indexed, waves, chosen bool
	// after and afterDone name the replicated jobs that must be ready, and complete, first.
	after, afterDone []string
}

func open(jobSet runtime.Object, chosen []string) (*view, error) {
	doc, err := object.Open(jobSet, kind, nil)
	if err != nil {
		return nil, err
	}
	v := &view{Doc: doc}
	v.read(chosen)
	return v, v.Err()
}

func (v *view) read(chosen []string) {
	list := v.Field("spec", "replicatedJobs")
	if v.Name() == "" && v.Field("metadata", "generateName").Text() == "" {
		v.Fail(field.Required(v.Field("metadata", "name").Path(), ""))
	}
	if len(list.Items()) == 0 {
		v.Fail(field.Required(list.Path(), ""))
	}
	inOrder := v.Field("spec", "startupPolicy", "startupPolicyOrder").Text() == "InOrder"
	v.jobs = nil
	var names []string
	for _, node := range list.Items() {
		job := v.readJob(node)
		if slices.Contains(names, job.name) {
			v.Fail(field.Duplicate(node.Field("name").Path(), job.name))
		}
		for _, dependency := range node.Field("dependsOn").Items() {
			if name := dependency.Field("name"); !slices.Contains(names, name.Text()) {
				v.Fail(field.Invalid(name.Path(), name.Text(), "must name a replicated job that is listed before this one"))
			}
		}
		if inOrder && len(names) > 0 {
			job.after = append(job.after, names[len(names)-1])
		}
		job.chosen = len(chosen) == 0 || slices.Contains(chosen, job.name)
		v.jobs, names = append(v.jobs, job), append(names, job.name)
	}
	for i, name := range chosen {
		if !slices.Contains(names, name) {
			v.Fail(field.NotSupported(field.NewPath("options", "ReplicatedJobs").Index(i), name, names))
		}
	}
}

func (v *view) readJob(node object.Node) *replicatedJob {
	job := &replicatedJob{node: node, name: node.Field("name").Text()}
	spec := node.Field("template", "spec")
	job.indexed = spec.Field("completionMode").Text() != "NonIndexed"
	parallelism := spec.Field("parallelism").Int(1)
	completions := spec.Field("completions").Int(parallelism)
	job.waves = completions > parallelism
	if job.indexed && spec.Field("parallelism").Exists() && !spec.Field("completions").Exists() {
		v.Fail(field.Required(spec.Field("completions").Path(), "JobSet makes its Jobs Indexed, and cannot create one that has parallelism but no completions"))
	}
	builder := gang.ReplicatedJob(v.Name(), job.name).Namespace(v.Namespace()).Replicas(node.Field("replicas").Int(1)).Size(min(parallelism, completions))
	if job.indexed && spec.Field("completions").Exists() {
		builder = builder.Completions(completions)
	}
	var err error
	job.pods, err = builder.Build()
	v.fail(job, err)

	template := job.templateNode()
	if !template.Field("spec").Exists() {
		v.Fail(field.Required(template.Field("spec").Path(), ""))
	}
	job.template.Labels = template.Field("metadata", "labels").Strings()
	job.template.Annotations = template.Field("metadata", "annotations").Strings()
	job.template.Spec = object.PodSpec(template.Field("spec"))
	for _, dependency := range node.Field("dependsOn").Items() {
		job.after = append(job.after, dependency.Field("name").Text())
		if dependency.Field("status").Text() == "Complete" {
			job.afterDone = append(job.afterDone, dependency.Field("name").Text())
		}
	}
	return job
}

func (j *replicatedJob) templateNode() object.Node {
	return j.node.Field("template", "spec", "template")
}

// active returns the chosen replicated jobs that have pods.
func (v *view) active() []*replicatedJob {
	return slices.DeleteFunc(slices.Clone(v.jobs), func(job *replicatedJob) bool { return !job.chosen || job.total() == 0 })
}

// allChosen reports whether the call covers every pod of the JobSet.
func (v *view) allChosen() bool {
	return !slices.ContainsFunc(v.jobs, func(job *replicatedJob) bool { return !job.chosen && job.total() > 0 })
}

func (j *replicatedJob) total() int { return j.pods.Replicas() * j.pods.Size() }

// exclusiveAnnotation returns the one of JobSet's annotations that governs the job.
func (v *view) exclusiveAnnotation(job *replicatedJob) object.Node {
	if own := job.node.Field("template", "metadata", "annotations").Key(jobset.ExclusiveAnnotation); own.Exists() {
		return own
	}
	return v.Field("metadata", "annotations").Key(jobset.ExclusiveAnnotation)
}

// leaderGoesFirst reports whether JobSet holds back a Job's pods until its first is bound.
func (v *view) leaderGoesFirst(job *replicatedJob) bool {
	strategy := func(meta object.Node) bool {
		annotations := meta.Field("annotations")
		return annotations.Key(jobset.ExclusiveAnnotation).Exists() && annotations.Key(jobset.NodeSelectorAnnotation).Exists()
	}
	return v.exclusiveAnnotation(job).Exists() && !strategy(v.Field("metadata")) && !strategy(job.node.Field("template", "metadata"))
}

// fail records an error of package gang, with its fields' places in the JobSet.
func (v *view) fail(job *replicatedJob, err error) {
	for _, problem := range check.Problems(err) {
		problem.Field = job.locate(problem.Field)
		v.Fail(problem)
	}
}

func (v *view) report(job *replicatedJob, findings ...berth.Finding) {
	for _, finding := range findings {
		finding.Field = job.locate(finding.Field)
		if !slices.Contains(v.findings, finding) {
			v.findings = append(v.findings, finding)
		}
	}
}

func (j *replicatedJob) locate(name string) string {
	switch {
	case name == "jobSet":
		return "metadata.name"
	case name == "namespace":
		return "metadata.namespace"
	case name == "name" || name == "replicas" || name == "dependsOn":
		return j.node.Field(name).Path().String()
	case name == "size":
		return j.node.Field("template", "spec", "parallelism").Path().String()
	case strings.HasPrefix(name, "spec") || strings.HasPrefix(name, "metadata."):
		return j.templateNode().Path().String() + "." + name
	}
	return name
}

// save writes back the parts of a template that package gang edits.
func (j *replicatedJob) save() {
	const required, preferred = "requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution"
	node, spec := j.templateNode(), &j.template.Spec
	node.Field("metadata", "labels").SetStrings(j.template.Labels)
	node.Field("metadata", "annotations").SetStrings(j.template.Annotations)
	node.Field("spec", "nodeSelector").SetStrings(spec.NodeSelector)
	node.Field("spec", "schedulerName").SetText(spec.SchedulerName)

	affinity, at := orZero(spec.Affinity), node.Field("spec", "affinity")
	attract, repel := orZero(affinity.PodAffinity), orZero(affinity.PodAntiAffinity)
	object.SetList(at.Field("podAffinity", required), attract.RequiredDuringSchedulingIgnoredDuringExecution)
	object.SetList(at.Field("podAffinity", preferred), attract.PreferredDuringSchedulingIgnoredDuringExecution)
	object.SetList(at.Field("podAntiAffinity", required), repel.RequiredDuringSchedulingIgnoredDuringExecution)
	object.SetList(at.Field("podAntiAffinity", preferred), repel.PreferredDuringSchedulingIgnoredDuringExecution)
	if nodes := orZero(affinity.NodeAffinity).RequiredDuringSchedulingIgnoredDuringExecution; nodes != nil {
		object.SetList(at.Field("nodeAffinity", required, "nodeSelectorTerms"), nodes.NodeSelectorTerms)
	} else {
		at.Field("nodeAffinity", required).Delete()
	}
}

func orZero[T any](pointer *T) T {
	if pointer == nil {
		var zero T
		return zero
	}
	return *pointer
}

// finish writes everything back, unless there is any problem.
func (v *view) finish() (berth.Findings, error) {
	if err := v.Err(); err != nil {
		return nil, err
	}
	for _, job := range v.jobs {
		job.save()
	}
	if v.Changed() && v.Stored() {
		v.Fail(field.Forbidden(v.Field("spec", "replicatedJobs").Path(), "cannot change once the JobSet exists; work on a new one, without uid and resourceVersion, or use Retry"))
	}
	if err := v.Commit(); err != nil {
		return nil, err
	}
	return v.findings, nil
}
