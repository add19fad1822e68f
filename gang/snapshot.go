package gang

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/workload"
)

// MaxNodes is the size of the largest cluster that a Snapshot takes.
const MaxNodes = 200_000

// Snapshot is the free room of a cluster at one moment. It is immutable, shares
// no memory with the objects that it was made from, and is safe to use from many goroutines.
type Snapshot snapshot.Snapshot

func (s *Snapshot) room() *snapshot.Snapshot { return (*snapshot.Snapshot)(s) }

// NewSnapshot reads all nodes, and the pods of all namespaces. The topology keys,
// innermost first, are the levels that a gang can later be fitted into.
func NewSnapshot(nodes []corev1.Node, pods []corev1.Pod, topologyKeys ...string) (Snapshot, error) {
	problems := checkLevels("topologyKeys", topologyKeys)
	if len(topologyKeys) == 0 {
		problems = append(problems, field.Required(field.NewPath("topologyKeys"), ""))
	}
	if len(nodes) > MaxNodes {
		problems = append(problems, field.TooMany(field.NewPath("nodes"), len(nodes), MaxNodes))
	}
	if len(problems) > 0 {
		return Snapshot{}, check.Error(problems...)
	}
	// Under JobSet's annotation only a Job's first pod has the terms.
	room, problems := snapshot.New(nodes, pods, topologyKeys, func(pod *corev1.Pod) *corev1.Affinity {
		return exclusiveOfJobs(pod.Annotations[workload.ExclusiveAnnotation])
	})
	return check.Built(Snapshot(room), problems)
}

func exclusiveOfJobs(topologyKey string) *corev1.Affinity {
	if topologyKey == "" {
		return nil
	}
	anyJob := metav1.LabelSelectorRequirement{Key: workload.JobKeyLabel, Operator: metav1.LabelSelectorOpExists}
	return &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
		TopologyKey:       topologyKey,
		LabelSelector:     &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{anyJob}},
		NamespaceSelector: &metav1.LabelSelector{},
	}}}}
}

// Avoiding returns the snapshot without the nodes of a domain that has been tried
// and failed. The zero Domain avoids nothing.
func (s Snapshot) Avoiding(domain Domain) Snapshot {
	return Snapshot(s.room().Avoiding(domain.Labels()))
}

// within returns the snapshot with only the nodes of some domains.
func (s Snapshot) within(domains []map[string]string) Snapshot {
	return Snapshot(s.room().Within(domains))
}

// DomainOf returns the domain that a node is in, at the level of a topology key.
func (s Snapshot) DomainOf(node, topologyKey string) (Domain, bool) {
	place, found := s.room().DomainOf(node, topologyKey)
	return Domain{place: place}, found
}

// Charge returns the snapshot with the gang's pods on it, for placing the next
// gang. The fit must have come from this very snapshot. The room stays taken, so a snapshot that is kept current takes the workload by [Snapshot.With] instead.
//
// It fills the nodes of each domain in order. The scheduler may choose others, which
// leaves the same room for pods of the same shape, but not always for another.
//
// Several fits stand for stages that run one after another: each node gives up the
// most that any one of them takes there. For gangs that run together, fit and charge each in turn.
func (s Snapshot) Charge(fits ...Fit) (Snapshot, error) {
	loads := make([]snapshot.Load, len(fits))
	for i := range fits {
		a := fits[i].answer()
		loads[i] = a.solver.Load(a.repelling)
	}
	room, own := s.room().Charge(loads)
	if !own {
		return Snapshot{}, check.Error(field.Invalid(field.NewPath("fit"), field.OmitValueType{}, "must come from this snapshot, or it may count room that is gone"))
	}
	return Snapshot(room), nil
}

// repelling returns the anti-affinity that a member's pods will have in effect, or nil.
func (a *answer) repelling(member int) *corev1.Affinity {
	c, pods := a.colocation, a.pods[member]
	switch {
	case !c.rules.Exclusive:
		return nil
	case c.rules.ByController:
		return exclusiveByController(&pods, c.rules.ExclusiveKey)
	}
	c.kubernetes, c.rules.OnePerNode = berth.Version{}, false
	affinity, _ := c.Affinity(pods) // Neither of its errors can arise now.
	return affinity
}

// exclusiveByController returns the term that the controller's annotation stands for.
func exclusiveByController(pods *Pods, topologyKey string) *corev1.Affinity {
	affinity := exclusiveOfJobs(topologyKey)
	if !pods.inJobSet() {
		// Only JobSet's holds beyond its namespace.
		term := &affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0]
		term.LabelSelector.MatchExpressions[0].Key, term.NamespaceSelector = pods.groupKey(), nil
	}
	return affinity
}
