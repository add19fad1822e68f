package object

import (
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/internal/check"
)

// Draft stands in for an object in several calls, which then edit one Doc. What they commit reaches the object only at Keep.
type Draft struct {
	runtime.Object
	doc *Doc
	// changed says that some call has committed a change.
	changed bool
}

// Behind returns the object itself, if it is given a Draft.
func Behind(obj runtime.Object) runtime.Object {
	if draft, isDraft := obj.(*Draft); isDraft {
		return draft.Object
	}
	return obj
}

func (d *Draft) open(report *check.Report, kind Kind) *Doc {
	if d.doc == nil {
		d.doc = Open(report, d.Object, kind, nil)
	}
	d.doc.Report, d.doc.draft, d.doc.changed = report, d, false
	return d.doc
}

// Keep is for after the last call, if none has failed.
func (d *Draft) Keep() {
	if d.changed {
		d.doc.writeBack()
	}
}
