package gang

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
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
	return PodsBuilder{pods: Pods{id: fit.Pods{Key: workload.JobSetNameLabel, Value: jobSet, Role: name, Controller: jobSetController, Groups: 1, Size: 1}}, completions: -1}
}

// Labelled starts from one gang whose pods, and no others in their namespace,
// have this label. Gangs that are to be exclusive of each other share the key.
func Labelled(key, value string) PodsBuilder {
	return PodsBuilder{pods: Pods{id: fit.Pods{Key: key, Value: value, Groups: 1, Size: 1}}, completions: -1}
}

// InGroups starts from one group of so many pods, of a workload whose controller gives all its pods one label. groupKey is the label that
// differs from group to group, or empty if there is only ever one. The value may be empty if the API server is to generate it.
//
// The members of a fit then make their groups together, as a leader's template and its workers' do, and Size gives each one's part.
func InGroups(key, value, groupKey string, size int) PodsBuilder {
	known := workload.ControllerOf(groupKey, key)
	controller := &fit.Controller{
		GroupKey: groupKey, Joint: true, ExcludesInNamespace: true,
		NamesGroup: func(own string) bool { return own == groupKey || own == known.IndexKey },
		Adds:       func(own string) bool { return own == groupKey || known.Adds(own) },
	}
	if groupKey != "" {
		controller.Always = []string{groupKey}
	}
	return PodsBuilder{pods: Pods{id: fit.Pods{Key: key, Value: value, Controller: controller, Groups: 1, Size: size, Together: size}}, completions: -1}
}

// Role adds a label that tells the pods of [InGroups] from others of the same workload.
func (b PodsBuilder) Role(key, value string) PodsBuilder {
	if b.pods.inGroups() && key != "" {
		controller := *b.pods.id.Controller
		controller.RoleKey = key
		b.pods.id.Controller, b.pods.id.Role = &controller, value
	}
	return b
}

// Namespace sets the namespace. Knowing it lets more selectors be literal.
func (b PodsBuilder) Namespace(namespace string) PodsBuilder {
	b.pods.id.Namespace = namespace
	return b
}

// Replicas sets how many Jobs the replicated job has.
func (b PodsBuilder) Replicas(jobs int) PodsBuilder {
	b.pods.id.Groups = jobs
	return b
}

// Size sets how many pods of one Job run at once: the smaller of its parallelism and completions.
func (b PodsBuilder) Size(pods int) PodsBuilder {
	b.pods.id.Size = pods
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
	problems := p.paths.Range(check.InputReplicas, p.id.Groups, 0, check.MaxReplicas)
	problems = append(problems, p.paths.Range(check.InputSize, p.id.Size, 0, check.MaxReplicas)...)
	if len(problems) == 0 && p.id.Groups*p.id.Size > check.MaxReplicas {
		problems = append(problems, field.Invalid(p.paths.Input(check.InputReplicas), p.id.Groups, fmt.Sprintf("makes %d pods; the limit is %d", p.id.Groups*p.id.Size, check.MaxReplicas)))
	}
	if p.id.Namespace != "" && !check.IsDNSLabel(p.id.Namespace) {
		problems = append(problems, check.Each(p.paths.Input(check.InputNamespace), p.id.Namespace, validation.IsDNS1123Label(p.id.Namespace))...)
	}
	if p.inJobSet() {
		problems = append(problems, b.checkNames()...)
	} else {
		problems = append(problems, check.LabelKey(field.NewPath("key"), p.id.Key)...)
		problems = append(problems, p.checkValue()...)
		problems = append(problems, b.checkGroups()...)
	}
	if len(problems) > 0 {
		return Pods{}, check.Error(problems...)
	}
	if p.inJobSet() && p.id.Groups == 1 && p.id.Value != "" && p.id.Namespace != "" {
		p.jobKey = workload.JobKey(p.id.Namespace, p.id.Value+"-"+p.id.Role+"-0")
	}
	return p, nil
}

func (p *Pods) checkValue() field.ErrorList {
	messages := validation.IsValidLabelValue(p.id.Value)
	if len(messages) == 0 {
		return nil
	}
	return check.Each(p.paths.Input(check.InputValue), p.id.Value, messages)
}

func (b PodsBuilder) checkGroups() field.ErrorList {
	id, paths := &b.pods.id, b.pods.paths
	if id.Controller == nil || id.Controller.GroupKey == "" {
		return paths.Range(check.InputReplicas, id.Groups, 1, 1)
	}
	problems := append(check.LabelKey(field.NewPath("groupKey"), id.Controller.GroupKey), paths.Range(check.InputSize, id.Size, 0, id.Together)...)
	if id.Controller.RoleKey != "" {
		problems = append(problems, check.Labels(field.NewPath("role"), map[string]string{id.Controller.RoleKey: id.Role})...)
	}
	return problems
}

func (b PodsBuilder) checkNames() field.ErrorList {
	p := b.pods
	if p.id.Role == "" {
		return field.ErrorList{field.Required(p.paths.Input(check.InputName), "a replicated job needs one")}
	}
	if !check.IsDNSLabel(p.id.Role) {
		return check.Each(p.paths.Input(check.InputName), p.id.Role, validation.IsDNS1123Label(p.id.Role))
	} else if p.id.Value == "" {
		return nil
	}
	longest, what := p.id.Value+"-"+p.id.Role+"-"+strconv.Itoa(max(p.id.Groups-1, 0)), "Job"
	if b.completions >= 0 {
		longest, what = longest+"-"+strconv.Itoa(max(b.completions-1, 0))+"-xxxxx"[:1+generatedLength], "pod"
	}
	if excess := len(longest) - validation.DNS1035LabelMaxLength; excess > 0 {
		detail := fmt.Sprintf("is %d too long: the %s name %s must fit in 63 characters", excess, what, longest)
		return field.ErrorList{field.Invalid(p.paths.Input(check.InputJobSet), p.id.Value, detail)}
	} else if check.IsDNSLabel(longest) && longest[0] >= 'a' {
		return nil
	}
	return check.Each(p.paths.Input(check.InputJobSet), p.id.Value, validation.IsDNS1035Label(longest))
}

// Pods is the identity of the pods that one template makes. It is immutable, and
// comes from [ReplicatedJob], [InGroups] or [Labelled].
type Pods struct {
	_  [0]func()
	id fit.Pods
	// jobKey is set if there is one Job and its key is known.
	jobKey string
	// paths names the fields of the pods' template in errors and findings.
	paths check.Paths
}

// Replicas returns the number of groups.
func (p Pods) Replicas() int { return p.id.Groups }

// Size returns the template's pods in one group.
func (p Pods) Size() int { return p.id.Size }

func (p *Pods) built() bool { return p.id.Key != "" }

func (p *Pods) inJobSet() bool { return p.id.Controller == jobSetController }

func (p *Pods) inGroups() bool { return p.id.Controller != nil && p.id.Controller.Joint }

// areOfAJob reports whether the pods run to completion, and so can be suspended and moved.
func (p *Pods) areOfAJob() bool {
	return p.inJobSet() || p.inGroups() && p.id.Controller.GroupKey == ""
}

// groupKey returns the label that tells a group from every other in the cluster, if there is one.
func (p *Pods) groupKey() string {
	if c := p.id.Controller; c != nil && c.GroupKey == p.controller().GroupKey {
		return c.GroupKey
	}
	return ""
}

// controller returns what is known of the one that makes the pods in groups.
func (p *Pods) controller() *workload.Controller {
	if p.id.Controller == nil {
		return workload.ControllerOf()
	}
	return workload.ControllerOf(p.id.Controller.GroupKey, p.id.Key)
}

// areGangsByGroup reports whether each group is a gang of its own, which only the controller can name.
func (p *Pods) areGangsByGroup() bool {
	return p.groupKey() != "" && p.controller().PodGroupSetting != ""
}

// isPlacedByController reports whether an annotation can have the controller give each group a domain.
func (p *Pods) isPlacedByController() bool { return p.groupKey() != "" }

// noun is what a person calls one group.
func (p *Pods) noun() string {
	if p.inGroups() {
		return "group"
	}
	return "Job"
}

var jobSetController = &fit.Controller{
	RoleKey: workload.ReplicatedJobLabel, GroupKey: workload.JobKeyLabel, Always: []string{workload.JobKeyLabel, workload.JobSetUIDLabel}, NamesGroup: namesJob,
	Adds: func(key string) bool {
		return strings.HasPrefix(key, workload.JobSetPrefix) || workload.IsJobsLabel(key)
	},
}
