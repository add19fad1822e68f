package cluster_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
)

// realCluster is the sandbox as package trial takes it.
type realCluster struct{ *sandbox }

func (c realCluster) List(_ string, reads ...rollout.Read) (lists []runtime.Object, _ error) {
	for _, read := range reads {
		// The other tests' nodes and pods would only cost time.
		if read.ClusterWide && (read.Resource.Resource == "nodes" || read.Resource.Resource == "pods") {
			read.Options.LabelSelector = "pool=" + c.pool
		}
		lists = append(lists, c.list(read))
	}
	return lists, nil
}

func (c realCluster) Write(write berth.Write) error { return c.send(write) }

func (c realCluster) Tick() { time.Sleep(2 * tick) }

const enoughTicks = 400

// runToDone drives a call, and checks that it makes one new template, and that a second run writes nothing.
func (s *sandbox) runToDone(call trial.Call) {
	s.Helper()
	turns, err := call.Run(realCluster{s}, enoughTicks, nil)
	require.NoError(s, err)
	steps := trial.Steps(turns)
	require.Equal(s, "done", steps[len(steps)-1], "%q", steps)
	assert.Len(s, slices.DeleteFunc(slices.Clone(steps), func(step string) bool { return !strings.HasPrefix(step, "create") }), 1, "%q", steps)
	time.Sleep(settle)
	again, err := call.Run(realCluster{s}, enoughTicks, func(turn rollout.Turn) bool { return len(turn.Writes) > 0 })
	require.NoError(s, err)
	assert.Equal(s, []string{"done"}, trial.Steps(again))
	assert.False(s, again[0].Findings.Has(rollout.CodeTemplateAltered))
}

func TestDrawnManifestsRollOut(t *testing.T) {
	t.Parallel()
	for seed := range draws(30) {
		platform := trial.Platforms[seed%3]
		t.Run(fmt.Sprint(platform, " ", seed), func(t *testing.T) {
			s, random := newSandbox(t), rand.New(rand.NewSource(seed))
			draw := func(version int) *unstructured.Unstructured {
				obj := trial.Manifest(random, platform, version, 2)
				obj.Object["metadata"].(map[string]any)["namespace"] = s.namespace
				t.Logf("%s", must(json.Marshal(obj)))
				return obj
			}
			call := trial.Call{Desired: draw(1), Options: s.limitTo(3, false)}
			// The first goes in the plain way, so that it has no stamp.
			require.NoError(t, s.send(berth.Write{Method: http.MethodPost, Resource: call.Reads()[0].Resource, Namespace: s.namespace, Body: must(json.Marshal(call.Desired))}))
			s.awaitReady(2, nil)
			s.awaitServing(call.Desired.(*unstructured.Unstructured))
			first, err := call.Run(realCluster{s}, enoughTicks, func(turn rollout.Turn) bool { return len(turn.Writes) > 0 })
			require.NoError(t, err)
			require.Equal(t, []string{"give m its final settings"}, trial.Steps(first), "it has only to be noted as the last applied")

			judge := s.watchSafety(safety{capacity: 3, minReady: 2, boundOnly: platform == trial.Raw})
			call.Desired = draw(2)
			s.runToDone(call)
			for _, pod := range s.awaitReady(2, nil) {
				assert.Equal(t, "example.com/model:2", pod.Spec.Containers[0].Image)
			}
			assert.Len(t, s.revisions(), map[bool]int{false: 2}[platform == trial.Raw])
			judge()
		})
	}
}

func TestValuesThatTheClusterDropsOrRespells(t *testing.T) {
	t.Parallel()
	const probe, scratch = "readinessProbe: {tcpSocket: {port: 8080}, initialDelaySeconds: 0}", "volumeMounts: [{name: v, mountPath: /v, readOnly: false}]"
	const volume = "volumes: [{name: v, emptyDir: {sizeLimit: 2048Mi}}]"
	for _, tc := range []struct {
		platform
		container, pod string
	}{{onKnative, probe, ""}, {onKnative, scratch, volume}, {onRaw, scratch, volume}} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			s := newSandbox(t)
			options := s.limitTo(3, false)
			s.deploy(service{tc.platform, "", 1, 2, ""})
			written := strings.NewReplacer(`"containers":[{`, tc.pod+strings.Repeat(", ", min(len(tc.pod), 1))+`"containers": [{`+tc.container+", ")
			judge := s.watchSafety(safety{capacity: 3, minReady: 2, boundOnly: tc.platform == onRaw})
			s.runToDone(trial.Call{Desired: s.manifest("%s", written.Replace(string(must(json.Marshal(s.service(service{tc.platform, "", 2, 2, ""})))))), Options: options})
			container := s.awaitReady(2, nil)[0].Spec.Containers[0]
			assert.Equal(t, [2]any{"example.com/model:2", tc.pod != ""}, [2]any{container.Image, len(container.VolumeMounts) > 0})
			judge()
		})
	}
}

func (s *sandbox) kubectl(args ...string) (string, error) {
	cache := filepath.Join(filepath.Dir(os.Getenv("KUBECONFIG")), "kubectl-cache")
	output, err := exec.CommandContext(context.WithoutCancel(s.Context()), "kubectl", append(args, "--cache-dir", cache)...).CombinedOutput()
	return string(output), err
}

func TestKubectlApplyAfterARollout(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		for _, flag := range []string{"--server-side=false", "--server-side"} {
			t.Run(fmt.Sprint(p, flag), func(t *testing.T) {
				s := newSandbox(t).addGPUs(9)
				apply := func(version int) (string, error) {
					return s.kubectl("apply", flag, "-f", s.file(s.service(service{p, "", version, 2, ""})))
				}
				output, err := apply(1)
				require.NoError(t, err, output)
				s.awaitReady(2, nil)
				second := drive{desired: s.service(service{p, "", 2, 2, ""})}
				second.options.Capacity = rollout.PodCapacity(3)
				s.awaitServing(second.desired)
				reported := s.turn(&second, time.Time{}).Findings.Has(rollout.CodeServerSideApply)
				assert.Equal(t, flag == "--server-side", reported, "before anything is written")
				s.finish(second)
				output, err = apply(3)
				if reported {
					assert.Contains(t, output, "conflict")
					return
				}
				require.NoError(t, err, output)
				s.eventually(func(c assert.TestingT) {
					if pods := s.pods(nil); assert.Len(c, pods, 2) {
						assert.Equal(c, [2]string{"example.com/model:3", "example.com/model:3"}, [2]string{pods[0].Spec.Containers[0].Image, pods[1].Spec.Containers[0].Image})
					}
				})
			})
		}
	}
}

// outcome is what a course of calls comes to, without what depends on timing.
type outcome struct {
	Ends, Shifts []string
	Census       trial.Census
}

func TestTheClusterInMemoryEndsAsTheRealOneDoes(t *testing.T) {
	t.Parallel()
	type update struct {
		version, replicas int
		policy            rollout.PolicyBuilder
	}
	for name, tc := range map[string]struct {
		platforms  []platform
		from, gpus int
		byQuota    bool
		updates    []update
	}{
		"growing":      {[]platform{onKnative, onKServe, onRaw}, 1, 2, false, []update{{2, 2, policy}}},
		"refused":      {[]platform{onKnative, onKServe, onRaw}, 2, 2, false, []update{{2, 2, policy}}},
		"twice":        {[]platform{onKnative, onKServe, onRaw}, 2, 4, true, []update{{2, 2, policy}, {3, 1, policy}}},
		"an abort":     {serverless, 2, 3, false, []update{{2, 2, policy.PauseAt(50)}, {2, 2, policy.Abort()}}},
		"overtaken":    {serverless, 2, 3, false, []update{{2, 2, policy.PauseAt(50)}, {3, 2, policy}}},
		"a full quota": {serverless, 1, 1, true, []update{{2, 1, policy.AllowDowntime()}}},
	} {
		for _, p := range tc.platforms {
			t.Run(fmt.Sprint(name, ", ", p), func(t *testing.T) {
				s := newSandbox(t)
				options, memory := s.limitTo(tc.gpus, tc.byQuota), rollouttest.New(rollouttest.Options{Delay: 1})
				if tc.byQuota {
					require.NoError(t, memory.Apply(s.manifest("{apiVersion: v1, kind: ResourceQuota, metadata: {name: gpus}, spec: {hard: {requests.nvidia.com/gpu: %d}}}", tc.gpus)))
				}
				play := func(cluster trial.Cluster, restingTicks int) (o outcome) {
					var call trial.Call
					for _, u := range append([]update{{1, tc.from, policy}}, tc.updates...) {
						call = trial.Call{Desired: s.service(service{p, "", u.version, u.replicas, ""}), Policy: u.policy, Options: options}
						turns, err := call.Run(cluster, enoughTicks, nil)
						require.NoError(t, err)
						steps := trial.Steps(turns)
						o.Ends = append(o.Ends, steps[len(steps)-1])
						// Whether the last shift needs a write depends on who is quicker.
						o.Shifts = append(o.Shifts, slices.DeleteFunc(steps, func(step string) bool { return !strings.HasPrefix(step, "send") || strings.HasPrefix(step, "send 100") })...)
					}
					for range restingTicks {
						cluster.Tick()
					}
					o.Census = trial.Count(call.Observe(cluster))
					return o
				}
				assert.Equal(t, play(realCluster{s}, 10), play(memory, 50))
			})
		}
	}
}
