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

// slips are common causes of syntax errors, which the parser meets only later or describes in its own terms.
var slips = [...]struct {
	pattern *regexp.Regexp
	what    string
}{
	{regexp.MustCompile(`(?m)^[ -]*([\w./-]+:)?\x{A0}`), "a no-break space where a space must be"},
	{regexp.MustCompile(`(?m)^ *\t`), "a tab, and YAML is indented with spaces"},
	{regexp.MustCompile(`(?m)^ *(//|/\*)`), "a comment of a kind that neither YAML nor JSON has"},
	{regexp.MustCompile("(?m)^```"), "a Markdown fence"},
	{regexp.MustCompile(`\x00`), "a zero byte, as in UTF-16 without a byte-order mark; save it as UTF-8"},
}

// locate gives a syntax error of the YAML parser its true line and cause. The parser
// names no line for the first one, for an unknown anchor or for a control character.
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
	line = min(max(line, 1), lineAt(data, len(bytes.TrimRight(data, " \t\r\n"))))
	for _, slip := range slips {
		if at := lineOf(slip.pattern, data); at > 0 && at <= line {
			problem += fmt.Sprintf("; line %d has %s", at, slip.what)
		}
	}
	return fmt.Errorf("yaml: line %d: %s", line, problem)
}

// lineOf returns the first line with a match, or 0.
func lineOf(pattern *regexp.Regexp, data []byte) int {
	if at := pattern.FindIndex(data); at != nil {
		return lineAt(data, at[0])
	}
	return 0
}

func lineAt(data []byte, offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
