package workload

import (
	"reflect"

	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/object"
)

// RestartsPodsOf reports whether writing the template in place of an earlier one makes new pods.
func (t Template) RestartsPodsOf(earlier Template) bool {
	return !reflect.DeepEqual(t.restartShape(), earlier.restartShape())
}

func (t Template) restartShape() map[string]any {
	shape := t.written()
	shape.at("spec").omit(t.scalingFields()...)
	var beside []any
	for _, node := range t.besidePods() {
		beside = append(beside, node.Raw())
	}
	all := map[string]any{"own": map[string]any(shape), "beside": beside, "mode": string(t.Mode), "child": t.Child.Name}
	respell(all, "")
	dropEmpty(all, "")
	if t.Kind.stockDefaults != nil {
		t.Kind.stockDefaults(shape)
	} else {
		podDefaults(shape)
	}
	dropEmpty(all, "")
	return all
}

// besidePods returns the fields outside the Shape that cannot change without new pods.
func (t Template) besidePods() []object.Node {
	if t.Kind.besidePods != nil {
		return t.Kind.besidePods(t)
	}
	return []object.Node{t.queueLabel()}
}

// queueLabel returns Kueue's, which it copies into a template, or refuses to change on what runs.
func (t Template) queueLabel() object.Node { return t.Doc().Labels().Key(kueue.QueueLabel) }
