package berth_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth"
	"github.com/berth/berth/config"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/manifest"
)

func blocks(file, language string) (all []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(Must(os.ReadFile(file))), -1) {
		all = append(all, match[1])
	}
	return all
}

func read(patterns ...string) (text string) {
	for _, pattern := range patterns {
		for _, file := range Must(filepath.Glob(pattern)) {
			text += string(Must(os.ReadFile(file)))
		}
	}
	return text
}

func TestDocsFirstProgramPrintsWhatTheReadmeSays(t *testing.T) {
	program := filepath.Join(t.TempDir(), "main.go")
	require.NoError(t, os.WriteFile(program, []byte(blocks("README.md", "go")[0]), 0o600))
	output, err := exec.CommandContext(context.Background(), "go", "run", program).CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Equal(t, blocks("README.md", "text")[0], string(output))
}

func exampleFiles() string {
	return read("*example_test.go", "*/*example_test.go", "*/*/*example_test.go")
}

func TestDocsCodeIsPartOfAnExample(t *testing.T) {
	words := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	// The manual shows one interface as it is declared.
	examples, found := words(exampleFiles()+read("rollout/driver/router.go")), 0
	for _, page := range Must(filepath.Glob("docs/*.md")) {
		for _, code := range blocks(page, "go") {
			found++
			isPart := strings.Contains(examples, words(code)) // assert.Contains would print every example.
			assert.True(t, isPart, "%s has code that is in no example_test.go:\n%s", page, code)
		}
	}
	assert.Greater(t, found, 5)
}

// Go only compiles an example that has no output.
func TestDocsExamplesAllRun(t *testing.T) {
	examples := regexp.MustCompile(`(?ms)^func (Example\w*)\(.*?^}`).FindAllStringSubmatch(exampleFiles(), -1)
	require.NotEmpty(t, examples)
	for _, example := range examples {
		assert.Contains(t, example[0], "// Output:", "%s never runs", example[1])
	}
}

func TestDocsListEveryFindingCode(t *testing.T) {
	for _, name := range core {
		page := read("docs/" + name + ".md")
		for _, code := range regexp.MustCompile(`berth\.Code = "(.*)"`).FindAllStringSubmatch(read(name+"/doc.go"), -1) {
			assert.Contains(t, page, "`"+code[1]+"`", name)
		}
	}
}

func TestDocsShowTheRealFilesAndOutput(t *testing.T) {
	assert.Equal(t, read("examples/testdata/all-settings.yaml"), blocks("docs/settings.md", "yaml")[0])
	assert.Equal(t, read("examples/testdata/churn.yaml"), blocks("docs/rollout.md", "yaml")[0])
	assert.Equal(t, read("rollout/driver/testdata/twice-through-the-gateway.yaml"), blocks("docs/routers.md", "yaml")[0])
	printed, shown := strings.ReplaceAll(read("rollout/driver/example_test.go"), "\t// ", ""), blocks("docs/rollout.md", "text")
	assert.Contains(t, printed, shown[0], "the steps")
	assert.Contains(t, printed, shown[2], "the refusal")
	assert.Contains(t, read("config/example_test.go"), blocks("docs/settings.md", "text")[0])
}

func TestDocsShowAllThatChangesInMerlinsOutput(t *testing.T) {
	const service = `{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService,
  metadata: {name: fraud-12, annotations: {serving.kserve.io/deploymentMode: Serverless, prometheus.io/scrape: "true", %s}},
  spec: {predictor: {minReplicas: 1, maxReplicas: 4, sklearn: {storageUri: "gs://m/12", resources: {requests: {cpu: 1, memory: 1Gi}}}, %s},
    transformer: {minReplicas: 1, maxReplicas: 2, containers: [{name: transformer, image: t, resources: {requests: {cpu: 1, memory: 512Mi}}}], %s}}}`
	const spread = `topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: fraud-12-%s-00001}}}]`
	const annotations = `queue.sidecar.serving.knative.dev/resourcePercentage: "10", autoscaling.knative.dev/class: hpa.autoscaling.knative.dev,
  autoscaling.knative.dev/metric: memory, autoscaling.knative.dev/target: "307", autoscaling.knative.dev/initial-scale: "2"`
	merlins, ours := Object(service, annotations, fmt.Sprintf(spread, "predictor"), fmt.Sprintf(spread, "transformer")), Object(service, "", "", "")
	_, err := Must(config.Load([]byte(blocks("docs/moving.md", "yaml")[0]))).Apply(ours, berth.Options{})
	require.NoError(t, err)

	var changes string
	for _, change := range Must(manifest.Diff(merlins, ours, "")).Changes {
		if change.New == nil {
			changes += "- " + change.Field + "\n"
		} else {
			changes += "+ " + change.Field + "\n"
		}
	}
	shown := blocks("docs/moving.md", "text")[0]
	ofPredictor := strings.Join(regexp.MustCompile(`(?m)^\+.*\n`).FindAllString(shown, -1), "")
	assert.Equal(t, shown+strings.ReplaceAll(ofPredictor, "predictor", "transformer"), changes)
	for component, target := range map[string]string{"predictor": "308", "transformer": "154"} {
		assert.Equal(t, target, At(ours.Object, "spec", component, "annotations", "autoscaling.knative.dev/target"))
	}
}

func TestDocsLinksLeadSomewhere(t *testing.T) {
	anchors := strings.NewReplacer("## ", "#", " ", "-", "`", "", "'", "", ",", "")
	for _, page := range append(Must(filepath.Glob("docs/*.md")), "README.md", "CHANGELOG.md") {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`).FindAllStringSubmatch(read(page), -1) {
			target := read(filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page))))
			assert.Contains(t, anchors.Replace(strings.ToLower(target)), link[2]+"\n", "%s links to %s%s", page, link[1], link[2])
		}
	}
}
