package newpod

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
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
			t.Doc().Note(rollout.CodeMayBeRefused, path, why+", unless a LimitRange supplies it", cure+"; or read the room, to know")
		} else if doubt := p.doubtOf(refusal); doubt != "" {
			t.Doc().Note(rollout.CodeMayBeRefused, path, why+", "+doubt, cure)
		} else {
			t.Doc().Fail(&field.Error{Type: field.ErrorTypeForbidden, Field: path, BadValue: "", Detail: why + "; " + cure})
		}
	}
}

// doubtOf returns the condition under which a refusal holds, or "" if it is certain.
func (p *Pod) doubtOf(refusal admit.Refusal) string {
	isOwnContainer := admit.ContainerNamed(asWritten(p.source.Template), refusal.Container) != nil
	isOfWholePod := refusal.Container == ""
	countsProxy := strings.HasPrefix(refusal.Container, "istio-") || isOfWholePod && strings.HasPrefix(refusal.Field, "resources")
	_, istioKnown := p.hasIstio(predict.Read(p.source.Template))
	switch {
	case p.ConfinedUnseen && refusal.Field == "nodeSelector":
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
func place(t workload.Template, refusal admit.Refusal) (path, why, cure string) {
	own := asWritten(t)
	why = "no pod can be created: for the container " + refusal.Container + ", " + refusal.Why
	for list, containers := range map[string][]corev1.Container{"containers": own.Containers, "initContainers": own.InitContainers} {
		if at := slices.IndexFunc(containers, func(container corev1.Container) bool { return container.Name == refusal.Container }); at >= 0 && refusal.Container != "" {
			return t.Locate(fmt.Sprintf("spec.%s[%d].%s", list, at, refusal.Field)), why, "set it to suit"
		}
	}
	name := strings.TrimSuffix(refusal.Field[strings.Index(refusal.Field, "[")+1:], "]")
	isLimit := strings.Contains(refusal.Field, "limits")
	switch {
	case refusal.Container == "" && strings.HasPrefix(refusal.Field, "resources"):
		return t.Locate("spec"), "no pod can be created: for the whole pod's " + name + ", " + refusal.Why, "change its containers' resources, the injected ones included"
	case refusal.Container == "":
		return t.Locate("spec." + refusal.Field), "no pod can be created: " + refusal.Why, "change one or the other"
	case refusal.Container == "queue-proxy":
		key := "queue.sidecar.serving.knative.dev/" + name + "-resource-" + map[bool]string{false: "request", true: "limit"}[isLimit]
		return t.Annotation(key).Path().String(), why, "set this annotation, as a Tuning's QueueResources does, or give Knative's config-deployment a default"
	case strings.HasPrefix(refusal.Container, "istio-"):
		return t.Meta.Field("annotations").Path().String(), why, "set the proxy's resources, as a Tuning's IstioResources does"
	}
	return t.Locate("spec"), why, "change the " + refusal.Field + " of that container where it is injected"
}
