package plane

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	networking "knative.dev/networking/pkg/apis/networking/v1alpha1"
	netclient "knative.dev/networking/pkg/client/clientset/versioned"
	netinformers "knative.dev/networking/pkg/client/informers/externalversions"
	"knative.dev/serving/pkg/autoscaler/metrics"
)

// Pod annotations that the stand-in kubelet obeys.
const (
	// StartAfter and ExitAfter are durations.
	StartAfter = "e2e/start-after"
	ExitAfter  = "e2e/exit-after"
	NeverReady = "e2e/never-ready"
)

// GPU is the resource that nodes have.
const GPU corev1.ResourceName = "nvidia.com/gpu"

const metricsAddress = "127.0.0.1:8050"

func (p *Plane) startStandIns() error {
	listener, err := new(net.ListenConfig).Listen(p.ctx, "tcp", metricsAddress)
	if err != nil {
		return err
	}
	go func() {
		server := http.Server{Handler: http.HandlerFunc(serveMetrics), ReadHeaderTimeout: time.Minute}
		p.cancel(exitError{server.Serve(listener)})
	}()

	k := &kubelet{Plane: p}
	pods := informers.NewSharedInformerFactory(p.kube, 0)
	_, podErr := pods.Core().V1().Pods().Informer().AddEventHandler(onChange(k.sync))
	pods.Start(p.ctx.Done())
	return podErr
}

// startIngress marks each Knative Ingress as ready.
func (p *Plane) startIngress() error {
	clients, err := netclient.NewForConfig(p.rest)
	if err != nil {
		return err
	}
	ingresses := netinformers.NewSharedInformerFactory(clients, 5*time.Second)
	_, err = ingresses.Networking().V1alpha1().Ingresses().Informer().AddEventHandler(onChange(func(ingress *networking.Ingress) {
		if ingress.IsReady() {
			return
		}
		ready, balancer := ingress.DeepCopy(), []networking.LoadBalancerIngressStatus{{DomainInternal: "gateway.knative-serving.svc.cluster.local"}}
		ready.Status.InitializeConditions()
		ready.Status.MarkNetworkConfigured()
		ready.Status.MarkLoadBalancerReady(balancer, balancer)
		ready.Status.ObservedGeneration = ready.Generation
		_, _ = clients.NetworkingV1alpha1().Ingresses(ready.Namespace).UpdateStatus(p.ctx, ready, metav1.UpdateOptions{}) // The next event or resync tries again.
	}))
	ingresses.Start(p.ctx.Done())
	return err
}

func onChange[T any](handle func(T)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{AddFunc: func(obj any) { handle(obj.(T)) }, UpdateFunc: func(_, obj any) { handle(obj.(T)) }}
}

// serveMetrics is the autoscaler's HTTP proxy. It answers for every queue-proxy,
// with no load, and for the activator.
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
}

func (k *kubelet) sync(pod *corev1.Pod) {
	switch pods := k.kube.CoreV1().Pods(pod.Namespace); {
	case pod.Spec.NodeName == "":
	case pod.DeletionTimestamp != nil:
		k.once(pod, ExitAfter, func() error {
			return pods.Delete(k.ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
		})
	case pod.Status.Phase == corev1.PodPending:
		k.once(pod, StartAfter, func() error {
			address, ready := k.addresses.Add(1), corev1.ConditionTrue
			if pod.Annotations[NeverReady] != "" {
				ready = corev1.ConditionFalse
			}
			now := time.Now().UTC().Format(time.RFC3339)
			patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"phase":"Running","startTime":%q,"podIP":"198.18.%d.%d","conditions":[{"type":"Ready","status":%q,"lastTransitionTime":%[2]q}]}}`,
				pod.UID, now, address/250, 1+address%250, ready)
			_, err := pods.Patch(k.ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
			return err
		})
	}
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
