package object

import (
	"maps"
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/spelling"
)

// Node is a place in a Doc, which need not exist yet. A read of the wrong type
// yields the zero value and records a problem on the Doc.
type Node struct {
	doc *Doc
	// The place is last below at. Most are read once and never descended from, and so take no memory.
	at   *place
	last step
}

type step struct {
	key string
	// index is the position in a list plus one, or one of the constants.
	index int
}

const (
	noStep      = 0
	structField = -1
	mapEntry    = -2
)

// place is a node that others are below. It remembers what one version of one document has there.
type place struct {
	step
	parent, child, sibling *place
	doc                    *Doc
	version                int
	value                  reflect.Value
	layout                 *decode.Layout
}

// held returns the node's own place.
func (n Node) held() *place {
	if n.last.index == noStep {
		return n.at
	}
	for known := n.at.child; known != nil; known = known.sibling {
		if known.step == n.last {
			return known
		}
	}
	// Most of the objects that a rollout lists are read no further than their metadata.
	if n.doc.spare == nil {
		n.doc.spare = make([]place, 1)
	} else if len(n.doc.spare) == 0 {
		n.doc.spare = make([]place, 8)
	}
	made := &n.doc.spare[0]
	n.doc.spare, made.step, made.parent, made.sibling, n.at.child = n.doc.spare[1:], n.last, n.at, n.at.child, made
	return made
}

// Field descends through fields.
func (n Node) Field(keys ...string) Node {
	for _, key := range keys {
		n.at, n.last = n.held(), step{key, structField}
	}
	return n
}

// Key returns an entry of a map whose keys are data, such as annotations.
func (n Node) Key(key string) Node { return Node{n.doc, n.held(), step{key, mapEntry}} }

// Doc returns the document.
func (n Node) Doc() *Doc { return n.doc }

// In returns the same place in another document.
func (n Node) In(doc *Doc) Node { return Node{doc, n.at, n.last} }

// split returns the node above, and the step from there, which for the root is none.
func (n Node) split() (Node, step) {
	if n.last.index != noStep {
		return Node{doc: n.doc, at: n.at}, n.last
	}
	return Node{doc: n.doc, at: n.at.parent}, n.at.step
}

// Path returns the node's place, for errors and findings.
func (n Node) Path() *field.Path { return n.pathBelow(n.doc.base) }

// PathInObject is Path from the top of the node's own object, wherever the caller has that.
func (n Node) PathInObject() *field.Path { return n.pathBelow(nil) }

func (n Node) pathBelow(base *field.Path) *field.Path {
	switch parent, last := n.split(); last.index {
	case noStep:
		return base
	case structField:
		return parent.pathBelow(base).Child(last.key)
	case mapEntry:
		return parent.pathBelow(base).Key(last.key)
	default:
		return parent.pathBelow(base).Index(last.index - 1)
	}
}

// Value returns what is there, which is not valid where JSON would have nothing. It must not be changed.
func (n Node) Value() reflect.Value {
	if n.at.doc != n.doc || n.at.version != n.doc.version {
		n.at.find(n.doc)
	}
	if n.last.index == noStep {
		return n.at.value
	}
	return n.at.below(n.last)
}

func (p *place) find(doc *Doc) {
	if p.parent == nil {
		p.value = concrete(doc.root)
	} else {
		p.value = Node{doc, p.parent, p.step}.Value()
	}
	if p.doc != doc {
		p.layout = nil
	}
	p.doc, p.version = doc, doc.version
}

func (p *place) below(next step) (value reflect.Value) {
	switch kind := p.value.Kind(); {
	case kind == reflect.Invalid:
	case next.index > 0:
		if kind == reflect.Slice && next.index <= p.value.Len() {
			value = p.value.Index(next.index - 1)
		}
	case kind == reflect.Struct:
		if p.layout == nil {
			p.layout = decode.LayoutOf(p.value.Type())
		}
		if known := p.layout.Fields[next.key]; known != nil {
			value = known.In(p.value)
		}
	case kind == reflect.Map:
		value = Node{doc: p.doc, at: p}.entry(p.value, next)
	default:
		p.doc.Fail(decode.WrongType(Node{doc: p.doc, at: p}.Path(), p.value.Interface(), "a mapping"))
	}
	return concrete(value)
}

func concrete(value reflect.Value) reflect.Value {
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	return value
}

func (n Node) entry(owner reflect.Value, step step) reflect.Value {
	switch mapping := owner.Interface().(type) {
	case map[string]string:
		if text, ok := mapping[step.key]; ok {
			return reflect.ValueOf(text)
		}
		return reflect.Value{}
	case map[string]any:
		value, ok := mapping[step.key]
		if !ok && step.index == structField {
			if written := spelling.Respelt(mapping, step.key); written != "" {
				n.doc.Fail(spelling.Misspelt(n.Path(), written, step.key))
			}
		}
		return reflect.ValueOf(value)
	}
	return owner.MapIndex(reflect.ValueOf(step.key).Convert(owner.Type().Key()))
}

// Exists reports whether the node has a value.
func (n Node) Exists() bool { return n.Value().IsValid() }

// Raw returns a copy of the value in its JSON form, or nil.
func (n Node) Raw() any {
	value := n.Value()
	if !value.IsValid() {
		return nil
	}
	return n.plain(value.Interface())
}

func (n Node) plain(value any) any {
	copied, err := plain.Copy(value)
	if err != nil {
		n.doc.Fail(decode.Problem(n.Path(), err))
	}
	return copied
}

// Get reads the node. The zero T stands for an absent one. The result may share
// memory with the caller's object, so it must not be changed or handed out.
func Get[T any](n Node) (none T) {
	value := n.Value()
	switch {
	case !value.IsValid():
		return none
	case value.CanAddr():
		if same, ok := value.Addr().Interface().(*T); ok {
			return *same
		}
	}
	result := new(T)
	n.read(value, reflect.ValueOf(result).Elem())
	return *result
}

func (n Node) read(value, target reflect.Value) {
	switch {
	case value.Type() == target.Type():
		target.Set(value)
	case value.Kind() == reflect.Struct && target.Kind() == reflect.Struct:
		for _, pair := range fieldsInCommon(value.Type(), target.Type()) {
			if from := value.FieldByIndex(pair[0]); len(pair[1]) == 0 {
				target.Set(from)
			} else if !decode.IsEmpty(from) {
				target.FieldByIndex(pair[1]).Set(from)
			}
		}
	case n.doc.IsTyped():
		n.decode(n.Raw(), target)
	default:
		n.decode(value.Interface(), target)
	}
}

// decode makes the path only for a second go, which says what is wrong.
func (n Node) decode(value any, target reflect.Value) {
	if into := target.Addr().Interface(); len(decode.Manifest(value, into, nil)) > 0 {
		n.doc.Fail(decode.Manifest(value, into, n.Path())...)
	}
}

var commonFields sync.Map

// fieldsInCommon pairs the indices in two struct types. Knative embeds a pod spec, and KServe has a type of its own with the same fields.
func fieldsInCommon(from, to reflect.Type) (pairs [][2][]int) {
	if known, ok := commonFields.Load([2]reflect.Type{from, to}); ok {
		return known.([][2][]int)
	}
	for _, wanted := range decode.LayoutOf(to).Fields {
		if have := decode.LayoutOf(from).Fields[wanted.Name]; have != nil && from.FieldByIndex(have.Index).Type == to.FieldByIndex(wanted.Index).Type {
			pairs = append(pairs, [2][]int{have.Index, wanted.Index})
		}
	}
	if embedded, _ := from.FieldByName(to.Name()); embedded.Anonymous && embedded.Type == to && len(embedded.Index) == 1 {
		pairs = [][2][]int{{embedded.Index}}
	}
	commonFields.Store([2]reflect.Type{from, to}, pairs)
	return pairs
}

// Text returns a string.
func (n Node) Text() string {
	if value := n.Value(); value.Kind() == reflect.String {
		return value.String()
	} else if !value.IsValid() {
		return ""
	}
	return Get[string](n)
}

// Int returns a whole number, or fallback if the node is absent.
func (n Node) Int(fallback int) int {
	if value := n.Value(); value.CanInt() {
		return int(value.Int())
	} else if !value.IsValid() {
		return fallback
	}
	return Get[int](n)
}

// Strings returns a copy of a map of strings.
func (n Node) Strings() map[string]string { return maps.Clone(Get[map[string]string](n)) }

// Items returns the items of a list.
func (n Node) Items() (items []Node) {
	value := n.Value()
	if value.IsValid() && value.Kind() != reflect.Slice {
		n.doc.Fail(decode.WrongType(n.Path(), value.Interface(), "a list"))
	}
	if value.Kind() != reflect.Slice || value.Len() == 0 {
		return nil
	}
	list, places := n.held(), make([]place, value.Len())
	items = make([]Node, len(places))
	for i := range places {
		places[i].index, places[i].parent, items[i] = i+1, list, Node{doc: n.doc, at: &places[i]}
	}
	return items
}
