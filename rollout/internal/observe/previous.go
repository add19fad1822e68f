package observe

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/engine"
)

// Previous is the way back: what a service was before an unfinished rollout began. It is kept on a Lease of its own. The
// service's annotations would do no good, since KServe passes them on to the pods, and other controllers to their revisions.
type Previous struct {
	// Goal has the digests of the templates that are being rolled out.
	Goal string `json:"goal"`
	// Applied has a digest of each last-applied annotation that the service has had since. With any other, someone else has taken over.
	Applied []string `json:"applied,omitempty"`
	// Packed is the service as gzipped JSON, since annotations hold no more than a large manifest.
	Packed []byte `json:"packed,omitempty"`
	// Revisions names the Knative revision that served, for each component.
	Revisions map[string]string `json:"revisions,omitempty"`
	// Broken says that the service did not serve on its template, so that going back would be of no use.
	Broken bool `json:"broken,omitempty"`
	// Object has the spec, the labels and the annotations, in a record that an earlier release kept on the workload.
	Object json.RawMessage `json:"object,omitempty"`
}

// maxUnpacked is more than the API server stores of one object.
const maxUnpacked = 4 << 20

// PreviousName returns that of the Lease which has a service's way back.
func PreviousName(w *workload.Workload) string {
	name := "berth-previous." + strings.ToLower(w.Kind.Name) + "." + w.Name()
	if len(name) > validation.DNS1123SubdomainMaxLength {
		return "berth-previous." + record.Digest(name)
	}
	return name
}

// readPrevious finds the way back, if the live service is still as a rollout left it.
func (s *Service) readPrevious() {
	if s.BehindRouter {
		return
	}
	if s.Lease = s.seen.docs[workload.Lease][PreviousName(s.Desired)]; s.Lease != nil {
		previous := record.At[Previous](s.Lease.Annotations().Key(record.Previous))
		sameService := slices.ContainsFunc(s.Lease.Field("metadata", "ownerReferences").Items(), func(owner object.Node) bool {
			return owner.Field("uid").Text() == s.Live.Field("metadata", "uid").Text()
		})
		if sameService && slices.Contains(previous.Applied, s.AppliedDigest(s.Live)) {
			s.Previous, s.earlier = previous, object.FromJSON(new(check.Report), s.Live.Kind, unpack(previous.Packed))
			return
		}
	}
	s.readReleasedPrevious()
}

func (s *Service) readReleasedPrevious() {
	previous := record.At[Previous](s.Live.Annotations().Key(record.Previous))
	parts := object.FromJSON(new(check.Report), s.Live.Kind, previous.Object)
	if parts == nil {
		return
	}
	s.Previous, s.earlier = Previous{Goal: previous.Goal}, s.Live.Unstored()
	for _, place := range []object.Node{s.earlier.Field("spec"), s.earlier.Labels(), s.earlier.Annotations()} {
		place.Take(parts)
	}
	s.earlier.Annotations().Key(workload.LastApplied).Take(s.Live)
}

// AppliedDigest returns a fingerprint of an object's last-applied annotation, whatever steering that lists.
func (s *Service) AppliedDigest(doc *object.Doc) string {
	applied := AppliedIn(doc)
	if applied == nil {
		return ""
	}
	for _, place := range s.SteeringIn(applied) {
		place.Delete()
	}
	s.unstamp(applied)
	return record.DigestOfJSON(applied.JSON())
}

// HasRecord reports whether the way back is that of this very rollout.
func (s *Service) HasRecord() bool { return s.earlier != nil && s.Previous.Goal == s.goal }

// KeepsRecord reports whether a way back can be kept.
func (s *Service) KeepsRecord() bool {
	return s.seen.listed[workload.Lease] && !s.withoutLeases && !s.BehindRouter
}

// ToRecord returns the way back as it must be before the live service is changed into the draft.
// That of an unfinished rollout of another version stays, since it has the last version that was whole.
func (s *Service) ToRecord(draft *object.Doc) Previous {
	previous := s.Previous
	isWhole := !slices.ContainsFunc(s.Components, func(c *Component) bool { return !c.isWholeNow() })
	switch {
	case s.earlier == nil, isWhole && (!s.HasRecord() || s.wasEditedSince()):
		previous = s.present()
	case previous.Packed == nil:
		previous.Packed = pack(s.earlier.JSON())
	}
	previous.Goal, previous.Applied = s.goal, slices.Clone(previous.Applied)
	for _, digest := range []string{s.AppliedDigest(s.Live), s.AppliedDigest(draft)} {
		if !slices.Contains(previous.Applied, digest) {
			previous.Applied = append(previous.Applied, digest)
		}
	}
	return previous
}

// wasEditedSince reports whether a live template is neither the rollout's nor the earlier one, as after kubectl set image.
func (s *Service) wasEditedSince() bool {
	return !s.Policy.Aborts() && slices.ContainsFunc(s.Components, func(c *Component) bool {
		earlier, existed := c.Within(s.earlier)
		if c.Stored == nil || c.Written || !existed {
			return false
		}
		likeness, _ := c.forComparing(earlier).Compare(c.forComparing(*c.Stored))
		return likeness != workload.Same
	})
}

// present returns the live service as a way back.
func (s *Service) present() (now Previous) {
	service := s.unsteered.Fork()
	service.Annotations().Key(record.Previous).Delete()
	if AppliedIn(s.Live) != nil {
		NoteApplied(service, s.LastApplied)
	}
	now.Packed = pack(service.JSON())
	for _, c := range s.Components {
		if at := slices.IndexFunc(c.Revisions, func(r *Revision) bool { return r.Percent > 0 }); at >= 0 {
			slab.Put(&now.Revisions, c.Role, c.Revisions[at].Name)
		}
		now.Broken = now.Broken || c.ByDeployment() && c.Stored != nil && !c.servesOnTemplate()
	}
	return now
}

// isWholeNow reports whether all that serves of the component is of its live template.
func (c *Component) isWholeNow() bool {
	switch p := c.State.Partition; {
	case c.Stored == nil:
		return true
	case p != nil:
		return !p.Lags && len(p.Groups) == p.Replicas && !slices.ContainsFunc(p.Groups, isUnfinished)
	case c.ByDeployment():
		return c.hasOnlyReadyNewPods(&c.State.Revisions[0], c.deploymentsOf(c.Desired.Name()))
	}
	return c.Route.inForce[c.Route.LatestCreated] == 100
}

// servesOnTemplate reports whether a pod of the live template is ready, or none is wanted.
func (c *Component) servesOnTemplate() bool {
	r := c.State.Revisions[0]
	if p := c.State.Partition; p != nil {
		return p.Replicas == 0 || slices.ContainsFunc(p.Groups, func(g engine.Group) bool { return !isUnfinished(g) })
	}
	if c.Deployment == nil {
		return false
	}
	status := c.Deployment.Field("status")
	outdated := status.Field("replicas").Int(0) - status.Field("updatedReplicas").Int(0)
	return r.MinReplicas == 0 || r.Ready > outdated
}

func pack(data []byte) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(data) // A buffer takes all.
	_ = writer.Close()
	return packed.Bytes()
}

// unpack returns nil for what pack has not written.
func unpack(packed []byte) []byte {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(reader, maxUnpacked)) // What is cut short is no JSON.
	return data
}
