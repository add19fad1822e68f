package main

import (
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/examples/clitest"
	"github.com/berth/berth/rollout/rollouttest"
)

func TestRefusals(t *testing.T) {
	server := httptest.NewServer(rollouttest.New(rollouttest.Options{}))
	defer server.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(kubeconfig, []byte(`{apiVersion: v1, kind: Config, current-context: c,
  clusters: [{name: c, cluster: {server: "`+server.URL+`"}}], contexts: [{name: c, context: {cluster: c}}]}`), 0o600))
	t.Setenv("KUBECONFIG", kubeconfig)
	for commandLine, want := range map[string]struct {
		code   int
		reason string
	}{
		"@kinds/job.yaml": {2, "-colocate is required"},
		"-colocate rack -stuck-after 0s @kinds/job.yaml":  {2, "must be positive"},
		"-colocate rack -all-within rack @kinds/job.yaml": {1, "allWithin"},
		"-colocate rack @kinds/deployment.yaml":           {1, "must hold one JobSet, Job, MPIJob or PyTorchJob"},
		"-colocate rack @kinds/job.yaml":                  {1, "waiting cannot help"},
	} {
		clitest.Run(run, commandLine, "").Fails(t, want.code, want.reason)
	}
}
