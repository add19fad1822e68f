package workload

import (
	"encoding/json"
	"reflect"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth/berth/internal/tree"
)

// canonical writes the JSON of a [Shape] straight from an object, typed or plain, since building the Shape takes ten times as long.
// A test holds the two together, byte for byte.
type canonical struct {
	text []byte
	// parts has each value that the text has. The first is none.
	parts []part
	keys  []string
	loose []byte
}

// part is one value in the text, and its place in the tree.
type part struct {
	key                  string
	start, end           int32
	parent, first, next  int32
	isFloat, gone, dirty bool
}

// open starts a part below another, and close ends it. An entry that is empty is taken back, unless it is to stay.
func (c *canonical) open(parent int32, key, quoted string) (own int32, mark int) {
	mark = len(c.text)
	if last := c.text[mark-1]; last != '{' && last != '[' {
		c.text = append(c.text, ',')
	}
	if quoted != "" {
		c.text = append(c.text, quoted...)
	} else if c.text[c.parts[parent].start] == '{' {
		c.text = append(tree.AppendString(c.text, key), ':')
	}
	c.parts = append(c.parts, part{key: key, start: int32(len(c.text)), parent: parent})
	return int32(len(c.parts) - 1), mark
}

func (c *canonical) close(own int32, mark int, stays bool) {
	p := &c.parts[own]
	if text := c.text[p.start:]; !stays && (len(text) == 2 && (text[0] == '"' || text[0] == '{' || text[0] == '[') || text[0] == 'n' || p.isFloat && (string(text) == "0" || string(text) == "-0")) {
		c.text, c.parts = c.text[:mark], c.parts[:own]
		return
	}
	// Siblings are linked from the last to the first.
	p.end, p.next, c.parts[p.parent].first = int32(len(c.text)), c.parts[p.parent].first, own
}

// add writes an entry of a mapping whose name is given, or an item of such a list.
func (c *canonical) add(parent int32, name, key string, value reflect.Value, layout *tree.Layout) {
	inList := c.text[c.parts[parent].start] == '['
	own, mark := c.open(parent, key, "")
	switch {
	case inList:
		c.write(own, name, value, layout)
	case holdsData(name):
		c.appendJSON(value)
	case holdsQuantities(name):
		c.appendQuantity(value)
	default:
		c.write(own, key, value, layout)
	}
	c.close(own, mark, inList || holdsData(name) || holdsQuantities(name))
}

func (c *canonical) write(own int32, name string, value reflect.Value, layout *tree.Layout) {
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	if layout != nil && layout.Custom && value.IsValid() {
		value, layout = plainOf(value), nil
	}
	switch value.Kind() {
	case reflect.String:
		c.text = tree.AppendString(c.text, value.String())
	case reflect.Int, reflect.Int32, reflect.Int64:
		c.text = strconv.AppendInt(c.text, value.Int(), 10)
	case reflect.Slice:
		c.text = append(c.text, '[')
		for i := range value.Len() {
			c.add(own, name, "", value.Index(i), layout)
		}
		c.text = append(c.text, ']')
	case reflect.Struct, reflect.Map:
		c.text = append(c.text, '{')
		c.addEntries(own, name, value, layout, nil)
		c.text = append(c.text, '}')
	default:
		c.parts[own].isFloat = value.CanFloat() && layout == nil
		c.appendJSON(value)
	}
}

func plainOf(value reflect.Value) reflect.Value {
	if value.CanAddr() {
		value = value.Addr()
	}
	if port, ok := value.Interface().(*intstr.IntOrString); ok && port.Type == intstr.Int {
		return reflect.ValueOf(&port.IntVal).Elem()
	}
	plain, _ := tree.Copy(value.Interface()) // An object's own types can be written.
	return reflect.ValueOf(plain)
}

// addEntries writes those of a struct or a map, but for some keys.
func (c *canonical) addEntries(own int32, name string, value reflect.Value, layout *tree.Layout, but []string) {
	if value.Kind() == reflect.Struct {
		special := holdsData(name) || holdsQuantities(name)
		for _, f := range layout.Sorted {
			if entry := f.In(value); !entry.IsValid() || slices.Contains(but, f.Name) {
				continue
			} else if special {
				c.add(own, name, f.Name, entry, f.Layout())
			} else {
				at, mark := c.open(own, f.Name, f.Quoted)
				c.write(at, f.Name, entry, f.Layout())
				c.close(at, mark, false)
			}
		}
		return
	}
	switch entries := value.Interface().(type) {
	case map[string]string:
		c.addTexts(own, name, entries, but)
	case corev1.ResourceList:
		if holdsQuantities(name) {
			eachSorted(c, entries, but, func(key string, quantity resource.Quantity) {
				at, mark := c.open(own, key, "")
				c.appendMilli(&quantity)
				c.close(at, mark, true)
			})
			return
		}
		c.addEntries(own, name, plainOf(value), nil, but)
	case map[string]any:
		eachSorted(c, entries, but, func(key string, entry any) { c.add(own, name, key, reflect.ValueOf(entry), nil) })
	default:
		if !value.IsNil() {
			c.addEntries(own, name, plainOf(value), nil, but)
		}
	}
}

func (c *canonical) addTexts(own int32, name string, entries map[string]string, but []string) {
	eachSorted(c, entries, but, func(key, text string) {
		if !holdsData(name) {
			c.add(own, name, key, reflect.ValueOf(text), nil)
			return
		}
		if c.text[len(c.text)-1] != '{' {
			c.text = append(c.text, ',')
		}
		c.text = tree.AppendString(append(tree.AppendString(c.text, key), ':'), text)
	})
}

func eachSorted[K ~string, V any](c *canonical, entries map[K]V, but []string, visit func(string, V)) {
	start := len(c.keys)
	for key := range entries {
		if !slices.Contains(but, string(key)) {
			c.keys = append(c.keys, string(key))
		}
	}
	slices.Sort(c.keys[start:])
	for i, end := start, len(c.keys); i < end; i++ {
		visit(c.keys[i], entries[K(c.keys[i])])
	}
	c.keys = c.keys[:start]
}

func (c *canonical) appendJSON(value reflect.Value) {
	switch value.Kind() {
	case reflect.Invalid:
		c.text = append(c.text, "null"...)
	case reflect.Bool:
		c.text = strconv.AppendBool(c.text, value.Bool())
	default:
		plain, _ := tree.Copy(value.Interface()) // An object's own types can be written.
		text, _ := json.Marshal(plain)
		c.text = append(c.text, text...)
	}
}

func (c *canonical) appendQuantity(value reflect.Value) {
	var plain any
	if value.IsValid() {
		plain, _ = tree.Copy(value.Interface()) // An object's own types can be written.
	}
	c.appendJSON(reflect.ValueOf(canonicalQuantity(plain)))
}

func (c *canonical) appendMilli(quantity *resource.Quantity) {
	var room [24]byte
	number, suffix := resource.NewMilliQuantity(quantity.MilliValue(), resource.DecimalSI).CanonicalizeBytes(room[:0])
	c.text = append(append(append(append(c.text, '"'), number...), suffix...), '"')
}
