// Plane starts the control plane, runs a command against it, and stops it. With no
// command it runs until it is stopped. SIGUSR1 restarts the API server. The script ../../run is the way to start it.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/berth/berth/internal/e2e/plane"
)

func main() {
	state := flag.String("state", "", "directory for data, logs and the kubeconfig")
	old := flag.Bool("old-knative", false, "run Knative Serving v0.40.1, and neither KServe nor JobSet")
	requests := flag.Bool("requests", false, "let real requests flow, through queue-proxy and the activator")
	batch := flag.Bool("batch", false, "run Kueue, Volcano, coscheduling and Kubeflow's operators, and neither Knative nor KServe")
	bare := flag.Bool("bare", false, "run only etcd and the API server")
	flag.Parse()
	if err := run(plane.Config{State: *state, Bin: os.Getenv("BERTH_E2E_BIN"), OldKnative: *old, Requests: *requests, Batch: *batch, Bare: *bare}, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(config plane.Config, command []string) error {
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	p := plane.New(signalled, config)
	defer p.Stop()
	if err := p.Start(); err != nil {
		return err
	}
	restarts := make(chan os.Signal, 1)
	signal.Notify(restarts, syscall.SIGUSR1)
	go func() {
		for range restarts {
			p.RestartAPIServer()
		}
	}()
	if len(command) == 0 {
		if err := p.AddDemoNodes(); err != nil {
			return err
		}
		log.Print("ready: three nodes with one GPU each")
		<-p.Context().Done()
		return p.Failure()
	}
	cmd := exec.CommandContext(p.Context(), command[0], command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+p.Kubeconfig(), "BERTH_E2E_PLANE=1"), os.Stdout, os.Stderr
	err := cmd.Run()
	return errors.Join(p.Failure(), err)
}
