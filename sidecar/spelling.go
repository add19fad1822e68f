package sidecar

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/tree"
)

var knownKeys = func() (names []string) {
	for _, spec := range keySpecs {
		names = append(names, spec.name, spec.old)
	}
	return slices.Concat(otherKeys[:], names)
}()

var isKnownKey = sets.New(knownKeys...)

func (r *report) keys(w *Workload) {
	var doubtful []string
	for name := range w.Template.Annotations {
		// Most keys are known, and right where they are.
		if !isKnownKey.Has(name) || !w.onKnative() || w.onKServe() && strings.HasSuffix(name, "cale") {
			doubtful = append(doubtful, name)
		}
	}
	slices.Sort(doubtful)
	for _, name := range doubtful {
		under := func(prefixes ...string) bool {
			return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(strings.ToLower(name), prefix) })
		}
		switch {
		case !under(istioPrefix, proxyPrefix, queuePrefix, autoscalingPrefix):
		case !isKnownKey.Has(name):
			r.add(CodeUnknownKey, annotationPath(name), hint(name), "nothing reads this key")
		case !w.onKnative() && under(queuePrefix, autoscalingPrefix):
			r.add(CodeIdleInRawMode, annotationPath(name), "remove it", "without Knative it does nothing")
		case w.onKServe() && slices.Contains([]string{keySpecs[minScale].name, keySpecs[minScale].old, keySpecs[maxScale].name}, name):
			r.add(CodeIdleSetting, annotationPath(name), "use minReplicas and maxReplicas", "KServe drops or overrides it")
		}
	}
	text := w.Template.Annotations[proxyConfigKey]
	if _, bare := bareWorkers(text); bare || text == "" {
		return
	}
	config, _ := parseProxyConfig(text)
	for _, name := range tree.SortedKeys(config) {
		if name != "concurrency" && distance(tree.Fold(name), "concurrency") <= 2 {
			r.add(CodeUnknownKey, annotationPath(proxyConfigKey), "did you mean concurrency?", "Istio silently ignores its key %s", name)
		}
	}
}

// hint names the known key that has the same words in any order and under any prefix, or else is a few slips away.
func hint(name string) string {
	_, own, _ := strings.Cut(name, "/")
	best, fewest := "remove it", min(len(own)/3, 4)+1
	for _, key := range knownKeys {
		_, theirs, _ := strings.Cut(key, "/")
		if theirs == "" || len(own) > 2*len(theirs) {
			continue
		}
		slips := distance(tree.Fold(own), tree.Fold(theirs))
		if slices.Equal(sortedWords(own), sortedWords(theirs)) {
			slips = 0
		}
		if slips < fewest {
			best, fewest = "did you mean "+key+"?", slips
		}
	}
	return best
}

var word = regexp.MustCompile(`[A-Z]?[a-z0-9]+|[A-Z]+`)

func sortedWords(name string) []string {
	words := strings.Fields(strings.ToLower(strings.Join(word.FindAllString(name, -1), " ")))
	slices.Sort(words)
	return words
}

// distance is the number of edits between two keys.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
