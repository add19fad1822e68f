package sidecar

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/spelling"
)

var knownKeys = func() (names []string) {
	for _, spec := range predict.KeySpecs {
		names = append(names, spec.Name, spec.Old)
	}
	return slices.Concat(predict.OtherKeys[:], names)
}()

var isKnownKey = sets.New(knownKeys...)

func (r *report) keys(w *predict.Workload) {
	var doubtful []string
	for name := range w.Template.Annotations {
		// Most keys are known, and right where they are.
		if !isKnownKey.Has(name) || !w.Has().KnativeAutoscaler || w.Has().ScalingFields && strings.HasSuffix(name, "cale") {
			doubtful = append(doubtful, name)
		}
	}
	slices.Sort(doubtful)
	for _, name := range doubtful {
		under := func(prefixes ...string) bool {
			return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(strings.ToLower(name), prefix) })
		}
		switch {
		case !under(predict.IstioPrefix, predict.ProxyPrefix, predict.QueuePrefix, predict.AutoscalingPrefix):
		case !isKnownKey.Has(name):
			r.add(CodeUnknownKey, r.paths.Annotation(name), hint(name), "nothing reads this key")
		case !w.Has().KnativeAutoscaler && under(predict.QueuePrefix, predict.AutoscalingPrefix):
			r.add(CodeIdleInRawMode, r.paths.Annotation(name), "remove it", "without Knative it does nothing")
		case w.Has().ScalingFields && slices.Contains([]string{predict.KeySpecs[predict.MinScale].Name, predict.KeySpecs[predict.MinScale].Old, predict.KeySpecs[predict.MaxScale].Name}, name):
			r.add(CodeIdleSetting, r.paths.Annotation(name), "use minReplicas and maxReplicas", "KServe drops or overrides it")
		}
	}
	text := w.Template.Annotations[predict.ProxyConfigKey]
	if _, bare := predict.BareWorkers(text); bare || text == "" {
		return
	}
	config, _ := predict.ParseProxyConfig(text)
	for _, name := range sorted.Keys(config) {
		if name != "concurrency" && distance(spelling.Fold(name), "concurrency") <= 2 {
			r.add(CodeUnknownKey, r.paths.Annotation(predict.ProxyConfigKey), "did you mean concurrency?", "Istio silently ignores its key %s", name)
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
		slips := distance(spelling.Fold(own), spelling.Fold(theirs))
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
