package driver

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
)

// Route names an HTTPRoute or a VirtualService, and what a rollout replaces in it.
type Route struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Backends move in every rule that has their Old. Other backends keep their share.
	Backends []Backend `json:"backends"`
	// Settle is how long the proxies may take to follow a change, which no status shows. It defaults to 5 s.
	Settle time.Duration `json:"settle,omitempty"`
}

// Backend is an old one and its successor: the names of Services in an HTTPRoute, and hosts in a VirtualService.
// A rule that lacks New gets a copy of Old under that name. At the end the one without traffic is taken out.
type Backend struct {
	Old string `json:"old"`
	New string `json:"new"`
	// Namespace is where both are. It defaults to the rollout's, and outside a rollout to the route's.
	Namespace string `json:"namespace,omitempty"`
	// Kind is that of both in an HTTPRoute. It defaults to Service.
	Kind string `json:"kind,omitempty"`
	// Header is for sides that share a destination, such as a gateway, and differ by a request header that each sets, such as Host.
	// Old and New are then its values.
	Header string `json:"header,omitempty"`
}

// dialect is where a kind of route keeps its weights.
type dialect struct {
	object.Kind
	rules, backends string
	// destination returns what one of a rule's backends leads to.
	destination func(entry object.Node) mention
	// header returns where a rule, or one of its backends, sets a request header.
	header func(entry object.Node, name string) (_ object.Node, isSet bool)
	// unmoved returns what else a route leads to, such as mirrors.
	unmoved func(*object.Doc) []mention
	// particular are a backend's fields that may name the old service, and so cannot be copied.
	particular [][]string
	// weight returns that of a backend in a rule with so many.
	weight func(entry object.Node, backends int) int
	// status reports whether the controllers have taken the spec, and says which backend they cannot find, if any.
	status func(*object.Doc) (accepted bool, unresolved string)
}

type route struct {
	Route
	*dialect
	driver *Driver
	// home is the backends' namespace by default, and replaced names the services that the rollout will delete.
	home     string
	replaced []string
	*acceptance
}

// acceptance is shared by a route's runs.
type acceptance struct {
	lock sync.Mutex
	// accepted is the spec's generation that was last seen accepted, and since is when that was first seen.
	accepted int
	since    time.Time
}

func (d *Driver) newRoute(r Route, kind *dialect) *route {
	r.Backends, r.Settle = slices.Clone(r.Backends), cmp.Or(r.Settle, 5*time.Second)
	return &route{Route: r, dialect: kind, driver: d, home: r.Namespace, acceptance: new(acceptance)}
}

// forRollout returns the route as the rollout of some services in a namespace uses it.
func (r route) forRollout(namespace string, replaced []string) *route {
	r.home, r.replaced = namespace, replaced
	return &r
}

func (r *route) problems() field.ErrorList {
	path := field.NewPath("Router")
	problems := slices.Concat(
		check.Each(path.Child("Namespace"), r.Namespace, validation.IsDNS1123Label(r.Namespace)),
		check.Each(path.Child("Name"), r.Name, validation.IsDNS1123Subdomain(r.Name)),
	)
	if len(r.Backends) == 0 {
		problems = append(problems, field.Required(path.Child("Backends"), ""))
	}
	if r.Settle < 0 {
		problems = append(problems, field.Invalid(path.Child("Settle"), r.Settle.String(), "must not be negative"))
	}
	named := map[target]bool{}
	for i, b := range r.Backends {
		old, fresh := r.targetOf(b, b.Old), r.targetOf(b, b.New)
		if b.Old == "" || b.New == "" || named[old] || named[fresh] || old == fresh {
			problems = append(problems, field.Invalid(path.Child("Backends").Index(i), b.Old+", "+b.New, "needs two names that no other has"))
		}
		named[old], named[fresh] = true, true
	}
	return problems
}

// split is one Backend in one rule. Its indexes are -1 for what the rule lacks.
type split struct {
	Backend
	list       object.Node
	old, fresh int
}

func (r *route) splits(doc *object.Doc) (all []split) {
	for _, b := range r.Backends {
		for _, rule := range doc.Field("spec", r.rules).Items() {
			list := rule.Field(r.backends)
			index := func(name string) int {
				return slices.IndexFunc(list.Items(), func(entry object.Node) bool { return r.mentionIn(entry, b).target == r.targetOf(b, name) })
			}
			all = append(all, split{b, list, index(b.Old), index(b.New)})
		}
	}
	return all
}

func (r *route) weights(list object.Node) (weights []int) {
	entries := list.Items()
	for _, entry := range entries {
		weights = append(weights, r.weight(entry, len(entries)))
	}
	return weights
}

// percentIn returns the percent on which all rules agree. Once no rule has an old backend, that is 100.
func (r *route) percentIn(doc *object.Doc) int {
	percent, found := -1, map[Backend]bool{}
	for _, s := range r.splits(doc) {
		found[s.Backend] = found[s.Backend] || s.old >= 0 || s.fresh >= 0
		if s.old < 0 {
			continue
		}
		weights, share := r.weights(s.list), 0
		if s.fresh < 0 {
			if node, is := r.particularIn(s); is {
				node.Forbid("it may apply only to " + s.Old + ", so it is not copied; add " + s.New + " to the rule, with a weight of 0")
			}
		} else if old, fresh := weights[s.old], weights[s.fresh]; old == 0 && fresh > 0 {
			share = 100
		} else if fresh > 0 {
			share = min(max(100*fresh/(old+fresh), 1), 99)
		}
		if weights[s.old] == 0 && share == 0 {
			continue
		} else if percent >= 0 && share != percent {
			s.list.Forbid(fmt.Sprintf("it sends %d%% to %s, and an earlier rule %d%%; give all the same split", share, s.New, percent))
		}
		percent = share
	}
	for i, b := range r.Backends {
		if !found[b] {
			doc.Fail(field.Invalid(field.NewPath("Router", "Backends").Index(i), b.Old, "is in no rule of the "+r.Kind.Name+", as a "+r.targetOf(b, b.Old).String()))
		}
	}
	r.checkStrays(doc)
	if percent < 0 {
		return 100
	}
	return percent
}

// isBelow reports whether a backend has what tells it from the other side within one of its fields.
func (r *route) isBelow(part, entry object.Node, b Backend) bool {
	return strings.HasPrefix(r.mentionIn(entry, b).name.Path().String(), part.Path().String())
}

// particularIn returns a field of the old backend that keeps it from being copied, if it has one.
func (r *route) particularIn(s split) (node object.Node, has bool) {
	entry := s.list.Items()[s.old]
	for _, path := range r.particular {
		node = entry.Field(path...)
		// The copy gets its own value of the header that tells the sides apart.
		namesOnlyThere := s.Header != "" && strings.Count(fmt.Sprint(node.Raw()), r.targetOf(s.Backend, s.Old).name) <= 1 && r.isBelow(node, entry, s.Backend)
		if node.Exists() && !namesOnlyThere {
			return node, true
		}
	}
	return node, false
}

func (r *route) open(obj runtime.Object) *object.Doc {
	return object.Open(new(check.Report), obj, r.Kind, field.NewPath(r.Resource().Resource).Key(r.Name))
}

func (r *route) get(ctx context.Context) (*object.Doc, error) {
	if err := check.Error(r.problems()...); err != nil {
		return nil, err
	}
	obj, err := r.driver.client.Get(ctx, r.Resource(), r.Namespace, r.Name)
	if err != nil {
		return nil, err
	}
	return r.open(obj), nil
}

func (r *route) routingIn(listed []runtime.Object) (routing, error) {
	if len(listed) < 2 {
		return routing{}, check.Error(field.NotFound(field.NewPath("Router", "Name"), r.Name))
	}
	return r.routingOf(r.open(listed[1]))
}

func (r *route) routingOf(doc *object.Doc) (routing, error) {
	percent, generation := r.percentIn(doc), doc.Field("metadata", "generation").Int(0)
	// A side without traffic may not exist yet, or any more.
	if accepted, unresolved := r.status(doc); !accepted || unresolved != "" && percent%100 != 0 {
		return routing{percent, false, doc}, doc.Err()
	}
	r.lock.Lock()
	defer r.lock.Unlock()
	now := r.driver.now()
	if r.since.IsZero() || generation > r.accepted {
		r.accepted, r.since = generation, now
	}
	return routing{percent, generation == r.accepted && now.Sub(r.since) >= r.Settle, doc}, doc.Err()
}

func (r *route) Percent(ctx context.Context) (percent int, inForce bool, err error) {
	doc, err := r.get(ctx)
	if err != nil {
		return 0, false, err
	}
	now, err := r.routingOf(doc)
	return now.percent, now.inForce, err
}
