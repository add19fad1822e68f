package main

import (
	"fmt"
	"runtime"
	"sync"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout"

	"github.com/berth/berth/internal/testkit/stopwatch"
)

var keptSum int64

func reportScaling() {
	fmt.Println("\n== As the work grows")
	for _, size := range []int{512, 5120, 51_200} {
		c := newCluster(size, false)
		// A fit reads one 8-byte column each for pod slots, CPU, memory and GPUs.
		columns := make([]int64, 4*size)
		for i := range columns {
			columns[i] = int64(i)
		}
		costs := stopwatch.Measure(c.fitting(), func(int) { keptSum = sum(columns) }, func(int) { keptSnapshot = c.snapshot() })
		fmt.Printf("%6d nodes   fit %s, %.1f plain passes   snapshot %s, %d bytes a node\n", size, costs[0], costs[0].Time/costs[1].Time, costs[2], c.retained()/size)
	}
	for _, replicas := range []int{10, 1000, 100_000} {
		builder, buffer := rollout.NewPlan().From(replicas).To(replicas).Capacity(replicas+1), new(rollout.Buffer)
		fmt.Printf("%6d replicas, one spare: %6d steps   plan %s\n", replicas, must(builder.Build()).Len(), stopwatch.Measure(func(int) { must(builder.BuildInto(buffer)) })[0])
	}

	fmt.Println("\n== On shared values, with a buffer for each goroutine")
	c := newCluster(5120, false)
	snapshot, members := c.snapshot(), c.requests()
	reportParallel("fit", 200, func() work {
		buffer := new(gang.Buffer)
		return func(turn int) { must(snapshot.FitInto(buffer, racks, members[turn%len(members)])) }
	})
	spread, pods := must(placement.NewSpread().Add(configured...).Build()), predictor("churn")
	reportParallel("merge", 20_000, func() work {
		buffer := new(placement.Buffer)
		return func(int) { must(spread.ConstraintsInto(buffer, pods)) }
	})
}

func sum(values []int64) (total int64) {
	for _, value := range values {
		total += value
	}
	return total
}

// retained returns the bytes that a snapshot keeps alive beside the objects, whose strings it shares.
func (c *cluster) retained() int {
	var before, after runtime.MemStats
	keptSnapshot = gang.Snapshot{}
	runtime.GC()
	runtime.ReadMemStats(&before)
	keptSnapshot = c.snapshot()
	runtime.GC()
	runtime.ReadMemStats(&after)
	runtime.KeepAlive(c)
	return int(after.HeapAlloc - before.HeapAlloc)
}

func reportParallel(name string, batch int, newWork func() work) {
	on := func(goroutines int) work {
		return func(int) {
			var group sync.WaitGroup
			for range goroutines {
				group.Go(func() {
					w := newWork()
					for turn := range batch {
						w(turn)
					}
				})
			}
			group.Wait()
		}
	}
	cores := runtime.GOMAXPROCS(0)
	costs := stopwatch.Measure(on(1), on(cores))
	fmt.Printf("%-6s %9.0f a second on 1 goroutine, %9.0f on %d\n", name, 1e9*float64(batch)/costs[0].Time, 1e9*float64(batch*cores)/costs[1].Time, cores)
}
