package driver_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/manifest"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/update"
)

type modelProxy struct {
	oldName, newName string
	percent          atomic.Int64
}

func (p *modelProxy) Percent(context.Context) (percent int, inForce bool, err error) {
	return int(p.percent.Load()), true, nil
}

func (p *modelProxy) SetPercent(_ context.Context, from, to int) error {
	p.percent.CompareAndSwap(int64(from), int64(to))
	return nil
}

// rewrite is the Rewrite of an httputil.ReverseProxy.
func (p *modelProxy) rewrite(request *httputil.ProxyRequest) {
	name := p.oldName
	if rand.Int64N(100) < p.percent.Load() {
		name = p.newName
	}
	request.Out.Host = ""
	request.Out.URL = &url.URL{Scheme: "http", Host: name + "-predictor.ml", Path: "/v1/models/" + name + ":predict"}
}

// The host's own proxy chooses a side, and then writes that service's name into the path.
func ExampleRouter() {
	config, stop := inMemory(2, trial.Model(trial.KServe, "fraud-1", 1, 1))
	defer stop()
	d, _ := driver.New(config, driver.Options{Poll: 20 * time.Millisecond})
	proxy := &modelProxy{oldName: "fraud-1", newName: "fraud-2"}
	ask := func() {
		request := &httputil.ProxyRequest{Out: new(http.Request)}
		proxy.rewrite(request)
		fmt.Println(request.Out.URL)
	}

	ask()
	fmt.Println(d.Run(context.Background(), driver.Rollout{
		Services: []update.Service{{Desired: trial.Model(trial.KServe, "fraud-2", 2, 1), Replaces: "fraud-1"}},
		Router:   proxy,
	}))
	ask()
	// Output:
	// http://fraud-1-predictor.ml/v1/models/fraud-1:predict
	// <nil>
	// http://fraud-2-predictor.ml/v1/models/fraud-2:predict
}

// Both sides go through the gateway once more, with a header that chooses their path.
func ExampleBackend_header() {
	file, _ := os.ReadFile("testdata/twice-through-the-gateway.yaml")
	routes, _ := manifest.Parse(file)
	config, stop := inMemory(2, trial.Model(trial.KServe, "fraud-1", 1, 1), routes[0])
	defer stop()
	d, _ := driver.New(config, driver.Options{})
	ctx, desired, settle := context.Background(), trial.Model(trial.KServe, "fraud-2", 2, 1), time.Millisecond

	sides := []driver.Backend{{Header: "x-version", Old: "1", New: "2"}}
	err := d.Run(ctx, driver.Rollout{
		Services: []update.Service{{Desired: desired, Replaces: "fraud-1"}},
		Router:   d.VirtualService(driver.Route{Namespace: "ml", Name: "fraud", Backends: sides, Settle: settle}),
	})

	fmt.Println(err)
	// Output: <nil>
}
