package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/examples/clitest"
	"github.com/berth/berth/manifest"
)

func TestOutputIsFixedAndRendersToItself(t *testing.T) {
	for name, command := range map[string]string{
		"services.yaml":     "-config @settings.yaml @services.yaml",
		"raw.json":          "-config @settings.yaml -default-mode RawDeployment -o json @services.yaml",
		"hierarchy.yaml":    "-colocate rack,zone -exclusive @jobset.yaml",
		"whole.json":        "-colocate rack -whole -exclusive -best-effort -one-per-node -o json @jobset.yaml",
		"ack.json":          "-gang ack -colocate rack -split -o json @jobset.yaml",
		"coscheduling.json": "-gang coscheduling -o json @jobset.yaml",
		"volcano.json":      "-gang volcano -queue research -colocate rack -o json @jobset.yaml",
		"kueue.json":        "-gang kueue -queue research -colocate rack -o json @jobset.yaml",
	} {
		result := clitest.Run(run, command, "")
		result.Golden(t, name)
		assert.Equal(t, result.Out, clitest.Run(run, command[:strings.LastIndex(command, " ")]+" -", result.Out).Out, name)
	}
}

func TestDiffPrintsOnlyChanges(t *testing.T) {
	clitest.Run(run, "-diff -config @settings.yaml @services.yaml", "").Golden(t, "diff.txt")
	rendered := clitest.Run(run, "-config @all-settings.yaml @services.yaml", "")
	assert.Contains(t, rendered.Out, "kind: PodDisruptionBudget")
	assert.Contains(t, rendered.Err, "gateway and authCache")
	again := clitest.Run(run, "-diff -config @all-settings.yaml -", rendered.Out)
	assert.Zero(t, again.Code, again.Err)
	assert.Empty(t, again.Out)
	assert.Contains(t, again.Err, "nothing would change")
	clitest.Run(run, "-diff @services.yaml", "").Fails(t, 2, "-diff needs -config")

	marked := clitest.Run(run, "-diff -gang volcano @jobset.yaml", "").Out
	assert.Contains(t, marked, "is new, and restarts no pod")
	assert.Contains(t, marked, "must be created anew")
	assert.Contains(t, clitest.Run(run, "-diff -gang kueue -queue q -kinds all @kinds/leaderworkerset.yaml", "").Out, "must be created anew")
	assert.Contains(t, clitest.Run(run, "-diff -o json -config @settings.yaml @services.yaml", "").Out, `"restarts":["predictor","transformer"]`)
}

func TestListsAreFlattenedAndOtherKindsPassThrough(t *testing.T) {
	const item = `{"apiVersion":"example.com/v1","big":9007199254740993,"kind":"Thing","text":"<a&b>"}`
	result := clitest.Run(run, "-config @settings.yaml -o json -", `{"apiVersion":"v1","kind":"List","items":[`+item+","+item+"]}")
	assert.Equal(t, []string{item, item}, strings.Fields(result.Out))
}

func TestFailures(t *testing.T) {
	const service = "{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: a}, spec: {template: {metadata: {labels: {v: 1.10}}, spec: {}}}}"
	clitest.Run(run, "-config @settings.yaml -", service).Fails(t, 1, "Service/a: spec.template.metadata.labels[v]")
	clitest.Run(run, "-", strings.Replace(service, "kind: Service", "kind: service", 1)).Fails(t, 1, "document 1: kind")
	clitest.Run(run, "-", "a: b").Fails(t, 1, "needs an apiVersion and a kind")
	clitest.Run(run, "-config - @services.yaml", "selectby: label").Fails(t, 1, "selectby")
	clitest.Run(run, "-config - @services.yaml", strings.Repeat("#", 1<<20+1)).Fails(t, 1, "limit of 1 MiB")
	clitest.Run(run, "-default-mode raw @services.yaml", "").Fails(t, 1, "RawDeployment")
	clitest.Run(run, "-gang kueue @jobset.yaml", "").Fails(t, 1, "queue")
	clitest.Run(run, "@absent.yaml", "").Fails(t, 1, "absent.yaml")
	clitest.Run(run, "-exclusive @jobset.yaml", "").Fails(t, 2, "need -colocate")
	clitest.Run(run, "", "").Fails(t, 2, "usage")
}

func TestOtherKindsChangeOnlyIfTheyAreNamed(t *testing.T) {
	const settings = "-config @settings.yaml -colocate rack "
	for file, kind := range map[string]string{
		"deployment": "Deployment", "statefulset": "StatefulSet", "job": "Job", "leaderworkerset": "LeaderWorkerSet", "llmisvc": "LLMInferenceService", "multinode": "InferenceService",
	} {
		path := "@kinds/" + file + ".yaml"
		alone, named := clitest.Run(run, settings+path, ""), clitest.Run(run, settings+"-kinds "+strings.ToLower(kind)+" "+path, "")
		assert.Equal(t, 1, strings.Count(alone.Err, "add -kinds "+kind+" or -kinds all"), alone.Err)
		assert.NotContains(t, alone.Out, "podAffinity")
		if file != "multinode" { // That one gets the settings without the flag.
			alone.Fails(t, 1, "all was left alone")
			assert.Contains(t, clitest.Run(run, settings+"-", read(t, "jobset.yaml")+"\n---\n"+read(t, "kinds/"+file+".yaml")).Out, clitest.Run(run, path, "").Out)
		}
		named.Golden(t, file+".yaml")
		assert.NotContains(t, named.Err, "left alone")
		assert.Equal(t, named.Out, clitest.Run(run, settings+"-kinds all -", named.Out).Out, file)
	}
	clitest.Run(run, "-kinds CronJob @services.yaml", "").Fails(t, 2, `"CronJob" is not all, or one of`)
}

func TestUnknownWorkloadsAreNamed(t *testing.T) {
	result := clitest.Run(run, "-config @settings.yaml -kinds all -", `
{apiVersion: batch/v1, kind: CronJob, metadata: {name: a}, spec: {jobTemplate: {spec: {template: {spec: {containers: []}}}}}}
---
{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, metadata: {name: b}}
---
{apiVersion: v1, kind: Service, metadata: {name: c}}`)
	assert.Equal(t, "CronJob/a: left alone; Berth does not know this kind of workload\nTrainJob/b: left alone; Berth does not know this kind of workload\n"+
		"program: all was left alone: the file has no workload that these flags change\n", result.Err)
}

func read(t *testing.T, name string) string {
	text, err := os.ReadFile("../testdata/" + name)
	require.NoError(t, err)
	return string(text)
}

func TestAFileWithNothingToMarkIsRefused(t *testing.T) {
	clitest.Run(run, "-gang kueue -queue q @kinds/job.yaml", "").Fails(t, 1, "all was left alone")
	clitest.Run(run, "-colocate rack @services.yaml", "").Fails(t, 1, "all was left alone")
	assert.Zero(t, clitest.Run(run, "-config @settings.yaml -", "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}").Code)
}

func TestTextStaysText(t *testing.T) {
	for _, text := range []string{"wait\u0085done", "it\u00e2\u0080\u0099s", "a\u2028b", "\x7f", "010", "yes", "1e3"} {
		quoted, _ := json.Marshal(text)
		asYAML := clitest.Run(run, "-", `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": `+string(quoted)+`}}`)
		objects, err := manifest.Parse([]byte(asYAML.Out))
		require.NoError(t, err, asYAML.Err)
		assert.Equal(t, map[string]any{"k": text}, objects[0].Object["data"])
	}
}

func TestNamesCannotCommandTheTerminal(t *testing.T) {
	for _, name := range []string{`a\u001b[2J\u0007\nrender: ok`, strings.Repeat("n", 1<<20)} {
		for _, file := range []string{"services.yaml", "jobset.yaml", "kinds/deployment.yaml", "kinds/leaderworkerset.yaml", "kinds/llmisvc.yaml"} {
			named := regexp.MustCompile(`(?m)^(  name: |metadata: \{name: )[a-z0-9-]+`).ReplaceAllString(read(t, file), `$1"`+name+`"`)
			for _, flags := range []string{"-config @settings.yaml", "-config @settings.yaml -kinds all -diff", "-colocate rack -gang volcano -kinds all"} {
				said := clitest.Run(run, flags+" -", named).Err
				assert.NotRegexp(t, "[\x1b\x07]|\nrender: ok", said, file)
				assert.Less(t, len(said), 20_000, file)
			}
		}
	}
}

const twoPools = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: cpu}, spec: {selector: {matchLabels: {app: m}},
  template: {metadata: {labels: {app: m, pool: cpu}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: gpu}, spec: {selector: {matchLabels: {app: m}},
  template: {metadata: {labels: {app: m, pool: gpu}}, spec: {containers: [{name: c, image: i}]}}}}
`

func TestRenderKeepsItsOwnBudgetsCurrentAndTheUsersAsTheyAre(t *testing.T) {
	render := func(budget, input string) string {
		settings := filepath.Join(t.TempDir(), "settings.yaml")
		require.NoError(t, os.WriteFile(settings, []byte("budget: "+budget), 0o600))
		result := clitest.Run(run, "-kinds all -config "+settings+" -", input)
		require.Zero(t, result.Code, result.Err)
		return result.Out
	}
	first := render("{maxUnavailable: 1}", twoPools)
	assert.Equal(t, 2, strings.Count(first, "operator: NotIn"))
	assert.Equal(t, render("{maxUnavailable: 2}", twoPools), render("{maxUnavailable: 2}", first))
	own := render("{maxUnavailable: 1}", twoPools+"---\n{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: cpu}, spec: {minAvailable: 7, selector: {matchLabels: {app: m}}}}")
	assert.Equal(t, 1, strings.Count(own, "kind: PodDisruptionBudget"))
	assert.Contains(t, own, "minAvailable: 7")
}

func TestKueueCanBeAddedToWhatHasAHardSpread(t *testing.T) {
	settings := filepath.Join(t.TempDir(), "settings.yaml")
	require.NoError(t, os.WriteFile(settings, []byte("topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]"), 0o600))
	spread := clitest.Run(run, "-config "+settings+" -kinds all @kinds/leaderworkerset.yaml", "")
	require.Contains(t, spread.Out, "DoNotSchedule")
	marked := clitest.Run(run, "-config "+settings+" -kinds all -gang kueue -queue q -colocate rack -", spread.Out)
	assert.Contains(t, marked.Out, "ScheduleAnyway", marked.Err)
	assert.NotContains(t, marked.Out, "DoNotSchedule")
}

func TestAChartThatRendersNothingPassesAsAComment(t *testing.T) {
	for _, input := range []string{"", "# nothing\n---\n"} {
		assert.Equal(t, clitest.Result{Out: "# The input has no manifest.\n", Err: "-: has no manifest\n"}, clitest.Run(run, "-", input))
	}
}
