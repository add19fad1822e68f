package workload

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth/berth/internal/object"
)

// Update is how a kind with spec.replicas has its own controller replace its pods.
type Update struct {
	// Strategy is the field of the spec. Rolling is the one in that which has a partition, if there is any.
	Strategy, Rolling string
	// Revised are the fields of the spec whose change replaces pods. Nil means the template.
	Revised []string
	// RevisedAnnotations are the object's own annotations whose change replaces pods.
	RevisedAnnotations []string
	// Fixed are the fields below the spec whose change the API server accepts, and no rollout can follow.
	Fixed []FixedField
	// Refused refuses the fields under which the kind cannot be rolled out at all. It may be nil.
	Refused func(doc *object.Doc)
	// Claims is where the templates of each pod's own volume claims are, below the spec. With them, PodNames returns those of an ordinal's group.
	Claims   []string
	PodNames func(doc *object.Doc, ordinal int) []string
	// RevisionLabel is the same on the pods of one revision. NewestRevision is the field of the status with its newest value, if there is one.
	RevisionLabel, NewestRevision string
	// SizeAnnotation tells on a pod how many make its group whole. It is empty for pods that work alone.
	SizeAnnotation string
	// EmptyIfUnset are the fields of the spec that the kind's Go type writes as "", which its schema refuses.
	EmptyIfUnset []string
	// MakesReplicaSets says that each template gets one, which a quota may count.
	MakesReplicaSets bool
	// CountsAnnotations says that a change of the object's annotations raises its generation.
	CountsAnnotations bool
	// Owns reports whether a pod is the named object's, for a kind without an OwnerLabel.
	Owns func(name string, pod *corev1.Pod) bool
	// Ordinal returns the place of a pod's group, for a kind with a partition.
	Ordinal func(live *object.Doc, pod *corev1.Pod) int
	// Surges reports whether a kind with a partition can add groups for an update. Nil means that it never can.
	Surges func(live *object.Doc) bool
}

// FixedField is one that must not change, and why.
type FixedField struct {
	Path []string
	Why  string
}

// revisedFields returns Revised, or its default.
func (u *Update) revisedFields() []string {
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

// OwnStrategy returns the one by which a plain update replaces the pods, defaults included, in a Deployment's terms.
func (t Template) OwnStrategy() *appsv1.DeploymentStrategy {
	switch u := t.Kind.Update; {
	case u != nil && u.Surges != nil:
		return ownStrategy(t.Strategy().Field(u.Rolling))
	// A StatefulSet's maxUnavailable needs a feature gate.
	case u != nil && u.Rolling != "":
		return ownStrategy(object.Of(nil).Field())
	}
	own := object.Get[appsv1.DeploymentStrategy](t.Strategy())
	if own.Type == "" && own.RollingUpdate == nil {
		quarter := intstr.FromString("25%")
		own.Type, own.RollingUpdate = appsv1.RollingUpdateDeploymentStrategyType, &appsv1.RollingUpdateDeployment{MaxSurge: &quarter, MaxUnavailable: &quarter}
	}
	return &own
}

// Revised returns the places whose change makes new pods of the template, or of its group.
func (t Template) Revised() (places []object.Node) {
	u := t.Kind.Update
	if u == nil {
		return []object.Node{t.Entry}
	}
	for _, name := range u.revisedFields() {
		places = append(places, t.Doc().Field("spec", name))
	}
	for _, key := range u.RevisedAnnotations {
		places = append(places, t.Doc().Annotations().Key(key))
	}
	return places
}

// Steering returns the places that a rollout changes while it runs, other than a count of replicas. None of them makes new pods.
func (t Template) Steering() []object.Node {
	if t.Kind.steering != nil {
		return t.Kind.steering(t)
	}
	return []object.Node{t.Strategy()}
}

// NotOnPods returns the places that are part of the Shape, although their change makes no new pods.
func (t Template) NotOnPods() []object.Node {
	if t.Kind.notOnPods != nil {
		return t.Kind.notOnPods(t)
	}
	return nil
}

// ProgressDeadline returns the time after which the controller calls a starting pod a failure, and how to get more.
// It is 0 for a kind that never does. It takes the one in Knative's ConfigMap, or "".
func (t Template) ProgressDeadline(ofKnative string) (_ time.Duration, cure string) {
	if t.Kind.progressDeadline != nil {
		return t.Kind.progressDeadline(t, ofKnative)
	}
	return 0, ""
}

func (t Template) fields(names []string) (places []object.Node) {
	for _, name := range names {
		places = append(places, t.Spec.Field(name))
	}
	return places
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

// Holds reports whether a stored field has all that a desired one says.
func Holds(stored, desired object.Node) bool {
	both := map[string]any{"stored": stored.Raw(), "desired": desired.Raw()}
	dropEmpty(respell(both, ""), "")
	return both["desired"] == nil || valueWithin(both["desired"], both["stored"], "", exactly)
}

// RefuseFixed refuses a change to a field that no rollout can follow.
func (t Template) RefuseFixed(live *object.Doc) {
	for _, fixed := range t.Kind.Update.Fixed {
		own := t.Doc().Field("spec").Field(fixed.Path...)
		stored := own.In(live)
		dropped := isZero(own.Raw()) && !isZero(stored.Raw())
		if dropped || !Holds(stored, own) {
			own.Forbid(fixed.Why + "; keep the live value, or deploy under another name")
		}
	}
}

// HasPartition reports whether the kind's controller replaces only the groups above one.
func (t Template) HasPartition() bool { return t.Kind.Update != nil && t.Kind.Update.Rolling != "" }
