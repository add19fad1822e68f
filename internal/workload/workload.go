// Package workload is the one model of the objects that Berth works on. Whatever
// its kind, an object is a few pod templates. Only the kind's own file knows where they are.
package workload

import (
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
)

// Kind is what differs from one kind of workload to the next.
type Kind struct {
	object.Kind
	// OwnerLabel has the object's name on all its pods, and RoleLabel, if there is one, the template's role.
	OwnerLabel, RoleLabel string
	// SharesMetadata says that the object's own labels and annotations reach the pods of every template.
	SharesMetadata bool
	// Frozen is the field of the spec that has the templates, if they cannot change once the object exists.
	Frozen string
	// GoType is set for Kubernetes' own kinds, whose lists kubectl merges as its tags say.
	GoType reflect.Type
	// Components are the fields of the spec that each have a template, for a kind whose set of templates can change.
	Components []berth.Component
	// Makes are the kinds between the object and its pods, each before those that are made of it.
	Makes []object.Kind
	// Update is set for a kind whose own controller replaces its pods.
	Update *Update
	// Batch is set for a kind whose pods run to completion.
	Batch *Batch
	// Controller is set for a kind whose controller labels its pods group by group.
	Controller *Controller
	// NamesRevisions says that a template's own name becomes its revision's, and so cannot be used twice.
	NamesRevisions bool
	// serves says that the pods are there to serve, and hasGroups that they can work in groups.
	serves, hasGroups bool
	// HasPresets says that other objects may add to the templates, or add more, so that a pod spec may be left out.
	HasPresets bool
	// hasModels says that a model may stand in for a pod's first container.
	hasModels bool
	// addedClaims returns the names of the volume claims that the controller gives a template's pods. One that it has yet to make is "". It may be nil.
	addedClaims func(t Template) []string
	// OwnFields are those that stand beside the pod's, in a template's spec.
	OwnFields []string
	// shape returns a template's Shape.
	shape func(t Template) Shape
	// templates finds the pod templates.
	templates func(w *Workload, options berth.Options) []Template
	// place finds the field that a builder's input is read from, for errors to name.
	place func(t Template, input check.Input) (object.Node, bool)
	// stockDefaults removes from a shape the values that the kind's webhooks fill in, and otherDefaults
	// from a stored one whatever else they have made of the desired one. See [Template.Digests].
	stockDefaults func(shape Shape)
	otherDefaults func(own, stored Shape)

	// Most kinds leave the rest unset.

	// whyNotUpdated is the error for a serving kind that cannot be rolled out.
	whyNotUpdated string
	// timeoutField is the one beside the pod's that has the longest time for a request.
	timeoutField string
	// passedOn are the fields of a template that reach the object made of it unchanged, if not all do.
	passedOn []string
	// Each of these serves the method of [Template] that has its name.
	steering, notOnPods, besidePods func(t Template) []object.Node
	sameBounds                      func(own, live Template) bool
	progressDeadline                func(t Template, ofKnative string) (_ time.Duration, cure string)
	lastingLabels                   func(t Template) map[string]string
}

// Workload is an object being read or edited.
type Workload struct {
	*object.Doc
	Kind *Kind
	// Live is nil if the cluster is not known to have the object.
	Live      *object.Doc
	Templates []Template
	// Unseen are references to objects that may change the pods, and that the templates do not show.
	Unseen  []object.Node
	related *Catalog
}

// Open reads an object of one of the kinds, and refuses any other by name. done says what the kinds can be, such as "tuned".
func Open(obj runtime.Object, kinds []*Kind, done string, options berth.Options) (*Workload, error) {
	return OpenAt(nil, obj, kinds, done, options)
}

// OpenAt is Open for one of several objects of a call. root is its place among them, where its paths start.
func OpenAt(root *field.Path, obj runtime.Object, kinds []*Kind, done string, options berth.Options) (*Workload, error) {
	kind, err := kindAt(root, object.Behind(obj), kinds, done)
	if err != nil {
		return nil, err
	}
	return kind.openAt(root, obj, options)
}

// Open reads an object of the kind, and its live form.
func (k *Kind) Open(obj runtime.Object, options berth.Options) (*Workload, error) {
	return k.openAt(nil, obj, options)
}

func (k *Kind) openAt(root *field.Path, obj runtime.Object, options berth.Options) (*Workload, error) {
	w := &Workload{Doc: object.Open(&check.Report{Root: root}, obj, k.Kind, nil), Kind: k}
	if !object.IsNil(options.Live) {
		w.Live = object.Open(w.Report, options.Live, k.Kind, w.PathOf("live"))
	}
	if err := w.Err(); err != nil {
		return nil, err
	}
	if w.Live != nil {
		if w.Live.Name() != w.Name() {
			w.Live.Field("metadata", "name").Reject("must be the same service, " + w.Name())
		}
		// A manifest often leaves its namespace to the client.
		if own, stored := w.Namespace(), w.Live.Namespace(); own != "" && stored != "" && own != stored {
			w.Live.Field("metadata", "namespace").Reject("must be the service's own, " + own)
		}
	}
	w.Read(options)
	return w, w.Err()
}

// Read finds the templates anew.
func (w *Workload) Read(options berth.Options) {
	w.Unseen, w.related = nil, CatalogOf(options.Related)
	w.Templates = w.Kind.templates(w, options)
	for i := range w.Templates {
		w.Templates[i].Kind = w.Kind
		if !w.Kind.HasPresets {
			w.Templates[i].Spec.Require("")
		}
	}
}

// Find returns the template with a role, or records under the caller's path that there is none.
func (w *Workload) Find(role string, path *field.Path) (_ Template, found bool) {
	var roles []string
	for _, t := range w.Templates {
		if t.Role == role {
			return t, true
		}
		roles = append(roles, t.Role)
	}
	w.Fail(field.NotSupported(path, role, roles))
	return Template{}, false
}

// Choose returns the templates that the roles name, by their own or by their group's, or all if there are no roles.
func (w *Workload) Choose(roles []string) []Template {
	if len(roles) == 0 {
		return w.Templates
	}
	wanted, known := sets.New(roles...), sets.New[string]()
	var chosen []Template
	for _, t := range w.Templates {
		names := []string{t.Role}
		if t.Group != nil && t.Group.Name != "" {
			names = append(names, t.Group.Name)
		}
		known.Insert(names...)
		if wanted.HasAny(names...) {
			chosen = append(chosen, t)
		}
	}
	for i, role := range roles {
		if !known.Has(role) {
			w.Fail(field.NotSupported(w.PathOf("options", "Roles").Index(i), role, sets.List(known)))
		}
	}
	return chosen
}
