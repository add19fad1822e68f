// Package observe turns listed objects into facts: a [rollout.State] for each of a
// service's templates, and what a backend must know to carry out a step. It decides nothing.
package observe

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/hidden"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/sidecar"
)

// Options is isvcrollout's, which has all that ksvcrollout's has.
type Options struct {
	Now             time.Time
	Capacity        corev1.ResourceList
	Cluster         sidecar.Cluster
	Replaces        string
	NewPercent      int
	TrueBounds      bool
	Costs           map[berth.Component]corev1.ResourceList
	DefaultMode     berth.Mode
	ReadRoom        bool
	Snapshot        gang.Snapshot
	NodesCanBeAdded bool
}

// Service is one look at one service.
type Service struct {
	Options
	Policy                      rollout.Policy
	BehindRouter, RouterPending bool
	// Desired collects the problems and findings.
	Desired *workload.Workload
	// Live is nil if the cluster lacks the service, and Replaced if it lacks the one to replace.
	Live, Replaced *object.Doc
	Components     []*Component
	// SharedChange says that labels or annotations change which all components inherit, so that one write starts them all.
	SharedChange bool
	// Unwanted are the components that only the live service has.
	Unwanted []berth.Component

	knative hidden.Knative
	seen    *objects
	// snapshot is nil if the nodes are not known.
	snapshot *fit.Snapshot
	// fellows are all services of the rollout, and claims those of other rollouts.
	fellows []*Service
	claims  []Claim
	// compared is Live without the labels and annotations that stay although the desired service lacks them.
	compared *object.Doc
}

// Component is one template of the desired service, and what the cluster has of it.
type Component struct {
	*Service
	workload.Template
	Goal  rollout.Goal
	State rollout.State
	// Stored is the template in the live service, or nil.
	Stored *workload.Template
	// Written says that it is the desired one, but for its bounds. If not, Stamp is the mark to write it with.
	Written bool
	Stamp   string
	// SharedPods is what it starts with when a SharedChange writes it along with another.
	SharedPods int
	// Route and Revisions are for Serverless pods, and Deployment, which may be nil, for the others.
	Route      Route
	Revisions  []*Revision
	Deployment *object.Doc

	pod newPod
	// workers is the template that follows this one, if its pods lead groups.
	workers *Component
	// podsOf has its pods by revision, but for a Deployment's outgoing ones.
	podsOf   map[string][]*corev1.Pod
	outgoing []*corev1.Pod
	// rivals are the pods that the other components will add, and movers those that they will replace with another shape.
	rivals, movers []fit.Rival
	digest         string
	likeness       workload.Likeness
	sameBounds     bool
	// wasStamped says that the desired template came with a rollout's stamp.
	wasStamped bool
	// isEarlier says that it is the one which an unfinished update by partition has recorded as its way back.
	isEarlier bool
	revisions map[string]*Revision
}

// Look reads the desired services and the listed objects.
func Look(call Call, lists []runtime.Object) ([]*Service, error) {
	desired, err := call.Open()
	if err != nil {
		return nil, err
	}
	services := make([]*Service, len(desired))
	for i, w := range desired {
		options := call.Members[i].Options
		s := &Service{Options: options, Policy: call.Policy, BehindRouter: call.BehindRouter, RouterPending: call.RouterPending, Desired: w, knative: hidden.Of(options.Cluster), fellows: services, claims: call.Rivals}
		s.seen = sortOut(w.Doc, lists, i == 0 && options.ReadRoom && hidden.Of(options.Snapshot) == nil)
		s.Live, s.Replaced, services[i] = s.seen.docs[w.Kind.Kind][w.Name()], s.seen.docs[w.Kind.Kind][s.Replaces], s
	}
	share := func(s *Service) {
		if s == services[0] {
			shareRoom(ComponentsOf(services))
		}
	}
	// Each phase needs the one before to have found no problem.
	for _, phase := range []func(*Service){(*Service).checkOptions, (*Service).readNodes, (*Service).findComponents, (*Service).checkTuning, (*Service).observeComponents, share, (*Service).reviewComponents} {
		for _, s := range services {
			phase(s)
		}
		if _, err := call.Report(services); err != nil {
			return nil, err
		}
	}
	return services, nil
}

// ComponentsOf returns those of all services, in order.
func ComponentsOf(services []*Service) (all []*Component) {
	for _, s := range services {
		all = append(all, s.Components...)
	}
	return all
}

func (s *Service) findComponents() {
	mode, hasRuntime := s.modeInForce(), s.sizeWorkers()
	for _, t := range s.Desired.Templates {
		t.Mode = mode
		c := &Component{Service: s, Template: t, SharedPods: 1, wasStamped: t.Annotation(record.Goal).Exists()}
		t.Disown()
		c.digest, c.Goal.Policy, c.State.Now, c.State.Headroom = t.Digest(), s.Policy, s.Now, check.MaxReplicas
		if stored, ok := t.Within(s.Live); ok {
			c.Stored = &stored
		}
		if c.checkPod(); c.IsMultiNode() {
			c.pod.runtimeUnknown, c.pod.noRuntime = !hasRuntime, !hasRuntime && t.Leads && s.seen.listed[workload.ServingRuntime] && s.seen.listed[workload.ClusterServingRuntime]
		}
		if t.Follows {
			s.Components[len(s.Components)-1].workers = c
			continue
		}
		c.checkTemplate()
		s.Components = append(s.Components, c)
	}
	s.findSharedChanges()
}

func (s *Service) observeComponents() {
	for _, c := range s.Components {
		if c.measure(); c.Group != nil {
			c.measureGroup()
		}
		if !c.ByDeployment() {
			c.readRevisions()
		}
		c.compare()
	}
	// Dropping a label that someone has added to the live service makes a revision too.
	if s.SharedChange && slices.ContainsFunc(s.Components, func(c *Component) bool { return !c.Written }) {
		for _, c := range s.Components {
			c.Written = c.Written && c.likeness == workload.Same
		}
	}
	objects := s.objectsToMake()
	for _, c := range s.Components {
		for _, part := range c.Parts() {
			part.Written = c.Written
			part.checkAdmission()
		}
		if !c.IsRaw() {
			c.findTarget()
		} else if c.Written {
			c.Goal.Revision = c.nameIn(c.Desired.Name())
		}
		c.Goal.Objects = objects
	}
	s.reviewReads()
	s.reviewCapacity()
	s.reviewUnwanted()
	s.reviewApply()
	if !s.observeStates(true) {
		s.observeStates(false)
	}
}

func (s *Service) reviewComponents() {
	for _, c := range s.Components {
		if !c.IsRaw() {
			c.review()
		} else if c.IsMultiNode() {
			c.reviewMultiNode()
		}
	}
}

// observeStates fills in the states. If whole, a SharedChange is to start each component at its minimum, and the result says whether that fits.
func (s *Service) observeStates(whole bool) (fits bool) {
	for _, c := range s.Components {
		if c.SharedPods = 1; whole && !c.IsRaw() {
			c.SharedPods = max(c.Goal.MinReplicas, 1)
		}
	}
	fits = true
	for _, c := range s.Components {
		c.observeRoom(whole)
		if c.ByDeployment() {
			c.observeDeployment()
		} else {
			c.observeRevisions()
		}
		c.chargeClaims()
		c.observeCauses()
		fits = fits && (!s.SharedChange || c.Written || !c.IsRaw() && c.firstPods() >= c.SharedPods)
	}
	return fits
}

// ByDeployment reports whether the pods are replaced in place, by a Deployment's controller or the like.
func (c *Component) ByDeployment() bool { return c.IsRaw() && !c.BehindRouter }

// IsAside reports whether the component has a ceiling only because another is rolling.
func (c *Component) IsAside() bool {
	return slices.ContainsFunc(c.Revisions, func(r *Revision) bool { return r.Original.Aside && r.Percent == 100 })
}

// Begun reports whether anything has been written for the component.
func (c *Component) Begun() bool {
	return c.Written || c.State.Partition != nil && c.State.Partition.Back || slices.ContainsFunc(c.Revisions, func(r *Revision) bool { return r.Staged && !r.Original.Aside || r.Finalizer && r.Percent > 0 })
}

func (c *Component) pods() []*corev1.Pod { return c.podsIn(c.Desired.Name()) }

// podsIn returns the component's pods, with its workers', in the named service.
func (c *Component) podsIn(service string) []*corev1.Pod {
	if c.Kind.OwnerLabel != "" {
		return c.seen.podsWith(c.Selector(service))
	}
	return slices.DeleteFunc(c.seen.podsWith(nil), func(pod *corev1.Pod) bool { return !c.Kind.Update.Owns(service, pod) })
}

// nameIn stands for the component in the named service, where it has no revision to name.
func (c *Component) nameIn(service string) string {
	if c.IsPlain() {
		return service
	}
	return service + "-" + c.Role
}

// Abandoned returns the revisions that the outage's finalizer still holds, if the service has been deleted.
func Abandoned(kind *workload.Kind, service *object.Doc, lists []runtime.Object) []*object.Doc {
	service.Field("metadata", "name").Require("")
	service.Field("metadata", "namespace").Require("")
	seen := sortOut(service, lists, false)
	return slices.DeleteFunc(seen.labelled(workload.Revision, map[string]string{kind.OwnerLabel: service.Name()}), func(revision *object.Doc) bool {
		return !hasFinalizer(revision) || !isGone(seen.docs[kind.Kind][service.Name()])
	})
}

func hasFinalizer(doc *object.Doc) bool {
	return slices.Contains(object.Get[[]string](doc.Field("metadata", "finalizers")), record.Outage)
}
