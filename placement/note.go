package placement

import (
	"encoding/json"
	"slices"
	"strings"
)

// noteOf returns what record.Encode makes of a written for each entry that gets our selection, or "" if none does.
// By encoding/json, tuning and spreading a template takes over a third longer.
func noteOf(entries []entry, ours *selection) string {
	var room [768]byte
	var sortingRoom [4]label
	text, labels := room[:0], append(sortingRoom[:0], ours.list()...)
	slices.SortFunc(labels, func(a, b label) int { return strings.Compare(a.key, b.key) })
	labels = slices.Compact(labels)
	add := func(before, value string) { text = appendString(append(text, before...), value) }
	for _, e := range entries {
		if !e.selects {
			continue
		}
		add(`,{"key":`, e.rule.TopologyKey)
		add(`,"when":`, string(e.rule.WhenUnsatisfiable))
		opening, closing := `,"labels":{`, ""
		for _, l := range labels {
			if !slices.ContainsFunc(e.rule.labels, func(own label) bool { return own.key == l.key }) {
				add(opening, l.key)
				add(":", l.value)
				opening, closing = ",", "}"
			}
		}
		text = append(text, closing...)
		if e.addsKey(ours) {
			add(`,"matchLabelKey":`, ours.key)
		}
		if e.operator {
			add(`,"digest":`, e.rule.digest)
		}
		text = append(text, '}')
	}
	if len(text) == 0 {
		return ""
	}
	return `{"v":1,"data":[` + string(text[1:]) + "]}"
}

var unescaped = func() (safe [256]bool) {
	for c := ' '; c <= '~'; c++ {
		safe[c] = !strings.ContainsRune(`"\<>&`, c)
	}
	return safe
}()

// appendString appends a string as encoding/json writes it. It allocates nothing for the characters that manifests usually have.
func appendString(out []byte, text string) []byte {
	start, done := len(out), 0
	out = append(out, '"')
	for i := range len(text) {
		switch c := text[i]; {
		case unescaped[c]:
		case c == '"':
			out, done = append(append(out, text[done:i]...), '\\', '"'), i+1
		case c == '\n':
			out, done = append(append(out, text[done:i]...), '\\', 'n'), i+1
		default:
			quoted, _ := json.Marshal(text) // Any string will do.
			return append(out[:start], quoted...)
		}
	}
	return append(append(out, text[done:]...), '"')
}
