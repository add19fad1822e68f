package platform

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
	"github.com/berth/berth/rollout/internal/listed"
)

// routed is the platform of two services behind the host's router. Each side is a Knative revision, or a Deployment that stands for one.
type routed struct {
	*revisions
	// deployer is nil for a kind that cannot run without Knative.
	deployer deployer
}

func (p *routed) compare() {
	for _, service := range []string{p.Replaces, p.Desired.Name()} {
		if service == "" {
			continue
		}
		if p.deployer != nil {
			p.addDeployment(service)
		}
		if p.Kind.Makes != nil {
			p.route = p.routeOf(service) // The desired service's comes last, and stays.
			p.readRevisions(service, p.route)
		}
	}
	known := p.evidence()
	if p.IsRaw() {
		known.makesRevisions, known.keepsHeldBounds = false, nil
	}
	p.compareStored(known)
}

// addDeployment shows the component in a RawDeployment service as one revision. A deleted one lives on in its pods.
func (p *routed) addDeployment(service string) {
	r := &Revision{Raw: true, Replaced: service == p.Replaces, Owner: p.seen.Named(p.Kind.Kind, service)}
	r.Name, r.Leaving = p.nameIn(service), listed.IsGone(r.Owner)
	pods := slices.DeleteFunc(p.podsIn(service), func(pod *corev1.Pod) bool { return pod.Labels[workload.RevisionLabel] != "" })
	for _, pod := range pods {
		p.countPod(&r.Revision, pod)
	}
	if stored, has := p.Within(r.Owner); has && p.runsRaw(r.Owner) {
		p.readDeployment(r, stored)
	} else if len(pods) == 0 {
		return
	}
	p.add(r)
}

func (p *routed) readDeployment(r *Revision, stored workload.Template) {
	fewest, most := stored.Bounds()
	r.served, r.Routed = 100, true
	r.MinReplicas, r.MaxReplicas = p.deployer.boundsIn(stored)
	r.Scaling = map[string]string{workload.MinScale: strconv.Itoa(fewest), workload.MaxScale: strconv.Itoa(most)}
	if deployments := p.deployer.deploymentsOf(r.Owner.Name()); len(deployments) > 0 {
		r.Deployment = deployments[0]
		r.readOriginal(r.Deployment.Annotations().Key(record.Unpinned))
		countOnlyAvailable(r)
	}
	r.Unmade = r.Deployment == nil && !r.Leaving
	if r.Replaced && !isScaledByBounds(stored) {
		p.Desired.Fail(field.Invalid(p.Desired.PathOf("options", "Replaces"), p.Replaces, "its pods do not follow minReplicas under its autoscaler class; give it the class hpa first"))
	}
}

// countOnlyAvailable takes a pod for starting until it has been ready for its Deployment's minReadySeconds.
func countOnlyAvailable(r *Revision) {
	if r.Deployment.Field("spec", "minReadySeconds").Int(0) > 0 {
		early := max(r.Ready-r.Deployment.Field("status", "availableReplicas").Int(0), 0)
		r.Ready, r.Starting = r.Ready-early, r.Starting+early
	}
}

func (p *routed) findTarget() {
	if !p.IsRaw() {
		p.revisions.findTarget()
		return
	}
	p.sortPods()
	if p.Written {
		p.Goal.Revision = p.nameIn(p.Desired.Name())
	}
}

func (p *routed) observe() Standing {
	p.observeRouter()
	for _, r := range p.list {
		if r.Raw {
			p.findRawLeftovers(r)
		}
	}
	standing := p.observeRevisions()
	standing.isLeftByAbort, standing.isNew = true, p.hasNoCounterpart()
	standing.OutageDeletes = p.IsRaw()
	return standing
}

// observeRouter takes the traffic from the caller, who routes between the old services and the new.
func (p *routed) observeRouter() {
	var old *Revision
	for _, r := range p.list {
		if serves := r.Replaced && r.served > 0; serves && old != nil {
			p.Desired.Fail(field.Invalid(p.Desired.PathOf("options", "Replaces"), p.Replaces, "it splits its traffic between revisions; send it all to one first"))
		} else if serves && p.Replaced != nil {
			old = r
		}
		r.Percent, r.PendingPercent = 0, 0
		r.Leaving = r.Leaving && r.Doc != nil || listed.IsGone(r.Owner)
	}
	if old != nil {
		old.Percent = 100 - p.NewPercent
	}
	if p.replacesItself && p.Stored != nil && !p.Written {
		p.Desired.Fail(field.Invalid(p.Desired.PathOf("options", "Replaces"), p.Desired.Name(), "must be another service; leave it empty to update this one"))
	}
	// Someone has deleted the new service, and its traffic has yet to go back.
	if p.Goal.Revision == "" && p.Policy.Aborts() && p.NewPercent > 0 && old != nil {
		p.Goal.Revision = "the deleted service"
		p.add(&Revision{Revision: engine.Revision{Name: p.Goal.Revision, Leaving: true}})
	}
	target := p.named(p.Goal.Revision)
	if target != nil && (old != nil || p.NewPercent == 100) {
		target.Percent = p.NewPercent
	} else if target == nil && p.NewPercent > 0 {
		p.Desired.Fail(field.Invalid(p.Desired.PathOf("options", "NewPercent"), p.NewPercent, "the new service does not run the desired spec, so it must have no traffic"))
	}
	p.State.HostRouted, p.State.ShiftsByCanary = true, p.onKServe() && !p.IsRaw()
	p.State.RouteReady = !p.RouterPending && (target == nil || p.Policy.Aborts() || p.isReachable())
}

// isReachable reports whether the new service would answer what the router sends it.
func (p *routed) isReachable() bool {
	if !p.route.ready && !p.IsRaw() {
		return false
	}
	hasNoSuchCondition := p.Kind.Update != nil
	// Under a full quota KServe calls a service unready that serves, so its word counts only before the first shift.
	hasServed := p.NewPercent > 0 && p.onKServe()
	return hasNoSuchCondition || hasServed || listed.IsTrue(p.Live, "Ready")
}

// findRawLeftovers is findLeftovers for a Deployment, which cannot go to zero, and so goes with its service.
func (p *routed) findRawLeftovers(r *Revision) {
	p.findOriginal(r)
	r.EndsService, r.IsDestination = true, r.Name == p.Goal.Revision && !p.Policy.Aborts()
	r.Staged = !r.Leaving && (r.recorded || r.IsDestination && !p.deployer.hasFinalBounds())
	r.OwnMaxReplicas = max(r.OwnMaxReplicas, p.bound(r.Original.Annotations, workload.MinScale), 1)
	if r.Name == p.Goal.Revision {
		r.OwnMaxReplicas = max(p.Goal.MaxReplicas, p.Goal.MinReplicas, 1)
	}
}

func (p *routed) hasNoCounterpart() bool {
	_, has := p.Within(p.Replaced)
	return p.Replaces == "" || p.Replaced != nil && !has
}

// The revision that gives up traffic is another service's.
func (p *routed) startAlong(own Order) (_ Order, starts bool) {
	own.FromRevision = ""
	return own, true
}

func (p *routed) review() {
	if !p.IsRaw() {
		p.revisions.review()
	}
}

func (p *routed) writes(order Order, along []Order) []berth.Write {
	order, _ = p.startAlong(order)
	r := p.named(order.Revision)
	switch {
	case order.Action == rollout.ActionShift:
		return nil // The host's router does that.
	case order.Action != rollout.ActionCreate && r != nil && r.Raw:
		return p.deploymentWrites(r, order.Step)
	}
	return p.revisions.writes(order, along)
}

// deploymentWrites is for either side. What it was like before is recorded first, and forgotten last.
func (p *routed) deploymentWrites(r *Revision, step rollout.Step) []berth.Write {
	switch step.Action {
	case rollout.ActionRemove:
		return Delete(r.Owner)
	case rollout.ActionScale:
		original := r.Original
		original.Replicas, original.Room = max(original.Replicas, step.Pods), p.roomToRecord(r)
		remember := func(draft *object.Doc) { draft.Annotations().Key(record.Unpinned).Set(record.Encode(original)) }
		hold := func(draft *object.Doc) {
			holdBounds(p.In(draft), step)
			if !r.Replaced {
				p.listSteering(draft, nil)
			}
		}
		return patchBoth(r.Deployment, remember, r.Owner, hold)
	case rollout.ActionRelease:
		restore := p.deployer.release
		if !r.IsDestination {
			own := r.Original.Annotations
			restore = func(draft *object.Doc) {
				p.In(draft).SetBounds(workload.Bound(own, nil, workload.MinScale), workload.Bound(own, nil, workload.MaxScale))
			}
		}
		forget := func(draft *object.Doc) { draft.Annotations().Key(record.Unpinned).Delete() }
		return patchBoth(r.Owner, restore, r.Deployment, forget)
	}
	return nil
}

// patchBoth makes one write of two, if they are to the same object.
func patchBoth(first *object.Doc, editFirst func(*object.Doc), second *object.Doc, editSecond func(*object.Doc)) []berth.Write {
	if first != second {
		return append(first.Patch(editFirst), second.Patch(editSecond)...)
	}
	return first.Patch(func(draft *object.Doc) {
		editFirst(draft)
		editSecond(draft)
	})
}

func (p *routed) obstacle() (obstacle, bool) {
	if p.Kind.Makes == nil {
		return obstacle{}, false
	}
	return p.revisions.obstacle()
}
