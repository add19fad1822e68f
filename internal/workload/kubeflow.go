package workload

import (
	"strings"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/sorted"
)

// This file has what MPIJob and PyTorchJob share. A template's role is its key in lower case, as on its pods.

// KubeflowJobLabel has the job's name on all its pods.
const (
	KubeflowPrefix   = "training.kubeflow.org/"
	KubeflowJobLabel = KubeflowPrefix + "job-name"
)

var kubeflowController = &Controller{Name: "Kubeflow", Adds: func(key string) bool { return strings.HasPrefix(key, KubeflowPrefix) }}

var kubeflowSuspend = []string{"runPolicy", "suspend"}

// entryOfRole finds a key in any letter case, as the training operator does.
func entryOfRole(entries object.Node, role string) object.Node {
	all, _ := entries.Raw().(map[string]any)
	for _, key := range sorted.Keys(all) {
		if strings.EqualFold(key, role) {
			return entries.Key(key)
		}
	}
	return entries.Key(role)
}

func replicaTemplate(entry object.Node, role string, unstatedReplicas int) Template {
	replicas := entry.Field("replicas")
	size := replicas.Int(unstatedReplicas)
	entry.Doc().Fail(check.RangeAt(replicas.Path, size, 0, check.MaxReplicas)...)
	return Template{
		Role: role, Spec: entry.Field("template", "spec"), Meta: entry.Field("template", "metadata"), Entry: replicas, Groups: 1, Size: size,
		// The pods have fixed names.
		Job: &Completion{Indexed: true, Completions: -1, AwaitsExit: true},
	}
}

// asOneGroup makes a group of one template, or of a leader's and its workers'.
func asOneGroup(w *Workload, roleLabel string, templates ...Template) []Template {
	if w.Field("metadata", "generateName").Text() == "" {
		w.Field("metadata", "name").Require("")
	}
	group := &Group{Key: KubeflowJobLabel, Value: w.Name(), LeaderKey: roleLabel, LeaderValue: templates[0].Role}
	for i := range templates {
		templates[i].Group = group
		group.Size += templates[i].Size
	}
	if len(templates) > 1 {
		templates[0].Leads, templates[1].Follows = true, true
	}
	return templates
}

func kubeflowUnfinished(w *Workload) map[string]int {
	unfinished := map[string]int{}
	for _, t := range w.Templates {
		succeeded := entryOfRole(w.Field("status", "replicaStatuses"), t.Role).Field("succeeded").Int(0)
		unfinished[t.Role] = max(t.Size-succeeded, 0)
	}
	return unfinished
}
