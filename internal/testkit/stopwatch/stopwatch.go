// Package stopwatch measures work beside its baseline, for the benchmark's programs.
package stopwatch

import (
	"cmp"
	"flag"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"time"
)

var (
	rounds = flag.Int("rounds", 21, "measurements of which each figure is the median")
	only   = flag.String("rows", "", "measure only the rows whose names match this `pattern`")
	span   = flag.Duration("span", 100*time.Millisecond, "length of one measurement")
)

// Work is one operation. It gets a different number each time, from which to pick its input.
type Work func(turn int)

// Cost is what one turn takes.
type Cost struct {
	Time               float64 // In nanoseconds.
	Allocations, Bytes float64
}

func (c Cost) String() string {
	unit, scale := "ns", 1.0
	if c.Time >= 1e6 {
		unit, scale = "ms", 1e6
	} else if c.Time >= 1e3 {
		unit, scale = "µs", 1e3
	}
	return fmt.Sprintf("%7.1f %s %7.0f allocs %9.0f B", c.Time/scale, unit, c.Allocations, c.Bytes)
}

func once(w Work, turns int) Cost {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	start := time.Now()
	for turn := range turns {
		w(turn)
	}
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	return Cost{float64(elapsed) / float64(turns), float64(after.Mallocs-before.Mallocs) / float64(turns), float64(after.TotalAlloc-before.TotalAlloc) / float64(turns)}
}

// Measure returns the median cost of each work. They take turns, so that a busy moment hits all alike.
func Measure(works ...Work) []Cost {
	turns, samples := make([]int, len(works)), make([][]Cost, len(works))
	for i, w := range works {
		for turns[i] = 1; ; turns[i] *= 4 {
			if spent := once(w, turns[i]).Time * float64(turns[i]); spent > float64(*span/8) {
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
	medians := make([]Cost, len(works))
	for i, costs := range samples {
		slices.SortFunc(costs, func(a, b Cost) int { return cmp.Compare(a.Time, b.Time) })
		medians[i] = costs[len(costs)/2]
	}
	return medians
}

// Compare prints both sides, and returns the row's closing line.
func Compare(name string, ours, baseline Work) string {
	if !Wanted(name) {
		return ""
	}
	costs := Measure(ours, baseline)
	ratio := costs[1].Time / costs[0].Time
	fmt.Printf("%-28s ours %s   baseline %s   x%.1f\n", name, costs[0], costs[1], ratio)
	return fmt.Sprintf("%s %.1f", name, ratio)
}

// Rounds returns of how many measurements each figure is to be the median.
func Rounds() int { return *rounds }

// Wanted reports whether a row is to be measured.
func Wanted(name string) bool { return regexp.MustCompile(*only).MatchString(name) }

// InUnits is Compare for a baseline that is a unit of work: its ratio is how many of those ours takes.
func InUnits(name string, ours, unit Work) string {
	if !Wanted(name) {
		return ""
	}
	costs := Measure(ours, unit)
	fmt.Printf("%-28s ours %s   one unit %s   %.1f units\n", name, costs[0], costs[1], costs[0].Time/costs[1].Time)
	return fmt.Sprintf("%s %.1f", name, costs[0].Time/costs[1].Time)
}

// Close prints the rows' closing lines.
func Close(rows []string) {
	for _, row := range rows {
		if row != "" {
			fmt.Println("ratio", row)
		}
	}
}
