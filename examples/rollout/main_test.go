package main

import (
	"testing"

	"github.com/berth/berth/examples/clitest"
)

// What it does on a cluster is tested in internal/e2e.
func TestFailuresBeforeAnyCluster(t *testing.T) {
	clitest.Run(run, "@jobset.yaml", "").Fails(t, 1, "has no Knative Service")
	clitest.Run(run, "-", "").Fails(t, 1, "has no manifest")
	clitest.Run(run, "-prepare -hold 1s -", "").Fails(t, 2, "-prepare cannot go with -hold")
	clitest.Run(run, "-audit -", "").Fails(t, 2, "cannot go with a FILE")
	clitest.Run(run, "-o json -", "").Fails(t, 2, "-o is only for -prepare")
	clitest.Run(run, "-max-step 0 @services.yaml", "").Fails(t, 1, "maxStep")
	clitest.Run(run, "-timeout 0s @services.yaml", "").Fails(t, 2, "must be positive")
	clitest.Run(run, "-put-back 5m @services.yaml", "").Fails(t, 2, "cannot go with a FILE")
	clitest.Run(run, "-put-back 0s", "").Fails(t, 2, "needs a positive duration")
	clitest.Run(run, "-all-namespaces @services.yaml", "").Fails(t, 2, "only for -put-back")
}
