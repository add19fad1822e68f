// Package clitest runs an example program inside its test.
package clitest

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/examples/cli"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// Result is what a program did.
type Result struct {
	Code     int
	Out, Err string
}

// Run runs a program on a command line, with "@" standing for the folder of sample files.
func Run(program cli.Program, commandLine, input string) Result {
	var out, errOut strings.Builder
	args := strings.Fields(strings.ReplaceAll(commandLine, "@", "../testdata/"))
	code := cli.Run("program", program, args, cli.Streams{In: strings.NewReader(input), Out: &out, Err: &errOut})
	return Result{code, out.String(), errOut.String()}
}

// Golden checks that the program succeeded with the output in testdata. Changed
// output for the same input restarts users' pods, so update a file only on purpose.
func (r Result) Golden(t *testing.T, name string) {
	t.Helper()
	require.Zero(t, r.Code, r.Err)
	path := filepath.Join("testdata", name)
	if *update {
		require.NoError(t, os.MkdirAll("testdata", 0o755))
		require.NoError(t, os.WriteFile(path, []byte(r.Out), 0o644))
	}
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, string(want), r.Out)
}

// Fails checks the exit code, the reason, and that nothing went to standard output.
func (r Result) Fails(t *testing.T, code int, reason string) {
	t.Helper()
	assert.Equal(t, code, r.Code, r.Err)
	assert.Contains(t, r.Err, reason)
	assert.Empty(t, r.Out)
}
