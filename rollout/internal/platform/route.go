package platform

import (
	"maps"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/rollout/internal/listed"
)

// Target is an entry of a Knative Service's traffic.
type Target struct {
	RevisionName   string `json:"revisionName,omitempty"`
	LatestRevision bool   `json:"latestRevision"`
	Percent        int    `json:"percent"`
	Tag            string `json:"tag,omitempty"`
}

// NewTarget returns the entry for a revision, or with no name for the latest one.
func NewTarget(name string, percent int, tag string) Target {
	return Target{name, name == "", percent, tag}
}

// targets reads a list of traffic, with the defaults that the webhook would add.
func targets(list object.Node) (all []Target) {
	for _, entry := range list.Items() {
		all = append(all, NewTarget(entry.Field("revisionName").Text(), entry.Field("percent").Int(0), entry.Field("tag").Text()))
	}
	return all
}

func askedOf(service *object.Doc) []Target {
	if asked := targets(service.Field("spec", "traffic")); len(asked) > 0 {
		return asked
	}
	return []Target{NewTarget("", 100, "")}
}

// Route is a Knative Service's traffic, as asked for and as in force.
type Route struct {
	LatestCreated, LatestReady string
	// Covers has the revisions that the spec reaches.
	Covers map[string]bool

	// service is nil if there is none.
	service        *object.Doc
	asked, inForce map[string]int
	// toLatest is the percent that the spec gives to whichever revision is latest.
	toLatest int
	// agreed means that the status has the spec's percents, and ready that the ingress has them too.
	agreed, ready bool
}

// routeOf returns the component's route in the named service.
func (p *revisions) routeOf(name string) Route {
	r := Route{service: p.front.passedOnTo(name), Covers: map[string]bool{}, asked: map[string]int{}, inForce: map[string]int{}}
	if r.service == nil {
		return r
	}
	status := r.service.Field("status")
	r.LatestCreated, r.LatestReady = status.Field("latestCreatedRevisionName").Text(), status.Field("latestReadyRevisionName").Text()
	for _, t := range targets(status.Field("traffic")) {
		r.inForce[t.RevisionName] += t.Percent
	}
	for _, t := range askedOf(r.service) {
		name := t.RevisionName
		if name == "" {
			name, r.Covers[r.LatestCreated], r.toLatest = r.LatestReady, true, r.toLatest+t.Percent
		}
		r.asked[name], r.Covers[name] = r.asked[name]+t.Percent, true
	}
	r.agreed = listed.CaughtUp(r.service) && maps.Equal(r.asked, r.inForce)
	r.ready = r.agreed && listed.IsTrue(r.service, "RoutesReady")
	return r
}

// Serving returns the percents in force of the revisions that have traffic.
func (r *Route) Serving() map[string]int {
	percents := maps.Clone(r.inForce)
	maps.DeleteFunc(percents, func(_ string, percent int) bool { return percent == 0 })
	return percents
}
