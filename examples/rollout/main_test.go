package main

import (
	"testing"

	"github.com/berth/berth/examples/clitest"
)

// What it does on a cluster is tested in internal/e2e.
func TestFailuresBeforeAnyCluster(t *testing.T) {
	clitest.Run(run, "@services.yaml", "").Fails(t, 1, "must hold one")
	clitest.Run(run, "-max-step 0 @services.yaml", "").Fails(t, 1, "maxStep")
	clitest.Run(run, "-timeout 0s @services.yaml", "").Fails(t, 2, "must be positive")
	clitest.Run(run, "-put-back 5m @services.yaml", "").Fails(t, 2, "cannot go with a FILE")
	clitest.Run(run, "-put-back 0s", "").Fails(t, 2, "needs a positive duration")
	clitest.Run(run, "-all-namespaces @services.yaml", "").Fails(t, 2, "only for -put-back")
}
