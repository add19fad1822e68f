package rollout

import (
	"fmt"
	"slices"
	"strings"
)

// CauseKind sorts the cluster's reasons for a pod not being ready.
type CauseKind string

// The kinds.
const (
	// CauseUnschedulable: the scheduler finds no node, or is kept from trying.
	CauseUnschedulable CauseKind = "unschedulable"
	// CauseCreateRefused: the API server refuses the pod, or a controller the revision.
	CauseCreateRefused CauseKind = "create-refused"
	// CauseClaimMissing: a resource claim of the pod cannot be made.
	CauseClaimMissing CauseKind = "claim-missing"
	// CauseVolumeAttach: a volume cannot be attached to the pod's node, as when another node has it.
	CauseVolumeAttach CauseKind = "volume-attach"
	// CauseRejected: the kubelet turns away the pods that are bound to its node, as for a device that is broken.
	CauseRejected CauseKind = "rejected"
	// CauseImagePull: an image cannot be fetched.
	CauseImagePull CauseKind = "image-pull"
	// CauseContainerConfig: a container cannot be set up, as for want of a Secret.
	CauseContainerConfig CauseKind = "container-config"
	// CauseInitFailed: an init container has exited with an error.
	CauseInitFailed CauseKind = "init-failed"
	// CauseCrashLoop: a container keeps exiting.
	CauseCrashLoop CauseKind = "crash-loop"
	// CauseOutOfMemory: a container was killed at its memory limit.
	CauseOutOfMemory CauseKind = "out-of-memory"
	// CauseDeadlineExceeded: the Deployment has made no progress within its deadline.
	CauseDeadlineExceeded CauseKind = "deadline-exceeded"
	// CausePaused: someone has paused the Deployment.
	CausePaused CauseKind = "paused"
	// CauseServiceNotReady: KServe reports why it cannot make the service ready.
	CauseServiceNotReady CauseKind = "service-not-ready"
	// CauseNotReady: the cluster gives no reason, but a partition waits for this very pod.
	CauseNotReady CauseKind = "not-ready"
	// CauseStuckTerminating: a pod does not go, since its node is unreachable or its grace period has run out.
	CauseStuckTerminating CauseKind = "stuck-terminating"
)

// Cause is the cluster's own account of why a revision lacks ready pods.
type Cause struct {
	_    [0]func()
	Kind CauseKind `json:"kind"`
	// Pod is empty if none could be created, Node if it has none, and Container if it is about the whole pod.
	Pod       string `json:"pod,omitempty"`
	Node      string `json:"node,omitempty"`
	Container string `json:"container,omitempty"`
	// Reason and Message are in the cluster's words, such as ImagePullBackOff.
	Reason  string `json:"reason"`
	Message string `json:"message,omitempty"`
	// ExitCode is that of the container's last exit, if it has exited.
	ExitCode *int32 `json:"exitCode,omitempty"`
	// Final says that the platform or the kubelet has given up, so that waiting is of no use.
	Final bool `json:"final,omitempty"`
}

// String returns, for example, "pod m-x7 on node a, container model: OOMKilled: exit code 137".
func (c Cause) String() string {
	where := podOnNode(c.Pod, c.Node)
	if c.Container != "" {
		where += ", container " + c.Container
	}
	var exit string
	if c.ExitCode != nil {
		exit = fmt.Sprintf("exit code %d", *c.ExitCode)
	}
	parts := slices.DeleteFunc([]string{where, c.Reason, exit, c.Message}, func(text string) bool { return text == "" })
	return strings.Join(parts, ": ")
}

func podOnNode(pod, node string) string {
	switch {
	case pod == "":
		return ""
	case node == "":
		return "pod " + pod
	}
	return "pod " + pod + " on node " + node
}
