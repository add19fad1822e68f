package main

import (
	"errors"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/config"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/rollout"
)

// platform is the operator's settings, checked once. They are immutable, so all requests share them.
type platform struct{ config.Config }

func (p *platform) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /v1/models/render", handle(p.renderModel))
	mux.Handle("POST /v1/rollouts/plan", handle(planRollout))
	mux.Handle("POST /v1/jobsets/place", handle(placeJobSet))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	return mux
}

type renderRequest struct {
	Service *unstructured.Unstructured `json:"service"`
	// Live is the service as the cluster has it, if this is an update.
	Live *unstructured.Unstructured `json:"live"`
}

type renderResponse struct {
	Service  *unstructured.Unstructured `json:"service"`
	Findings berth.Findings             `json:"findings,omitempty"`
}

func (p *platform) renderModel(request renderRequest) (renderResponse, error) {
	findings, err := p.Apply(request.Service, config.Options{Live: request.Live})
	return renderResponse{request.Service, findings}, err
}

type planRequest struct {
	From     *int `json:"from"`
	To       *int `json:"to"`
	Capacity *int `json:"capacity"`
	MinReady *int `json:"minReady"`
	MaxStep  *int `json:"maxStep"`

	Strategy      rollout.Strategy `json:"strategy"`
	AllowDowntime bool             `json:"allowDowntime"`
}

func planRollout(request planRequest) (rollout.Plan, error) {
	builder := rollout.NewPlan().Strategy(request.Strategy)
	setIfGiven := func(value *int, set func(rollout.PlanBuilder, int) rollout.PlanBuilder) {
		if value != nil {
			builder = set(builder, *value)
		}
	}
	setIfGiven(request.From, rollout.PlanBuilder.From)
	setIfGiven(request.To, rollout.PlanBuilder.To)
	setIfGiven(request.Capacity, rollout.PlanBuilder.Capacity)
	setIfGiven(request.MinReady, rollout.PlanBuilder.MinReady)
	setIfGiven(request.MaxStep, rollout.PlanBuilder.MaxStep)
	if request.AllowDowntime {
		builder = builder.AllowDowntime()
	}
	return builder.Build()
}

type placeRequest struct {
	JobSet *unstructured.Unstructured `json:"jobSet"`
	// Colocate has the topology keys, innermost first.
	Colocate  []string `json:"colocate"`
	Exclusive bool     `json:"exclusive"`
	Split     bool     `json:"split"`
	// A real server would take these from its informers, and share one snapshot between requests.
	Nodes []map[string]any `json:"nodes"`
	Pods  []map[string]any `json:"pods"`
}

type placeResponse struct {
	JobSet   *unstructured.Unstructured `json:"jobSet"`
	Jobs     []gang.PlacedGroup         `json:"jobs"`
	Findings berth.Findings             `json:"findings,omitempty"`
}

func placeJobSet(request placeRequest) (placeResponse, error) {
	if len(request.Nodes)+len(request.Pods) > maxObjects {
		return placeResponse{}, errTooMany
	}
	snapshot, err := gang.NewSnapshot(nil, nil, request.Colocate...)
	if err == nil {
		snapshot, err = with(snapshot, "Node", request.Nodes)
	}
	if err == nil {
		snapshot, err = with(snapshot, "Pod", request.Pods)
	}
	if err != nil {
		return placeResponse{}, err
	}
	builder := gang.Colocate(request.Colocate[0]).Within(request.Colocate[1:]...)
	if request.Exclusive {
		builder = builder.Exclusive()
	}
	if request.Split {
		builder = builder.AllowSplit()
	}
	colocation, err := builder.Build()
	if err != nil {
		return placeResponse{}, err
	}
	placed, findings, err := gang.Pin(request.JobSet, snapshot, colocation, berth.Options{})
	return placeResponse{request.JobSet, placed.Groups, findings}, err
}

// with adds a user's objects unstructured. Decoding them into Kubernetes' types can take minutes, for a quantity such as 1e-999999999.
func with(snapshot gang.Snapshot, kind string, items []map[string]any) (gang.Snapshot, error) {
	objects := make([]runtime.Object, len(items))
	for i, item := range items {
		obj := &unstructured.Unstructured{Object: item}
		obj.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind))
		objects[i] = obj
	}
	snapshot, err := snapshot.With(objects...)
	if invalid := new(berth.InvalidError); errors.As(err, &invalid) {
		for _, p := range invalid.Problems {
			p.Field = strings.Replace(p.Field, "objects", strings.ToLower(kind)+"s", 1)
		}
	}
	return snapshot, err
}
