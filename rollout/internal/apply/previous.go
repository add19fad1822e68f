package apply

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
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
func (m *Merge) readPrevious() {
	if m.Lease != nil {
		previous := record.At[Previous](m.Lease.Annotations().Key(record.Previous))
		sameService := slices.ContainsFunc(m.Lease.Field("metadata", "ownerReferences").Items(), func(owner object.Node) bool {
			return owner.Field("uid").Text() == m.Live.Field("metadata", "uid").Text()
		})
		if sameService && slices.Contains(previous.Applied, m.appliedDigest(m.Live)) {
			m.Previous = previous
			m.Earlier = object.FromJSON(new(check.Report), m.Live.Kind, Unpack(previous.Packed))
			return
		}
	}
	m.readReleasedPrevious()
}

func (m *Merge) readReleasedPrevious() {
	previous := record.At[Previous](m.Live.Annotations().Key(record.Previous))
	parts := object.FromJSON(new(check.Report), m.Live.Kind, previous.Object)
	if parts == nil {
		return
	}
	m.Previous, m.Earlier = Previous{Goal: previous.Goal}, m.Live.Unstored()
	for _, place := range []object.Node{m.Earlier.Field("spec"), m.Earlier.Labels(), m.Earlier.Annotations()} {
		place.Take(parts)
	}
	m.Earlier.Annotations().Key(workload.LastApplied).Take(m.Live)
}

// HasRecord reports whether the way back is that of this very rollout.
func (m *Merge) HasRecord() bool { return m.Earlier != nil && m.Previous.Goal == m.Digests }

// Present is how the live service stands.
type Present struct {
	// Whole says that all that serves is of the live templates, and Edited that one of those is neither the rollout's nor the earlier one.
	Whole, Edited bool
	// Revisions and Broken are as in [Previous].
	Revisions map[string]string
	Broken    bool
}

// KeepPrevious returns the writes that keep the way back, before the live service is changed into the draft.
// That of an unfinished rollout of another version stays, since it has the last version that was whole.
func (m *Merge) KeepPrevious(draft *object.Doc, now Present) []berth.Write {
	previous := m.Previous
	switch {
	case m.Earlier == nil, now.Whole && (!m.HasRecord() || now.Edited):
		previous = Previous{Packed: m.packLive(), Revisions: now.Revisions, Broken: now.Broken}
	case previous.Packed == nil:
		previous.Packed = Pack(m.Earlier.JSON())
	}
	previous.Goal, previous.Applied = m.Digests, slices.Clone(previous.Applied)
	for _, digest := range []string{m.appliedDigest(m.Live), m.appliedDigest(draft)} {
		if !slices.Contains(previous.Applied, digest) {
			previous.Applied = append(previous.Applied, digest)
		}
	}
	fill := func(lease *object.Doc) {
		lease.Annotations().Key(record.Previous).Set(record.Encode(previous))
		lease.Field("metadata", "ownerReferences").Set(m.Live.AsOwner())
	}
	if m.Lease != nil {
		return m.Lease.Patch(fill)
	}
	lease := object.New(workload.Lease, m.Desired.Namespace(), PreviousName(m.Desired))
	fill(lease)
	return []berth.Write{lease.Creation()}
}

func (m *Merge) packLive() []byte {
	service := m.unsteered.Fork()
	service.Annotations().Key(record.Previous).Delete()
	if AppliedIn(m.Live) != nil {
		NoteApplied(service, m.LastApplied)
	}
	return Pack(service.JSON())
}

// Pack compresses JSON, for an annotation.
func Pack(data []byte) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(data) // A buffer takes all.
	_ = writer.Close()
	return packed.Bytes()
}

// Unpack returns nil for what Pack has not written.
func Unpack(packed []byte) []byte {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(reader, maxUnpacked)) // What is cut short is no JSON.
	return data
}
