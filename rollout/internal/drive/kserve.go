package drive

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/serving"
	"github.com/berth/berth/rollout"
)

const canaryField = "canaryTrafficPercent"

// keptAnnotations are the live service's whatever the desired one says.
var keptAnnotations = []string{serving.ModeAnnotation, "kubectl.kubernetes.io/last-applied-configuration"}

// rolledOut returns the revision to which KServe sends what the canary does not get.
func (p *part) rolledOut() string {
	return p.live.Field("status", "components").Key(string(p.Component)).Field("latestRolledoutRevision").Text()
}

func (p *part) observeKServe() {
	p.state.KServe = true
	for name, room := range p.state.Quota.Allowed {
		if cost := podcost.ValueOf(name, p.goal.Cost[name]); cost > 0 && podcost.ValueOf(name, room)/cost == int64(max(p.goal.MinReplicas, 1)) {
			p.note(rollout.CodeQuotaFull, p.Spec, "its pods will fill the quota: they serve, but KServe then reports the service as not Ready and can change nothing", "leave quota for one more pod")
		}
	}
	stored, ok := p.stored()
	if !ok {
		return
	}
	// A revision deleted to make way for another freezes the route as it was, until that one is ready.
	if latest := p.revision(p.route.latestReady); latest != nil && latest.doc != nil && deleting(latest.doc) && latest.Percent == 0 {
		p.state.RouteReady = p.route.agreed
	}
	// KServe sets the Knative Service's traffic, and cannot while the quota is full.
	passedOn := p.route.toLatest == stored.Spec.Field(canaryField).Int(100)
	if p.isHeldUp(stored) && (!p.written || p.policy.Aborts()) {
		passedOn = true // Its canary of 0% would move nothing.
	}
	p.state.RouteReady = p.state.RouteReady && passedOn && !p.kserveLags()
}

// isHeldUp reports whether Knative refuses the spec that a rollout has written. KServe's own
// webhook lets much through that Knative's does not, and checks no quota.
func (p *part) isHeldUp(stored serving.Workload) bool {
	goal := stored.Annotation(record.Goal).Text()
	passedOn := p.service != nil && templateGoal(p.service) == goal
	return goal != "" && !passedOn && strings.Contains(p.kserveComplaint(), "denied the request")
}

func (p *part) kserveComplaint() string {
	for _, c := range p.live.Field("status", "conditions").Items() {
		if c.Field("reason").Text() == "ReconcileFailed" {
			return c.Field("message").Text()
		}
	}
	return ""
}

// outlastsAbort reports whether an aborted revision has to keep a pod. KServe always
// routes to the latest ready one, so deleting it would leave the service unready.
func (p *part) outlastsAbort(r *revision) bool {
	return p.Component != "" && p.policy.Aborts() && r.Name == p.route.latestReady && r.Name == p.goal.Revision &&
		p.Replaces == "" && r.doc != nil && !deleting(r.doc) && p.keepsLastPod(r)
}

// setLastPodAside counts the pod that a drained revision keeps as room that the service no longer has.
func (p *part) setLastPodAside(r *revision) {
	p.note(rollout.CodeLastPodKept, p.Spec, r.Name+" cannot scale to zero, and keeps one pod until the next rollout", "roll out the earlier manifest to free it")
	switch {
	case !r.Leaving || r.Ready+r.Starting == 0:
		return
	case r.Ready > 0:
		r.Ready--
	default:
		r.Starting--
	}
	p.state.Capacity, p.state.Quota.Allowed = less(p.state.Capacity, r.Cost), less(p.state.Quota.Allowed, r.Cost)
}

// kserveLags reports whether KServe has yet to note that one revision has taken
// over. Until it does, the next canary would send traffic to the one before.
func (p *part) kserveLags() bool {
	for _, r := range p.revisions {
		if r.Percent < 100 && r.Ready+r.Starting+r.Terminating > 0 {
			return false
		}
	}
	return p.route.percents[p.route.latestReady] == 100 && p.rolledOut() != p.route.latestReady
}

// nudge touches the spec of a service whose controller is backing off after a full quota, once that has room.
func (p *part) nudge() []berth.Write {
	for name, free := range p.state.Quota.Free {
		if podcost.ValueOf(name, p.goal.Cost[name]) > podcost.ValueOf(name, free) {
			return nil
		}
	}
	if stored, ok := p.stored(); !ok || p.Replaces != "" || stored.Spec.Field(canaryField).Exists() || !p.kserveLags() || holds(p.live, "Ready") {
		return nil
	}
	return p.live.Patch(func(draft *object.Doc) { p.In(draft).Spec.Field(canaryField).Set(100) })
}

// unnudge takes out what nudge has put in.
func (p *part) unnudge() []berth.Write {
	if stored, _ := p.stored(); stored.Spec.Field(canaryField).Int(0) != 100 || p.Spec.Field(canaryField).Exists() {
		return nil
	}
	return p.live.Patch(func(draft *object.Doc) { p.In(draft).Spec.Field(canaryField).Delete() })
}

// kserveCaughtUp looks for signs that KServe has not yet passed on a spec that we did not write.
func (p *part) kserveCaughtUp(stored serving.Workload) bool {
	template := serving.Template(p.service)
	have := template.Annotations()
	if have[minScale] != strconv.Itoa(stored.Spec.Field("minReplicas").Int(1)) {
		return false
	}
	if model, ok := stored.Model(); ok {
		if source, known := have["internal.serving.kserve.io/storage-initializer-sourceuri"]; known && model.Field("storageUri").Exists() && source != model.Field("storageUri").Text() {
			return false
		}
	}
	containers := template.PodSpec().Containers
	for _, wanted := range stored.PodSpec().Containers {
		if wanted.Image != "" && !slices.ContainsFunc(containers, func(c corev1.Container) bool { return c.Image == wanted.Image }) {
			return false
		}
	}
	return true
}

// shiftWouldMiss reports whether more canary traffic would reach another revision.
// It goes to the latest ready one, and a revision is ready a while after its pods.
func (p *part) shiftWouldMiss(step rollout.Step) bool {
	return p.Component != "" && step.Action == rollout.ActionShift && step.Revision == p.route.latestCreated &&
		step.Percent > p.route.percents[step.Revision] && step.Revision != p.route.latestReady
}

func (p *part) writeCanary(draft *object.Doc, percents map[string]int) {
	canary := p.In(draft).Spec.Field(canaryField)
	// The canary is the latest ready revision, unless that is still the old one.
	share := percents[p.route.latestReady]
	if p.route.latestReady == p.rolledOut() && p.route.latestReady != p.route.latestCreated {
		share = 0
	}
	switch {
	case percents[p.route.latestCreated] != 100:
		canary.Set(share)
	case canary.Int(100) != 100:
		canary.Delete()
	}
}

// sharesChange reports whether the service's own labels or annotations change,
// which makes a new revision of every component at once.
func (p *part) sharesChange() bool {
	if p.live == nil {
		return false
	}
	for _, name := range []string{"labels", "annotations"} {
		wanted, have := p.desired.Field("metadata", name).Strings(), p.live.Field("metadata", name).Strings()
		for _, key := range append([]string{"modelFormat"}, keptAnnotations...) {
			delete(wanted, key)
			delete(have, key)
		}
		if !maps.Equal(wanted, have) {
			return true
		}
	}
	return false
}

// writeComponents puts this component into a draft of the InferenceService, and the
// others too if they would get a revision anyway.
func (p *part) writeComponents(draft *object.Doc, pods int, hold string) {
	p.writeComponent(draft, pods, hold != "")
	if p.Component == berth.Predictor {
		draft.Field("metadata", "annotations").Key("modelFormat").Delete() // The webhook sets it, but only if it is absent.
	}
	if !p.sharesChange() {
		return
	}
	annotations := map[string]string{}
	maps.Copy(annotations, p.desired.Field("metadata", "annotations").Strings())
	for _, key := range keptAnnotations {
		record.Put(annotations, key, p.live.Field("metadata", "annotations").Key(key).Text())
	}
	draft.Field("metadata", "annotations").SetStrings(annotations)
	draft.Field("metadata", "labels").SetStrings(p.desired.Field("metadata", "labels").Strings())
	p.dropComponents(draft)
	for _, other := range p.parts {
		switch _, exists := other.stored(); {
		case other == p:
		case other.Mode == berth.RawDeployment:
			other.writeDeployment(draft)
		default:
			other.writeComponent(draft, 1, exists)
		}
	}
}

func (p *part) writeComponent(draft *object.Doc, pods int, hold bool) {
	w := p.In(draft)
	w.Spec.Set(p.Spec.Raw())
	p.stamp(draft, pods)
	if w.Spec.Field(canaryField).Delete(); hold {
		w.Spec.Field(canaryField).Set(0)
	}
}

// absentComponents returns the optional ones that a desired InferenceService lacks.
func (r *Rollout) absentComponents() []berth.Component {
	return slices.DeleteFunc([]berth.Component{berth.Transformer, berth.Explainer}, func(component berth.Component) bool {
		return r.kind != serving.InferenceService || r.desired.Field("spec", string(component)).Exists()
	})
}

// unwantedComponents returns those of them that the live service has.
func (r *Rollout) unwantedComponents() []berth.Component {
	return slices.DeleteFunc(r.absentComponents(), func(component berth.Component) bool {
		return r.live == nil || !r.live.Field("spec", string(component)).Exists()
	})
}

func (r *Rollout) dropComponents(draft *object.Doc) {
	for _, component := range r.unwantedComponents() {
		draft.Field("spec", string(component)).Delete()
	}
}

// nameOf stands for a component where it has no revision to name.
func (r *Rollout) nameOf(component berth.Component) string {
	return r.desired.Name() + "-" + string(component)
}
