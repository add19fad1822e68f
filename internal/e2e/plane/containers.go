package plane

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

// bridge joins the pods' network namespaces. It has the autoscaler's and the activator's addresses.
const bridge = "pods"

func (p *Plane) shell(script string, args ...string) error {
	if output, err := exec.CommandContext(p.ctx, "sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", script, err, output)
	}
	return nil
}

// makePodNetwork needs a mount namespace too, for the name by which the activator calls the autoscaler.
func (p *Plane) makePodNetwork() error {
	own, ownErr := os.Readlink("/proc/self/ns/mnt")
	outer, outerErr := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", os.Getppid()))
	if err := errors.Join(ownErr, outerErr); err != nil || own == outer {
		return errors.Join(err, errors.New("real requests need a fresh mount namespace"))
	}
	return p.shell(`ip link add name $1 address 02:00:00:00:00:01 up type bridge; ip address add 198.18.255.1/16 dev $1; ip address add 198.18.255.2/16 dev $1
echo 127.0.0.1 localhost autoscaler.knative-serving.svc.cluster.local >"$2"; mount --bind "$2" /etc/hosts`, bridge, p.path("hosts"))
}

// containers are a pod's model server and, under Knative, its real queue-proxy.
type containers struct{ model, queue *exec.Cmd }

// runContainers returns once the pod's readiness probe passes.
func (p *Plane) runContainers(pod *corev1.Pod, address string, number uint32) (*containers, error) {
	c := &containers{model: exec.CommandContext(p.ctx, filepath.Join(p.Bin, "model"))}
	c.model.Env, c.model.SysProcAttr = environment(pod, &pod.Spec.Containers[0], address), &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if err := c.model.Start(); err != nil {
		return nil, err
	}
	pid, port := strconv.Itoa(c.model.Process.Pid), "8080"
	if err := p.shell(`ip link add name $1 master $2 up type veth peer name eth0 netns $3
nsenter --target $3 --net sh -ec "ip link set lo up; ip address add $4/16 dev eth0; ip link set eth0 up"`, fmt.Sprint("pod", number), bridge, pid, address); err != nil {
		return nil, err
	}
	if at := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == "queue-proxy" }); at >= 0 {
		c.queue, port = exec.CommandContext(p.ctx, "nsenter", "--target", pid, "--net", filepath.Join(p.Bin, "knative-current", "queue")), "8012"
		c.queue.Env = environment(pod, &pod.Spec.Containers[at], address)
		if err := c.queue.Start(); err != nil {
			return nil, err
		}
	}
	return c, wait.PollUntilContextTimeout(p.ctx, 200*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		probe, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+":"+port, nil)
		if err != nil {
			return false, err
		}
		probe.Header.Set("K-Network-Probe", "queue")
		answer, err := http.DefaultClient.Do(probe)
		return err == nil && answer.Body.Close() == nil && answer.StatusCode == http.StatusOK, nil
	})
}

func environment(pod *corev1.Pod, container *corev1.Container, address string) []string {
	fields, env := map[string]string{"metadata.name": pod.Name, "status.podIP": address, "status.hostIP": "198.18.255.1"}, []string{"GOMAXPROCS=1"}
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil && from.FieldRef != nil {
			variable.Value = fields[from.FieldRef.FieldPath]
		}
		env = append(env, variable.Name+"="+variable.Value)
	}
	return env
}

// stop lets queue-proxy drain, as Knative's hook on the model's container does, until it is killed.
// The model has no drain of its own. Nil has nothing to stop.
func (c *containers) stop(preStopSleep time.Duration) {
	if c == nil {
		return
	}
	time.Sleep(preStopSleep)
	if c.queue != nil {
		_, _ = c.queue.Process.Signal(syscall.SIGTERM), c.queue.Wait()
	}
	_, _ = c.model.Process.Kill(), c.model.Wait()
}

// kill ends the processes at once.
func (c *containers) kill() {
	if c == nil {
		return
	}
	if c.queue != nil {
		_ = c.queue.Process.Kill()
	}
	_ = c.model.Process.Kill()
}
