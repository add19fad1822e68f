package plane

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
	"knative.dev/serving/pkg/autoscaler/metrics"
)

// Pod annotations that the stand-in kubelet obeys.
const (
	// StartAfter and ExitAfter are durations.
	StartAfter = "e2e/start-after"
	ExitAfter  = "e2e/exit-after"
	NeverReady = "e2e/never-ready"
	// Crashes has the message with which the first container keeps exiting. A pod that runs may be given it later.
	Crashes = "e2e/crashes"
	// CrashesOnly names the one pod that does.
	CrashesOnly = "e2e/crashes-only"
	// Rejected has the message with which the kubelet turns the pod away.
	Rejected = "e2e/rejected"
)

// GPU is the resource that nodes have.
const GPU corev1.ResourceName = "nvidia.com/gpu"

const metricsAddress = "127.0.0.1:8050"

func (p *Plane) startStandIns() error {
	k := &kubelet{Plane: p}
	pods := informers.NewSharedInformerFactory(p.kube, 0)
	_, podErr := pods.Core().V1().Pods().Informer().AddEventHandler(onChange(k.sync))
	diskErr := p.startDiskDriver(pods)
	pods.Start(p.ctx.Done())
	return errors.Join(podErr, diskErr, p.serve(metricsAddress, http.HandlerFunc(serveMetrics)))
}

func onChange[T any](handle func(T)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{AddFunc: func(obj any) { handle(obj.(T)) }, UpdateFunc: func(_, obj any) { handle(obj.(T)) }}
}

// serveMetrics is the autoscaler's HTTP proxy where no request flows. It answers for every
// queue-proxy, with no load, and for the activator.
func serveMetrics(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/metrics" {
		_, _ = io.WriteString(w, "activator")
		return
	}
	stat, _ := (&metrics.Stat{PodName: r.URL.Host, ProcessUptime: 600}).Marshal()
	w.Header().Set("Content-Type", "application/protobuf")
	_, _ = w.Write(stat)
}

// kubelet makes bound pods ready, and removes terminating ones, each after a delay.
type kubelet struct {
	*Plane
	handled   sync.Map
	addresses atomic.Uint32
	// running has a channel for each pod's uid, which yields its containers once they have started.
	running sync.Map
}

const crashLoop = `[{"name":%q,"restartCount":3,"state":{"waiting":{"reason":"CrashLoopBackOff"}},"lastState":{"terminated":{"exitCode":7,"reason":"Error","message":%q}}}]`

func (k *kubelet) sync(pod *corev1.Pod) {
	switch pods := k.kube.CoreV1().Pods(pod.Namespace); {
	case pod.Spec.NodeName == "":
	case pod.DeletionTimestamp != nil:
		// A later deletion may shorten the grace period.
		time.AfterFunc(time.Duration(*pod.DeletionGracePeriodSeconds)*time.Second, func() { k.containersOf(pod).kill() })
		k.once(pod, ExitAfter, func() error {
			k.containersOf(pod).stop(preStopSleep(pod))
			k.running.Delete(pod.UID)
			return pods.Delete(k.ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
		})
	case pod.Annotations[Rejected] != "":
		k.once(pod, Rejected, func() error { return k.reject(pod) })
	case pod.Status.Phase == corev1.PodPending:
		boundAt := time.Now().UTC().Format(time.RFC3339)
		address := sync.OnceValue(func() string { return k.start(pod) })
		k.once(pod, StartAfter, func() error {
			if err := k.checkAttached(pod); err != nil {
				return err
			}
			ready, containers := corev1.ConditionTrue, "null"
			if pod.Annotations[NeverReady] != "" {
				ready = corev1.ConditionFalse
			}
			if message := pod.Annotations[Crashes]; message != "" && cmp.Or(pod.Annotations[CrashesOnly], pod.Name) == pod.Name {
				ready, containers = corev1.ConditionFalse, fmt.Sprintf(crashLoop, pod.Spec.Containers[0].Name, message)
			}
			now := time.Now().UTC().Format(time.RFC3339)
			running := fmt.Sprintf(`{"phase":"Running","startTime":%q,"podIP":%q,"conditions":[{"type":"Ready","status":%q,"lastTransitionTime":%q}],"containerStatuses":%s}`,
				boundAt, address(), ready, now, containers)
			return k.endPending(pod, running)
		})
	case pod.Annotations[Crashes] != "" && pod.Annotations[CrashesOnly] == "" && len(pod.Status.ContainerStatuses) == 0:
		k.once(pod, Crashes, func() error {
			k.containersOf(pod).kill()
			patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"conditions":[{"type":"Ready","status":"False","lastTransitionTime":%q}],"containerStatuses":%s}}`,
				pod.UID, time.Now().UTC().Format(time.RFC3339), fmt.Sprintf(crashLoop, pod.Spec.Containers[0].Name, pod.Annotations[Crashes]))
			_, err := pods.Patch(k.ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
			return err
		})
	}
}

// endPending patches the status of a pod that is still Pending. The API server would let a late start revive one that has failed.
func (k *kubelet) endPending(pod *corev1.Pod, status string) error {
	pods := k.kube.CoreV1().Pods(pod.Namespace)
	return retry.RetryOnConflict(wait.Backoff{Duration: time.Millisecond, Steps: 1000}, func() error {
		live, err := pods.Get(k.ctx, pod.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		isReplaced, hasMovedOn := live.UID != pod.UID, live.Status.Phase != corev1.PodPending
		if isReplaced || hasMovedOn {
			return nil
		}
		patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":%s}`, live.ResourceVersion, status)
		_, err = pods.Patch(k.ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	})
}

// reject fails a pod as a kubelet does whose device plugin cannot give it a device.
func (k *kubelet) reject(pod *corev1.Pod) error {
	const reason = "UnexpectedAdmissionError"
	_, err := k.kube.CoreV1().Events(pod.Namespace).Create(k.ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: pod.Name + "."},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Type:           corev1.EventTypeWarning, Reason: reason, Message: pod.Annotations[Rejected],
		Source: corev1.EventSource{Host: pod.Spec.NodeName}, LastTimestamp: metav1.Now(),
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"phase":"Failed","reason":%q,"message":%q}}`, pod.UID, reason, pod.Annotations[Rejected])
	_, err = k.kube.CoreV1().Pods(pod.Namespace).Patch(k.ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

func preStopSleep(pod *corev1.Pod) time.Duration {
	hooks := pod.Spec.Containers[0].Lifecycle
	if hooks == nil || hooks.PreStop == nil || hooks.PreStop.Sleep == nil {
		return 0
	}
	return time.Duration(min(hooks.PreStop.Sleep.Seconds, *pod.DeletionGracePeriodSeconds)) * time.Second
}

// containersOf waits until a pod's have started. It returns nil if it has none.
func (k *kubelet) containersOf(pod *corev1.Pod) *containers {
	started, is := k.running.Load(pod.UID)
	if !is {
		return nil
	}
	running := <-started.(chan *containers)
	started.(chan *containers) <- running
	return running
}

// start returns a pod's address. Where requests flow, its containers run by then, unless it is already on its way out.
func (k *kubelet) start(pod *corev1.Pod) string {
	number := k.addresses.Add(1)
	address := fmt.Sprintf("198.18.%d.%d", number/250, 1+number%250)
	if _, exits := k.handled.Load(string(pod.UID) + ExitAfter); k.Requests && !exits {
		started := make(chan *containers, 1)
		k.running.Store(pod.UID, started)
		if running, err := k.runContainers(pod, address, number); err != nil {
			k.cancel(exitError{fmt.Errorf("pod %s: %w", pod.Name, err)})
		} else {
			started <- running
		}
	}
	return address
}

func (k *kubelet) once(pod *corev1.Pod, delayKey string, act func() error) {
	if _, handled := k.handled.LoadOrStore(string(pod.UID)+delayKey, true); handled {
		return
	}
	delay, err := time.ParseDuration(pod.Annotations[delayKey])
	if err != nil {
		delay = 300 * time.Millisecond
	}
	time.AfterFunc(delay, func() {
		for err := act(); err != nil && k.ctx.Err() == nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && !apierrors.IsInvalid(err); err = act() {
			time.Sleep(time.Second)
		}
	})
}

// Node returns a ready node, which is only an object.
func Node(name string, cpus, gpus int64, labels map[string]string) *corev1.Node {
	room := corev1.ResourceList{
		corev1.ResourceCPU: *resource.NewQuantity(cpus, resource.DecimalSI), GPU: *resource.NewQuantity(gpus, resource.DecimalSI),
		corev1.ResourceMemory: resource.MustParse("1Ti"), corev1.ResourceEphemeralStorage: resource.MustParse("1Ti"), corev1.ResourcePods: resource.MustParse("110"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Status:     corev1.NodeStatus{Capacity: room, Allocatable: room, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	maps.Copy(node.Labels, labels)
	node.Annotations = map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
	return node
}

// AddDemoNodes gives a person something to schedule on.
func (p *Plane) AddDemoNodes() error {
	var errs []error
	for i, rack := range []string{"a", "b", "b"} {
		errs = append(errs, p.client.Create(p.ctx, Node(fmt.Sprint("node-", i+1), 64, 1, map[string]string{"rack": rack, corev1.LabelTopologyZone: "z1"})))
	}
	return errors.Join(errs...)
}
