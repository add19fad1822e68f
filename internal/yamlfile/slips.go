package yamlfile

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"strconv"
)

var errorLine = regexp.MustCompile(`^yaml: line (\d+):`)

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

// withSlips adds to a syntax error the slips that may have caused it.
func withSlips(err error, data []byte) error {
	last := math.MaxInt
	if parts := errorLine.FindStringSubmatch(err.Error()); parts != nil {
		line, _ := strconv.Atoi(parts[1])
		last = line + 1 // The parser counts some lines from 0.
	}
	for _, slip := range slips {
		if line := lineOf(slip.pattern, data); line > 0 && line <= last {
			err = fmt.Errorf("%w; line %d has %s", err, line, slip.what)
		}
	}
	return err
}

// lineOf returns the first line with a match, or 0.
func lineOf(pattern *regexp.Regexp, data []byte) int {
	if at := pattern.FindIndex(data); at != nil {
		return lineAt(data, at[0])
	}
	return 0
}

func lineAt(data []byte, offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
