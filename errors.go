package berth

import (
	"fmt"
	"strconv"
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

// shownProblems is how many a message has.
const shownProblems = 10

// Error returns the first few problems, separated by semicolons, and counts the rest.
func (e *InvalidError) Error() string {
	var texts []string
	for _, problem := range e.Problems[:min(len(e.Problems), shownProblems)] {
		texts = append(texts, printable(problem.Error()))
	}
	if rest := len(e.Problems) - len(texts); rest > 0 {
		texts = append(texts, fmt.Sprintf("and %d more", rest))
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
	status := apierrors.NewInvalid(schema.GroupKind{}, "", nil).ErrStatus
	status.Message = e.Error()
	// NewInvalid's own message takes a time that grows with the square of the problems.
	for _, problem := range e.Problems {
		status.Details.Causes = append(status.Details.Causes, metav1.StatusCause{Type: metav1.CauseType(problem.Type), Message: problem.ErrorBody(), Field: problem.Field})
	}
	return status
}

func invalid(problems ...*field.Error) error {
	if len(problems) == 0 {
		return nil
	}
	return &InvalidError{Problems: problems}
}

// shownEnd is how many characters are kept at either end of a long text.
const shownEnd = 400

// printable returns a text of one line, which no terminal takes for a command, without the middle of a very long one.
func printable(text string) string {
	if runes := []rune(text); len(runes) > 3*shownEnd {
		text = string(runes[:shownEnd]) + " ... " + string(runes[len(runes)-shownEnd:])
	}
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return strconv.QuoteToGraphic(text)
	}
	return text
}
