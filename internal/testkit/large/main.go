//go:build linux

// Large measures what a host pays for the driver on a large cluster. The script internal/bench/run starts it.
// The server and each measurement are processes of their own, so that a figure has only the client's CPU and memory.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strconv"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/stopwatch"
)

var (
	onRealServer = flag.Bool("real", false, "measure only the first preview, on the empty API server of KUBECONFIG")
	role         = flag.String("role", "", "what a child process does")
	host         = flag.String("host", "", "the server of a child process")
	nodes        = flag.Int("nodes", 0, "the size of a child process's cluster")
	services     = flag.Int("services", 1, "how many services a child process has")
)

func main() {
	flag.Parse()
	switch {
	case *role == "serve":
		serve()
	case *role != "":
		fmt.Println(string(Must(json.Marshal(measure(works[*role])))))
	case *onRealServer:
		reportRealServer()
	default:
		report()
	}
}

// figures are one measurement's, by name.
type figures map[string]float64

// cluster is the size of a server that stands in for a real one.
type cluster struct{ nodes, services int }

func child(role string, c cluster, flags ...string) *exec.Cmd {
	flags = append(flags, "-role", role, "-nodes", strconv.Itoa(c.nodes), "-services", strconv.Itoa(c.services))
	cmd := exec.CommandContext(context.Background(), Must(os.Executable()), flags...)
	cmd.Stderr = os.Stderr
	return cmd
}

func run(work string, c cluster, host string) (f figures) {
	if err := json.Unmarshal(Must(child(work, c, "-host", host).Output()), &f); err != nil {
		log.Fatal(err)
	}
	return f
}

// onFreshServer returns a function that runs a work against a new server, which ends with its input.
func onFreshServer(c cluster) func(work string) figures {
	return func(work string) figures {
		server := child("serve", c)
		input, output := Must(server.StdinPipe()), bufio.NewScanner(Must(server.StdoutPipe()))
		Must(0, server.Start())
		output.Scan()
		f := run(work, c, output.Text())
		Must(0, input.Close())
		return Must(f, server.Wait())
	}
}

// medians has the works take turns, and returns each one's figures.
func medians(run func(work string) figures, works ...string) []figures {
	samples := make([]map[string][]float64, len(works))
	for range stopwatch.Rounds() {
		for i, work := range works {
			if samples[i] == nil {
				samples[i] = map[string][]float64{}
			}
			for name, value := range run(work) {
				samples[i][name] = append(samples[i][name], value)
			}
		}
	}
	all := make([]figures, len(works))
	for i := range all {
		all[i] = figures{}
		for name, values := range samples[i] {
			slices.Sort(values)
			all[i][name] = values[len(values)/2]
		}
	}
	return all
}

func report() {
	fmt.Printf("\n== The driver, with %d pods a node\n", podsPerNode)
	var rows []string
	for _, size := range []int{500, 5000} {
		if stopwatch.Wanted("driver-first-write") {
			all := medians(onFreshServer(cluster{size, 1}), "first-write", "list")
			ours, list := all[0], all[1]
			rows = append(rows, compareWithList("driver-first-write", size, ours, list))
			fmt.Printf("%5d nodes, a second call: %.0f ms, or %.1f%% of the first; one that changes nothing %.0f ms, or %.1f%%; %.0f whole list(s) in all\n",
				size, 1e3*ours["second"], 100*ours["second"]/ours["cpu"], 1e3*ours["idle"], 100*ours["idle"]/ours["cpu"], ours["lists"])
		}
	}
	for _, size := range []int{50, 500} {
		if stopwatch.Wanted("driver-refusals") {
			ours := medians(onFreshServer(cluster{size, 20}), "refusals")[0]
			fmt.Printf("%5d nodes, 20 refusals at once: %.0f whole list(s)\n", size, ours["lists"])
		}
		if stopwatch.Wanted("driver-waiting") {
			ours := medians(onFreshServer(cluster{size, 20}), "waiting")[0]
			fmt.Printf("%5d nodes, 20 waiting rollouts, %d pod events a second: %.1f%% of a core\n", size, eventsPerSecond, 100*ours["share"])
		}
	}
	if stopwatch.Wanted("driver-many") {
		few, many := medians(onFreshServer(cluster{500, 20}), "rollouts")[0], medians(onFreshServer(cluster{500, 200}), "rollouts")[0]
		fmt.Printf("  500 nodes, 20 rollouts at once: %.1f s of CPU, %.0f watches; 200: %.1f s, %.0f watches\n", few["cpu"], few["watches"], many["cpu"], many["watches"])
		rows = append(rows, fmt.Sprintf("driver-many-times %.1f", many["cpu"]/few["cpu"]))
	}
	stopwatch.Close(rows)
}

func reportRealServer() {
	var rows []string
	loaded := 0
	for _, size := range []int{30, 300} {
		if !stopwatch.Wanted("driver-first-preview") {
			break
		}
		load(loaded, size)
		loaded = size
		all := medians(func(work string) figures { return run(work, cluster{size, 1}, "") }, "first-preview", "list")
		rows = append(rows, compareWithList("driver-first-preview", size, all[0], all[1]))
	}
	stopwatch.Close(rows)
}

func compareWithList(name string, size int, ours, list figures) (row string) {
	ratio := ours["cpu"] / list["cpu"]
	fmt.Printf("%5d nodes, %s: %.2f s of CPU, %.0f MB at most; client-go's list %.2f s, %.0f MB; %.1f times\n", size, name, ours["cpu"], ours["megabytes"], list["cpu"], list["megabytes"], ratio)
	return fmt.Sprintf("%s-%d-times %.1f", name, size, ratio)
}
