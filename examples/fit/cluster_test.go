package main

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/examples/clitest"
)

const (
	fromInput = "-cluster - -colocate rack @jobset.yaml"
	nodeJSON  = `"metadata": {"name": "n%d", "labels": {"rack": "r%[1]d"}}, "status": {"allocatable": {"pods": 999, "nvidia.com/gpu": 106}, "conditions": [{"type": "Ready", "status": "True"}]}`
	podJSON   = `"metadata": {"name": "p%d", "annotations": {"a": "%s"}}, "spec": {"nodeName": "n%d", "containers": [{"resources": {"limits": {"nvidia.com/gpu": 1}}}]}`
)

// objects returns three nodes, and so many pods that their text comes in several parts. They leave room for 6, 6 and 5.
func objects(nodeKind, podKind string) (nodes, pods []string) {
	for i := range 3 {
		nodes = append(nodes, "{"+nodeKind+fmt.Sprintf(nodeJSON, i)+"}")
	}
	for i := range 301 {
		pods = append(pods, "{"+podKind+fmt.Sprintf(podJSON, i, strings.Repeat("x", partBytes/120), (i+2)%3)+"}")
	}
	return nodes, pods
}

func kubectlList(items ...string) string {
	return `{"apiVersion": "v1", "items": [` + strings.Join(items, ",\n") + `], "kind": "List", "metadata": {"resourceVersion": ""}}`
}

func TestALargeClusterReadsAlikeInEveryForm(t *testing.T) {
	nodes, pods := objects(`"apiVersion": "v1", "kind": "Node", `, `"apiVersion": "v1", "kind": "Pod", `)
	bareNodes, barePods := objects("", "")
	whole := kubectlList(append(nodes, pods...)...)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(whole)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"kubectl's": whole, "UTF-16": wide, "pods first, and twice": kubectlList(append(pods, nodes...)...) + kubectlList(pods...),
		"an array": "[" + strings.Join(append(nodes, pods...), ",") + "]", "one a line": strings.Join(append(nodes, pods...), "\r\n"), "YAML": "---\n" + whole,
		"the API's": `{"kind": "NodeList", "apiVersion": "v1", "items": [` + strings.Join(bareNodes, ",") + `]} {"kind": "PodList", "apiVersion": "v1", "items": [` + strings.Join(barePods, ",") + "]}",
	} {
		result := clitest.Run(run, fromInput, text)
		require.Zero(t, result.Code, "%s: %s", name, result.Err)
		assert.Regexp(t, `rack=r0 +6 .*\n +rack=r1 +6 .*\n +rack=r2 +5 `, result.Err, name)
	}
}

func TestAnIncompleteClusterIsRefused(t *testing.T) {
	nodes, pods := objects(`"apiVersion": "v1", "kind": "Node", `, `"apiVersion": "v1", "kind": "Pod", `)
	for _, whole := range []string{kubectlList(nodes...), kubectlList(append(nodes, pods...)...)} {
		for _, text := range []string{
			whole[:len(whole)/2], whole[:len(whole)-1], whole[:strings.LastIndex(whole, "]")],
			strings.Replace(whole, `"resourceVersion": ""`, `"continue": "more"`, 1),
			whole + `{"apiVersion": "v1", "kind": "Status", "code": 504}`, whole + "\nError from server (Timeout)", "<html>502 Bad Gateway</html>",
		} {
			clitest.Run(run, fromInput, text).Fails(t, 1, "incomplete")
		}
	}
}

// endless repeats a text.
type endless struct {
	text string
	at   int
}

func (e *endless) Read(into []byte) (int, error) {
	n := copy(into, e.text[e.at:])
	e.at = (e.at + n) % len(e.text)
	return n, nil
}

func TestEndlessInputIsRefused(t *testing.T) {
	for repeated, reason := range map[string]string{
		strings.Repeat(" ", 4096):            "larger than the limit of 16 MiB",
		`{"apiVersion": "v1", "kind": "A"},`: "200000 objects",
	} {
		var said strings.Builder
		input := io.MultiReader(strings.NewReader(`{"items": [`), &endless{text: repeated})
		assert.Equal(t, 1, cli.Run("fit", run, []string{"-cluster", "-", "-colocate", "rack", "unread"}, cli.Streams{In: input, Out: io.Discard, Err: &said}))
		assert.Contains(t, said.String(), reason)
	}
}

func TestWhatTheClusterFileDoesNotShow(t *testing.T) {
	tainted := kubectlList(`{"apiVersion": "v1", "kind": "Node", "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]}, ` + fmt.Sprintf(nodeJSON, 0) + "}")
	clitest.Run(run, fromInput, tainted).Fails(t, 1, "ExtendedResourceToleration")
	clitest.Run(run, "-extended-resource-toleration=false "+fromInput, tainted).Fails(t, 1, "this is certain")
	assert.Contains(t, clitest.Run(run, "-extended-resource-toleration "+fromInput, tainted).Err, "the fit is not certain: no LimitRange")
	assert.NotContains(t, clitest.Run(run, "-extended-resource-toleration -no-limit-ranges "+fromInput, tainted).Err, "certain")
}
