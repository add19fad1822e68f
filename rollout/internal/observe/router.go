package observe

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

// runsRaw reports whether a listed service, which may be nil, runs without Knative.
func (s *Service) runsRaw(service *object.Doc) bool {
	return service != nil && (s.IsPlain() || s.OnKServe() && workload.ModeOf(service, nil, s.Cluster.KServe.DefaultMode) == berth.RawDeployment)
}

// addDeployment shows the component in a RawDeployment service as one revision. A deleted one lives on in its pods.
func (c *Component) addDeployment(service string) {
	r := &Revision{Raw: true, Replaced: service == c.Replaces, Owner: c.seen.docs[c.Kind.Kind][service]}
	r.Name, r.Leaving = c.nameIn(service), isGone(r.Owner)
	pods := slices.DeleteFunc(c.podsIn(service), func(pod *corev1.Pod) bool { return pod.Labels[workload.RevisionLabel] != "" })
	for _, pod := range pods {
		countPod(&r.Revision, pod)
	}
	if stored, has := c.Within(r.Owner); has && c.runsRaw(r.Owner) {
		c.readDeployment(r, stored)
	} else if len(pods) == 0 {
		return
	}
	c.Revisions, c.revisions[r.Name] = append(c.Revisions, r), r
}

func (c *Component) readDeployment(r *Revision, stored workload.Template) {
	fewest, most := stored.Bounds()
	r.served, r.Routed = 100, true
	r.MinReplicas, r.MaxReplicas = c.boundsInForce(stored)
	r.Scaling = map[string]string{workload.MinScale: strconv.Itoa(fewest), workload.MaxScale: strconv.Itoa(most)}
	if deployments := c.deploymentsOf(r.Owner.Name()); len(deployments) > 0 {
		r.Deployment = deployments[0]
		r.readOriginal(r.Deployment.Annotations().Key(record.Unpinned))
	}
	r.Unmade = r.Deployment == nil && !r.Leaving
	if r.Replaced && !isScaledByBounds(stored) {
		c.Desired.Fail(field.Invalid(field.NewPath("options", "Replaces"), c.Replaces, "its pods do not follow minReplicas under its autoscaler class; give it the class hpa first"))
	}
}

func isScaledByBounds(t workload.Template) bool {
	class := t.Annotations()[workload.AutoscalerAnnotation]
	return class != "none" && class != "external"
}

// findRawLeftovers is findLeftovers for a Deployment, which cannot go to zero, and so goes with its service.
func (c *Component) findRawLeftovers(r *Revision) {
	c.findOriginal(r)
	r.EndsService, r.Prevails = true, r.Name == c.Goal.Revision && !c.Policy.Aborts()
	r.Staged = !r.Leaving && (r.recorded || r.Prevails && !c.hasFinalBounds())
	if r.OwnMaxReplicas = max(r.OwnMaxReplicas, c.Bound(r.Original.Annotations, workload.MinScale), 1); r.Name == c.Goal.Revision {
		r.OwnMaxReplicas = max(c.Goal.MaxReplicas, c.Goal.MinReplicas, 1)
	}
}

// IsNew reports whether the component has no counterpart behind the host's router, and never had.
func (c *Component) IsNew() bool {
	_, has := c.Within(c.Replaced)
	return c.BehindRouter && (c.Replaces == "" || c.Replaced != nil && !has)
}

// observeHostRouter takes the traffic from the caller, who routes between the old services and the new.
func (c *Component) observeHostRouter() {
	var old *Revision
	for _, r := range c.Revisions {
		if serves := r.Replaced && r.served > 0; serves && old != nil {
			c.Desired.Fail(field.Invalid(field.NewPath("options", "Replaces"), c.Replaces, "it splits its traffic between revisions; send it all to one first"))
		} else if serves && c.Replaced != nil {
			old = r
		}
		r.Percent, r.PendingPercent = 0, 0
		r.Leaving = r.Leaving && r.Doc != nil || isGone(r.Owner)
	}
	if old != nil {
		old.Percent = 100 - c.NewPercent
	}
	target := c.Revision(c.Goal.Revision)
	if target != nil && (old != nil || c.NewPercent == 100) {
		target.Percent = c.NewPercent
	} else if target == nil && c.NewPercent > 0 {
		c.Desired.Fail(field.Invalid(field.NewPath("options", "NewPercent"), c.NewPercent, "the new service does not run the desired spec, so it must have no traffic"))
	}
	// Under a full quota KServe calls a service unready that serves, so its word counts only before the first shift.
	reachable := target != nil && (c.Route.ready || c.IsRaw()) && (c.NewPercent > 0 && c.OnKServe() || c.IsPlain() || isTrue(c.Live, "Ready"))
	c.State.HostRouted, c.State.FollowsLatest, c.State.KServe = true, false, c.OnKServe() && !c.IsRaw()
	c.State.RouteReady = !c.RouterPending && (target == nil || c.Policy.Aborts() || reachable)
}

// Sides returns the new revision, and the old one that has most traffic, or else most ready pods. Either may be zero.
func (c *Component) Sides() (old, fresh engine.Revision) {
	for _, r := range c.State.Revisions {
		if r.Name == c.Goal.Revision {
			fresh = r
		} else if r.Percent > old.Percent || r.Percent == old.Percent && r.Ready > old.Ready {
			old = r
		}
	}
	return old, fresh
}

// Stage returns the ready pods of the new revision and of the others, and the traffic on the new.
func (c *Component) Stage() (stage rollout.Stage) {
	for _, r := range c.State.Revisions {
		if r.Name == c.Goal.Revision {
			stage.New, stage.NewPercent = r.Ready, r.Percent
		} else {
			stage.Old += r.Ready
		}
	}
	for _, group := range c.groupsOf(c.outgoing) {
		switch turnedBack := c.Goal.Revision == ""; {
		case !c.isWhole(group):
		case turnedBack:
			stage.Old, stage.New = stage.Old-1, stage.New+1
		default:
			stage.Old, stage.New = stage.Old+1, stage.New-1
		}
	}
	if c.ByDeployment() {
		stage.NewPercent = 100 * stage.New / max(stage.Old+stage.New, 1)
	}
	return stage
}
