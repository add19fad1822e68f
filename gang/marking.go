package gang

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
)

const (
	ackSizeLabel  = "pod-group.scheduling.sigs.k8s.io/min-available"
	ackConstraint = "alibabacloud.com/topology-aware-constraint"
)

// marked records what Apply wrote, so that the next one can take it out.
type marked struct {
	Labels        map[string]string `json:"labels,omitempty"`
	Annotations   map[string]string `json:"annotations,omitempty"`
	SchedulerName string            `json:"schedulerName,omitempty"`
}

// Apply marks the members' templates as one gang, all of whose pods must exist
// at the same time, and adds the colocation. It changes all the templates or none.
//
// It returns the PodGroup to create before the pods, or nil if the scheduler needs
// none. Any name will do: one that is not legal is shortened and made distinct.
// Errors and findings name a member's fields below members[i].
func (m Markers) Apply(name string, members ...Member) (*unstructured.Unstructured, berth.Findings, error) {
	g, findings, err := m.mark(name, members)
	if err != nil {
		return nil, nil, err
	}
	return g.podGroup(members), findings, nil
}

func (m *Markers) mark(name string, members []Member) (*marking, berth.Findings, error) {
	if m.scheduler == "" {
		return nil, nil, check.Unbuilt("markers")
	}
	g := &marking{Markers: m, name: legalName(name), members: members}
	if problems := g.check(name); len(problems) > 0 {
		return nil, nil, check.Error(problems...)
	}
	var report check.Report
	g.chooseQueue(&report)
	drafts := make([]*corev1.PodTemplateSpec, len(members))
	for i, member := range members {
		drafts[i] = member.Template.DeepCopy()
		pods := member.Pods
		pods.paths = member.paths(i)
		report.Record(g.markTemplate(drafts[i], pods))
	}
	if err := report.Err(); err != nil {
		return nil, nil, err
	}
	for i, member := range members {
		*member.Template = *drafts[i]
	}
	if g.byController() && m.scheduler == Volcano {
		report.Note(CodeMarkerCaveat, members[0].paths(0).Spec("schedulerName").String(),
			g.controller().Name+" makes each group's PodGroup only if it is configured to", "set its "+g.controller().PodGroupSetting+" to volcano")
	}
	return g, report.Findings, nil
}

// marking is one gang being marked.
type marking struct {
	*Markers
	name, queue string
	members     []Member
	jobs, size  int
}

// byController reports whether each group is a gang of its own, which only the pods' controller can name.
func (g *marking) byController() bool {
	return len(g.members) > 0 && g.members[0].Pods.areGangsByGroup()
}

// controller is that of a gang with members.
func (g *marking) controller() *workload.Controller { return g.members[0].Pods.controller() }

func (g *marking) check(name string) field.ErrorList {
	var problems field.ErrorList
	if name == "" {
		problems = append(problems, field.Required(field.NewPath("name"), "a gang needs one"))
	}
	for i := range g.members {
		member, paths := &g.members[i], g.members[i].paths(i)
		own := member.check(i)
		if len(own) == 0 {
			own = check.Affinity(member.Template.Spec.Affinity, paths)
		}
		if len(own) > 0 {
			return append(problems, own...)
		}
		g.jobs, g.size = g.jobs+member.Pods.id.Groups, g.size+member.Pods.id.Groups*member.Pods.id.Size
		first := &g.members[0]
		if member.Pods.id.Namespace != first.Pods.id.Namespace {
			problems = append(problems, field.Invalid(paths.Input(check.InputNamespace), member.Pods.id.Namespace, "a gang lives in one namespace"))
		}
		if class := member.Template.Spec.PriorityClassName; g.scheduler != Kueue && class != first.Template.Spec.PriorityClassName {
			problems = append(problems, field.Invalid(paths.Spec("priorityClassName"), class, "the pods of a gang need one priority, or other pods come between them"))
		}
	}
	problems = append(problems, check.Range("members.pods", g.size, 1, check.MaxReplicas)...)
	c := &g.colocation
	refuse := func(why string) { problems = append(problems, field.Forbidden(field.NewPath("colocation"), why)) }
	switch {
	case g.byController() && (g.scheduler == ACK || g.scheduler == Coscheduling):
		problems = append(problems, field.Invalid(field.NewPath("scheduler"), string(g.scheduler), "one template cannot name a gang for each group of a "+g.controller().Name+"; use Kueue or Volcano"))
	case g.byController() && c.rules.ByController && g.members[0].Pods.id.Together > 1:
		refuse(g.controller().Name + "'s annotation creates no worker until its leader is bound, which the scheduler holds until the workers exist; use Exclusive")
	case g.byController() && g.scheduler == Kueue && c.rules.Whole:
		refuse("Kueue admits each group of a " + g.controller().Name + " by itself, so it cannot put them all into one domain")
	case g.scheduler == Kueue && c.rules.AllKey != "" && !g.areGroupsOfOnePodSet():
		refuse("Kueue keeps several groups in one " + c.rules.AllKey + " only if they are the Jobs of one replicated job")
	case c.rules.ByController && g.size > g.jobs:
		refuse("JobSet's annotation creates no other pod until a Job's first is bound, which the scheduler holds until the others exist; use Exclusive")
	case g.scheduler == ACK && c.rules.RequiredKey() != "" && !c.rules.Whole && g.jobs > 1:
		refuse(fmt.Sprintf("ACK puts a whole gang into one domain, so it cannot give each of %d Jobs its own; split the replicated job, or colocate the whole JobSet", g.jobs))
	case g.scheduler == Kueue && c.rules.Whole && len(g.members) > 1 && !g.isLeaderAndWorkers():
		refuse("Kueue puts two replicated jobs into one domain only if one of them is a single pod, and never more than two")
	}
	return problems
}

func (g *marking) areGroupsOfOnePodSet() bool {
	if len(g.members) == 0 {
		return false
	}
	first := &g.members[0].Pods
	isOneReplicatedJob := len(g.members) == 1 && first.inJobSet()
	isOneGroup := first.inGroups() && first.id.Groups == 1
	return isOneReplicatedJob || isOneGroup
}

func (g *marking) markTemplate(template *corev1.PodTemplateSpec, pods Pods) (berth.Findings, error) {
	earlier, problems := record.Read[marked](template.Annotations, record.Markers, pods.paths)
	unmark(template, earlier)
	ours, refusals := g.markers(template, &pods)
	problems = append(problems, refusals...)
	for _, key := range []string{workload.ACKGroupLabel, workload.CoschedulingGroupLabel} {
		if _, have := template.Labels[key]; have && ours.Labels[key] == "" && g.scheduler != Kueue {
			problems = append(problems, field.Forbidden(pods.paths.Label(key), "the pods are in another scheduler's gang already"))
		}
	}
	problems = append(problems, putMarkers(&template.Labels, ours.Labels, pods.paths.Label)...)
	problems = append(problems, putMarkers(&template.Annotations, ours.Annotations, pods.paths.Annotation)...)
	if len(problems) > 0 {
		return nil, check.Error(problems...)
	}
	template.Spec.SchedulerName = cmp.Or(ours.SchedulerName, template.Spec.SchedulerName)
	if len(ours.Labels)+len(ours.Annotations) > 0 || ours.SchedulerName != "" {
		template.Annotations = record.Put(template.Annotations, record.Markers, record.Encode(ours))
	}
	if g.scheduler == Kueue {
		return nil, check.Error(podSetOf(template, &pods).Check()...)
	} else if !g.colocation.built() {
		return nil, nil
	}
	findings, err := g.colocation.Apply(template, pods)
	if g.scheduler == ACK && g.colocation.rules.BestEffort {
		findings = append(findings, berth.Finding{
			Code:    CodeMarkerCaveat,
			Field:   pods.paths.Annotations().String(),
			Message: "ACK has no preferred topology constraint, so only pod affinity asks for the domain",
			Cure:    "make the colocation strict",
		})
	}
	return findings, err
}

func unmark(template *corev1.PodTemplateSpec, earlier marked) {
	maps.DeleteFunc(template.Labels, func(key, value string) bool { return value != "" && earlier.Labels[key] == value })
	maps.DeleteFunc(template.Annotations, func(key, value string) bool {
		return key == record.Markers || value != "" && earlier.Annotations[key] == value
	})
	if template.Spec.SchedulerName == earlier.SchedulerName {
		template.Spec.SchedulerName = ""
	}
}

// putMarkers writes ours into the template's, and drops from ours what the user had written already.
func putMarkers(into *map[string]string, ours map[string]string, pathOf func(key string) *field.Path) field.ErrorList {
	var problems field.ErrorList
	for _, key := range sorted.Keys(ours) {
		switch own, have := (*into)[key]; {
		case !have:
			*into = record.Put(*into, key, ours[key])
		case own == ours[key]:
			delete(ours, key)
		default:
			problems = append(problems, field.Invalid(pathOf(key), own, "the gang needs "+ours[key]+" here; remove the template's own"))
		}
	}
	return problems
}

func (g *marking) markers(template *corev1.PodTemplateSpec, pods *Pods) (marked, field.ErrorList) {
	var ours marked
	scheduler := ""
	switch g.scheduler {
	case Kueue:
		return g.kueueMarkers(template, pods)
	case ACK:
		ours.Labels = map[string]string{workload.ACKGroupLabel: g.name, ackSizeLabel: strconv.Itoa(g.size)}
		if key := g.colocation.rules.RequiredKey(); key != "" {
			ours.Annotations = map[string]string{ackConstraint: g.ackConstraint(key)}
		}
	case Coscheduling:
		ours.Labels, scheduler = map[string]string{workload.CoschedulingGroupLabel: g.name}, cmp.Or(g.schedulerName, "scheduler-plugins-scheduler")
	case Volcano:
		ours.Annotations, scheduler = map[string]string{workload.VolcanoGroupAnnotation: g.name}, cmp.Or(g.schedulerName, "volcano")
		if g.byController() {
			ours.Annotations = nil
		}
	}
	switch own := template.Spec.SchedulerName; own {
	case scheduler:
	case "", corev1.DefaultSchedulerName:
		ours.SchedulerName = scheduler
	default:
		return ours, field.ErrorList{field.Invalid(pods.paths.Spec("schedulerName"), own, "would not read the markers of "+string(g.scheduler)+"; remove it, or give it as the SchedulerName")}
	}
	return ours, nil
}

func (g *marking) ackConstraint(topologyKey string) string {
	type topology struct {
		Key string `json:"key"`
	}
	var constraint struct {
		Name     string `json:"name"`
		Required struct {
			Topologies    []topology             `json:"topologies"`
			NodeSelectors []metav1.LabelSelector `json:"nodeSelectors,omitempty"`
		} `json:"required"`
	}
	constraint.Name, constraint.Required.Topologies, constraint.Required.NodeSelectors = g.name, []topology{{topologyKey}}, g.nodeSelectors
	text, _ := json.Marshal(constraint) // It is plain data.
	return string(text)
}
