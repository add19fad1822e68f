// Bench measures Berth's hot paths beside what hosts use today. The script run starts it.
package main

import (
	"flag"
	"fmt"
	"log"
	"runtime"
	"slices"

	"github.com/berth/berth/internal/testkit/stopwatch"
)

type work = stopwatch.Work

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
	rows := slices.Concat(mergeRows(), labelRows(), coreRows(), gangRows(), busyRows(), hardRows())
	if stopwatch.Wanted("scaling") {
		reportScaling()
	}
	runtime.KeepAlive([]any{keptConstraints, keptSnapshot, keptSum})
	stopwatch.Close(rows)
}
