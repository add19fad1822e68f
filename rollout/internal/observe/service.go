// Package observe turns listed objects into facts: a [engine.State] for each of a
// service's templates, and what a backend must know to carry out a step. It decides nothing.
package observe

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

// Options is what a service's look needs beside the objects. Package update describes the fields.
type Options struct {
	Now        time.Time
	Capacity   corev1.ResourceList
	Cluster    berth.Cluster
	Replaces   string
	NewPercent int
	Costs      map[berth.Component]corev1.ResourceList
	SkipRoom   bool
	Snapshot   snapshot.Snapshot
}

// hostsSnapshot returns the one that the host keeps, or nil.
func (o *Options) hostsSnapshot() *snapshot.Snapshot {
	if o.Snapshot.Keys() == nil {
		return nil
	}
	return &o.Snapshot
}

// Service is one look at one service.
type Service struct {
	Options
	Policy                      rollout.Policy
	BehindRouter, RouterPending bool
	// Manifest is the caller's object. Desired is what kubectl apply of it would make of the live one, and collects the problems and findings.
	Manifest *object.Doc
	Desired  *workload.Workload
	// Final is what the service is to be at the end: Desired, or after an abort what it goes back to.
	Final *object.Doc
	// LastApplied is what the manifest removes from the live service by not naming it.
	LastApplied *object.Doc
	// Previous is the way back, and zero without one. Lease may be nil, or have one that is out of date.
	Previous Previous
	Lease    *object.Doc
	// Unasked says that an abort follows from a failure, and not from a request.
	Unasked bool
	// Live is nil if the cluster lacks the service, and Replaced if it lacks the one to replace.
	Live, Replaced *object.Doc
	Components     []*Component
	// SharedChange says that labels or annotations change which all components inherit, so that one write starts them all.
	SharedChange bool
	// Unwanted are the components that the live service has, and is not to end with.
	Unwanted []berth.Component

	cluster *predict.Cluster
	seen    *objects
	// snapshot is nil if the nodes are not known.
	snapshot *snapshot.Snapshot
	// fellows are all services of the rollout, and claims those of other rollouts.
	fellows []*Service
	claims  []Claim
	mode    berth.Mode
	// templates are the manifest's, and goal has the digests of the desired ones.
	templates []workload.Template
	goal      string
	// unsteered is Live without a rollout's steering. earlier is the service in Previous, and answer that of a dry run. Both may be nil.
	unsteered, earlier, answer *object.Doc
	withoutLeases, retries     bool
}

// Component is one template of the desired service, and what the cluster has of it.
type Component struct {
	*Service
	workload.Template
	Goal  engine.Goal
	State engine.State
	// Stored is the template in the live service, or nil.
	Stored *workload.Template
	// Written says that it is the desired one. If not, Stamp is the mark to write it with.
	Written bool
	Stamp   string
	// Assumed says that Written rests on a guess at what the cluster has done to our write.
	Assumed bool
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
	rivals, movers []turnover.Rival
	digest         string
	likeness       workload.Likeness
	// keepsHeldBounds says that it counts as written, although it has the bounds with which an earlier release started the revision.
	keepsHeldBounds bool
	// isEarlier says that the desired template is the one of the way back.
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
		if options.hostsSnapshot() == nil && !options.Snapshot.IsZero() {
			w.Fail(field.Required(field.NewPath("options", "Snapshot"), "must come from NewSnapshot"))
		}
		cluster, err := predict.ClusterOf(&options.Cluster)
		if err != nil {
			return nil, err
		}
		s := &Service{Options: options, Policy: call.Policy, BehindRouter: call.BehindRouter, RouterPending: call.RouterPending, Desired: w, cluster: cluster, fellows: services, claims: call.Rivals}
		s.Unasked, s.retries, s.withoutLeases, s.answer = call.Unasked, call.Retries, call.WithoutLeases, answerFor(w, call.Answers)
		s.seen = sortOut(w.Doc, lists, i == 0 && !options.SkipRoom && options.hostsSnapshot() == nil)
		s.Live, s.Replaced, services[i] = s.seen.docs[w.Kind.Kind][w.Name()], s.seen.docs[w.Kind.Kind][s.Replaces], s
		if s.Live != nil && w.Kind == workload.KnativeService {
			s.Live.Field("spec", "template").Require("every stored Service has one")
		}
	}
	share := func(s *Service) {
		if s == services[0] {
			shareRoom(ComponentsOf(services))
		}
	}
	// Each phase needs the one before to have found no problem.
	for _, phase := range []func(*Service){
		(*Service).checkOptions, (*Service).merge, (*Service).readNodes, (*Service).findComponents, (*Service).observeComponents, share, (*Service).reviewComponents,
	} {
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
	hasRuntime := s.sizeWorkers()
	var digests []string
	for _, t := range s.Desired.Templates {
		t.Mode = s.mode
		c := &Component{Service: s, Template: t}
		c.Goal.Policy, c.State.Now, c.State.Headroom = s.Policy, s.Now, check.MaxReplicas
		c.digest = c.inManifest().Digest()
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
		s.Components, digests = append(s.Components, c), append(digests, c.digest)
	}
	s.goal = strings.Join(digests, ",")
	s.findSharedChanges()
}

// inManifest returns the template as the manifest has it. A component that someone else has added is as it is desired.
func (c *Component) inManifest() workload.Template {
	if at := slices.IndexFunc(c.templates, func(t workload.Template) bool { return t.Role == c.Role }); at >= 0 {
		return c.templates[at]
	}
	return c.Template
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
	// Restoring a label that someone has changed on the live service makes a revision too.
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
		c.findWayBack()
		c.Goal.Objects = objects
	}
	s.findFinal()
	s.reviewReads()
	s.reviewCapacity()
	s.reviewApply()
	for _, c := range s.Components {
		c.observeRoom()
		if c.ByDeployment() {
			c.observeDeployment()
		} else {
			c.observeRevisions()
		}
		c.chargeClaims()
		c.observeCauses()
	}
}

func (s *Service) reviewComponents() {
	for _, c := range s.Components {
		if !c.IsRaw() {
			c.review()
		} else if c.ByDeployment() {
			c.reviewInPlace()
		}
	}
}

// ByDeployment reports whether the pods are replaced in place, by a Deployment's controller or the like.
func (c *Component) ByDeployment() bool { return c.IsRaw() && !c.BehindRouter }

// IsAside reports whether the component has a ceiling only because another is rolling.
func (c *Component) IsAside() bool {
	return slices.ContainsFunc(c.Revisions, func(r *Revision) bool { return r.Original.Aside && r.Percent == 100 })
}

// Begun reports whether anything has been written for the component.
func (c *Component) Begun() bool {
	return c.Written || c.State.Back || slices.ContainsFunc(c.Revisions, func(r *Revision) bool {
		return r.Staged && !r.Original.Aside || r.IsStopped() && r.Percent > 0
	})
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
