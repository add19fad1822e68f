package workload

import (
	"reflect"
	"slices"
	"strconv"
	"sync"

	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/tree"
)

// mapping is a part of a template from which defaults can be taken: a Shape, or an outline.
type mapping[M any] interface {
	at(key string) M
	each(key string) []M
	exists() bool
	has(key string, value any) bool
	omitKey(key string)
	// asModel moves a framework's field to model, with that as its format.
	asModel(framework string)
}

func dropDefault[M mapping[M]](m M, key string, value any) {
	if m.has(key, value) {
		m.omitKey(key)
	}
}

// outline is a part of canonical text. The zero part is none.
type outline struct {
	*canonical
	own int32
}

var canonicals = sync.Pool{New: func() any { return new(canonical) }}

// digests returns that of the Shape, and if asked that without the stock defaults.
func (t Template) digests(withLoose bool) (exact, loose string) {
	c := canonicals.Get().(*canonical)
	defer canonicals.Put(c)
	c.text, c.parts = append(c.text[:0], '{'), append(c.parts[:0], part{}, part{})
	const root = 1
	entry := func(key string, write func(own int32)) {
		own, mark := c.open(root, key, "")
		c.text = append(c.text, '{')
		write(own)
		c.text = append(c.text, '}')
		c.close(own, mark, false)
	}
	annotations, fields, name := t.leftOut()
	entry("annotations", func(own int32) { c.addTexts(own, "annotations", t.Annotations(), annotations) })
	entry("labels", func(own int32) { c.addTexts(own, "labels", t.Labels(), nil) })
	if name != "" {
		c.add(root, "", "name", reflect.ValueOf(name), nil)
	}
	if spec := t.Spec.Value(); spec.Kind() == reflect.Struct && !tree.LayoutOf(spec.Type()).Custom || spec.Kind() == reflect.Map {
		entry("spec", func(own int32) { c.addEntries(own, "spec", spec, tree.LayoutOf(spec.Type()), fields) })
	} else if plain, isMapping := t.Spec.Raw().(map[string]any); isMapping {
		entry("spec", func(own int32) { c.addEntries(own, "spec", reflect.ValueOf(plain), nil, fields) })
	}
	c.text = append(c.text, '}')
	c.parts[root].end = int32(len(c.text))
	if exact = record.DigestOfJSON(c.text); !withLoose {
		return exact, ""
	}
	if t.Kind.outlineDefaults(outline{c, root}); !c.parts[root].dirty {
		return exact, exact
	}
	c.loose = c.appendPart(c.loose[:0], root)
	return exact, record.DigestOfJSON(c.loose)
}

// appendPart writes a part as it now stands, without the mappings that have become empty.
func (c *canonical) appendPart(out []byte, own int32) []byte {
	p := &c.parts[own]
	if !p.dirty {
		return append(out, c.text[p.start:p.end]...)
	}
	return append(c.appendFrom(append(out, c.text[p.start]), p.first), c.text[p.end-1])
}

func (c *canonical) appendFrom(out []byte, own int32) []byte {
	if own == 0 {
		return out
	}
	p := &c.parts[own]
	if out = c.appendFrom(out, p.next); p.gone {
		return out
	}
	mark := len(out)
	if last := out[mark-1]; last != '{' && last != '[' {
		out = append(out, ',')
	}
	if c.text[c.parts[p.parent].start] == '[' {
		return c.appendPart(out, own)
	}
	if out = c.appendPart(append(tree.AppendString(out, p.key), ':'), own); p.dirty && string(out[len(out)-2:]) == "{}" {
		return out[:mark]
	}
	return out
}

func (o outline) find(key string, opening byte) outline {
	for own := o.parts[o.own].first; own != 0; own = o.parts[own].next {
		if p := &o.parts[own]; p.key == key && !p.gone && (opening == 0 || o.text[p.start] == opening) {
			return outline{o.canonical, own}
		}
	}
	return outline{o.canonical, 0}
}

func (o outline) at(key string) outline { return o.find(key, '{') }

func (o outline) exists() bool { return o.own != 0 }

func (o outline) each(key string) (items []outline) {
	for own := o.parts[o.find(key, '[').own].first; own != 0; own = o.parts[own].next {
		items = append(items, outline{o.canonical, own})
	}
	slices.Reverse(items)
	return items
}

func (o outline) has(key string, value any) bool {
	p := &o.parts[o.find(key, 0).own]
	var room [64]byte
	text := room[:0]
	switch value := value.(type) {
	case string:
		text = tree.AppendString(text, value)
	case int64:
		text = strconv.AppendInt(text, value, 10)
	case bool:
		text = strconv.AppendBool(text, value)
	}
	return !p.isFloat && string(o.text[p.start:p.end]) == string(text)
}

func (o outline) omitKey(key string) {
	if own := o.find(key, 0).own; own != 0 {
		o.parts[own].gone = true
		o.touch()
	}
}

func (o outline) touch() {
	for own := o.own; own != 0; own = o.parts[own].parent {
		o.parts[own].dirty = true
	}
}

// insert links a part in among the entries, in the order of their keys.
func (o outline) insert(p part) outline {
	o.omitKey(p.key)
	own := int32(len(o.parts))
	o.parts = append(o.parts, p)
	link := &o.parts[o.own].first
	for *link != 0 && o.parts[*link].key > p.key {
		link = &o.parts[*link].next
	}
	o.parts[own].parent, o.parts[own].next, *link = o.own, *link, own
	for child := p.first; child != 0; child = o.parts[child].next {
		o.parts[child].parent = own
	}
	o.touch()
	return outline{o.canonical, own}
}

func (o outline) asModel(framework string) {
	moved := o.parts[o.at(framework).own]
	o.omitKey(framework)
	moved.key = "model"
	start := int32(len(o.text))
	o.text = append(tree.AppendString(append(o.text, `{"name":`...), framework), '}')
	format := o.insert(moved).insert(part{key: "modelFormat", start: start, end: int32(len(o.text))})
	format.insert(part{key: "name", start: start + int32(len(`{"name":`)), end: int32(len(o.text)) - 1})
}
