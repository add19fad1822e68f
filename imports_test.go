package berth_test

import (
	"context"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/berth/berth/internal/testkit"
)

const (
	module                    = "github.com/berth/berth"
	driver, submitter, client = "rollout/driver", "gang/submit", "internal/kube"
)

var (
	// connected alone have a client and a clock.
	connected = []string{driver, submitter, client}
	core      = []string{"placement", "rollout", "sidecar", "gang"}
	allowed   = regexp.MustCompile(`^([^.]*|k8s\.io/(api|apimachinery)/.*|k8s\.io/utils/ptr|sigs\.k8s\.io/(yaml.*|json)|golang\.org/x/text/.*|github\.com/evanphx/json-patch/v5|` + module + `(/internal/.*)?)$`)
	ofClient  = regexp.MustCompile(`^(k8s\.io/client-go/.*|github\.com/json-iterator/go)$`)
	impure    = regexp.MustCompile(`^(unsafe|os(/.*)?|log(/syslog)?|math/rand.*|k8s\.io/klog.*)$`)
	upstream  = regexp.MustCompile(`knative\.dev/|github\.com/kserve/|sigs\.k8s\.io/jobset|k8s\.io/client-go`)
)

// libraryFiles calls visit for each Go file of the library, with its folder.
func libraryFiles(t *testing.T, visit func(dir string, isTest bool, file *ast.File)) {
	files := 0
	require.NoError(t, filepath.WalkDir(".", func(name string, _ fs.DirEntry, err error) error {
		name = filepath.ToSlash(name)
		if slices.Contains([]string{".git", ".ci", "examples", "internal/e2e", "internal/bench", "internal/testkit", "internal/typed", "rollout/internal/scenarios"}, name) {
			return fs.SkipDir
		}
		if err == nil && strings.HasSuffix(name, ".go") {
			files++
			visit(path.Dir(name), strings.HasSuffix(name, "_test.go"), Must(parser.ParseFile(token.NewFileSet(), name, nil, 0)))
		}
		return err
	}))
	require.Greater(t, files, 50)
}

func TestImportRules(t *testing.T) {
	libraryFiles(t, func(dir string, isTest bool, file *ast.File) {
		isAboveCore := strings.HasPrefix(dir, "rollout/") || dir == "config" || dir == "manifest"
		for _, spec := range file.Imports {
			imported := Must(strconv.Unquote(spec.Path.Value))
			own := strings.TrimPrefix(imported, module+"/")
			switch {
			case !isTest && slices.Contains(connected, dir):
				assert.True(t, allowed.MatchString(imported) || own != imported || ofClient.MatchString(imported), "%s imports %s", dir, imported)
			case !isTest:
				assert.True(t, allowed.MatchString(imported) || isAboveCore && own != imported || own == "rollout/internal/planner", "%s imports %s", dir, imported)
				// The cluster in memory draws its delays from a seed.
				assert.False(t, impure.MatchString(imported) && (dir != "rollout/rollouttest" || imported != "math/rand"), "%s imports %s", dir, imported)
				assert.NotContains(t, connected, own, dir)
				assert.False(t, dir == "." && own != imported, "the root is a leaf, but imports %s", imported)
			}
		}
	})
}

func TestNoLibraryCodeReadsAClockOrPanics(t *testing.T) {
	libraryFiles(t, func(dir string, isTest bool, file *ast.File) {
		ast.Inspect(file, func(node ast.Node) bool {
			if call, ok := node.(*ast.CallExpr); ok {
				name := types.ExprString(call.Fun)
				assert.NotRegexp(t, `^(panic|time\.Sleep|(fmt\.Print|slog\.(Info|Warn|Error|Default)).*)$`, name, dir)
				assert.True(t, slices.Contains(connected, dir) || !slices.Contains([]string{"time.Now", "time.Since", "time.Until"}, name), "%s calls %s", dir, name)
			}
			return !isTest
		})
	})
}

func TestNoPackageCompilesAPlatformAndOnlyTwoAClient(t *testing.T) {
	pure := slices.DeleteFunc(goList(".", "./manifest", "./config", "./placement/...", "./rollout/...", "./sidecar/...", "./gang/..."), func(name string) bool { return slices.Contains(connected, strings.TrimPrefix(name, module+"/")) })
	assert.Contains(t, pure, module+"/rollout/update")
	assert.Empty(t, upstream.FindAllString(strings.Join(goList(append([]string{"-deps"}, pure...)...), " "), -1))
	assert.Equal(t, []string{"k8s.io/client-go"}, slices.Compact(upstream.FindAllString(strings.Join(goList("-deps", "./"+driver, "./"+submitter), " "), -1)))
}

// go mod tidy follows them.
func TestNoTestOfWhatAHostImportsCompilesAPlatform(t *testing.T) {
	public := []string{".", "./manifest", "./config", "./placement", "./sidecar", "./gang", "./rollout", "./rollout/update", "./rollout/rollouttest", "./" + driver, "./" + submitter}
	own := slices.DeleteFunc(goList(append([]string{"-deps"}, public...)...), func(name string) bool { return !strings.HasPrefix(name, module) })
	assert.Contains(t, own, module+"/internal/workload")
	compiled := strings.Join(goList(append([]string{"-deps", "-test"}, own...)...), " ")
	assert.Equal(t, []string{"k8s.io/client-go"}, slices.Compact(upstream.FindAllString(compiled, -1)))
}

func TestModuleStatesItsFloor(t *testing.T) {
	text := string(Must(os.ReadFile("go.mod")))
	assert.NotContains(t, text, "replace")
	for _, line := range []string{
		"\ngo 1.22\n", "k8s.io/api v0.29.2", "k8s.io/apimachinery v0.29.2", "knative.dev/serving v0.40.1", "github.com/kserve/kserve v0.12.0", "sigs.k8s.io/jobset v0.4.0",
	} {
		assert.Contains(t, text, line)
	}
}

func goList(args ...string) []string {
	return strings.Fields(string(Must(exec.CommandContext(context.Background(), "go", append([]string{"list"}, args...)...).Output())))
}
