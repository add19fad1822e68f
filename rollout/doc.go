// Package rollout replaces one revision with another when there is no room to
// run both at full size.
//
// Knative starts a whole new revision before it moves any traffic, so on full nodes
// or under a GPU quota an update hangs for good. [NewPlan] plans the stages that get there instead,
// or says what is missing. [Next] carries such a plan out, one step at a time,
// from nothing but what is observed.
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
// turns steps into writes, as ksvcrollout and isvcrollout do for one kind. rollouttest is a cluster to try them on.
package rollout

import "github.com/berth/berth"

// The codes of the adapters' findings.
const (
	// CodeSpecBoundsDiffer: the true bounds are in force on the revision, but the spec keeps the first step's.
	CodeSpecBoundsDiffer berth.Code = "spec-bounds-differ"
	// CodeBornAtFullSize: the new revision asks for all its pods until the next step cuts it.
	CodeBornAtFullSize berth.Code = "born-at-full-size"
	// CodeCapacityUnused: the pods are not known to use any resource that the capacity names, so it limits nothing.
	CodeCapacityUnused berth.Code = "capacity-unused"
	// CodeCostAssumed: the ServingRuntime may change, and the new pods are taken to cost what the old ones do.
	CodeCostAssumed berth.Code = "cost-assumed"
	// CodeQuotaFull: the finished service fills its quota, under which KServe reports it as not ready.
	CodeQuotaFull berth.Code = "quota-full"
	// CodeOldRevisionDeleted: the old revision cannot scale to zero, so it is deleted.
	CodeOldRevisionDeleted berth.Code = "old-revision-deleted"
	// CodeLastPodKept: on KServe, an aborted revision that cannot scale to zero keeps one pod.
	CodeLastPodKept berth.Code = "last-pod-kept"
	// CodeRefusedByKnative: KServe has accepted the new spec, but Knative does not, so no revision appears.
	CodeRefusedByKnative berth.Code = "refused-by-knative"
	// CodeComponentLeftRunning: KServe does not delete the pods of a component that has left the spec.
	CodeComponentLeftRunning berth.Code = "component-left-running"
	// CodePauseSkipped: no old pod can keep the traffic, so the policy's pause does not happen.
	CodePauseSkipped berth.Code = "pause-skipped"
	// CodeTemplateAltered: the cluster has dropped or changed something in the template that the rollout wrote.
	CodeTemplateAltered berth.Code = "template-altered"
	// CodeStrategyStopsAll: the Deployment's own strategy stays, and may stop all old pods first.
	CodeStrategyStopsAll berth.Code = "strategy-stops-all"
	// CodeStrategyKept: a multi-node predictor keeps the strategy Recreate that its outage needed.
	CodeStrategyKept berth.Code = "strategy-kept"
	// CodeServerSideApply: a later server-side apply does not take out what a rollout leaves.
	CodeServerSideApply berth.Code = "server-side-apply"
	// CodeNotRead: something that limits the room was not read, so the rollout may not fit.
	CodeNotRead berth.Code = "not-read"
	// CodeRoomUncertain: what the nodes hold is not certain, so the rollout tries one pod at a time.
	CodeRoomUncertain berth.Code = "room-uncertain"
	// CodeMayBeRefused: the API server refuses the new pod, unless something that was not read mends it.
	CodeMayBeRefused berth.Code = "may-be-refused"
	// CodeBoundsFromRollout: the manifest was saved after a rollout, and has its first step's minimum in place of the true one.
	CodeBoundsFromRollout berth.Code = "bounds-from-rollout"
	// CodeMetadataKept: someone has added labels or annotations to the live InferenceService, and they stay.
	CodeMetadataKept berth.Code = "metadata-kept"
	// CodeNotRecorded: the driver may not keep its Lease, so no other process learns of a pause, an abort or a later rollout.
	CodeNotRecorded berth.Code = "not-recorded"
	// CodeCheckTooLate: the old pods are gone by the time of the host's check.
	CodeCheckTooLate berth.Code = "check-too-late"
	// CodeNotRolledBack: an abort leaves this component as it is, since its old revision has left the route.
	CodeNotRolledBack berth.Code = "not-rolled-back"
)
