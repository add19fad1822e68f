package cluster_test

import (
	"context"
	"fmt"
	"math/rand"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
)

// addQuota adds a ResourceQuota, and waits until it is enforced.
func (s *sandbox) addQuota(name, spec string, args ...any) *corev1.ResourceQuota {
	quota := parse[corev1.ResourceQuota](s, "{metadata: {name: "+name+"}, spec: {"+spec+"}}", args...)
	s.create(quota)
	s.eventually(func(c assert.TestingT) { assert.Len(c, stored(s, quota).Status.Used, len(quota.Spec.Hard)) })
	return stored(s, quota)
}

// addShared adds an object that has no namespace, until the test ends.
func (s *sandbox) addShared(obj client.Object) {
	obj.SetNamespace("")
	s.create(obj)
	s.Cleanup(func() { assert.NoError(s, kube.Delete(context.WithoutCancel(s.Context()), obj)) })
}

func (s *sandbox) firstTurn(desired *unstructured.Unstructured, policy rollout.PolicyBuilder) (rollout.Turn, error) {
	call := trial.Call{Desired: desired, Policy: policy, Options: readRoom}
	return call.Next(call.Observe(realCluster{s}))
}

// assertAdmitsAlike holds the rules against a dry run. The server's caches may lag, so it is asked until it agrees.
func (s *sandbox) assertAdmitsAlike(rules admit.Rules, spec string) (admitted bool) {
	s.Helper()
	ours := parse[corev1.Pod](s, "{spec: {%s}}", spec).Spec
	refusals := rules.Admit(podcost.SpecOf(&ours))
	require.EventuallyWithT(s, func(c *assert.CollectT) {
		theirs := parse[corev1.Pod](s, "{metadata: {name: p}, spec: {%s}}", spec)
		if err := kube.Create(s.Context(), theirs, client.DryRunAll); assert.Equal(c, err == nil, len(refusals) == 0, "%v, %v", err, refusals) && err == nil {
			assert.Equal(c, costText(rollout.PodCost(theirs.Spec)), costText(rollout.PodCost(ours)))
			assert.Equal(c, [2]any{theirs.Spec.PriorityClassName, theirs.Spec.Priority}, [2]any{ours.PriorityClassName, ours.Priority})
			assert.Subset(c, theirs.Spec.NodeSelector, ours.NodeSelector)
			assert.Subset(c, theirs.Spec.Tolerations, ours.Tolerations)
		}
	}, 40*time.Second, tick, "%s\n%+v", spec, rules)
	return len(refusals) == 0
}

func costText(cost corev1.ResourceList) map[corev1.ResourceName]int64 {
	text := map[corev1.ResourceName]int64{}
	for name, quantity := range cost {
		text[name] = quantity.MilliValue()
	}
	return text
}

type drawer struct{ *rand.Rand }

func (d drawer) one(texts ...string) string { return texts[d.Intn(len(texts))] }

func (d drawer) resources() string {
	return "resources: {" + d.one("", "", "requests: {cpu: 100m}, ", "requests: {cpu: 1, memory: 1Gi}, ", "requests: {memory: '0'}, ") +
		d.one("", "", "limits: {cpu: 1}", "limits: {cpu: 2, memory: 1Gi}", "limits: {cpu: 1, memory: 4Gi}", "limits: {nvidia.com/gpu: 1}") + "}"
}

func (d drawer) pod() string {
	return fmt.Sprintf("containers: [{name: a, image: i, %s}%s]%s%s", d.resources(), d.one("", ", {name: b, image: i, "+d.resources()+"}"),
		d.one("", "", ", initContainers: [{name: c, image: i, "+d.one("", "restartPolicy: Always, ")+d.resources()+"}]"), d.one("", "", "", ", activeDeadlineSeconds: 9"))
}

func TestLimitRangesAndQuotasAdmitAsTheAPIServerDoes(t *testing.T) {
	s, d := newSandbox(t), drawer{rand.New(rand.NewSource(1))}
	admitted, refused := 0, 0
	for range 30 {
		ns, rules := s.neighbour(), admit.Rules{PriorityClasses: []schedulingv1.PriorityClass{}}
		items := d.one("", "{type: Container, default: {cpu: 500m, memory: 2Gi}}, ", "{type: Container, defaultRequest: {memory: 64Mi}}, ", "{type: Container, max: {cpu: 1}}, ",
			"{type: Container, min: {cpu: 200m}}, ", "{type: Container, maxLimitRequestRatio: {cpu: 2}}, ", "{type: Container, min: {memory: 1Mi}, max: {memory: 2Gi}, default: {memory: 1Gi}}, ") +
			d.one("", "", "{type: Pod, max: {cpu: 2}}", "{type: Pod, min: {memory: 1Gi}}", "{type: Pod, maxLimitRequestRatio: {cpu: 3}}")
		if items != "" {
			// The rules get it as it was written, without the defaults that the server gives it.
			rules.LimitRanges = append(rules.LimitRanges, *parse[corev1.LimitRange](ns, "{metadata: {name: l}, spec: {limits: [%s]}}", items))
			ns.create(&rules.LimitRanges[0])
		}
		rules.Quotas = append(rules.Quotas, *ns.addQuota("q", d.one("hard: {pods: 99}", "hard: {memory: 1Ti}", "hard: {limits.memory: 1Ti}", "hard: {requests.cpu: 99, limits.cpu: 99}",
			"hard: {requests.ephemeral-storage: 1Ti, requests.nvidia.com/gpu: 99}", "hard: {memory: 1Ti}, scopes: [NotBestEffort]", "hard: {cpu: 99}, scopes: [Terminating]")))
		for range 12 {
			if ns.assertAdmitsAlike(rules, d.pod()) {
				admitted++
			} else {
				refused++
			}
		}
		for _, own := range []string{"limits: {cpu: 1, memory: 1Gi}", "requests: {cpu: 300m}, limits: {cpu: 2}"} {
			ns.assertAdmitsAlike(rules, "resources: {"+own+"}, containers: [{name: a, image: i}]")
		}
	}
	assert.Greater(t, min(admitted, refused), 80)
}

func TestDevicesAndHugePagesAdmitAsTheAPIServerDoes(t *testing.T) {
	s, admitted := newSandbox(t), 0
	for _, name := range []string{"nvidia.com/gpu", "gpu", "Memory", "ephemeral-storage", "kubernetes.io/own", "hugepages-2Mi", "hugepages-x", "hugepages-0"} {
		for _, amounts := range []string{"limits: {X: 4Mi}", "limits: {X: 4Mi, cpu: 1}", "limits: {X: 0.5, cpu: 1}", "requests: {X: 4Mi, cpu: 1}", "requests: {X: 2Mi, cpu: 1}, limits: {X: 4Mi}", "requests: {X: 0}"} {
			if s.assertAdmitsAlike(admit.Rules{PriorityClasses: []schedulingv1.PriorityClass{}}, "containers: [{name: a, image: i, resources: {"+strings.ReplaceAll(amounts, "X", name)+"}}]") {
				admitted++
			}
		}
	}
	assert.Equal(t, 15, admitted)
}

// It is not parallel, since a default PriorityClass reaches every pod of the cluster.
func TestClassesAndScopesAreAsTheAPIServerHasThem(t *testing.T) {
	s := (&sandbox{T: t}).neighbour()
	const container = "containers: [{name: a, image: i, resources: {limits: {cpu: 1}}}], "
	rules := admit.Rules{
		PriorityClasses: []schedulingv1.PriorityClass{
			*parse[schedulingv1.PriorityClass](s, "{metadata: {name: high}, value: 9}"), *parse[schedulingv1.PriorityClass](s, "{metadata: {name: usual}, value: 0, globalDefault: true}"),
		},
		RuntimeClasses: []nodev1.RuntimeClass{*parse[nodev1.RuntimeClass](s, `{metadata: {name: boxed}, handler: h, overhead: {podFixed: {cpu: 250m, memory: 1Gi}},
  scheduling: {nodeSelector: {box: 'yes'}, tolerations: [{key: box, operator: Exists}]}}`)},
	}
	for _, obj := range []client.Object{&rules.PriorityClasses[0], &rules.PriorityClasses[1], &rules.RuntimeClasses[0]} {
		s.addShared(obj)
	}
	pods := []string{container, container + "priorityClassName: high", container + "runtimeClassName: boxed", container + "activeDeadlineSeconds: 1", "containers: [{name: a, image: i}], runtimeClassName: boxed",
		container + "affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: k, namespaces: [a]}}]}}"}
	for _, pod := range pods {
		assert.True(t, s.assertAdmitsAlike(rules, pod))
	}
	for _, pod := range []string{"priorityClassName: none", "runtimeClassName: none", "runtimeClassName: boxed, nodeSelector: {box: 'no'}"} {
		assert.False(t, s.assertAdmitsAlike(rules, container+pod))
	}
	const byClass = "scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: %s}]}"
	for _, scope := range []string{
		"scopes: [BestEffort]", "scopes: [NotBestEffort, NotTerminating]", "scopes: [Terminating]", "scopes: [PriorityClass]", "scopes: [CrossNamespacePodAffinity]",
		fmt.Sprintf(byClass, "In, values: [usual]"), fmt.Sprintf(byClass, "NotIn, values: [usual]"), fmt.Sprintf(byClass, "DoesNotExist"),
	} {
		ns := s.neighbour()
		quota := ns.addQuota("none", "hard: {pods: 0}, %s", scope)
		for _, spec := range pods {
			pod := parse[corev1.Pod](ns, "{metadata: {name: p}, spec: {%s}}", spec)
			ours := pod.Spec.DeepCopy()
			rules.Admit(podcost.SpecOf(ours))
			ns.eventually(func(c assert.TestingT) {
				assert.Equal(c, admit.InScope(quota, podcost.SpecOf(ours)), kube.Create(t.Context(), pod.DeepCopy(), client.DryRunAll) != nil, "%s: %s", scope, spec)
			})
		}
	}
}

// shortfalls returns what the first turn says is needed of a quota.
func (s *sandbox) shortfalls(desired *unstructured.Unstructured) corev1.ResourceList {
	turn, err := s.firstTurn(desired, policy)
	require.NoError(s, err)
	require.NotNil(s, turn.Step.NoFit, "%v", turn.Step)
	needs := corev1.ResourceList{}
	for _, shortfall := range turn.Step.NoFit.Shortfalls {
		needs[shortfall.Resource] = shortfall.Need
	}
	return needs
}

func TestTheCostOfANewPodIsThatOfTheRealOne(t *testing.T) {
	t.Parallel()
	const model = "model: {modelFormat: {name: sklearn}, storageUri: 'gs://b/m', %s}"
	for name, manifest := range map[string]string{
		"defaults and queue-proxy": ksvcHead + "metadata: {name: m}\nspec: {template: {metadata: {annotations: {autoscaling.knative.dev/min-scale: '1'}}, spec: {containers: [{image: example.com/model, resources: {limits: {cpu: 3}}}]}}}",
		"a cluster's runtime":      isvcHead + "metadata: {name: m}\nspec: {predictor: {" + fmt.Sprintf(model, "resources: {limits: {memory: 3Gi}}") + "}}",
		"a logger and overhead":    isvcHead + "metadata: {name: m, annotations: {" + rawMode + "}}\nspec: {predictor: {runtimeClassName: NAMESPACE, logger: {mode: all, url: 'http://log'}, " + fmt.Sprintf(model, "") + "}}",
		"the namespace's runtime":  isvcHead + "metadata: {name: m}\nspec: {predictor: {model: {modelFormat: {name: own}, storageUri: 'gs://b/m'}}}",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t).addGPUs(4)
			s.addRuntime("own", 2)
			s.addShared(parse[nodev1.RuntimeClass](s, "{metadata: {name: %s}, handler: h, overhead: {podFixed: {cpu: 250m}}}", s.namespace))
			s.create(parse[corev1.LimitRange](s, "{metadata: {name: l}, spec: {limits: [{type: Container, default: {cpu: 700m, memory: 900Mi}, defaultRequest: {cpu: 30m, memory: 50Mi}}]}}"))
			quota, desired := s.addQuota("q", "hard: {cpu: 1m, memory: 1, limits.cpu: 1m, limits.memory: 1, requests.nvidia.com/gpu: 0, pods: 0}"), s.manifest("%s", strings.ReplaceAll(manifest, "NAMESPACE", s.namespace))
			predicted := s.shortfalls(desired)
			require.NoError(t, kube.Delete(t.Context(), quota))
			s.runToDone(trial.Call{Desired: desired, Options: readRoom})
			assert.Equal(t, costText(rollout.PodCost(s.awaitReady(1, nil)[0].Spec)), costText(predicted))
		})
	}
}

func TestAPodThatAQuotaWouldRefuseStopsNoOldOne(t *testing.T) {
	t.Parallel()
	for _, p := range serverless {
		t.Run(string(p), func(t *testing.T) {
			s, next := newSandbox(t).addGPUs(1), service{p, "", 2, 1, ""}
			s.deploy(service{p, "", 1, 1, ""})
			s.addQuota("memory", "hard: {limits.memory: 1Ti}")
			_, err := s.firstTurn(s.service(next), policy.AllowDowntime())
			require.ErrorContains(t, err, "annotations[queue.sidecar.serving.knative.dev/memory-resource-limit]: Forbidden: no pod can be created: for the container queue-proxy")
			again := s.pods(nil)[0]
			again.Name, again.ResourceVersion = "again", ""
			assert.ErrorContains(t, kube.Create(t.Context(), &again, client.DryRunAll), "queue-proxy")

			s.create(parse[corev1.LimitRange](s, "{metadata: {name: l}, spec: {limits: [{type: Container, default: {memory: 1Gi}}]}}"))
			s.eventually(func(c assert.TestingT) {
				assert.NoError(c, kube.Create(t.Context(), again.DeepCopy(), client.DryRunAll))
			})
			s.runToDone(trial.Call{Desired: s.service(next), Policy: policy.AllowDowntime(), Options: readRoom})
		})
	}
}

func TestTheObjectsOfARevisionAreCountedAsTheQuotaCountsThem(t *testing.T) {
	t.Parallel()
	counted := strings.Fields(`services count/services count/endpoints count/deployments.apps count/replicasets.apps count/horizontalpodautoscalers.autoscaling
		count/inferenceservices.serving.kserve.io count/services.serving.knative.dev count/configurations.serving.knative.dev count/routes.serving.knative.dev count/revisions.serving.knative.dev
		count/podautoscalers.autoscaling.internal.knative.dev count/metrics.autoscaling.internal.knative.dev
		count/serverlessservices.networking.internal.knative.dev count/ingresses.networking.internal.knative.dev`)
	for _, p := range []platform{onKnative, onKServe, onRaw} {
		t.Run(string(p), func(t *testing.T) {
			s, total := newSandbox(t).addGPUs(2), map[corev1.ResourceName]int64{}
			for version := 1; version <= 2; version++ {
				desired, none := s.service(service{p, "", version, 1, ""}), s.addQuota("none", "hard: {%s: 0}", strings.Join(counted, ": 0, "))
				for name, need := range costText(s.shortfalls(desired)) {
					total[name] += need
				}
				require.NoError(t, kube.Delete(t.Context(), none))
				s.runToDone(trial.Call{Desired: desired, Options: readRoom})
				meter := s.addQuota(fmt.Sprint("meter-", version), "hard: {%s: 99}", strings.Join(counted, ": 99, "))
				for name, used := range costText(meter.Status.Used) {
					assert.Equal(t, used, total[name], "%s after version %d", name, version)
				}
			}
		})
	}
}

func TestDevicesByClaimAreCountedAgainstTheirQuota(t *testing.T) {
	s := newSandbox(t).addGPUs(0)
	const head = "{apiVersion: resource.k8s.io/v1, "
	s.addShared(s.manifest(head+"kind: DeviceClass, metadata: {name: %s}, spec: {}}", s.namespace))
	s.addShared(s.manifest(head+`kind: ResourceSlice, metadata: {name: %s}, spec: {driver: example.com, nodeName: %[1]s-n, pool: {name: %[1]s, resourceSliceCount: 1},
  devices: [{name: a}, {name: b}, {name: c}, {name: d}, {name: e}, {name: f}]}}`, s.namespace))
	s.create(s.manifest(head+"kind: ResourceClaimTemplate, metadata: {name: two}, spec: {spec: {devices: {requests: [{name: r, exactly: {deviceClassName: %s, count: 2}}]}}}}", s.namespace))
	key := corev1.ResourceName(s.namespace + ".deviceclass.resource.k8s.io/devices")
	version := func(number, replicas int) *unstructured.Unstructured {
		return s.manifest(isvcHead+"metadata: {name: m, annotations: {"+rawMode+`}}
spec: {predictor: {minReplicas: %d, resourceClaims: [{name: gpus, resourceClaimTemplateName: two}], containers: [{name: kserve-container, image: 'example.com/model:%d'}]}}`, replicas, number)
	}
	tight := s.addQuota("tight", "hard: {%s: 1}", key)
	s.create(version(1, 1))
	s.eventually(func(c assert.TestingT) {
		turn, _ := s.firstTurn(version(1, 1), policy)
		if assert.NotNil(c, turn.Step.Cause, "%v", turn.Step) {
			assert.Equal(c, rollout.CauseClaimMissing, turn.Step.Cause.Kind)
			assert.Contains(c, turn.Step.Cause.Message, "exceeded quota")
		}
	})
	enough := s.addQuota("enough", "hard: {%s: 5}", key)
	require.NoError(t, kube.Delete(t.Context(), tight))
	s.awaitReady(1, nil)
	s.runToDone(trial.Call{Desired: version(2, 2), Options: readRoom})
	assert.Equal(t, map[corev1.ResourceName]int64{key: 6000}, costText(s.shortfalls(version(3, 2))))

	s.addQuota("spare", "hard: {%s: 6}", key)
	require.NoError(t, kube.Delete(t.Context(), enough))
	s.runToDone(trial.Call{Desired: version(3, 2), Options: readRoom})
}

func TestClaimsCostWhatTheQuotaCharges(t *testing.T) {
	s := newSandbox(t)
	for i, requests := range []string{
		"{name: a, exactly: {deviceClassName: big}}, {name: b, exactly: {deviceClassName: big, count: 3}}",
		"{name: a, exactly: {deviceClassName: big, allocationMode: All}}",
		"{name: a, firstAvailable: [{name: x, deviceClassName: big}, {name: z, deviceClassName: small, count: 4}, {name: w, deviceClassName: small, count: 2}]}",
	} {
		ns := s.neighbour()
		ns.create(ns.manifest("{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: c}, spec: {devices: {requests: [%s]}}}", requests))
		volume := parse[corev1.PersistentVolumeClaim](ns, "{metadata: {name: v}, spec: {storageClassName: fast, accessModes: [ReadWriteOnce], resources: {requests: {storage: %dGi}}}}", i+1)
		ns.create(volume)
		var read []admit.DeviceRequest
		require.NoError(t, yaml.Unmarshal([]byte("["+requests+"]"), &read))
		ours := podcost.Plus(admit.DeviceCost(read), admit.VolumeCost(&volume.Spec), 1)
		quota := ns.addQuota("meter", `hard: {big.deviceclass.resource.k8s.io/devices: 99, small.deviceclass.resource.k8s.io/devices: 99, count/resourceclaims.resource.k8s.io: 9, requests.storage: 1Ti,
  persistentvolumeclaims: 9, count/persistentvolumeclaims: 9, fast.storageclass.storage.k8s.io/requests.storage: 1Ti, fast.storageclass.storage.k8s.io/persistentvolumeclaims: 9}`)
		ns.eventually(func(c assert.TestingT) {
			for key, used := range costText(stored(ns, quota).Status.Used) {
				assert.Equal(c, used, costText(ours)[podcost.PlainName(key)], "%s of %s", key, requests)
			}
		})
	}
}

func TestAPodPastItsGracePeriodHoldsItsNodeButNoQuota(t *testing.T) {
	s := newSandbox(t).addGPUs(3)
	s.deploy(service{onKnative, "", 1, 1, ""})
	stuck := parse[corev1.Pod](s, `{metadata: {name: stuck, annotations: {e2e/exit-after: 1h}}, spec: {nodeName: %s-n, terminationGracePeriodSeconds: 1,
  containers: [{name: c, image: i, resources: {limits: {nvidia.com/gpu: 1}}}]}}`, s.pool)
	s.create(stuck)
	require.NoError(t, kube.Delete(t.Context(), stuck))
	time.Sleep(3 * time.Second)
	quota := s.addQuota("gpus", "hard: {requests.nvidia.com/gpu: 3}")
	assert.Equal(t, map[corev1.ResourceName]int64{"requests.nvidia.com/gpu": 1000}, costText(quota.Status.Used))
	call := trial.Call{Desired: s.service(service{onKnative, "", 2, 1, ""}), Options: readRoom}
	call.Options.Now = time.Now().Add(time.Minute) // A kubelet gets some slack.
	rooms := must(call.Next(call.Observe(realCluster{s}))).Room
	require.Len(t, rooms, 2)
	assert.Equal(t, [2]int{2, 3}, [2]int{rooms[0].Alone, rooms[1].Alone}, "%v", rooms)
}

func TestARefusedCreateIsTheCauseOfAWait(t *testing.T) {
	s := newSandbox(t).addGPUs(2)
	s.create(parse[corev1.LimitRange](s, "{metadata: {name: l}, spec: {limits: [{type: Container, max: {cpu: 100m}}]}}"))
	// A caller that reads no LimitRange learns of it only so.
	call := trial.Call{Desired: s.service(service{onRaw, "", 1, 1, ""}), Options: trial.Options{SkipRoom: true}}
	turns := must(call.Run(realCluster{s}, enoughTicks, func(turn rollout.Turn) bool { return turn.Step.Cause != nil }))
	cause := turns[len(turns)-1].Step.Cause
	require.NotNil(t, cause)
	assert.Equal(t, rollout.CauseCreateRefused, cause.Kind)
	assert.Contains(t, cause.Message, "maximum cpu usage per Container is 100m")
	_, err := s.firstTurn(s.service(service{onRaw, "", 2, 1, ""}), policy)
	assert.ErrorContains(t, err, "spec.predictor.containers[0].resources.limits[cpu]")
}

func TestARefusedDeploymentIsTheCauseOfAWait(t *testing.T) {
	s := newSandbox(t).addGPUs(1)
	// Knative takes this probe, and the API server does not.
	desired := s.manifest(ksvcHead + "metadata: {name: m}\nspec: {template: {spec: {containers: [{image: example.com/model, livenessProbe: {tcpSocket: {}, successThreshold: 2}}]}}}")
	assert.ErrorContains(t, s.assertWritesNothing(desired, policy), "successThreshold")

	// A loop that makes no dry run learns of it only so.
	turn := s.drive(drive{desired: desired, until: func(step rollout.Step) bool { return step.Cause != nil }})
	assert.Contains(t, turn.String(), "Knative has made no Deployment")
}
