package observe

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

func checkNamespace(w *workload.Workload) {
	if w.Field("metadata", "namespace").Require(""); w.Namespace() != "" {
		w.Fail(check.Each(field.NewPath("metadata", "namespace"), w.Namespace(), validation.IsDNS1123Label(w.Namespace()))...)
	}
}

func (s *Service) checkOptions() {
	w, replaces := s.Desired, field.NewPath("options", "Replaces")
	checkNamespace(w)
	w.Fail(check.Range("options.NewPercent", s.NewPercent, 0, 100)...)
	if !s.BehindRouter && s.NewPercent > 0 {
		w.Fail(field.Required(replaces, "NewPercent is the traffic between two services"))
	} else if s.Replaces == w.Name() {
		w.Fail(field.Invalid(replaces, s.Replaces, "must be another service; leave it empty to update this one"))
	}
}

// checkTemplate refuses what cannot be rolled out in stages.
func (c *Component) checkTemplate() {
	const usePause = "use the policy's PauseAt to stop at a percent"
	for _, entry := range c.Desired.Field("spec", "traffic").Items() {
		if name := entry.Field("revisionName"); name.Text() != "" && name.Text() != c.Meta.Field("name").Text() && !c.Policy.Aborts() {
			cure := usePause
			if !c.Manifest.Field("spec", "traffic").Exists() {
				cure = "the live service has this entry, so take it out there, or give the manifest a traffic list of its own"
			}
			name.Forbid("a rollout ends with only the new revision in the route; " + cure)
		}
	}
	if c.IsPlain() {
		c.checkPlain()
	} else if c.OnKServe() {
		c.checkMultiNode()
	}
	switch canary, canaries := c.Spec.Field(workload.CanaryField), c.Desired.Field("spec", "canary"); {
	case !c.OnKServe():
	case c.Mode == berth.ModelMesh && c.Component() == berth.Predictor:
		c.Spec.Forbid("a ModelMesh predictor has no pods of its own to roll out")
	case canary.Int(100) != 100:
		canary.Forbid("the rollout sets this itself; " + usePause)
	case len(canaries.Items()) > 0 || c.Live != nil && len(canaries.In(c.Live).Items()) > 0:
		canaries.Forbid("KServe runs these canaries' pods by itself, and takes them from the predictor's; remove them from the manifest and from the live service first")
	case c.IsRaw() && c.BehindRouter && !isScaledByBounds(c.Template):
		c.Desired.Annotations().Key(workload.AutoscalerAnnotation).Forbid("under this class the pods do not follow minReplicas, so they cannot be staged behind a router; use hpa")
	case workload.Stopped(c.Desired.Doc):
		c.Desired.Annotations().Key(workload.StopAnnotation).Forbid("a stopped service has no pods to roll out")
	case !c.IsRaw() && c.isRenamed():
		c.Meta.Field("name").Forbid("another name is another Knative Service, which gets all traffic before it has a pod; keep the name, or replace the whole service")
	}
}

func (c *Component) checkRolloutDuration() {
	const key = "serving.knative.dev/rollout-duration"
	path, text := field.NewPath("config-network").Key("rollout-duration"), c.Cluster.Knative.Network["rollout-duration"]
	for _, node := range []object.Node{c.Desired.Annotations().Key(key), c.Annotation(key)} {
		if !isNoTime(node.Text()) {
			path, text = node.Path(), node.Text()
		}
	}
	if !isNoTime(text) && !c.BehindRouter {
		c.Desired.Fail(field.Invalid(path, text, "Knative would move traffic by the clock, to pods that may not be there; turn rollout-duration off"))
	}
}

// isNoTime takes an annotation's duration, or a ConfigMap's seconds.
func isNoTime(text string) bool {
	duration, err := time.ParseDuration(text)
	return err == nil && duration == 0 || strings.Trim(text, "0") == ""
}

// checkNames refuses a template whose name, or whose spread constraints, are those of another revision than the write will make.
func (c *Component) checkNames() {
	name := c.Meta.Field("name")
	if r := c.Revision(name.Text()); !c.OnKServe() && r != nil && r.Doc != nil && record.DigestIn(r.stamp) != c.digest {
		name.Reject("a revision has this name already; choose another, or none")
	}
	// A revision of this very template may be newer than the service that was read.
	last := c.LastGeneration(c.digest)
	if c.Stored != nil && c.hasOurStamp() {
		last = c.LastGeneration("")
	}
	if predicted := record.At[workload.Prediction](c.Annotation(record.Revision)).Generation; predicted > 0 && predicted <= last {
		c.Spec.Field("topologySpreadConstraints").Forbid(
			fmt.Sprintf("they select revision %d, and would match no pod of the new one; apply placement again, with the live service", predicted))
	}
}
