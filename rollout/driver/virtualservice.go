package driver

import (
	"slices"
	"strings"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
)

var virtualService = &dialect{
	Kind:  workload.VirtualService,
	rules: "http", backends: "route", particular: [][]string{{"headers"}, {"destination", "subset"}},
	destination: destinationHost, header: setHeader, unmoved: otherDestinations, weight: destinationWeight,
	status: func(*object.Doc) (bool, string) { return true, "" },
}

// VirtualService returns the router that sets the weights of an Istio VirtualService's HTTP routes. Istio
// reports no status by default, so a percent is in force once Settle has passed.
func (d *Driver) VirtualService(r Route) Router { return d.newRoute(r, virtualService) }

func destinationHost(entry object.Node) mention {
	return hostMention(entry.Field("destination", "host"))
}

// destinationWeight gives a lone destination all traffic, whatever its weight says.
func destinationWeight(entry object.Node, backends int) int {
	if backends == 1 {
		return 100
	}
	return entry.Field("weight").Int(0)
}

func setHeader(entry object.Node, name string) (_ object.Node, isSet bool) {
	if authority := entry.Field("rewrite", "authority"); authority.Exists() && strings.EqualFold(name, "Host") {
		return authority, true
	}
	set := entry.Field("headers", "request", "set")
	for _, key := range sorted.Keys(set.Strings()) {
		if strings.EqualFold(key, name) {
			return set.Key(key), true
		}
	}
	return object.Node{}, false
}

// otherDestinations returns those of mirrors, and of TCP and TLS rules.
func otherDestinations(doc *object.Doc) (all []mention) {
	spec := doc.Field("spec")
	for _, rule := range spec.Field("http").Items() {
		all = append(all, hostMention(rule.Field("mirror", "host")))
		for _, mirror := range rule.Field("mirrors").Items() {
			all = append(all, destinationHost(mirror))
		}
	}
	for _, rule := range slices.Concat(spec.Field("tcp").Items(), spec.Field("tls").Items()) {
		for _, entry := range rule.Field("route").Items() {
			all = append(all, destinationHost(entry))
		}
	}
	return all
}
