package workload

import "github.com/berth/berth/internal/object"

// The kinds without pods that the driver writes.
var (
	Lease          = object.Kind{APIVersion: "coordination.k8s.io/v1", Name: "Lease", GoPackage: "api/coordination/v1"}
	HTTPRoute      = object.Kind{APIVersion: "gateway.networking.k8s.io/v1", Name: "HTTPRoute", GoPackage: "gateway-api/apis/v1"}
	VirtualService = object.Kind{APIVersion: "networking.istio.io/v1beta1", Name: "VirtualService", GoPackage: "networking/v1beta1"}
)
