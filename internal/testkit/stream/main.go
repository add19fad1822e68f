//go:build linux

// Stream measures the program fit on a large cluster's file. The script internal/bench/run starts it.
// It is a small program of its own, since Linux counts a parent's resident memory into its child's peak.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/stopwatch"
)

const podsPerNode = 30

// printed returns an item of a list as kubectl indents it.
func printed(format string, args ...any) string {
	const margin = "        "
	return margin + string(Must(json.MarshalIndent(Parse[map[string]any](format, args...), margin, "    ")))
}

var node, pod = printed("%s", RealisticNode), printed("%s", RealisticRunningPod)

// writeCluster returns the number of bytes that it wrote.
func writeCluster(to io.Writer, nodes int) (size int) {
	out := bufio.NewWriterSize(to, 1<<20)
	write := func(text string) { size += Must(out.WriteString(text)) }
	write("{\n    \"apiVersion\": \"v1\",\n    \"items\": [")
	for i, comma := 0, ""; i < nodes*(1+podsPerNode); i, comma = i+1, "," {
		item := pod
		if i < nodes {
			item = node
		}
		write(comma + "\n" + strings.NewReplacer("$node", strconv.Itoa(i%nodes), "$rack", strconv.Itoa(i/16), "$pod", strconv.Itoa(i)).Replace(item))
	}
	write("\n    ],\n    \"kind\": \"List\"\n}\n")
	return Must(size, out.Flush())
}

func main() {
	program, workload := flag.String("fit", "", "`path` of the program"), flag.String("workload", "", "`file` with a JobSet")
	flag.Parse()
	if !stopwatch.Wanted("stream") {
		return
	}
	fmt.Println("\n== A cluster's file, streamed")
	for _, nodes := range []int{500, 5000} {
		var said strings.Builder
		cmd := exec.CommandContext(context.Background(), *program, "-cluster", "-", "-colocate", "rack", *workload)
		cmd.Stderr = &said
		input, began := Must(cmd.StdinPipe()), time.Now()
		if err := cmd.Start(); err != nil {
			log.Fatal(err)
		}
		size := writeCluster(input, nodes)
		if _, err := input.Close(), cmd.Wait(); err != nil {
			log.Fatal(err, ": ", said.String())
		}
		resident := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10
		fmt.Printf("%-28s %6.0f MB read in %5.1f s, with %4.0f MB resident\n", fmt.Sprintf("stream, %d nodes", nodes), float64(size)/1e6, time.Since(began).Seconds(), float64(resident)/1e6)
	}
}
