package driver

import (
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/apply"
	"github.com/berth/berth/rollout/update"
)

// storedRequest is what the Lease keeps of a call until its rollout is over, so that another process can take that back.
type storedRequest struct {
	Version      string              `json:"version"`
	Services     []storedService     `json:"services"`
	Policy       rollout.Policy      `json:"policy"`
	Capacity     corev1.ResourceList `json:"capacity,omitempty"`
	FieldManager string              `json:"fieldManager,omitempty"`
	// StepTimeout is in nanoseconds, as is a Route's Settle.
	StepTimeout time.Duration `json:"stepTimeout,omitempty"`
	// Router is the kind of one of this package's, with its Route, or hostsRouter.
	Router string `json:"router,omitempty"`
	Route  *Route `json:"route,omitempty"`
}

type storedService struct {
	Manifest *unstructured.Unstructured              `json:"manifest"`
	Replaces string                                  `json:"replaces,omitempty"`
	Costs    map[berth.Component]corev1.ResourceList `json:"costs,omitempty"`
}

const (
	hostsRouter = "host"
	// maxStoredRequest leaves room for the rest, within the 256 KiB that an object's annotations may have.
	maxStoredRequest = 200 << 10
)

// storedRequestOf returns the annotation's text. A request that is too large for it is stored without its services.
func (c *recorder) storedRequestOf(v *view) string {
	r := c.request
	stored := storedRequest{Version: c.version, Policy: r.Policy, Capacity: r.Capacity, StepTimeout: r.StepTimeout, FieldManager: r.FieldManager}
	if shipped, is := r.Router.(*route); is {
		stored.Router, stored.Route = shipped.Kind.Name, &shipped.Route
	} else if r.Router != nil {
		stored.Router = hostsRouter
	}
	bare := stored.encode()
	for i, s := range r.services() {
		manifest := &unstructured.Unstructured{Object: object.Get[map[string]any](v.Services[i].Manifest.Field())}
		stored.Services = append(stored.Services, storedService{manifest, s.Replaces, s.Costs})
	}
	if text := stored.encode(); len(text) <= maxStoredRequest {
		return text
	}
	return bare
}

func (s storedRequest) encode() string {
	data, _ := json.Marshal(s) // It is plain data.
	return record.Encode(apply.Pack(data))
}

// requestIn returns the call that the Lease's unfinished rollout came from.
func (l ledger) requestIn() (stored storedRequest, _ error) {
	packed := record.At[[]byte](l.lease.Annotations().Key(record.Request))
	if json.Unmarshal(apply.Unpack(packed), &stored) != nil || stored.Version != l.Version || len(stored.Services) == 0 {
		return stored, fmt.Errorf("the Lease %s does not have the manifests, which may have been too large for it; call Abort with them", l.name)
	}
	return stored, nil
}

func (s storedRequest) services() (all []update.Service) {
	for _, service := range s.Services {
		all = append(all, update.Service{Desired: service.Manifest, Replaces: service.Replaces, Costs: service.Costs})
	}
	return all
}
