package driver

import (
	"cmp"
	"slices"
	"strings"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

// target is what a route leads to, whatever the spelling.
type target struct{ kind, namespace, name string }

const (
	serviceKind = "Service"
	// outsideHost is the kind of a host that is not a Service of the cluster.
	outsideHost = "host"
)

func (t target) String() string {
	if t.kind == outsideHost {
		return t.kind
	}
	return t.kind + " of the namespace " + t.namespace
}

// mention is one place in a route that names a target. The zero value is none.
type mention struct {
	target target
	name   object.Node
}

// hostTarget reads NAME, which is in the given namespace, or NAME.NAMESPACE with or without .svc and the cluster's domain.
func hostTarget(host, namespace string) target {
	host, _, _ = strings.Cut(strings.ToLower(host), ":")
	switch labels := strings.Split(strings.TrimSuffix(host, "."), "."); {
	case len(labels) == 1:
		return target{serviceKind, namespace, labels[0]}
	case len(labels) == 2 || labels[2] == "svc":
		return target{serviceKind, labels[1], labels[0]}
	}
	return target{kind: outsideHost, name: host}
}

func hostMention(host object.Node) mention {
	if host.Text() == "" {
		return mention{}
	}
	return mention{hostTarget(host.Text(), host.Doc().Namespace()), host}
}

// targetOf returns what a Backend's Old or New stands for.
func (r *route) targetOf(b Backend, name string) target {
	namespace := cmp.Or(b.Namespace, r.home)
	if b.Header != "" || r.dialect == virtualService {
		return hostTarget(name, namespace)
	}
	return target{cmp.Or(b.Kind, serviceKind), namespace, name}
}

// mentionIn returns what one of a rule's backends leads to, as far as that tells a Backend's sides apart.
func (r *route) mentionIn(entry object.Node, b Backend) mention {
	if b.Header == "" {
		return r.destination(entry)
	}
	if value, isSet := r.header(entry, b.Header); isSet {
		return mention{hostTarget(value.Text(), cmp.Or(b.Namespace, r.home)), value}
	}
	return mention{}
}

// spellNew returns a Backend's New, with the namespace and the domain that an entry has after its Old.
func (r *route) spellNew(b Backend, old mention) string {
	if old.target.kind != serviceKind || strings.Contains(b.New, ".") {
		return b.New
	}
	return b.New + old.name.Text()[len(old.target.name):]
}

// checkStrays refuses each mention of a service that is to go whose traffic would not move, since it would be left to dangle.
func (r *route) checkStrays(doc *object.Doc) {
	moved := map[string]bool{}
	for _, s := range r.splits(doc) {
		for _, at := range []int{s.old, s.fresh} {
			if at >= 0 {
				moved[r.mentionIn(s.list.Items()[at], s.Backend).name.Path().String()] = true
			}
		}
	}
	for _, m := range r.mentions(doc) {
		if r.concerns(m.target) && !moved[m.name.Path().String()] {
			m.name.Forbid("its traffic would not move; name " + m.target.name + " only as a Backend of the rollout, in HTTP rules, and once in each")
		}
	}
}

// mentions returns all places that name a target.
func (r *route) mentions(doc *object.Doc) []mention {
	headers := []Backend{{Header: "Host"}}
	for _, b := range r.Backends {
		if b.Header != "" {
			headers = append(headers, b)
		}
	}
	all := r.unmoved(doc)
	for _, rule := range doc.Field("spec", r.rules).Items() {
		for _, entry := range rule.Field(r.backends).Items() {
			all = append(all, r.destination(entry))
		}
		for _, header := range headers {
			all = append(all, r.mentionIn(rule, header))
			for _, entry := range rule.Field(r.backends).Items() {
				// A backend may repeat in a header where it leads.
				if !r.isSide(r.destination(entry).target) {
					all = append(all, r.mentionIn(entry, header))
				}
			}
		}
	}
	return all
}

func (r *route) isSide(t target) bool {
	return slices.ContainsFunc(r.Backends, func(b Backend) bool { return t == r.targetOf(b, b.Old) || t == r.targetOf(b, b.New) })
}

// concerns reports whether a target is an old backend, or goes with a service that the rollout replaces.
func (r *route) concerns(t target) bool {
	if slices.ContainsFunc(r.Backends, func(b Backend) bool { return t == r.targetOf(b, b.Old) }) {
		return true
	}
	service := t.name
	for _, component := range workload.InferenceService.Components {
		service = strings.TrimSuffix(service, "-"+string(component))
	}
	isReplaced := slices.Contains(r.replaced, t.name) || slices.Contains(r.replaced, service)
	return t.kind == serviceKind && t.namespace == r.home && isReplaced
}
