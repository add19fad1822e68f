package cluster_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth/config"
	"github.com/berth/berth/rollout/driver"
)

const checkout = "../../.."

func fileIn(path string) string { return string(must(os.ReadFile(filepath.Join(checkout, path)))) }

// shownCommand is a line of the manual, with the output that the manual shows for it, if any.
type shownCommand struct{ line, output string }

func commandsOn(page string) (commands []shownCommand) {
	text := strings.ReplaceAll(fileIn(page), "\\\n", "")
	for _, block := range regexp.MustCompile("(?s)```(sh|console)\n(.*?)```").FindAllStringSubmatch(text, -1) {
		if block[1] == "console" {
			line, output, _ := strings.Cut(strings.TrimPrefix(block[2], "$ "), "\n")
			commands = append(commands, shownCommand{line, output})
			continue
		}
		for line := range strings.Lines(block[2]) {
			commands = append(commands, shownCommand{line: strings.TrimSpace(line)})
		}
	}
	return slices.DeleteFunc(commands, func(c shownCommand) bool { return runsElsewhere.MatchString(c.line) })
}

// runsElsewhere matches the commands that run the tests themselves, and go get, which .ci/hosts runs.
var runsElsewhere = regexp.MustCompile(`^go test \./\.\.\.$|^go get |internal/e2e/run`)

// startingStates prepare what a page assumes, and return a user with the rights that it names. Other pages start from nothing.
var startingStates = map[string]func(s *sandbox) *rest.Config{
	"README.md":    runningChurn,
	"behaviour.md": runningChurn,
	"room.md":      runningChurn,
	"symptoms.md":  runningChurn,
	"gang.md":      func(s *sandbox) *rest.Config { return s.addRoom(3, 3).submitterRights() },
	"programs.md":  func(s *sandbox) *rest.Config { return s.addRoom(3, 3).submitterRights() },
	"operators.md": func(s *sandbox) *rest.Config { return s.addGPUs(1).operatorRights() },
	"moving.md": func(s *sandbox) *rest.Config {
		s.create(s.manifest(isvcHead+"metadata: {name: fraud-12}\nspec: {predictor: {"+gpuContainer+"}}", 1))
		return s.host()
	},
	"gitops.md": func(s *sandbox) *rest.Config {
		s.addGPUs(3).apply(shaped{Unstructured: s.manifest("%s", strings.Replace(fileIn("examples/testdata/ranker.yaml"), "ranker:2", "ranker:1", 1))})
		s.awaitReady(2, nil)
		// Helm's post-renderer runs as Helm's user.
		helms := []rbacv1.PolicyRule{{APIGroups: []string{"", "apps"}, Resources: []string{"secrets", "configmaps", "deployments"}, Verbs: []string{"get", "list", "create", "update", "patch"}}}
		return s.userWith("helm", slices.Concat(driver.NamespaceRights(), helms), driver.ClusterRights())
	},
}

func runningChurn(s *sandbox) *rest.Config {
	live := s.manifest("%s", strings.Replace(fileIn("examples/testdata/churn.yaml"), "churn:2", "churn:1", 1))
	s.addGPUs(3).create(live)
	s.awaitReady(2, nil)
	s.awaitServing(live)
	return s.host()
}

// shell runs a page's commands in the checkout. There kubectl is the cluster's admin, and all else is the user.
type shell struct {
	*sandbox
	env []string
	// local puts the sandbox's namespace where the manual and its files have ml.
	local *strings.Replacer
}

func (s *sandbox) shell(user *rest.Config) *shell {
	home := s.TempDir()
	replacements := []string{"namespace ml", "namespace " + s.namespace, "namespace=ml", "namespace=" + s.namespace, "-n ml", "-n " + s.namespace}
	for _, file := range []string{"examples/testdata/churn.yaml", "examples/testdata/ranker.yaml"} {
		replacements = append(replacements, file, s.file(s.manifest("%s", fileIn(file))))
	}
	env := append(s.commandAs(user, "bash").Env, "ADMIN="+os.Getenv("KUBECONFIG"), "KUBECACHEDIR="+home, "HELM_DATA_HOME="+home, "HELM_CACHE_HOME="+home,
		"GOBIN="+home, "PATH="+home+":"+os.Getenv("PATH"))
	return &shell{s, env, strings.NewReplacer(replacements...)}
}

func (sh *shell) command(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "bash", "-o", "pipefail", "-c", `kubectl() { KUBECONFIG=$ADMIN command kubectl "$@"; }; `+sh.local.Replace(line))
	cmd.Dir, cmd.Env, cmd.SysProcAttr = checkout, sh.env, &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

func (sh *shell) run(shown shownCommand) {
	if line, inBackground := strings.CutSuffix(shown.line, "&"); inBackground {
		cmd := sh.command(sh.Context(), line)
		require.NoError(sh, cmd.Start())
		sh.Cleanup(func() { assert.ErrorContains(sh, cmd.Wait(), "killed", line) })
		return
	}
	if shown.output == "" {
		output, err := sh.command(sh.Context(), shown.line).CombinedOutput()
		require.NoError(sh, err, "%s\n%s", shown.line, output)
		assert.NotContains(sh, string(output), "not-read", "the rights are too few")
		return
	}
	// What limits the room includes the other tests' nodes, and the times vary.
	varying := regexp.MustCompile("; limited by .*|about .*: |, of .* each")
	words := func(text string) []string { return strings.Fields(varying.ReplaceAllString(text, "")) }
	// An earlier command's update may still be under way.
	sh.eventually(func(c assert.TestingT) {
		output, err := sh.command(sh.Context(), shown.line).Output()
		assert.NoError(c, err, shown.line)
		assert.Equal(c, words(shown.output), words(strings.ReplaceAll(string(output), sh.namespace, "ml")))
	})
}

func TestTheManualsCommands(t *testing.T) {
	t.Parallel()
	for _, path := range append(must(filepath.Glob(checkout+"/docs/*.md")), checkout+"/README.md") {
		commands := commandsOn(strings.TrimPrefix(path, checkout))
		if len(commands) == 0 {
			continue
		}
		t.Run(filepath.Base(path), func(t *testing.T) {
			s := newSandbox(t)
			start := startingStates[filepath.Base(path)]
			if start == nil {
				start = (*sandbox).host
			}
			sh := s.shell(start(s))
			for _, command := range commands {
				sh.run(command)
			}
		})
	}
}

func TestTheManualsSettingsRollOutEveryKind(t *testing.T) {
	settings := must(config.Load([]byte(fileIn("examples/testdata/all-settings.yaml"))))
	onEach(t, shapes, func(t *testing.T, sh shape) {
		s := newSandbox(t)
		// The two zones are full with two replicas, so the settings' minReady must apply.
		for _, zone := range []string{"a", "b"} {
			s.addNode(zone, 1000, int64(sh.podsOf(1)), zone, zone, func(node *corev1.Node) { node.Labels[corev1.LabelTopologyZone] = s.pool + zone })
		}
		for version := 1; version <= 2; version++ {
			r := driver.Rollout{Desired: s.shaped(sh, version, 2).Unstructured, Settings: &settings}
			require.NoError(t, newDriver(s.host()).Run(t.Context(), s.logged(r)))
		}
		s.awaitVersions(map[string]int{"2": sh.podsOf(2)})
		for _, pod := range s.pods(nil) {
			assert.Equal(t, "500m", pod.Annotations["sidecar.istio.io/proxyCPU"])
			assert.Len(t, pod.Spec.TopologySpreadConstraints, 1)
		}
		var budgets policyv1.PodDisruptionBudgetList
		require.NoError(t, kube.List(t.Context(), &budgets, client.InNamespace(s.namespace)))
		assert.Len(t, budgets.Items, 1)
	})
}
