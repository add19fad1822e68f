// Package gang keeps the pods of a training job, or of one large model, together.
//
// A group is pods that work only together: a Job, or a leader with its workers. These functions take a whole JobSet,
// Job, MPIJob, PyTorchJob, LeaderWorkerSet, LLMInferenceService or InferenceService with a workerSpec:
//
//   - [Apply] writes a [Colocation], the pod affinity that holds each group in one rack or zone. The first pod chooses
//     that domain, whether or not the rest fit there.
//   - [Pin] also chooses the domain, from a [Snapshot] of the cluster. [Retry] moves a job that is stuck all the same.
//   - [Next] takes a job from its manifest to its end, among others that want the same room. Package submit carries that out.
//   - [Mark] writes the [Markers] by which a gang scheduler starts all pods or none.
//
// A host that builds its own pods describes them as [Pods], and calls the methods of those three values.
package gang

import "github.com/berth/berth"

// The codes of this package's findings.
const (
	// CodeFirstPodChooses: nothing checks that the domain of the first pod holds the rest.
	CodeFirstPodChooses berth.Code = "first-pod-chooses"
	// CodeBestEffortIsWeak: a preference competes with the scheduler's others, and may lose.
	CodeBestEffortIsWeak berth.Code = "best-effort-is-weak"
	// CodeBlocksPreemption: an exclusive Job keeps out Jobs of higher priority too.
	CodeBlocksPreemption berth.Code = "blocks-preemption"
	// CodeWideExclusion: the selector to be exclusive against also matches pods such as a DaemonSet's.
	CodeWideExclusion berth.Code = "wide-exclusion"
	// CodeSpreadFightsColocation: the template spreads its pods over the domains that it is to stay within.
	CodeSpreadFightsColocation berth.Code = "spread-fights-colocation"
	// CodeSlowScheduling: affinity on very many pods slows the scheduler down.
	CodeSlowScheduling berth.Code = "slow-scheduling"
	// CodeStagesMayPart: finished pods anchor nothing, so a later stage may land elsewhere.
	CodeStagesMayPart berth.Code = "stages-may-part"
	// CodeNotModelled: the template uses something that Berth does not count.
	CodeNotModelled berth.Code = "not-modelled"
	// CodeNotPinned: no pin was written, since one could strand the pods.
	CodeNotPinned berth.Code = "not-pinned"
	// CodeCannotMove: the pin is in node affinity, which a JobSet cannot change.
	CodeCannotMove berth.Code = "cannot-move"
	// CodeNotRead: something that bears on the room may not be read.
	CodeNotRead berth.Code = "not-read"
	// CodeNoRoomForSurge: the pinned domains have no room for the groups that an update or an autoscaler adds.
	CodeNoRoomForSurge berth.Code = "no-room-for-surge"
	// CodeSplit: a replicated job was split, which changes its pods' names.
	CodeSplit berth.Code = "split"
	// CodeMarkerCaveat: the gang scheduler does less, or needs more, than the description says.
	CodeMarkerCaveat berth.Code = "marker-caveat"
)
