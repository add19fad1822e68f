package workload

import (
	"cmp"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

// Paths lets a rule for pod templates name this one's fields where the object has them.
func (t Template) Paths() check.Paths { return check.PathsIn(&locator{t}) }

type locator struct{ template Template }

func (l *locator) Spec() *field.Path { return l.template.Spec.Path() }

func (l *locator) Container(index int) *field.Path {
	if written := l.template.Containers(); index < len(written) {
		return written[index].Path()
	}
	return l.Spec().Child("containers").Index(index) // A controller or a webhook adds it.
}

func (l *locator) Metadata(list check.MetadataList) *field.Path {
	return l.template.Meta.Field(string(list)).Path()
}

func (l *locator) MetadataEntry(list check.MetadataList, key string) *field.Path {
	t := &l.template
	own, ofObject := t.Meta.Field(string(list)).Key(key), t.Doc().Field("metadata", string(list)).Key(key)
	_, isHandedOn := t.addedAnnotations[key]
	mayInherit := t.Kind.SharesMetadata || isHandedOn
	switch {
	case own.Exists():
	case mayInherit && ofObject.Exists():
		return ofObject.Path()
	case list == check.LabelList && t.isNameLabel(key):
		return t.Doc().Field("metadata", "name").Path()
	}
	return own.Path()
}

// isNameLabel reports whether a controller gives the pods a label that has the object's name.
func (t *Template) isNameLabel(key string) bool {
	value := cmp.Or(t.Identity[key], t.added[key])
	return value != "" && value == t.Doc().Name()
}

func (l *locator) Input(input check.Input) *field.Path {
	if node, found := l.template.Kind.place(l.template, input); found {
		return node.Path()
	}
	return nil
}
