package check

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/slab"
)

// Report collects what a piece of work finds on its way.
type Report struct {
	Problems field.ErrorList
	Findings berth.Findings
	noted    map[berth.Finding]bool
}

// Fail records problems.
func (r *Report) Fail(problems ...*field.Error) { r.Problems = append(r.Problems, problems...) }

// Forbid records that a field may not be as it is.
func (r *Report) Forbid(path *field.Path, why string) { r.Fail(field.Forbidden(path, why)) }

// Note records a finding, unless it is there already.
func (r *Report) Note(code berth.Code, path, message, cure string) {
	finding := berth.Finding{Code: code, Field: path, Message: message, Cure: cure}
	if !r.noted[finding] {
		slab.Put(&r.noted, finding, true)
		r.Findings = append(r.Findings, finding)
	}
}

// Take records what another piece of work has returned. locate gives each field's path as this one's caller knows it.
func (r *Report) Take(findings berth.Findings, err error, locate func(path string) string) {
	for _, problem := range Problems(err) {
		moved := *problem
		moved.Field = locate(problem.Field)
		r.Fail(&moved)
	}
	for _, finding := range findings {
		r.Note(finding.Code, locate(finding.Field), finding.Message, finding.Cure)
	}
}

// Err returns the problems so far.
func (r *Report) Err() error { return Error(r.Problems...) }

// Under moves the problems of err below a path, for a caller that knows where the values came from.
func Under(path *field.Path, err error) field.ErrorList {
	if err == nil {
		return nil
	}
	var moved Report
	moved.Take(nil, err, Below(path))
	return moved.Problems
}

// Below locates fields under a path.
func Below(path *field.Path) func(string) string {
	return func(name string) string { return path.String() + "." + name }
}

// Built returns a builder's value, or if there are problems those.
func Built[T any](value T, problems field.ErrorList) (zero T, _ error) {
	if len(problems) > 0 {
		return zero, Error(problems...)
	}
	return value, nil
}
