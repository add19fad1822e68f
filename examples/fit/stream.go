package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/berth/berth/manifest"
)

// stream reads JSON objects, and lists of them, a part at a time.
type stream struct {
	*cluster
	*json.Decoder
	// source is refilled for each value, which limits the size of one.
	source *io.LimitedReader
	// fields are those of the list at hand, and items the objects that are yet to be added. A comma follows each.
	fields, items []byte
}

// filling returns all that is asked for, since the decoder goes over its white space again after each read.
type filling struct{ io.Reader }

func (f filling) Read(into []byte) (int, error) {
	n, err := io.ReadFull(f.Reader, into)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return n, nil
	}
	return n, err
}

func (c *cluster) stream(text io.Reader) error {
	source := &io.LimitedReader{R: filling{text}, N: manifest.MaxBytes}
	s := &stream{cluster: c, Decoder: json.NewDecoder(source), source: source}
	for {
		opening, err := s.Token()
		switch {
		case errors.Is(err, io.EOF) && source.N > 0:
			return s.flush()
		case opening == json.Delim('['):
			err = s.readItems()
		case opening == json.Delim('{'):
			err = s.readObject()
		default:
			err = s.malformed(cmp.Or(err, errors.New("a value is no object")))
		}
		if err != nil {
			return err
		}
	}
}

func (s *stream) malformed(err error) error {
	if s.source.N == 0 || len(s.fields) > manifest.MaxBytes {
		return fmt.Errorf("an object is larger than the limit of %d MiB", manifest.MaxBytes>>20)
	} else if err != nil {
		return fmt.Errorf("%w: at byte %d: %w", errIncomplete, s.InputOffset(), err)
	}
	return nil
}

func (s *stream) appendValue(to *[]byte) error {
	var value json.RawMessage
	s.source.N = manifest.MaxBytes
	err := s.Decode(&value)
	*to = append(append(*to, value...), ',')
	return s.malformed(err)
}

func (s *stream) readItems() (err error) {
	for err == nil && s.More() {
		err = s.appendValue(&s.items)
		if err == nil && len(s.items) > partBytes {
			err = s.flush()
		}
	}
	if err == nil {
		_, err = s.Token()
		return s.malformed(err)
	}
	return err
}

// readObject takes one that has items for a list, and any other for an item.
func (s *stream) readObject() (err error) {
	isList := false
	for s.More() && err == nil {
		var key json.Token
		if key, err = s.Token(); err != nil {
			return s.malformed(err)
		} else if key != "items" {
			quoted, _ := json.Marshal(key) // It is a string.
			s.fields = append(append(s.fields, quoted...), ':')
			err = s.appendValue(&s.fields)
		} else if opening, _ := s.Token(); opening == json.Delim('[') {
			isList, err = true, s.readItems()
		}
	}
	if err != nil {
		return err
	} else if _, err := s.Token(); err != nil {
		return s.malformed(err)
	}
	if !isList {
		s.items, s.fields = fmt.Appendf(s.items, "{%s},", bytes.TrimSuffix(s.fields, []byte(","))), nil
	}
	if isList || len(s.items) > partBytes {
		err = s.flush()
	}
	s.fields = nil
	return err
}

// flush adds the items as a list of their own. Kubectl prints a List's kind after them.
func (s *stream) flush() error {
	var head struct{ APIVersion, Kind string }
	_ = json.Unmarshal(fmt.Appendf(nil, `{%s"": 0}`, s.fields), &head) // Parse says what is wrong with them.
	fields := s.fields
	if head.APIVersion == "" {
		fields = append([]byte(`"apiVersion": "v1",`), fields...)
	}
	if head.Kind == "" {
		fields = append([]byte(`"kind": "List",`), fields...)
	}
	part := fmt.Appendf(nil, `{%s"items": [%s]}`, fields, bytes.TrimSuffix(s.items, []byte(",")))
	s.items = s.items[:0]
	return s.add(part)
}
