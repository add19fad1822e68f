package manifest

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
)

// Change is one field that differs. Old or New is nil where there is none, and otherwise a value of JSON.
type Change struct {
	Field string `json:"field"`
	Old   any    `json:"old,omitempty"`
	New   any    `json:"new,omitempty"`
}

// Difference is what writing one form of a workload over another would do.
type Difference struct {
	Changes []Change `json:"changes"`
	// Restarts names the roles whose pods would be replaced, or the object if it has only one. A Job's or a JobSet's pods,
	// and Kueue's queue of what runs, can change only by creating the object anew.
	Restarts []string `json:"restarts"`
}

// Diff compares two forms of a workload of any known kind, or of a budget or a PodGroup, typed or unstructured. The mode is KServe's for a service that names none.
func Diff(before, after runtime.Object, defaultMode berth.Mode) (Difference, error) {
	if hasNoPods(before) && hasNoPods(after) {
		old, oldErr := plain.Copy(before)
		changed, err := plain.Copy(after)
		return Difference{Changes: appendChanges([]Change{}, nil, old, changed), Restarts: []string{}}, cmp.Or(oldErr, err)
	}
	kind, err := workload.KindOf(after, slices.Concat(workload.Serving, workload.Grouped), "compared")
	if err != nil {
		return Difference{}, err
	}
	var options berth.Options
	options.Cluster.KServe.DefaultMode = defaultMode
	old, oldErr := kind.Open(before, options)
	changed, err := kind.Open(after, options)
	if err = cmp.Or(oldErr, err); err != nil {
		return Difference{}, err
	}
	d := Difference{Changes: appendChanges([]Change{}, nil, old.Plain().Field().Raw(), changed.Plain().Field().Raw()), Restarts: []string{}}
	earlier := map[string]workload.Template{}
	for _, t := range old.Templates {
		earlier[t.Role] = t
	}
	for _, t := range changed.Templates {
		if was, existed := earlier[t.Role]; !existed || t.RestartsPodsOf(was) {
			d.Restarts = append(d.Restarts, cmp.Or(t.Role, changed.Name()))
		}
	}
	return check.Built(d, append(old.Problems, changed.Problems...))
}

func hasNoPods(obj runtime.Object) bool {
	return !object.IsNil(obj) && slices.Contains([]string{"PodDisruptionBudget", "PodGroup"}, obj.GetObjectKind().GroupVersionKind().Kind)
}

func appendChanges(changes []Change, path *field.Path, old, changed any) []Change {
	oldEntries, wasMapping := old.(map[string]any)
	entries, isMapping := changed.(map[string]any)
	oldItems, _ := old.([]any)
	items, _ := changed.([]any)
	switch {
	case reflect.DeepEqual(old, changed):
	case (wasMapping || old == nil) && (isMapping || changed == nil) && len(oldEntries)+len(entries) > 0:
		all := map[string]any{}
		maps.Copy(all, oldEntries)
		maps.Copy(all, entries)
		for _, key := range sorted.Keys(all) {
			below := path.Child(key)
			if strings.ContainsAny(key, "./") {
				below = path.Key(key)
			}
			changes = appendChanges(changes, below, oldEntries[key], entries[key])
		}
	case len(oldItems)+len(items) > 0 && (oldItems != nil || old == nil) && (items != nil || changed == nil):
		for i := range max(len(oldItems), len(items)) {
			switch {
			case i >= len(oldItems):
				changes = append(changes, Change{Field: path.Index(i).String(), New: items[i]})
			case i >= len(items):
				changes = append(changes, Change{Field: path.Index(i).String(), Old: oldItems[i]})
			default:
				changes = appendChanges(changes, path.Index(i), oldItems[i], items[i])
			}
		}
	default:
		changes = append(changes, Change{path.String(), old, changed})
	}
	return changes
}
