// Bench measures Berth's hot paths beside what hosts use today. The script run starts it.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"runtime"
	"slices"
	"time"
)

var (
	rounds = flag.Int("rounds", 21, "measurements of which each figure is the median")
	span   = flag.Duration("span", 100*time.Millisecond, "length of one measurement")
)

// work is one operation. It gets a different number each time, from which to pick its input.
type work func(turn int)

type cost struct {
	time        float64 // In nanoseconds.
	allocations float64
}

func (c cost) String() string {
	unit, scale := "ns", 1.0
	if c.time >= 1e6 {
		unit, scale = "ms", 1e6
	} else if c.time >= 1e3 {
		unit, scale = "µs", 1e3
	}
	return fmt.Sprintf("%7.1f %s %7.0f allocs", c.time/scale, unit, c.allocations)
}

func once(w work, turns int) cost {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	start := time.Now()
	for turn := range turns {
		w(turn)
	}
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	return cost{float64(elapsed) / float64(turns), float64(after.Mallocs-before.Mallocs) / float64(turns)}
}

// measure returns the median cost of each work. They take turns, so that a busy moment hits all alike.
func measure(works ...work) []cost {
	turns, samples := make([]int, len(works)), make([][]cost, len(works))
	for i, w := range works {
		for turns[i] = 1; ; turns[i] *= 4 {
			if spent := once(w, turns[i]).time * float64(turns[i]); spent > float64(*span/8) {
				turns[i] = max(1, int(float64(turns[i])*float64(*span)/spent))
				break
			}
		}
	}
	for range *rounds {
		for i, w := range works {
			samples[i] = append(samples[i], once(w, turns[i]))
		}
	}
	medians := make([]cost, len(works))
	for i, costs := range samples {
		slices.SortFunc(costs, func(a, b cost) int { return cmp.Compare(a.time, b.time) })
		medians[i] = costs[len(costs)/2]
	}
	return medians
}

// compare prints both sides, and returns the row's closing line.
func compare(name string, ours, baseline work) string {
	costs := measure(ours, baseline)
	ratio := costs[1].time / costs[0].time
	fmt.Printf("%-24s ours %s   baseline %s   x%.1f\n", name, costs[0], costs[1], ratio)
	return fmt.Sprintf("%s %.1f", name, ratio)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func agree(same bool, what string) {
	if !same {
		log.Fatalf("the two sides disagree on %s", what)
	}
}

func main() {
	flag.Parse()
	fmt.Printf("\n== Beside the baselines: %s, %s/%s, %d cores\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	rows := slices.Concat(mergeRows(), labelRows(), gangRows())
	reportScaling()
	runtime.KeepAlive([]any{keptConstraints, keptSnapshot, keptSum})
	fmt.Println("\n== Ratios")
	for _, row := range rows {
		fmt.Println(row)
	}
}
