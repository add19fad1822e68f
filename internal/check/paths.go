package check

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Paths names the fields of one pod template where the caller has them. A rule takes it beside the template, and so
// serves both a template by itself, for which the zero value stands, and one inside an object.
// It builds a path only when asked, so that a hot path can carry it.
type Paths struct {
	// locator is nil unless the template is part of an object.
	locator Locator
	// isMember says that the template is members[member] of a call.
	isMember bool
	member   int
}

// Locator knows where an object keeps the fields of one of its templates.
type Locator interface {
	Spec() *field.Path
	Container(index int) *field.Path
	// Metadata returns the template's own labels or annotations, and MetadataEntry one entry, which may be inherited.
	Metadata(list MetadataList) *field.Path
	MetadataEntry(list MetadataList, key string) *field.Path
	// Input returns the field that an input is read from, or nil if there is none.
	Input(input Input) *field.Path
}

// MetadataList is one of the two maps in a template's metadata.
type MetadataList string

// The lists.
const (
	LabelList      MetadataList = "labels"
	AnnotationList MetadataList = "annotations"
)

// Input is what a host without an object gives beside a template. Its text is the path that such a host is told.
type Input string

// The inputs that an object may have a field for.
const (
	InputName          Input = "name"
	InputNamespace     Input = "namespace"
	InputValue         Input = "value"
	InputJobSet        Input = "jobSet"
	InputSelector      Input = "selector"
	InputReplicas      Input = "replicas"
	InputSize          Input = "size"
	InputDependsOn     Input = "dependsOn"
	InputMode          Input = "mode"
	InputRevisionName  Input = "revisionName"
	InputPredictorName Input = "predictorName"
	InputTimeout       Input = "spec.timeoutSeconds"
)

// PathsIn returns those of a template inside an object.
func PathsIn(object Locator) Paths { return Paths{locator: object} }

// OrMember puts a template that is in no object at members[index].
func (p Paths) OrMember(index int) Paths {
	p.isMember, p.member = true, index
	return p
}

// alone returns a field of a template that is in no object.
func (p Paths) alone(name string, below ...string) *field.Path {
	if p.isMember {
		return field.NewPath("members").Index(p.member).Child(name, below...)
	}
	return field.NewPath(name, below...)
}

// Spec returns the pod's spec, or a field below it.
func (p Paths) Spec(names ...string) *field.Path {
	if p.locator == nil {
		return p.alone("spec", names...)
	}
	path := p.locator.Spec()
	for _, name := range names {
		path = path.Child(name)
	}
	return path
}

// Container returns one of the pod's containers.
func (p Paths) Container(index int) *field.Path {
	if p.locator == nil {
		return p.Spec("containers").Index(index)
	}
	return p.locator.Container(index)
}

// InitContainer returns one of the pod's init containers.
func (p Paths) InitContainer(index int) *field.Path { return p.Spec("initContainers").Index(index) }

// ContainerNamed returns the container or init container of a name, or nil if the spec has none.
func (p Paths) ContainerNamed(spec *corev1.PodSpec, name string) *field.Path {
	isNamed := func(c corev1.Container) bool { return c.Name == name }
	if index := slices.IndexFunc(spec.Containers, isNamed); index >= 0 {
		return p.Container(index)
	}
	if index := slices.IndexFunc(spec.InitContainers, isNamed); index >= 0 {
		return p.InitContainer(index)
	}
	return nil
}

// Annotations returns the template's own annotations as a whole.
func (p Paths) Annotations() *field.Path {
	if p.locator == nil {
		return p.alone("metadata", string(AnnotationList))
	}
	return p.locator.Metadata(AnnotationList)
}

// MetadataEntry returns one of the pods' labels or annotations.
func (p Paths) MetadataEntry(list MetadataList, key string) *field.Path {
	if p.locator == nil {
		return p.alone("metadata", string(list)).Key(key)
	}
	return p.locator.MetadataEntry(list, key)
}

// Label returns one of the pods' labels.
func (p Paths) Label(key string) *field.Path { return p.MetadataEntry(LabelList, key) }

// Annotation returns one of the pods' annotations.
func (p Paths) Annotation(key string) *field.Path { return p.MetadataEntry(AnnotationList, key) }

// InputLabel is Label for the labels that a builder takes.
func (p Paths) InputLabel(key string) *field.Path {
	if p.locator == nil {
		return p.alone(string(LabelList)).Key(key)
	}
	return p.Label(key)
}

// SelectorEntry returns one label of a builder's selector, or the object's field that the selector follows from.
func (p Paths) SelectorEntry(key string) *field.Path {
	if p.locator == nil {
		return p.Input(InputSelector).Key(key)
	}
	return p.Input(InputSelector)
}

// Input returns the object's field for an input, or else the input itself.
func (p Paths) Input(input Input) *field.Path {
	if p.locator == nil {
		return p.alone(string(input))
	}
	if path := p.locator.Input(input); path != nil {
		return path
	}
	return field.NewPath(string(input))
}

// Range is the function [Range] for an input.
func (p Paths) Range(input Input, value, low, high int) field.ErrorList {
	return RangeAt(func() *field.Path { return p.Input(input) }, value, low, high)
}
