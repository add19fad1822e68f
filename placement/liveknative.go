package placement

import (
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/workload"
)

// describeKnative tells a job what a Knative Service's status says of its revisions.
func (v *view) describeKnative(j *job) {
	j.live = v.liveKnative(j.Template)
	j.isPredicted, j.features = true, v.options.Cluster.Knative.Features
	j.Disown()
	builder := KnativeService(v.Name()).RevisionName(j.Meta.Field("name").Text()).Labels(j.Labels())
	j.pods = func(generation int64, paths check.Paths) (Pods, error) {
		return builder.Generation(generation).build(paths)
	}
}

func (v *view) liveKnative(t workload.Template) *liveTemplate {
	stored, generation := v.stored, v.ConfigurationGeneration()
	latest := stored.Field("status", "latestCreatedRevisionName").Text()
	isNew := v.Live == nil && !stored.Stored() && generation == 0 && latest == ""
	if isNew {
		return nil
	}
	// A name that Knative has not generated tells nothing.
	next, _ := KnativeService(stored.Name()).After(latest).Build()
	live := &liveTemplate{Template: t.In(stored), assumed: v.Live == nil, generation: generation, created: max(next.Generation()-1, 0)}
	if written := stored.Field("metadata", "generation").Int(0); written > 0 {
		live.settled = stored.Field("status", "observedGeneration").Int(0) >= written
		live.lagging = !live.settled
	}
	adoption, adopted := live.Adopted()
	wasAdopted := live.assumed && latest != "" && adoption.Revision == latest
	hasOwnName := live.Meta.Field("name").Text() != "" || live.created == 0 && latest != ""
	switch {
	case adopted || wasAdopted:
		live.generation = max(generation, adoption.Generation)
	case hasOwnName:
		live.created, live.named = 0, true
	}
	return live
}
