package workload

import (
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
)

// LeaderWorkerSet makes groups of a leader and its workers. Without a template for the leader, the workers' serves both.
var LeaderWorkerSet = &Kind{
	Kind:   object.Kind{APIVersion: "leaderworkerset.x-k8s.io/v1", Name: "LeaderWorkerSet", GoPackage: "api/leaderworkerset/v1"},
	serves: true, hasGroups: true,
	OwnerLabel: SetNameLabel,
	Controller: &Controller{
		Name: "LeaderWorkerSet", Adds: func(key string) bool { return strings.HasPrefix(key, SetPrefix) },
		GroupKey: GroupKeyLabel, IndexKey: GroupIndexLabel, LeaderKey: WorkerIndexLabel, PodGroupSetting: "gangSchedulingManagement.schedulerProvider",
	},
	templates: leaderWorkerTemplates, place: plainPlace, stockDefaults: leaderWorkerDefaults, shape: leaderWorkerShape,
	Update: &Update{
		Strategy: "rolloutStrategy", Rolling: "rollingUpdateConfiguration", RevisionLabel: SetPrefix + "template-revision-hash",
		Revised: []string{"leaderWorkerTemplate", "networkConfig"}, RevisedAnnotations: []string{SetExclusiveAnnotation, SubgroupExclusiveAnnotation},
		Refused: refuseHashedGroups, PodNames: groupPodNames,
		Fixed:  []FixedField{{groupClaims, "the controller would copy it into a StatefulSet, where it cannot change, and then do nothing more"}},
		Claims: groupClaims, SizeAnnotation: SetPrefix + "size", EmptyIfUnset: []string{"startupPolicy"},
		Ordinal: func(_ *object.Doc, pod *corev1.Pod) int {
			ordinal, _ := strconv.Atoi(pod.Labels[GroupIndexLabel]) // Its webhook sets it.
			return ordinal
		},
		// Before v0.9, which added this field, the surge goes before the last group is replaced.
		Surges: func(live *object.Doc) bool {
			return !live.Field("status", "conditions").Exists() || live.Field("status", "observedGeneration").Exists()
		},
	},
}

// LeaderWorkerSet's labels and annotations.
const (
	SetPrefix              = "leaderworkerset.sigs.k8s.io/"
	SetNameLabel           = SetPrefix + "name"
	GroupKeyLabel          = SetPrefix + "group-key"
	GroupIndexLabel        = SetPrefix + "group-index"
	WorkerIndexLabel       = SetPrefix + "worker-index"
	SetExclusiveAnnotation = SetPrefix + "exclusive-topology"

	SubgroupExclusiveAnnotation = SetPrefix + "subgroup-exclusive-topology"
)

var groupClaims = []string{"leaderWorkerTemplate", "volumeClaimTemplates"}

func refuseHashedGroups(set *object.Doc) {
	if identity := set.Field("spec", "groupIdentity"); identity.Text() == "Hash" {
		identity.Forbid("groups of this identity take no partition, so they cannot be rolled out in stages; update it with a plain apply")
	}
}

func groupPodNames(set *object.Doc, ordinal int) []string {
	leader := set.Name() + "-" + strconv.Itoa(ordinal)
	names := []string{leader}
	for worker := 1; worker < set.Field("spec", "leaderWorkerTemplate", "size").Int(1); worker++ {
		names = append(names, leader+"-"+strconv.Itoa(worker))
	}
	return names
}

func leaderWorkerTemplates(w *Workload, _ berth.Options) []Template {
	w.Field("metadata", "name").Require("the pods' labels follow from it")
	spec := w.Field("spec", "leaderWorkerTemplate")
	template := func(role string) Template {
		entry := spec.Field(role + "Template")
		return Template{Role: role, Spec: entry.Field("spec"), Meta: entry.Field("metadata"), Entry: spec.Field("size")}
	}
	templates := []Template{template("leader"), template("worker")}
	templates[0].standIn = &templates[1]
	if !spec.Field("leaderTemplate").Exists() {
		templates = templates[1:]
	}
	bounds, strategy := w.bounds(), w.Field("spec", "rolloutStrategy", "rollingUpdateConfiguration")
	group, replicas := leadAndFollow(templates, w.Name(), bounds, spec.Field("size").Int(1)), bounds.Most
	surge, _ := intstr.GetScaledValueFromIntOrPercent(ptr.To(object.Get[intstr.IntOrString](strategy.Field("maxSurge"))), replicas, true) // Its webhook checks it.
	// Until the groups below a partition are ready, LeaderWorkerSet takes them for an update.
	group.Surge, group.SurgesAtStart = min(max(surge, 0), replicas), strategy.Field("partition").Int(0) > 0
	if spec.Field("subGroupPolicy").Exists() {
		group.SubgroupKey = w.Annotations().Key(SubgroupExclusiveAnnotation).Text()
	}
	return templates
}

// runInChildGroups is for the templates of another kind, whose controller hands them on to a LeaderWorkerSet of this name.
func runInChildGroups(templates []Template, name string, bounds Bounds, size int) *Group {
	for i := range templates {
		templates[i].Child = Child{Kind: LeaderWorkerSet, Name: name}
	}
	return leadAndFollow(templates, name, bounds, size)
}

// leadAndFollow makes one or two templates those of a LeaderWorkerSet of this name.
func leadAndFollow(templates []Template, name string, bounds Bounds, size int) *Group {
	first := &templates[0]
	first.Doc().Fail(check.RangeAt(first.Entry.Path, size, 1, check.MaxReplicas)...)
	group := &Group{
		Key: SetNameLabel, Value: name, GroupKey: GroupKeyLabel, Size: size, ExclusiveAnnotation: SetExclusiveAnnotation, MakesPodGroups: true,
		LeaderKey: WorkerIndexLabel, LeaderValue: "0", SubgroupAnnotation: SubgroupExclusiveAnnotation, Growth: bounds.Most - bounds.Fewest,
	}
	for i := range templates {
		t := &templates[i]
		t.Group, t.Groups, t.Size, t.Identity = group, bounds.Fewest, size, map[string]string{SetNameLabel: name}
	}
	if len(templates) > 1 {
		first.Size, first.Leads, templates[1].Size, templates[1].Follows = 1, true, size-1, true
	}
	return group
}

// leaderWorkerShape is the same for both templates, since a change to either replaces whole groups.
func leaderWorkerShape(t Template) Shape {
	spec := t.Doc().Field("spec", "leaderWorkerTemplate")
	group, _ := spec.Raw().(map[string]any)
	annotations := t.Doc().Annotations()
	shape := Shape{
		"group": group, "network": t.Doc().Field("spec", "networkConfig").Raw(),
		"exclusive": annotations.Key(SetExclusiveAnnotation).Text(), "subgroupExclusive": annotations.Key(SubgroupExclusiveAnnotation).Text(),
	}
	for _, name := range []string{"leaderTemplate", "workerTemplate"} {
		if entry := spec.Field(name); entry.Exists() {
			group[name] = map[string]any(podShape(Template{Spec: entry.Field("spec"), Meta: entry.Field("metadata")}))
		}
	}
	return shape
}

func leaderWorkerDefaults(shape Shape) {
	group := shape.at("group")
	group.drop(Shape{"size": int64(1), "restartPolicy": "RecreateGroupOnPodRestart"})
	if group.has("restartPolicy", "Default") {
		group["restartPolicy"] = "None" // The webhook stores the old name as the new one.
	}
	group.at("subGroupPolicy").drop(Shape{"subGroupPolicyType": "LeaderWorker"})
	shape.at("network").drop(Shape{"subdomainPolicy": "Shared"})
	podDefaults(group.at("leaderTemplate"))
	podDefaults(group.at("workerTemplate"))
}

// ownStrategy returns the strategy of a partition in a Deployment's terms, which round alike.
func ownStrategy(rolling object.Node) *appsv1.DeploymentStrategy {
	bounds := object.Get[appsv1.RollingUpdateDeployment](object.Of(map[string]any{
		"maxSurge": rolling.Field("maxSurge").Raw(), "maxUnavailable": rolling.Field("maxUnavailable").Raw(),
	}).Field())
	bounds.MaxSurge, bounds.MaxUnavailable = ptr.To(ptr.Deref(bounds.MaxSurge, intstr.FromInt32(0))), ptr.To(ptr.Deref(bounds.MaxUnavailable, intstr.FromInt32(1)))
	return &appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &bounds}
}
