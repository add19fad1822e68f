package platform

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

func (p *revisions) review() {
	p.checkRolloutDuration()
	// Other rollouts' claims pass.
	if p.State.ShiftsByCanary && len(p.call.Rivals) == 0 && p.fillsQuota(max(p.Goal.MinReplicas, 1)) {
		p.Spec.Note(rollout.CodeQuotaFull, "its pods will fill the quota: they serve, but KServe then reports the service as not Ready and can change nothing", "leave quota for one more pod")
	}
	if p.Policy.Aborts() {
		return
	}
	if !p.Written {
		p.checkNames()
	}
	for _, r := range p.list {
		if r.Percent > 0 && r.Name != p.Goal.Revision && !r.Replaced && r.KeepsLastPod {
			p.Spec.Note(rollout.CodeOldRevisionStopped, r.Name+" cannot scale to zero, so it is stopped once its traffic has moved, and no request will wake it",
				"to go back later, roll out its manifest; or enable scale-to-zero, under the KPA class")
		}
	}
}

func (p *revisions) checkRolloutDuration() {
	const key = "serving.knative.dev/rollout-duration"
	path, text := p.Desired.PathOf("config-network").Key("rollout-duration"), p.Cluster.Knative.Network["rollout-duration"]
	for _, node := range []object.Node{p.Desired.Annotations().Key(key), p.Annotation(key)} {
		if !isNoTime(node.Text()) {
			path, text = node.Path(), node.Text()
		}
	}
	if !isNoTime(text) && !p.BehindRouter {
		p.Desired.Fail(field.Invalid(path, text, "Knative would move traffic by the clock, to pods that may not be there; turn rollout-duration off"))
	}
}

// isNoTime takes an annotation's duration, or a ConfigMap's seconds.
func isNoTime(text string) bool {
	duration, err := time.ParseDuration(text)
	return err == nil && duration == 0 || strings.Trim(text, "0") == ""
}

// checkNames refuses a template whose name, or whose spread constraints, are those of another revision than the write will make.
func (p *revisions) checkNames() {
	name := p.Meta.Field("name")
	if r := p.named(name.Text()); p.isNamed() && r != nil && r.Doc != nil && record.DigestIn(r.stamp) != p.digest {
		name.Reject("a revision has this name already; choose another, or none")
	}
	// A revision of this very template may be newer than the service that was read.
	last := p.lastGeneration(p.digest)
	if p.Stored != nil && p.hasOurStamp() {
		last = p.lastGeneration("")
	}
	if predicted := record.At[workload.Prediction](p.Annotation(record.Revision)).Generation; predicted > 0 && predicted <= last {
		p.Spec.Field("topologySpreadConstraints").Forbid(
			fmt.Sprintf("they select revision %d, and would match no pod of the new one; apply placement again, with the live service", predicted))
	}
}
