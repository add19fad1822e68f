package workload

import (
	"github.com/berth/berth/internal/record"
)

// Stamp returns the mark with which a rollout has written the template, or "".
func (t Template) Stamp() string { return t.Annotation(record.Goal).Text() }

// Adoption records that an earlier release of Berth named an existing revision in the template.
// That write uses up a generation which no revision shows.
type Adoption struct {
	Revision   string `json:"revision"`
	Generation int64  `json:"generation"`
}

// Adopted returns the last adoption, and whether it accounts for the template's name.
func (t Template) Adopted() (Adoption, bool) {
	adoption := record.At[Adoption](t.Annotation(record.Adoption))
	return adoption, adoption.Revision != "" && adoption.Revision == t.Meta.Field("name").Text()
}

// Unname removes the name that an adoption left, under which Knative would refuse any change.
func (t Template) Unname() {
	if _, adopted := t.Adopted(); adopted {
		t.Meta.Field("name").Delete()
	}
}

// Disown removes all that an earlier rollout left in a template.
func (t Template) Disown() {
	t.Unname()
	t.Annotation(record.Adoption).Delete()
	t.Annotation(record.Goal).Delete()
}

// Prediction records which revision the spread selectors were written for, and from what.
type Prediction struct {
	Generation int64  `json:"generation"`
	Exact      string `json:"exact"`
	Loose      string `json:"loose"`
	// Attempt grows when the same number must be written again, so that the template changes.
	Attempt int `json:"attempt,omitempty"`
}
