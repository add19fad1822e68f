package platform

import (
	"cmp"
	"maps"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/listed"
	"github.com/berth/berth/rollout/internal/newpod"
)

// serverless is the front of a component of an InferenceService on Knative.
type serverless struct{ *Component }

func (k serverless) check() {
	if k.checkKServe() && k.isRenamed() {
		k.Meta.Field("name").Forbid("another name is another Knative Service, which gets all traffic before it has a pod; keep the name, or replace the whole service")
	}
}

func (k serverless) boundsField() object.Node { return k.Spec.Field("minReplicas") }

func (serverless) bounds(fewest, most int) (int, int) { return fewest, most }

func (k serverless) passedOnTo(service string) *object.Doc {
	if all := k.seen.Labelled(workload.KnativeService.Kind, k.Selector(service)); len(all) > 0 {
		return all[0]
	}
	return nil
}

func (k serverless) dryRun() *object.Doc {
	made := k.madeByKServe(workload.KnativeService.Kind)
	t := workload.TemplateOf(made)
	t.Meta.Field("annotations").SetStrings(k.annotationsOnRevision())
	t.Spec.Field("containerConcurrency").Set(k.Spec.Field("containerConcurrency").Raw())
	t.Spec.Field("timeoutSeconds").Set(k.Spec.Field("timeout").Raw())
	return made
}

// annotationsOnRevision returns those that KServe gives the component's revisions, as far as Knative checks them.
func (k serverless) annotationsOnRevision() map[string]string {
	const metric = workload.AutoscalingPrefix + "metric"
	annotations := labels.Merge(nil, k.Annotations())
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !strings.HasPrefix(key, workload.AutoscalingPrefix) || isScaling(key) })
	maps.Copy(annotations, newpod.PassedOn(k.Template, k.Cluster.Knative, k.trueScaling()))
	return record.Put(annotations, metric, cmp.Or(k.Spec.Field("scaleMetric").Text(), annotations[metric]))
}

func (k serverless) addLabels(all map[string]string) {
	knative(k).addRevisionLabels(all, k.NameOf(k.Component.Component()), k)
}

func (k serverless) objects() []string {
	if k.Stored == nil {
		return append(knative(k).objects(), "services.serving.knative.dev")
	}
	return knative(k).objects()
}

func (k serverless) steer(draft *object.Doc, step rollout.Step) {
	if canary := k.In(draft).Spec.Field(workload.CanaryField); step.FromRevision != "" {
		canary.Set(0)
	} else {
		canary.Delete()
	}
}

func (serverless) namesRevisions() bool { return false }

// rolledOut returns the revision to which KServe sends what the canary does not get.
func (k serverless) rolledOut() string {
	return k.Live.Field("status", "components").Key(k.Role).Field("latestRolledoutRevision").Text()
}

// canGoBackTo reports whether KServe would send what the canary does not get to a revision.
func (k serverless) canGoBackTo(revision string) bool {
	before := k.Live.Field("status", "components").Key(k.Role).Field("previousRolledoutRevision").Text()
	return revision == k.rolledOut() || revision == before
}

func (k serverless) isOfLiveSpec(latest *Revision) bool {
	if k.Stored.Stamp() != "" {
		return knative(k).hasLiveStamp(latest)
	}
	passedOn := workload.TemplateOf(k.revisions.route.service)
	sameMinimum := passedOn.Annotation(workload.MinScale).Text() == strconv.Itoa(k.Stored.Spec.Field("minReplicas").Int(1))
	return knative(k).isConfigured() && sameMinimum && runsModelOf(passedOn, *k.Stored)
}

// isRefused reports whether KServe makes no revision of the spec that a rollout has written. Its own
// webhook lets much through that its controller or Knative's webhook does not, and checks no quota.
func (k serverless) isRefused() bool {
	stamp := k.Stored.Stamp()
	passedOn := k.revisions.route.service != nil && workload.TemplateOf(k.revisions.route.service).Stamp() == stamp
	return stamp != "" && !passedOn && k.isRefusedByKServe()
}

func (k serverless) trueScaling() map[string]string {
	scaling := scalingIn(k.Annotations())
	scaling[workload.MinScale] = strconv.Itoa(k.Groups)
	delete(scaling, workload.MaxScale)
	if most := k.Spec.Field("maxReplicas").Int(0); most > 0 {
		scaling[workload.MaxScale] = strconv.Itoa(most)
	}
	return scaling
}

func (k serverless) podsOfGeneration(generation int64) placement.Pods {
	return k.kservePods(generation)
}

func (k serverless) observeRoute() {
	k.State.ShiftsByCanary = true
	if k.Stored == nil {
		return
	}
	// A deleted revision freezes the route as it was, until that one is ready.
	if latest := k.revisions.named(k.revisions.route.LatestReady); latest != nil && latest.Doc != nil && listed.IsGone(latest.Doc) && latest.Percent == 0 {
		k.State.RouteReady = k.revisions.route.agreed
	}
	// Canary traffic goes to the latest ready revision, and a revision is ready a while after its pods.
	if latest := k.revisions.named(k.revisions.route.LatestCreated); latest != nil {
		latest.Unreachable = latest.Name != k.revisions.route.LatestReady
		if canary := k.revisions.named(k.revisions.route.LatestReady); canary != nil && canary != latest {
			canary.HasGoalsTemplate = canary.stamp == latest.stamp && canary.stamp != ""
		}
	}
	// KServe sets the Knative Service's traffic, and cannot while the quota is full. A refused spec's canary of 0% would move nothing.
	canary, isBehind := k.Stored.Spec.Field(workload.CanaryField), k.lags()
	k.State.ShiftPending = k.revisions.route.toLatest != canary.Int(100) && (!k.isRefused() || k.Written && !k.Policy.Aborts())
	// A revision is the latest ready one a moment before the route follows it.
	follows := k.revisions.route.toLatest == 100 && k.revisions.route.inForce[k.revisions.route.LatestReady] != 100
	k.State.RouteReady = k.State.RouteReady && !k.State.ShiftPending && !isBehind && !follows
	k.State.RouteStalled = isBehind && !canary.Exists() && !listed.IsTrue(k.Live, "Ready")
}

// lags reports whether KServe has yet to note that one revision has taken
// over. Until it does, the next canary would send traffic to the one before.
func (k serverless) lags() bool {
	for _, r := range k.revisions.list {
		if r.Percent < 100 && r.Ready+r.Starting+r.Terminating > 0 {
			return false
		}
	}
	latest := k.revisions.named(k.revisions.route.LatestReady)
	return latest != nil && latest.Percent == 100 && k.rolledOut() != latest.Name && !k.fillsQuota(latest.Ready)
}

// canaryFor returns the canary's percent that yields these, or nil if it takes none.
func (k serverless) canaryFor(percents map[string]int) any {
	switch route := &k.revisions.route; {
	// With any canary, KServe would name that revision.
	case k.revisions.named(k.rolledOut()).freezesRoute() && percents[k.rolledOut()] == 0:
		return nil
	case percents[route.LatestCreated] == 100 && k.Stored.Spec.Field(workload.CanaryField).Int(0) != 100:
		return nil
	// The canary is the latest ready revision, unless that is still the old one.
	case route.LatestReady == k.rolledOut() && route.LatestReady != route.LatestCreated:
		return int64(0)
	default:
		return int64(percents[route.LatestReady])
	}
}

// KServe always lists the latest revision, at best at 0%.
func (k serverless) wouldChange(percents map[string]int) bool {
	return k.canaryFor(percents) != k.Stored.Spec.Field(workload.CanaryField).Raw()
}

func (k serverless) setTraffic(percents map[string]int) []berth.Write {
	return k.setCanary(k.canaryFor(percents))
}

func (k serverless) setCanary(percent any) []berth.Write {
	return k.edit(func(draft *object.Doc) { k.In(draft).Spec.Field(workload.CanaryField).Set(percent) })
}

// nudge touches the spec of a service whose controller is backing off after a full quota.
func (k serverless) nudge() []berth.Write { return k.setCanary(100) }
