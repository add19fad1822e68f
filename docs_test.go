package berth_test

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/berth/berth/internal/testkit"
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

func TestDocsCodeIsCompiledAsAnExample(t *testing.T) {
	words := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	examples, found := words(read("*example_test.go", "*/*example_test.go", "*/*/*example_test.go")), 0
	for _, page := range Must(filepath.Glob("docs/*.md")) {
		for _, code := range blocks(page, "go") {
			found++
			compiled := strings.Contains(examples, words(code)) // assert.Contains would print every example.
			assert.True(t, compiled, "%s has code that is in no example_test.go:\n%s", page, code)
		}
	}
	assert.Greater(t, found, 5)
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
	assert.Contains(t, strings.ReplaceAll(read("rollout/driver/example_test.go"), "\t// ", ""), blocks("docs/rollout.md", "text")[0])
}

func TestDocsLinksLeadSomewhere(t *testing.T) {
	anchors := strings.NewReplacer("## ", "#", " ", "-", "`", "", "'", "", ",", "")
	for _, page := range append(Must(filepath.Glob("docs/*.md")), "README.md") {
		for _, link := range regexp.MustCompile(`\]\(([^)#]*)(#[^)]*)?\)`).FindAllStringSubmatch(read(page), -1) {
			target := read(filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page))))
			assert.Contains(t, anchors.Replace(strings.ToLower(target)), link[2]+"\n", "%s links to %s%s", page, link[1], link[2])
		}
	}
}
