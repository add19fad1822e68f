// Gangs times 20 gangs of 8 pods from their submission until the last pod has a node: through Berth, through
// Kueue's topology-aware scheduling, and pinned by hand, which is the floor. The script ../../run starts it.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/submit"
	"github.com/berth/berth/internal/e2e/plane"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/stopwatch"
)

const (
	gangs, size = 20, 8
	namespace   = "default"
)

var (
	ctx   = context.Background()
	racks = Must(gang.Colocate("rack").Build())
	kube  client.WithWatch
)

func main() {
	flag.Parse()
	if !stopwatch.Wanted("gangs") {
		return
	}
	config := Must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	config.QPS = -1
	kube = Must(client.NewWithWatch(config, client.Options{}))
	addRacksAndQueue()
	submitter := Must(submit.New(config, submit.Options{}))
	defer submitter.Close()
	inQueue := Must(gang.NewMarkers(gang.Kueue).Queue("q").Colocate(racks).Build())
	ways := []func(index int){
		func(index int) { create(jobSet(index, fmt.Sprintf("{rack: r%d}", index))) },
		func(index int) {
			Must(0, submitter.Submit(ctx, submit.Job{Object: jobSet(index, "{}"), Colocation: racks}))
		},
		func(index int) {
			obj := jobSet(index, "{}")
			_, _, err := gang.Mark(obj, inQueue, berth.Options{})
			create(Must(obj, err))
		},
	}
	seconds := make([][]float64, len(ways))
	// The first round warms all three.
	for range 1 + stopwatch.Rounds() {
		for i, way := range ways {
			seconds[i] = append(seconds[i], timeUntilBound(way).Seconds())
			clean()
		}
	}
	fmt.Printf("\n== %d gangs of %d pods at once, until the last pod has a node\n", gangs, size)
	var medians []float64
	for i, name := range []string{"pinned by hand", "Berth", "Kueue"} {
		all := slices.Sorted(slices.Values(seconds[i][1:]))
		medians = append(medians, all[len(all)/2])
		fmt.Printf("%-15s %.2f s, of %.2f\n", name, medians[i], all)
	}
	stopwatch.Close([]string{fmt.Sprintf("gangs-above-the-floor-times %.2f", (medians[1]-medians[0])/(medians[2]-medians[0]))})
}

func create(obj client.Object) { Must(0, kube.Create(ctx, obj)) }

func addRacksAndQueue() {
	for i := range gangs * size {
		create(plane.Node(fmt.Sprint("n", i), 64, 8, map[string]string{"pool": "gpu", "zone": "z", "rack": fmt.Sprint("r", i/size)}))
	}
	const head = "{apiVersion: kueue.x-k8s.io/v1beta2, metadata: {name: q, namespace: default}, kind: "
	create(Object(head + "ResourceFlavor, spec: {nodeLabels: {pool: gpu}, topologyName: racks}}"))
	create(Object(head + `ClusterQueue, spec: {namespaceSelector: {}, resourceGroups: [{coveredResources: [nvidia.com/gpu],
  flavors: [{name: q, resources: [{name: nvidia.com/gpu, nominalQuota: 10000}]}]}]}}`))
	create(Object(head + "LocalQueue, spec: {clusterQueue: q}}"))
}

// jobSet's pods each take a whole node. They get ready late, so that the kubelet's stand-in adds nothing to the time.
func jobSet(index int, nodeSelector string) *unstructured.Unstructured {
	return Object(`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: g%d, namespace: %s}, spec: {replicatedJobs: [{name: w, template: {spec: {
  parallelism: %d, completions: %[3]d, template: {metadata: {annotations: {%s: 1h}}, spec: {restartPolicy: Never, nodeSelector: %s,
  containers: [{name: c, image: example.com/train, resources: {limits: {nvidia.com/gpu: 8}}}]}}}}}]}}`, index, namespace, size, plane.StartAfter, nodeSelector)
}

func timeUntilBound(start func(index int)) time.Duration {
	limited, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	watcher := Must(kube.Watch(limited, new(corev1.PodList), &client.ListOptions{Namespace: namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}}))
	defer watcher.Stop()
	var calls sync.WaitGroup
	defer calls.Wait()
	began := time.Now()
	for index := range gangs {
		calls.Go(func() { start(index) })
	}
	bound := map[string]bool{}
	for event := range watcher.ResultChan() {
		if pod, isPod := event.Object.(*corev1.Pod); isPod && pod.Spec.NodeName != "" {
			bound[pod.Name] = true
		}
		if len(bound) == gangs*size {
			return time.Since(began)
		}
	}
	panic(fmt.Sprintf("only %d pods got nodes", len(bound)))
}

// clean also lets the controllers come to rest.
func clean() {
	Must(0, kube.DeleteAllOf(ctx, jobSet(0, "{}"), client.InNamespace(namespace)))
	for left := true; left; time.Sleep(time.Second) {
		var pods corev1.PodList
		Must(0, kube.List(ctx, &pods, client.InNamespace(namespace), client.Limit(1)))
		left = len(pods.Items) > 0
	}
	time.Sleep(3 * time.Second)
}
