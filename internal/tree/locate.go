package tree

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
)

var (
	syntaxMessage = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	// The parser counts lines from 0 in these messages, and from 1 in all others.
	countedFromZero = regexp.MustCompile(`^(did not find expected (key|node content|'-' indicator|',' or|<document start>)|found (undefined tag|duplicate %|incompatible YAML))`)
	unprintable     = regexp.MustCompile(`[\x00-\x08\x0B\x0C\x0E-\x1F\x7F-\x84\x86-\x9F\x{FFFE}\x{FFFF}]`)
)

// locate gives a syntax error of the YAML parser its true line. The parser names
// none for the first line, for an unknown anchor or for a control character.
func locate(err error, data []byte) error {
	parts := syntaxMessage.FindStringSubmatch(err.Error())
	if parts == nil {
		return err
	}
	line, _ := strconv.Atoi(parts[1]) // No number is 0.
	problem := parts[2]
	switch anchor := unknownAnchor.FindStringSubmatch(problem); {
	case anchor != nil:
		line = lineOf(regexp.MustCompile(`(?m)^[^#\n]*\*`+regexp.QuoteMeta(anchor[1])+`([^\w-]|$)`), data)
	case problem == "control characters are not allowed":
		line = lineOf(unprintable, data)
	case line == 0 || countedFromZero.MatchString(problem):
		line++
	}
	// What is missing at the end of the text is missing on its last line.
	return fmt.Errorf("yaml: line %d: %s", min(line, lineAt(data, len(bytes.TrimRight(data, " \t\r\n")))), problem)
}

func lineOf(pattern *regexp.Regexp, data []byte) int {
	if at := pattern.FindIndex(data); at != nil {
		return lineAt(data, at[0])
	}
	return 1
}

func lineAt(data []byte, offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
