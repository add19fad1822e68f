package platform

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/cause"
	"github.com/berth/berth/rollout/internal/listed"
	"github.com/berth/berth/rollout/internal/newpod"
)

// draining lets a revision's last pod go as soon as Knative allows. With the activator
// always in the path, one that has had no request would never be measured.
var draining = map[string]string{
	workload.MinScale: "0", workload.MaxScale: "1", workload.InitialScale: "1",
	workload.AutoscalingPrefix + "window": "6s", workload.AutoscalingPrefix + "scale-down-delay": "0s",
	workload.AutoscalingPrefix + "scale-to-zero-pod-retention-period": "0s", workload.AutoscalingPrefix + "target-burst-capacity": "0",
}

// isScaling reports whether an annotation is one that a rollout changes.
func isScaling(key string) bool {
	return slices.Contains(workload.BoundKeys, key) || draining[key] != ""
}

func scalingIn(annotations map[string]string) map[string]string {
	scaling := labels.Merge(nil, annotations)
	maps.DeleteFunc(scaling, func(key, _ string) bool { return !isScaling(key) })
	return scaling
}

// Original records a revision as it was before the rollout first scaled it.
type Original struct {
	Replicas   int  `json:"replicas"`
	Autoscaled bool `json:"autoscaled,omitempty"`
	Drained    bool `json:"drained,omitempty"`
	// Unready is how many of the Replicas were not ready.
	Unready int `json:"unready,omitempty"`
	// Capped says that it has a ceiling only because another component is rolling.
	Capped bool `json:"aside,omitempty"`
	// Class is its own class of autoscaler, while it is stopped.
	Class string `json:"class,omitempty"`
	// Percent is the traffic that it was last given.
	Percent int `json:"percent,omitempty"`
	// Room is how many pods of all revisions had a place when the cluster last refused one of its own.
	Room int `json:"room,omitempty"`
	// Annotations has its own values of the keys that a rollout changes.
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Leftovers is what stands between a revision and the end of a rollout.
type Leftovers struct {
	// Final is the scaling annotations that it is to end with.
	Final map[string]string
	// StillListed says that it has no traffic, but the service's spec reaches it and need not.
	StillListed bool
	// KeepsPods says that no autoscaler will take its pods away: it is stopped, or Knative keeps a starting pod until the progress deadline.
	KeepsPods bool
	// Rejected says that it is newer than the revision that an abort goes back to, so that Knative would prefer it.
	Rejected bool
	// IsDestination says that it is the new revision, and that the service is to end on it.
	IsDestination bool
	// Remade says that it needs a new Deployment to get pods.
	Remade bool
	// EndsService says that removing it means deleting its service, behind the host's router.
	EndsService bool
}

// findOriginal works out what to record of a revision. Load may have raised it since it was held.
func (p *revisions) findOriginal(r *Revision) {
	live := r.Ready + r.Starting
	held := min(live, r.MaxReplicas)
	hasGrown := r.Percent > 0 && !r.Original.Drained && held > max(r.MinReplicas, r.Original.Replicas)
	if !r.recorded {
		r.Original = Original{Annotations: r.Scaling, Autoscaled: r.Percent > 0 && live > r.MinReplicas}
		if r.Percent > 0 {
			r.Original.Replicas = max(live, r.MinReplicas)
			r.Original.Unready = r.Original.Replicas - r.Ready
		}
	} else if hasGrown {
		r.Original.Replicas, r.Original.Autoscaled = held, true
		r.PeakReplicas, r.Autoscaled = held, true
	}
	r.OwnMaxReplicas = p.bound(r.Original.Annotations, workload.MaxScale)
	if r.Name == p.Goal.Revision {
		r.OwnMaxReplicas = p.Goal.MaxReplicas
	}
}

func (p *revisions) findLeftovers(r, kept *Revision) {
	p.findOriginal(r)
	isTarget, aborts, deleted := r.Name == p.Goal.Revision, p.Policy.Aborts(), listed.IsGone(r.Doc)
	r.IsDestination, r.Earlier = isTarget && !aborts, r == kept && !isTarget && !deleted
	r.Rejected = aborts && !p.BehindRouter && r != kept && (isTarget || kept != nil && r.generation > kept.generation)
	r.EndsService = p.BehindRouter && (isTarget || r.Replaced && r.Routed && p.NewPercent == 100)
	r.StillListed = p.isStillListed(r)
	r.KeepsPods = (r.Ready == 0 || r.Stopped) && r.isStarting()
	r.Final = r.Original.Annotations
	if r.IsDestination {
		r.Final = newpod.PassedOn(p.Template, p.Cluster.Knative, p.front.trueScaling())
	}
	r.Staged = r.Autoscaler != nil && !deleted && !listed.IsGone(r.Owner) && (r.recorded || !maps.Equal(r.Scaling, r.Final))
	switch {
	case deleted:
	case r.IsDestination && p.isGettingReadyWithNoPod(r):
		r.Unmade = true
	case r.IsDestination:
		// A revision that has failed under a rollout's hold stays so until someone asks again.
		r.Remade = r.Parked || r.Failed && r.Percent == 0 && (!r.recorded || p.call.Retries)
		if r.Remade {
			r.MinReplicas, r.MaxReplicas, r.Staged = 0, 0, true
		}
	case r.Earlier:
		if r.Percent == 0 || r.Stopped {
			r.PeakReplicas = max(r.PeakReplicas, p.bound(r.Original.Annotations, workload.MinScale), 1)
		}
	default:
		p.findLeaving(r)
	}
	r.Kept = r.Staged
}

// findLeaving tells how far a revision that is not to serve at the end has gone.
func (p *revisions) findLeaving(r *Revision) {
	if r.Parked && !r.EndsService {
		r.Leaving, r.Staged = true, false
		// The autoscaler gives a revision that has only just been active one more pod, and keeps that for as long as it crashes.
		if r.isStarting() {
			r.Leaving, r.Starting = false, max(r.Starting, 1)
		}
		return
	}
	if r.KeepsPods && (r.Percent == 0 || r.Stopped) && !r.Leaving {
		r.Starting = max(r.Starting, 1) // Its pod may not show yet.
	}
	drained := r.Original.Drained && maps.Equal(r.Scaling, draining) && !r.KeepsPods && (!r.KeepsLastPod || r.Stopped)
	toPark := r.Rejected && r.Percent == 0 && r.Deployment != nil
	hasPods := r.Ready+r.Starting+r.Terminating > 0
	r.Leaving = r.Leaving || drained && !r.StillListed && !r.EndsService && (!toPark || hasPods)
	r.Routed = r.Routed || toPark
	if r.Leaving && r.Stopped {
		r.PeakReplicas = 0
		// Its autoscaler would give it a pod again.
		r.Staged = r.Staged && !r.KeepsLastPod
	}
}

// InForce reports whether the revision's PodAutoscaler has what has been written for it.
func (r *Revision) InForce() bool {
	if r.PodAutoscaler == nil {
		return true
	}
	class := r.Autoscaler.Annotations().Key(workload.AutoscalerClass)
	sameClass := !r.Stopped || class.In(r.PodAutoscaler).Text() == class.Text()
	return sameClass && maps.Equal(r.Scaling, scalingIn(r.PodAutoscaler.Annotations().Strings()))
}

// isStarting reports whether the revision's Deployment asks for a pod, or is about to be made with one.
func (r *Revision) isStarting() bool {
	if r.Deployment != nil {
		return r.Deployment.Field("spec", "replicas").Int(1) != 0
	} else if listed.IsGone(r.Doc) {
		return false
	}
	status, reason := listed.Condition(r.Doc, "Ready")
	return status == "" || reason == "ResolvingDigests" || reason == cause.NotOwned
}

func (p *revisions) isStillListed(r *Revision) bool {
	if !p.route.Covers[r.Name] || r.Replaced || r.Percent > 0 || p.Stored == nil || len(p.route.Serving()) == 0 {
		return false
	}
	// The entry that reaches the new revision reaches this one until that is ready.
	if target := p.Goal.Revision; target != "" && target != r.Name && target != awaitedName && r.Name == p.route.LatestReady && p.route.toLatest == 0 {
		return false
	}
	return p.front.wouldChange(p.route.Serving())
}
