package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	. "github.com/berth/berth/internal/testkit"
)

// The ceilings leave a little room for other releases of Go, and for the race detector, which empties pools at random.
func TestWholeCallsAllocateLittle(t *testing.T) {
	ceilings := map[string]float64{"knative": 115, "kserve": 200, "jobset": 200, "next": 3750}
	for _, c := range calls(1) {
		assert.LessOrEqual(t, testing.AllocsPerRun(100, func() { c.ours(0) }), ceilings[c.name], c.name)
	}
}

func BenchmarkWholeCalls(b *testing.B) {
	for _, c := range calls(1) {
		b.Run(c.name, func(b *testing.B) { Benchmark(b, func() { c.ours(0) }) })
		b.Run("copy of "+c.name, func(b *testing.B) { Benchmark(b, func() { c.copy(0) }) })
	}
}
