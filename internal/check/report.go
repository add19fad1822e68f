package check

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/slab"
)

// Report collects what a piece of work finds on its way.
type Report struct {
	// Root is where the caller has the thing that the work is about, such as services[1]. It is nil if a call has only one.
	Root     *field.Path
	Problems field.ErrorList
	Findings berth.Findings
	noted    map[berth.Finding]bool
}

// PathOf returns a field below the root.
func (r *Report) PathOf(name string, below ...string) *field.Path {
	return r.Root.Child(name, below...)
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

// Record adds what another piece of work has returned.
func (r *Report) Record(findings berth.Findings, err error) {
	r.Fail(Problems(err)...)
	for _, finding := range findings {
		r.Note(finding.Code, finding.Field, finding.Message, finding.Cure)
	}
}

// Err returns the problems so far.
func (r *Report) Err() error { return Error(r.Problems...) }

// Built returns a builder's value, or if there are problems those.
func Built[T any](value T, problems field.ErrorList) (zero T, _ error) {
	if len(problems) > 0 {
		return zero, Error(problems...)
	}
	return value, nil
}
