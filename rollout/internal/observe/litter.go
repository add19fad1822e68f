package observe

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// Finalized returns the revisions that have the finalizer which an earlier release used for an outage.
func (s *Service) Finalized() (revisions []*object.Doc) {
	for _, name := range namesOf(s.Desired, s.Replaces) {
		revisions = append(revisions, finalizedOf(s.seen, s.Desired.Kind, name)...)
	}
	return revisions
}

func finalizedOf(seen *objects, kind *workload.Kind, service string) []*object.Doc {
	return slices.DeleteFunc(seen.labelled(workload.Revision, map[string]string{kind.OwnerLabel: service}), func(revision *object.Doc) bool {
		return !slices.Contains(object.Get[[]string](revision.Field("metadata", "finalizers")), record.Outage)
	})
}

// Placeholder is the record on a Deployment that stands in for that of a revision which is yet to come.
type Placeholder struct {
	// After is the service's generation before the write that makes the revision.
	After int `json:"after"`
}

// Strays returns the placeholders for revisions that are not to come.
func (c *Component) Strays() []*object.Doc {
	if isGone(c.Live) {
		return c.placeholders()
	} else if c.Goal.Revision == awaitedName {
		return nil
	}
	return slices.DeleteFunc(c.placeholders(), func(placeholder *object.Doc) bool {
		hasRevision := c.seen.docs[workload.Revision][placeholder.Labels().Key(record.Parked).Text()] != nil
		writesSince := c.Generation() - record.At[Placeholder](placeholder.Annotations().Key(record.Parked)).After
		// A template that a webhook has changed does not count as written until its revision is there.
		justWritten := writesSince == 1 && c.Stored != nil && c.hasOurStamp() && !c.Policy.Aborts()
		return hasRevision || writesSince <= 0 || justWritten
	})
}

// IsParked reports whether the revision of the desired spec has a placeholder.
func (c *Component) IsParked() bool {
	target := c.Revision(c.Goal.Revision)
	return target != nil && target.Parked && !c.Policy.Aborts()
}

// Generation returns that of the live service, or 0 if there is none.
func (s *Service) Generation() int {
	if s.Live == nil {
		return 0
	}
	return s.Live.Field("metadata", "generation").Int(0)
}

func (c *Component) placeholders() []*object.Doc {
	if c.IsRaw() {
		return nil
	}
	return slices.DeleteFunc(c.seen.labelled(workload.Deployment.Kind, c.Selector(c.Desired.Name())), func(deployment *object.Doc) bool {
		return !deployment.Labels().Key(record.Parked).Exists() || isGone(deployment)
	})
}

// Dropped is a component that has left the spec of an InferenceService. KServe leaves its pods running.
type Dropped struct {
	Role berth.Component
	// Runners are its Knative Service or its Deployment, unless that is deleted.
	Runners []*object.Doc
	HasPods bool
}

// Dropped returns the first such component of which something is left.
func (s *Service) Dropped() (_ Dropped, found bool) {
	if !s.OnKServe() || s.Live == nil {
		return Dropped{}, false
	}
	kind := knativeKind
	if s.mode == berth.RawDeployment {
		kind = workload.Deployment.Kind
	}
	for _, role := range roles {
		if s.Live.Field("spec", string(role)).Exists() || s.Final.Field("spec", string(role)).Exists() {
			continue
		}
		selector := workload.Template{Kind: workload.InferenceService, Role: string(role)}.Selector(s.Desired.Name())
		dropped := Dropped{role, slices.DeleteFunc(s.seen.labelled(kind, selector), isGone), len(s.seen.podsWith(selector)) > 0}
		if len(dropped.Runners) > 0 || dropped.HasPods {
			return dropped, true
		}
	}
	return Dropped{}, false
}

// SinceWrite returns how long ago the live service was last written to, its status aside, and whether that is known.
func (s *Service) SinceWrite() (_ time.Duration, known bool) {
	var last time.Time
	for _, entry := range s.Live.Field("metadata", "managedFields").Items() {
		if at := object.Get[metav1.Time](entry.Field("time")); entry.Field("subresource").Text() == "" && at.After(last) {
			last = at.Time
		}
	}
	return s.Now.Sub(last), !s.Now.IsZero() && !last.IsZero()
}
