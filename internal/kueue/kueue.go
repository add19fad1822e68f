// Package kueue restates what Kueue's webhooks demand of the annotations on a pod set, which is one template's pods.
package kueue

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

// The label on a workload, and the annotations on its templates.
const (
	Prefix        = "kueue.x-k8s.io/"
	QueueLabel    = Prefix + "queue-name"
	Required      = Prefix + "podset-required-topology"
	Preferred     = Prefix + "podset-preferred-topology"
	Unconstrained = Prefix + "podset-unconstrained-topology"
	Slice         = Prefix + "podset-slice-required-topology"
	SliceSize     = Prefix + "podset-slice-size"
	Layers        = Slice + "-constraints"
	GroupName     = Prefix + "podset-group-name"
)

// PodSet is a template's annotations, and how many pods Kueue admits of it at once.
type PodSet struct {
	Annotations map[string]string
	Count       int
	Paths       check.Paths
}

// First returns the first of the keys that the pod set has, or "".
func (s PodSet) First(keys ...string) string {
	for _, key := range keys {
		if _, present := s.Annotations[key]; present {
			return key
		}
	}
	return ""
}

// Topology returns the annotation by which the pod set asks Kueue to choose its nodes, or "".
func (s PodSet) Topology() string { return s.First(Required, Preferred, Slice, Layers, Unconstrained) }

func (s PodSet) invalid(key, why string) *field.Error {
	return field.Invalid(s.Paths.Annotation(key), s.Annotations[key], why)
}

// Check returns what Kueue refuses in the pod set by itself.
func (s PodSet) Check() (problems field.ErrorList) {
	for _, rule := range [...][]string{{Required, Preferred, Unconstrained}, {Preferred, Unconstrained}, {Layers, Slice, SliceSize}} {
		if other := s.First(rule[1:]...); other != "" && s.First(rule[0]) != "" {
			problems = append(problems, field.Forbidden(s.Paths.Annotation(rule[0]), "Kueue refuses it beside "+other))
		}
	}
	for _, rule := range [...][]string{{GroupName, Required, Preferred}, {Slice, SliceSize}, {SliceSize, Slice}} {
		if s.First(rule[0]) != "" && s.First(rule[1:]...) == "" {
			problems = append(problems, field.Forbidden(s.Paths.Annotation(rule[0]), "Kueue refuses it without "+rule[1]))
		}
	}
	for _, key := range [...]string{Required, Preferred, Slice} {
		if level, present := s.Annotations[key]; present {
			problems = append(problems, check.LabelKey(s.Paths.Annotation(key), level)...)
		}
	}
	if _, err := strconv.ParseBool(s.Annotations[Unconstrained]); err != nil && s.First(Unconstrained) != "" {
		problems = append(problems, s.invalid(Unconstrained, "must be true or false"))
	}
	if _, err := strconv.ParseUint(s.Annotations[GroupName], 10, 64); err == nil {
		problems = append(problems, s.invalid(GroupName, "must not be a number"))
	}
	if size, _ := strconv.Atoi(s.Annotations[SliceSize]); s.First(SliceSize) != "" && (size < 1 || size > s.Count) {
		problems = append(problems, s.invalid(SliceSize, fmt.Sprintf("must be a number from 1 to %d, the template's pods", s.Count)))
	}
	if s.First(Layers) != "" && !s.hasNestedLayers() {
		problems = append(problems, s.invalid(Layers, "must be a JSON list of 1 to 3 different topology keys, each with a size that divides the one before"))
	}
	return problems
}

func (s PodSet) hasNestedLayers() bool {
	var layers []struct {
		Topology string `json:"topology"`
		Size     int    `json:"size"`
	}
	nested, keys := json.Unmarshal([]byte(s.Annotations[Layers]), &layers) == nil && len(layers) > 0 && len(layers) <= 3, []string{}
	for i, layer := range layers {
		nested = nested && layer.Size > 0 && layer.Size <= s.Count && (i == 0 || layers[i-1].Size%layer.Size == 0) &&
			!slices.Contains(keys, layer.Topology) && len(check.LabelKey(nil, layer.Topology)) == 0
		keys = append(keys, layer.Topology)
	}
	return nested
}

// CheckGroup returns what Kueue refuses in the group that the pod set names, given all of the workload's that name it.
func (s PodSet) CheckGroup(group []PodSet) field.ErrorList {
	switch {
	case s.First(GroupName) == "":
	case len(group) != 2 || group[0].Count != 1 && group[1].Count != 1:
		return field.ErrorList{s.invalid(GroupName, "Kueue's group is exactly two templates, one of which makes a single pod")}
	case group[0].Annotations[Required] != group[1].Annotations[Required] || group[0].Annotations[Preferred] != group[1].Annotations[Preferred]:
		return field.ErrorList{s.invalid(GroupName, "both templates of the group must ask Kueue for the same topology")}
	}
	return nil
}
