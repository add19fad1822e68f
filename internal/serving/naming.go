package serving

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/record"
)

// Adoption records that a rollout named an existing revision in the template.
// That write uses up a generation which no revision shows.
type Adoption struct {
	Revision   string `json:"revision"`
	Generation int64  `json:"generation"`
}

// Adopted returns the last adoption, and whether it accounts for the template's name.
func (w Workload) Adopted() (Adoption, bool) {
	annotations := w.Meta.Field("annotations")
	adoption, problems := record.Read[Adoption](annotations.Strings(), record.Adoption, annotations.Path())
	w.Doc().Fail(problems...)
	return adoption, adoption.Revision != "" && adoption.Revision == w.Meta.Field("name").Text()
}

// Unname removes the name that an adoption left, under which Knative would refuse any change.
func (w Workload) Unname() {
	if _, adopted := w.Adopted(); adopted {
		w.Meta.Field("name").Delete()
	}
}

// Disown removes all that an earlier rollout left in a template.
func (w Workload) Disown() {
	w.Unname()
	w.Annotation(record.Adoption).Delete()
	w.Annotation(record.Goal).Delete()
}

// RefuseReusedName refuses, as Knative will, a changed template under the live one's
// name. Assumed means that live is the incoming object, whose name may be a new one.
func (w Workload) RefuseReusedName(live Workload, assumed bool) {
	name, taken := w.Meta.Field("name"), live.Meta.Field("name")
	if assumed {
		taken = live.Doc().Field("status", "latestCreatedRevisionName")
	}
	// A rollout that has written this template holds its own bounds there, and writes it no more.
	if name.Text() == "" || name.Text() != taken.Text() || record.DigestIn(live.Annotation(record.Goal).Text()) == record.Digest(w.Shape()) {
		return
	}
	if own, stored := w.LooseShape(), live.LooseShape(); !own.Within(stored) || !stored.undefaulted().Within(own) {
		w.Doc().Fail(field.Invalid(name.Path(), name.Text(), "Knative refuses a changed template under the live revision's name; choose a new one"))
	}
}

// Prediction records which revision the spread selectors were written for, and from what.
type Prediction struct {
	Generation int64  `json:"generation"`
	Exact      string `json:"exact"`
	Loose      string `json:"loose"`
	// Attempt grows when the same number must be written again, so that the template changes.
	Attempt int `json:"attempt,omitempty"`
}

// Predicted returns the workload's Prediction, which is zero if it has none.
func (w Workload) Predicted() Prediction {
	annotations := w.Meta.Field("annotations")
	prediction, problems := record.Read[Prediction](annotations.Strings(), record.Revision, annotations.Path())
	w.Doc().Fail(problems...)
	return prediction
}
