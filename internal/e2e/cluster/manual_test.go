package cluster_test

import (
	"context"
	"fmt"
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
	"room.md":      runningChurn,
	"symptoms.md":  runningChurn,
	"gang.md":      func(s *sandbox) *rest.Config { return s.addRoom(3, 3).submitterRights() },
	"programs.md":  func(s *sandbox) *rest.Config { return s.addRoom(3, 3).submitterRights() },
	"operators.md": func(s *sandbox) *rest.Config { return s.addGPUs(1).operatorRights() },
	"moving.md": func(s *sandbox) *rest.Config {
		s.create(s.manifest(isvcHead+"metadata: {name: fraud-12}\nspec: {predictor: {"+gpuContainer+"}}", 1))
		return s.userWith("reader", rightToGet("serving.kserve.io", "inferenceservices"), nil)
	},
	"behaviour.md": func(s *sandbox) *rest.Config {
		runningChurn(s)
		return s.userWith("differ", slices.Concat(driver.NamespaceRights(), rightToGet("serving.knative.dev", "services")), driver.ClusterRights())
	},
	"gitops.md": func(s *sandbox) *rest.Config {
		s.addGPUs(3).apply(shaped{Unstructured: s.manifest("%s", strings.Replace(fileIn("examples/testdata/ranker.yaml"), "ranker:2", "ranker:1", 1))})
		s.awaitReady(2, nil)
		// Helm's post-renderer runs as Helm's user.
		helms := []rbacv1.PolicyRule{{APIGroups: []string{"", "apps"}, Resources: []string{"secrets", "configmaps", "deployments"}, Verbs: []string{"get", "list", "create", "update", "patch"}}}
		return s.userWith("helm", slices.Concat(driver.NamespaceRights(), helms), driver.ClusterRights())
	},
}

func rightToGet(group, resource string) []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{{APIGroups: []string{group}, Resources: []string{resource}, Verbs: []string{"get"}}}
}

func runningChurn(s *sandbox) *rest.Config {
	live := s.manifest("%s", strings.Replace(fileIn("examples/testdata/churn.yaml"), "churn:2", "churn:1", 1))
	s.addGPUs(3).create(live)
	s.awaitReady(2, nil)
	s.awaitServing(live)
	return s.host()
}

// forTheAdmin matches the commands that grant rights, and those that install and use the example operator's own kind.
var forTheAdmin = regexp.MustCompile(`^kubectl .*(examples/rights/|rolebinding|crd|model\.yaml|model/churn)`)

// shell runs a page's commands in the checkout, as the user.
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
	env := append(s.commandAs(user, "bash").Env, "KUBECACHEDIR="+home, "HELM_DATA_HOME="+home, "HELM_CACHE_HOME="+home,
		"GOBIN="+home, "PATH="+home+":"+os.Getenv("PATH"))
	return &shell{s, env, strings.NewReplacer(replacements...)}
}

func (sh *shell) command(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "bash", "-o", "pipefail", "-c", sh.local.Replace(line))
	cmd.Dir, cmd.Env, cmd.SysProcAttr = checkout, sh.env, &syscall.SysProcAttr{Setpgid: true}
	if forTheAdmin.MatchString(line) {
		cmd.Env = append(slices.Clone(sh.env), "KUBECONFIG="+os.Getenv("KUBECONFIG"))
	}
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

func manualsSettings() *config.Config {
	settings := must(config.Load([]byte(fileIn("examples/testdata/all-settings.yaml"))))
	return &settings
}

// addZones adds the two zones that the manual's settings spread over.
func (s *sandbox) addZones(gpusEach int) *sandbox {
	for _, zone := range []string{"a", "b"} {
		s.addNode(zone, 1000, int64(gpusEach), zone, zone, func(node *corev1.Node) { node.Labels[corev1.LabelTopologyZone] = s.pool + zone })
	}
	return s
}

func (s *sandbox) assertHasManualsSettings(wantedBudgets int) {
	for _, pod := range s.pods(nil) {
		assert.Equal(s, "500m", pod.Annotations["sidecar.istio.io/proxyCPU"])
		assert.Len(s, pod.Spec.TopologySpreadConstraints, 1)
	}
	var budgets policyv1.PodDisruptionBudgetList
	require.NoError(s, kube.List(s.Context(), &budgets, client.InNamespace(s.namespace)))
	assert.Len(s, budgets.Items, wantedBudgets)
}

func TestTheManualsSettingsRollOutEveryKind(t *testing.T) {
	onEach(t, shapes, func(t *testing.T, sh shape) {
		// The zones are full with two replicas, so the settings' minReady must apply.
		s := newSandbox(t).addZones(sh.podsOf(1))
		for version := 1; version <= 2; version++ {
			r := driver.Rollout{Desired: s.shaped(sh, version, 2).Unstructured, Settings: manualsSettings()}
			require.NoError(t, newDriver(s.host()).Run(t.Context(), s.logged(r)))
		}
		s.awaitVersions(map[string]int{"2": sh.podsOf(2)})
		s.assertHasManualsSettings(1)
	})
	t.Run("multi-node", func(t *testing.T) {
		// Such a predictor needs room for the old and the new group together.
		s := newSandbox(t).addZones(2).addModels()
		for cpus := 1; cpus <= 2; cpus++ {
			r := driver.Rollout{Desired: s.multiNode(1, 2, fmt.Sprintf("requests: {cpu: %d}", cpus), ""), Settings: manualsSettings()}
			require.NoError(t, newDriver(s.host()).Run(t.Context(), s.logged(r)))
		}
		s.awaitReady(2, map[string]string{"isvc.generation": "2"})
		s.assertHasManualsSettings(2)
	})
}
