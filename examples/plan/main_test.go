package main

import (
	"testing"

	"github.com/berth/berth/examples/clitest"
)

func TestOutput(t *testing.T) {
	clitest.Run(run, "-from 5 -to 8 -capacity 8 -max-step 50", "").Golden(t, "table.txt")
	clitest.Run(run, "-from 3 -to 3 -capacity 9 -strategy resourceUtil -o json", "").Golden(t, "dip.json")
	clitest.Run(run, "-from 1 -to 1 -capacity 1 -allow-downtime", "").Golden(t, "outage.txt")
}

func TestFailures(t *testing.T) {
	clitest.Run(run, "-from 1 -to 2 -capacity 1", "").Fails(t, 1, "needs 2, has 1")
	clitest.Run(run, "-from 1 -to 2 -capacity 2 -min-ready 0", "").Fails(t, 1, "minReady")
	clitest.Run(run, "-from 1 -to 2", "").Fails(t, 2, "-capacity is required")
	clitest.Run(run, "-from 1 -to 2 -capacity 2 -o xml", "").Fails(t, 2, "must be table or json")
}
