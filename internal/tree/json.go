package tree

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// parseJSON goes token by token, because Unmarshal lets a repeated key win silently.
func parseJSON(data []byte) ([]any, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var documents []any
	for len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		document, err := readJSON(decoder, 0)
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return nil, fmt.Errorf("json: line %d: %w", lineAt(data, int(decoder.InputOffset())), err)
		}
		if document != nil {
			documents = append(documents, document)
		}
	}
	return documents, nil
}

func readJSON(decoder *json.Decoder, depth int) (any, error) {
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	switch token := token.(type) {
	case json.Delim:
		if token == '[' {
			return readJSONList(decoder, depth)
		}
		return readJSONObject(decoder, depth)
	case json.Number:
		if whole, err := token.Int64(); err == nil {
			return whole, nil
		}
		value, err := token.Float64()
		return Literal{Text: token.String(), Value: value}, err
	case bool:
		return Literal{Text: strconv.FormatBool(token), Value: token}, nil
	default:
		return token, nil
	}
}

func readJSONList(decoder *json.Decoder, depth int) (any, error) {
	list := []any{}
	for decoder.More() {
		item, err := readJSON(decoder, depth+1)
		if err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	_, err := decoder.Token()
	return list, err
}

func readJSONObject(decoder *json.Decoder, depth int) (any, error) {
	object := map[string]any{}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		key, _ := token.(string) // The decoder yields nothing else here.
		if _, repeated := object[key]; repeated {
			return nil, fmt.Errorf("key %q is set twice", key)
		}
		if object[key], err = readJSON(decoder, depth+1); err != nil {
			return nil, err
		}
	}
	_, err := decoder.Token()
	return object, err
}
