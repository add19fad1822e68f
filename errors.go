package berth

import (
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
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
	status := apierrors.NewInvalid(schema.GroupKind{}, "", e.Problems).ErrStatus
	status.Message = e.Error()
	return status
}

func invalid(problems ...*field.Error) error {
	if len(problems) == 0 {
		return nil
	}
	return &InvalidError{Problems: problems}
}
