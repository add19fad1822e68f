package observe

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// checkAdmission refuses a template whose pods the API server would. Where that rests on something unread, it is a finding.
func (c *Component) checkAdmission() {
	if c.Written || c.Policy.Aborts() {
		return
	}
	if c.pod.noRuntime {
		c.Spec.Field(c.Model()).Forbid(fmt.Sprintf("no ServingRuntime serves the format %s as it is asked for here, so KServe would start no pod; install one, or name one that does", c.Server()[0]))
	}
	_, istioKnown := c.hasIstio(predict.Read(c.Template))
	for _, refusal := range c.pod.refusals {
		path, why, cure := c.place(refusal)
		switch {
		case refusal.Demanded && c.seen.rules.LimitRanges == nil:
			c.Desired.Note(rollout.CodeMayBeRefused, path, why+", unless a LimitRange supplies it", cure+"; or read the room, to know")
		case c.pod.confinedUnseen && refusal.Field == "nodeSelector":
			c.Desired.Note(rollout.CodeMayBeRefused, path, why+", if the API server heeds the namespace's selector", cure)
		case c.pod.sample != nil && named(c.asWritten(c.Template), refusal.Container) != nil && !slices.Contains(c.pod.unlearnt, refusal):
			c.Desired.Note(rollout.CodeMayBeRefused, path, why+", if it is given what the running pod was", cure)
		case c.pod.runtimeUnknown && (refusal.Container == workload.ModelContainer || refusal.Container == ""):
			c.Desired.Note(rollout.CodeMayBeRefused, path, why+", unless its ServingRuntime has other resources", cure)
		case !istioKnown && named(&c.pod.PodSpec, "istio-proxy") != nil && (strings.HasPrefix(refusal.Container, "istio-") || refusal.Container == "" && strings.HasPrefix(refusal.Field, "resources")):
			c.Desired.Note(rollout.CodeMayBeRefused, path, why+", if Istio injects its proxy", cure)
		default:
			c.Desired.Fail(&field.Error{Type: field.ErrorTypeForbidden, Field: path, BadValue: "", Detail: why + "; " + cure})
		}
	}
}

// place returns where in the desired service a refusal is to be mended, and how.
func (c *Component) place(refusal admit.Refusal) (path, why, cure string) {
	own := c.asWritten(c.Template)
	why = "no pod can be created: for the container " + refusal.Container + ", " + refusal.Why
	for list, containers := range map[string][]corev1.Container{"containers": own.Containers, "initContainers": own.InitContainers} {
		if at := slices.IndexFunc(containers, func(container corev1.Container) bool { return container.Name == refusal.Container }); at >= 0 && refusal.Container != "" {
			return c.Locate(fmt.Sprintf("spec.%s[%d].%s", list, at, refusal.Field)), why, "set it to suit"
		}
	}
	name := strings.TrimSuffix(refusal.Field[strings.Index(refusal.Field, "[")+1:], "]")
	isLimit := strings.Contains(refusal.Field, "limits")
	switch {
	case refusal.Container == "" && strings.HasPrefix(refusal.Field, "resources"):
		return c.Locate("spec"), "no pod can be created: for the whole pod's " + name + ", " + refusal.Why, "change its containers' resources, the injected ones included"
	case refusal.Container == "":
		return c.Locate("spec." + refusal.Field), "no pod can be created: " + refusal.Why, "change one or the other"
	case refusal.Container == "queue-proxy":
		key := "queue.sidecar.serving.knative.dev/" + name + "-resource-" + map[bool]string{false: "request", true: "limit"}[isLimit]
		return c.Annotation(key).Path().String(), why, "set this annotation, as a Tuning's QueueResources does, or give Knative's config-deployment a default"
	case strings.HasPrefix(refusal.Container, "istio-"):
		return c.Meta.Field("annotations").Path().String(), why, "set the proxy's resources, as a Tuning's IstioResources does"
	}
	return c.Locate("spec"), why, "change the " + refusal.Field + " of that container where it is injected"
}

// reviewReads reports what the rollout goes by and was not read.
func (s *Service) reviewReads() {
	unread := func(message, cure string) { s.Desired.Note(rollout.CodeNotRead, "options.SkipRoom", message, cure) }
	if s.snapshot == nil && !s.SkipRoom {
		unread("the nodes were not read, so without a Capacity the rollout goes by the workload's own strategy, or one pod at a time",
			"allow listing nodes, and pods in all namespaces, or give a Snapshot")
	} else if s.snapshot == nil && len(s.Capacity) == 0 {
		unread("the nodes were not read, so the rollout goes by the quotas, or without any by the workload's own strategy or one pod at a time",
			"leave SkipRoom off, or give a Snapshot or a Capacity")
	}
	for _, kind := range roomKinds(s.Desired, s.Options) {
		matters := !s.SkipRoom && !slices.Contains([]object.Kind{nodeKind, podKind, eventKind}, kind) || kind == admit.ResourceClaimTemplate && len(s.seen.rules.Quotas) > 0
		if matters && !s.seen.listed[kind] && (kind != namespaceKind || len(s.ownPods()) == 0) {
			unread("the "+kind.Resource().Resource+" were not read, so the new pods may be refused, or take other room than is counted", "leave SkipRoom off, and allow listing them")
		}
	}
	if !s.seen.listed[workload.Lease] && !s.BehindRouter && s.Live != nil && slices.ContainsFunc(s.Components, func(c *Component) bool { return !c.Written }) {
		s.Desired.Note(rollout.CodeNotRecorded, "leases", "they were not read, so the earlier spec is not kept, and an abort works only while an old revision has traffic",
			"allow listing, creating, patching and deleting Leases in the namespace")
	}
}

// checkPod refuses a pod that the nodes cannot be asked about.
func (c *Component) checkPod() {
	if written := c.Pod(); c.snapshot != nil {
		c.Record(nil, check.Error(fit.CheckPod(&written.Spec)...))
	}
}
