package platform

import (
	"maps"
	"slices"
	"strconv"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/listed"
)

// knative is the front of a Knative Service.
type knative struct{ *Component }

const usePause = "use the policy's PauseAt to stop at a percent"

func (s *Service) checkStoredKnative() {
	if s.Live != nil && s.Desired.Kind == workload.KnativeService {
		s.Live.Field("spec", "template").Require("every stored Service has one")
	}
}

// wasSteeredByRelease reports whether a Knative Service's traffic is that of an earlier release's rollout, which wrote no last-applied.
func (s *Service) wasSteeredByRelease() bool {
	if s.Desired.Kind != workload.KnativeService {
		return false
	}
	own := map[string]string{s.Desired.Kind.OwnerLabel: s.Desired.Name()}
	scalers := slices.Concat(s.seen.Labelled(workload.Revision, own), s.seen.Labelled(workload.PodAutoscaler, own))
	held := slices.ContainsFunc(scalers, func(doc *object.Doc) bool { return doc.Annotations().Key(record.Unpinned).Exists() })
	return held || workload.TemplateOf(s.Live).Stamp() != ""
}

// isNamed reports whether the manifest gives a Knative Service's revision its name.
func (c *Component) isNamed() bool {
	return c.Kind.NamesRevisions && c.Meta.Field("name").Text() != ""
}

func (k knative) check() {
	cure := usePause
	if !traffic(k.Manifest).Exists() {
		cure = "the live service has this entry, so take it out there, or give the manifest a traffic list of its own"
	}
	for _, entry := range traffic(k.Desired.Doc).Items() {
		name := entry.Field("revisionName")
		namesOther := name.Text() != "" && name.Text() != k.Meta.Field("name").Text()
		if namesOther && !k.Policy.Aborts() {
			name.Forbid("a rollout ends with only the new revision in the route; " + cure)
		}
	}
}

func (k knative) boundsField() object.Node { return k.Annotation(workload.MinScale) }

func (knative) bounds(fewest, most int) (int, int) { return fewest, most }

func (k knative) passedOnTo(service string) *object.Doc {
	return k.seen.Named(workload.KnativeService.Kind, service)
}

func (knative) dryRun() *object.Doc { return nil }

func (k knative) addLabels(all map[string]string) {
	k.addRevisionLabels(all, k.Desired.Name(), k)
}

// addRevisionLabels adds those that the named Knative Service gives a new pod.
func (k knative) addRevisionLabels(all map[string]string, service string, of front) {
	generation := k.newGeneration()
	pods := of.podsOfGeneration(generation)
	maps.Copy(all, k.Selector(k.Desired.Name()))
	all["app"] = pods.AppLabel()
	all[workload.ServiceLabel], all[workload.ConfigurationLabel] = service, service
	all[workload.GenerationLabel] = strconv.FormatInt(generation, 10)
	all[workload.RevisionLabel], all[workload.RevisionLabel+"UID"] = pods.Revision(), unique
}

func (k knative) objects() []string {
	all := []string{
		"revisions.serving.knative.dev", "deployments.apps", "replicasets.apps", "podautoscalers.autoscaling.internal.knative.dev",
		"serverlessservices.networking.internal.knative.dev", "services", "services", "endpoints", "endpoints",
	}
	if k.Stored == nil {
		all = append(all, "configurations.serving.knative.dev", "routes.serving.knative.dev", "ingresses.networking.internal.knative.dev", "services")
	}
	if k.Annotations()[workload.AutoscalerClass] == string(predict.ClassHPA) {
		return append(all, "horizontalpodautoscalers.autoscaling")
	}
	return append(all, "metrics.autoscaling.internal.knative.dev")
}

func (k knative) steer(draft *object.Doc, step rollout.Step) {
	if step.FromRevision == "" {
		traffic(draft).Set(askedOf(k.Final))
	} else {
		traffic(draft).Set(k.targets(map[string]int{step.FromRevision: 100}, true))
	}
}

func (knative) namesRevisions() bool { return true }

func (knative) canGoBackTo(string) bool { return true }

func (knative) isRefused() bool { return false }

func (k knative) isOfLiveSpec(latest *Revision) bool {
	if name := k.Stored.Meta.Field("name").Text(); name != "" {
		return name == latest.Name
	}
	if k.Stored.Stamp() == "" {
		return k.isConfigured()
	}
	return k.hasLiveStamp(latest)
}

// hasLiveStamp reports whether a revision is of the live template, which has a stamp. An edit by kubectl leaves that in place.
func (k knative) hasLiveStamp(latest *Revision) bool {
	stamp := k.Stored.Stamp()
	isOurs := record.DigestIn(stamp) == k.digest && k.wasLastApplied()
	return latest.stamp == stamp && (isOurs || k.isConfigured())
}

// isConfigured reports whether the Knative Service's status names the revision of its own spec.
func (k knative) isConfigured() bool {
	service := k.revisions.route.service
	_, reason := listed.Condition(service, "ConfigurationsReady")
	return listed.CaughtUp(service) && reason != "OutOfDate"
}

func (k knative) trueScaling() map[string]string { return scalingIn(k.Annotations()) }

func (k knative) podsOfGeneration(generation int64) placement.Pods {
	pods, _ := placement.KnativeService(k.Desired.Name()).RevisionName(k.Meta.Field("name").Text()).Labels(k.Labels()).Generation(generation).Build()
	return pods
}

func (k knative) observeRoute() {
	if k.Stored == nil {
		return
	}
	route := &k.revisions.route
	// Under a named template the route stays ready while the Configuration lags.
	adoption, adopted := k.Stored.Adopted()
	lags := adopted && adoption.Revision != route.LatestCreated
	// The traffic can go back to the latest ready revision only once that is the new one.
	overtakes := route.inForce[k.Goal.Revision] == 100 && k.Goal.Revision != route.LatestReady && !k.Policy.Aborts()
	k.State.RouteReady = route.ready && !lags && !overtakes
}

func (knative) wouldChange(map[string]int) bool { return true }

func (k knative) setTraffic(percents map[string]int) []berth.Write {
	return k.edit(func(draft *object.Doc) { traffic(draft).Set(k.targets(percents, false)) })
}

func traffic(service *object.Doc) object.Node { return service.Field("spec", "traffic") }

// targets returns the traffic for the percents. Naming a revision that is not ready freezes the route,
// so at 0% the latest one is reached as the latest, and any other without a ready pod is left out.
func (k knative) targets(percents map[string]int, reachLatest bool) (list []Target) {
	for _, name := range sorted.Keys(percents) {
		if r := k.revisions.named(name); percents[name] > 0 || r != nil && r.Ready > 0 && r.IsReady {
			list = append(list, NewTarget(name, percents[name], ""))
		} else if name == k.revisions.route.LatestCreated && !k.Policy.Aborts() {
			reachLatest = true
		}
	}
	if reachLatest {
		list = append(list, NewTarget("", 0, ""))
	}
	// Meanwhile each tag's address leads to the revision with most of the traffic.
	busiest := slices.MaxFunc(append(sorted.Keys(percents), ""), func(a, b string) int { return percents[a] - percents[b] })
	for _, t := range askedOf(k.Final) {
		if t.Tag != "" {
			list = append(list, NewTarget(busiest, 0, t.Tag))
		}
	}
	return list
}
