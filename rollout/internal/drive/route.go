package drive

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/tree"
)

// target is an entry of a Knative Service's traffic.
type target struct {
	RevisionName   string `json:"revisionName,omitempty"`
	LatestRevision *bool  `json:"latestRevision,omitempty"`
	Percent        *int   `json:"percent"`
	Tag            string `json:"tag,omitempty"`
}

func newTarget(name string, percent int, tag string) target {
	latest := name == ""
	return target{RevisionName: name, LatestRevision: &latest, Percent: &percent, Tag: tag}
}

func (t target) percent() int {
	if t.Percent == nil {
		return 0
	}
	return *t.Percent
}

// route is a Knative Service's traffic, as asked for and as in force.
type route struct {
	latestCreated, latestReady string
	// percents is what is in force, and covers whom the spec reaches.
	percents map[string]int
	covers   map[string]bool
	// toLatest is the percent that the spec gives to whichever revision is latest.
	toLatest int
	// agreed means that the status has the spec's percents, and ready that the ingress has them too.
	agreed, ready, followsLatest bool
}

func readRoute(service *object.Doc) route {
	r := route{percents: map[string]int{}, covers: map[string]bool{}}
	if service == nil {
		return r
	}
	status := service.Field("status")
	r.latestCreated, r.latestReady = status.Field("latestCreatedRevisionName").Text(), status.Field("latestReadyRevisionName").Text()
	for _, t := range object.Get[[]target](status.Field("traffic")) {
		r.percents[t.RevisionName] += t.percent()
	}
	asked, spec := map[string]int{}, object.Get[[]target](service.Field("spec", "traffic"))
	if len(spec) == 0 {
		spec = []target{newTarget("", 100, "")}
	}
	for _, t := range spec {
		name := t.RevisionName
		if name == "" {
			name, r.covers[r.latestCreated], r.toLatest = r.latestReady, true, r.toLatest+t.percent()
		}
		asked[name], r.covers[name] = asked[name]+t.percent(), true
	}
	r.agreed = caughtUp(service) && maps.Equal(asked, r.percents)
	r.ready = r.agreed && holds(service, "RoutesReady")
	r.followsLatest = r.toLatest == 100 && r.latestReady != r.latestCreated
	return r
}

// checkTraffic refuses a desired split, since a rollout ends with all traffic on the new revision.
func checkTraffic(desired *object.Doc) {
	own := desired.Field("spec", "template", "metadata", "name").Text()
	for _, entry := range desired.Field("spec", "traffic").Items() {
		if name := entry.Field("revisionName"); name.Text() != "" && name.Text() != own {
			desired.Fail(field.Forbidden(name.Path(), "a rollout ends with only the new revision in the route; use the policy's PauseAt to stop at a percent"))
		}
	}
}

// trafficList returns a Knative Service's traffic for the percents. Naming a
// revision that is not ready freezes the route, so at 0% the latest one is reached
// as the latest, and any other without a ready pod is left out.
func (p *part) trafficList(percents map[string]int, reachLatest bool) []target {
	var list []target
	for _, name := range tree.SortedKeys(percents) {
		switch r := p.revision(name); {
		case percents[name] > 0, r != nil && r.Ready > 0 && r.doc != nil && holds(r.doc, "Ready"):
			list = append(list, newTarget(name, percents[name], ""))
		case name == p.route.latestCreated && !p.policy.Aborts():
			reachLatest = true
		}
	}
	if reachLatest {
		list = append(list, newTarget("", 0, ""))
	}
	// Meanwhile each tag's address leads to the revision with most of the traffic.
	busiest := slices.MaxFunc(append(tree.SortedKeys(percents), ""), func(a, b string) int { return percents[a] - percents[b] })
	for _, t := range object.Get[[]target](p.desired.Field("spec", "traffic")) {
		if t.Tag != "" {
			list = append(list, newTarget(busiest, 0, t.Tag))
		}
	}
	return list
}

func (p *part) setTraffic(percents map[string]int) []berth.Write {
	return p.live.Patch(func(draft *object.Doc) {
		if p.Component != "" {
			p.writeCanary(draft, percents)
		} else {
			draft.Field("spec", "traffic").Set(p.trafficList(percents, false))
		}
	})
}

// inForce returns the percents in force of the revisions that have traffic.
func (p *part) inForce() map[string]int {
	percents := maps.Clone(p.route.percents)
	maps.DeleteFunc(percents, func(_ string, percent int) bool { return percent == 0 })
	return percents
}

// coverTarget puts the new revision back into the route, where its minimum counts.
func (p *part) coverTarget() []berth.Write {
	percents := p.inForce()
	if p.route.covers[p.goal.Revision] || len(percents) == 0 || p.Component != "" {
		return nil
	}
	percents[p.goal.Revision] += 0
	return p.setTraffic(percents)
}

// unroute takes a revision that has no traffic out of the spec. KServe always lists the latest, at best at 0%.
func (p *part) unroute(r *revision) []berth.Write {
	percents := p.inForce()
	if !p.route.covers[r.Name] || len(percents) == 0 || r.replaced || r.Percent > 0 {
		return nil
	}
	if name := p.goal.Revision; name != "" && name != r.Name && name != unborn {
		if r.Name == p.route.latestReady && p.route.toLatest == 0 {
			return nil // The entry that reaches the new revision reaches this one until that is ready.
		}
		percents[name] += 0
	}
	return p.setTraffic(percents)
}
