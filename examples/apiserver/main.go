// Apiserver is an HTTP server in the style of Turing and Merlin that embeds all
// four packages. It uses only Berth's public API, so it can be copied as it is.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/berth/berth/config"
)

const shutdownGrace = 20 * time.Second

func main() {
	file := flag.String("config", "", "`file` of the operator's settings")
	address := flag.String("addr", "127.0.0.1:8080", "`address` to listen on; the server has no authentication")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *file, *address, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "apiserver:", err)
		os.Exit(1)
	}
}

// run serves until the context ends, and then lets the requests under way finish.
func run(ctx context.Context, file, address string, out io.Writer) error {
	// Bad settings stop the server here, not a deployment later.
	settings, err := readSettings(file)
	if err != nil {
		return err
	}
	p := platform{settings}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:           p.routes(),
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       30 * time.Second,
		WriteTimeout:      time.Minute,
		IdleTimeout:       2 * time.Minute,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	if _, err := fmt.Fprintf(out, "listening on http://%s\n", listener.Addr()); err != nil {
		return errors.Join(err, server.Close())
	}
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	return server.Shutdown(grace)
}

func readSettings(name string) (none config.Config, _ error) {
	if name == "" {
		return none, nil
	}
	file, err := os.Open(name)
	if err != nil {
		return none, err
	}
	data, err := io.ReadAll(io.LimitReader(file, config.MaxBytes+1))
	if err = errors.Join(err, file.Close()); err != nil {
		return none, err
	}
	settings, err := config.Load(data)
	if err != nil {
		return none, fmt.Errorf("%s: %w", name, err)
	}
	return settings, nil
}
