package drive

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/serving"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/sidecar"
	"github.com/berth/berth/sidecar/isvcsidecar"
	"github.com/berth/berth/sidecar/ksvcsidecar"
)

// review reports what would fight a staged rollout on Knative, and what that will cost.
func (p *part) review() {
	p.checkRolloutDuration()
	p.checkRevisionName()
	p.checkPrediction()
	for _, r := range p.revisions {
		if r.Percent > 0 && r.Name != p.goal.Revision && r.doc != nil && !r.replaced && !p.policy.Aborts() && p.keepsLastPod(r) {
			p.note(rollout.CodeOldRevisionDeleted, p.Spec, r.Name+" cannot scale to zero, so it is deleted once its traffic has moved", "enable scale-to-zero, under the KPA class, to keep it")
		}
	}
	if p.keepsFirstBounds() && !p.policy.Aborts() {
		p.reviewBounds()
	}
}

func (p *part) reviewBounds() {
	differ := false
	if stored, _ := p.stored(); p.written {
		wanted, have := p.LooseShape(), stored.LooseShape()
		differ = !maps.Equal(takeBounds(wanted), takeBounds(have))
	} else if pods := p.firstPods(); pods > 0 && !p.startsWith(pods) {
		if differ = !p.TrueBounds; p.TrueBounds && pods < p.goal.MinReplicas {
			p.note(rollout.CodeBornAtFullSize, p.bounds(), "the new revision asks for all its pods until the next step cuts it, and may take room that others need", "leave TrueBounds off to stay within the capacity")
		}
	}
	if differ {
		p.note(rollout.CodeSpecBoundsDiffer, p.bounds(),
			"the spec keeps the count that the new revision starts with: the true bounds come into force on the revision, but one made outside a rollout would get the spec's",
			"keep the true bounds in the host, or set TrueBounds; a Knative template without a name needs neither")
	}
}

// firstPods returns how many pods the new revision will be born with, or 0 if there is no plan.
func (p *part) firstPods() int {
	plan, _ := rollout.Preview(p.goal, p.state)
	for _, stage := range plan.Stages() {
		if stage.New > 0 && p != p.parts[0] && p.sharesChange() {
			return 1
		} else if stage.New > 0 {
			return stage.New
		}
	}
	return 0
}

// checkPrediction refuses spread constraints that select a revision which the write will not make.
func (p *part) checkPrediction() {
	predicted := p.Predicted().Generation
	if predicted == 0 || p.written || p.policy.Aborts() {
		return
	}
	// A revision of this very template may be newer than the service that was read.
	others := slices.DeleteFunc(slices.Clone(p.revisions), func(r *revision) bool { return r.doc == nil || r.digest() == p.digest })
	if predicted <= p.lastGeneration(others) {
		p.desired.Fail(field.Forbidden(p.Spec.Field("topologySpreadConstraints").Path(),
			fmt.Sprintf("they select revision %d, and would match no pod of the new one; apply placement again, with the live service", predicted)))
	}
}

// reviewCapacity reports a capacity that limits nothing, as under a misspelt name.
func (r *Rollout) reviewCapacity() {
	costs := []corev1.ResourceList{}
	for _, p := range r.parts {
		costs = append(costs, p.goal.Cost)
	}
	for _, pod := range r.ownPods() {
		costs = append(costs, rollout.PodCost(pod.Spec))
	}
	for name := range r.Capacity {
		name = podcost.PlainName(name)
		if slices.ContainsFunc(costs, func(cost corev1.ResourceList) bool {
			return name == corev1.ResourcePods || podcost.ValueOf(name, cost[name]) > 0
		}) {
			return
		}
	}
	if len(r.Capacity) > 0 {
		r.findings = append(r.findings, berth.Finding{
			Code: rollout.CodeCapacityUnused, Field: "options.Capacity",
			Message: "the pods are not known to use any of its resources, so it limits nothing",
			Cure:    "check its names, or give the pods' cost",
		})
	}
}

func (r *Rollout) reviewUnwanted() {
	for _, component := range r.absentComponents() {
		if len(r.seen.podsWith(map[string]string{serving.InferenceServiceLabel: r.desired.Name(), serving.ComponentLabel: string(component)})) > 0 {
			r.note(rollout.CodeComponentLeftRunning, r.desired.Field("spec", string(component)), "KServe leaves the pods of a removed component running, and they take room",
				"once requests no longer go there, delete the Knative Service or the Deployment "+r.nameOf(component))
		}
	}
}

// checkTuning refuses the settings that the cluster would, by their places in the object.
func (r *Rollout) checkTuning() error {
	unchanged, err := sidecar.NewTuning().Cluster(r.Cluster).Build()
	if service := r.desired.Fork().Unstructured(); err == nil && r.kind == serving.KnativeService {
		_, err = ksvcsidecar.Apply(service, unchanged, ksvcsidecar.Options{})
	} else if err == nil {
		_, err = isvcsidecar.Apply(service, unchanged, isvcsidecar.Options{DefaultMode: r.parts[0].Mode})
	}
	return err
}

func (p *part) checkRolloutDuration() {
	const key = "serving.knative.dev/rollout-duration"
	path, duration := field.NewPath("config-network").Key("rollout-duration"), p.knative.Network["rollout-duration"]
	for _, node := range []object.Node{p.desired.Field("metadata", "annotations").Key(key), p.Annotation(key)} {
		if strings.Trim(node.Text(), "0s") != "" {
			path, duration = node.Path(), node.Text()
		}
	}
	if strings.Trim(duration, "0s") != "" && p.Replaces == "" {
		p.desired.Fail(field.Invalid(path, duration, "Knative would move traffic by the clock, to pods that may not be there; turn rollout-duration off"))
	}
}

// checkRevisionName refuses a template named after a revision that was made from another one.
func (p *part) checkRevisionName() {
	if p.Component != "" || p.written || p.policy.Aborts() {
		return
	}
	name := p.Meta.Field("name")
	if r := p.revision(name.Text()); r != nil && r.doc != nil && r.digest() != p.digest {
		p.desired.Fail(field.Invalid(name.Path(), name.Text(), "a revision has this name already; choose another, or none"))
	}
}
