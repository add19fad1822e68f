//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/workqueue"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout/rollouttest"
)

const (
	podsPerNode, freeGPUs = 30, 8
	eventsPerSecond       = 10
	// slowVersion's pods never get ready.
	slowVersion = 99
)

var someNode, somePod = Parse[corev1.Node]("%s", RealisticNode), Parse[corev1.Pod]("%s", RealisticRunningPod)

func nodeAt(index int) (node corev1.Node) {
	node = *someNode
	node.Name = fmt.Sprint("node-", index)
	node.Labels = map[string]string{corev1.LabelHostname: node.Name, "rack": fmt.Sprint("rack-", index/16)}
	return node
}

// podAt is one of ten replicas, in one of 50 namespaces.
func podAt(index int) (pod corev1.Pod) {
	somePod.DeepCopyInto(&pod)
	pod.Name, pod.Namespace, pod.Spec.NodeName = fmt.Sprint("model-", index), fmt.Sprint("team-", index/10%50), fmt.Sprint("node-", index/podsPerNode)
	pod.Labels["example.com/app"], pod.ResourceVersion = fmt.Sprint("model-", index/10), "1"
	pod.Labels["serving.knative.dev/service"] = pod.Labels["example.com/app"]
	return pod
}

// serve makes up the nodes and the other namespaces' pods, and leaves all else to a cluster in memory.
func serve() {
	isReady := func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image != fmt.Sprint("model:", slowVersion) }
	memory := rollouttest.New(rollouttest.Options{Ready: isReady})
	for service := range *services {
		Must(0, memory.Apply(model(service, 1)))
	}
	for range 10 {
		memory.Tick()
	}
	mux := http.NewServeMux()
	mux.Handle("/", memory)
	mux.HandleFunc("/api/v1/nodes", serveNodes)
	mux.HandleFunc("/api/v1/pods", servePods)
	fmt.Println(httptest.NewServer(mux).URL)
	go func() {
		for ; ; time.Sleep(100 * time.Millisecond) {
			memory.Tick()
		}
	}()
	Must(io.Copy(io.Discard, os.Stdin))
}

func serveNodes(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Has("watch") {
		stream(w, r, func(int) {})
		return
	}
	var list corev1.NodeList
	list.ListMeta, list.Items = pageOf(r, *nodes, nodeAt)
	answer(w, r, &list)
}

func servePods(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Has("watch") {
		stream(w, r, func(count int) {
			const prime = 7919
			event := map[string]any{"type": []string{"DELETED", "ADDED"}[count%2], "object": podAt(count / 2 * prime % (*nodes * podsPerNode))}
			_ = json.NewEncoder(w).Encode(event) // The client has gone.
		})
		return
	}
	var list corev1.PodList
	list.ListMeta, list.Items = pageOf(r, *nodes*podsPerNode, podAt)
	answer(w, r, &list)
}

func pageOf[T any](r *http.Request, all int, at func(int) T) (meta metav1.ListMeta, items []T) {
	from, limit := Must(strconv.Atoi(cmp.Or(r.FormValue("continue"), "0"))), Must(strconv.Atoi(r.FormValue("limit")))
	for index := from; index < min(from+limit, all); index++ {
		items = append(items, at(index))
	}
	meta.ResourceVersion = "1"
	if from+limit < all {
		meta.Continue = strconv.Itoa(from + limit)
	}
	return meta, items
}

func answer(w http.ResponseWriter, r *http.Request, list runtime.Object) {
	mediaType := runtime.ContentTypeJSON
	if strings.HasPrefix(r.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
		mediaType = runtime.ContentTypeProtobuf
	}
	format, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
	w.Header().Set("Content-Type", mediaType)
	Must(io.Copy(w, bytes.NewReader(Must(runtime.Encode(scheme.Codecs.EncoderForVersion(format.Serializer, corev1.SchemeGroupVersion), list)))))
}

// stream keeps a watch open for as long as it asks.
func stream(w http.ResponseWriter, r *http.Request, tick func(count int)) {
	end := time.Now().Add(time.Duration(Must(strconv.Atoi(r.FormValue("timeoutSeconds")))) * time.Second)
	for count := 0; time.Now().Before(end) && http.NewResponseController(w).Flush() == nil && r.Context().Err() == nil; count++ {
		time.Sleep(time.Second / eventsPerSecond)
		tick(count)
	}
}

// load gives a real API server the nodes from one index to another, with their pods.
func load(from, to int) {
	const writers = 8
	core, ctx := Must(corev1client.NewForConfig(connect())), context.Background()
	for team := -1; from == 0 && team < 50; team++ {
		namespace := corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("team-", team)}}
		if team < 0 {
			namespace.Name = "ml"
		}
		Must(core.Namespaces().Create(ctx, &namespace, metav1.CreateOptions{}))
	}
	for index := from; index < to; index++ {
		node := nodeAt(index)
		Must(core.Nodes().Create(ctx, &node, metav1.CreateOptions{}))
	}
	workqueue.ParallelizeUntil(ctx, writers, (to-from)*podsPerNode, func(index int) {
		pod := podAt(from*podsPerNode + index)
		pod.ResourceVersion, pod.Spec.ServiceAccountName = "", "default"
		stored := Must(core.Pods(pod.Namespace).Create(ctx, &pod, metav1.CreateOptions{}))
		pod.Status.QOSClass = stored.Status.QOSClass
		stored.Status = pod.Status
		Must(core.Pods(pod.Namespace).UpdateStatus(ctx, stored, metav1.UpdateOptions{FieldManager: "kubelet"}))
	})
}
