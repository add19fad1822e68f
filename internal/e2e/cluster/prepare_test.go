package cluster_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/manifest"
	"github.com/berth/berth/rollout"
)

// helm upgrades or installs the test chart. Unless they are nil, the post-renderer gets the arguments.
func (s *sandbox) helm(values string, rendererArgs []string) (string, error) {
	output, err := s.helmCommand(values, rendererArgs).CombinedOutput()
	return string(output), err
}

// helmsLog returns what a shell's > would have saved of a refusal.
func (s *sandbox) helmsLog(values string, rendererArgs []string) string {
	cmd, log := s.helmCommand(values, rendererArgs), must(os.Create(filepath.Join(s.TempDir(), "log")))
	cmd.Stdout, cmd.Stderr = log, log
	require.Error(s, cmd.Run())
	require.NoError(s, log.Close())
	return string(must(os.ReadFile(log.Name())))
}

func (s *sandbox) helmCommand(values string, rendererArgs []string) *exec.Cmd {
	args := []string{"upgrade", "--install", "m", "../../../examples/testdata/chart", "--set", values}
	if rendererArgs != nil {
		args = append(args, "--post-renderer", "berth")
		for _, arg := range rendererArgs {
			args = append(args, "--post-renderer-args="+arg)
		}
	}
	cmd := s.commandAs(admin, "helm", args...)
	cmd.Env = append(cmd.Env, "HOME="+s.TempDir(), "HELM_PLUGINS=../../../examples/rollout", "PATH="+filepath.Dir(example("rollout"))+":"+os.Getenv("PATH"))
	return cmd
}

func TestHelmUpgradesAGPUChart(t *testing.T) {
	t.Parallel()
	noRenderer, withDefaults := []string(nil), []string{}
	for name, row := range map[string]struct {
		replicas, gpus int
		values         string
		args           []string
		ends           map[string]int
		minReady       int
		refusal        string
	}{
		"the control hangs":         {2, 2, "version=2", noRenderer, map[string]int{"1": 2, "2?": 1}, 2, ""},
		"a dip":                     {2, 2, "version=2", []string{"-min-ready=1"}, map[string]int{"2": 2}, 1, ""},
		"a surge":                   {2, 3, "version=2", withDefaults, map[string]int{"2": 2}, 2, ""},
		"an outage":                 {1, 1, "version=2", []string{"-allow-downtime"}, map[string]int{"2": 1}, 0, ""},
		"growth into the spare GPU": {1, 2, "version=2,replicas=2", withDefaults, map[string]int{"2": 2}, 1, ""},
		"no change":                 {1, 1, "version=1", withDefaults, map[string]int{"1": 1}, 1, ""},
		"nothing rendered":          {1, 1, "enabled=false", withDefaults, map[string]int{}, 0, ""},
		"no room":                   {1, 1, "version=2", withDefaults, map[string]int{"1": 1}, 1, "Deployment/m: no safe rollout"},
		"only a field dropped":      {1, 1, "verbose=false", withDefaults, map[string]int{"1": 1}, 1, "allow downtime"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t).addGPUs(int64(row.gpus))
			s.shaped(asDeployment, 1, 1) // The sandbox then deletes Deployments at its end.
			replicas := fmt.Sprint("replicas=", row.replicas)
			output, err := s.helm(replicas, row.args)
			require.NoError(t, err, output)
			s.awaitVersions(map[string]int{"1": row.replicas})
			judge := s.watchSafety(safety{capacity: row.gpus, minReady: row.minReady, boundOnly: true})

			output, err = s.helm(replicas+","+row.values, row.args)
			if row.refusal == "" {
				require.NoError(t, err, output)
			} else {
				require.Error(t, err, output)
				for _, shown := range []string{output, s.helmsLog(replicas+","+row.values, row.args)} {
					assert.Contains(t, shown, row.refusal)
					assert.Contains(t, shown, `using the context "c", and the namespace "`+s.namespace)
				}
				output, _ = s.kubectl("get", "configmap/m", "-n", s.namespace, "-o", "jsonpath={.data.model}")
				assert.Equal(t, "1", output, "nothing is applied")
			}
			s.holds(func(c assert.TestingT) { assert.Equal(c, row.ends, s.versions()) })
			judge()
		})
	}
}

// prepared applies a manifest as the filter prints it, or returns the filter's refusal.
func (s *sandbox) prepared(m shaped, flags ...string) error {
	var refusal strings.Builder
	cmd := s.commandAs(s.host(), example("rollout"), append(append([]string{"-prepare"}, flags...), s.file(m.Unstructured))...)
	cmd.Stderr = &refusal
	output, err := cmd.Output()
	if err != nil {
		assert.Empty(s, output)
		return errors.New(refusal.String())
	}
	s.apply(shaped{m.shape, must(manifest.Parse(output))[0]})
	return nil
}

func TestAPreparedManifestFinishesUnderKubectl(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		shape
		from, to, room int
		flags, refusal string
	}{
		"raw by a dip":              {asRaw, 2, 2, 2, "-min-ready 1", ""},
		"raw growing":               {asRaw, 1, 2, 2, "", ""},
		"raw in an outage":          {asRaw, 1, 1, 1, "-allow-downtime", ""},
		"raw without room":          {asRaw, 2, 2, 2, "", "predictor: no safe rollout"},
		"one group by a surge":      {asLeaderWorkers, 1, 1, 2, "", ""},
		"one group growing":         {asLeaderWorkers, 1, 2, 2, "", ""},
		"one group in an outage":    {asLeaderWorkers, 1, 1, 1, "-allow-downtime", ""},
		"a Deployment that shrinks": {asDeployment, 3, 2, 3, "", ""},
		"a StatefulSet":             {asStatefulSet, 1, 1, 1, "", ""},
		"Knative with room for all": {asKnative, 2, 2, 4, "", ""},
		"Knative with a spare GPU":  {asKnative, 2, 2, 3, "", "a service on Knative starts all new pods beside the old"},
	} {
		t.Run(name, func(t *testing.T) {
			s, first := running(t, row.shape, row.from, row.podsOf(row.room))
			if row.isServerless() {
				s.awaitServing(first.Unstructured)
			}
			pods := uidsOf(s.pods(nil))
			require.NoError(t, s.prepared(first))
			s.holds(func(c assert.TestingT) {
				assert.Equal(c, pods, uidsOf(s.pods(nil)), "the same manifest restarts nothing")
			})

			err := s.prepared(s.shaped(row.shape, 2, row.to), strings.Fields(row.flags)...)
			if row.refusal != "" {
				require.ErrorContains(t, err, row.refusal)
				return
			}
			require.NoError(t, err)
			s.eventually(func(c assert.TestingT) { assert.Equal(c, row.podsOf(row.to), s.versions()["2"]) })
		})
	}
}

// TestEachVerdictOfTheAuditIsBorneOut has five workloads of each shape, each in a namespace with nodes of its own.
func TestEachVerdictOfTheAuditIsBorneOut(t *testing.T) {
	t.Parallel()
	for _, sh := range shapes {
		for _, size := range [][2]int{{1, 0}, {1, 1}, {2, 0}, {2, 1}, {3, 0}} {
			replicas, spare := size[0], size[1]
			t.Run(fmt.Sprint(sh, " ", replicas, " and ", spare), func(t *testing.T) {
				s, first := running(t, sh, replicas, sh.podsOf(replicas+spare))
				if sh.isServerless() || sh.onKServe() {
					s.awaitServing(first.Unstructured)
				}
				output, err := s.commandAs(s.host(), example("rollout"), "-audit", "-namespace", s.namespace, "-o", "json").Output()
				require.NoError(t, err)
				var a rollout.Assessment
				require.NoError(t, json.Unmarshal(output, &a), "one line: %s", output)
				assert.Equal(t, [3]string{s.namespace, first.GetKind(), "m"}, [3]string{a.Namespace, a.Kind, a.Name})

				next, kept := s.shaped(sh, 2, replicas), policy.MinReady(a.MinReady)
				switch a.Verdict {
				case rollout.VerdictFits:
					assert.Equal(t, replicas, a.MinReady)
				case rollout.VerdictStuck:
					kept = policy.AllowDowntime()
					fallthrough
				case rollout.VerdictDips:
					require.ErrorAs(t, s.assertWritesNothing(next.Unstructured, policy.MinReady(a.MinReady+1)), new(*rollout.NoFitError))
					assert.NotEmpty(t, a.Cure+a.Reason)
				default:
					require.Fail(t, "no verdict", "%s", output)
				}
				require.NoError(t, s.roll(next.Unstructured, kept))
				s.awaitOnly(next, 2, replicas)
			})
		}
	}
}

func TestARestartByHandIsNoChangeOfTheChart(t *testing.T) {
	s := newSandbox(t).addGPUs(2)
	s.shaped(asDeployment, 1, 1)
	output, err := s.helm("version=1", []string{})
	require.NoError(t, err, output)
	first := uidsOf(s.awaitReady(1, nil))
	output, err = s.kubectl("rollout", "restart", "deployment/m", "-n", s.namespace)
	require.NoError(t, err, output)
	s.holds(func(c assert.TestingT) { assert.NotContains(c, uidsOf(s.pods(nil)), first[0]) })
	s.occupy("stranger", "n", 1)
	output, err = s.helm("version=1", []string{})
	require.NoError(t, err, output)
}

func TestAFileOfSeveralObjectsIsRolledOutInOrder(t *testing.T) {
	s := newSandbox(t).addGPUs(3)
	file := func(version, replicas int) string {
		settings := s.manifest("{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}")
		items := []any{s.plain(plain{"Deployment", "b", version, 1, "", ""}), settings, s.plain(plain{"Deployment", "a", version, replicas, "", ""})}
		return s.file(map[string]any{"apiVersion": "v1", "kind": "List", "items": items})
	}
	for version := 1; version <= 2; version++ {
		output, err := s.program(file(version, 1)).CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.Regexp(t, `(?s)ConfigMap/c: left alone.*\nDeployment/b\n.*done\nDeployment/a\n.*done`, string(output))
		s.awaitVersions(map[string]int{fmt.Sprint(version): 2})
	}
	output, err := s.program(file(3, 4)).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(output), "rollout: Deployment/a: no safe rollout")
	assert.Equal(t, map[string]int{"2": 2}, s.versions(), "the first has not begun")
}
