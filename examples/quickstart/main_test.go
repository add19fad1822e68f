package main

import (
	"testing"

	"github.com/berth/berth/examples/clitest"
)

func TestOutput(t *testing.T) { clitest.Run(run, "", "").Golden(t, "output.txt") }
