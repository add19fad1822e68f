package config_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth"
	"github.com/berth/berth/config"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
)

const plain = `topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: zone
    whenUnsatisfiable: DoNotSchedule
    labelSelector:
      matchLabels: {Tier: VALUE}
`

var pods = Must(placement.KnativeService("web").Build())

func tier(value string) string { return strings.Replace(plain, "VALUE", value, 1) }

func constraintsOf(text string) (any, error) {
	settings, err := load(text)
	if err != nil {
		return nil, err
	}
	return settings.Spread.Constraints(pods)
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

var sameAsPlain = map[string]string{
	"a number":        tier("1"),
	"snake case":      strings.NewReplacer("topologySpreadConstraints", "topology_spread_constraints", "maxSkew", "max_skew").Replace(tier("1")),
	"Go's names":      strings.NewReplacer("topologyS", "TopologyS", "maxSkew", "MaxSkew", "labelS", "LabelS", "matchL", "MatchL").Replace(tier("1")),
	"CRLF and a mark": "\uFEFF" + strings.ReplaceAll(tier("1"), "\n", "\r\n"),
	"PowerShell":      inUTF16("\uFEFF"+strings.ReplaceAll(tier("1"), "\n", "\r\n"), binary.LittleEndian),
	"big-endian":      inUTF16("\uFEFF"+tier("1"), binary.BigEndian),
	"empty documents": "# settings\n---\n---\n" + tier("1") + "---\n# end\n",
	"anchors":         strings.Replace(tier("*one"), "- maxSkew: 1", "- <<: {maxSkew: &one 1}", 1),
	"flow style":      "{topologySpreadConstraints: [{maxSkew: 1.0, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {Tier: 1}}}], sidecar: null}",
	"JSON":            "\uFEFF{\n\t\"topologySpreadConstraints\": [{\"maxSkew\": 1, \"topologyKey\": \"zone\", \"whenUnsatisfiable\": \"DoNotSchedule\", \"labelSelector\": {\"matchLabels\": {\"Tier\": 1}}}]}",
}

func TestSettingsAsPeopleSaveThem(t *testing.T) {
	want := Must(constraintsOf(tier(`"1"`)))
	for name, text := range sameAsPlain {
		have, err := constraintsOf(text)
		require.NoError(t, err, name)
		assert.Equal(t, want, have, name)
	}
	for _, value := range []string{"1.5", "true", `"1.10"`, `"null"`, "2026-12-25"} {
		assert.Equal(t, strings.Trim(value, `"`), At(Must(constraintsOf(tier(value))), 0, "labelSelector", "matchLabels", "Tier"))
	}
	assert.Empty(t, Must(constraintsOf("# nothing\n{}")))
	for _, empty := range []string{"", "\n", "# nothing\n", "---\n", "\ufeff"} {
		_, err := constraintsOf(empty)
		Invalid(t, err, "settings")
	}
}

func bomb(item string) string {
	text := "l0: &l0 " + item + "\n"
	for level := 1; level < 10; level++ {
		text += fmt.Sprintf("l%d: &l%[1]d [%s]\n", level, strings.Repeat(fmt.Sprintf("*l%d,", level-1), 9))
	}
	return text
}

const atTier = "topologySpreadConstraints[0].labelSelector.matchLabels[Tier]"

var refused = map[string][2]string{
	tier("1.10"): {atTier, "YAML reads this as 1.1"}, tier("010"): {atTier, "as 8"}, tier("1e3"): {atTier, "as 1000"}, tier("no"): {atTier, "as false"},
	tier("1_000"): {atTier, "as 1000"}, tier("null"): {atTier, "has no value"}, tier("[a]"): {atTier, "not a list"},

	strings.Replace(tier("a"), "labelSelector", "labelSelectors", 1): {"topologySpreadConstraints[0].labelSelectors", "unknown key"},
	strings.Replace(tier("a"), "1", "99999999999", 1):                {"topologySpreadConstraints[0].maxSkew", "out of range"},
	strings.Replace(tier("a"), "1", "010", 1):                        {"topologySpreadConstraints[0].maxSkew", "leading zero"},
	strings.Replace(tier("a"), "1", "1.5", 1):                        {"topologySpreadConstraints[0].maxSkew", "whole number"},
	tier("a") + "    maxSkew: 2\n":                                   {"settings", "topologySpreadConstraints[0].maxSkew is set twice"},

	"topologySpread: []":                                        {"topologySpread", "unknown key"},
	"selectBy: app\nselect_by: stable":                          {"select_by", "set twice"},
	`{"selectBy": "app", "selectBy": "app"}`:                    {"settings", "set twice"},
	"{\n\"selectBy\": \"app\"":                                  {"settings", "json: line 2"},
	"selectBy: [":                                               {"settings", "line 1"},
	"selectBy: app: x":                                          {"settings", "mapping values"},
	"selectBy: app\n\tsidecar: {}":                              {"settings", "line 2: found a tab"},
	"selectBy: app\n\n- a\n\nsidecar: {}":                       {"settings", "did not find expected key"},
	"# *by\nsidecar: &byte {}\na: *byte\nselectBy: *by\nb: 1":   {"settings", "unknown anchor 'by'"},
	"sidecar: {}\nselectBy: \x1b[0mapp\nb: 1":                   {"settings", "control characters"},
	"---\n---\nselectBy: app\nselectBy: app":                    {"settings", "key selectBy is set twice"},
	"sidecar:\n\tactivator: always":                             {"settings", "line 2 has a tab"},
	"# a:\u00a0b\nselectBy:\u00a0app\nsidecar: {}":              {"settings", "line 2 has a no-break space"},
	"// ours\n{\n  \"selectBy\": \"app\"\n}":                    {"settings", "line 1 has a comment"},
	"```yaml\nselectBy: app\n```":                               {"settings", "line 1 has a Markdown fence"},
	"- a":                                                       {"settings", "must be a mapping"},
	"a: 1\n---\nb: 2":                                           {"settings", "2 documents"},
	"\n# caf\xe9":                                               {"settings", "line 2: the text is not UTF-8"},
	inUTF16("a: 1", binary.LittleEndian):                        {"settings", "UTF-16 without a byte-order mark"},
	bomb("x"):                                                   {"settings", "excessive aliasing"},
	"a: &a [*a]":                                                {"settings", "contains itself"},
	"a: " + strings.Repeat("[", 300) + strings.Repeat("]", 300): {"settings", "nested deeper"},
}

func TestBadSettingsNameTheCauseAndThePlace(t *testing.T) {
	for text, want := range refused {
		_, err := constraintsOf(text)
		Invalid(t, err, want[0])
		assert.ErrorContains(t, err, want[1])
	}
	_, err := constraintsOf(strings.Repeat(" ", config.MaxBytes+1))
	assert.ErrorContains(t, err, "above the limit")
	_, err = constraintsOf("a: &a " + strings.Repeat("x", 500_000) + "\nb: [" + strings.Repeat("*a, 1, 1, ", 1000) + "]")
	assert.ErrorContains(t, err, "expands to more than")
}

func FuzzSettings(f *testing.F) {
	for _, text := range sameAsPlain {
		f.Add(text)
	}
	for text := range refused {
		f.Add(text)
	}
	f.Add("sidecar: {istio: {concurrency: followLimit, resources: {limits: {cpu: 1e2}}}, activator: -1, autoscaling: {window: 1m, class: hpa, memoryTargetPercent: 5}}")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := constraintsOf(text); err != nil {
			require.ErrorAs(t, err, new(*berth.InvalidError))
		}
	})
}
