package gang

import (
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/workload"
)

// generatedLength is how many characters the API server adds to a generateName.
const generatedLength = 5

// PodsBuilder describes the pods that one template makes. Each method replaces its earlier value.
type PodsBuilder struct {
	_    [0]func()
	pods Pods
	// completions is -1 until it is given.
	completions int
}

// ReplicatedJob starts from one Job of one pod in a JobSet. The JobSet's name may
// be empty if the API server is to generate it.
func ReplicatedJob(jobSet, name string) PodsBuilder {
	return PodsBuilder{pods: Pods{key: workload.JobSetNameLabel, value: jobSet, job: name, inJobSet: true, replicas: 1, size: 1}, completions: -1}
}

// Labelled starts from one gang whose pods, and no others in their namespace,
// have this label. Gangs that are to be exclusive of each other share the key.
func Labelled(key, value string) PodsBuilder {
	return PodsBuilder{pods: Pods{key: key, value: value, replicas: 1, size: 1}, completions: -1}
}

// Namespace sets the namespace. Knowing it lets more selectors be literal.
func (b PodsBuilder) Namespace(namespace string) PodsBuilder {
	b.pods.namespace = namespace
	return b
}

// Replicas sets how many Jobs the replicated job has.
func (b PodsBuilder) Replicas(jobs int) PodsBuilder {
	b.pods.replicas = jobs
	return b
}

// Size sets how many pods of one Job run at once: the smaller of its parallelism and completions.
func (b PodsBuilder) Size(pods int) PodsBuilder {
	b.pods.size = pods
	return b
}

// Completions sets an Indexed Job's completions, so that Build checks the length of its pods' names.
func (b PodsBuilder) Completions(completions int) PodsBuilder {
	b.completions = completions
	return b
}

// Build checks the names and counts.
func (b PodsBuilder) Build() (Pods, error) {
	p := b.pods
	problems := append(check.Range("replicas", p.replicas, 0, check.MaxReplicas), check.Range("size", p.size, 0, check.MaxReplicas)...)
	if len(problems) == 0 && p.replicas*p.size > check.MaxReplicas {
		problems = append(problems, field.Invalid(field.NewPath("replicas"), p.replicas, fmt.Sprintf("makes %d pods; the limit is %d", p.replicas*p.size, check.MaxReplicas)))
	}
	if p.namespace != "" {
		problems = append(problems, check.Each(field.NewPath("namespace"), p.namespace, validation.IsDNS1123Label(p.namespace))...)
	}
	if p.inJobSet {
		problems = append(problems, b.checkNames()...)
	} else {
		problems = append(problems, check.LabelKey(field.NewPath("key"), p.key)...)
		problems = append(problems, check.LabelValue(field.NewPath("value"), p.value)...)
		problems = append(problems, check.Range("replicas", p.replicas, 1, 1)...)
	}
	if len(problems) > 0 {
		return Pods{}, check.Error(problems...)
	}
	if p.inJobSet && p.replicas == 1 && p.value != "" && p.namespace != "" {
		p.jobKey = workload.JobKey(p.namespace, p.value+"-"+p.job+"-0")
	}
	return p, nil
}

func (b PodsBuilder) checkNames() field.ErrorList {
	p := b.pods
	if p.job == "" {
		return field.ErrorList{field.Required(field.NewPath("name"), "a replicated job needs one")}
	}
	if problems := check.Each(field.NewPath("name"), p.job, validation.IsDNS1123Label(p.job)); len(problems) > 0 || p.value == "" {
		return problems
	}
	longest, what := p.value+"-"+p.job+"-"+strconv.Itoa(max(p.replicas-1, 0)), "Job"
	if b.completions >= 0 {
		longest, what = longest+"-"+strconv.Itoa(max(b.completions-1, 0))+"-xxxxx"[:1+generatedLength], "pod"
	}
	if excess := len(longest) - validation.DNS1035LabelMaxLength; excess > 0 {
		detail := fmt.Sprintf("is %d too long: the %s name %s must fit in 63 characters", excess, what, longest)
		return field.ErrorList{field.Invalid(field.NewPath("jobSet"), p.value, detail)}
	}
	return check.Each(field.NewPath("jobSet"), p.value, validation.IsDNS1035Label(longest))
}

// Pods is the identity of the pods that one template makes. It is immutable, and
// comes from [ReplicatedJob] or [Labelled].
type Pods struct {
	_ [0]func()
	// key and value are the label that the whole JobSet, or the labelled gang, has.
	key, value     string
	job, namespace string
	// jobKey is set if there is one Job and its key is known.
	jobKey         string
	inJobSet       bool
	replicas, size int
}

// Replicas returns the number of Jobs.
func (p Pods) Replicas() int { return p.replicas }

// Size returns the pods of one Job.
func (p Pods) Size() int { return p.size }

func (p *Pods) built() bool { return p.key != "" }

// named is false for a JobSet whose name the API server will generate.
func (p *Pods) named() bool { return !p.inJobSet || p.value != "" }
