package workload

import (
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/tree"
)

// Update is how a kind with spec.replicas has its own controller replace its pods.
type Update struct {
	// Strategy is the field of the spec. Rolling is the one in that which has a partition, if there is any.
	Strategy, Rolling string
	// Revised are the fields of the spec whose change replaces pods. Nil means the template.
	Revised []string
	// Immutable are those that cannot change, with their defaults.
	Immutable map[string]any
	// RevisionLabel is the same on the pods of one revision. NewestRevision is the field of the status with its newest value, if there is one.
	RevisionLabel, NewestRevision string
	// Owns reports whether a pod that the selector matches is the named object's. Nil means always.
	Owns func(name string, pod *corev1.Pod) bool
	// Ordinal returns the place of a pod's group, for a kind with a partition.
	Ordinal func(live *object.Doc, pod *corev1.Pod) int
	// Surges reports whether a kind with a partition can add groups for an update. Nil means that it never can.
	Surges func(live *object.Doc) bool
}

// RevisedFields returns Revised, or its default.
func (u *Update) RevisedFields() []string {
	if u.Revised == nil {
		return []string{"template"}
	}
	return u.Revised
}

// Strategy returns where the template's strategy is.
func (t Template) Strategy() object.Node {
	if u := t.Kind.Update; u != nil {
		return t.Doc().Field("spec", u.Strategy)
	}
	return t.Spec.Field(StrategyField)
}

// Partition returns where that is, for a kind that has one.
func (t Template) Partition() object.Node {
	return t.Strategy().Field(t.Kind.Update.Rolling, "partition")
}

// OwnStrategy returns the one that is written, in a Deployment's terms, or nil. A kind that cannot surge always has one.
func (t Template) OwnStrategy() *appsv1.DeploymentStrategy {
	switch u := t.Kind.Update; {
	case u == nil || u.Rolling == "":
		if own := object.Get[appsv1.DeploymentStrategy](t.Strategy()); own.Type != "" || own.RollingUpdate != nil || u == nil && t.Strategy().Exists() {
			return &own
		}
	case u.Surges == nil:
		// Its maxUnavailable needs a feature gate.
		return ownStrategy(object.Of(nil).Field())
	case t.Strategy().Field(u.Rolling).Exists():
		return ownStrategy(t.Strategy().Field(u.Rolling))
	}
	return nil
}

// Bounds returns the fewest and the most pods, or groups, that a template which runs without Knative asks for. No most is 0.
func (t Template) Bounds() (fewest, most int) {
	if t.Kind.Update != nil {
		replicas := t.Doc().Field("spec", "replicas").Int(1)
		return replicas, replicas
	}
	return t.Spec.Field("minReplicas").Int(1), t.Spec.Field("maxReplicas").Int(0)
}

// SetBounds writes them.
func (t Template) SetBounds(fewest, most int) {
	if t.Kind.Update != nil {
		t.Doc().Field("spec", "replicas").Set(fewest)
		return
	}
	t.Spec.Field("minReplicas").Set(fewest)
	t.Spec.Field("maxReplicas").Set(most)
}

// SameStrategy reports whether a stored strategy is this template's, but for what the cluster fills in.
func (t Template) SameStrategy(live Template) bool {
	u := t.Kind.Update
	plain := func(t Template) Shape {
		strategy, _ := t.Strategy().Raw().(map[string]any)
		Shape(strategy).drop(Shape{"type": "RollingUpdate"})
		if u.Rolling == "" {
			Shape(strategy).at("rollingUpdate").drop(Shape{"maxSurge": "25%", "maxUnavailable": "25%"})
		} else {
			Shape(strategy).at(u.Rolling).drop(Shape{"maxSurge": int64(0), "maxUnavailable": int64(1), "partition": int64(0)})
		}
		shape := map[string]any{"strategy": strategy}
		dropEmpty(shape, "")
		return shape
	}
	return reflect.DeepEqual(plain(t), plain(live))
}

// OtherFields returns those of the spec that neither replace pods nor say how, and that may change.
func (t Template) OtherFields() []string {
	u, spec := t.Kind.Update, Shape{}
	if written, is := t.Doc().Field("spec").Raw().(map[string]any); is {
		spec = written
	}
	return slices.DeleteFunc(tree.SortedKeys(spec), func(name string) bool {
		_, immutable := u.Immutable[name]
		return immutable || spec[name] == "" || name == "replicas" || name == u.Strategy || slices.Contains(u.RevisedFields(), name)
	})
}

// Holds reports whether a stored field has all that a desired one says.
func Holds(stored, desired object.Node) bool {
	both := map[string]any{"stored": stored.Raw(), "desired": desired.Raw()}
	dropEmpty(respell(both, ""), "")
	return both["desired"] == nil || valueWithin(both["desired"], both["stored"], "", exactly)
}

// RefuseImmutable refuses what the API server would not let change.
func (t Template) RefuseImmutable(live *object.Doc) {
	for _, name := range tree.SortedKeys(t.Kind.Update.Immutable) {
		own := t.Doc().Field("spec", name)
		stored := own.In(live)
		changed := !Holds(stored, own) || name == "selector" && !Holds(own, stored)
		if changed || !own.Exists() && !isZero(stored.Raw()) && stored.Raw() != t.Kind.Update.Immutable[name] {
			own.Forbid("cannot change once the " + t.Kind.Name + " exists; keep the live value, or deploy under another name")
		}
	}
}
