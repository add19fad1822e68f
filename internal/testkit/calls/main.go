// Calls measures what a host really calls, on typed objects, in DeepCopies of its input. The script internal/bench/run starts it.
package main

import (
	"flag"
	"fmt"
	"runtime"

	"github.com/berth/berth/internal/testkit/stopwatch"
)

// call is a whole call, beside a DeepCopy of its input.
type call struct {
	name       string
	ours, copy stopwatch.Work
	// floor only writes out the answer, by a DeepCopy of it.
	floor stopwatch.Work
}

// calls returns them at the usual size, or at so many times that.
func calls(times int) []call {
	return []call{knativeCall(8 * times), kserveCall(8 * times), jobSetCall(8 * times), nextCall(40*times, 100*times)}
}

func main() {
	flag.Parse()
	fmt.Println("\n== Whole calls, in DeepCopies of their input")
	var rows []string
	large := calls(10)
	for i, c := range calls(1) {
		rows = append(rows, stopwatch.InUnits(c.name+"-copies", c.ours, c.copy))
		stopwatch.InUnits(c.name+", ten times the input", large[i].ours, large[i].copy)
		if c.floor != nil {
			stopwatch.InUnits(c.name+", only the answer", c.floor, c.copy)
		}
	}
	small := nextCall(10, 10)
	stopwatch.InUnits("next, of 10 and 10", small.ours, small.copy)
	runtime.KeepAlive(kept)
	stopwatch.Close(rows)
}
