package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/examples/clitest"
)

// FuzzRender covers the manifest reader, and the parsers of annotations behind it.
func FuzzRender(f *testing.F) {
	for _, pattern := range []string{"../testdata/*.*", "../testdata/kinds/*", "testdata/*.*"} {
		files, err := filepath.Glob(pattern)
		require.NoError(f, err)
		for _, file := range files {
			data, err := os.ReadFile(file)
			require.NoError(f, err)
			f.Add(string(data))
		}
	}
	f.Add(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: a}, status: {latestCreatedRevisionName: a-00007}, spec: {template: {spec: {containers: [{env: [{value: "null"}]}]},
  metadata: {annotations: {proxy.istio.io/config: "{concurrency: '2', a: [1.5]}", autoscaling.knative.dev/window: 1m, queue.sidecar.serving.knative.dev/resourcePercentage: "1e1"}}}}}`)
	f.Fuzz(func(t *testing.T, input string) {
		const command = "-config @settings.yaml -colocate rack -gang volcano -o json -"
		once := clitest.Run(run, command, input)
		if once.Code != 0 {
			once.Fails(t, 1, ": ")
			return
		}
		require.Equal(t, once.Out, clitest.Run(run, command, once.Out).Out)
	})
}
