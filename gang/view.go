package gang

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/workload"
)

// ErrNoGroups is the answer for a KServe service all of whose pods work alone.
var ErrNoGroups = check.Error(field.Required(field.NewPath("spec"), "it has no workers, so there is no group to keep together"))

// view is an object being edited.
type view struct {
	*workload.Workload
	options berth.Options
	cluster *predict.Cluster
	teams   []*team
	// splitFrom has, for each part of a replicated job that this call has split, that job's name.
	splitFrom map[string]string
}

// team is the templates whose pods make one kind of group: a replicated job's, or a leader's and its workers'.
type team struct {
	*workload.Group
	parts  []*part
	chosen bool
}

// part is one template of a team.
type part struct {
	workload.Template
	pods Pods
	// draft is the working copy of the pod template, which finish writes back.
	draft corev1.PodTemplateSpec
	// spareGroups are those beside its own for which its pin has room.
	spareGroups int
}

const keptTogether = "kept together"

func open(obj runtime.Object, options berth.Options) (*view, error) {
	w, err := workload.Open(obj, workload.Grouped, keptTogether, options)
	if err != nil {
		return nil, err
	}
	cluster, err := predict.ClusterOf(&options.Cluster)
	if err != nil {
		return nil, err
	}
	v := &view{Workload: w, options: options, cluster: cluster}
	v.findTeams(options.Roles)
	if len(v.teams) == 0 {
		return nil, ErrNoGroups
	}
	return v, v.Err()
}

func (v *view) findTeams(roles []string) {
	chosen := map[*workload.Group]bool{}
	for _, template := range v.Choose(roles) {
		chosen[template.Group] = true
		if template.Group == nil && len(roles) > 0 {
			v.Fail(field.Invalid(field.NewPath("options", "Roles").Index(slices.Index(roles, template.Role)), template.Role, "its pods do not work in groups"))
		}
	}
	v.teams = nil
	for _, template := range v.Templates {
		if template.Group == nil {
			continue
		}
		if !template.Follows {
			v.teams = append(v.teams, &team{Group: template.Group, chosen: chosen[template.Group]})
		}
		t := v.teams[len(v.teams)-1]
		pods := podsOf(template, template.Groups)
		pods.id.SplitFrom = v.splitFrom[template.Role]
		t.parts = append(t.parts, &part{Template: template, pods: pods, draft: template.Draft()})
	}
}

// podsOf returns the identity of a template's pods in so many groups.
func podsOf(t workload.Template, groups int) Pods {
	group := t.Group
	var builder PodsBuilder
	if t.Kind.MakesJobPerGroup() {
		builder = ReplicatedJob(group.Value, group.Role)
		if t.Job.Indexed {
			builder = builder.Completions(t.Job.Completions)
		}
	} else {
		builder = InGroups(group.Key, group.Value, group.GroupKey, group.Size).Role(group.RoleKey, group.Role)
	}
	builder.pods.paths = t.Paths()
	pods, err := builder.Namespace(t.Doc().Namespace()).Replicas(groups).Size(t.Size).Build()
	t.Record(nil, err)
	return pods
}

// first returns the only template, or the leader's.
func (t *team) first() *part { return t.parts[0] }

func (t *team) groups() int { return t.first().Groups }

func (t *team) total() int { return t.groups() * t.Size }

// job is nil for pods that serve.
func (t *team) job() *workload.Completion { return t.first().Job }

// label is what a person calls the team.
func (t *team) label() string { return cmp.Or(t.Name, t.Value) }

// isIdle reports whether the team will never have a pod. One that serves may be scaled up.
func (t *team) isIdle() bool { return t.job() != nil && t.total() == 0 }

// active returns the chosen teams that have pods.
func (v *view) active() []*team {
	return slices.DeleteFunc(slices.Clone(v.teams), func(t *team) bool { return !t.chosen || t.isIdle() })
}

// allChosen reports whether the call covers every group of the object.
func (v *view) allChosen() bool {
	return !slices.ContainsFunc(v.teams, func(t *team) bool { return !t.chosen && !t.isIdle() })
}

// isPinned reports whether any of the chosen teams is.
func (v *view) isPinned() bool { return slices.ContainsFunc(v.active(), (*team).isPinned) }

// leaveOutFinished takes from a job's parts the pods that have run to completion.
func (v *view) leaveOutFinished() {
	unfinished := v.Kind.Batch.Unfinished(v.Workload)
	for _, p := range partsOf(v.teams) {
		left := unfinished[p.Role]
		switch {
		case left == p.Groups*p.Size:
			continue
		case p.pods.inJobSet():
			p.Groups = left / p.Size
		default:
			p.Size = left
		}
		p.pods = podsOf(p.Template, p.Groups)
	}
}

// runsToCompletion reports whether the object's pods are those of Jobs, which may start in stages.
func (v *view) runsToCompletion() bool { return v.teams[0].job() != nil }

func partsOf(teams []*team) (parts []*part) {
	for _, t := range teams {
		parts = append(parts, t.parts...)
	}
	return parts
}

// drafts returns the parts as members whose templates are the working copies.
func drafts(parts []*part) []Member {
	members := make([]Member, len(parts))
	for i, p := range parts {
		members[i] = Member{Pods: p.pods, Template: &p.draft, podLevel: p.PodLevel()}
	}
	return members
}

// asMade returns the parts as members whose templates have what the controllers and the webhooks add.
func (v *view) asMade(parts []*part) []Member {
	members := drafts(parts)
	for i, p := range parts {
		pod := p.asMade()
		p.Record(nil, predict.Inject(v.cluster, p.Template, &pod))
		members[i].Template = &pod
	}
	return members
}

// asMade shares memory with the draft.
func (p *part) asMade() corev1.PodTemplateSpec {
	pod := p.draft
	if p.Job != nil {
		p.addClaims(&pod.Spec)
		return pod
	}
	pod.Spec = *p.Made()
	// The draft is without an earlier pin.
	pod.Spec.NodeSelector, pod.Spec.Affinity = p.Scheduled(p.draft.Spec.NodeSelector, p.draft.Spec.Affinity)
	p.addClaims(&pod.Spec)
	if p.Identity != nil {
		pod.Labels = p.PodLabels()
	}
	return pod
}

// pathOf returns the object's field for an input, as a finding names it.
func (p *part) pathOf(input check.Input) string { return p.Paths().Input(input).String() }

// reset takes an earlier pin and colocation out of the draft.
func (p *part) reset() { p.Record(nil, reset(&p.draft, p.pods.paths)) }

func (p *part) save() { p.Save(&p.draft) }

func (v *view) saveDrafts() {
	for _, p := range partsOf(v.teams) {
		p.save()
	}
}

// finish writes everything back, unless there is any problem.
func (v *view) finish() (berth.Findings, error) {
	if err := v.Err(); err != nil {
		return nil, err
	}
	v.saveDrafts()
	if v.Kind.Frozen != "" && v.Changed() && v.Stored() {
		v.Field("spec", v.Kind.Frozen).Forbid("cannot change once the " + v.Kind.Name + " exists; work on a new one, without uid and resourceVersion")
	}
	return v.Commit()
}
