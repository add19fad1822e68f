//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/pager"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

// client is what a work has. It counts the calls that a config makes.
type client struct {
	config                      *rest.Config
	next                        http.RoundTripper
	lists, watches, mostWatches atomic.Int64
}

// works return their own figures. Unless those have cpu, it is that of the whole work.
var works = map[string]func(*client) figures{
	"list": (*client).list, "first-preview": (*client).firstPreview, "first-write": (*client).firstWrite,
	"refusals": (*client).refusals, "waiting": (*client).waiting, "rollouts": (*client).rollouts,
}

func connect() *rest.Config {
	config := Must(clientcmd.BuildConfigFromFlags(*host, os.Getenv("KUBECONFIG")))
	config.QPS = -1
	return config
}

func measure(work func(*client) figures) figures {
	c := &client{config: connect()}
	c.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		c.next = next
		return c
	})
	var own figures
	all := figures{"cpu": cpuOf(func() { own = work(c) })}
	peak := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(Must(os.ReadFile("/proc/self/status")))
	all["megabytes"] = Must(strconv.ParseFloat(string(peak[1]), 64)) * 1024 / 1e6
	all["lists"], all["watches"] = float64(c.lists.Load()), float64(c.mostWatches.Load())
	for name, value := range own {
		all[name] = value
	}
	return all
}

// cpuOf returns the seconds that the whole process takes meanwhile.
func cpuOf(work func()) float64 {
	used := func() time.Duration {
		var usage syscall.Rusage
		Must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before := used()
	work()
	return (used() - before).Seconds()
}

func (c *client) RoundTrip(r *http.Request) (*http.Response, error) {
	answer, err := c.next.RoundTrip(r)
	switch query := r.URL.Query(); {
	case err != nil:
	case query.Has("watch"):
		c.mostWatches.Store(max(c.mostWatches.Load(), c.watches.Add(1)))
		answer.Body = countedBody{answer.Body, &c.watches}
	case r.URL.Path == "/api/v1/pods" && !query.Has("continue"):
		c.lists.Add(1)
	}
	return answer, err
}

type countedBody struct {
	io.ReadCloser
	open *atomic.Int64
}

func (b countedBody) Close() error {
	b.open.Add(-1)
	return b.ReadCloser.Close()
}

func (c *client) driver() *driver.Driver { return Must(driver.New(c.config, driver.Options{})) }

// list is the baseline: all nodes and pods, typed, in protobuf, as an informer gets them.
func (c *client) list() figures {
	c.config.ContentType = runtime.ContentTypeProtobuf
	core, ctx := Must(corev1client.NewForConfig(c.config)), context.Background()
	listNodes := func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
		return core.Nodes().List(ctx, o)
	}
	listPods := func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
		return core.Pods("").List(ctx, o)
	}
	for _, page := range []pager.ListPageFunc{listNodes, listPods} {
		// Keeping the pages would cost it more.
		Must(0, pager.New(page).EachListItem(ctx, metav1.ListOptions{}, func(runtime.Object) error { return nil }))
	}
	return nil
}

func (c *client) firstPreview() figures {
	deployment := Object(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: m, namespace: ml},
  spec: {replicas: 2, selector: {matchLabels: {app: m}}, template: {metadata: {labels: {app: m}}, spec: {%s}}}}`, RealisticPod(8))
	preview := Must(c.driver().Preview(context.Background(), driver.Rollout{Desired: deployment}))
	if room := preview.Next.Room; len(room) != 1 || room[0].Now != freeGPUs**nodes {
		log.Fatal("the room is wrong: ", room)
	}
	return nil
}

func model(index, version int) runtime.Object {
	return trial.Model(trial.Knative, fmt.Sprint("m", index), version, 2)
}

func (c *client) firstWrite() figures {
	d := c.driver()
	untilFirstWrite := func() {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		if err := d.Run(ctx, driver.Rollout{Desired: model(0, 2), OnEvent: func(driver.Event) { cancel() }}); !errors.Is(err, context.Canceled) {
			log.Fatal(err)
		}
	}
	unchanged := func() { Must(0, d.Run(context.Background(), driver.Rollout{Desired: model(0, 1)})) }
	first := cpuOf(untilFirstWrite)
	Must(0, d.Run(context.Background(), driver.Rollout{Desired: model(0, 1)})) // It notes the manifest as applied.
	return figures{"cpu": first, "second": cpuOf(untilFirstWrite), "idle": cpuOf(unchanged)}
}

func atOnce(each func(service int)) {
	var all sync.WaitGroup
	for service := range *services {
		all.Add(1)
		go func() {
			defer all.Done()
			each(service)
		}()
	}
	all.Wait()
}

func (c *client) refusals() figures {
	d := c.driver()
	atOnce(func(service int) {
		tooLarge := trial.Shape{Replicas: 2, GPUs: 64}.Manifest(trial.Knative, "ml", 2)
		tooLarge.SetName(fmt.Sprint("m", service))
		if err := d.Run(context.Background(), driver.Rollout{Desired: tooLarge}); !errors.As(err, new(*rollout.NoFitError)) {
			log.Fatal("no refusal: ", err)
		}
	})
	return nil
}

func (c *client) waiting() figures {
	const settle, span = 3 * time.Second, 20 * time.Second
	d, waits := c.driver(), make(chan struct{}, *services)
	go atOnce(func(service int) {
		tell := sync.OnceFunc(func() { waits <- struct{}{} })
		log.Fatal(d.Run(context.Background(), driver.Rollout{Desired: model(service, slowVersion), OnEvent: func(e driver.Event) {
			if e.Step.Reason == rollout.ReasonPodsStarting {
				tell()
			}
		}}))
	})
	for range *services {
		<-waits
	}
	time.Sleep(settle)
	return figures{"share": cpuOf(func() { time.Sleep(span) }) / span.Seconds()}
}

func (c *client) rollouts() figures {
	d := c.driver()
	atOnce(func(service int) { Must(0, d.Run(context.Background(), driver.Rollout{Desired: model(service, 2)})) })
	return nil
}
