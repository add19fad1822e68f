package newpod

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// CheckAdmission refuses a template whose pods the API server would. Where that rests on something unread, it is a finding.
func (p *Pod) CheckAdmission() {
	t := p.source.Template
	if p.noRuntime {
		t.Spec.Field(t.Model()).Forbid(fmt.Sprintf(
			"no ServingRuntime serves the format %s as it is asked for here, so KServe would start no pod; install one, or name one that does", t.Server()[0]))
	}
	for _, refusal := range p.refusals {
		path, why, cure := place(t, refusal)
		if refusal.Demanded && p.source.Seen.Rules.LimitRanges == nil {
			t.Doc().Note(rollout.CodeMayBeRefused, path.String(), why+", unless a LimitRange supplies it", cure+"; or read the room, to know")
		} else if doubt := p.doubtOf(refusal); doubt != "" {
			t.Doc().Note(rollout.CodeMayBeRefused, path.String(), why+", "+doubt, cure)
		} else {
			t.Doc().Forbid(path, why+"; "+cure)
		}
	}
}

// doubtOf returns the condition under which a refusal holds, or "" if it is certain.
func (p *Pod) doubtOf(refusal admit.Refusal) string {
	isOwnContainer := admit.ContainerNamed(asWritten(p.source.Template), refusal.Container) != nil
	isOfWholePod := refusal.Container == ""
	countsProxy := strings.HasPrefix(refusal.Container, "istio-") || isOfWholePod && refusal.Field.IsAmount()
	_, istioKnown := p.hasIstio(predict.Read(p.source.Template))
	switch {
	case p.ConfinedUnseen && refusal.Field.Name == "nodeSelector":
		return "if the API server heeds the namespace's selector"
	case p.sample != nil && isOwnContainer && !slices.Contains(p.unlearnt, refusal):
		return "if it is given what the running pod was"
	case p.runtimeUnknown && (refusal.Container == workload.ModelContainer || isOfWholePod):
		return "unless its ServingRuntime has other resources"
	case !istioKnown && hasProxy(&p.PodSpec) && countsProxy:
		return "if Istio injects its proxy"
	}
	return ""
}

// place returns where in the desired service a refusal is to be mended, and how.
func place(t workload.Template, refusal admit.Refusal) (path *field.Path, why, cure string) {
	paths, resource := t.Paths(), string(refusal.Field.Resource)
	if refusal.Container == "" && refusal.Field.IsAmount() {
		why = "no pod can be created: for the whole pod's " + resource + ", " + refusal.Why
		return paths.Spec(), why, "change its containers' resources, the injected ones included"
	}
	if refusal.Container == "" {
		return refusal.Field.Below(paths.Spec()), "no pod can be created: " + refusal.Why, "change one or the other"
	}

	why = "no pod can be created: for the container " + refusal.Container + ", " + refusal.Why
	switch own := paths.ContainerNamed(asWritten(t), refusal.Container); {
	case own != nil:
		return refusal.Field.Below(own), why, "set it to suit"
	case refusal.Container == "queue-proxy":
		cure = "set this annotation, as a Tuning's QueueResources does, or give Knative's config-deployment a default"
		return t.Annotation(queueAnnotation(refusal.Field)).Path(), why, cure
	case strings.HasPrefix(refusal.Container, "istio-"):
		return paths.Annotations(), why, "set the proxy's resources, as a Tuning's IstioResources does"
	}
	return paths.Spec(), why, "change the " + refusal.Field.String() + " of that container where it is injected"
}

// queueAnnotation returns the one that sets an amount of queue-proxy's.
func queueAnnotation(amount admit.Field) string {
	side := "request"
	if amount.IsLimit() {
		side = "limit"
	}
	return "queue.sidecar.serving.knative.dev/" + string(amount.Resource) + "-resource-" + side
}
