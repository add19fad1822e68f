package driver

import (
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

var virtualService = &dialect{
	Kind:  workload.VirtualService,
	rules: "http", backends: "route", name: []string{"destination", "host"}, particular: [][]string{{"headers"}, {"destination", "subset"}},
	unmoved: []string{"tcp", "tls"},
	unweighted: func(backends int) int {
		if backends == 1 {
			return 100
		}
		return 0
	},
	status: func(*object.Doc) (bool, string) { return true, "" },
}

// VirtualService returns the router that sets the weights of an Istio VirtualService's HTTP routes. Istio
// reports no status by default, so a percent is in force once Settle has passed.
func (d *Driver) VirtualService(r Route) Router { return d.newRoute(r, virtualService) }
