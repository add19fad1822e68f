// Package yamlfile reads the documents of a YAML or JSON file, with the parser that kubectl has.
package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	strictjson "sigs.k8s.io/json"
	yaml "sigs.k8s.io/yaml/goyaml.v2"

	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/plain"
)

var errRepeated = errors.New("is set twice")

// Parse reads every document that is not empty.
func Parse(data []byte) ([]any, error) {
	data, err := AsUTF8(data)
	if err != nil {
		return nil, fmt.Errorf("line %d: the text is not UTF-8; save it as UTF-8", lineAt(data, len(data)))
	}
	inside, braced := bytes.CutPrefix(bytes.TrimLeft(data, "[ \t\r\n"), []byte("{"))
	if !braced {
		return parseYAML(data)
	}
	documents, jsonErr := parseJSON(data)
	if jsonErr == nil {
		return documents, nil
	}
	// YAML's flow style opens with a brace too.
	documents, err = parseYAML(data)
	if err != nil && bytes.HasPrefix(bytes.TrimSpace(inside), []byte(`"`)) {
		return nil, jsonErr
	}
	return documents, err
}

// AsUTF8 returns the text without byte-order marks.
func AsUTF8(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), data)
	// Joined files have a byte-order mark at the start of any line.
	return bytes.ReplaceAll(data, []byte("\n\uFEFF"), []byte("\n")), err
}

// ParsePlain is Parse without literals. It is quick for one JSON object, which may be large.
func ParsePlain(data []byte) ([]any, error) {
	var document map[string]any
	if repeats, err := strictjson.UnmarshalStrict(data, &document, strictjson.DisallowDuplicateFields); err == nil && len(repeats) == 0 && utf8.Valid(data) && plain.Is(document, 0) {
		return []any{document}, nil
	}
	documents, err := Parse(data)
	for i := 0; err == nil && i < len(documents); i++ {
		documents[i], err = plain.Copy(documents[i])
	}
	return documents, err
}

func parseJSON(data []byte) (documents []any, _ error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	for {
		var document any
		start := decoder.InputOffset()
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			syntax := &json.SyntaxError{Offset: int64(len(data))}
			errors.As(err, &syntax)
			return nil, fmt.Errorf("json: line %d: %w", lineAt(data, min(int(syntax.Offset), len(data))), err)
		}
		// encoding/json lets a repeated key win silently.
		if repeats, _ := strictjson.UnmarshalStrict(data[start:decoder.InputOffset()], new(any), strictjson.DisallowDuplicateFields); len(repeats) > 0 {
			return nil, fmt.Errorf("json: a key %w: %w", errRepeated, repeats[0])
		}
		if document, err := plain.Rewrite(document, 0, jsonLiteral); err != nil {
			return nil, err
		} else if document != nil {
			documents = append(documents, document)
		}
	}
}

func jsonLiteral(value any) (any, error) {
	switch value := value.(type) {
	case bool:
		return decode.Literal{Text: strconv.FormatBool(value), Value: value}, nil
	case json.Number:
		if whole, err := value.Int64(); err == nil {
			return whole, nil
		}
		fraction, err := value.Float64()
		return decode.Literal{Text: value.String(), Value: fraction}, err
	}
	return value, nil
}

func parseYAML(data []byte) ([]any, error) {
	var documents []any
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	room := min(baseRoom+growth*len(data), mostRoom)
	for {
		document := Document{room: &room}
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil && !document.parsed:
			return nil, withSlips(err, data)
		case err != nil && len(documents) > 0:
			return nil, fmt.Errorf("document %d: %w", len(documents)+1, err)
		case err != nil:
			return nil, err
		}
		if document.Value != nil {
			documents = append(documents, document.Value)
		}
	}
}
