package platform

import (
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/listed"
)

// Right is what a rollout may write to some kinds, or to a subresource of one.
type Right struct {
	Kinds       []object.Kind
	Subresource string
	Verbs       []string
}

// WriteRights returns what the platforms' writes need.
func WriteRights() []Right {
	// A service that a router has replaced is deleted, and a kind with a partition is never behind one.
	var replaceable, partitioned []object.Kind
	for _, kind := range workload.Updated {
		if (workload.Template{Kind: kind}).HasPartition() {
			partitioned = append(partitioned, kind.Kind)
		} else {
			replaceable = append(replaceable, kind.Kind)
		}
	}
	return []Right{
		{Kinds: replaceable, Verbs: []string{"create", "patch", "delete"}},
		{Kinds: partitioned, Verbs: []string{"create", "patch"}},
		// A StatefulSet does not replace a broken pod by itself.
		{Kinds: []object.Kind{listed.Pod}, Verbs: []string{"delete"}},
		{Kinds: []object.Kind{workload.Revision}, Verbs: []string{"patch"}},
		{Kinds: []object.Kind{workload.PodAutoscaler}, Verbs: []string{"patch", "delete"}},
		// Knative never takes an older revision for the latest ready one by itself.
		{Kinds: []object.Kind{workload.Configuration}, Subresource: "status", Verbs: []string{"patch"}},
		{Kinds: []object.Kind{workload.Lease}, Verbs: []string{"create", "patch", "delete"}},
	}
}
