package gang

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
)

// MaxLevels is the most topology levels that a hierarchy may have.
const MaxLevels = 16

// ColocationBuilder describes how close together the pods of a gang must be.
type ColocationBuilder struct {
	c         Colocation
	hasAllKey bool
}

// Colocate keeps the pods of each Job in one domain: on nodes that share a value
// of this label. Domains are shared with other Jobs unless made exclusive.
func Colocate(topologyKey string) ColocationBuilder {
	return ColocationBuilder{c: Colocation{rules: fit.Rules{Keys: []string{topologyKey}}}}
}

// OnePodPerNode asks for nothing but that no two pods of the JobSet share a node.
func OnePodPerNode() ColocationBuilder { return ColocationBuilder{}.OnePodPerNode() }

// Within appends wider levels, innermost first. Only the outermost is then
// required, and the others are preferred, inner ones weighing more.
func (b ColocationBuilder) Within(topologyKeys ...string) ColocationBuilder {
	b.c.rules.Keys = append(slices.Clip(b.c.rules.Keys), topologyKeys...)
	return b
}

// AllWithin keeps all the Jobs in one domain of a level further out, as in "each Job in a rack, and all in one zone".
// A pin sees to that. Pod affinity can require only one of the two, so without a pin it is a preference.
func (b ColocationBuilder) AllWithin(topologyKey string) ColocationBuilder {
	b.c.rules.AllKey, b.hasAllKey = topologyKey, true
	return b
}

// BestEffort turns colocation and exclusiveness into preferences.
func (b ColocationBuilder) BestEffort() ColocationBuilder {
	b.c.rules.BestEffort = true
	return b
}

// Exclusive keeps the Jobs of all JobSets, in any namespace and of any priority,
// out of a Job's innermost domain. Other pods are not kept out.
func (b ColocationBuilder) Exclusive() ColocationBuilder {
	b.c.rules.Exclusive = true
	return b
}

// ExclusiveAt is Exclusive at another of the hierarchy's levels.
func (b ColocationBuilder) ExclusiveAt(topologyKey string) ColocationBuilder {
	b.c.rules.ExclusiveKey = topologyKey
	return b.Exclusive()
}

// ExclusiveAgainst is Exclusive against the selected pods, in place of other
// Jobs. The gang's own pods are left out of the selection. A nil namespace
// selector means the gang's namespace, and an empty one means all.
func (b ColocationBuilder) ExclusiveAgainst(pods metav1.LabelSelector, namespaces *metav1.LabelSelector) ColocationBuilder {
	b.c.rules.Against, b.c.rules.AgainstNamespaces = pods.DeepCopy(), namespaces.DeepCopy()
	return b.Exclusive()
}

// ExclusiveByAnnotation is Exclusive by JobSet's own exclusive-topology
// annotation. It schedules faster, works on any Kubernetes, and lets a Job of
// higher priority preempt. It is strict, has one level, needs Indexed Jobs, and
// deadlocks under a gang scheduler. Only the functions that take whole objects can write it.
func (b ColocationBuilder) ExclusiveByAnnotation() ColocationBuilder {
	b.c.rules.ByController = true
	return b.Exclusive()
}

// WholeJobSet makes the gang all the pods of the JobSet, not those of each Job.
func (b ColocationBuilder) WholeJobSet() ColocationBuilder {
	b.c.rules.Whole = true
	return b
}

// OnePodPerNode lets no two pods of the JobSet share a node, even at best effort.
func (b ColocationBuilder) OnePodPerNode() ColocationBuilder {
	b.c.rules.OnePerNode = true
	return b
}

// AllowSplit lets [Pin] and [Mark] turn a replicated job of several Jobs into as many replicated jobs of one, where
// one template cannot do what is asked. That changes the pods' names, and sets their job-index to 0.
func (b ColocationBuilder) AllowSplit() ColocationBuilder {
	b.c.maySplit = true
	return b
}

// AllowRemake lets a stuck JobSet whose pin cannot change be deleted and made anew. It gets another uid, and loses its
// restart count and all that it owns. One that owns a volume claim is never made anew.
func (b ColocationBuilder) AllowRemake() ColocationBuilder {
	b.c.mayRemake = true
	return b
}

// Build checks the keys and selectors, and that the wishes go together.
func (b ColocationBuilder) Build() (Colocation, error) {
	c := b.c
	problems := checkLevels("topologyKeys", c.rules.Keys)
	switch {
	case len(c.rules.Keys) == 0 && (!c.rules.OnePerNode || c.rules.Exclusive || c.rules.Whole || c.rules.BestEffort || b.hasAllKey):
		problems = append(problems, field.Required(field.NewPath("topologyKeys"), "start from Colocate"))
	case c.rules.Exclusive && c.rules.ExclusiveKey == "":
		c.rules.ExclusiveKey = c.rules.Keys[0]
	case c.rules.Exclusive && !slices.Contains(c.rules.Keys, c.rules.ExclusiveKey):
		problems = append(problems, field.NotSupported(field.NewPath("exclusiveAt"), c.rules.ExclusiveKey, c.rules.Keys))
	}
	if b.hasAllKey {
		problems = append(problems, c.checkAllKey()...)
	}
	hasHierarchy := len(c.rules.Keys) > 1 || b.hasAllKey
	if c.rules.ByController && (hasHierarchy || c.rules.BestEffort || c.rules.Whole || c.rules.Against != nil) {
		problems = append(problems, field.Forbidden(field.NewPath("exclusiveByAnnotation"), "JobSet's annotation has no hierarchy, best effort, selector or whole-JobSet form"))
	}
	problems = append(problems, c.checkAgainst()...)
	if len(problems) > 0 {
		return Colocation{}, check.Error(problems...)
	}
	c.rules.AgainstPods, c.rules.AgainstIn = check.Expressions(c.rules.Against), check.Expressions(c.rules.AgainstNamespaces)
	return c, nil
}

func checkLevels(name string, keys []string) field.ErrorList {
	path := field.NewPath(name)
	if len(keys) > MaxLevels {
		return field.ErrorList{field.TooMany(path, len(keys), MaxLevels)}
	}
	var problems field.ErrorList
	for i, key := range keys {
		problems = append(problems, check.LabelKey(path.Index(i), key)...)
		if slices.Contains(keys[:i], key) {
			problems = append(problems, field.Duplicate(path.Index(i), key))
		} else if key == corev1.LabelHostname && i > 0 {
			problems = append(problems, field.Invalid(path.Index(i), key, fmt.Sprintf("no %s lies within one node; keys go innermost first", keys[0])))
		}
	}
	return problems
}

func (c *Colocation) checkAllKey() field.ErrorList {
	path, key := field.NewPath("allWithin"), c.rules.AllKey
	switch {
	case slices.Contains(c.rules.Keys, key) || key == corev1.LabelHostname:
		return field.ErrorList{field.Invalid(path, key, "must be a level further out than those of each Job; to keep all Jobs in one domain of theirs, colocate the whole JobSet")}
	case len(c.rules.Keys) == MaxLevels:
		return field.ErrorList{field.TooMany(path, MaxLevels+1, MaxLevels)}
	}
	return check.LabelKey(path, key)
}

func (c *Colocation) checkAgainst() field.ErrorList {
	path := field.NewPath("exclusiveAgainst")
	problems := append(check.Selector(path.Child("pods"), c.rules.Against), check.Selector(path.Child("namespaces"), c.rules.AgainstNamespaces)...)
	everywhere := c.rules.AgainstNamespaces != nil && len(check.Expressions(c.rules.AgainstNamespaces)) == 0
	if c.rules.Against != nil && everywhere && !c.rules.BestEffort && len(check.Expressions(c.rules.Against)) == 0 {
		problems = append(problems, field.Forbidden(path.Child("pods"), "every pod of every namespace includes the DaemonSets', so no domain would ever be free"))
	}
	return problems
}

// Colocation is a checked wish for where a gang's pods go. It is immutable.
type Colocation struct {
	rules      fit.Rules
	kubernetes berth.Version
	// canAddNodes says that the cluster grows for a Pending pod.
	canAddNodes         bool
	maySplit, mayRemake bool
}

// On returns the colocation for a cluster. Before 1.31 Kubernetes drops the matchLabelKeys of affinity terms, so whatever needs them is
// then refused. The functions that take whole objects do this themselves, if their options have a cluster.
func (c Colocation) On(cluster berth.Cluster) (Colocation, error) {
	c.kubernetes, c.canAddNodes = cluster.Kubernetes, cluster.NodesCanBeAdded
	return check.Built(c, check.Release("cluster.kubernetes", c.kubernetes))
}

// TopologyKeys returns the levels, innermost first, as [NewSnapshot] takes them.
func (c Colocation) TopologyKeys() []string {
	keys := slices.Clone(c.rules.Keys)
	if c.rules.AllKey != "" {
		keys = append(keys, c.rules.AllKey)
	}
	return keys
}

func (c *Colocation) built() bool { return len(c.rules.Keys) > 0 || c.rules.OnePerNode }

// hasLabelKeys reports whether the cluster keeps the matchLabelKeys of affinity terms.
func (c *Colocation) hasLabelKeys() bool { return !c.kubernetes.Before(1, 31) }

// MayRemake reports whether [ColocationBuilder.AllowRemake] was given.
func (c Colocation) MayRemake() bool { return c.mayRemake }
