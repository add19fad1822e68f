// Package fit has the words of the question "where do these pods go, and is that certain?". It knows no kind of workload:
// pods come as members, each so many groups of one template, under rules for where a group may be.
//
// Package snapshot holds a cluster's free room, pack puts groups into it, and turnover works out the worst case of a rollout.
package fit

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
)

// Rules say how close together the pods of a group must be, and who may be near them.
type Rules struct {
	// Keys are the topology levels, innermost first.
	Keys []string
	// AllKey is a level further out, on which all groups are in one domain. It may be empty.
	AllKey string
	// Whole makes all members one group.
	BestEffort, Whole, OnePerNode bool
	// Exclusive keeps other groups out of a group's domain on the level of ExclusiveKey, or if Against is given the pods that it selects.
	// ByController says that the pods' controller sees to that, and not terms in their template.
	Exclusive, ByController    bool
	ExclusiveKey               string
	Against, AgainstNamespaces *metav1.LabelSelector
	// AgainstPods and AgainstIn are those two selectors as lists.
	AgainstPods, AgainstIn []metav1.LabelSelectorRequirement
}

// RequiredKey returns the level that a group never spans. It is empty at best effort.
func (r Rules) RequiredKey() string {
	if r.BestEffort || len(r.Keys) == 0 {
		return ""
	}
	return r.Keys[len(r.Keys)-1]
}

// KeepsAllTogether reports whether all groups share a domain on some level.
func (r Rules) KeepsAllTogether() bool { return r.Whole || r.AllKey != "" }

// SoleKey returns the level on which a group admits no other. It is empty at best effort, or against a selector.
func (r Rules) SoleKey() string {
	if r.BestEffort || r.Against != nil {
		return ""
	}
	return r.ExclusiveKey
}

// Member is one template, and the pods that it makes.
type Member struct {
	Pods     Pods
	Template *corev1.PodTemplateSpec
	// PodLevel is the template's pod-level resources, or nil.
	PodLevel *corev1.ResourceRequirements
}

// Spec shares the member's memory.
func (m *Member) Spec() podcost.Spec {
	return podcost.Spec{PodSpec: &m.Template.Spec, PodLevel: m.PodLevel}
}

// Pods is the identity of a template's pods.
type Pods struct {
	// Key and Value are the label that all members' pods have. Under a Controller, an empty Value is one that is not known yet.
	Key, Value      string
	Namespace, Role string
	// SplitFrom is the role that this one is a part of, if it has just been split. The pods that run still have that.
	SplitFrom    string
	Groups, Size int
	// Together is the pods of a group, if it has more than this template's.
	Together int
	// Controller is nil if nothing but Key is added to the template's labels.
	Controller *Controller
}

// Controller is what the maker of the pods does to their labels.
type Controller struct {
	// RoleKey has the Role, and GroupKey differs from group to group. Either may be empty.
	RoleKey, GroupKey string
	// Joint says that each group has pods of all members, which are of the same number of groups.
	Joint bool
	// ExcludesInNamespace says that its own exclusive placement heeds only the groups of the same namespace.
	ExcludesInNamespace bool
	// Always are the other labels that every pod gets.
	Always []string
	// Adds reports whether it sets a label, to a value that differs from pod to pod, and NamesGroup whether such a label tells one group from all others.
	Adds, NamesGroup func(key string) bool
}

// Named reports whether Value is known.
func (p *Pods) Named() bool { return p.Controller == nil || p.Value != "" }

// Label returns what is known of one of the pods' labels, given the template's own.
func (p *Pods) Label(own map[string]string, key string) (value string, present, known bool) {
	switch {
	case key == p.Key:
		return p.Value, true, p.Named()
	case p.Controller != nil && key == p.Controller.RoleKey:
		return p.Role, true, true
	case p.Controller != nil && p.Controller.Adds(key):
		return "", true, false
	}
	value, present = own[key]
	return value, present, true
}

// AllLabels returns the pods' labels, given the template's own. Those that only the controller knows are empty.
func (p *Pods) AllLabels(own map[string]string) map[string]string {
	all := labels.Merge(own, labels.Set{p.Key: p.Value})
	if p.Controller == nil {
		return all
	}
	if p.Controller.RoleKey != "" {
		all[p.Controller.RoleKey] = p.Role
	}
	for _, key := range p.Controller.Always {
		all[key] = ""
	}
	return all
}

// MayMeet reports whether a selector can match the pods. In one that is meant for others, a listed name or key is another group's.
func (p *Pods) MayMeet(own map[string]string, expressions []metav1.LabelSelectorRequirement, forOthers bool) bool {
	for i := range expressions {
		e := &expressions[i]
		value, present, known := p.Label(own, e.Key)
		if known && !check.Satisfies(e, value, present) {
			return false
		}
		if !known && (e.Operator == metav1.LabelSelectorOpDoesNotExist || forOthers && e.Operator == metav1.LabelSelectorOpIn && (e.Key == p.Key || p.Controller.NamesGroup(e.Key))) {
			return false
		}
	}
	return true
}

// NamespaceOrDefault returns where the pods will be, if they name no namespace.
func (p *Pods) NamespaceOrDefault() string { return cmp.Or(p.Namespace, corev1.NamespaceDefault) }

// Label is a key with its value.
type Label struct{ Key, Value string }
