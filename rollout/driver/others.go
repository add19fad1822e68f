package driver

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// This file notices what others do to the services of a run.

// templateState is what a run knows of one component's desired template.
type templateState int

const (
	sent templateState = iota + 1
	seenInForce
	// takenBack is by the run itself, so that nobody else can undo it.
	takenBack
)

// noteSent takes a step whose writes have been made.
func (h *history) noteSent(v *view) {
	if v.backward && v.moves() {
		for _, o := range v.Orders {
			h.noteTemplate(o, takenBack)
		}
	}
	if v.Step.Action != rollout.ActionCreate || v.backward {
		return
	}
	h.noteTemplate(v.Chosen, sent)
	if v.Chosen.Live == nil {
		slab.Put(&h.uids, v.Chosen.Desired.Kind.Name+"/"+v.Chosen.Desired.Name(), "")
	}
}

func (h *history) noteTemplate(o order, state templateState) {
	slab.Put(&h.templates, nameOf(o), max(state, h.templates[nameOf(o)]))
}

// checkTemplates returns the error that ends a run whose template is no longer in force.
func (h *history) checkTemplates(v *view) error {
	for _, o := range v.Orders {
		state := h.templates[nameOf(o)]
		if o.Written {
			h.noteTemplate(o, seenInForce)
		}
		if state == 0 || v.backward && (state == takenBack || o.State.WentBack) {
			continue
		}
		// Without the record, or against a host that does not keep it, only the template tells of another rollout.
		if o.Overwritten() && !v.backward {
			return ErrSuperseded
		}
		if manager := o.UndoneBy(state == seenInForce); manager != "" && !o.Overwritten() {
			return &UndoneError{Service: o.Desired.Name(), Manager: manager}
		}
	}
	return nil
}

// checkServices returns [ErrDeleted] if one that the run has seen, or created, is gone. It would make that anew otherwise.
func (h *history) checkServices(desired []*workload.Workload, lists []runtime.Object) error {
	for _, w := range desired {
		name, live := w.Kind.Name+"/"+w.Name(), uidOf(w, lists)
		before, known := h.uids[name]
		if known && (live == "" || before != "" && before != live) {
			return ErrDeleted
		}
		if live != "" {
			slab.Put(&h.uids, name, live)
		}
	}
	return nil
}

// uidOf returns that of a service among the listed objects, or "" if it is absent or being deleted.
func uidOf(w *workload.Workload, lists []runtime.Object) types.UID {
	if live, _ := liveIn(lists, w); live != nil && live.GetDeletionTimestamp() == nil {
		return live.GetUID()
	}
	return ""
}

// liveIn returns a service as the listed objects have it, and its place among them, or nil.
func liveIn(lists []runtime.Object, w *workload.Workload) (_ *unstructured.Unstructured, at int) {
	for at, obj := range lists {
		if live, isWhole := obj.(*unstructured.Unstructured); isWhole && live.GetName() == w.Name() && w.Kind.Has(live) {
			return live, at
		}
	}
	return nil, 0
}
