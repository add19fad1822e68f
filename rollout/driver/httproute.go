package driver

import (
	"cmp"
	"slices"
	"strings"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

var httpRoute = &dialect{
	Kind:  workload.HTTPRoute,
	rules: "rules", backends: "backendRefs", particular: [][]string{{"filters"}},
	destination: backendRef, header: filteredHeader, unmoved: httpRouteMirrors,
	weight: func(entry object.Node, _ int) int { return entry.Field("weight").Int(1) },
	status: httpRouteStatus,
}

// HTTPRoute returns the router that sets the weights of a Gateway API HTTPRoute. A percent is in force once every parent has accepted it, and Settle has passed.
func (d *Driver) HTTPRoute(r Route) Router { return d.newRoute(r, httpRoute) }

func backendRef(ref object.Node) mention {
	kind := cmp.Or(ref.Field("kind").Text(), serviceKind)
	// Knative's kind has the name of the core one.
	if group := ref.Field("group").Text(); group != "" && kind == serviceKind {
		kind += "." + group
	}
	return mention{target{kind, cmp.Or(ref.Field("namespace").Text(), ref.Doc().Namespace()), ref.Field("name").Text()}, ref.Field("name")}
}

func filteredHeader(entry object.Node, name string) (_ object.Node, isSet bool) {
	for _, filter := range entry.Field("filters").Items() {
		if hostname := filter.Field("urlRewrite", "hostname"); hostname.Exists() && strings.EqualFold(name, "Host") {
			return hostname, true
		}
		for _, header := range filter.Field("requestHeaderModifier", "set").Items() {
			if strings.EqualFold(header.Field("name").Text(), name) {
				return header.Field("value"), true
			}
		}
	}
	return object.Node{}, false
}

func httpRouteMirrors(doc *object.Doc) (all []mention) {
	for _, rule := range doc.Field("spec", "rules").Items() {
		for _, filtered := range append(rule.Field("backendRefs").Items(), rule) {
			for _, filter := range filtered.Field("filters").Items() {
				if mirror := filter.Field("requestMirror", "backendRef"); mirror.Exists() {
					all = append(all, backendRef(mirror))
				}
			}
		}
	}
	return all
}

func httpRouteStatus(doc *object.Doc) (accepted bool, unresolved string) {
	generation, parents := doc.Field("metadata", "generation").Int(0), doc.Field("spec", "parentRefs").Items()
	identity := func(parent object.Node) [4]any {
		return [4]any{parent.Field("name").Text(), cmp.Or(parent.Field("namespace").Text(), doc.Namespace()), parent.Field("sectionName").Text(), parent.Field("port").Int(0)}
	}
	accepted = len(parents) > 0
	for _, parent := range parents {
		// A policy's controller writes entries too, without this condition.
		accepted = accepted && slices.ContainsFunc(doc.Field("status", "parents").Items(), func(entry object.Node) bool {
			conditions := map[string]object.Node{}
			for _, c := range entry.Field("conditions").Items() {
				if c.Field("observedGeneration").Int(0) == generation && identity(entry.Field("parentRef")) == identity(parent) {
					conditions[c.Field("type").Text()+"="+c.Field("status").Text()] = c
				}
			}
			if c, is := conditions["ResolvedRefs=False"]; is {
				unresolved = cmp.Or(c.Field("message").Text(), c.Field("reason").Text(), "a backend is not resolved")
			}
			_, isAccepted := conditions["Accepted=True"]
			_, inPart := conditions["PartiallyInvalid=True"]
			return isAccepted && !inPart
		})
	}
	return accepted, unresolved
}
