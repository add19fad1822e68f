package berth

import (
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// InvalidError lists every problem with an input. errors.As reaches each
// *field.Error, and apierrors.IsInvalid recognises the whole.
type InvalidError struct {
	Problems field.ErrorList
}

// Error returns the problems, separated by semicolons.
func (e *InvalidError) Error() string {
	texts := make([]string, len(e.Problems))
	for i, problem := range e.Problems {
		texts[i] = problem.Error()
	}
	return strings.Join(texts, "; ")
}

// Unwrap returns each problem.
func (e *InvalidError) Unwrap() []error {
	errs := make([]error, len(e.Problems))
	for i, problem := range e.Problems {
		errs[i] = problem
	}
	return errs
}

// Status returns the error as an API server would send it: a 422 with one cause
// for each problem.
func (e *InvalidError) Status() metav1.Status {
	causes := make([]metav1.StatusCause, len(e.Problems))
	for i, problem := range e.Problems {
		causes[i] = metav1.StatusCause{Type: metav1.CauseType(problem.Type), Field: problem.Field, Message: problem.ErrorBody()}
	}
	return metav1.Status{
		Status:  metav1.StatusFailure,
		Code:    http.StatusUnprocessableEntity,
		Reason:  metav1.StatusReasonInvalid,
		Message: e.Error(),
		Details: &metav1.StatusDetails{Causes: causes},
	}
}

func invalid(problems ...*field.Error) error {
	if len(problems) == 0 {
		return nil
	}
	return &InvalidError{Problems: problems}
}
