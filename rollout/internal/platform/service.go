package platform

import (
	"cmp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/apply"
	"github.com/berth/berth/rollout/internal/cause"
	"github.com/berth/berth/rollout/internal/listed"
	"github.com/berth/berth/rollout/internal/room"
)

// Service is one look at one service.
type Service struct {
	Options
	*apply.Merge
	Policy                      rollout.Policy
	BehindRouter, RouterPending bool
	// Unasked says that an abort follows from a failure, and not from a request.
	Unasked bool
	// Replaced is nil if the cluster lacks the service to replace.
	Replaced   *object.Doc
	Components []*Component
	// SharedChange says that labels or annotations change which all components inherit, so that one write starts them all.
	SharedChange bool
	// Unwanted are the components that the live service has, and is not to end with.
	Unwanted []berth.Component

	call    *Call
	cluster *predict.Cluster
	seen    *listed.Objects
	// snapshot is nil if the nodes are not known.
	snapshot *snapshot.Snapshot
	mode     berth.Mode
	// replacesItself says that Replaces was the service's own name.
	replacesItself bool
	// isSteered says that checkStaging has refused it.
	isSteered bool
	events    cause.Events
	// Stall is that of the whole rollout, or nil.
	Stall *rollout.Stall
}

// Look reads the desired services and the listed objects. Each component's room is as if it were the only one to move.
func Look(call Call, lists []runtime.Object) ([]*Service, error) {
	desired, err := call.Open()
	if err != nil {
		return nil, err
	}
	services := make([]*Service, len(desired))
	for i, w := range desired {
		if services[i], err = newService(&call, i, w, lists); err != nil {
			return nil, err
		}
	}
	// Each phase needs the one before to have found no problem.
	for _, phase := range []func(*Service){
		(*Service).checkOptions,
		(*Service).merge,
		func(s *Service) { s.readNodes(services[0]) },
		(*Service).findComponents,
		(*Service).checkStaging,
		func(s *Service) { s.observe(services) },
	} {
		for _, s := range services {
			phase(s)
		}
		if _, err := Report(services); err != nil && call.OneWrite && services[0].isSteered {
			return nil, SteeredError{err}
		} else if err != nil {
			return nil, err
		}
	}
	watch(services)
	return services, nil
}

// Review refuses or reports what would fight the rollout. It comes once the room has been shared.
func Review(services []*Service) error {
	for _, c := range ComponentsOf(services) {
		c.platform.review()
	}
	_, err := Report(services)
	return err
}

// ComponentsOf returns those of all services, in order.
func ComponentsOf(services []*Service) (all []*Component) {
	for _, s := range services {
		all = append(all, s.Components...)
	}
	return all
}

func newService(call *Call, member int, w *workload.Workload, lists []runtime.Object) (_ *Service, err error) {
	s := &Service{Options: call.Members[member].Options, call: call}
	s.Policy, s.Unasked = call.Policy, call.Unasked
	s.BehindRouter, s.RouterPending = call.BehindRouter, call.RouterPending
	if s.cluster, err = predict.ClusterOf(&s.Cluster); err != nil {
		return nil, err
	}
	readsNodes := member == 0 && !s.SkipRoom && s.hostsSnapshot() == nil
	s.seen = listed.Sort(w.Doc, lists, readsNodes)
	s.events = cause.EventsIn(s.seen)
	s.Merge = &apply.Merge{Desired: w, Live: s.seen.Named(w.Kind.Kind, w.Name())}
	// A service that has been undeployed may come back under its name.
	if s.Replaces == w.Name() {
		s.Replaces, s.replacesItself = "", true
	}
	s.Replaced = s.seen.Named(w.Kind.Kind, s.Replaces)
	return s, nil
}

func (s *Service) checkOptions() {
	w, replaces := s.Desired, s.Desired.PathOf("options", "Replaces")
	if s.hostsSnapshot() == nil && !s.Snapshot.IsZero() {
		w.Fail(field.Required(w.PathOf("options", "Snapshot"), "must come from NewSnapshot"))
	}
	s.checkStoredKnative()
	checkNamespace(w)
	w.Fail(check.Range(w.PathOf("options", "NewPercent").String(), s.NewPercent, 0, 100)...)
	if !s.BehindRouter && s.NewPercent > 0 {
		w.Fail(field.Required(replaces, "NewPercent is the traffic between two services"))
	}
}

func (s *Service) merge() {
	s.mode = s.modeInForce()
	applier := s.call.Applier
	if s.call.OneWrite {
		applier = apply.WriterOf(s.Live)
	}
	s.Merge = apply.New(apply.Input{
		Manifest:         s.Desired,
		Mode:             s.mode,
		Live:             s.Live,
		Lease:            s.seen.Named(workload.Lease, apply.PreviousName(s.Desired)),
		Answer:           answerFor(s.Desired, s.call.Answers),
		Applier:          applier,
		InPlace:          !s.BehindRouter,
		SteeredByRelease: s.wasSteeredByRelease,
	})
	// The live strategy may be one that was prepared for an earlier update, and so is no consent to its dip.
	if s.call.OneWrite && s.Live != nil && s.Desired.Err() == nil {
		for _, t := range s.Desired.Templates {
			t.Strategy().Take(s.Manifest)
		}
	}
}

// readNodes takes the snapshot of the rollout's first service or the host's, or makes one of the lists.
func (s *Service) readNodes(first *Service) {
	s.snapshot = cmp.Or(first.snapshot, s.hostsSnapshot())
	if s.snapshot == nil && !s.SkipRoom {
		s.snapshot = s.seen.Snapshot()
	}
	if s.snapshot != nil {
		s.snapshot = s.seen.Completed(*s.snapshot)
	}
	s.seen.SetStuckAside(s.snapshot, s.Now)
}

func (s *Service) findComponents() {
	sizedByRuntime := s.sizeWorkers()
	var digests []string
	for _, t := range s.Desired.Templates {
		c := s.newComponent(t)
		c.sizedByRuntime = sizedByRuntime
		if t.Follows {
			s.Components[len(s.Components)-1].workers = c
			continue
		}
		s.Components = append(s.Components, c)
		digests = append(digests, c.digest)
	}
	s.Digests = strings.Join(digests, ",")
	s.findSharedChanges()
}

func (s *Service) checkStaging() {
	for _, c := range s.Components {
		c.maker.check()
	}
	s.isSteered = s.Desired.Err() != nil
}

// observe fills each component's Goal, State and Standing.
func (s *Service) observe(all []*Service) {
	for _, c := range s.Components {
		c.predictPods()
		c.platform.compare()
	}
	// Restoring a label that someone has changed on the live service makes a revision too.
	if s.SharedChange && s.hasUnwritten() {
		for _, c := range s.Components {
			c.Written = c.Written && c.likeness == workload.Same
		}
	}
	objects := s.objectsToMake()
	for _, c := range s.Components {
		c.checkAdmission()
		c.platform.findTarget()
		c.Goal.Objects = objects
	}
	if s.Policy.Aborts() && s.Live != nil && !s.BehindRouter && len(s.Components) > 0 {
		s.Final = s.Components[0].platform.afterAbort()
	}
	s.reviewReads()
	s.reviewCapacity()
	s.reviewApply()

	for _, c := range s.Components {
		c.Room = room.New(c.roomFacts(all), &c.Goal, &c.State)
	}
	for _, c := range s.Components {
		c.leaveRoomForOthers()
		c.State.Stuck = cause.Stuck(c.seen.Stuck(c.runs))
		c.Standing = c.platform.observe()
		c.Room.ChargeClaims()
	}
}

func (s *Service) hasUnwritten() bool {
	return slices.ContainsFunc(s.Components, func(c *Component) bool { return !c.Written })
}

// KeepsRecord reports whether a way back can be kept.
func (s *Service) KeepsRecord() bool {
	return s.seen.Has(workload.Lease) && !s.call.WithoutLeases && !s.BehindRouter
}

// SinceWrite returns how long ago the live service was last written to, its status aside, and whether that is known.
func (s *Service) SinceWrite() (_ time.Duration, known bool) {
	last := s.lastWrite()
	return s.Now.Sub(last), !s.Now.IsZero() && !last.IsZero()
}

func (s *Service) lastWrite() (last time.Time) {
	for _, entry := range s.Live.Field("metadata", "managedFields").Items() {
		if at := object.Get[metav1.Time](entry.Field("time")); entry.Field("subresource").Text() == "" && at.After(last) {
			last = at.Time
		}
	}
	return last
}
