package gang

import (
	"encoding/json"
	"strings"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/sorted"
)

// Domain is a rack, a zone or the like, with its ancestors. It is immutable. The
// zero value is the whole cluster.
type Domain struct {
	// A snapshot's domain is a place in its topology, which takes no allocation. Any other has labels.
	place  snapshot.Domain
	labels []fit.Label
}

// NewDomain returns the domain of the nodes that have all these labels.
func NewDomain(labels map[string]string) Domain {
	var d Domain
	for _, key := range sorted.Keys(labels) {
		d.labels = append(d.labels, fit.Label{Key: key, Value: labels[key]})
	}
	return d
}

func (d Domain) path() []fit.Label { return append(d.place.Path(), d.labels...) }

// Labels returns the node labels that select the domain.
func (d Domain) Labels() map[string]string {
	labels := map[string]string{}
	for _, l := range d.path() {
		labels[l.Key] = l.Value
	}
	return labels
}

// String returns the labels as a selector. For a domain of a snapshot the outermost comes first.
func (d Domain) String() string {
	var parts []string
	for _, l := range d.path() {
		parts = append(parts, l.Key+"="+l.Value)
	}
	if len(parts) == 0 {
		return "the whole cluster"
	}
	return strings.Join(parts, ",")
}

// MarshalJSON writes the labels.
func (d Domain) MarshalJSON() ([]byte, error) { return json.Marshal(d.Labels()) }

// UnmarshalJSON reads the labels.
func (d *Domain) UnmarshalJSON(data []byte) error {
	var labels map[string]string
	if err := json.Unmarshal(data, &labels); err != nil {
		return err
	}
	*d = NewDomain(labels)
	return nil
}
