// Package tree reads YAML and JSON into plain maps and lists, and those into
// structs, with errors that name the field.
package tree

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/validation/field"
	yaml "sigs.k8s.io/yaml/goyaml.v2"
)

// MaxDepth is the deepest nesting that is read. It also stops cyclic input.
const MaxDepth = 200

var errTooDeep = fmt.Errorf("nested deeper than %d levels", MaxDepth)

// Literal is an unquoted scalar that is neither a string nor a plainly written
// integer, with the text that it had in the file.
type Literal struct {
	Text  string
	Value any
}

// Exact reports whether the value prints as it was written.
func (l Literal) Exact() bool { return fmt.Sprint(l.Value) == l.Text }

// octal reports whether a leading zero has made it another whole number than it looks.
func (l Literal) octal() bool {
	decimal, err := strconv.ParseInt(l.Text, 10, 64)
	whole, isWhole := l.Value.(int64)
	return err == nil && isWhole && whole != decimal
}

// MarshalJSON writes the value, for hosts that save their configuration.
func (l Literal) MarshalJSON() ([]byte, error) { return json.Marshal(l.Value) }

// MarshalYAML writes the value, for hosts that save their configuration.
func (l Literal) MarshalYAML() (any, error) { return l.Value, nil }

// Parse reads every document that is not empty.
func Parse(data []byte) ([]any, error) {
	data, err := toUTF8(data)
	if err != nil {
		return nil, err
	}
	start := bytes.TrimLeft(data, " \t\r\n")
	if !bytes.HasPrefix(start, []byte("{")) {
		return parseYAML(data)
	}
	documents, jsonErr := parseJSON(data)
	if jsonErr == nil {
		return documents, nil
	}
	// YAML's flow style opens with a brace too.
	documents, err = parseYAML(data)
	if err != nil && bytes.HasPrefix(bytes.TrimLeft(start[1:], " \t\r\n"), []byte(`"`)) {
		return nil, jsonErr
	}
	return documents, err
}

// Problem turns an error of Parse into one that names a field.
func Problem(path *field.Path, err error) *field.Error {
	return field.Invalid(path, field.OmitValueType{}, err.Error())
}

func parseYAML(data []byte) ([]any, error) {
	var documents []any
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for number := 1; ; number++ {
		var document Document
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil && !document.parsed:
			return nil, locate(err, data)
		case err != nil && number > 1:
			return nil, fmt.Errorf("document %d: %w", number, err)
		case err != nil:
			return nil, err
		}
		if document.Value != nil {
			documents = append(documents, document.Value)
		}
	}
}

func toUTF8(data []byte) ([]byte, error) {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xFE, 0xFF}):
		order = binary.BigEndian
	case len(data) > 1 && (data[0] == 0 || data[1] == 0):
		return nil, errors.New("the text looks like UTF-16 without a byte-order mark; save it as UTF-8")
	default:
		return checkUTF8(data)
	}
	if len(data)%2 != 0 {
		return nil, errors.New("the UTF-16 text ends in the middle of a character")
	}
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return checkUTF8([]byte(string(utf16.Decode(units))))
}

// checkUTF8 refuses other encodings, which encoding/json would silently mangle,
// and drops byte-order marks, which joined files have at the start of any line.
func checkUTF8(data []byte) ([]byte, error) {
	if !utf8.Valid(data) {
		lines := bytes.Split(data, []byte("\n"))
		bad := slices.IndexFunc(lines, func(line []byte) bool { return !utf8.Valid(line) })
		return nil, fmt.Errorf("line %d: the text is not UTF-8; save it as UTF-8", bad+1)
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if joined := []byte("\n\uFEFF"); bytes.Contains(data, joined) {
		data = bytes.ReplaceAll(data, joined, []byte("\n"))
	}
	return data, nil
}
