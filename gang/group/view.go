package group

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/hidden"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// view is an object being edited.
type view struct {
	*workload.Workload
	teams []*team
}

// team is the one or two templates whose pods make groups together, with working copies of their pods.
type team struct {
	*workload.Group
	templates []workload.Template
	drafts    []*corev1.PodTemplateSpec
}

func kindOf(obj runtime.Object) (*workload.Kind, error) {
	return workload.KindOf(obj, workload.Grouped, "kept together")
}

func open(obj runtime.Object, options Options) (*view, error) {
	kind, err := kindOf(obj)
	if err != nil {
		return nil, err
	}
	w, err := kind.Open(obj, workload.Options{Live: options.Live, DefaultMode: options.DefaultMode, Related: options.Related})
	if err != nil {
		return nil, err
	}
	v := &view{Workload: w}
	var names []string
	for _, t := range w.Templates {
		if t.Group == nil {
			continue
		} else if !t.Follows {
			v.teams, names = append(v.teams, &team{Group: t.Group}), append(names, t.Group.Name)
		}
		last, draft := v.teams[len(v.teams)-1], t.Draft()
		last.templates, last.drafts = append(last.templates, t), append(last.drafts, &draft)
	}
	if len(names) == 0 {
		return nil, ErrNoGroups
	}
	for i, role := range options.Roles {
		w.Fail(check.OneOf(field.NewPath("options", "Roles").Index(i).String(), role, names...)...)
	}
	v.teams = slices.DeleteFunc(v.teams, func(t *team) bool { return len(options.Roles) > 0 && !slices.Contains(options.Roles, t.Name) })
	return v, w.Err()
}

func (t *team) groups() int { return t.templates[0].Groups }

func (t *team) size() int { return cmp.Or(t.Size, t.templates[0].Size) }

func (t *team) label() string { return cmp.Or(t.Name, t.Value) }

// members returns the templates as package gang takes them, for so many groups.
func (t *team) members(groups int) (members []gang.Member) {
	for i, template := range t.templates {
		builder := gang.InGroups(t.Key, t.Value, t.GroupKey, t.size()).Namespace(template.Doc().Namespace()).Replicas(groups).Size(template.Size)
		if t.RoleKey != "" {
			builder = builder.Role(t.RoleKey, t.Role)
		}
		pods, err := builder.Build()
		template.Record(nil, err)
		members = append(members, gang.Member{Pods: pods, Template: t.drafts[i]})
	}
	return members
}

// record notes what package gang has said of the templates as members, whose paths may start with members[i].
func (t *team) record(findings berth.Findings, err error) {
	t.templates[0].Doc().Take(findings, err, func(path string) string {
		var index int
		if _, err := fmt.Sscanf(path, "members[%d]", &index); err == nil {
			_, path, _ = strings.Cut(path, ".")
		}
		return t.templates[index].Locate(path)
	})
}

// annotation returns the one by which the controller gives each group a domain, and whether the user has written it.
func (v *view) annotation(t *team) (node object.Node, isUsers bool) {
	node = v.Annotations().Key(t.ExclusiveAnnotation)
	return node, t.ExclusiveAnnotation != "" && node.Exists() && record.At[string](v.Annotations().Key(record.Colocation)) != node.Text()
}

// inForce returns the colocation that will hold. The user's own annotation is stricter than any on its key.
func (v *view) inForce(t *team, wish gang.Colocation) gang.Colocation {
	rules := hidden.Of(wish)
	annotation, isUsers := v.annotation(t)
	if !isUsers || len(rules.Keys) == 0 {
		return wish
	}
	if annotation.Text() != rules.Keys[0] || rules.Whole || rules.Against != nil || rules.Exclusive && rules.ExclusiveKey != annotation.Text() {
		annotation.Reject("gives each group a domain of its own on this key, which the colocation must start from; use that key, or remove the annotation")
		return wish
	}
	builder := gang.Colocate(annotation.Text()).ExclusiveByAnnotation()
	if rules.OnePerNode {
		builder = builder.OnePodPerNode()
	}
	colocation, _ := builder.Build() // The wish has this key.
	return colocation
}

// annotate writes the controller's own annotation, or removes the one that an earlier call wrote.
func (v *view) annotate(t *team, colocation gang.Colocation) {
	rules, note := hidden.Of(colocation), v.Annotations().Key(record.Colocation)
	switch annotation, isUsers := v.annotation(t); {
	case isUsers || t.ExclusiveAnnotation == "":
	case rules.ByController && len(v.teams) < v.countTeams():
		v.Forbid(field.NewPath("options", "Roles"), "the annotation holds for all roles, so it cannot be written for some")
	case rules.ByController:
		annotation.Set(rules.RequiredKey())
		note.Set(record.Encode(rules.RequiredKey()))
	default:
		annotation.Delete()
		note.Delete()
	}
}

func (v *view) countTeams() (teams int) {
	for _, t := range v.Templates {
		if t.Group != nil && !t.Follows {
			teams++
		}
	}
	return teams
}

func (v *view) colocate(t *team, colocation gang.Colocation) {
	for i, member := range t.members(t.groups()) {
		if v.Err() != nil {
			return
		}
		findings, err := colocation.Apply(member.Template, member.Pods)
		// What holds for the whole group is said once.
		t.templates[i].Record(slices.DeleteFunc(findings, func(f berth.Finding) bool {
			return i > 0 && (f.Code == gang.CodeFirstPodChooses || f.Code == gang.CodeBestEffortIsWeak)
		}), err)
	}
	v.annotate(t, colocation)
	v.checkGang(t)
	if key := hidden.Of(colocation).RequiredKey(); len(t.drafts) > 1 {
		leader, worker := t.drafts[0].Spec.NodeSelector[key], t.drafts[1].Spec.NodeSelector[key]
		if leader != "" && worker != "" && leader != worker {
			t.templates[1].Spec.Field("nodeSelector").Key(key).Reject("the leader is fixed to another domain, so the group cannot be in one")
		}
	}
}

// checkGang refuses a gang scheduler beside the controller's own exclusive placement.
func (v *view) checkGang(t *team) {
	annotation, _ := v.annotation(t)
	for i, template := range t.templates {
		if _, native := template.NativeGang(); t.ExclusiveAnnotation != "" && annotation.Exists() && t.size() > 1 && (native || workload.InGang(t.drafts[i])) {
			annotation.Forbid("it deadlocks with a gang scheduler: no worker is created until its leader is bound, which waits for the workers; use an Exclusive colocation instead")
			return
		}
	}
}

// reliance returns the colocation that the pinned templates' domains were chosen for.
func (v *view) reliance() (notes []string) {
	for _, t := range v.teams {
		if annotation, _ := v.annotation(t); t.drafts[0].Annotations[record.Pin] != "" {
			notes = append(notes, t.drafts[0].Annotations[record.Colocation]+annotation.Text())
		}
	}
	return notes
}

func (v *view) checkPinsHold(earlier []string) {
	if v.Err() == nil && !slices.Equal(earlier, v.reliance()) {
		v.teams[0].templates[0].Annotation(record.Pin).Forbid("it was pinned for another colocation, and its domains may not suit this one; Pin again with this colocation, or start from the unpinned object")
	}
}

// finish writes everything back, unless there is any problem.
func (v *view) finish() (berth.Findings, error) {
	if err := v.Err(); err != nil {
		return nil, err
	}
	for _, t := range v.teams {
		for i, template := range t.templates {
			template.Save(t.drafts[i])
		}
		if t.Frozen && v.Changed() && v.Stored() {
			v.Field("spec", "template").Forbid("cannot change once the " + v.Kind.Name + " exists; work on a new one, without uid and resourceVersion")
		}
	}
	return v.Commit()
}
