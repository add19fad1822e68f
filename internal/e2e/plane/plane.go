// Package plane runs a Kubernetes control plane with Knative, KServe, JobSet, LeaderWorkerSet and gang schedulers,
// as plain processes. The kubelet and the gateway are stand-ins, and so are queue-proxy's metrics unless requests flow.
package plane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Config says where things are.
type Config struct {
	State, Bin string
	OldKnative bool
	// Requests runs the activator, and for each pod a model server and queue-proxy.
	Requests bool
	// Batch runs Kueue, Volcano, coscheduling, Kubeflow's operators and ExtendedResourceToleration admission, in place of Knative and KServe.
	Batch bool
	// Bare runs only etcd and the API server.
	Bare bool
}

// Plane is the running processes.
type Plane struct {
	Config
	ctx       context.Context
	cancel    context.CancelCauseFunc
	processes sync.WaitGroup

	// restartAPIServer ends that process, which then starts again.
	restartAPIServer chan struct{}

	certificate []byte
	rest        *rest.Config
	kube        *kubernetes.Clientset
	client      client.Client
}

// New returns a plane that has not started, and that ends with the context.
func New(ctx context.Context, config Config) *Plane {
	p := &Plane{Config: config, restartAPIServer: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancelCause(ctx)
	return p
}

// Context ends when the plane is stopped, or any of its processes exits.
func (p *Plane) Context() context.Context { return p.ctx }

// Failure returns why a process exited, if one has.
func (p *Plane) Failure() error {
	if exited := (exitError{}); errors.As(context.Cause(p.ctx), &exited) {
		return exited
	}
	return nil
}

type exitError struct{ error }

// Kubeconfig returns the path of the file that reaches the cluster.
func (p *Plane) Kubeconfig() string { return p.path("kubeconfig") }

// Stop kills all processes and waits for them.
func (p *Plane) Stop() {
	p.cancel(nil)
	p.processes.Wait()
}

// Start returns once every webhook answers.
func (p *Plane) Start() error {
	steps := []func() error{p.isolate, p.writeCredentials, p.startKubernetes, p.startStandIns, p.startKnative, p.startGateway}
	if p.Requests {
		steps = slices.Insert(steps, 1, p.makePodNetwork)
	}
	if !p.OldKnative {
		steps = append(steps, p.startKServe, p.startJobSet)
	}
	if p.runsGroups() {
		steps = append(steps, p.startLeaderWorkerSet, p.startLLMService)
	}
	if p.Batch {
		steps = append(steps[:4], p.startJobSet, p.startLeaderWorkerSet, p.startKubeflow, p.startKueue, p.startGangSchedulers)
	}
	steps = append(steps, p.awaitControllers)
	if p.Bare {
		steps = steps[:3]
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return errors.Join(p.Failure(), err)
		}
	}
	return nil
}

// isolate refuses to run where anything could leave the machine: the autoscaler dials pod addresses.
func (p *Plane) isolate() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	if p.State == "" || p.Bin == "" || slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 }) {
		return errors.New("needs a fresh network namespace; start it with internal/e2e/run")
	}
	return exec.CommandContext(p.ctx, "ip", "link", "set", "lo", "up").Run()
}

func (p *Plane) path(parts ...string) string {
	return filepath.Join(append([]string{p.State}, parts...)...)
}

// spawn starts a process that is meant to run until the plane stops.
func (p *Plane) spawn(name, program string, env []string, args ...string) error {
	log, err := os.Create(p.path(name + ".log"))
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(p.ctx, program, args...)
	cmd.Env = append([]string{"KUBECONFIG=" + p.Kubeconfig(), "TMPDIR=" + p.State, "HOME=" + p.State, "GOGC=300"}, env...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return errors.Join(fmt.Errorf("%s: %w", name, err), log.Close())
	}
	exited, restart := make(chan error, 1), map[string]chan struct{}{"kube-apiserver": p.restartAPIServer}[name]
	go func() { exited <- errors.Join(cmd.Wait(), log.Close()) }()
	p.processes.Go(func() {
		var err error
		select {
		case err = <-exited:
		case <-restart:
			_, _ = cmd.Process.Kill(), <-exited
			// A new server listens at once and keeps callers waiting, so without a gap no call need fail.
			time.Sleep(3 * time.Second)
			if err = p.spawn(name, program, env, args...); err == nil {
				return
			}
		}
		p.cancel(exitError{fmt.Errorf("%s exited (%w); see %s", name, err, log.Name())})
	})
	return nil
}

// RestartAPIServer kills the API server, and starts another on the same data.
func (p *Plane) RestartAPIServer() { p.restartAPIServer <- struct{}{} }

// await retries until try succeeds.
func (p *Plane) await(what string, try func() error) error {
	var last error
	err := wait.PollUntilContextTimeout(p.ctx, 200*time.Millisecond, 3*time.Minute, true, func(context.Context) (bool, error) {
		last = try()
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for %s: %w", what, errors.Join(err, last))
	}
	return nil
}

// sources returns the module directories that run has listed beside some programs.
func (p *Plane) sources(dir string) ([]string, error) {
	list, err := os.ReadFile(filepath.Join(p.Bin, dir, "sources"))
	return strings.Split(strings.TrimSpace(string(list)), ":"), err
}
