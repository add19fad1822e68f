// Package rollout replaces one revision with another when there is no room to
// run both at full size.
//
// Knative starts a whole new revision before it moves any traffic, so on full nodes
// or under a GPU quota an update hangs for good. [NewPlan] plans the stages that get there instead,
// or says what is missing. A [Policy] says how careful a rollout is to be, and a [Step] what it does next.
//
// A stage is written old/new@percent: the pods of each revision, and the percent
// of traffic on the new one. Between two counts above zero, one step changes one of
// the three, and in every stage:
//
//  1. All pods fit the capacity, starting and terminating ones included.
//  2. At least minReady pods are ready.
//  3. A revision's percent is at most ceil(100 × its ready pods / minReady).
//
// Package driver carries a rollout out in one call. For a host with a loop of its own, package update
// gives each step with its writes, as a [Turn]. rollouttest is a cluster to try them on.
package rollout

import (
	"github.com/berth/berth"
	"github.com/berth/berth/internal/startup"
)

// The codes of a rollout's findings.
const (
	// CodeCapacityUnused: the pods are not known to use any resource that the capacity names, so it limits nothing.
	CodeCapacityUnused berth.Code = "capacity-unused"
	// CodeCostAssumed: the ServingRuntime may change, and the new pods are taken to cost what the old ones do.
	CodeCostAssumed berth.Code = "cost-assumed"
	// CodeQuotaFull: the finished service fills its quota, under which KServe reports it as not ready.
	CodeQuotaFull berth.Code = "quota-full"
	// CodeTemplateAltered: the cluster has dropped or changed something in the template that the rollout wrote.
	CodeTemplateAltered berth.Code = "template-altered"
	// CodeOldRevisionStopped: the old revision cannot scale to zero, so it is taken from its autoscaler.
	CodeOldRevisionStopped berth.Code = "old-revision-stopped"
	// CodeMaxStepIdle: a Deployment's traffic follows its pods, so the policy's largest step does nothing.
	CodeMaxStepIdle berth.Code = "max-step-idle"
	// CodeServerWarning: the API server accepts the manifest, with a warning.
	CodeServerWarning berth.Code = "server-warning"
	// CodeServerSideApply: a later server-side apply may conflict with the fields that the rollout has written.
	CodeServerSideApply berth.Code = "server-side-apply"
	// CodeNotRead: something that limits the room was not read, so the rollout may not fit.
	CodeNotRead berth.Code = "not-read"
	// CodeRoomUncertain: what the nodes hold is not certain, so the rollout tries, and goes by the cluster's answer. Each cause has a finding.
	CodeRoomUncertain berth.Code = "room-uncertain"
	// CodeNoReadinessProbe: a pod with a device counts as ready as soon as it runs, so an old one goes before the model has loaded.
	CodeNoReadinessProbe berth.Code = startup.CodeNoReadinessProbe
	// CodeStartOutlastsDeadline: the startup probe allows more time than the progress deadline.
	CodeStartOutlastsDeadline berth.Code = startup.CodeOutlastsDeadline
	// CodeMayBeRefused: the API server refuses the new pod, unless something that was not read mends it.
	CodeMayBeRefused berth.Code = "may-be-refused"
	// CodeNotRecorded: Leases may not be kept, so there may be no way back, and no other process learns of a pause or an abort.
	CodeNotRecorded berth.Code = "not-recorded"
	// CodeCheckTooLate: the old services are deleted by the time of the host's check.
	CodeCheckTooLate berth.Code = "check-too-late"
	// CodeNotRolledBack: an abort leaves this component as it is, since nothing records what it ran before.
	CodeNotRolledBack berth.Code = "not-rolled-back"
	// CodeNotPrepared: the manifest steers its own update, so no strategy was chosen for it.
	CodeNotPrepared berth.Code = "not-prepared"
	// CodeOutage: the strategy that was chosen stops all old pods first, as the policy allows.
	CodeOutage berth.Code = "outage"
)
